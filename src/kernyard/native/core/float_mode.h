/* How a thread's floating-point arithmetic rounds, flushes and traps. Freestanding C.
 *
 * A "control" is the processor's own setting, without the flags of past exceptions. A "mode" is
 * the part of it that means the same on every processor, and is stored in captures. */
#ifndef KY_FLOAT_MODE_H
#define KY_FLOAT_MODE_H

#include <stdint.h>

enum {
    KY_ROUND_NEAREST,
    KY_ROUND_DOWN,
    KY_ROUND_UP,
    KY_ROUND_TO_ZERO,
    KY_ROUNDING = 3,
    KY_FLUSH_RESULTS = 4, /* flush-to-zero */
    KY_FLUSH_INPUTS = 8,  /* denormals-are-zero; on Arm each of the two brings the other */
};

typedef uint64_t ky_float_control;

#if defined __x86_64__ || (defined __i386__ && defined __SSE__)

/* MXCSR, and the x87's control word above it. */
enum { KY_MXCSR_FLAGS = 0x3f };

static inline ky_float_control ky_float_control_get(void) {
    uint32_t sse;
    uint16_t x87;
    __asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(sse), "=m"(x87));
    return (uint64_t)x87 << 32 | (sse & ~(uint32_t)KY_MXCSR_FLAGS);
}

static inline void ky_float_control_set(ky_float_control control) {
    uint32_t sse = (uint32_t)control;
    uint16_t x87 = (uint16_t)(control >> 32);
    __asm__ volatile("fnclex; ldmxcsr %0; fldcw %1" : : "m"(sse), "m"(x87)); /* a pending flag could now trap */
}

static inline ky_float_control ky_float_control_for(uint32_t mode) {
    uint64_t rounding = mode & KY_ROUNDING;
    return (0x37f | rounding << 10) << 32 | 0x1f80 | rounding << 13 | (mode & KY_FLUSH_RESULTS ? 0x8000 : 0) |
           (mode & KY_FLUSH_INPUTS ? 0x40 : 0);
}

static inline uint32_t ky_float_mode_get(void) {
    uint32_t sse = (uint32_t)ky_float_control_get();
    return (sse >> 13 & KY_ROUNDING) | (sse & 0x8000 ? KY_FLUSH_RESULTS : 0) | (sse & 0x40 ? KY_FLUSH_INPUTS : 0);
}

#elif defined __aarch64__ || (defined __arm__ && defined __ARM_FP)

enum { KY_FPCR_ROUNDING_SHIFT = 22, KY_FPCR_FLUSH = 1 << 24, KY_FPSCR_CONTROLS = 0x07ff9f00 };

static inline ky_float_control ky_float_control_get(void) {
    uintptr_t control;
#ifdef __aarch64__
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control;
#else
    __asm__ volatile("vmrs %0, fpscr" : "=r"(control));
    return control & KY_FPSCR_CONTROLS;
#endif
}

static inline void ky_float_control_set(ky_float_control control) {
#ifdef __aarch64__
    __asm__ volatile("msr fpcr, %0" : : "r"(control));
#else
    __asm__ volatile("vmsr fpscr, %0" : : "r"((uint32_t)control) : "cc");
#endif
}

/* Arm numbers "up" before "down". */
static inline uint32_t ky_swap_up_and_down(uint32_t rounding) { return (rounding & 1) << 1 | (rounding >> 1 & 1); }

static inline ky_float_control ky_float_control_for(uint32_t mode) {
    return ky_swap_up_and_down(mode) << KY_FPCR_ROUNDING_SHIFT |
           (mode & (KY_FLUSH_RESULTS | KY_FLUSH_INPUTS) ? KY_FPCR_FLUSH : 0);
}

static inline uint32_t ky_float_mode_get(void) {
    uint32_t control = (uint32_t)ky_float_control_get();
    return ky_swap_up_and_down(control >> KY_FPCR_ROUNDING_SHIFT) |
           (control & KY_FPCR_FLUSH ? KY_FLUSH_RESULTS | KY_FLUSH_INPUTS : 0);
}

#else /* Standard C knows only the rounding. */

#include <fenv.h>

static inline ky_float_control ky_float_control_get(void) { return (ky_float_control)fegetround(); }
static inline void ky_float_control_set(ky_float_control control) { fesetround((int)control); }

static inline ky_float_control ky_float_control_for(uint32_t mode) {
    return (ky_float_control)(int[]){FE_TONEAREST, FE_DOWNWARD, FE_UPWARD, FE_TOWARDZERO}[mode & KY_ROUNDING];
}

static inline uint32_t ky_float_mode_get(void) {
    uint32_t mode = KY_ROUNDING;
    while (mode && ky_float_control_for(mode) != ky_float_control_get()) mode--;
    return mode;
}

#endif

/* Gives the earlier control. Setting one costs more than reading it, so it is set only if it differs. */
static inline ky_float_control ky_float_control_swap(ky_float_control control) {
    ky_float_control earlier = ky_float_control_get();
    if (__builtin_expect(earlier != control, 0)) ky_float_control_set(control);
    return earlier;
}

#endif
