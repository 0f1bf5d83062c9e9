/* Runs the replacement in place of a watched function. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "../core/extent.h"
#include "blocks.h"
#include "guest.h"

static ky_guest_run_function *run_guest;
int (*ky_is_in_replacement)(void);

static ky_guest_run_function *load_guest(void) {
    static int has_failed;
    ky_guest_run_function *run = __atomic_load_n(&run_guest, __ATOMIC_ACQUIRE);
    if (run || has_failed) return run;
    char message[KY_MESSAGE_SIZE] = "its runtime cannot be opened";
    void *guest = dlmopen(LM_ID_BASE, ky_run_setting("guest"), RTLD_NOW | RTLD_LOCAL);
    ky_guest_open_function *open = guest ? (ky_guest_open_function *)dlsym(guest, "ky_guest_open") : NULL;
    if (!open || open(ky_run_setting("image"), (int)ky_run_number("threads"), message)) {
        ky_run_note("error", "the replacement cannot be loaded, so the original runs: %s", message);
        has_failed = 1;
        return NULL;
    }
    ky_is_in_replacement = (ky_guest_is_calling_function *)dlsym(guest, "ky_guest_is_calling");
    run = (ky_guest_run_function *)dlsym(guest, "ky_guest_run");
    __atomic_store_n(&run_guest, run, __ATOMIC_RELEASE);
    return run;
}

/* Converting arguments */

static int is_integer(const ky_type *type) {
    return type->kind == KY_NUMBER && type->size <= 8 && strchr("biu", type->dtype.kind);
}

static int is_real(const ky_type *type) {
    return type->kind == KY_NUMBER && type->dtype.kind == 'f' && (type->size == 4 || type->size == 8);
}

