/* The thread group's platform on Linux: pthreads and futexes. */
#define _GNU_SOURCE
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../core/group.h"
#include "linux.h"

/* Spinning answers fastest, yielding keeps a shared core useful, and waking a sleeper costs
 * about 50 us: so spin briefly, yield for a few times that cost, and then sleep. */
enum { SPINS = 64, YIELD_NANOSECONDS = 200 * 1000 };
enum { FUTEX_WAIT_PRIVATELY = 128, FUTEX_WAKE_PRIVATELY = 129 };
enum { WORKER_STACK_BYTES = 8 << 20 };

int ky_platform_linger(uint64_t *state) {
    if (*state < SPINS) {
        ++*state;
        ky_pause();
        return 1;
    }
    uint64_t now = ky_nanoseconds();
    if (*state == SPINS) *state = now + YIELD_NANOSECONDS;
    sched_yield();
    return now < *state;
}

void ky_platform_yield(void) { sched_yield(); }

void ky_platform_sleep(uint32_t *word, uint32_t seen) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATELY, seen, NULL, NULL, 0);
}

void ky_platform_wake(uint32_t *word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATELY, INT_MAX, NULL, NULL, 0); }

static void *work(void *group) {
    ky_group_work(group);
    return NULL;
}

int ky_platform_start_worker(ky_group *group) {
    /* A worker takes only the signals that its own faults raise. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS, SIGABRT};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = pthread_create(&thread, &attributes, work, group);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return error == 0;
}
