/* The device-side core: dispatch, errors, workspace and imports. Freestanding C.
 *
 * Whoever links it provides the ky_platform_* functions below, vsnprintf, malloc and free.
 * Build with KY_THREADS=0, and without group.c, where there is only one thread. */
#ifndef KY_CORE_H
#define KY_CORE_H

#include "abi.h"

#ifndef KY_THREADS
#define KY_THREADS 1
#endif
#ifndef KY_MESSAGE_SIZE
#define KY_MESSAGE_SIZE 1024
#endif

#if KY_THREADS
#define KY_PER_THREAD _Thread_local
#else
#define KY_PER_THREAD
#endif

typedef struct ky_chunk ky_chunk;
typedef struct ky_group ky_group;

/* One call of an export, shared by all threads that work on it. */
typedef struct ky_call {
    ky_module *module;
    ky_chunk *workspace;
    void *context; /* the platform's */
    int failed;
    char message[KY_MESSAGE_SIZE];
} ky_call;

/* One load of an image. Zero it, then set `table` and `group`. */
struct ky_module {
    const ky_table *table;
    ky_group *group; /* NULL for one thread */
    /* Threads that the kernel started itself, such as OpenMP's, belong to no call.
     * Their errors and workspace collect here. */
    ky_call stray;
    uint32_t stray_failures; /* that calls have taken from there */
};

typedef struct ky_thread {
    ky_call *call;
    ky_group *team; /* set inside a task of a ky_parallel that has several */
} ky_thread;

extern KY_HIDDEN KY_PER_THREAD ky_thread ky_this_thread;

/* The memory behind one pointer argument of an import. */
typedef struct ky_block {
    void *data;
    size_t size;
    uint32_t flags;
} ky_block;

KY_HIDDEN void ky_core_finish(ky_call *call);

/* Runs export `number`, which the caller has checked against the table, and returns
 * call->failed. The caller sets call->context beforehand if it uses it. */
static inline int ky_core_run(ky_module *module, uint32_t number, ky_slot *frame, ky_call *call) {
    ky_thread *thread = &ky_this_thread;
    ky_thread outer = *thread;
    call->module = module;
    call->workspace = NULL;
    call->failed = 0;
    *thread = (ky_thread){call, NULL};
    ky_function function = (ky_function)module->table->symbols[number];
    if (function) module->table->thunks[number](function, frame);
    *thread = outer;
    if (call->workspace || __atomic_load_n(&module->stray.failed, __ATOMIC_ACQUIRE)) ky_core_finish(call);
    return call->failed;
}

/* Gives back the workspace of stray threads. Only when no call of the module is running. */
KY_HIDDEN void ky_core_settle(ky_module *module);
/* Frees the workspace that is kept for reuse. */
KY_HIDDEN void ky_core_trim(void);
/* In the child of a fork, where the thread that held the core's lock may be gone. */
KY_HIDDEN void ky_core_after_fork(void);
/* Fails a call, unless it has failed already. Returns whether this was its first failure. */
KY_HIDDEN int ky_core_fail(ky_call *call, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The call that the current thread works for. */
static inline ky_call *ky_core_current(ky_module *module) {
    return ky_this_thread.call ? ky_this_thread.call : &module->stray;
}

/* The services of kernyard.h. `module` may be NULL on a thread that is inside a call. */
KY_HIDDEN void ky_core_error(ky_module *module, const char *format, va_list arguments);
KY_HIDDEN int ky_core_failed(ky_module *module);
KY_HIDDEN void ky_core_parallel_for(ky_module *, int64_t, void (*)(int64_t, int64_t, void *), void *);
KY_HIDDEN void ky_core_parallel(ky_module *, void (*)(int, int, void *), void *);
KY_HIDDEN void ky_core_barrier(ky_module *);
KY_HIDDEN void *ky_core_workspace(ky_module *module, size_t bytes, size_t alignment);
KY_HIDDEN void ky_core_import(ky_module *module, uint32_t id, const ky_prototype *, ky_slot *frame);

/* Runs an import of `module`, with one block per pointer rule (NULL data for a NULL pointer).
 * Stores the result in `frame`, fills the blocks marked KY_WRITES, and fails `call` if the
 * import raised. Any thread may call it. */
KY_HIDDEN void ky_platform_import(ky_call *call, ky_module *module, uint32_t id, const ky_prototype *prototype,
                                  ky_slot *frame, const ky_block *blocks);

/* Sends text to the caller's sys.stdout. Any thread may call it. */
KY_HIDDEN void ky_platform_print(ky_module *module, const char *text, size_t size);

#endif
