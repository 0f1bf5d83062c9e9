/* Launches that do not return: an exception, a longjmp or the end of their thread leaves them.
 *
 * The first two are seen as they happen. Any other way out shows when the launch's stack slot is used again,
 * or when the process exits. */
#define _GNU_SOURCE
#include <errno.h>
#include <setjmp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "pending.h"

enum { CLEANUP_PHASE = 2, FORCE_UNWIND = 8, CONTINUE_UNWIND = 8 }; /* of <unwind.h> */

/* This thread is leaving the frames between two addresses. */
typedef struct {
    const char *how;
    uintptr_t low, high;
    int is_one; /* only the innermost launch of those */
    uint32_t thread;
} departure;

static void leave_one(uintptr_t slot, const ky_pending *pending, void *context) {
    departure *it = context;
    if (pending->thread != it->thread || slot < it->low || slot >= it->high) return;
    if (!it->is_one) ky_pending_close(slot, it->how, &(ky_registers){0});
    else if (ky_pending_is_intact(slot, pending)) it->high = slot;
}

static void leave(void *context, ky_registers *registers) {
    departure *it = context;
    it->thread = (uint32_t)syscall(SYS_gettid);
    ky_pending_visit(leave_one, it);
    if (it->is_one && it->high != UINTPTR_MAX) ky_pending_close(it->high, it->how, registers);
}

static void depart(const char *how, uintptr_t high) {
    departure it = {how, (uintptr_t)__builtin_frame_address(0), high, high == UINTPTR_MAX, 0};
    if (ky_open_captures) ky_aside(leave, &it, &(ky_registers){0});
}

static void abandon_aside(const char *how) {
    ky_swap_abandon(how);
    ky_aside_abandon();
}

static const char *how_unwound(int actions) {
    return actions & FORCE_UNWIND ? "it never returned: its thread exited or was cancelled"
                                  : KY_LEFT_BY("an exception");
}

/* The unwinder may be any library's, so nothing can be asked of it. */
int ky_detour_personality(int version, int actions, uint64_t kind, void *exception, void *context) {
    (void)version, (void)kind, (void)exception, (void)context;
    if (actions & CLEANUP_PHASE) depart(how_unwound(actions), UINTPTR_MAX);
    return CONTINUE_UNWIND;
}

int ky_hook_switch_personality(int version, int actions, uint64_t kind, void *exception, void *context) {
    (void)version, (void)kind, (void)exception, (void)context;
    if (actions & CLEANUP_PHASE) abandon_aside(how_unwound(actions));
    return CONTINUE_UNWIND;
}

/* longjmp */

typedef void jump(jmp_buf, int);
static jump *real_longjmp, *real_checked_longjmp;

/* glibc keeps it scrambled with a secret of the process. */
static uintptr_t stack_pointer_in(const jmp_buf buffer) {
    uintptr_t secret, stored = (uintptr_t)buffer->__jmpbuf[6];
    __asm__("mov %%fs:0x30, %0" : "=r"(secret));
    return (stored >> 17 | stored << 47) ^ secret;
}

/* Returns whether the jump is from a stack of the hooks to one of the program. */
static int note_jump(const jmp_buf buffer) {
    uintptr_t target = stack_pointer_in(buffer);
    int is_leaving = ky_is_aside(__builtin_frame_address(0)) && !ky_is_aside((void *)target);
    if (is_leaving) abandon_aside(KY_LEFT_BY("a longjmp"));
    else depart(KY_LEFT_BY("a longjmp"), target);
    return is_leaving;
}

static void our_longjmp(jmp_buf buffer, int value) {
    note_jump(buffer);
    real_longjmp(buffer, value);
}

/* Its check takes a jump to a lower stack for one to a frame that is gone. */
static void our_checked_longjmp(jmp_buf buffer, int value) {
    (note_jump(buffer) ? real_longjmp : real_checked_longjmp)(buffer, value);
}

const ky_override ky_jumps[] = {
    {"longjmp", (ky_function)our_longjmp, &real_longjmp}, /* these three are one function */
    {"_longjmp", (ky_function)our_longjmp, &real_longjmp},
    {"siglongjmp", (ky_function)our_longjmp, &real_longjmp},
    {"__longjmp_chk", (ky_function)our_checked_longjmp, &real_checked_longjmp},
    {0},
};

/* At exit */

static void close_if_gone(uintptr_t slot, const ky_pending *pending, void *frame) {
    int is_own = pending->thread == syscall(SYS_gettid);
    int is_gone =
        is_own ? slot < (uintptr_t)frame : syscall(SYS_tgkill, getpid(), pending->thread, 0) && errno == ESRCH;
    if (is_gone || !ky_pending_is_intact(slot, pending)) ky_pending_close(slot, KY_LEFT_SOMEHOW, &(ky_registers){0});
}

static void close_those_gone(void *frame, ky_registers *unused) {
    (void)unused;
    ky_pending_visit(close_if_gone, frame);
}

static __attribute__((destructor)) void at_exit(void) {
    if (ky_open_captures) ky_aside(close_those_gone, __builtin_frame_address(0), &(ky_registers){0});
}
