#define _GNU_SOURCE
#include "record.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { USUAL_HEADER_BYTES = 4096 };

typedef struct {
    ky_tensor tensor;
    int64_t shape[KY_MAX_RANK];
    char name[256], dtype[16];
} queued_tensor;

/* Returns whether the caller is the one who stopped it, and should say why. */
static int stop(void) { return !__atomic_exchange_n(&ky_run.totals->is_stopped, 1, __ATOMIC_RELAXED); }

static void stop_for_error(int error) {
    if (stop()) ky_run_note("notice", "capturing stopped, as a file could not be written: %s", strerror(error));
}

static int reserve(ky_record *record, uint64_t bytes) {
    uint64_t max_launches = ky_run_number("max_launches"), max_bytes = ky_run_number("max_bytes");
    record->reserved = bytes + USUAL_HEADER_BYTES;
    record->writer.number = ky_increment(&ky_run.totals->launches);
    if (record->writer.number >= max_launches) {
        if (stop())
            ky_run_note("notice", "capturing stopped at the limit of %" PRIu64 " launches; see --max-launches",
                        max_launches);
        return 0;
    }
    if (__atomic_add_fetch(&ky_run.totals->bytes, record->reserved, __ATOMIC_RELAXED) <= max_bytes) return 1;
    if (stop())
        ky_run_note("notice", "capturing stopped at the limit of %" PRIu64 " bytes; see --max-bytes", max_bytes);
    return 0;
}

static void add_string(ky_text *to, const char *key, const char *value) {
    ky_text_key(to, key);
    ky_text_quote(to, value, strlen(value));
}

int ky_record_begin(ky_record *record, ky_kernel *kernel, uint64_t id, const char *kind, const char *device,
                    const char *prototype, uint64_t bytes) {
    if (ky_record_is_stopped()) return 0;
    *record = (ky_record){.kernel = kernel, .writer = {.capture = ky_run_setting("capture"), .process = getpid()}};
    if (!reserve(record, bytes)) return 0;
    add_string(&record->head, "kind", kind);
    add_string(&record->head, "kernel", kernel->name);
    add_string(&record->head, "prototype", prototype);
    add_string(&record->head, "device", device);
    ky_text_format(&record->head, ",\"id\":%" PRIu64 ",\"sequence\":%" PRIu64 ",\"process\":%d,\"thread\":%ld", id,
                   ky_run_next_sequence(), record->writer.process, syscall(SYS_gettid));
    return 1;
}

static void add_dtype(ky_text *to, const char *dtype) {
    ky_text_format(to, *dtype == '{' ? "{\"dtype\":%s" : "{\"dtype\":\"%s\"", dtype);
}

static void queue_tensor(ky_record *record, const char *prefix, const ky_array *array, const void *data) {
    queued_tensor *queued = ky_text_extend(&record->tensors, sizeof *queued);
    if (!queued) return;
    queued->tensor = (ky_tensor){.rank = array->rank, .data = data, .size = array->size};
    for (size_t i = 0; i < array->rank; i++) queued->shape[i] = array->shape[i];
    snprintf(queued->name, sizeof queued->name, "%s/%s", prefix, array->name);
    snprintf(queued->dtype, sizeof queued->dtype, "%s", array->dtype);
}

void ky_record_array_before(ky_record *record, const ky_array *array, const void *data) {
    ky_text *to = &record->arrays;
    ky_text_key(to, array->name);
    add_dtype(to, array->dtype);
    ky_text_format(to, ",\"memory\":%" PRIu64 ",\"address\":%" PRIu64 ",\"shape\":[", array->memory, array->address);
    for (size_t i = 0; i < array->rank; i++) ky_text_format(to, "%s%" PRId64, i ? "," : "", array->shape[i]);
    ky_text_append(to, "]}", 2);
    queue_tensor(record, "in", array, data);
}

void ky_record_array_after(ky_record *record, const ky_array *array, const void *data) {
    queue_tensor(record, "out", array, data);
}

void ky_value_array(ky_text *to, const char *name) {
    ky_text_append(to, "{", 1);
    add_string(to, "array", name);
    ky_text_append(to, "}", 1);
}

void ky_value_bytes(ky_text *to, const char *dtype, size_t count, const void *data, size_t size) {
    add_dtype(to, dtype);
    if (count) ky_text_format(to, ",\"shape\":[%zu]", count);
    ky_text_format(to, ",\"hex\":\"");
    char *digits = ky_text_extend(to, 2 * size);
    for (size_t i = 0; digits && i < 2 * size; i++)
        digits[i] = "0123456789abcdef"[((const unsigned char *)data)[i / 2] >> (i % 2 ? 0 : 4) & 15];
    ky_text_append(to, "\"}", 2);
}

