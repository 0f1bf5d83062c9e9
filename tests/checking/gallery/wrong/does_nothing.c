// left output unwritten: 2304 of 2304 elements were not written
#include "matmul.h"

MATMUL {}
