// The reference's loops.
#include "matmul.h"

MATMUL { MULTIPLY; }
