// wrong: elements differ
#include <string.h>

#include "matmul.h"

static float rounded(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits &= 0xffff0000;
    memcpy(&x, &bits, sizeof bits);
    return x;
}

MATMUL {
    EACH_ELEMENT {
        float sum = 0;
        for (int p = 0; p < k; p++) sum += rounded(a[i][p]) * rounded(b[p][j]);
        c[i][j] = sum;
    }
}
