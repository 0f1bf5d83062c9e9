/* The remote agent: a supervisor that relays between a byte stream and its worker. */
#ifndef KY_REMOTE_AGENT_H
#define KY_REMOTE_AGENT_H

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "../agent/supervisor.h"
#include "../intercept/sha256.h"
#include "packets.h"

extern KY_HIDDEN ky_supervisor ky_remote;

/* Every worker is a fork of the agent, and must not find an earlier one's data in its heap. */
static inline void ky_wipe_and_free(void *data, uint64_t size) {
    if (data) memset(data, 0, (size_t)size);
    __asm__ volatile("" : : "r"(data) : "memory");
    free(data);
}

/* main.c */

/* Ends the worker and the agent, once the caller has gone. */
KY_HIDDEN _Noreturn void ky_remote_exit(void);

/* wire.c: the byte stream. Whenever it waits, it attends to the supervisor. */

/* Takes the standard streams, and puts pipes that catch the worker's output in their place. */
KY_HIDDEN int ky_wire_prepare(void);
KY_HIDDEN ky_packet ky_wire_receive(void);
/* With `data` NULL, passes over the bytes. */
KY_HIDDEN void ky_wire_read(void *data, uint64_t size);
/* The payload with NULs after it, for the caller to free. */
KY_HIDDEN char *ky_wire_read_all(uint64_t size);

/* A packet's header; its payload is to be written next. */
KY_HIDDEN void ky_wire_begin(int kind, uint64_t a, uint64_t b, uint64_t size);
KY_HIDDEN void ky_wire_write(const void *data, uint64_t size);
KY_HIDDEN void ky_wire_send(int kind, uint64_t a, uint64_t b, const void *payload, uint64_t size);
/* Between packets, while busy: sends what has waited long enough, or else a sign of life. */
KY_HIDDEN void ky_wire_keep_up(uint64_t now);
KY_HIDDEN void ky_wire_flush(void);
/* Without waiting: attends to the supervisor, and returns whether it had anything to do. */
KY_HIDDEN int ky_wire_glance(void);
KY_HIDDEN int ky_wire_is_next(int kind);
/* What has come and not yet been read. Reading just that never waits. */
KY_HIDDEN const char *ky_wire_peek(size_t *size);
/* Without waiting: what the worker wrote to its descriptor 1 or 2. */
KY_HIDDEN size_t ky_wire_take_output(int stream, void *text, size_t room);

/* relay.c: the worker */

KY_HIDDEN void ky_relay_start(const ky_packet *packet);
KY_HIDDEN void ky_relay_stop(void);
/* Passes on a request or the answer to an import, and follows the worker until it needs another. */
KY_HIDDEN void ky_relay_pass(const ky_packet *packet);

/* store.c: files, kept in the working directory under their SHA-256 */

/* Returns 0 or an errno. */
KY_HIDDEN int ky_store_digest(const char *path, char digest[KY_SHA256_HEX]);
KY_HIDDEN void ky_store_receive(const ky_packet *packet);
KY_HIDDEN void ky_store_offer(const ky_packet *packet);
/* Removes what the latest offer made. */
KY_HIDDEN void ky_store_withdraw(void);
KY_HIDDEN void ky_store_prune(void);

#endif
