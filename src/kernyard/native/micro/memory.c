/* The functions that compilers call unasked. With these, most kernels need no other library. */
#include <string.h>

#include "mailbox.h"

typedef uintptr_t __attribute__((may_alias)) word;

static int is_aligned(const void *address) { return (uintptr_t)address % sizeof(word) == 0; }

static inline __attribute__((always_inline)) void copy_upwards(char *to, const char *from, size_t size) {
    if (((uintptr_t)to ^ (uintptr_t)from) % sizeof(word) == 0) {
        for (; size && !is_aligned(to); size--) *to++ = *from++;
        for (; size >= sizeof(word); size -= sizeof(word), to += sizeof(word), from += sizeof(word))
            *(word *)to = *(const word *)from;
    }
    while (size--) *to++ = *from++;
}

static inline __attribute__((always_inline)) void move(char *to, const char *from, size_t size) {
    if ((uintptr_t)to - (uintptr_t)from >= size) copy_upwards(to, from, size);
    else
        while (size--) to[size] = from[size];
}

static inline __attribute__((always_inline)) void fill(char *to, unsigned char byte, size_t size) {
    for (; size && !is_aligned(to); size--) *to++ = (char)byte;
    for (; size >= sizeof(word); size -= sizeof(word), to += sizeof(word)) *(word *)to = byte * (UINTPTR_MAX / 255);
    while (size--) *to++ = (char)byte;
}

KY_WEAK void *memcpy(void *to, const void *from, size_t size) {
    copy_upwards(to, from, size);
    return to;
}

KY_WEAK void *memmove(void *to, const void *from, size_t size) {
    move(to, from, size);
    return to;
}

KY_WEAK void *memset(void *to, int byte, size_t size) {
    fill(to, (unsigned char)byte, size);
    return to;
}

KY_WEAK int memcmp(const void *left, const void *right, size_t size) {
    const unsigned char *a = left, *b = right;
    for (size_t i = 0; i < size; i++)
        if (a[i] != b[i]) return a[i] - b[i];
    return 0;
}

KY_WEAK size_t strlen(const char *text) {
    size_t size = 0;
    while (text[size]) size++;
    return size;
}

/* printf's, for %s. Zig's has no call frame information, so a bad string could not be traced. */
KY_WEAK size_t strnlen(const char *text, size_t limit) {
    size_t size = 0;
    while (size < limit && text[size]) size++;
    return size;
}

#ifdef __arm__
/* The run-time ABI's forms; those that end in 4 and 8 may assume that alignment. */
#define WITH_ALIGNED_FORMS(name, ...)                                \
    KY_WEAK void name##4(__VA_ARGS__) __attribute__((alias(#name))); \
    KY_WEAK void name##8(__VA_ARGS__) __attribute__((alias(#name))); \
    KY_WEAK void name(__VA_ARGS__)

WITH_ALIGNED_FORMS(__aeabi_memcpy, void *to, const void *from, size_t size) { copy_upwards(to, from, size); }
WITH_ALIGNED_FORMS(__aeabi_memmove, void *to, const void *from, size_t size) { move(to, from, size); }
WITH_ALIGNED_FORMS(__aeabi_memset, void *to, size_t size, int byte) { fill(to, (unsigned char)byte, size); }
WITH_ALIGNED_FORMS(__aeabi_memclr, void *to, size_t size) { fill(to, 0, size); }
#endif
