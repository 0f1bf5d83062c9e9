/* Runs the replacement in place of a watched function.
 *
 * Which replacement that is, and whether it fits, is the command's to say. What is checked here are the
 * values of each launch. */
#define _GNU_SOURCE
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../core/extent.h"
#include "../hosted/linux.h"
#include "guest.h"
#include "verify.h"

static const ky_guest_functions *guest;

static ky_module *load(const ky_replacement *replacement) {
    static int threads;
    char message[KY_MESSAGE_SIZE];
    const ky_guest_functions *functions = __atomic_load_n(&guest, __ATOMIC_ACQUIRE);
    if (!functions && (functions = ky_load_symbol(ky_run_setting("guest"), "ky_guest"))) {
        threads = (int)ky_run_number("threads");
        ky_is_in_replacement = functions->is_calling;
        __atomic_store_n(&guest, functions, __ATOMIC_RELEASE);
    }
    ky_module *module = functions ? functions->open(replacement->image, threads, message) : NULL;
    if (!module)
        ky_run_note("error", "process %d cannot load the replacement, so the original runs: %s", getpid(),
                    functions ? message : "it cannot open kernyard's cache");
    return module;
}

/* Converting arguments */

static int is_integer(const ky_type *type) {
    return type->kind == KY_NUMBER && type->size <= 8 && strchr("biu", type->dtype.kind);
}

static int is_real(const ky_type *type) {
    return type->kind == KY_NUMBER && type->dtype.kind == 'f' && (type->size == 4 || type->size == 8);
}

static __int128 read_integer(const ky_type *type, const void *at) {
    int64_t value = 0;
    ky_extent_read(at, type->dtype.kind == 'i' ? -(int64_t)type->size : (int64_t)type->size, &value);
    return type->dtype.kind == 'i' ? (__int128)value : (__int128)(uint64_t)value;
}

static const char *write_integer(const ky_type *type, __int128 value, void *slot) {
    int is_signed = type->dtype.kind == 'i';
    __int128 limit = (__int128)1 << (type->dtype.kind == 'b' ? 1 : 8 * type->size - (size_t)is_signed);
    memcpy(slot, &value, sizeof(ky_slot));
    return value >= limit || value < (is_signed ? -limit : 0) ? "is outside the range of its type" : NULL;
}

/* Returns what is wrong with the value, if anything. */
static const char *convert(const ky_type *from, const void *value, const ky_type *to, void *slot) {
    if (is_integer(from) && is_integer(to)) return write_integer(to, read_integer(from, value), slot);
    if (is_real(to) && (is_integer(from) || (is_real(from) && from->size != to->size))) {
        double wide = ky_element_value(from->dtype, value);
        float narrow = (float)wide;
        memcpy(slot, to->size == sizeof wide ? (void *)&wide : &narrow, to->size);
        return NULL;
    }
    memcpy(slot, value, to->size);
    return NULL;
}

/* A replacement, and the position of the argument that each of its parameters gets. A negative number stands for a
 * size that is no argument: what its program in `sizes` gives, or without those ~0 for 0, and so on. */
typedef struct {
    const ky_replacement *replacement;
    const int64_t *arguments;
    const int64_t *const *sizes;
} pairing;

static const char *kind_of(const ky_member *argument) {
    if (argument->shape) return argument->type->item->spelling;
    return argument->type->spelling ? argument->type->spelling : argument->type->is_written ? "object" : "handle";
}

/* An entry of TVM has no signature but its arguments, so the command is asked about each set of their kinds and shapes.
 * It answers with the replacement's place in the tables, from 1, and then the arguments. */
static pairing pair(const ky_invocation *call) {
    const ky_known *known = call->site->known;
    if (!call->site->is_tvm) return (pairing){known->replacement, known->arguments, known->sizes};
    ky_text question = ky_run_message("question", &call->site->kernel);
    ky_text_member(&question, "prototype", call->prototype);
    ky_text_format(&question, ",\"arguments\":[");
    for (size_t i = 0; i < call->parameters->count; i++) {
        const ky_member *it = &call->parameters->members[i];
        ky_text_format(&question, "%s[\"%s\",\"%s\",%s", i ? "," : "", it->name, kind_of(it), it->shape ? "[" : "null");
        for (size_t d = 0; d < it->rank; d++) ky_text_format(&question, "%s%" PRId64, d ? "," : "", it->shape[d]);
        ky_text_format(&question, it->shape ? "]]" : "]");
    }
    ky_text_append(&question, "]", 1);
    const ky_answer *answer = ky_run_ask(&question);
    size_t index = answer ? (size_t)answer->numbers[0] - 1 : SIZE_MAX;
    if (index >= ky_tables.replacement_count) return (pairing){0};
    return (pairing){ky_tables.replacements[index], answer->numbers + 1, NULL};
}

