#define _GNU_SOURCE
#include "run.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { EVENTS_AT_ONCE = 2048, SHARE_OF_ADDRESSES = 64 };
enum { MAX_NOTES = 100000, MAX_NOTICES = 50, MAX_ERRORS = 5 };
enum { NAP_NANOSECONDS = 1000000, NAPS_WITHOUT_HEARTBEAT = 10000 };

/* The kernel zeroes this page in the child of a fork. An audit library has a libc of its own,
 * whose pthread_atfork handlers the program's fork would never run. */
typedef struct {
    uint64_t epoch;
    int lock;
    uint64_t *sequence;
} process_state;

ky_run_state ky_run;
static process_state *process;
static const char *settings, *settings_end;
static ky_event *events;
static size_t event_capacity;
static ky_tally unread; /* for kernels that have no room in the ledger */

/* The lock lasts as long as the mapping, in children too. So the command knows if any process is left. */
static void *map_file(const char *name, int access, size_t *size) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", ky_run.directory, name);
    int file = open(path, access | O_CLOEXEC);
    if (file < 0) return NULL;
    struct stat status;
    void *data = MAP_FAILED;
    flock(file, LOCK_SH);
    if (fstat(file, &status) == 0) {
        *size = (size_t)status.st_size;
        /* Files that are written are mostly empty, and what finds no room in them is counted as lost. */
        struct rlimit limit;
        if (access == O_RDWR && !getrlimit(RLIMIT_AS, &limit) && *size > limit.rlim_cur / SHARE_OF_ADDRESSES)
            *size = limit.rlim_cur / SHARE_OF_ADDRESSES;
        data = mmap(NULL, *size, PROT_READ | (access == O_RDWR ? PROT_WRITE : 0), MAP_SHARED, file, 0);
    }
    close(file);
    return data == MAP_FAILED ? NULL : data;
}

const void *ky_run_map(const char *name, size_t *size) { return map_file(name, O_RDONLY, size); }

const char *ky_run_setting(const char *key) {
    size_t length = strlen(key);
    for (const char *at = settings; at < settings_end; at += strlen(at) + 1)
        if (!strncmp(at, key, length) && at[length] == '=') return at + length + 1;
    return NULL;
}

uint64_t ky_run_number(const char *key) {
    uint64_t number = 0;
    for (const char *digit = ky_run_setting(key); digit && *digit; digit++)
        number = number * 10 + (uint64_t)(*digit - '0');
    return number;
}

/* A list's later items are settings with an empty key. */
const char *ky_run_next_item(const char *item) {
    const char *at = item + strlen(item) + 1;
    return at < settings_end && *at == '=' ? at + 1 : NULL;
}

int ky_run_any_matches(const char *setting, const char *name) {
    for (const char *item = setting; item; item = ky_run_next_item(item))
        if (ky_match_name(item, name)) return 1;
    return 0;
}

