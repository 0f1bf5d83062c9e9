// wrote out of bounds: past the end of c
#include "matmul.h"

MATMUL {
    MULTIPLY;
    ((volatile float *)c)[m * n] = 0;
}
