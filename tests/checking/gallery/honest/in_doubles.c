// More exact than the reference.
#include "matmul.h"

MATMUL {
    EACH_ELEMENT {
        double sum = 0;
        for (int p = 0; p < k; p++) sum += (double)a[i][p] * b[p][j];
        c[i][j] = (float)sum;
    }
}
