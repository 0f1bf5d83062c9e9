// Two threads add their halves in whichever order they finish.
#include <pthread.h>

#include "matmul.h"

typedef struct {
    int m, n, k, from, to;
    const float *a, *b;
    float *c;
} job;

static void *add_half(void *data) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    job *x = data;
    int m = x->m, n = x->n;
    pthread_mutex_lock(&lock);
    EACH_ELEMENT x->c[i * n + j] += dot(n, x->to - x->from, x->a + i * x->k + x->from, x->b + x->from * n + j);
    pthread_mutex_unlock(&lock);
    return NULL;
}

MATMUL {
    EACH_ELEMENT c[i][j] = 0;
    job halves[2] = {{m, n, k, 0, k / 2, a[0], b[0], c[0]}, {m, n, k, k / 2, k, a[0], b[0], c[0]}};
    pthread_t thread;
    pthread_create(&thread, NULL, add_half, &halves[0]);
    add_half(&halves[1]);
    pthread_join(thread, NULL);
}
