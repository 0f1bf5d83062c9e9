/* Captures one launch of any runtime, within the run's limits. docs/capture-format.md has the terms.
 *
 *   if (ky_record_begin(&record, ...)) {
 *       add inputs, arrays, files and details;
 *       ky_record_write(&record, 0);     optional: a crash now leaves the launch with its inputs
 *       add outputs;
 *       ky_record_write(&record, 1);
 *       ky_record_end(&record);
 *   }
 *
 * A record may pass between threads. A failure is reported, and needs no handling: whatever
 * follows does nothing. In a swap, the capture is that of doubts.h, and nothing is reported or counted. */
#ifndef KY_RECORD_H
#define KY_RECORD_H

#include "../captures/writer.h"
#include "lines.h"
#include "run.h"
#include "sha256.h"

typedef struct ky_array {
    const char *name;  /* valid UTF-8; its first 250 bytes are unique within the launch */
    const char *dtype; /* a name such as float32, or the JSON object of a struct */
    size_t rank;
    const int64_t *shape;
    size_t size;
    uint64_t memory, address; /* arrays of one memory overlap where their addresses do */
    int is_fortran;
} ky_array;

typedef struct ky_record {
    /* The members of four JSON objects, without braces: add with ky_text_key, then a value. */
    ky_text inputs, outputs, unchanged, details;
    ky_text result; /* a value, or empty */
    ky_text error;  /* plain text, or empty */
    uint64_t nanoseconds;
    uint32_t float_mode;
    /* The rest is private. */
    ky_kernel *kernel;
    ky_text head, arrays, files, incomplete, tensors, packed;
    ky_writer writer;
    uint64_t reserved;
    int is_failed, is_counted;
} ky_record;

/* Starts a launch that ky_run_count has counted, on the thread that launched it. `bytes` is about
 * what its tensors will take. Returns 0 if a limit forbids it; there is then nothing to end. */
KY_HIDDEN int ky_record_begin(ky_record *record, ky_kernel *kernel, uint64_t id, const char *device,
                              const char *prototype, uint64_t bytes);
/* Whether the capture still takes launches: a cheap way to skip preparing one. It counts one that it turns away. */
static inline int ky_record_admits(const ky_kernel *kernel) {
    uint64_t stop = __atomic_load_n(&ky_shared->stop, __ATOMIC_RELAXED);
    if (stop == KY_AT_MAX_LAUNCHES || stop == KY_AT_MAX_BYTES) ky_increment(&kernel->tally->capped);
    return stop == KY_RUNNING && !__atomic_load_n(&ky_shared->is_closed, __ATOMIC_RELAXED);
}

/* Declares an array with its contents before the launch, or NULL for KY_OUT; and later its contents after it.
 * `data` is read by the next ky_record_write; all else is copied. */
KY_HIDDEN void ky_record_array_before(ky_record *record, const ky_array *array, const void *data);
KY_HIDDEN void ky_record_array_after(ky_record *record, const ky_array *array, const void *data);

/* Instead, some of a flat array's elements, one after another. `prefix` is "in" or "out". */
KY_HIDDEN void ky_record_packed(ky_record *record, const char *prefix, const ky_array *array, ky_lines lines,
                                const void *data, size_t size);

/* As a capture spells it, such as float32. NULL for an integer of 16 bytes, which has no name there. */
KY_HIDDEN const char *ky_dtype_name(ky_dtype dtype);

/* Values: an array that was declared; one number; and bytes that are a number or `count` of them (0 for one). */
KY_HIDDEN void ky_value_array(ky_text *to, const char *name);
KY_HIDDEN void ky_value_number(ky_text *to, ky_dtype dtype, const void *at);
KY_HIDDEN void ky_value_bytes(ky_text *to, const char *dtype, size_t count, const void *data, size_t size);
/* A whole member of a JSON object, such as a shape. */
KY_HIDDEN void ky_add_lengths(ky_text *to, const char *name, const int64_t *lengths, size_t count);

/* Says why the launch cannot be replayed faithfully. */
KY_HIDDEN void ky_record_incomplete(ky_record *record, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The file appears whole or not at all. Returns 0, or an errno value. */
KY_HIDDEN int ky_write_whole(const char *path, const void *data, size_t size);

/* Stores a source or binary under its hash, unless it is there. Returns 0 on failure. It reads all
 * of the data each time, so remember the hash. ky_record_file then names it in a launch. */
KY_HIDDEN int ky_record_store(const void *data, size_t size, char hash[KY_SHA256_HEX]);
KY_HIDDEN void ky_record_file(ky_record *record, const char *name, const char *role, const char *hash);

KY_HIDDEN void ky_record_write(ky_record *record, int is_finished);
/* Takes the launch out of the capture. */
KY_HIDDEN void ky_record_discard(ky_record *record);
KY_HIDDEN void ky_record_end(ky_record *record);

#endif