static int is_address(const ky_type *type) {
    return type->kind == KY_POINTER || type->kind == KY_TEXT || type->kind == KY_OPAQUE;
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

/* Returns what is wrong, if anything. C functions have been checked beforehand, and TVM's have not. */
static const char *convert(const ky_type *from, const void *value, const ky_type *to, void *slot) {
    if (is_integer(from) && is_integer(to)) return write_integer(to, read_integer(from, value), slot);
    if (is_real(to) && (is_integer(from) || (is_real(from) && from->size != to->size))) {
        double wide = ky_element_value(from->dtype, value);
        float narrow = (float)wide;
        memcpy(slot, to->size == sizeof wide ? (void *)&wide : &narrow, to->size);
        return NULL;
    }
    int is_same = from->kind == to->kind && from->size == to->size && from->dtype.kind == to->dtype.kind;
    if (!is_same && !(is_address(from) && is_address(to))) return "is of another kind";
    memcpy(slot, value, to->size);
    return NULL;
}

static const ky_replacement *choose(const ky_site *site) {
    if (!site->is_tvm) return site->watched->known->replacement;
    const ky_replacement *chosen = NULL;
    for (size_t i = 0; i < ky_tables.replacement_count; i++) {
        const ky_replacement *it = ky_tables.replacements[i];
        if (!strcmp(it->name, site->kernel.name)) return it;
        if (it->is_default) chosen = it;
    }
    return chosen;
}

/* TVM passes no sizes, so they may come from the tensors: as match_tensors in capture/adapt.py.
 * Gives each of the replacement's parameters its argument, or NULL for such a size. */
static int pair(const ky_type *given, const ky_type *wanted, const ky_member **arguments) {
    for (int skips_all_sizes = 0; skips_all_sizes < 2; skips_all_sizes++) {
        size_t next = 0, i = 0;
        for (; i < wanted->count; i++) {
            const ky_member *parameter = &wanted->members[i];
            int is_skipped = parameter->size_of && (skips_all_sizes || next == given->count);
            if (!is_skipped &&
                (next == given->count || is_address(given->members[next].type) != is_address(parameter->type)))
                break;
            arguments[i] = is_skipped ? NULL : &given->members[next++];
        }
        if (i == wanted->count && next == given->count) return 1;
    }
    return 0;
}

static int64_t count_of(const ky_member *tensor) {
    int64_t count = 1;
    for (size_t i = 0; i < tensor->rank; i++) count *= tensor->shape[i];
    return count;
}

static const char *infer_size(const ky_member *parameter, const ky_member *array, const ky_member *tensor, void *slot) {
    if (!tensor || !tensor->shape || (array->rank > 1 && array->rank != tensor->rank))
        return "follows from no tensor's shape";
    return write_integer(parameter->type, array->rank > 1 ? tensor->shape[parameter->axis] : count_of(tensor), slot);
}

static const char *check_tensor(const ky_member *tensor, const ky_member *parameter, const ky_slot *frame) {
    if (tensor->type->kind == KY_OPAQUE && tensor->type->is_written) return "is no compact tensor in the CPU's memory";
    if (!tensor->shape || parameter->type->kind != KY_POINTER || parameter->type->item->kind != KY_NUMBER) return NULL;
    const ky_type *item = parameter->type->item;
    if (item->dtype.kind != tensor->type->item->dtype.kind || item->size != tensor->type->item->size)
        return "has another dtype than the tensor";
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

static int fill_frame(const ky_invocation *call, const ky_type *wanted, ky_slot *frame) {
    const ky_member *arguments[KY_MAX_PARAMETERS];
    if (!pair(call->parameters, wanted, arguments))
        return refuse(call, "the replacement's parameters do not match", call->prototype);
    for (size_t i = 0; i < wanted->count; i++) {
        const ky_member *parameter = &wanted->members[i], *argument = arguments[i];
        char *slot = (char *)frame + parameter->offset;
        size_t array = parameter->size_of - 1;
        const char *problem =
            argument ? convert(argument->type, (char *)call->frame + argument->offset, parameter->type, slot)
                     : infer_size(parameter, &wanted->members[array], arguments[array], slot);
        if (problem) return refuse(call, parameter->name, problem);
    }
    for (size_t i = 0; call->site->is_tvm && i < wanted->count; i++) {
        const char *problem = arguments[i] ? check_tensor(arguments[i], &wanted->members[i], frame) : NULL;
        if (problem) return refuse(call, wanted->members[i].name, problem);
    }
    return 1;
}

static int replace(ky_invocation *call, const ky_registers *registers, const ky_replacement *replacement) {
    ky_slot frame[replacement->slot_count + 1];
    memset(frame, 0, sizeof frame);
    ky_guest_run_function *run = fill_frame(call, replacement->parameters, frame) ? load_guest() : NULL;
    if (!run) return 0;

    ky_reference reference;
    int has_reference = ky_run.verifies && ky_reference_run(&reference, call, registers);
    char message[KY_MESSAGE_SIZE];
    ky_increment(&call->site->kernel.tally->handled); /* first, as it may never return */
    const char *problem = run(replacement->number, frame, message) ? message : NULL;
    if (call->site->is_tvm) ky_tvm_convert_result(call, replacement->result, frame);
    else if (convert(replacement->result, frame, call->result, call->frame) && !problem)
        problem = "its result is outside the range of the original's";
    if (problem)
        ky_run_note("error", "the replacement failed in launch %" PRIu64 " of %s: %s", call->id,
                    call->site->kernel.name, problem);
    if (has_reference) ky_reference_compare(&reference, call);
    if (ky_run.verifies) ky_reference_free(&reference);
    return 1;
}

int ky_swap(ky_invocation *call, const ky_registers *registers) {
    const ky_replacement *replacement = choose(call->site);
    if (!replacement) {
        ky_run_note("notice", "%s is left alone: the replacement has no kernel of that name", call->site->kernel.name);
        return 0;
    }
    ky_is_inside = 1; /* so a replacement can call the function that it replaces */
    int is_replaced = replace(call, registers, replacement);
    ky_is_inside = 0;
    return is_replaced;
}
