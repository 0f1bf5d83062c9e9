// The inner loop runs along rows.
#include <string.h>

#include "matmul.h"

MATMUL {
    memset(c, 0, sizeof(float) * m * n);
    for (int i = 0; i < m; i++)
        for (int p = 0; p < k; p++)
            for (int j = 0; j < n; j++) c[i][j] += a[i][p] * b[p][j];
}
