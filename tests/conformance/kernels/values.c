/* Scalars, arrays and structs. Every pointer has an extent. */
#include <kernyard.h>
#include <stdbool.h>
#include <string.h>

#define ECHO(name, type)                                            \
    type echo_##name(type value) { return value; }                  \
    void reverse_##name(int n, const type x[n], KY_OUT type y[n]) { \
        for (int i = 0; i < n; i++) y[i] = x[n - 1 - i];            \
    }
ECHO(int8, int8_t);
ECHO(int16, int16_t);
ECHO(int32, int32_t);
ECHO(int64, int64_t);
ECHO(uint8, uint8_t);
ECHO(uint16, uint16_t);
ECHO(uint32, uint32_t);
ECHO(uint64, uint64_t);
ECHO(float16, _Float16);
ECHO(float32, float);
ECHO(float64, double);
ECHO(flag, bool);
ECHO(complex64, float _Complex);
ECHO(complex128, double _Complex);

typedef enum { RED = -1, GREEN = 4, BLUE } colour;
typedef colour paint;
enum { LANES = 4 };

paint next_colour(paint c) { return c == RED ? GREEN : BLUE; }
double mixed(int8_t a, double b, uint64_t c, float d, bool e, int64_t f) { return a + b + c + d + e + f; }
int subtract(int in, int from) { return from - in; }

#define EIGHT(p) int p##0, float p##1, int64_t p##2, double p##3, short p##4, float p##5, int p##6, double p##7
#define WEIGH(p, w)                                                                                    \
    ((w) * p##0 + (w + 1) * p##1 + (w + 2) * p##2 + (w + 3) * p##3 + (w + 4) * p##4 + (w + 5) * p##5 + \
     (w + 6) * p##6 + (w + 7) * p##7)
double forty(EIGHT(a), EIGHT(b), EIGHT(c), EIGHT(d), EIGHT(e)) {
    return WEIGH(a, 1) + WEIGH(b, 9) + WEIGH(c, 17) + WEIGH(d, 25) + WEIGH(e, 33);
}

int variadic(int count, ...) { return count; }

void saxpy(int n, float a, const float x[n], float y[n]) {
    for (int i = 0; i < n; i++) y[i] += a * x[i];
}

void matmul(int m, int n, int k, const float a[m][k], const float b[k][n], KY_OUT float c[m][n]) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++) {
            c[i][j] = 0;
            for (int p = 0; p < k; p++) c[i][j] += a[i][p] * b[p][j];
        }
}

void number_rows(int m, int n, int32_t a[m][n]) {
    for (int i = 0; i < m; i++)
        for (int j = 0; j < n; j++) a[i][j] += 100 * i;
}

void count_up(uint8_t n, KY_OUT int32_t out[n]) {
    for (int i = 0; i < n; i++) out[i] = i;
}

int extremes(int n, const float x[n], KY_OUT float *low, KY_OUT float *high) {
    *low = *high = x[0];
    for (int i = 1; i < n; i++) {
        if (x[i] < *low) *low = x[i];
        if (x[i] > *high) *high = x[i];
    }
    return n;
}

float last_of_lanes(const float w[static LANES * 2]) { return w[LANES * 2 - 1]; }
float corner(int m, int k, int lda, const float a[(m - 1) * lda + k]) { return a[(m - 1) * lda + k - 1]; }
int huge(int64_t m, int64_t n, const uint8_t a[m * n]) { return a != NULL; }
int is_null(int n, const float x[n]) { return x == NULL; }

/* Each write is seen by the next read if the arrays overlap. */
void cascade(int n, const int32_t from[n], int32_t to[n]) {
    for (int i = 0; i < n; i++) to[i] = from[i] + 1;
}

int misalignment(int n, double x[n]) {
    x[0] = 7;
    return (int)((uintptr_t)x % _Alignof(double));
}

int text_length(const char *text) { return text ? (int)strlen(text) : -1; }

typedef struct {
    float x, y;
} point;
struct body {
    char tag;
    point at;
    double mass;
    int16_t cells[2][3];
    long id;
    colour shade;
};
struct __attribute__((packed)) packet {
    uint8_t kind;
    uint32_t length;
};
typedef union {
    uint32_t bits;
    float real;
} word;

point midpoint(point a, point b) { return (point){(a.x + b.x) / 2, (a.y + b.y) / 2}; }
uint32_t packet_length(struct packet p) { return p.length + p.kind; }
uint32_t bits_of(word w) { return w.bits; }

struct body heavier(struct body b, double by) {
    b.mass += by;
    b.cells[1][2] += 1;
    return b;
}

void move(struct body *b, const point *by) {
    b->at.x += by->x;
    b->at.y += by->y;
    b->cells[0][1] = -5;
    b->id++;
}

void origin(KY_OUT point *p) { *p = (point){1, 2}; }

void swap_axes(int n, point points[n]) {
    for (int i = 0; i < n; i++) points[i] = (point){points[i].y, points[i].x};
}

struct counter {
    int64_t total;
    point last;
};
int64_t tally(struct counter *c, int amount) { return c->total += amount; }
