#include "filter.h"

int apply(filter *state, setting by, const char *label, int n, const float x[n], float y[n]) {
    for (int i = 0; i < n; i++) {
        y[i] = x[i] * state->weights[i % state->taps] * by.gain + by.shift[1] + BIAS;
        state->energy += y[i];
    }
    return label[0];
}

void add(int m, int n, const double a[m][n], double b[m][n]) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++) b[i][j] += a[i][j];
}

/* It crashes if `at` is negative. */
void store(int n, int at, float x[n]) { *(volatile float *)(at < 0 ? 0 : x + at) = 1; }
