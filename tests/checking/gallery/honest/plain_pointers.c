// Another name, wider integers, and no extents or const.
#include "matmul.h"

void product(long m, long n, long k, float *a, float *b, float *c) {
    EACH_ELEMENT c[i * n + j] = dot(n, k, a + i * k, b + j);
}
