/* The one calling convention: what a generated table shares with the core.
 *
 * A frame is an array of 8-byte slots: the result first, then each argument in order.
 * A value lies at the start of its slots in the target's own representation, and takes
 * as many slots as its size needs. Every target is little-endian. */
#ifndef KY_ABI_H
#define KY_ABI_H

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#define KY_HIDDEN __attribute__((visibility("hidden")))
#define KY_MAX_PARAMETERS 127

typedef uint64_t ky_slot;
typedef void (*ky_function)(void);

/* Calls `function` with the arguments in `frame`, and stores its result there. */
typedef void (*ky_thunk)(ky_function function, ky_slot *frame);

/* What a callee does with a piece of memory. */
enum { KY_READS = 1, KY_WRITES = 2, KY_STRING = 4 };

/* A pointer argument whose size is known: from an extent program, or from its NUL. */
typedef struct ky_pointer_rule {
    uint32_t slot;
    uint32_t flags;
    const int64_t *bytes;
} ky_pointer_rule;

/* Enough about a function to carry a call to it across a boundary. */
typedef struct ky_prototype {
    uint32_t slot_count;
    uint32_t result_slots;
    uint32_t pointer_count;
    const ky_pointer_rule *pointers;
} ky_prototype;

typedef struct ky_module ky_module;

/* The core, as a shared library reaches it. */
typedef struct ky_services {
    void (*error)(ky_module *, const char *format, va_list);
    int (*failed)(ky_module *);
    void (*parallel_for)(ky_module *, int64_t, void (*)(int64_t, int64_t, void *), void *);
    void (*parallel)(ky_module *, void (*)(int, int, void *), void *);
    void (*barrier)(ky_module *);
    void *(*workspace)(ky_module *, size_t bytes, size_t alignment);
    void (*import)(ky_module *, uint32_t id, const ky_prototype *, ky_slot *frame);
    void (*print)(ky_module *, const char *text, size_t size);
} ky_services;

/* The first two exports; their symbols are NULL where the module does not define them. */
enum { KY_EXPORT_INIT, KY_EXPORT_FINI };

/* One per image. Symbols are numbered: exports, then globals, then callback entries. */
typedef struct ky_table {
    uint32_t export_count;
    uint32_t symbol_count;
    const ky_thunk *thunks;
    void **symbols;
    const char *const *names;    /* NULL, or per symbol: the name a loader must look it up by */
    const ky_services *services; /* these two are set by the loader */
    ky_module *module;
} ky_table;

extern KY_HIDDEN ky_table ky_image_table;

/* Called by generated import stubs. The result slots of `frame` start as zero. */
KY_HIDDEN void ky_call_import(uint32_t id, const ky_prototype *prototype, ky_slot *frame);

#endif
