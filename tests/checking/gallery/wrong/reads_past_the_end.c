// crashed: past the end of a
#include "matmul.h"

MATMUL {
    MULTIPLY;
    (void)((const volatile float *)a)[m * k + 1000];
}
