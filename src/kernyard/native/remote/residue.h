/* A worker is a fork of the agent, whose registers and stack hold pieces of what it has copied. */
#ifndef KY_RESIDUE_H
#define KY_RESIDUE_H

#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

__attribute__((noinline)) static void ky_clear_vector_registers(void) {
#if defined __x86_64__
    enum { MXCSR_AT = 24, X87_CONTROL = 0x37f, MXCSR = 0x1f80, SSE_AVX_AND_AVX512 = 0xe6 };
    static _Alignas(64) const uint32_t initial[1024] = {X87_CONTROL, [MXCSR_AT / 4] = MXCSR};
    unsigned unused, features = 0;
    __get_cpuid(1, &unused, &unused, &features, &unused);
    if (features & bit_OSXSAVE) __asm__ volatile("xrstor %0" : : "m"(initial), "a"(SSE_AVX_AND_AVX512), "d"(0));
    else __asm__ volatile("fxrstor %0" : : "m"(initial));
#elif defined __aarch64__ /* those that a callee may change, and memcpy does */
    __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
                     "movi v\\n\\().16b, #0\n"
                     ".endr");
#endif
}

/* The dynamic loader and signals save registers far down the stack. */
__attribute__((noinline)) static void ky_clear_residue(void) {
    char stack[64 << 10];
    ky_clear_vector_registers();
    memset(stack, 0, sizeof stack);
    __asm__ volatile("" : : "r"(stack) : "memory");
}

#endif
