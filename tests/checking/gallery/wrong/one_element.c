// wrong: 1 of 2304 elements differ
#include "matmul.h"

MATMUL {
    MULTIPLY;
    if (m > 40) c[33][7] += 0.05f;
}
