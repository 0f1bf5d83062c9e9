/* The one file through which every process of a run reports to the command. intercept/ledger.py reads it.
 *
 * A process maps it before the program's own code runs. From then on it needs no descriptor and no
 * permission, so a forked child is heard whatever it does to itself, and a crash loses nothing.
 * Entries are only ever added. Nothing here takes a lock, so any process may be killed at any time. */
#ifndef KY_LEDGER_H
#define KY_LEDGER_H

#include "../captures/text.h"

enum { KY_LEDGER_BUCKETS = 4096, KY_ENTRY_ALIGNMENT = 64, KY_PAGE = 4096 };

/* Why a capture takes no more launches. */
typedef enum { KY_RUNNING, KY_AT_MAX_LAUNCHES, KY_AT_MAX_BYTES, KY_OUT_OF_ROOM } ky_stop;

typedef struct ky_ledger {
    uint64_t heartbeat, is_closed; /* the command's: it changes the first for as long as it listens */
    uint64_t lost;                 /* tallies and errors for which there was no room */
    uint64_t stop;                 /* a ky_stop */
    uint64_t launches, bytes;      /* of the capture */
    uint64_t doubted_bytes;        /* see doubts.h */
    uint64_t errors, notices, notes;
    uint64_t event_count, event_room;
    uint64_t searched; /* bytes of entries, before which there is no free place */
    uint32_t buckets[KY_LEDGER_BUCKETS];
    _Alignas(KY_ENTRY_ALIGNMENT) char entries[];
} ky_ledger;

/* Its body follows, and then its key, which is a JSON object. */
typedef struct ky_entry {
    uint32_t size; /* whoever sets it owns the place */
    uint32_t next; /* the offset of the one before it in its bucket */
    uint32_t body_size;
    uint32_t key_size; /* set last */
} ky_entry;

extern KY_HIDDEN ky_ledger *ky_shared;
extern KY_HIDDEN size_t ky_shared_size;

/* Both return the body of an entry, which starts as zeros, or NULL. */
KY_HIDDEN void *ky_ledger_find(const ky_text *key);
KY_HIDDEN void *ky_ledger_add(const ky_text *key, size_t body_size);

/* Whether mapped bytes of a file can be written. On a full disk, just trying would be SIGBUS. */
KY_HIDDEN int ky_has_room(void *start, size_t size);

#endif
