/* The conversions to bfloat16 that Clang calls, and that the bundled compiler's runtime lacks. */
#include <stdint.h>

#define HELPER __attribute__((weak, visibility("hidden")))

/* An Arm core without an FPU has no __bf16. Its library also serves soft-float calls on others. */
#if defined __arm__ && !defined __ARM_PCS_VFP
typedef uint16_t result;
#else
typedef __bf16 result;
#endif

typedef union {
    float value;
    uint32_t bits;
} single;

/* To the nearest, and on a tie to the even one. */
static result narrow(single x) {
    uint32_t rounded = x.bits + 0x7FFF + (x.bits >> 16 & 1);
    int is_nan = (x.bits & 0x7FFFFFFF) > 0x7F800000;
    union {
        uint16_t bits;
        result value;
    } half = {(uint16_t)(is_nan ? x.bits >> 16 | 0x40 : rounded >> 16)};
    return half.value;
}

HELPER result __truncsfbf2(float x) { return narrow((single){x}); }

/* The step to float rounds to odd, so that the second rounding cannot see a false tie. */
HELPER result __truncdfbf2(double x) {
    single near = {(float)x};
    double error = __builtin_fabs((double)near.value) - __builtin_fabs(x);
    if (error > 0) near.bits--;
    if (error > 0 || error < 0) near.bits |= 1;
    return narrow(near);
}
