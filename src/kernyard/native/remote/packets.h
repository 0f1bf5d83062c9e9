/* What a caller and a remote agent say over a byte stream. targets/remote/packets.py holds the
 * same numbers.
 *
 * The worker's requests, replies and events (agent/protocol.h) travel as they are, except that:
 *   - KY_LAUNCH has the span count in the upper half of b, and its places are followed by the
 *     bytes of each span that is read. Its reply has those of each span that is written.
 *   - KY_PRINT is not answered.
 *   - The caller need not wait for a reply. But the agent passes over a request that was sent
 *     without knowing of an import in progress (its `depth` shows that) or of the worker's end.
 *     So a request runs at most once, and the caller can always tell whether it did. */
#ifndef KY_PACKETS_H
#define KY_PACKETS_H

#include "../agent/protocol.h"

enum { KY_PACKET_MARK = 0x9e6b };

typedef struct ky_packet {
    uint16_t mark;
    uint8_t kind;
    uint8_t depth;         /* of a request: how many others it is nested in */
    uint32_t milliseconds; /* of a request: its time limit, or 0 */
    uint64_t a, b;
    uint64_t size; /* of the payload */
} ky_packet;

enum {
    /* Carried out by the agent itself. Unless noted, the reply has a: 0 or an errno. */
    KY_REMOTE_DESCRIBE = 32, /* gives ky_machine */
    KY_REMOTE_START,         /* a and b as for KY_START; payload: most output per request, a uint64;
                                gives ky_started */
    KY_REMOTE_OFFER,         /* payload: a new directory's name, then each file's name and digest (NUL
                                after each); a: whether the first file must be a copy of its own;
                                gives the digests that are missing, or else offers the files */
    KY_REMOTE_STORE,         /* payload: a digest, NUL, and the file */
    KY_REMOTE_STOP,          /* answered with KY_REMOTE_STOPPED, even in the middle of a request */
    /* From the agent */
    KY_REMOTE_STOPPED, /* payload: ky_stopped, ky_report */
    KY_REMOTE_ENDED,   /* in place of a reply: the worker is gone; a: whether its time had run out */
    KY_REMOTE_ALIVE,   /* sent a few times a second while the agent is busy */
};

typedef struct ky_machine {
    uint64_t memory;      /* in bytes */
    uint64_t hardware[2]; /* AT_HWCAP and AT_HWCAP2 */
    uint32_t cpus;
    uint32_t page_size;
} ky_machine;

#endif
