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
#include <xmmintrin.h>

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

/* The child can no longer open a file, or is another user. */
static void hampered(int is_starved) {
    loop(NULL);
    if (!fork()) {
        if (is_starved) setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0});
        else if (setuid(65534)) abort();
        loop(NULL), _exit(0);
    }
    wait(NULL);
}

/* Ends once its child has launched, and prints the id of that child, which stays. */
static void leave_daemon(void) {
    int ends[2];
    float y = 0;
    saxpy(1, 1, &y, &y);
    pid_t child = pipe(ends) ? -1 : fork();
    if (!child) setsid(), loop(NULL), close(ends[1]), sleep(60), _exit(0);
    close(ends[1]);
    if (!read(ends[0], &y, 1)) printf("%d\n", child);
}

/* Into memory that holds something else, again into the same, and then in place. */
static void outputs(void) {
    float x[3] = {1, 2, 3}, y[3];
    point sum;
    memcpy(y, "PRIVATE", 8), memcpy(&sum, "PRIVATE", 8);
    fill(3, x, y, &sum), fill(3, x, y, &sum), fill(3, y, y, &sum);
    printf("%g %g %g %g\n", y[0], y[1], y[2], sum.x);
}

int main(int argc, char **argv) {
    count = argc > 2 ? atoi(argv[2]) : 3;
    if (!strcmp(argv[1], "loop")) loop(NULL);
    if (!strcmp(argv[1], "threads")) threads();
    if (!strcmp(argv[1], "family")) family(argv[0]);
    if (!strcmp(argv[1], "starved") || !strcmp(argv[1], "nobody")) hampered(argv[1][0] == 's');
    if (!strcmp(argv[1], "daemon")) leave_daemon();
    if (!strcmp(argv[1], "outputs")) outputs();
    if (!strcmp(argv[1], "upward")) _MM_SET_ROUNDING_MODE(_MM_ROUND_UP), saxpy(1, 1, (float[]){1e-9f}, (float[]){1});
    if (!strcmp(argv[1], "shapes")) shapes();
    if (!strcmp(argv[1], "edge")) edge();
    if (!strcmp(argv[1], "growing")) growing();
    if (!strcmp(argv[1], "crash")) crash(2, (int[]){1, 2}), crash(2, (int[]){6, 7});
    if (!strcmp(argv[1], "unbounded")) unbounded((float[]){0});
    if (!strcmp(argv[1], "twice")) printf("%ld ", twice(4)), printf("%ld\n", twice(1L << 40));
    if (!strcmp(argv[1], "fail")) return loop(NULL), 3;
    return 0;
}
