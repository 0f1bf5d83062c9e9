// Sums in the opposite order.
#include "matmul.h"

MATMUL {
    EACH_ELEMENT {
        float sum = 0;
        for (int p = k - 1; p >= 0; p--) sum += a[i][p] * b[p][j];
        c[i][j] = sum;
    }
}
