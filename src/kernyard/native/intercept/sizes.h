/* For `kernyard trace`: a kernel's launches, counted by their sizes. Each runtime says what those are. */
#ifndef KY_SIZES_H
#define KY_SIZES_H

#include "run.h"

enum { KY_MAX_SIZES = 1024 }; /* distinct ones of a kernel in a process */

typedef struct ky_size_tally {
    uint64_t launches, timed, nanoseconds;
    uint64_t first; /* the id of one of the earliest */
} ky_size_tally;

/* A launch's sizes are known by a hash of them all. The kernel must be attached. */
static inline uint64_t ky_sizes_hash(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

static inline uint64_t ky_sizes_hash_start(const ky_kernel *kernel) {
    return ky_sizes_hash(1, (uintptr_t)kernel->tally);
}

static inline int ky_sizes_has_room(const ky_kernel *kernel) {
    return __atomic_load_n(&kernel->tally->size_count, __ATOMIC_RELAXED) < KY_MAX_SIZES;
}

/* NULL if they are new. */
KY_HIDDEN ky_size_tally *ky_sizes_find(uint64_t hash);
/* `members` are those of a JSON object, and are freed. NULL if there is no room. */
KY_HIDDEN ky_size_tally *ky_sizes_add(const ky_kernel *kernel, uint64_t hash, ky_text *members);

static inline void ky_sizes_count(ky_size_tally *sizes, uint64_t id) {
    if (sizes && !ky_increment(&sizes->launches)) sizes->first = id;
}

static inline void ky_sizes_time(ky_size_tally *sizes, uint64_t nanoseconds) {
    if (!sizes) return;
    ky_increment(&sizes->timed);
    __atomic_fetch_add(&sizes->nanoseconds, nanoseconds, __ATOMIC_RELAXED);
}

#endif
