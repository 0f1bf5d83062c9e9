#include "group.h"

enum { KY_TICKET_BITS = 16, KY_TICKET_MASK = (1 << KY_TICKET_BITS) - 1 };

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)

/* The sleeper announces itself and then tests; the signaller makes the condition true and
 * then looks for sleepers. Both are sequentially consistent, so one sees the other. */
#define AWAIT(event, condition)                   \
    for (uint64_t state = 0; !(condition);) {     \
        if (ky_platform_linger(&state)) continue; \
        uint32_t seen = LOAD((event).word);       \
        STORE((event).has_sleepers, 1);           \
        if (condition) break;                     \
        ky_platform_sleep(&(event).word, seen);   \
        state = 0;                                \
    }

static void announce(ky_event *event) {
    if (LOAD(event->has_sleepers) && __atomic_exchange_n(&event->has_sleepers, 0, __ATOMIC_SEQ_CST)) {
        __atomic_add_fetch(&event->word, 1, __ATOMIC_SEQ_CST);
        ky_platform_wake(&event->word);
    }
}

static int is_open(uint64_t tickets, uint64_t served) {
    return (tickets & KY_TICKET_MASK) && tickets >> KY_TICKET_BITS != served;
}

/* Returns the id of a task that is now this thread's, or 0. Task 0 is the caller's.
 * `*serial` holds a job to leave alone, and receives the job that was claimed from. */
static int claim(ky_group *group, uint64_t *serial) {
    uint64_t tickets = LOAD(group->tickets);
    while (is_open(tickets, *serial)) {
        if (__atomic_compare_exchange_n(&group->tickets, &tickets, tickets - 1, 1, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST)) {
            *serial = tickets >> KY_TICKET_BITS;
            return (int)(tickets & KY_TICKET_MASK);
        }
    }
    return 0;
}

static void run_task(ky_group *group, int id) {
    ky_thread *thread = &ky_this_thread;
    ky_thread outer = *thread;
    *thread = (ky_thread){group->call, group->task ? group : NULL};
    if (group->task) {
        group->task(id, group->count, group->context);
    } else {
        int64_t share = group->length / group->count, extra = group->length % group->count;
        int64_t begin = id * share + (id < extra ? id : extra);
        group->body(begin, begin + share + (id < extra), group->context);
    }
    *thread = outer;
}

static int finish_task(ky_group *group) { return __atomic_sub_fetch(&group->unfinished, 1, __ATOMIC_SEQ_CST) == 0; }

void ky_group_work(ky_group *group) {
    uint64_t served = 0; /* the last ky_parallel that this thread entered */
    while (!LOAD(group->stopping)) {
        AWAIT(group->posted, is_open(LOAD(group->tickets), served) || LOAD(group->stopping))
        uint64_t serial = served;
        int id = claim(group, &serial);
        if (!id) continue;
        if (group->task) served = serial;
        ky_float_control_swap(group->control);
        run_task(group, id);
        if (finish_task(group)) announce(&group->finished);
    }
}

void ky_group_stop(ky_group *group) {
    STORE(group->stopping, 1);
    announce(&group->posted);
}

/* Returns the module's group with its workers started, or NULL if the job must run alone. */
static ky_group *acquire(ky_module *module) {
    if (!module) module = ky_this_thread.call->module;
    ky_group *group = module->group;
    if (!group || group->threads < 2 || __atomic_exchange_n(&group->busy, 1, __ATOMIC_ACQUIRE)) return NULL;
    while (group->workers < group->threads - 1 && ky_platform_start_worker(group)) group->workers++;
    group->call = ky_core_current(module);
    return group;
}

static void run_job(ky_group *group, int count, void *context) {
    group->count = count;
    group->context = context;
    group->control = ky_float_control_get();
    __atomic_store_n(&group->unfinished, count - 1, __ATOMIC_RELAXED);
    STORE(group->tickets, ++group->serial << KY_TICKET_BITS | (uint64_t)(count - 1));
    announce(&group->posted);
    run_task(group, 0);
    /* The ranges of a loop need no thread of their own, so never wait for one to wake. */
    while (!group->task) {
        uint64_t serial = 0;
        int id = claim(group, &serial);
        if (!id) break;
        run_task(group, id);
        finish_task(group);
    }
    AWAIT(group->finished, LOAD(group->unfinished) == 0)
    __atomic_store_n(&group->busy, 0, __ATOMIC_RELEASE);
}

/* A job that runs alone must not take part in the barriers of the one around it. */
#define ALONE(statement)                      \
    do {                                      \
        ky_group *team = ky_this_thread.team; \
        ky_this_thread.team = NULL;           \
        statement;                            \
        ky_this_thread.team = team;           \
    } while (0)

void ky_core_parallel_for(ky_module *module, int64_t n, void (*body)(int64_t, int64_t, void *), void *context) {
    ky_group *group = n > 1 ? acquire(module) : NULL;
    if (!group) {
        if (n > 0) ALONE(body(0, n, context));
        return;
    }
    group->task = NULL;
    group->body = body;
    group->length = n;
    run_job(group, n <= group->workers ? (int)n : group->workers + 1, context);
}

void ky_core_parallel(ky_module *module, void (*task)(int, int, void *), void *context) {
    ky_group *group = acquire(module);
    if (!group) {
        ALONE(task(0, 1, context));
        return;
    }
    group->task = task;
    run_job(group, group->workers + 1, context);
}

void ky_core_barrier(ky_module *module) {
    (void)module;
    ky_group *group = ky_this_thread.team;
    if (!group) return;
    uint32_t round = LOAD(group->round);
    if (__atomic_add_fetch(&group->arrived, 1, __ATOMIC_SEQ_CST) == group->count) {
        STORE(group->arrived, 0);
        STORE(group->round, round + 1);
        announce(&group->released);
    } else {
        AWAIT(group->released, LOAD(group->round) != round)
    }
}
