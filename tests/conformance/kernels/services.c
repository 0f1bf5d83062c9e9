/* kernyard.h, libc and imports. Every pointer has an extent. */
#include <kernyard.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int inits, calls;
void ky_init(void) { inits++; }
void ky_fini(void) { printf("fini after %d calls\n", calls); }
int init_count(void) { return inits; }
int count_call(void) { return ++calls; }

void greet(const char *name, int n, double x) {
    printf("hello %s %d %.2f %lld\n", name, n, x, 1LL << 40);
    printf("plain line\n");
    for (const char *c = name; *c; c++) putchar(*c);
}

void special_functions(double x, KY_OUT double out[6]) {
    out[0] = sin(x), out[1] = exp(x), out[2] = tanhf((float)x);
    out[3] = powf((float)x, 2.5f), out[4] = erf(x), out[5] = sqrt(x);
}

int sum_on_heap(int n) {
    int *volatile numbers = malloc(n * sizeof *numbers), sum = 0;
    if (!numbers) return -1;
    for (int i = 0; i < n; i++) numbers[i] = i;
    for (int i = 0; i < n; i++) sum += numbers[i];
    free(numbers);
    return sum;
}

void complain(int n, int32_t x[n]) {
    x[0] = 99;
    ky_error("bad size %d (%s)", n, "too odd");
    ky_error("a second complaint");
}

static void add_one(int64_t begin, int64_t end, void *hits) {
    for (int64_t i = begin; i < end; i++) ((int32_t *)hits)[i]++;
}
void visit_all(int n, int32_t hits[n]) { ky_parallel_for(n, add_one, hits); }

struct grid {
    int32_t *hits;
    int columns;
};
static void visit_rows(int64_t begin, int64_t end, void *context) {
    struct grid *grid = context;
    for (int64_t i = begin; i < end; i++) ky_parallel_for(grid->columns, add_one, grid->hits + i * grid->columns);
}
void visit_nested(int m, int n, int32_t hits[m][n]) { ky_parallel_for(m, visit_rows, &(struct grid){hits[0], n}); }

struct team {
    int32_t *marks, *seen;
    int count;
};
static void mark_then_look(int id, int count, void *context) {
    struct team *team = context;
    if (id == 0) team->count = count;
    for (int round = 1; round <= 20; round++) {
        team->marks[id] = round;
        ky_barrier();
        for (int i = 0; i < count; i++) team->seen[id] += team->marks[i] == round;
        ky_barrier();
    }
}
int meet(int32_t marks[64], int32_t seen[64]) {
    struct team team = {marks, seen, 0};
    ky_parallel(mark_then_look, &team);
    return team.count;
}

static void complain_last(int id, int count, void *unused) {
    (void)unused;
    if (id == count - 1) ky_error("task %d failed", id);
}
void complain_in_parallel(void) { ky_parallel(complain_last, NULL); }

/* Returns how many of its blocks are misaligned or overlap another. */
int use_workspace(int bytes, int alignment) {
    unsigned char *blocks[3];
    int faults = 0;
    for (int i = 0; i < 3; i++) {
        if (!(blocks[i] = ky_workspace((size_t)bytes, (size_t)alignment))) return -1;
        memset(blocks[i], i, (size_t)bytes);
        faults += (uintptr_t)blocks[i] % (unsigned)alignment != 0;
    }
    for (int i = 0; i < 3; i++) faults += blocks[i][0] != i || blocks[i][bytes - 1] != i;
    return faults;
}
uint64_t workspace_address(void) { return (uintptr_t)ky_workspace(256, 16); }
/* A 32-bit Linux may well have the first. */
int exhaust_workspace(void) { return !ky_workspace(SIZE_MAX / 8, 16) || !ky_workspace(SIZE_MAX / 2, 16); }

typedef struct {
    int32_t level;
    float gain;
} setting;
double lookup(int64_t key, float scale);
void fill(int n, const float from[n], KY_OUT float to[n]);
void report(const char *text, int rows, const int16_t table[rows][2]);
setting adjust(setting *current);

double look_twice(int64_t key) {
    double first = lookup(key, 0.5f);
    return first + lookup(key + 1, 2.0f);
}
void fill_through(int n, const float x[n], KY_OUT float y[n]) { fill(n, x, y); }
void send_report(void) { report("état", 2, (const int16_t[2][2]){{1, 2}, {3, 4}}); }

float adjust_through(void) {
    setting current = {3, 0.5f};
    setting other = adjust(&current);
    return (float)current.level * current.gain + (float)other.level;
}

static void look_each(int64_t begin, int64_t end, void *out) {
    for (int64_t i = begin; i < end; i++) ((double *)out)[i] = lookup(i, 1);
}
void look_in_parallel(int n, KY_OUT double out[n]) { ky_parallel_for(n, look_each, out); }

int poll_until_failed(void) {
    int polls = 0;
    while (!ky_failed()) lookup(polls++, 1);
    return polls;
}
