// Transposes b into the workspace.
#include "matmul.h"

MATMUL {
    float *columns = ky_workspace(sizeof(float) * n * k, 64);
    for (int p = 0; p < k; p++)
        for (int j = 0; j < n; j++) columns[j * k + p] = b[p][j];
    EACH_ELEMENT c[i][j] = dot(1, k, a[i], &columns[j * k]);
}
