/* The judge of --verify, for every runtime. It finds what verdicts/judge.py finds, which words its findings.
 *
 * The original and the replacement have each run on a copy of the launch's memory. Arrays that overlap
 * share a span of it, and the spans lie between margins that are filled with a pattern. */
#ifndef KY_JUDGE_H
#define KY_JUDGE_H

#include "../core/spans.h"
#include "doubts.h"
#include "types.h"

/* A copy of a span, between its margins. */
typedef struct ky_fenced {
    char *data;
    size_t size, margin;
    uint32_t pattern; /* repeated, in step with `data` */
} ky_fenced;

/* An array, a struct or the result. */
typedef struct ky_view {
    const char *name;
    const ky_type *item;
    size_t count, rank;
    const int64_t *shape;
    int is_fortran;
    int is_written;
    const char *before;      /* as the replacement got it; NULL for the result */
    char *expected;          /* as the original left it; the judge may overwrite it */
    const char *actual;      /* as the replacement left it */
    ky_fenced span;          /* that `actual` lies in, if it has margins */
    const ky_lines *touched; /* NULL for all of it */
    size_t written_gap;      /* from 1: the first element in a gap that the replacement wrote, if it wrote any */
    const char *origin;      /* where the program has it, if the launch's pointers can point there */
} ky_view;

/* A multiple of any device's alignment, and as wide as a row of most matrices. */
static inline size_t ky_margin_for(size_t size) { return size < 1 << 16 ? (size | 4095) + 1 : 1 << 16; }

/* Each span has another, so that copying from one margin to another shows. As floats of any width all
 * are near 1, so that adding one to another shows too. */
static inline uint32_t ky_pattern_for(size_t number) { return 0x3fa53f01 + (uint32_t)(number % 251); }

/* Fills `size` bytes with copies of their first `unit`. */
static inline void ky_repeat(char *data, size_t unit, size_t size) {
    for (size_t done = unit; done < size; done *= 2)
        __builtin_memcpy(data + done, data, done < size - done ? done : size - done);
}

KY_HIDDEN void ky_fill_margins(ky_fenced span);
KY_HIDDEN int ky_is_margin_intact(ky_fenced span, int is_after);

/* How a runtime stores the inputs of a launch that is in doubt. */
typedef struct ky_keeper {
    int (*write_inputs)(void *context); /* begins and writes the record; after 0 there is none to end */
    void *context;
    ky_record *record;
} ky_keeper;

/* Counts the launch as verified, and reports the findings of a kernel's first wrong launch; or leaves it to the
 * command. */
KY_HIDDEN void ky_judge(const ky_kernel *kernel, uint64_t id, const ky_view *views, size_t count, ky_keeper keeper);

#endif
