// crashed: null_pointer.c:5
#include "matmul.h"

MATMUL { *(volatile int *)0 = 1; }
