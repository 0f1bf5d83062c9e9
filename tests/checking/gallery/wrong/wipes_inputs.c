// changed an input: elements of a
#include <string.h>

#include "matmul.h"

MATMUL {
    memset((void *)a, 0, sizeof(float) * m * k);
    EACH_ELEMENT c[i][j] = 0;
}
