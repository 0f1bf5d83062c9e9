/* Settings of the interpreter's that a library's constructors are known to change:
 * -ffast-math flushes denormals, runtimes install signal handlers and pin threads. */
#ifndef KY_PROCESS_STATE_H
#define KY_PROCESS_STATE_H

#include <fenv.h>
#include <locale.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { KY_STANDARD_SIGNALS = 32 };

typedef struct {
    fenv_t floating_point;
    sigset_t blocked;
    struct sigaction actions[KY_STANDARD_SIGNALS];
    cpu_set_t cpus;
    int has_cpus;
    char *locale;
} ky_process_state;

static inline void ky_process_state_save(ky_process_state *state) {
    fegetenv(&state->floating_point);
    pthread_sigmask(SIG_SETMASK, NULL, &state->blocked);
    for (int i = 1; i < KY_STANDARD_SIGNALS; i++) sigaction(i, NULL, &state->actions[i]);
    state->has_cpus = sched_getaffinity(0, sizeof state->cpus, &state->cpus) == 0;
    state->locale = strdup(setlocale(LC_ALL, NULL));
}

static inline void ky_process_state_restore(ky_process_state *state) {
    fesetenv(&state->floating_point);
    pthread_sigmask(SIG_SETMASK, &state->blocked, NULL);
    for (int i = 1; i < KY_STANDARD_SIGNALS; i++) {
        struct sigaction now;
        if (sigaction(i, NULL, &now) == 0 && now.sa_handler != state->actions[i].sa_handler)
            sigaction(i, &state->actions[i], NULL);
    }
    cpu_set_t cpus;
    if (state->has_cpus && sched_getaffinity(0, sizeof cpus, &cpus) == 0 && !CPU_EQUAL(&cpus, &state->cpus))
        sched_setaffinity(0, sizeof cpus, &state->cpus);
    if (state->locale && strcmp(state->locale, setlocale(LC_ALL, NULL))) setlocale(LC_ALL, state->locale);
    free(state->locale);
}

#endif
