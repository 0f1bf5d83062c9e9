// crashed: null_pointer.c:4
#include "matmul.h"

MATMUL { *(volatile int *)0 = 1; }