static const ky_member *argument_for(const ky_invocation *call, pairing paired, size_t parameter) {
    size_t index = (size_t)paired.arguments[parameter];
    return index < call->parameters->count ? &call->parameters->members[index] : NULL;
}

static const char *write_size(const ky_invocation *call, pairing paired, size_t parameter, void *slot) {
    int64_t size = paired.sizes ? ky_extent_follow(paired.sizes[parameter], call->frame, ky_is_readable)
                                : ~paired.arguments[parameter];
    if (size < 0) return "would be negative, or cannot be read";
    return write_integer(paired.replacement->parameters->members[parameter].type, size, slot);
}

static int64_t count_of(const ky_member *tensor) {
    int64_t count = 1;
    for (size_t i = 0; i < tensor->rank; i++) count *= tensor->shape[i];
    return count;
}

/* Its extents may name integers that the launch passes. */
static const char *check_tensor(const ky_member *tensor, const ky_member *parameter, const ky_slot *frame) {
    if (!tensor || !tensor->shape) return NULL;
    int64_t needed = 1;
    for (size_t i = 0; i < parameter->rank; i++) {
        int64_t length = ky_extent_follow(parameter->extents[i], frame, ky_is_readable);
        int is_other = parameter->rank > 1 && parameter->rank == tensor->rank && length != tensor->shape[i];
        if (length < 0 || is_other || __builtin_mul_overflow(needed, length, &needed))
            return "has another shape than the tensor";
    }
    return parameter->rank && needed > count_of(tensor) ? "is larger than the tensor" : NULL;
}

static int refuse(const ky_invocation *call, const char *subject, const char *problem) {
    ky_run_note("error", "launch %" PRIu64 " of %s was not replaced: %s %s", call->id, call->site->kernel.name, subject,
                problem);
    return 0;
}

static int fill_frame(const ky_invocation *call, pairing paired, ky_slot *frame) {
    const ky_type *wanted = paired.replacement->parameters;
    for (size_t i = 0; i < wanted->count; i++) {
        const ky_member *parameter = &wanted->members[i], *argument = argument_for(call, paired, i);
        char *slot = (char *)frame + parameter->offset;
        const char *problem =
            argument ? convert(argument->type, (char *)call->frame + argument->offset, parameter->type, slot)
                     : write_size(call, paired, i, slot);
        if (problem) return refuse(call, parameter->name, problem);
    }
    for (size_t i = 0; call->site->is_tvm && i < wanted->count; i++) {
        const char *problem = check_tensor(argument_for(call, paired, i), &wanted->members[i], frame);
        if (problem) return refuse(call, wanted->members[i].name, problem);
    }
    return 1;
}

/* Leaves the result in the frame of `call`. */
static void run(ky_invocation *call, const ky_replacement *replacement, ky_module *module, ky_slot *frame) {
    char message[KY_MESSAGE_SIZE];
    ky_increment(&call->site->kernel.tally->handled); /* first, as it may never return */
    uint64_t start = ky_nanoseconds();
    const char *problem = guest->run(module, replacement->number, frame, message) ? message : NULL;
    ky_run_time(&call->site->kernel, call->id, start, ky_nanoseconds(), KY_THIS_THREAD);
    if (call->site->is_tvm) ky_tvm_convert_result(call, replacement->result, frame);
    else if (convert(replacement->result, frame, call->result, call->frame) && !problem)
        problem = "its result is outside the range of the original's";
    if (problem)
        ky_run_note("error", "the replacement failed in launch %" PRIu64 " of %s: %s", call->id,
                    call->site->kernel.name, problem);
}

static int replace(ky_invocation *call, const ky_registers *registers, pairing paired) {
    ky_slot frame[paired.replacement->slot_count + 1];
    memset(frame, 0, sizeof frame);
    ky_module *module = fill_frame(call, paired, frame) ? load(paired.replacement) : NULL;
    if (!module) return 0;
    ky_verification verification;
    if (ky_run.verifies && ky_verification_start(&verification, call, registers)) {
        fill_frame(&verification.call, paired, frame);
        run(&verification.call, paired.replacement, module, frame);
        ky_run_time_original(&call->site->kernel, verification.original_nanoseconds);
        ky_verification_finish(&verification, call);
    } else {
        run(call, paired.replacement, module, frame);
    }
    return 1;
}

int ky_swap(ky_invocation *call, const ky_registers *registers) {
    pairing paired = pair(call);
    if (call->strided) return refuse(call, call->strided, "has gaps between its rows, columns or elements");
    return paired.replacement && replace(call, registers, paired);
}
