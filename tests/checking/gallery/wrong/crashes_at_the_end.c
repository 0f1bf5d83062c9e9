// crashed: ky_fini
#include <stdlib.h>

#include "matmul.h"

void ky_fini(void) { abort(); }

MATMUL { MULTIPLY; }
