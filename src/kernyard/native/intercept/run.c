#define _GNU_SOURCE
#include "run.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../captures/checksum.h"
#include "../captures/text.h"

/* capture/tallies.py reads these layouts. */
enum { MAX_KERNELS = 8191, MAX_EVENTS = 1 << 20, EVENTS_AT_ONCE = 2048 };
enum { MAX_NOTES = 100000, MAX_SHOWN = 64, MAX_ERRORS = 5 };

typedef struct {
    uint64_t start, end, id;
    uint32_t kernel, track;
} event;

typedef struct {
    uint64_t kernel_count, event_count, event_room, sequence;
    char unused[sizeof(ky_tally) - 4 * sizeof(uint64_t)];
    ky_tally tallies[MAX_KERNELS];
    event events[MAX_EVENTS];
} process_file;

/* The kernel zeroes this page in the child of a fork. An audit library has a libc of its own,
 * whose pthread_atfork handlers the program's fork would never run. */
typedef struct {
    uint64_t epoch;
    int lock;
    process_file *file;
    int is_shared; /* or else the file could not be made, and nobody reads it */
    char path[PATH_MAX - 64];
} process_state;

ky_run_state ky_run;
static process_state *process;
static const char *settings, *settings_end;
static int keeps_events;

static void *map_file(const char *name, int access, size_t *size) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", ky_run.directory, name);
    int file = open(path, access | O_CLOEXEC);
    if (file < 0) return NULL;
    struct stat status;
    void *data = MAP_FAILED;
    if (fstat(file, &status) == 0) {
        *size = (size_t)status.st_size;
        data = mmap(NULL, *size, PROT_READ | (access == O_RDWR ? PROT_WRITE : 0), MAP_SHARED, file, 0);
    }
    close(file);
    return data == MAP_FAILED ? NULL : data;
}

static void *map_zeros(size_t size) {
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return data == MAP_FAILED ? NULL : data;
}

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

/* Floats cross as their bits, since the program's locale decides how libc spells them. */
typedef union {
    double value;
    uint64_t bits;
} float_bits;

ky_mode ky_run_open(void) {
    const char *directory = getenv("KERNYARD_RUN");
    if (ky_run.directory || !directory) return ky_run.mode;
    ky_run.directory = directory;
    size_t settings_size, ranges_size, totals_size;
    if (!(settings = map_file("settings", O_RDONLY, &settings_size)) ||
        !(ky_run.ranges = map_file("ranges", O_RDONLY, &ranges_size)) ||
        !(ky_run.totals = map_file("totals", O_RDWR, &totals_size)) || !(process = map_zeros(sizeof *process)))
        return KY_OFF;
    settings_end = settings + settings_size;
    ky_run.directory = ky_run_setting("directory"); /* programs overwrite their environment */
    if (madvise(process, sizeof *process, MADV_WIPEONFORK))
        ky_run_note("notice", "this system lacks MADV_WIPEONFORK, so a forked process counts on from its parent");
    ky_run.epoch = &process->epoch;
    ky_run.range_count = ranges_size / sizeof *ky_run.ranges;
    ky_run.verifies = (int)ky_run_number("verify");
    ky_run.tolerance.rtol = (float_bits){.bits = ky_run_number("rtol")}.value;
    ky_run.tolerance.atol = (float_bits){.bits = ky_run_number("atol")}.value;
    keeps_events = (int)ky_run_number("timeline");
    return ky_run.mode = (ky_mode)ky_run_number("mode");
}

int ky_run_matches(const char *name) {
    const char *pattern = ky_run_setting("kernel");
    return !pattern || ky_match_name(pattern, name);
}

void ky_run_lock(void) {
    while (__atomic_exchange_n(&process->lock, 1, __ATOMIC_ACQUIRE)) sched_yield();
}

void ky_run_unlock(void) { __atomic_store_n(&process->lock, 0, __ATOMIC_RELEASE); }

static int fits_size_limit(uint64_t size) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) || size <= limit.rlim_cur;
}

