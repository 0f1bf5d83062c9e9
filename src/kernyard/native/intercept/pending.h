/* Launches whose end is waited for. They are found by the stack slot of their return address.
 *
 * All this is only bookkeeping: the program gets back to its caller whatever happens to it. */
#ifndef KY_PENDING_H
#define KY_PENDING_H

#include "hook.h"
#include "sizes.h"

typedef struct ky_pending {
    ky_site *site;
    uint64_t id, start;
    ky_size_tally *sizes; /* when tracing; may be NULL */
    ky_text snapshot;     /* holds a ky_snapshot, when capturing */
    void *tvm_result;
    uintptr_t mark; /* what its slot holds while it runs */
    uint32_t tails; /* how many launches it has gone on to by a jump, so that they share its slot */
    uint32_t thread;
} ky_pending;

/* pending.c. Returns NULL if there is no room. The launch is to be opened, or else dropped. */
KY_HIDDEN ky_pending *ky_pending_take(ky_registers *registers);
KY_HIDDEN void ky_pending_open(ky_pending *pending, const ky_registers *registers);
KY_HIDDEN void ky_pending_drop(ky_pending *pending);
/* Ends the launches of a slot. `how` says why they never returned, or is NULL if they just have. */
KY_HIDDEN void ky_pending_close(uintptr_t slot, const char *how, ky_registers *registers);
/* For each slot that has a launch. Only ky_aside may run it. */
KY_HIDDEN void ky_pending_visit(void (*visit)(uintptr_t slot, const ky_pending *, void *), void *context);
/* Whether the slot still leads to the launch's detour. Only ky_aside may run it. */
KY_HIDDEN int ky_pending_is_intact(uintptr_t slot, const ky_pending *pending);

#define KY_LEFT_BY(what) "it never returned: " what " left it"
#define KY_LEFT_SOMEHOW KY_LEFT_BY("a non-local jump, such as setcontext,")

/* chosen.c, for ky_aside. The first leaves the snapshot empty if the launch is not to be captured. */
typedef struct ky_ending {
    ky_pending *pending;
    const char *error;
} ky_ending;
KY_HIDDEN void ky_start_capture(void *pending, ky_registers *registers);
KY_HIDDEN void ky_finish_capture(void *ending, ky_registers *registers);
extern KY_HIDDEN _Atomic size_t ky_open_captures;

/* detours.c */
KY_HIDDEN void ky_detours_start(void);
KY_HIDDEN void ky_detours_move_to_program(void);
KY_HIDDEN int ky_is_detoured(uintptr_t return_address);
/* Has the call return through a detour, and says whether that could be done. */
KY_HIDDEN int ky_detour(ky_registers *registers);

/* exits.c */
typedef int ky_personality(int version, int actions, uint64_t kind, void *exception, void *context);
KY_HIDDEN ky_personality ky_detour_personality, ky_hook_switch_personality;

#endif
