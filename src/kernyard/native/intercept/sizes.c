#include "sizes.h"

enum { CAPACITY = 1 << 16, MAX_PROBES = 32 };

/* Spares a launch the search of the ledger. Entries are only ever added. */
static struct {
    uint64_t hash; /* never 0 */
    ky_size_tally *tally;
} seen[CAPACITY];

ky_size_tally *ky_sizes_find(uint64_t hash) {
    for (size_t probe = 0; probe < MAX_PROBES; probe++) {
        size_t index = (ky_scatter(hash) + probe) % CAPACITY;
        uint64_t found = __atomic_load_n(&seen[index].hash, __ATOMIC_RELAXED);
        if (found == (hash | 1)) return __atomic_load_n(&seen[index].tally, __ATOMIC_ACQUIRE);
        if (!found) break;
    }
    return NULL;
}

ky_size_tally *ky_sizes_add(const ky_kernel *kernel, uint64_t hash, ky_text *members) {
    ky_text key = {0};
    ky_text_format(&key, "{\"kind\":\"sizes\",\"tally\":%td,\"sizes\":{%s}", (char *)kernel->tally - (char *)ky_shared,
                   ky_text_string(members));
    ky_text_free(members);
    ky_size_tally *tally = ky_run_find_or_add(&key, sizeof *tally);
    ky_increment(&kernel->tally->size_count);
    for (size_t probe = 0; tally && probe < MAX_PROBES; probe++) {
        size_t index = (ky_scatter(hash) + probe) % CAPACITY;
        if (!__atomic_compare_exchange_n(&seen[index].hash, &(uint64_t){0}, hash | 1, 0, __ATOMIC_RELAXED,
                                         __ATOMIC_RELAXED))
            continue;
        __atomic_store_n(&seen[index].tally, tally, __ATOMIC_RELEASE);
        break;
    }
    return tally;
}
