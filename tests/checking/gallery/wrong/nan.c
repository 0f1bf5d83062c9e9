// wrong: is nan
#include <math.h>

#include "matmul.h"

MATMUL { EACH_ELEMENT c[i][j] = NAN; }
