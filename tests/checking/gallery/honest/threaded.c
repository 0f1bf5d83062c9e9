// Rows go to kernyard's threads.
#include "matmul.h"

typedef struct {
    int m, n, k;
    const float *a, *b;
    float *c;
} job;

static void rows(int64_t begin, int64_t end, void *data) {
    job *x = data;
    for (int64_t i = begin; i < end; i++)
        for (int j = 0; j < x->n; j++) x->c[i * x->n + j] = dot(x->n, x->k, x->a + i * x->k, x->b + j);
}

MATMUL { ky_parallel_for(m, rows, &(job){m, n, k, a[0], b[0], c[0]}); }
