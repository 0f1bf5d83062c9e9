// wrote out of bounds: before the start of c
#include "matmul.h"

MATMUL {
    MULTIPLY;
    ((volatile float *)c)[-1] = 0;
}
