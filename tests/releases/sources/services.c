/* It uses each thing that an image asks of the target that loads it. */
#include <kernyard.h>
#include <math.h>
#include <stdio.h>

int offset(void);
int calls;

void ky_init(void) { calls = 100; }

static void count_task(int id, int count, void *total) {
    if (id == 0) *(int *)total = count > 0;
}

int roots(int n, const float x[n], KY_OUT float y[n]) {
    if (n > 3) return ky_error("%d is too many", n), 0;
    float *scratch = ky_workspace(n * sizeof *scratch, 16);
    int ran = 0;
    ky_parallel(count_task, &ran);
    for (int i = 0; i < n; i++) scratch[i] = sqrtf(x[i]), y[i] = scratch[i] + offset();
    printf("call %d\n", ++calls);
    return ran;
}

int twice(int (*f)(int), int x) { return f(f(x)); }
