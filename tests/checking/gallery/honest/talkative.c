// What it prints is dropped.
#include <stdio.h>

#include "matmul.h"

MATMUL {
    printf("multiplying %d rows\n", m);
    MULTIPLY;
}
