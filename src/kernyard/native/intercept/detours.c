#define _GNU_SOURCE
#include "detours.h"

#include <string.h>
#include <sys/mman.h>

#include "pending.h"

enum { COUNT = KY_DETOURS_BYTES / KY_DETOUR_BYTES, MAX_PROBES = 256, WRITTEN_AT_ONCE = 64 << 10, CALL_BYTES = 4 };

typedef struct {
    uintptr_t return_address;
    ky_function exit;
} cell;

typedef struct {
    char *code;
    _Atomic char is_written[KY_DETOURS_BYTES / WRITTEN_AT_ONCE];
} area;

extern __attribute__((visibility("protected"))) char ky_detours[];
static area areas[2];
static area *_Atomic current;

static void use(area *it, char *code) {
    it->code = code;
    *(ky_personality **)(void *)(code + 2 * KY_DETOURS_BYTES) = ky_detour_personality;
    current = it;
}

void ky_detours_start(void) { use(&areas[0], ky_detours); }

/* Many unwinders look only at the libraries of their own namespace, so a copy of the room is loaded there. */
void ky_detours_move_to_program(void) {
    const char *path = ky_run_setting("detours");
    char *code = path ? ky_load_symbol(path, "ky_detours") : NULL;
    if (code) use(&areas[1], code);
}

/* The code is put in place in one step, so threads may do this at the same time. */
static void write_code(void *place, ky_registers *unused) {
    (void)unused;
    const struct __attribute__((packed)) {
        char call[CALL_BYTES], push[2];
        int32_t return_address;
        char jump[2];
        int32_t exit;
    } detour = {{'\xff', '\x54', '\x24', '\xf0'}, /* call *-16(%rsp) */
                {'\xff', '\x35'},
                KY_DETOURS_BYTES - 10,
                {'\xff', '\x25'},
                KY_DETOURS_BYTES - 8};
    char *code = mmap(NULL, WRITTEN_AT_ONCE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED) return;
    for (size_t at = 0; at < WRITTEN_AT_ONCE; at += sizeof detour) memcpy(code + at, &detour, sizeof detour);
    area *it = &areas[(uintptr_t)place - (uintptr_t)areas[0].code >= KY_DETOURS_BYTES];
    if (!mprotect(code, WRITTEN_AT_ONCE, PROT_READ | PROT_EXEC) &&
        mremap(code, WRITTEN_AT_ONCE, WRITTEN_AT_ONCE, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place)
        it->is_written[((char *)place - it->code) / WRITTEN_AT_ONCE] = 1;
    else munmap(code, WRITTEN_AT_ONCE);
}

int ky_is_detoured(uintptr_t address) {
    return address - (uintptr_t)areas[0].code < KY_DETOURS_BYTES ||
           (areas[1].code && address - (uintptr_t)areas[1].code < KY_DETOURS_BYTES);
}

/* The dynamic loader searches as its caller's file says. A function that ends by jumping there would show it a detour.
 */
KY_HIDDEN uintptr_t ky_heeding_caller[4];
extern KY_HIDDEN char ky_hook_before_loader[][16];
KY_HIDDEN void ky_show_caller(ky_registers *registers);

void ky_show_caller(ky_registers *registers) {
    uintptr_t address = registers->return_address;
    if (!ky_is_detoured(address)) return;
    registers->return_address = ((const cell *)(address - CALL_BYTES + KY_DETOURS_BYTES))->return_address;
    const char *how = ky_run.mode == KY_TRACE ? NULL : "its return was not seen: it ends by jumping to dlopen or dlsym";
    ky_pending_close((uintptr_t)&registers->return_address, how, registers);
}

const ky_override ky_loaders[] = {
    {"dlopen", (ky_function)ky_hook_before_loader[0], &ky_heeding_caller[0]},
    {"dlmopen", (ky_function)ky_hook_before_loader[1], &ky_heeding_caller[1]},
    {"dlsym", (ky_function)ky_hook_before_loader[2], &ky_heeding_caller[2]},
    {"dlvsym", (ky_function)ky_hook_before_loader[3], &ky_heeding_caller[3]},
    {0},
};

int ky_detour(ky_registers *registers) {
    area *it = current;
    cell *cells = (cell *)(void *)(it->code + KY_DETOURS_BYTES);
    uintptr_t wanted = registers->return_address;
    for (size_t probe = 0, start = ky_scatter(wanted); probe < MAX_PROBES; probe++) {
        size_t index = (start + probe) % COUNT, piece = index * KY_DETOUR_BYTES / WRITTEN_AT_ONCE;
        uintptr_t found = __atomic_load_n(&cells[index].return_address, __ATOMIC_ACQUIRE);
        if (!found) {
            __atomic_store_n(&cells[index].exit, ky_hook_exit, __ATOMIC_RELAXED);
            if (__atomic_compare_exchange_n(&cells[index].return_address, &found, wanted, 0, __ATOMIC_ACQ_REL,
                                            __ATOMIC_ACQUIRE))
                found = wanted;
        }
        if (found != wanted) continue;
        if (!it->is_written[piece]) ky_aside(write_code, it->code + piece * WRITTEN_AT_ONCE, registers);
        if (!it->is_written[piece]) return 0;
        registers->detour = (uintptr_t)it->code + index * KY_DETOUR_BYTES;
        registers->return_address = registers->detour + CALL_BYTES;
        return 1;
    }
    return 0;
}
