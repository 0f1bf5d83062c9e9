/* kernyard.h, as linked into every image.
 *
 * With KY_STATIC_CORE the image contains the core. Otherwise it reaches the core of the
 * process that loaded it, and constructors, which run before the loader can tell it where
 * that is, get one thread and nothing else. If one reports an error or calls an import, the
 * load fails. */
#pragma GCC visibility push(default)
#include "../include/kernyard.h"
#pragma GCC visibility pop

#ifdef KY_STATIC_CORE
#include "../core/core.h"
#define CONNECTED 1
#define FAIL_EARLY(print, ...) ((void)0)
#define CORE(name, ...) ky_core_##name(ky_image_table.module, ##__VA_ARGS__)
#else
#include <stdio.h>

#include "../core/abi.h"
#define CONNECTED (ky_image_table.services != NULL)
#define CORE(name, ...) ky_image_table.services->name(ky_image_table.module, ##__VA_ARGS__)

static char early_failure[256];
#define FAIL_EARLY(print, ...) ((void)(*early_failure || print(early_failure, sizeof early_failure, __VA_ARGS__)))

const char *ky_get_early_failure(void);
const char *ky_get_early_failure(void) { return early_failure; }

ky_table *ky_get_table(void);
ky_table *ky_get_table(void) { return &ky_image_table; }
#endif

void ky_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (CONNECTED) CORE(error, format, arguments);
    else FAIL_EARLY(vsnprintf, format, arguments);
    va_end(arguments);
}

int ky_failed(void) { return CONNECTED && CORE(failed); }

void ky_parallel_for(int64_t n, void (*body)(int64_t, int64_t, void *), void *context) {
    if (CONNECTED) CORE(parallel_for, n, body, context);
    else if (n > 0) body(0, n, context);
}

void ky_parallel(void (*task)(int, int, void *), void *context) {
    if (CONNECTED) CORE(parallel, task, context);
    else task(0, 1, context);
}

void ky_barrier(void) {
    if (CONNECTED) CORE(barrier);
}

void *ky_workspace(size_t bytes, size_t alignment) { return CONNECTED ? CORE(workspace, bytes, alignment) : NULL; }

void ky_call_import(uint32_t id, const ky_prototype *prototype, ky_slot *frame) {
    if (CONNECTED) CORE(import, id, prototype, frame);
    else FAIL_EARLY(snprintf, "a constructor calls import %u", (unsigned)id);
}
