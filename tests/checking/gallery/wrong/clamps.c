// wrong: input 2
#include <math.h>

#include "matmul.h"

MATMUL { EACH_ELEMENT c[i][j] = fminf(fmaxf(DOT, -k), k); }
