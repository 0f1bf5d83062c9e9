// Four columns at a time.
#include "matmul.h"

typedef float lanes __attribute__((vector_size(16), aligned(4), may_alias));

MATMUL {
    for (int i = 0; i < m; i++) {
        int j = 0;
        for (; j + 4 <= n; j += 4) {
            lanes sum = {0};
            for (int p = 0; p < k; p++) sum += a[i][p] * *(const lanes *)&b[p][j];
            *(lanes *)&c[i][j] = sum;
        }
        for (; j < n; j++) c[i][j] = DOT;
    }
}
