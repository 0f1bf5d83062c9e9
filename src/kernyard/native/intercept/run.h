/* What every runtime's hooks share while a program runs under `kernyard trace`, `capture` or `swap`:
 * settings, the matcher, counters, the timeline, and notes and questions for the command.
 *
 * intercept/program.py sets up the directory $KERNYARD_RUN. Every function is safe on any thread and
 * after a fork, and only ky_run_open needs a file descriptor. */
#ifndef KY_RUN_H
#define KY_RUN_H

#include "../captures/matcher.h"
#include "../verdicts/compare.h"
#include "ledger.h"

#define KY_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))
#define KY_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_" /* of a name in C */

typedef enum { KY_OFF, KY_TRACE, KY_CAPTURE, KY_SWAP } ky_mode;

/* One kernel's counters in one process. Change them with ky_increment. The command works out how many
 * of the launches were chosen, so one that no other counter accounts for is known to be missed. */
typedef struct ky_tally {
    uint64_t launches;
    uint64_t timed, nanoseconds; /* in a swap, of the replacement */
    uint64_t original_timed, original_nanoseconds;
    uint64_t size_count; /* see sizes.h */
    uint64_t handled;    /* captured, or replaced */
    uint64_t verified;   /* compared with the original */
    uint64_t differing;
    uint64_t doubted, refuted; /* see doubts.h; the second says that the command has found one wrong */
    uint64_t capped;           /* came after a capture had reached its limit */
    uint64_t unrun;            /* would not have run without kernyard either */
    uint64_t held; /* are in the hooks; one that stays there was ended with its process before it could run */
} ky_tally;

/* A launch on the timeline. */
typedef struct ky_event {
    uint64_t start, end, id;
    uint32_t tally; /* its offset in the ledger */
    uint32_t track;
} ky_event;

/* What the command has answered. Each runtime gives the numbers their meaning. */
typedef struct ky_answer {
    int64_t is_given;
    int64_t numbers[1 + KY_MAX_PARAMETERS];
} ky_answer;

/* Zero it, then set the names, which must outlive it. Equal names share a tally. */
typedef struct ky_kernel {
    const char *runtime, *name;
    const char *library; /* NULL, or its file's real path; then "(SOURCE)" if the file has several of its name */
    ky_tally *tally;     /* valid after ky_run_count */
    uint64_t epoch;
} ky_kernel;

typedef struct ky_run_state {
    ky_mode mode;
    const char *directory;
    const ky_id_range *ranges;
    size_t range_count;
    int verifies;
    ky_tolerance tolerance;
    const uint64_t *epoch; /* changes with a fork */
} ky_run_state;

extern KY_HIDDEN ky_run_state ky_run;

/* Call it first, and from one thread; later calls are harmless. After KY_OFF call nothing else. */
KY_HIDDEN ky_mode ky_run_open(void);

/* A value of Hooks.settings, or NULL. Of a list it is the first item. */
KY_HIDDEN const char *ky_run_setting(const char *key);
/* The item of a list that follows this one, or NULL. */
KY_HIDDEN const char *ky_run_next_item(const char *item);
KY_HIDDEN uint64_t ky_run_number(const char *key);
/* Whether any of a setting's shell patterns matches. Too slow for every launch: remember the answer. */
KY_HIDDEN int ky_run_any_matches(const char *setting, const char *name);

static inline int ky_run_matches(const char *key, const char *name) {
    return ky_run_any_matches(ky_run_setting(key), name);
}
/* Maps a file of the run's directory for reading, or returns NULL. It needs a file descriptor. */
KY_HIDDEN const void *ky_run_map(const char *name, size_t *size);

/* For a place in a hash table. */
static inline size_t ky_scatter(uint64_t key) { return (size_t)(key * 0x9e3779b97f4a7c15 >> 40); }

/* Whether --launches has this id. */
static inline int ky_run_chooses(uint64_t id) { return ky_match_id(ky_run.ranges, ky_run.range_count, id); }

static inline uint64_t ky_increment(uint64_t *counter) { return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED); }

static inline int ky_run_is_attached(const ky_kernel *kernel) {
    uint64_t epoch = __atomic_load_n(&kernel->epoch, __ATOMIC_ACQUIRE);
    return epoch && epoch == __atomic_load_n(ky_run.epoch, __ATOMIC_RELAXED);
}

/* Gives the kernel its tally in this process. */
KY_HIDDEN void ky_run_attach(ky_kernel *kernel);

/* Counts a launch, and returns its id. */
static inline uint64_t ky_run_count(ky_kernel *kernel) {
    if (!ky_run_is_attached(kernel)) ky_run_attach(kernel);
    return ky_increment(&kernel->tally->launches);
}

/* The next number in the order of this process's captured launches. After ky_run_count. */
KY_HIDDEN uint64_t ky_run_next_sequence(void);

/* Tracks of the timeline: the calling thread's, and those of a device's queues. */
enum { KY_THIS_THREAD = 0, KY_FIRST_QUEUE = 1 << 30 };

/* Adds a counted launch's time, in ky_nanoseconds(). */
KY_HIDDEN void ky_run_time(const ky_kernel *kernel, uint64_t id, uint64_t start, uint64_t end, uint32_t track);

static inline void ky_run_time_original(const ky_kernel *kernel, uint64_t nanoseconds) {
    ky_increment(&kernel->tally->original_timed);
    __atomic_fetch_add(&kernel->tally->original_nanoseconds, nanoseconds, __ATOMIC_RELAXED);
}

/* Tells the command something. Equal notes are sent once. The kinds:
 *   "notice"  is shown at once;
 *   "error"   is shown at once, and makes the command fail;
 *   "name"    is a kernel that the program has, for suggestions when nothing matches.
 * Any other kind is kept for the runtime's own `explain`. */
KY_HIDDEN void ky_run_note(const char *kind, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Starts a JSON object about a kernel, to which the caller adds members. The next three end and free it. */
KY_HIDDEN ky_text ky_run_message(const char *kind, const ky_kernel *kernel);
/* Returns the body of its entry in the ledger, or NULL. */
KY_HIDDEN void *ky_run_find_or_add(ky_text *key, size_t body_size);
KY_HIDDEN void ky_run_send(ky_text *message);
/* For a message of the kind "question" or "doubts". Only the first to ask waits. NULL if no answer can come. */
KY_HIDDEN const ky_answer *ky_run_ask(ky_text *question);

/* Floats cross as their bits, since the program's locale decides how libc spells them. */
typedef union ky_float_bits {
    double value;
    uint64_t bits;
} ky_float_bits;

#endif
