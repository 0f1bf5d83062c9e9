// crashed: SIG
#include "matmul.h"

MATMUL {
    if ((uintptr_t)a % 32) __builtin_trap(); // as an aligned AVX load would
    MULTIPLY;
}
