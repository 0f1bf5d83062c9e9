/* Kernels for what only bare-metal targets do. Tests find lines by their comments. */
#include <assert.h>
#include <kernyard.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int twice(int x) { return 2 * x; }

int read_at(uintptr_t address) { return *(volatile int *)address; /* reads */ }
void write_at(uintptr_t address) { *(volatile int *)address = 1; /* writes */ }

int jump_to(uintptr_t address) { return ((int (*)(void))address)() + 1; /* jumps */ }

void undefined(void) { __builtin_trap(); /* traps */ }

int word_at(const uint8_t bytes[8], int offset) { return *(const volatile int *)(bytes + offset); /* unaligned */ }

void clear_at(uintptr_t address, int size) {
    memset((void *)address, 0, (size_t)size); /* clears */
    __asm__ volatile("");
}

void print_at(uintptr_t address) {
    printf("%d: %s", 1, (const char *)address); /* prints */
    __asm__ volatile("");
}

static const int constant = 1;
void write_constant(void) { *(volatile int *)&constant = 2; /* overwrites */ }

int recurse(int depth) {                                  /* recurses */
    volatile int frame[32] = {depth};                     /* recurses */
    return depth < 0 ? 0 : recurse(depth + 1) + frame[0]; /* recurses */
}

void poke(int n, const int32_t first[n], int32_t second[n], int32_t third[n], int index) {
    ((volatile int32_t *)second)[index] = first[0] + third[0]; /* pokes */
}

void fill_on(int n, int32_t x[n]) {
    for (volatile int32_t *at = x;; at++) *at = 7; /* fills */
}

void insist(int x) { assert(x > 0); /* asserts */ }

void free_twice(int size) {
    void *volatile block = malloc((size_t)size);
    free(block);
    free(block); /* frees */
    __asm__ volatile("");
}

void say_then_spin(void) {
    puts("spinning");
    for (;;) __asm__ volatile("");
}

void chatter(void) {
    for (;;) fflush(stdout);
}

void print_lines(int count) {
    for (int i = 0; i < count; i++) puts("0123456789");
}

int sparse_frame(int index) {
    volatile char frame[4096];
    frame[4095 - index] = 1;
    return frame[4095 - index];
}

int sized_frame(int size) {
    volatile char frame[size];
    frame[0] = 1;
    return frame[0];
}

static __attribute__((noinline)) int step(int x) { return x & 1 ? 3 * x + 1 : x / 2; }

int collatz(int x) {
    int steps = 0;
    for (; x != 1; steps++) x = step(x);
    return steps;
}

/* A seeded mix of sizes. Returns how many blocks were misaligned or overwritten. */
int churn(uint32_t seed, int rounds) {
    struct {
        uint8_t *bytes;
        size_t size;
    } blocks[32] = {{0}};
    int faults = 0;
    for (int round = 0; round < rounds + 32; round++) {
        seed = seed * 1664525 + 1013904223;
        int i = round < rounds ? (int)(seed >> 27) : round - rounds;
        size_t size = (seed >> 8) % (seed & 64 ? 40 : 900), alignment = _Alignof(max_align_t);
        int reallocates = round < rounds && seed & 16;
        if (reallocates) blocks[i].bytes = realloc(blocks[i].bytes, blocks[i].size + size);
        for (size_t at = 0; at < blocks[i].size; at++) faults += blocks[i].bytes[at] != i;
        if (reallocates) {
            size += blocks[i].size;
        } else {
            free(blocks[i].bytes);
            if (round >= rounds) continue;
            blocks[i].bytes = seed & 32 ? malloc(size) : aligned_alloc(alignment = 128, size);
        }
        faults += !blocks[i].bytes || (uintptr_t)blocks[i].bytes % alignment;
        memset(blocks[i].bytes, i, blocks[i].size = size);
    }
    return faults;
}

int leak(int size) {
    void *volatile block = malloc((size_t)size);
    return block != NULL;
}

int scratch(int size) { return ky_workspace((size_t)size, 0) != NULL; }

int lookup(int key);
int look_up(int key) { return lookup(key) + 1; }
