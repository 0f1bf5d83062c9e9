/* XXH64 with seed 0, which tells a damaged launch file from a whole one. */
#ifndef KY_CHECKSUM_H
#define KY_CHECKSUM_H

#include "../core/abi.h"

enum { KY_CHECKSUM_STRIPE = 32 };

typedef struct ky_checksum {
    uint64_t lanes[4], size;
} ky_checksum;

KY_HIDDEN ky_checksum ky_checksum_start(void);
/* `size` is a multiple of KY_CHECKSUM_STRIPE. */
KY_HIDDEN void ky_checksum_add(ky_checksum *sum, const void *data, size_t size);
/* The checksum of what was added, followed by a last piece of any size. */
KY_HIDDEN uint64_t ky_checksum_finish(ky_checksum sum, const void *data, size_t size);

#endif
