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
    char name[256], dtype[24];
} queued_tensor;

/* Returns whether the caller is the one who stopped it. */
static int stop(ky_stop why) {
    uint64_t running = KY_RUNNING;
    return __atomic_compare_exchange_n(&ky_shared->stop, &running, why, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

/* Only a full disk stops the other processes, and the later launches of this one. */
static void report_error(int error) {
    if (ky_run.mode != KY_CAPTURE) return;
    if (error != ENOSPC && error != EDQUOT)
        ky_run_note("notice", "process %d cannot write a launch to the capture: %s", getpid(), strerror(error));
    else if (stop(KY_OUT_OF_ROOM))
        ky_run_note("notice", "capturing stopped, as a file could not be written: %s", strerror(error));
}

static int reserve(ky_record *record, uint64_t bytes) {
    record->reserved = bytes + USUAL_HEADER_BYTES;
    record->writer.number = ky_increment(&ky_shared->launches);
    if (record->writer.number >= ky_run_number("max_launches")) stop(KY_AT_MAX_LAUNCHES);
    else if (__atomic_add_fetch(&ky_shared->bytes, record->reserved, __ATOMIC_RELAXED) > ky_run_number("max_bytes"))
        stop(KY_AT_MAX_BYTES);
    else return 1;
    ky_increment(&record->kernel->tally->capped);
    return 0;
}

int ky_record_begin(ky_record *record, ky_kernel *kernel, uint64_t id, const char *device, const char *prototype,
                    uint64_t bytes) {
    if (!ky_record_admits(kernel)) return 0;
    *record = (ky_record){.kernel = kernel, .writer = {.capture = ky_run_setting("capture"), .process = getpid()}};
    record->writer.is_self_contained = ky_run.mode != KY_CAPTURE; /* a doubt is removed once it is judged */
    if (!reserve(record, bytes)) return 0;
    ky_text_member(&record->head, "kind", kernel->runtime);
    ky_text_member(&record->head, "kernel", kernel->name);
    if (kernel->library) ky_text_member(&record->head, "library", kernel->library);
    ky_text_member(&record->head, "prototype", prototype);
    ky_text_member(&record->head, "device", device);
    ky_text_format(&record->head, ",\"id\":%" PRIu64 ",\"sequence\":%" PRIu64 ",\"process\":%d,\"thread\":%ld", id,
                   ky_run_next_sequence(), record->writer.process, syscall(SYS_gettid));
    return 1;
}

const char *ky_dtype_name(ky_dtype dtype) {
    static const char kinds[] = "biufBc";
    static const char *const names[][6] = {
        /* by kind, and by the size's power of two */
        {"bool"},
        {"int8", "int16", "int32", "int64"},
        {"uint8", "uint16", "uint32", "uint64"},
        {NULL, "float16", "float32", "float64", "float128"},
        {NULL, "bfloat16"},
        {NULL, NULL, NULL, "complex64", "complex128", "complex256"},
    };
    return names[strchr(kinds, dtype.kind) - kinds][__builtin_ctz(dtype.size)];
}

void ky_add_lengths(ky_text *to, const char *name, const int64_t *lengths, size_t count) {
    ky_text_key(to, name);
    ky_text_append(to, "[", 1);
    for (size_t i = 0; i < count; i++) ky_text_format(to, "%s%" PRId64, i ? "," : "", lengths[i]);
    ky_text_append(to, "]", 1);
}

static void add_dtype(ky_text *to, const char *dtype) {
    ky_text_format(to, *dtype == '{' ? "{\"dtype\":%s" : "{\"dtype\":\"%s\"", dtype);
}

static void queue_tensor(ky_record *record, const char *prefix, const ky_array *array, const void *data) {
    queued_tensor *queued = ky_text_extend(&record->tensors, sizeof *queued);
    if (!queued) return;
    queued->tensor = (ky_tensor){.rank = array->rank, .data = data, .size = array->size};
    for (size_t i = 0; i < array->rank; i++)
        queued->shape[i] = array->shape[array->is_fortran ? array->rank - 1 - i : i];
    snprintf(queued->name, sizeof queued->name, "%s/%s", prefix, array->name);
    snprintf(queued->dtype, sizeof queued->dtype, "%s", array->dtype);
}

void ky_record_array_before(ky_record *record, const ky_array *array, const void *data) {
    ky_text *to = &record->arrays;
    ky_text_key(to, array->name);
    add_dtype(to, array->dtype);
    ky_add_lengths(to, "shape", array->shape, array->rank);
    ky_text_format(to, ",\"memory\":%" PRIu64 ",\"address\":%" PRIu64 "%s}", array->memory, array->address,
                   array->is_fortran ? ",\"order\":\"F\"" : "");
    if (data) queue_tensor(record, "in", array, data);
}

void ky_record_array_after(ky_record *record, const ky_array *array, const void *data) {
    queue_tensor(record, "out", array, data);
}

void ky_record_packed(ky_record *record, const char *prefix, const ky_array *array, ky_lines lines, const void *data,
                      size_t size) {
    int64_t count = (int64_t)(size / (array->size / (size_t)*array->shape));
    queue_tensor(record, prefix, &(ky_array){array->name, array->dtype, 1, &count, size, 0, 0, 0}, data);
    ky_text_separate(&record->packed);
    ky_text_format(&record->packed, "\"%s/%s\":[", prefix, array->name);
    for (int i = 0; i < KY_LINES_NUMBERS; i++) ky_text_format(&record->packed, "%" PRId64 ",", lines.numbers[i]);
    ky_text_format(&record->packed, "%" PRId64 "]", count);
}

void ky_value_array(ky_text *to, const char *name) {
    ky_text_append(to, "{", 1);
    ky_text_member(to, "array", name);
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

/* One of 16 bytes has no dtype, so it is written out. */
static void add_wide_integer(ky_text *to, const char *at, int is_signed) {
    unsigned __int128 value;
    char digits[42] = "", *first = digits + sizeof digits - 1;
    memcpy(&value, at, sizeof value);
    int is_negative = is_signed && value >> 127;
    for (value = is_negative ? -value : value; value || !*first; value /= 10) *--first = (char)('0' + value % 10);
    ky_text_format(to, "%s%s", is_negative ? "-" : "", first);
}

void ky_value_number(ky_text *to, ky_dtype dtype, const void *at) {
    const char *name = ky_dtype_name(dtype);
    if (name) ky_value_bytes(to, name, 0, at, dtype.size);
    else add_wide_integer(to, at, dtype.kind == 'i');
}

void ky_record_incomplete(ky_record *record, const char *format, ...) {
    char reason[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    if (!record->incomplete.size && ky_run.mode == KY_CAPTURE)
        ky_run_note("notice", "%s is captured incompletely: %s", record->kernel->name, reason);
    ky_text_separate(&record->incomplete);
    ky_text_quote(&record->incomplete, reason, strlen(reason));
}

int ky_write_whole(const char *path, const void *data, size_t size) {
    char partial[PATH_MAX + 32];
    snprintf(partial, sizeof partial, "%s-%ld.partial", path, syscall(SYS_gettid));
    int file = open(partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    int error = file < 0 ? errno : ky_write_at(file, data, size, 0);
    if (file >= 0 && close(file) && !error) error = errno;
    if (!error && rename(partial, path)) error = errno;
    if (error) unlink(partial);
    return error;
}

int ky_record_store(const void *data, size_t size, char hash[KY_SHA256_HEX]) {
    char path[PATH_MAX];
    ky_sha256(data, size, hash);
    snprintf(path, sizeof path, "%s/files/%s", ky_run_setting("capture"), hash);
    int error = access(path, F_OK) ? ky_write_whole(path, data, size) : 0;
    if (error) report_error(error);
    return !error;
}

void ky_record_file(ky_record *record, const char *name, const char *role, const char *hash) {
    ky_text_separate(&record->files);
    ky_text_append(&record->files, "{", 1);
    ky_text_member(&record->files, "name", name);
    ky_text_member(&record->files, "role", role);
    ky_text_member(&record->files, "sha256", hash);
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
    if (record->unchanged.size) add_part(json, "unchanged", "{}", &record->unchanged);
    if (record->packed.size) add_part(json, "packed", "{}", &record->packed);
    if (record->float_mode) ky_text_format(json, ",\"float_mode\":%" PRIu32, record->float_mode);
    if (record->result.size) ky_text_format(json, ",\"result\":%s", record->result.data);
    if (record->error.size) ky_text_member(json, "error", record->error.data);
    if (record->nanoseconds) ky_text_format(json, ",\"nanoseconds\":%" PRIu64, record->nanoseconds);
    ky_text_append(json, "}", 1);
    json->failed |= record->head.failed | record->result.failed | record->tensors.failed | record->packed.failed;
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
    if (error) {
        ky_record_discard(record);
        report_error(error);
    } else if (!record->is_counted &&
               ky_run.mode == KY_CAPTURE) { /* from now on it is in the capture, even if it never returns */
        record->is_counted = 1;
        ky_increment(&record->kernel->tally->handled);
    }
    ky_text_free(&json);
    ky_text_free(&list);
    errno = saved;
}

void ky_record_discard(ky_record *record) {
    ky_writer_discard(&record->writer);
    if (record->is_counted) __atomic_fetch_sub(&record->kernel->tally->handled, 1, __ATOMIC_RELAXED);
    record->is_counted = 0, record->is_failed = 1;
}

void ky_record_end(ky_record *record) {
    __atomic_fetch_add(&ky_shared->bytes, ky_writer_bytes(&record->writer) - record->reserved, __ATOMIC_RELAXED);
    ky_text *texts[] = {&record->inputs,  &record->outputs, &record->details,   &record->result,
                        &record->error,   &record->head,    &record->arrays,    &record->incomplete,
                        &record->tensors, &record->files,   &record->unchanged, &record->packed};
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) ky_text_free(texts[i]);
    ky_writer_free(&record->writer);
}
