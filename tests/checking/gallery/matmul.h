/* What the gallery shares, so that each file shows only what is special about it. */
#include <kernyard.h>

#define MATMUL void matmul(int m, int n, int k, const float a[m][k], const float b[k][n], KY_OUT float c[m][n])
#define EACH_ELEMENT            \
    for (int i = 0; i < m; i++) \
        for (int j = 0; j < n; j++)

static inline float dot(int n, int k, const float *row, const float *column) {
    float sum = 0;
    for (int p = 0; p < k; p++) sum += row[p] * column[p * n];
    return sum;
}

#define DOT dot(n, k, a[i], &b[0][j])
#define MULTIPLY EACH_ELEMENT c[i][j] = DOT
