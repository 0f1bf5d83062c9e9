#include "checksum.h"

#include <string.h>

static const uint64_t P1 = 0x9e3779b185ebca87, P2 = 0xc2b2ae3d27d4eb4f, P3 = 0x165667b19e3779f9,
                      P4 = 0x85ebca77c2b2ae63, P5 = 0x27d4eb2f165667c5;

static inline uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }
static inline uint64_t mix(uint64_t lane, uint64_t word) { return rotate(lane + word * P2, 31) * P1; }

static inline uint64_t load(const unsigned char *at, size_t size) {
    uint64_t word = 0;
    memcpy(&word, at, size);
    return word;
}

ky_checksum ky_checksum_start(void) { return (ky_checksum){{P1 + P2, P2, 0, -P1}, 0}; }

void ky_checksum_add(ky_checksum *sum, const void *data, size_t size) {
    uint64_t a = sum->lanes[0], b = sum->lanes[1], c = sum->lanes[2], d = sum->lanes[3];
    for (const unsigned char *at = data, *end = at + size; at < end; at += KY_CHECKSUM_STRIPE) {
        a = mix(a, load(at, 8));
        b = mix(b, load(at + 8, 8));
        c = mix(c, load(at + 16, 8));
        d = mix(d, load(at + 24, 8));
    }
    *sum = (ky_checksum){{a, b, c, d}, sum->size + size};
}

uint64_t ky_checksum_finish(ky_checksum sum, const void *data, size_t size) {
    size_t left = size % KY_CHECKSUM_STRIPE;
    ky_checksum_add(&sum, data, size - left);
    uint64_t hash = P5;
    if (sum.size) {
        const uint64_t *lanes = sum.lanes;
        hash = rotate(lanes[0], 1) + rotate(lanes[1], 7) + rotate(lanes[2], 12) + rotate(lanes[3], 18);
        for (int i = 0; i < 4; i++) hash = (hash ^ mix(0, lanes[i])) * P1 + P4;
    }
    hash += sum.size + left;
    const unsigned char *at = (const unsigned char *)data + size - left;
    for (; left >= 8; left -= 8, at += 8) hash = rotate(hash ^ mix(0, load(at, 8)), 27) * P1 + P4;
    for (; left >= 4; left -= 4, at += 4) hash = rotate(hash ^ load(at, 4) * P1, 23) * P2 + P3;
    for (; left; left--, at++) hash = rotate(hash ^ *at * P5, 11) * P1;
    hash = (hash ^ hash >> 33) * P2;
    hash = (hash ^ hash >> 29) * P3;
    return hash ^ hash >> 32;
}
