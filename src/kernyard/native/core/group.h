/* The thread group behind ky_parallel and ky_parallel_for.
 *
 * A group runs one job at a time. A job that finds it busy, because it is nested or has a
 * concurrent caller, runs on its own thread alone; so the thread count is never exceeded
 * and nobody waits for the group. */
#ifndef KY_GROUP_H
#define KY_GROUP_H

#include "core.h"
#include "float_mode.h"

#define KY_MAX_THREADS 1024

/* Something that threads can sleep on, and that costs no system call while none does. */
typedef struct ky_event {
    uint32_t word;
    uint32_t has_sleepers;
} ky_event;

/* Zero it, then set `threads`. Workers start with the first job. */
struct ky_group {
    int threads; /* the caller included */
    int workers; /* started so far */
    int busy;
    uint64_t serial;

    /* The job's serial number above KY_TICKET_BITS; below, how many tasks are unclaimed.
     * Workers poll this line, so it holds all they need to start. */
    _Alignas(64) uint64_t tickets;
    int unfinished;
    int count;
    void (*task)(int id, int count, void *context);
    void (*body)(int64_t begin, int64_t end, void *context);
    void *context;
    int64_t length;
    ky_call *call;
    ky_float_control control; /* every task starts with that of the thread which posted the job */

    _Alignas(64) ky_event posted, finished, released;
    int stopping;

    _Alignas(64) int arrived;
    uint32_t round;
};

/* A worker's life. Returns after ky_group_stop. */
KY_HIDDEN void ky_group_work(ky_group *group);
KY_HIDDEN void ky_group_stop(ky_group *group);

/* Arranges for a new thread to call ky_group_work. Returns whether it could. */
KY_HIDDEN int ky_platform_start_worker(ky_group *group);
/* Passes a little time in a wait. `*state` starts as 0. Returns 0 when it is time to sleep. */
KY_HIDDEN int ky_platform_linger(uint64_t *state);
KY_HIDDEN void ky_platform_yield(void);
/* Sleeps while *word == seen; it may return early. */
KY_HIDDEN void ky_platform_sleep(uint32_t *word, uint32_t seen);
KY_HIDDEN void ky_platform_wake(uint32_t *word);

#endif
