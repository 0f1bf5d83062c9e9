/* The one merge of overlapping memory. It allocates nothing, and takes n log n steps. */
#ifndef KY_SPANS_H
#define KY_SPANS_H

#include "abi.h"

/* A region, or several that overlap and so must be copied as one. */
typedef struct ky_span {
    char *data; /* or an offset into `memory` */
    size_t size;
    uint32_t alignment; /* a copy must keep `data` modulo this */
    uint32_t flags;
    uint32_t region;    /* the one it starts with */
    const void *memory; /* spans of different memories never meet; NULL for the process's own */
} ky_span;

static inline int ky_spans_meet(ky_span a, ky_span b) {
    uintptr_t x = (uintptr_t)a.data, y = (uintptr_t)b.data;
    return a.memory == b.memory && a.size && b.size && x < y + b.size && y < x + a.size;
}

static inline int ky_span_precedes(const ky_span *a, const ky_span *b) {
    if (a->memory != b->memory) return (uintptr_t)a->memory < (uintptr_t)b->memory;
    return a->data != b->data ? (uintptr_t)a->data < (uintptr_t)b->data : a->region < b->region;
}

/* A heapsort, as qsort may call malloc. */
static inline void ky_sort_spans(ky_span *spans, size_t count) {
    for (size_t unheaped = count / 2, end = count; end > 1;) {
        ky_span sinking = spans[unheaped ? --unheaped : --end];
        size_t at = unheaped;
        if (end < count) spans[end] = spans[0];
        for (size_t child; (child = 2 * at + 1) < end; at = child) {
            child += child + 1 < end && ky_span_precedes(&spans[child], &spans[child + 1]);
            if (!ky_span_precedes(&sinking, &spans[child])) break;
            spans[at] = spans[child];
        }
        spans[at] = sinking;
    }
}

/* Joins the spans that overlap, directly or through others, and returns how many are left. Those before
 * `first` stay as they are. `span_of[region]` becomes the place of the span that has each of the others. */
static inline uint32_t ky_merge_spans(ky_span *spans, uint32_t first, uint32_t count, uint32_t *span_of) {
    uint32_t merged = first;
    ky_sort_spans(spans + first, count - first);
    for (uint32_t i = first; i < count; i++) {
        ky_span next = spans[i], *last = merged > first ? &spans[merged - 1] : NULL;
        size_t offset = last ? (uintptr_t)next.data - (uintptr_t)last->data : 0;
        if (last && next.memory == last->memory && offset < last->size) {
            if (offset + next.size > last->size) last->size = offset + next.size;
            if (next.alignment > last->alignment) last->alignment = next.alignment;
            last->flags |= next.flags;
        } else {
            spans[merged++] = next;
        }
        span_of[next.region] = merged - 1;
    }
    return merged;
}

#endif
