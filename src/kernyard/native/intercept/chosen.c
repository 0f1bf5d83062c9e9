/* Capturing and replacing a chosen launch, as far as that has to do with registers. All of it runs aside. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

#include "../core/extent.h"
#include "../core/float_mode.h"
#include "../hosted/linux.h"
#include "blocks.h"
#include "library.h"
#include "pending.h"
#include "verify.h"

_Atomic size_t ky_open_captures;

void *ky_load_symbol(const char *path, const char *name) {
    void *library = dlmopen(LM_ID_BASE, path, RTLD_NOW | RTLD_LOCAL);
    return library ? dlsym(library, name) : NULL;
}

/* Those of the program's variables that start as the command has said. */
static void add_environment(ky_text *to) {
    ky_text_format(to, ",\"environment\":[");
    for (char **it = ky_program_environment ? *ky_program_environment : NULL; it && *it; it++) {
        const char *start = ky_run_setting("variables");
        while (start && strncmp(*it, start, strlen(start))) start = ky_run_next_item(start);
        if (!start) continue;
        ky_text_separate(to);
        ky_text_quote(to, *it, strlen(*it));
    }
    ky_text_append(to, "]", 1);
}

/* The answer is the number of a library of tables in the run's directory, or 0. */
void ky_ask_about(void *context, ky_registers *unused) {
    (void)unused;
    ky_site *site = context;
    /* A library's functions are dealt with together, but it has hundreds that are built in. */
    const char *name = site->built_in && ky_run.mode == KY_CAPTURE ? site->kernel.name : "";
    ky_text question = ky_run_message("question", &(ky_kernel){.runtime = "c", .name = name});
    ky_file_describe(&site->library->file, &question);
    add_environment(&question);
    const ky_answer *answer = ky_run_ask(&question);
    if (answer && answer->numbers[0] > 0) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/tables-%" PRId64 ".so", ky_run.directory, answer->numbers[0]);
        const ky_hook_tables *tables = ky_load_symbol(path, "ky_tables");
        const ky_watched *watched = tables ? ky_find_watched(tables, site->kernel.name) : NULL;
        if (watched) site->known = watched->known;
    }
    __atomic_store_n(&site->has_asked, 1, __ATOMIC_RELEASE);
}

static ky_slot *place_of(const ky_known *known, const ky_registers *registers, size_t slot) {
    return (ky_slot *)(void *)((char *)registers + known->places[slot]);
}

static void read_call(ky_invocation *call, const ky_registers *registers, ky_slot *frame) {
    const ky_known *known = call->site->known;
    call->prototype = known->prototype;
    call->parameters = known->parameters;
    call->result = known->result;
    call->slot_count = known->slot_count;
    call->frame = frame;
    for (size_t i = 0; i < known->slot_count; i++)
        frame[i] = i < known->result_slots ? 0 : known->places[i] == KY_IS_ONE ? 1 : *place_of(known, registers, i);
    for (const ky_piece *piece = known->pieces; piece && piece->size; piece++) {
        const char *at = (const char *)registers + piece->place;
        if (piece->within >= 0) at = ky_pointer_at(at) + piece->within;
        if (!piece->must_be) memcpy((char *)frame + piece->to, at, piece->size);
        else if ((intptr_t)ky_pointer_at(at) != ky_extent_evaluate(piece->must_be, frame))
            call->strided = piece->parameter;
    }
}

/* Capture */

void ky_start_capture(void *context, ky_registers *registers) {
    ky_pending *pending = context;
    ky_site *site = pending->site;
    size_t slot_count = site->is_tvm ? 0 : site->known->slot_count;
    pending->snapshot = (ky_text){0};
    ky_snapshot *snapshot = ky_text_extend(&pending->snapshot, sizeof *snapshot + slot_count * sizeof(ky_slot));
    if (!snapshot) return;
    snapshot->call = (ky_invocation){.site = site, .id = pending->id};
    snapshot->float_mode = ky_float_mode_get();
    pending->tvm_result = (void *)registers->rcx;
    pending->thread = (uint32_t)syscall(SYS_gettid);
    if (!site->is_tvm) read_call(&snapshot->call, registers, (ky_slot *)(snapshot + 1));
    if ((!site->is_tvm || ky_tvm_read_call(&snapshot->call, registers)) && ky_snapshot_start(snapshot)) {
        ky_open_captures++;
        return;
    }
    ky_text_free(&snapshot->call.memory);
    ky_text_free(&pending->snapshot);
}