/* Takes the disk space first: touching a mapped page that a full disk cannot hold is SIGBUS. */
static int make_room(const void *start, size_t size) {
    if (!process->is_shared) return 1;
    off_t offset = (const char *)start - (const char *)process->file;
    int saved = errno;
    int file = fits_size_limit((uint64_t)offset + size) ? open(process->path, O_RDWR | O_CLOEXEC) : -1;
    int has_room = file >= 0 && posix_fallocate(file, offset, (off_t)size) == 0;
    if (file >= 0) close(file);
    errno = saved;
    return has_room;
}

/* Hooks of several runtimes in one process find the same file; after exec it is another. */
static void start_process(void) {
    static uint64_t epochs;
    uint64_t image = 0;
    const unsigned char *random = (const unsigned char *)getauxval(AT_RANDOM);
    for (int i = 0; random && i < 16; i++) image += random[i] * (uint64_t)(i * i * 251 + 1); /* hides the canary */
    snprintf(process->path, sizeof process->path, "%s/process-%d-%" PRIx64, ky_run.directory, getpid(), image);
    int file = open(process->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    void *data = mmap(NULL, sizeof(process_file), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (file >= 0) close(file);
    process->file = data;
    process->is_shared = 1;
    if (data == MAP_FAILED || !make_room(data, sizeof(ky_tally))) {
        ky_run_note("notice", "a process cannot write to %s, so its launches are not counted", ky_run.directory);
        process->is_shared = 0;
        process->file = map_zeros(sizeof(process_file));
    }
    __atomic_store_n(&process->epoch, ++epochs, __ATOMIC_RELEASE);
}

static ky_tally *find_tally(const ky_kernel *kernel) {
    static ky_tally *mine[MAX_KERNELS], unread;
    static uint64_t count, epoch;
    if (epoch != process->epoch) count = 0;
    epoch = process->epoch;
    for (uint64_t i = 0; i < count; i++)
        if (!strncmp(mine[i]->name, kernel->name, sizeof unread.name - 1) && !strcmp(mine[i]->runtime, kernel->runtime))
            return mine[i];
    uint64_t index = process->file ? ky_increment(&process->file->kernel_count) : MAX_KERNELS;
    if (index >= MAX_KERNELS || !make_room(&process->file->tallies[index], sizeof unread)) {
        ky_run_note("notice", "some kernels are not counted: the disk is full, or there are over %d", MAX_KERNELS);
        return &unread;
    }
    ky_tally *tally = mine[count++] = &process->file->tallies[index];
    snprintf(tally->runtime, sizeof tally->runtime, "%s", kernel->runtime);
    snprintf(tally->name, sizeof tally->name, "%s", kernel->name);
    return tally;
}

void ky_run_attach(ky_kernel *kernel) {
    int saved = errno;
    ky_run_lock();
    if (!process->epoch) start_process();
    kernel->tally = find_tally(kernel);
    __atomic_store_n(&kernel->epoch, process->epoch, __ATOMIC_RELEASE);
    ky_run_unlock();
    errno = saved;
}

uint64_t ky_run_next_sequence(void) { return process->file ? ky_increment(&process->file->sequence) : 0; }

static uint32_t thread_id(void) {
    static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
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
    if (!keeps_events || !process->is_shared) return;
    process_file *file = process->file;
    uint64_t index = ky_increment(&file->event_count);
    if (index >= MAX_EVENTS) return;
    uint64_t room = __atomic_load_n(&file->event_room, __ATOMIC_ACQUIRE);
    if (index >= room) {
        uint64_t wanted = (index / EVENTS_AT_ONCE + 1) * EVENTS_AT_ONCE;
        if (!make_room(&file->events[room], (wanted - room) * sizeof(event))) return;
        __atomic_store_n(&file->event_room, wanted, __ATOMIC_RELEASE);
    }
    uint32_t number = (uint32_t)(((uintptr_t)kernel->tally - (uintptr_t)file->tallies) / sizeof(ky_tally));
    file->events[index] = (event){start, end, id, number, track ? track : thread_id()};
}

/* One write, so that the lines of several processes never mix. It frees the text. */
static void send_note(ky_text *note) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/notes", ky_run.directory);
    ky_text_append(note, "}\n", 2);
    int saved = errno;
    int file = note->failed ? -1 : open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file >= 0) {
        if (fits_size_limit((uint64_t)lseek(file, 0, SEEK_END) + note->size))
            while (write(file, note->data, note->size) < 0 && errno == EINTR) continue;
        close(file);
    }
    errno = saved;
    ky_text_free(note);
}

