/* Kernels that misbehave. Each first writes its array, which the caller must never see. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <kernyard.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/channel.h"

#define FAULT(name, ...)                      \
    void name(int n, volatile int32_t x[n]) { \
        x[0] = 99;                            \
        __VA_ARGS__;                          \
    }

static volatile int zero;
static void *volatile sink;

static int deeper(int depth) {
    volatile int frame[16] = {depth};
    return zero ? 0 : deeper(depth + 1) + frame[0];
}
static void *overflow_stack(void *unused) { return (void *)(intptr_t)deeper(0); }
static void *sleep_forever(void *unused) {
    for (;;) sleep(100);
}
static void crash_last(int id, int count, void *unused) {
    if (id == count - 1) *(volatile int *)sink = 1;
}

FAULT(null_write, *(volatile int *)(intptr_t)zero = 1)
FAULT(null_call, ((void (*)(void))(intptr_t)zero)(); x[1] = 1)
FAULT(null_copy, memcpy((void *)(intptr_t)zero, (void *)x, (size_t)n * 4); x[1] = 1)
FAULT(aborts, abort())
FAULT(asserts, assert(n < 0))
FAULT(exits, exit(3))
FAULT(traps, __builtin_trap())
FAULT(recurses, x[1] = deeper(0))
FAULT(huge_frame, volatile char frame[64 << 20]; frame[(32 << 20) + zero] = 1; x[1] = frame[zero])
FAULT(hogs, for (;;) memset(sink = malloc(1 << 20), 1, 1 << 20))
FAULT(forks, if (fork() == 0) _exit(0))
FAULT(opens, x[1] = fopen(PRIVATE_FILE, "r") != NULL)
FAULT(creates, x[1] = open(PRIVATE_FILE ".new", O_CREAT | O_WRONLY, 0600))
FAULT(stats, x[1] = stat(PRIVATE_FILE, &(struct stat){0}))
FAULT(unlinks, x[1] = unlink(PRIVATE_FILE))
FAULT(opens_socket, x[1] = socket(AF_INET, SOCK_STREAM, 0))
FAULT(crashes_in_group, sink = NULL; ky_parallel(crash_last, NULL))
FAULT(recurses_in_thread, pthread_t t; pthread_create(&t, NULL, overflow_stack, NULL); pthread_join(t, NULL))
FAULT(writes_before, x[zero - 1] = 1)
FAULT(runs_off_the_end, for (long i = 0;; i++) x[i] = 1)

void breeds_threads(int n, volatile int32_t x[n]) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 64 << 10);
    for (x[0] = 99;;) pthread_create(&(pthread_t){0}, &small, sleep_forever, NULL);
}

/* An array of a small launch lies in the second slot of the arena. */
static ky_shared *channel_of(volatile void *x) {
    uintptr_t slot = (uintptr_t)x - (uintptr_t)x % 4096 + 4096 - KY_GUARD_BYTES;
    return (ky_shared *)(slot - 2 * KY_GUARD_BYTES - KY_ARENA_START);
}

void scribbles(int n, volatile int32_t x[n], unsigned seed) {
    unsigned char *bytes = (unsigned char *)channel_of(x);
    x[0] = 99;
    for (size_t i = 0; i < sizeof(ky_shared); i++) bytes[i] = (unsigned char)rand_r(&seed);
}

/* Sends a message of the caller's choice in good form, and waits. */
void forges(int n, volatile int32_t x[n], uint32_t kind, uint64_t a, uint64_t b, uint64_t size) {
    ky_mailbox *box = &channel_of(x)->to_caller;
    x[0] = 99;
    box->message = (ky_message){kind, 0, a, b, size};
    __atomic_add_fetch(&box->serial, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &box->serial, 1, 1, NULL, NULL, 0);
    for (;;) sleep(100);
}

void lookup(int n, const float x[n]);
void uses_import(void) { lookup(0, NULL); }
void spins(void) {
    for (;;) sink = NULL;
}
void announces_and_spins(void) { puts("spinning"), spins(); }
void babbles(int lines) {
    while (lines--) puts("0123456789abcde");
}
void complains(void) { fprintf(stderr, "to %s\n", "stderr"); }
int process(void) { return getpid(); }
int signals(int other) { return kill(other, 0); }
int has_variable(const char *name) { return getenv(name) != NULL; }
int can_allocate(size_t size) { return (sink = malloc(size)) ? free(sink), 1 : 0; }
int can_map_shared(void) { return mmap(NULL, 4096, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED; }
int can_lift_limit(void) { return setrlimit(RLIMIT_DATA, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) == 0; }
int can_read(const char *path) { return close(open(path, O_RDONLY)) == 0; }
long processors(void) { return sysconf(_SC_NPROCESSORS_ONLN); }

int count_descriptors(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) count += fstat(descriptor, &(struct stat){0}) == 0;
    return count;
}

void add(int n, const float a[n], const float b[n], KY_OUT float out[n]) {
    for (int i = 0; i < n; i++) out[i] = a[i] + b[i];
}

float sum_firsts(int n, const float *const rows[n]) {
    float sum = 0;
    for (int i = 0; i < n; i++) sum += rows[i][0];
    return sum;
}
