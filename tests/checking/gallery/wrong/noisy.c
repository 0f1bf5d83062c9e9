// gave different answers: on a second try
#include <stdlib.h>

#include "matmul.h"

MATMUL { EACH_ELEMENT c[i][j] = DOT + (float)rand() / RAND_MAX; }
