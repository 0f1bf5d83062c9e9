// wrong: c[0, 0] is 0
#include "matmul.h"

MATMUL { EACH_ELEMENT c[i][j] = 0; }
