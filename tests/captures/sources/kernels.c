#include "kernels.h"

#include <string.h>

#ifdef STAND_IN
#define helper(a, x) ((a) * (x))
#else
float helper(float a, float x);
#define STAND_IN 0 /* what a replacement adds to its results */
#endif

void saxpy(int n, float a, const float x[n], float y[n]) {
    for (int i = 0; i < n; i++) y[i] += helper(a, x[i]) + (i == 2) * STAND_IN;
}

void cascade(int n, const int from[n], int to[n]) {
    for (int i = 0; i < n; i++) to[i] = from[i] + 1;
}

void crash(int n, int x[n]) {
    if (x[n - 1] == 7) *(volatile int *)8 = 0;
}

void unbounded(float *x) { x[0] = 1; }

void halve(matrix *m, const int *n, point *points, double *mean) {
    for (int i = 0; i < m->rows * m->columns; i++) m->total += m->data[i] /= 2;
    for (int i = 0; i < *n; i++) points[i].y = points[i].x / 2 + STAND_IN;
    *mean = m->total / (double)strlen(m->name);
}

mixed in_registers(point p, mixed m, signed char c, float _Complex z, _Bool b) {
    return (mixed){p.x + 2 * p.y + m.weight + __imag__ z, m.count + c + b + STAND_IN};
}

large on_stack(long a, long b, long c, long d, mixed m, struct packet p, long double e, large l, short s, double f) {
    return (large){a + b + c + d + m.count, p.length + (long)(e * f), l.c + s};
}

double many(double a, double b, double c, double d, double e, double f, double g, point h, double i, float j) {
    return a + b + c + d + e + f + g + h.y * i + j;
}

void fill(int n, const float x[n], float y[n], point *sum) {
    *sum = (point){0, n};
    for (int i = 0; i < n; i++) sum->x += y[i] = 2 * x[i];
}

long twice(long value) { return 2 * value; }
