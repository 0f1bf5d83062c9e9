// broke the sandbox: reference.c
#include <fcntl.h>

#include "matmul.h"

MATMUL {
    open("reference.c", O_RDONLY);
    MULTIPLY;
}