/* It pops nothing, since the signature may be wrong. */
static void read_x87(ky_registers *registers) {
    struct {
        _Alignas(16) char control[32], stack[8][16], rest[352];
    } state;
    __asm__ volatile("fxsave %0" : "=m"(state));
    memset(registers->x87, 0, sizeof registers->x87);
    for (int i = 0; i < 2; i++) memcpy(registers->x87[i], state.stack[i], 10);
}

static void read_result(ky_invocation *call, ky_registers *registers) {
    const ky_known *known = call->site->known;
    if (known->x87_results) read_x87(registers);
    if (known->returns_in_memory && ky_is_readable((void *)registers->rax, known->result->size))
        memcpy(call->frame, (void *)registers->rax, known->result->size);
    for (size_t i = 0; !known->returns_in_memory && i < known->result_slots; i++)
        call->frame[i] = *place_of(known, registers, i);
}

void ky_finish_capture(void *context, ky_registers *registers) {
    ky_pending *pending = ((ky_ending *)context)->pending;
    const char *error = ((ky_ending *)context)->error;
    uint64_t nanoseconds = error ? 0 : ky_nanoseconds() - pending->start;
    ky_snapshot *snapshot = (void *)pending->snapshot.data;
    ky_invocation *call = &snapshot->call;
    if (!error && call->site->is_tvm && (int)registers->rax) error = "it returned TVM's status for an error";
    if (!error && call->site->is_tvm) ky_tvm_read_result(call, pending->tvm_result);
    else if (!error) read_result(call, registers);
    ky_snapshot_finish(snapshot, error, nanoseconds);
    ky_text_free(&call->memory);
    ky_text_free(&pending->snapshot);
    ky_open_captures--;
}

/* Swap. The caller of a patched function gets back every register but the result's, as it may know which of them
 * the original leaves alone. */

static KY_THREAD_LOCAL const ky_swapping *swapping;

static int swap_tvm(ky_invocation *call, ky_registers *registers) {
    int is_replaced = ky_tvm_read_call(call, registers) && ky_swap(call, registers);
    if (is_replaced) {
        memcpy((void *)registers->rcx, call->frame, sizeof(ky_tvm_any));
        registers->rax = 0;
    }
    ky_text_free(&call->memory);
    return is_replaced;
}

static int swap_c(ky_invocation *call, ky_registers *registers) {
    const ky_known *known = call->site->known;
    ky_slot frame[known->slot_count + 1];
    read_call(call, registers, frame);
    if (!ky_swap(call, registers)) return 0;
    if (known->returns_in_memory)
        registers->rax = (uintptr_t)memcpy((void *)registers->rdi, frame, known->result->size);
    for (size_t i = 0; !known->returns_in_memory && i < known->result_slots; i++)
        *place_of(known, registers, i) = frame[i];
    /* Nothing from here to the caller uses the x87. */
    for (int i = known->x87_results; i--;) __asm__ volatile("fldt %0" : : "m"(registers->x87[i]) : "memory");
    return 1;
}

void ky_swap_launch(void *context, ky_registers *registers) {
    const ky_swapping *launch = context, *outer = swapping;
    ky_site *site = launch->site;
    ky_invocation call = {.site = site, .id = launch->id};
    if (!site->is_tvm && !__atomic_load_n(&site->has_asked, __ATOMIC_ACQUIRE)) ky_ask_about(site, registers);
    swapping = launch;
    if (site->is_tvm ? swap_tvm(&call, registers) : site->known && swap_c(&call, registers)) {
        registers->target = ky_hook_return;
        registers->mxcsr = _mm_getcsr(); /* with the replacement's flags */
    }
    swapping = outer;
}

void ky_swap_abandon(const char *how) {
    if (!swapping) return;
    const ky_kernel *kernel = &swapping->site->kernel;
    __atomic_fetch_sub(&kernel->tally->held, 1, __ATOMIC_RELAXED);
    const char *which = ky_verification_abandon();
    if (which)
        ky_run_note("error", "launch %" PRIu64 " of %s cannot be verified: %s ran, but %s", swapping->id, kernel->name,
                    which, how);
    swapping = NULL;
}
