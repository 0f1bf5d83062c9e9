/* What happens at each call of a watched function. It may use only the integer registers; see hook.h. */
#include "../core/extent.h"
#include "../hosted/linux.h"
#include "blocks.h"
#include "pending.h"

KY_HIDDEN int ky_hook_enter(ky_registers *registers);
KY_HIDDEN void ky_hook_leave(ky_registers *registers);

/* Sizes */

static KY_THREAD_LOCAL uintptr_t readable_page; /* within one launch */

static int is_readable(const void *data, size_t size) {
    uintptr_t page = (uintptr_t)data / KY_PAGE;
    if (page == readable_page && ((uintptr_t)data + size - 1) / KY_PAGE == page) return 1;
    if (!ky_is_readable(data, size)) return 0;
    readable_page = page;
    return 1;
}

static int64_t value_of(const ky_size *size, const ky_registers *registers) {
    return ky_extent_follow(size->program, registers, is_readable);
}

static uint64_t hash_of_sizes(const ky_site *site, const ky_registers *registers) {
    uint64_t hash = ky_sizes_hash_start(&site->kernel);
    readable_page = (uintptr_t)registers / KY_PAGE;
    for (const ky_size *size = site->sizes; size && *size->name; size++)
        hash = ky_sizes_hash(hash, (uint64_t)value_of(size, registers));
    for (uint32_t i = 0; site->is_tvm && i < (uint32_t)registers->rdx; i++) {
        const ky_tvm_tensor *tensor = ky_tvm_tensor_of((const ky_tvm_any *)registers->rsi + i);
        for (int d = 0; tensor && d < tensor->rank; d++) hash = ky_sizes_hash(hash, (uint64_t)tensor->shape[d]);
        hash = ky_sizes_hash(hash, UINT64_MAX);
    }
    return hash;
}

static void add_sizes(void *context, ky_registers *registers) {
    ky_pending *pending = context;
    ky_site *site = pending->site;
    ky_text members = {0};
    for (const ky_size *size = site->sizes; size && *size->name; size++) {
        int64_t value = value_of(size, registers);
        ky_text_key(&members, size->name);
        ky_text_format(&members, value < 0 ? "null" : "%lld", (long long)value);
    }
    if (site->is_tvm) ky_tvm_describe_sizes(site, registers, &members);
    pending->sizes = ky_sizes_add(&site->kernel, hash_of_sizes(site, registers), &members);
}

static void count_sizes(ky_pending *pending, ky_registers *registers) {
    const ky_site *site = pending->site;
    pending->sizes = NULL;
    if (!site->sizes && !site->is_tvm) return;
    pending->sizes = ky_sizes_find(hash_of_sizes(site, registers));
    if (!pending->sizes && ky_sizes_has_room(&site->kernel)) ky_aside(add_sizes, pending, registers);
    ky_sizes_count(pending->sizes, pending->id);
}

/* Launches */

/* Returns whether the call is to take the detour. One that a watched function has jumped to is on it already. */
static int wait_for(ky_site *site, ky_registers *registers, uint64_t id) {
    uintptr_t caller = registers->return_address;
    ky_pending *pending = ky_pending_take(registers);
    if (!pending) return 0;
    pending->site = site;
    pending->id = id;
    if (ky_run.mode == KY_TRACE) count_sizes(pending, registers);
    else ky_aside(ky_start_capture, pending, registers);
    if (ky_run.mode == KY_TRACE || pending->snapshot.data) {
        pending->start = ky_nanoseconds();
        ky_pending_open(pending, registers);
    } else {
        ky_pending_drop(pending);
    }
    return registers->return_address != caller;
}

static __attribute__((noinline)) int take(ky_site *site, ky_registers *registers, uint64_t id) {
    if (ky_run.mode == KY_TRACE) return wait_for(site, registers, id);
    ky_tally *tally = site->kernel.tally;
    ky_increment(&tally->held);
    /* Only a prototype of C++ can tell the lengths of arrays. */
    int is_cxx = site->kernel.name[0] == '_' && site->kernel.name[1] == 'Z';
    if (ky_run.mode == KY_CAPTURE && (is_cxx || site->built_in) && !__atomic_load_n(&site->has_asked, __ATOMIC_ACQUIRE))
        ky_aside(ky_ask_about, site, registers);
    int is_known = site->is_tvm || site->known, is_detoured = 0;
    if (ky_run.mode == KY_CAPTURE && is_known && ky_record_admits(&site->kernel))
        is_detoured = wait_for(site, registers, id);
    else if (ky_run.mode == KY_SWAP && (is_known || !__atomic_load_n(&site->has_asked, __ATOMIC_ACQUIRE)))
        (is_known && !site->is_patched ? ky_aside_as_call : ky_aside)(ky_swap_launch, &(ky_swapping){site, id},
                                                                      registers);
    __atomic_fetch_sub(&tally->held, 1, __ATOMIC_RELAXED);
    return is_detoured;
}

static void attach(void *kernel, ky_registers *unused) {
    (void)unused;
    ky_run_attach(kernel);
}

/* Returns whether its calls are launches. */
static __attribute__((noinline)) int prepare(ky_site *site, ky_registers *registers) {
    if (site->kernel.runtime) ky_aside(attach, &site->kernel, registers);
    else if (!__atomic_load_n(&site->has_asked, __ATOMIC_ACQUIRE)) ky_aside(ky_start_layer, site, registers);
    registers->target = site->original;
    return site->kernel.runtime != NULL;
}

/* The call goes on at registers->target; by way of registers->detour if this returns 1. */
int ky_hook_enter(ky_registers *registers) {
    ky_site *site = registers->site;
    registers->target = site->original;
    if (ky_run.mode == KY_SWAP && ky_is_inside()) return 0;
    if (site->built_in == KY_FORTRAN_ENTRY && ky_is_in_wrapper(registers->return_address)) return 0;
    if (!ky_run_is_attached(&site->kernel) && !prepare(site, registers)) return 0;
    uint64_t id = ky_increment(&site->kernel.tally->launches);
    return ky_run_chooses(id) && take(site, registers, id);
}

void ky_hook_leave(ky_registers *registers) {
    ky_pending_close((uintptr_t)&registers->return_address, NULL, registers);
}