void ky_record_incomplete(ky_record *record, const char *format, ...) {
    char reason[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    if (!record->incomplete.size)
        ky_run_note("notice", "%s is captured incompletely: %s", record->kernel->name, reason);
    ky_text_separate(&record->incomplete);
    ky_text_quote(&record->incomplete, reason, strlen(reason));
}

int ky_record_store(const void *data, size_t size, char hash[KY_SHA256_HEX]) {
    char path[PATH_MAX], partial[PATH_MAX];
    const char *capture = ky_run_setting("capture");
    ky_sha256(data, size, hash);
    snprintf(path, sizeof path, "%s/files/%s", capture, hash);
    if (access(path, F_OK) == 0) return 1;
    snprintf(partial, sizeof partial, "%s/files/%s-%ld.partial", capture, hash, syscall(SYS_gettid));
    int file = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    int error = file < 0 ? errno : ky_write_at(file, data, size, 0);
    if (file >= 0 && close(file) && !error) error = errno;
    if (!error && rename(partial, path)) error = errno;
    if (!error) return 1;
    unlink(partial);
    stop_for_error(error);
    return 0;
}

void ky_record_file(ky_record *record, const char *name, const char *role, const char *hash) {
    ky_text_separate(&record->files);
    ky_text_append(&record->files, "{", 1);
    add_string(&record->files, "name", name);
    add_string(&record->files, "role", role);
    add_string(&record->files, "sha256", hash);
    ky_text_append(&record->files, "}", 1);
}

static void add_part(ky_text *json, const char *key, const char *brackets, const ky_text *part) {
    ky_text_format(json, ",\"%s\":%c%s%c", key, brackets[0], ky_text_string(part), brackets[1]);
    json->failed |= part->failed;
}

static void compose(const ky_record *record, ky_text *json) {
    ky_text_format(json, "{%s", ky_text_string(&record->head));
    add_part(json, "inputs", "{}", &record->inputs);
    add_part(json, "outputs", "{}", &record->outputs);
    add_part(json, "arrays", "{}", &record->arrays);
    add_part(json, "incomplete", "[]", &record->incomplete);
    add_part(json, "files", "[]", &record->files);
    add_part(json, "details", "{}", &record->details);
    if (record->result.size) ky_text_format(json, ",\"result\":%s", record->result.data);
    if (record->error.size) add_string(json, "error", record->error.data);
    if (record->nanoseconds) ky_text_format(json, ",\"nanoseconds\":%" PRIu64, record->nanoseconds);
    ky_text_append(json, "}", 1);
    json->failed |= record->head.failed | record->result.failed | record->tensors.failed;
}

void ky_record_write(ky_record *record, int is_finished) {
    if (record->is_failed || record->writer.process != getpid()) return; /* the kernel may have forked */
    int saved = errno;
    ky_text json = {0}, list = {0};
    compose(record, &json);
    size_t count = record->tensors.size / sizeof(queued_tensor);
    for (size_t i = 0; i < count; i++) {
        queued_tensor *queued = (queued_tensor *)(void *)record->tensors.data + i;
        queued->tensor.name = queued->name;
        queued->tensor.dtype = queued->dtype;
        queued->tensor.shape = queued->shape;
        ky_text_append(&list, &queued->tensor, sizeof queued->tensor);
    }
    int error = json.failed || list.failed
                    ? ENOMEM
                    : ky_writer_write(&record->writer, json.data, json.size, (void *)list.data, count, is_finished);
    record->tensors.size = 0;
    record->is_failed = error != 0;
    if (error) {
        ky_writer_discard(&record->writer);
        stop_for_error(error);
    } else if (!record->is_finished && is_finished) {
        record->is_finished = 1;
        ky_increment(&record->kernel->tally->handled);
    }
    ky_text_free(&json);
    ky_text_free(&list);
    errno = saved;
}

void ky_record_end(ky_record *record) {
    uint64_t used = record->writer.header_size + record->writer.data_size;
    __atomic_fetch_add(&ky_run.totals->bytes, used - record->reserved, __ATOMIC_RELAXED);
    ky_text *texts[] = {&record->inputs, &record->outputs, &record->details,    &record->result,  &record->error,
                        &record->head,   &record->arrays,  &record->incomplete, &record->tensors, &record->files};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) ky_text_free(texts[i]);
    ky_writer_free(&record->writer);
}
