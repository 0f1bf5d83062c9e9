/* The caller's end of the byte stream to a remote agent. Packets are gathered whole in both
 * directions, so a link that fails half-way has changed nothing of the caller's. */
#ifndef KY_STREAM_H
#define KY_STREAM_H

#include "extension.h"

#include "../remote/packets.h"

/* Why a request came to no reply. Those down to TOO_DEEP are agent.c's; the next three mean that
 * the stream is of no more use. targets/remote/packets.py holds the same numbers. */
enum { BROKEN = -1, TIMED_OUT = -2, INTERRUPTED = -3, TOO_LARGE = -4, TOO_DEEP = -5 };
enum { CUT = -32, STALLED = -33, MALFORMED = -34 };
enum { ABANDONED = -35 }; /* the worker had ended before a launch's turn came */

typedef struct {
    char *data;
    size_t begin, end, capacity;
} ky_bytes;

typedef struct {
    int reader, writer; /* not blocking; not owned */
    ky_bytes in, out;
    uint64_t most_bytes;   /* of a payload */
    PyObject *on_transfer; /* told of a slow transfer: whether it is outgoing, bytes moved, bytes in all */
    int is_reporting;
    int is_cancelled; /* by another thread: every wait ends as if the link were cut */
    int bell;         /* an eventfd */
    uint64_t heard;   /* when bytes last came, in a wait that is still to be finished; else 0 */
} ky_stream;

/* Queues a packet, and returns where to put its payload; NULL with an exception set. */
char *ky_stream_queue(ky_stream *stream, ky_packet packet);

/* Whether a whole reply is next. */
int ky_stream_has_reply(ky_stream *stream);
/* Writes what is queued until a packet has come, whose payload lasts until the next call.
 * Returns 0, or a reason: STALLED after `patience` seconds of silence. */
int ky_stream_receive(ky_stream *stream, double patience, ky_packet *packet, const char **payload);

/* Begins the wait of ky_stream_receive, and returns 1 if the bell rang before that was over. */
int ky_stream_await_bell(ky_stream *stream, double patience);

void ky_stream_clear(ky_stream *stream);

#endif
