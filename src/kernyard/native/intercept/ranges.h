/* The one merge of overlapping memory. It allocates nothing. */
#ifndef KY_RANGES_H
#define KY_RANGES_H

#include <stddef.h>
#include <stdint.h>

typedef struct ky_range {
    const void *memory; /* ranges of different memories never meet */
    uintptr_t start;
    size_t size;
} ky_range;

static inline int ky_ranges_meet(ky_range a, ky_range b) {
    return a.memory == b.memory && a.size && b.size && a.start < b.start + b.size && b.start < a.start + a.size;
}

/* Groups the ranges that overlap, directly or through others. `leaders[i]` becomes the index of the
 * first range of i's group, and that range grows to cover the group. */
static inline void ky_merge_overlaps(ky_range *ranges, size_t *leaders, size_t count) {
    for (size_t i = 0; i < count; i++) {
        leaders[i] = i;
        for (size_t j = 0; j < i; j++) {
            size_t own = leaders[i], first = j < own ? j : own, second = j < own ? own : j;
            if (leaders[j] != j || j == own || !ky_ranges_meet(ranges[j], ranges[own])) continue;
            ky_range *a = &ranges[first], *b = &ranges[second];
            uintptr_t end = a->start + a->size > b->start + b->size ? a->start + a->size : b->start + b->size;
            if (b->start < a->start) a->start = b->start;
            a->size = end - a->start;
            for (size_t k = second; k <= i; k++)
                if (leaders[k] == second) leaders[k] = first;
        }
    }
}

#endif
