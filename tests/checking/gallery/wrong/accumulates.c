// wrong: read before it is written
#include "matmul.h"

MATMUL { EACH_ELEMENT c[i][j] += DOT; }
