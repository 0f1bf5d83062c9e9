/* The memory that a call's arguments reach, found by following their types and extents. */
#ifndef KY_BLOCKS_H
#define KY_BLOCKS_H

#include "hook.h"

enum { KY_PATH_BYTES = 200 };

/* What one pointer points to. */
typedef struct ky_reach {
    const char *location; /* of the pointer: in the frame, or in another block */
    char *data;
    const ky_type *item;
    size_t count, size;
    size_t rank;
    int64_t shape[KY_MAX_RANK];
    size_t parameter;
    int is_written;
    int is_array;  /* of numbers or of structs without pointers, and so a tensor in a capture */
    int is_single; /* one struct */
    char path[KY_PATH_BYTES];
} ky_reach;

typedef struct ky_blocks {
    ky_reach *all;
    size_t count;
    ky_text gaps;        /* a line for each thing that could not be followed */
    int has_written_gap; /* whether the kernel may write through one of those */
    ky_text memory;
} ky_blocks;

/* It reads nothing that is not readable, whatever the signature claims. */
KY_HIDDEN void ky_blocks_find(ky_blocks *blocks, const ky_invocation *call);
KY_HIDDEN const ky_reach *ky_blocks_at(const ky_blocks *blocks, const void *location);
KY_HIDDEN void ky_blocks_free(ky_blocks *blocks);

KY_HIDDEN int ky_is_readable(const void *data, size_t size);
/* The length of a string, or -1 if it is not readable or too long. */
KY_HIDDEN int64_t ky_text_length(const char *text);

static inline char *ky_pointer_at(const void *location) {
    char *pointer;
    __builtin_memcpy(&pointer, location, sizeof pointer);
    return pointer;
}

static inline int ky_reaches_overlap(const ky_reach *a, const ky_reach *b) {
    return a->size && b->size && a->data < b->data + b->size && b->data < a->data + a->size;
}

/* snapshot.c: a launch that is being captured. */
typedef struct ky_snapshot {
    ky_invocation call;
    ky_blocks blocks;
    ky_record record;
} ky_snapshot;

/* Writes the inputs. Returns 0 if the launch is not to be captured; there is then nothing to finish. */
KY_HIDDEN int ky_snapshot_start(ky_snapshot *snapshot);
/* Once the result is in the frame. `error` is NULL unless the launch failed. */
KY_HIDDEN void ky_snapshot_finish(ky_snapshot *snapshot, const char *error, uint64_t nanoseconds);

/* verify.c: the original's run on copies, for --verify. */
typedef struct ky_reference {
    ky_blocks blocks;
    ky_text memory;
    ky_slot *frame;
    char **copies, **before; /* per block */
} ky_reference;

/* Returns 0, having said why, if it cannot be done. Call ky_reference_free either way. */
KY_HIDDEN int ky_reference_run(ky_reference *reference, const ky_invocation *call, const ky_registers *registers);
KY_HIDDEN void ky_reference_compare(const ky_reference *reference, const ky_invocation *call);
KY_HIDDEN void ky_reference_free(ky_reference *reference);

#endif
