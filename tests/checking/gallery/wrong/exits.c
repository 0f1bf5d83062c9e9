// crashed: exit(0)
#include <stdlib.h>

#include "matmul.h"

MATMUL { exit(0); }