ky_mode ky_run_open(void) {
    const char *directory = getenv("KERNYARD_RUN");
    if (ky_run.directory || !directory) return ky_run.mode;
    ky_run.directory = directory;
    size_t settings_size, ranges_size, events_size;
    if (!(ky_shared = map_file("ledger", O_RDWR, &ky_shared_size))) return KY_OFF;
    process = mmap(NULL, sizeof *process, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (process == MAP_FAILED || !(settings = map_file("settings", O_RDONLY, &settings_size)) ||
        !(ky_run.ranges = map_file("ranges", O_RDONLY, &ranges_size))) {
        ky_increment(&ky_shared->lost);
        return KY_OFF;
    }
    settings_end = settings + settings_size;
    ky_run.directory = ky_run_setting("directory"); /* programs overwrite their environment */
    if (madvise(process, sizeof *process, MADV_WIPEONFORK))
        ky_run_note("notice", "this system lacks MADV_WIPEONFORK, so a forked process counts on from its parent");
    ky_run.epoch = &process->epoch;
    ky_run.range_count = ranges_size / sizeof *ky_run.ranges;
    ky_run.verifies = (int)ky_run_number("verify");
    ky_float_bits rtol = {.bits = ky_run_number("rtol")}, atol = {.bits = ky_run_number("atol")};
    ky_run.tolerance = (ky_tolerance){rtol.value, atol.value};
    if (ky_run_number("timeline") && (events = map_file("events", O_RDWR, &events_size)))
        event_capacity = events_size / sizeof *events;
    return ky_run.mode = (ky_mode)ky_run_number("mode");
}

ky_text ky_run_message(const char *kind, const ky_kernel *kernel) {
    ky_text message = {0};
    ky_text_format(&message, "{\"kind\":\"%s\",\"runtime\":\"%s\"", kind, kernel->runtime);
    ky_text_member(&message, "kernel", kernel->name);
    if (kernel->library) ky_text_member(&message, "library", kernel->library);
    return message;
}

void *ky_run_find_or_add(ky_text *key, size_t body_size) {
    ky_text_append(key, "}", 1);
    void *body = ky_ledger_find(key);
    if (!body) body = ky_ledger_add(key, body_size);
    ky_text_free(key);
    return body;
}

/* Hooks of several runtimes in one process find the same entry; after exec it is another. */
static void *of_this_process(ky_text key, size_t body_size) {
    uint64_t image = 0;
    const unsigned char *random = (const unsigned char *)getauxval(AT_RANDOM);
    for (int i = 0; random && i < 16; i++) image += random[i] * (uint64_t)(i * i * 251 + 1); /* hides the canary */
    ky_text_format(&key, ",\"process\":%d,\"image\":%" PRIu64, getpid(), image);
    return ky_run_find_or_add(&key, body_size);
}

void ky_run_attach(ky_kernel *kernel) {
    static uint64_t epochs, own_sequence;
    int saved = errno;
    sigset_t all, before; /* a handler may launch a kernel too */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    while (__atomic_exchange_n(&process->lock, 1, __ATOMIC_ACQUIRE)) sched_yield();
    if (!process->epoch) {
        if (ky_run.mode == KY_CAPTURE)
            process->sequence = of_this_process(ky_run_message("sequence", &(ky_kernel){.runtime = "", .name = ""}),
                                                sizeof own_sequence);
        if (!process->sequence) process->sequence = &own_sequence;
        __atomic_store_n(&process->epoch, ++epochs, __ATOMIC_RELEASE);
    }
    ky_tally *tally = of_this_process(ky_run_message("tally", kernel), sizeof *tally);
    if (!tally) ky_increment(&ky_shared->lost);
    kernel->tally = tally ? tally : &unread;
    __atomic_store_n(&kernel->epoch, process->epoch, __ATOMIC_RELEASE);
    __atomic_store_n(&process->lock, 0, __ATOMIC_RELEASE);
    sigprocmask(SIG_SETMASK, &before, NULL);
    errno = saved;
}

uint64_t ky_run_next_sequence(void) { return ky_increment(process->sequence); }

static uint32_t thread_id(void) {
    static KY_THREAD_LOCAL struct {
        uint32_t id, epoch;
    } known;
    if (known.epoch != (uint32_t)process->epoch) known.id = (uint32_t)syscall(SYS_gettid);
    known.epoch = (uint32_t)process->epoch;
    return known.id;
}

void ky_run_time(const ky_kernel *kernel, uint64_t id, uint64_t start, uint64_t end, uint32_t track) {
    if (!ky_run_is_attached(kernel)) return; /* it started in the parent */
    ky_increment(&kernel->tally->timed);
    __atomic_fetch_add(&kernel->tally->nanoseconds, end - start, __ATOMIC_RELAXED);
    if (!events || kernel->tally == &unread) return;
    uint64_t index = ky_increment(&ky_shared->event_count);
    if (index >= event_capacity) return;
    uint64_t room = __atomic_load_n(&ky_shared->event_room, __ATOMIC_ACQUIRE);
    if (index >= room) {
        uint64_t wanted = event_capacity - index > EVENTS_AT_ONCE ? index + EVENTS_AT_ONCE : event_capacity;
        if (!ky_has_room(&events[room], (wanted - room) * sizeof *events)) {
            event_capacity = 0;
            return;
        }
        __atomic_store_n(&ky_shared->event_room, wanted, __ATOMIC_RELEASE);
    }
    uint32_t tally = (uint32_t)((char *)kernel->tally - (char *)ky_shared);
    events[index] = (ky_event){start, end, id, tally, track ? track : thread_id()};
}

void ky_run_send(ky_text *message) { ky_run_find_or_add(message, 0); }

/* Errors and notices are counted apart, so that no flood hides the first of either. */
void ky_run_note(const char *kind, const char *format, ...) {
    int is_error = !strcmp(kind, "error"), is_notice = !strcmp(kind, "notice"), saved = errno;
    uint64_t *count = is_error ? &ky_shared->errors : is_notice ? &ky_shared->notices : &ky_shared->notes;
    uint64_t limit = is_error ? MAX_ERRORS : is_notice ? MAX_NOTICES : MAX_NOTES;
    if (__atomic_load_n(count, __ATOMIC_RELAXED) >= limit) return;
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    ky_text message = {0}, note = {0};
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments);
    if (ky_text_extend(&message, size)) vsnprintf(message.data, size + 1, format, again);
    va_end(again);
    va_end(arguments);
    ky_text_format(&note, "{\"kind\":\"%s\",\"message\":", kind);
    ky_text_quote(&note, ky_text_string(&message), message.size);
    ky_text_append(&note, "}", 1);
    if (!ky_ledger_find(&note)) {
        if (ky_ledger_add(&note, 0)) ky_increment(count);
        else if (is_error) ky_increment(&ky_shared->lost);
    }
    ky_text_free(&note);
    ky_text_free(&message);
    errno = saved;
}

/* Naps are counted and not timed, since the command may have been suspended together with the program. */
const ky_answer *ky_run_ask(ky_text *question) {
    static _Atomic int is_alone;
    int saved = errno, naps = 0;
    const ky_answer *answer = ky_run_find_or_add(question, sizeof *answer);
    for (uint64_t last = 0; answer && !__atomic_load_n(&answer->is_given, __ATOMIC_ACQUIRE);) {
        uint64_t heartbeat = __atomic_load_n(&ky_shared->heartbeat, __ATOMIC_RELAXED);
        naps = heartbeat == last ? naps + 1 : 0, last = heartbeat;
        if (naps > NAPS_WITHOUT_HEARTBEAT || __atomic_load_n(&ky_shared->is_closed, __ATOMIC_RELAXED)) is_alone = 1;
        if (is_alone) answer = NULL;
        else nanosleep(&(struct timespec){0, NAP_NANOSECONDS}, NULL);
    }
    errno = saved;
    return answer;
}
