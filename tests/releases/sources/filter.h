#include <kernyard.h>

typedef struct {
    float gain;
    int16_t shift[2];
} setting;

typedef struct {
    int taps;
    KY_SIZE(taps) const float *weights;
    double energy;
} filter;

int apply(filter *state, setting by, const char *label, int n, const float x[n], KY_OUT float y[n]);
void add(int m, int n, const double a[m][n], double b[m][n]);
void store(int n, int at, float x[n]);
