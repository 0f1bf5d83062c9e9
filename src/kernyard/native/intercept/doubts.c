#define _GNU_SOURCE
#include "doubts.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

/* The program waits for the command to judge a kernel's first doubts, and whenever they fill so much. */
enum { FIRST_COUNT = 64, BYTES_AT_ONCE = 1 << 28 };

static void gather(ky_text *to, const ky_operands *operands, const char *from) {
    size_t size = operands->dtype.size;
    char *at = ky_text_extend(to, operands->count * size);
    for (size_t i = 0; at && i < operands->count; i++) memcpy(at + i * size, from + i * operands->stride, size);
}

void ky_doubt_add(ky_text *outputs, ky_text *description, const ky_operands *operands) {
    ky_text_format(outputs, "%s,\"dtype\":\"%s\",\"count\":%zu}\n", ky_text_string(description),
                   ky_dtype_name(operands->dtype), operands->count);
    outputs->failed |= description->failed;
    ky_text_free(description);
    gather(outputs, operands, operands->expected);
    gather(outputs, operands, operands->actual);
}

static int write_outputs(const ky_writer *launch, const ky_text *outputs) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/doubts/%" PRIu64 "-%d", launch->capture, launch->number, launch->process);
    return !ky_write_whole(path, outputs->data, outputs->size);
}

int ky_doubt_has_inputs(ky_record *inputs) {
    if (inputs->is_failed) ky_record_end(inputs);
    return !inputs->is_failed;
}

void ky_doubt_end(ky_record *inputs, const ky_text *outputs) {
    int saved = errno, is_sent = outputs && write_outputs(&inputs->writer, outputs);
    if (!is_sent) ky_record_discard(inputs);
    ky_record_end(inputs);
    uint64_t size = is_sent ? inputs->reserved + outputs->size : 0;
    uint64_t total = __atomic_add_fetch(&ky_shared->doubted_bytes, size, __ATOMIC_RELAXED);
    ky_tally *tally = inputs->kernel->tally;
    if (is_sent && (ky_increment(&tally->doubted) == FIRST_COUNT || (total ^ (total - size)) >= BYTES_AT_ONCE)) {
        ky_text question = ky_run_message("doubts", inputs->kernel);
        ky_text_format(&question, ",\"bytes\":%" PRIu64, total);
        const ky_answer *is_wrong = ky_run_ask(&question);
        if (is_wrong && is_wrong->numbers[0]) ky_increment(&tally->refuted);
    }
    errno = saved;
}
