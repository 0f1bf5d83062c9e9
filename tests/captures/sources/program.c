/* Calls the kernels in the way that its first argument names, and prints their results. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernels.h"

static int count;

static void *loop(void *unused) {
    float x[4] = {1, 2, 3, 4}, y[4] = {0};
    errno = EDOM;
    for (int i = 0; i < count; i++) saxpy(4, (float)i, x, y);
    printf("%g %g %g %g, errno %s\n", y[0], y[1], y[2], y[3], errno == EDOM ? "kept" : "changed");
    fflush(stdout);
    return unused;
}

static void threads(void) {
    pthread_t others[4];
    for (int i = 0; i < 4; i++) pthread_create(&others[i], NULL, loop, NULL);
    for (int i = 0; i < 4; i++) pthread_join(others[i], NULL);
}

static void family(char *self) {
    loop(NULL);
    if (!fork()) loop(NULL), _exit(0);
    wait(NULL);
    if (!fork()) execl(self, self, "loop", "1", NULL);
    wait(NULL);
}

static void shapes(void) {
    int line[6] = {0}, n = 2;
    cascade(5, line, line + 1);
    float data[6] = {2, 4, 6, 8, 10, 12};
    point points[2] = {{2, 0}, {6, 0}};
    matrix m = {2, 3, data, "m\xc3\xa5\xff\"", 0};
    double mean;
    halve(&m, &n, points, &mean);
    mixed r = in_registers((point){1, 2}, (mixed){0.5, 7}, -3, __builtin_complex(1.0f, 4.0f), 1);
    large l = on_stack(1, 2, 3, 4, (mixed){1.5, 5}, (struct packet){'k', 60}, 2.5L, (large){7, 8, 9}, -2, 4.0);
    double sum = many(1, 2, 3, 4, 5, 6, 7, (point){8, 9}, 10, 11);
    printf("%d %g %g %g %g %d %ld %ld %ld %g\n", line[5], data[5], points[1].y, mean, r.weight, r.count, l.a, l.b, l.c,
           sum);
}

/* Arrays that end just before a page that cannot be read. */
static void edge(void) {
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 4096, 4096, PROT_NONE);
    float *x = (float *)(pages + 4096) - 4, y[4] = {0};
    x[3] = 5;
    saxpy(4, 2, x, y);
    printf("%g\n", y[3]);
}

/* Each launch is larger than the one before, until a file can no longer hold it. */
static void growing(void) {
    static float x[1 << 16], y[1 << 16];
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){count, count});
    x[0] = 1;
    for (int n = 1; n <= 1 << 16; n *= 4) saxpy(n, 1, x, y);
    exit(y[0] != 9);
}

int main(int argc, char **argv) {
    count = argc > 2 ? atoi(argv[2]) : 3;
    if (!strcmp(argv[1], "loop")) loop(NULL);
    if (!strcmp(argv[1], "threads")) threads();
    if (!strcmp(argv[1], "family")) family(argv[0]);
    if (!strcmp(argv[1], "shapes")) shapes();
    if (!strcmp(argv[1], "edge")) edge();
    if (!strcmp(argv[1], "growing")) growing();
    if (!strcmp(argv[1], "crash")) crash(2, (int[]){1, 2}), crash(2, (int[]){6, 7});
    if (!strcmp(argv[1], "unbounded")) unbounded((float[]){0});
    if (!strcmp(argv[1], "twice")) printf("%ld ", twice(4)), printf("%ld\n", twice(1L << 40));
    if (!strcmp(argv[1], "fail")) return loop(NULL), 3;
    return 0;
}
