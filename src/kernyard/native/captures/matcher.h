/* The one matcher: which kernels, and which of their launches. captures/matcher.py parses both. */
#ifndef KY_MATCHER_H
#define KY_MATCHER_H

#include <fnmatch.h>
#include <stddef.h>
#include <stdint.h>

typedef struct ky_id_range {
    uint64_t first, last;
} ky_id_range;

static inline int ky_match_name(const char *pattern, const char *name) {
    return fnmatch(pattern, name, FNM_NOESCAPE) == 0;
}

/* The ranges are sorted and disjoint. */
static inline int ky_match_id(const ky_id_range *ranges, size_t count, uint64_t id) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (id > ranges[middle].last) low = middle + 1;
        else high = middle;
    }
    return low < count && id >= ranges[low].first;
}

#endif
