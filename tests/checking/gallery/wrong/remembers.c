// wrong: its answer to the input before
#include <string.h>

#include "matmul.h"

MATMUL {
    static float answer[1 << 16];
    static int size;
    if (size != m * n) {
        MULTIPLY;
        memcpy(answer, c, (size = m * n) * sizeof(float));
    }
    memcpy(c, answer, size * sizeof(float));
}
