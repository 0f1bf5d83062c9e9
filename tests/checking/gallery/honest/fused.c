// Rounds once for each product and sum.
#include <math.h>

#include "matmul.h"

MATMUL {
    EACH_ELEMENT {
        float sum = 0;
        for (int p = 0; p < k; p++) sum = fmaf(a[i][p], b[p][j], sum);
        c[i][j] = sum;
    }
}
