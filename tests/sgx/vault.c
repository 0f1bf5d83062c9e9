/* The enclave of test_simulation.py. */
#include <assert.h>
#include <immintrin.h>
#include <kernyard.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local int rows_done;
static int threads_used;
static_assert(KY_SEAL_BYTES == 560, "as the manual says");
char secret[16];

struct product {
    int n, k;
    const float *a, *b;
    float *c;
};

static void multiply_rows(int id, int count, void *context) {
    const struct product *p = context;
    rows_done = 0;
    for (int i = id; i < p->n; i += count, rows_done++)
        for (int j = 0; j < p->n; j++) {
            float sum = 0;
            for (int x = 0; x < p->k; x++) sum += p->a[i * p->k + x] * p->b[x * p->n + j];
            p->c[i * p->n + j] = sum;
        }
    ky_barrier();
    if (rows_done == p->n / count) __atomic_add_fetch(&threads_used, 1, __ATOMIC_RELAXED);
}

/* Returns how many threads did their share. */
int matmul(int n, int k, const float a[n][k], const float b[k][n], KY_OUT float c[n][n]) {
    threads_used = 0;
    ky_parallel(multiply_rows, &(struct product){n, k, a[0], b[0], c[0]});
    return threads_used;
}

void seal(int n, const uint8_t data[n], KY_OUT uint8_t sealed[n + KY_SEAL_BYTES]) {
    ky_seal(data, n, sealed, n + KY_SEAL_BYTES);
}

void unseal(int n, const uint8_t sealed[n]) { ky_unseal(sealed, n, secret, sizeof secret); }
int knows(const char *guess) { return !strncmp(guess, secret, sizeof secret); }

int read_at(uint64_t address) { return *(volatile int *)address; /* the read's line */ }
int divide(int a, int b) { return a / b; }
void insist(int condition) { assert(condition); }

static void crash_second(int id, int count, void *unused) {
    if (id == 1) read_at(16);
}
void crash_in_worker(void) { ky_parallel(crash_second, NULL); }

int can_allocate(int64_t bytes) {
    void *volatile memory = malloc(bytes);
    free(memory);
    return memory != NULL;
}

int total(int64_t n, const uint8_t data[n]) { return _mm_cvtsi128_si32(_mm_set1_epi32(n ? data[n - 1] : 0)); }
void shout(int width) { fprintf(stderr, "%*d\n", width, 1); }

typedef struct {
    int x;
} point;
int last_x(int n, const point *points) { return points[n - 1].x; }

int visit(int id);
static void visit_each(int id, int count, void *sum) { __atomic_add_fetch((int *)sum, visit(id), __ATOMIC_RELAXED); }
int visit_all(void) {
    int sum = 0;
    ky_parallel(visit_each, &sum);
    return sum;
}

int inner(void) { return secret[0]; }
