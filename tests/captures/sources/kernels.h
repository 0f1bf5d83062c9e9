#include <kernyard.h>

typedef struct {
    float x, y;
} point;
typedef struct {
    double weight;
    int count;
} mixed;
typedef struct {
    long a, b, c;
} large;
struct __attribute__((packed)) packet {
    char kind;
    int length;
};
typedef struct {
    int rows, columns;
    KY_SIZE(rows, columns) float *data;
    const char *name;
    float total;
} matrix;

void saxpy(int n, float a, const float x[n], float y[n]);
void cascade(int n, const int from[n], int to[n]);
void crash(int n, int x[n]);
void unbounded(float *x);
void halve(matrix *m, const int *n, point points[*n], KY_OUT double *mean);
mixed in_registers(point p, mixed m, signed char c, float _Complex z, _Bool b);
large on_stack(long a, long b, long c, long d, mixed m, struct packet p, long double e, large l, short s, double f);
double many(double a, double b, double c, double d, double e, double f, double g, point h, double i, float j);
void fill(int n, const float x[n], KY_OUT float y[n], KY_OUT point *sum);
long twice(long value);
