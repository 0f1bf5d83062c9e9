// does not build: error
#include "matmul.h"

MATMUL { MULTIPLY }
