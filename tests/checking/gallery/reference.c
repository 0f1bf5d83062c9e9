#include <kernyard.h>

void matmul(int m, int n, int k, const float a[m][k], const float b[k][n], KY_OUT float c[m][n]) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++) {
            float sum = 0;
            for (int p = 0; p < k; p++) sum += a[i][p] * b[p][j];
            c[i][j] = sum;
        }
}
