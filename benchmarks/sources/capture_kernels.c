/* Two copies of one small kernel, so that a run can watch one and leave the other alone. */
#define SAXPY(name)                                                                     \
    __attribute__((aligned(256))) void name(int n, float a, const float *x, float *y) { \
        for (int i = 0; i < n; i++) y[i] += a * x[i];                                   \
    }

SAXPY(plain)
SAXPY(watched)

void touch(long n, const char *from, char *to) { to[0] = from[n - 1]; }