/* Errors and notices are counted apart and only once each, so that no flood hides the first. */
static int is_worth_sending(const char *kind, const ky_text *message) {
    static uint64_t sent[2][MAX_SHOWN], counts[2];
    int is_error = !strcmp(kind, "error");
    if (!is_error && strcmp(kind, "notice")) return ky_increment(&ky_run.totals->notes) < MAX_NOTES;
    uint64_t hash = ky_checksum_finish(ky_checksum_start(), ky_text_string(message), message->size);
    for (size_t i = 0; i < MAX_SHOWN; i++)
        if (__atomic_load_n(&sent[is_error][i], __ATOMIC_RELAXED) == hash) return 0;
    uint64_t index = ky_increment(&counts[is_error]);
    if (index < MAX_SHOWN) __atomic_store_n(&sent[is_error][index], hash, __ATOMIC_RELAXED);
    return index < (is_error ? MAX_ERRORS : MAX_SHOWN);
}

void ky_run_note(const char *kind, const char *format, ...) {
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    ky_text message = {0}, note = {0};
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments);
    if (ky_text_extend(&message, size)) vsnprintf(message.data, size + 1, format, again);
    va_end(again);
    va_end(arguments);
    if (is_worth_sending(kind, &message)) {
        ky_text_format(&note, "{\"kind\":\"%s\",\"message\":", kind);
        ky_text_quote(&note, ky_text_string(&message), message.size);
        send_note(&note);
    }
    ky_text_free(&message);
}

int ky_run_differs(const ky_kernel *kernel, uint64_t id, const char *name, const ky_operands *operands, size_t rank,
                   const int64_t *shape) {
    ky_difference found = ky_compare(operands, ky_run.tolerance);
    if (!found.count || __atomic_load_n(&kernel->tally->differing, __ATOMIC_RELAXED)) return found.count != 0;
    size_t offset = found.first * operands->stride;
    float_bits error = {found.largest_error};
    ky_dtype dtype = operands->dtype;
    const char *expected_at = (const char *)operands->expected + offset;
    const char *actual_at = (const char *)operands->actual + offset;
    float_bits expected = {ky_element_value(dtype, expected_at)}, actual = {ky_element_value(dtype, actual_at)};
    const char *format = "d";                                          /* as Python's struct has it */
    if (dtype.size == 8 && (dtype.kind == 'i' || dtype.kind == 'u')) { /* which a double would round */
        format = dtype.kind == 'i' ? "q" : "Q";
        memcpy(&expected.bits, expected_at, 8);
        memcpy(&actual.bits, actual_at, 8);
    }
    ky_text note = {0};
    ky_text_format(&note, "{\"kind\":\"difference\",\"process\":%d,\"id\":%" PRIu64 ",\"kernel\":", getpid(), id);
    ky_text_quote(&note, kernel->name, strlen(kernel->name));
    ky_text_key(&note, "name");
    ky_text_quote(&note, name, strlen(name));
    ky_text_key(&note, "format");
    ky_text_quote(&note, format, 1);
    ky_text_format(&note, ",\"count\":%zu,\"first\":%zu,\"values\":[%" PRIu64 ",%" PRIu64 ",%" PRIu64 "],\"shape\":[",
                   found.count, found.first, error.bits, expected.bits, actual.bits);
    for (size_t i = 0; i < rank; i++) ky_text_format(&note, "%s%" PRId64, i ? "," : "", shape[i]);
    ky_text_append(&note, "]", 1);
    send_note(&note);
    return 1;
}

void ky_run_verified(const ky_kernel *kernel, int differs) {
    ky_increment(&kernel->tally->verified);
    if (differs) ky_increment(&kernel->tally->differing);
}
