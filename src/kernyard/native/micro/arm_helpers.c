/* Arithmetic under its generic names. LLVM calls these on Arm when it is not told that the EABI
 * applies, as in TVM's objects. Each compiles to an instruction or to the EABI's own function. */
#include "mailbox.h"

#define UNARY(name, to, from, operator) \
    KY_WEAK to name(from a) { return (to)(operator a); }
#define BINARY(name, type, right, operator) \
    KY_WEAK type name(type a, right b) { return a operator b; }

#define FLOATING(x, type)                                              \
    BINARY(__add##x##3, type, type, +)                                 \
    BINARY(__sub##x##3, type, type, -)                                 \
    BINARY(__mul##x##3, type, type, *)                                 \
    BINARY(__div##x##3, type, type, /)                                 \
    UNARY(__neg##x##2, type, type, -)                                  \
    UNARY(__fix##x##si, int32_t, type, )                               \
    UNARY(__fix##x##di, int64_t, type, )                               \
    UNARY(__fixuns##x##si, uint32_t, type, )                           \
    UNARY(__fixuns##x##di, uint64_t, type, )                           \
    UNARY(__floatsi##x, type, int32_t, )                               \
    UNARY(__floatdi##x, type, int64_t, )                               \
    UNARY(__floatunsi##x, type, uint32_t, )                            \
    UNARY(__floatundi##x, type, uint64_t, )                            \
    /* Callers compare these with 0, in the way that the name says. */ \
    KY_WEAK int __eq##x##2(type a, type b) { return a != b; }          \
    KY_WEAK int __ne##x##2(type a, type b) { return a != b; }          \
    KY_WEAK int __lt##x##2(type a, type b) { return a < b ? -1 : 1; }  \
    KY_WEAK int __le##x##2(type a, type b) { return a <= b ? -1 : 1; } \
    KY_WEAK int __gt##x##2(type a, type b) { return a > b ? 1 : -1; }  \
    KY_WEAK int __ge##x##2(type a, type b) { return a >= b ? 1 : -1; } \
    KY_WEAK int __unord##x##2(type a, type b) { return __builtin_isunordered(a, b); }

FLOATING(sf, float)
FLOATING(df, double)
UNARY(__extendsfdf2, double, float, )
UNARY(__truncdfsf2, float, double, )

BINARY(__divsi3, int32_t, int32_t, /)
BINARY(__udivsi3, uint32_t, uint32_t, /)
BINARY(__muldi3, uint64_t, uint64_t, *)
BINARY(__ashldi3, uint64_t, int, <<)
BINARY(__lshrdi3, uint64_t, int, >>)
BINARY(__ashrdi3, int64_t, int, >>)
