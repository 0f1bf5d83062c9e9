// failed: not implemented
#include "matmul.h"

MATMUL { ky_error("not implemented"); }
