/* What a C library would ask of an operating system, under musl's names and under newlib's,
 * which objects from arm-none-eabi-gcc use. */
#include <stdlib.h>

#include "mailbox.h"

static int error_number;

KY_WEAK int *__errno_location(void) { return &error_number; }
KY_WEAK int *___errno_location(void) { return &error_number; }
KY_WEAK int *__errno(void) { return &error_number; }

static _Noreturn void end(uintptr_t caller, const char *why) {
    for (;;) ky_ask(KY_ABORTED, caller, (uintptr_t)why);
}

static _Noreturn void fail_assertion(uintptr_t caller, const char *condition) {
    char why[128] = "failed assertion: ";
    for (size_t at = __builtin_strlen(why); at < sizeof why - 1 && *condition; at++) why[at] = *condition++;
    end(caller, why);
}

KY_WEAK void abort(void) { end(KY_CALLER(), "abort"); }

KY_WEAK void exit(int status) {
    (void)status;
    end(KY_CALLER(), "exit");
}

KY_WEAK void _Exit(int status) __attribute__((alias("exit")));
KY_WEAK void _exit(int status) __attribute__((alias("exit")));

KY_WEAK void __assert_fail(const char *condition, const char *file, int line, const char *function) {
    (void)file, (void)line, (void)function;
    fail_assertion(KY_CALLER(), condition);
}

KY_WEAK void __assert_func(const char *file, int line, const char *function, const char *condition) {
    (void)file, (void)line, (void)function;
    fail_assertion(KY_CALLER(), condition);
}

KY_WEAK uintptr_t __stack_chk_guard = 0x7D3A5F00;
KY_WEAK void __stack_chk_fail(void) { end(KY_CALLER(), "write past a local array"); }
KY_WEAK void __cxa_pure_virtual(void) { end(KY_CALLER(), "call of a pure virtual function"); }

/* Handlers for the module's end: atexit's, and the destructors of C++ statics. */

typedef struct handler {
    struct handler *next;
    void (*function)(void *);
    void *argument;
} handler;

static handler *handlers;
KY_WEAK void *__dso_handle;

KY_WEAK int __cxa_atexit(void (*function)(void *), void *argument, void *owner) {
    (void)owner;
    handler *added = malloc(sizeof *added);
    if (!added) return -1;
    *added = (handler){handlers, function, argument};
    handlers = added;
    return 0;
}

KY_WEAK int __aeabi_atexit(void *argument, void (*function)(void *), void *owner) {
    return __cxa_atexit(function, argument, owner);
}

static void call_without_argument(void *function) { ((ky_function)function)(); }

KY_WEAK int atexit(void (*function)(void)) { return __cxa_atexit(call_without_argument, (void *)function, NULL); }

KY_HIDDEN void ky_run_exit_handlers(void) {
    while (handlers) {
        handler *last = handlers;
        handlers = last->next;
        last->function(last->argument);
    }
}
