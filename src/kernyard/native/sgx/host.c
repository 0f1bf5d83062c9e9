/* The worker's modules, where each is an enclave. It takes the place of agent/modules.c. */
#define _GNU_SOURCE
#include "host.h"

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../hosted/linux.h"
#include "boundary_u.h"

enum { RETRY_MICROSECONDS = 50 };

volatile int ky_is_loading;
_Thread_local ky_enclave *ky_entered;

static ky_enclave *enclaves;
static _Thread_local void *borrowed;
static _Thread_local const ky_enclave *works_for;
static _Thread_local pid_t own_thread;

/* Whether a slot is, or can be, this thread's. The SDK takes back those of threads that have ended.
 * Requests are served one at a time, so this needs no lock. */
static int admit_caller(ky_enclave *self) {
    if (!self->most_callers || works_for == self) return 1;
    if (!own_thread) own_thread = (pid_t)syscall(SYS_gettid);
    for (int i = 0; i < self->caller_count; i++)
        if (self->callers[i] == own_thread) return 1;
    for (int i = self->caller_count; i-- > 0;)
        if (syscall(SYS_tgkill, getpid(), self->callers[i], 0)) self->callers[i] = self->callers[--self->caller_count];
    if (self->caller_count == self->most_callers) return 0;
    self->callers[self->caller_count++] = own_thread;
    return 1;
}

/* Waits while the enclave has no thread slot, or is busy with another caller. */
static uint64_t enter(ky_enclave *self, uint64_t entry, uint64_t number, const void *data, uint64_t count,
                      const uint64_t *lengths, ky_enclave_reply *reply) {
    ky_enclave *outer = ky_entered;
    ky_entered = self;
    uint64_t outcome;
    for (;; usleep(RETRY_MICROSECONDS)) {
        sgx_status_t status = ky_enclave_enter(self->id, &outcome, entry, number, (uintptr_t)data, count,
                                               (uintptr_t)lengths, (uintptr_t)reply);
        if (status == SGX_ERROR_OUT_OF_TCS) continue;
        if (status != SGX_SUCCESS) ky_enclave_crashed(status);
        if (outcome != KY_ENTRY_BUSY) break;
    }
    ky_entered = outer;
    if (borrowed) free(borrowed), borrowed = NULL;
    return outcome;
}

static void answer_from(uint64_t outcome, const ky_enclave_reply *reply, ky_answer *answer) {
    if (outcome == KY_ENTRY_OVERRUN) answer->status = KY_OVERRUN, answer->value = reply->overrun;
    else if (outcome != KY_ENTRY_DONE)
        ky_answer_with(answer, outcome == KY_ENTRY_FAILED ? KY_FAILED : KY_REFUSED, reply->message);
}

/* Exits */

void ky_platform_yield(void) { sched_yield(); }

static void *work(void *enclave) {
    ky_enclave_reply reply;
    works_for = enclave;
    enter(enclave, KY_ENTER_WORK, 0, NULL, 0, NULL, &reply);
    return NULL;
}

static int start_worker(ky_enclave *self) {
    if (self->worker_count == KY_MAX_THREADS || pthread_create(&self->workers[self->worker_count], NULL, work, self))
        return 0;
    self->worker_count++;
    return 1;
}

static int run_import(const ky_enclave *self, uint32_t id) {
    ky_packet *packet = borrowed;
    borrowed = NULL; /* the calls that the import makes must leave the packet alone */
    ky_block blocks[packet->block_count + 1];
    for (uint64_t i = 0; i < packet->block_count; i++) {
        struct ky_packet_block block = packet->blocks[i];
        blocks[i] = (ky_block){block.offset ? (char *)packet + block.offset : NULL, block.size, (uint32_t)block.flags};
    }
    int succeeded = ky_worker_import(self->number, id, (uint32_t)packet->slot_count, ky_packet_frame(packet),
                                     (uint32_t)packet->block_count, blocks);
    borrowed = packet;
    return succeeded;
}

uint64_t ky_enclave_exit(uint64_t reason, uint64_t value) {
    ky_enclave *self = ky_entered;
    switch (reason) {
    case KY_EXIT_BORROW: free(borrowed); return (uintptr_t)(borrowed = malloc(value));
    case KY_EXIT_PRINT: ky_worker_print(1, borrowed, value); break;
    case KY_EXIT_IMPORT: return (uint64_t)run_import(self, (uint32_t)value);
    case KY_EXIT_INVITE: return (uint64_t)start_worker(self);
    case KY_EXIT_YIELD: ky_platform_yield(); return ky_nanoseconds();
    case KY_EXIT_TICKET: return __atomic_load_n(&self->wakes, __ATOMIC_SEQ_CST);
    case KY_EXIT_SLEEP: syscall(SYS_futex, &self->wakes, FUTEX_WAIT_PRIVATE, (uint32_t)value, NULL, NULL, 0); break;
    case KY_EXIT_WAKE:
        __atomic_add_fetch(&self->wakes, 1, __ATOMIC_SEQ_CST);
        syscall(SYS_futex, &self->wakes, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
        break;
    }
    return 0;
}

/* Loading and unloading */

static void destroy(ky_enclave *self) {
    for (int i = 0; i < self->worker_count; i++) pthread_join(self->workers[i], NULL);
    sgx_destroy_enclave(self->id);
    free(self);
}

/* `request` is the enclave's path, "debug" or "release", its most_callers, and then the names of its exports. */
void ky_modules_load(uint32_t number, const char *request, ky_answer *answer) {
    ky_enclave *self = calloc(1, sizeof *self);
    if (!self) return ky_answer_with(answer, KY_REFUSED, "out of memory");
    self->number = number;
    const char *mode = strchr(request, '\0') + 1, *callers = strchr(mode, '\0') + 1;
    const char *names = strchr(callers, '\0') + 1, *end = names;
    self->most_callers = atoi(callers);
    if (self->most_callers < 0 || self->most_callers > KY_MAX_THREADS) self->most_callers = KY_MAX_THREADS + 1;
    admit_caller(self);
    while (*end) end = strchr(end, '\0') + 1;
    sgx_status_t status = ky_enclave_create(request, !strcmp(mode, "debug"), &self->id);
    if (status != SGX_SUCCESS) {
        free(self);
        ky_answer_with(answer, KY_REFUSED, "");
        answer->size = (size_t)snprintf(answer->message, sizeof answer->message, "%u", (unsigned)status);
        return;
    }
    ky_enclave_reply reply;
    uint64_t outcome = enter(self, KY_ENTER_REGISTER, 0, names, (uint64_t)(end - names), NULL, &reply);
    if (outcome == KY_ENTRY_DONE) {
        self->code_begin = reply.code_begin, self->code_end = reply.code_end;
        outcome = enter(self, KY_ENTER_INIT, 0, NULL, 0, NULL, &reply);
    }
    answer_from(outcome, &reply, answer);
    if (outcome != KY_ENTRY_DONE) return destroy(self);
    self->next = enclaves;
    enclaves = self;
}

static ky_enclave **find(uint32_t number, ky_answer *answer) {
    for (ky_enclave **at = &enclaves; *at; at = &(*at)->next)
        if ((*at)->number == number) return at;
    ky_answer_with(answer, KY_REFUSED, "its module is not loaded");
    return NULL;
}

static void finish_unloading(ky_enclave *self) {
    ky_enclave_reply ignored;
    enter(self, KY_ENTER_FINI, 0, NULL, 0, NULL, &ignored);
    destroy(self);
}

void ky_modules_unload(uint32_t number, int stays_mapped, ky_answer *answer) {
    (void)stays_mapped;
    ky_enclave **at = find(number, answer);
    if (!at) return;
    ky_enclave *self = *at;
    *at = self->next;
    self->is_closed = 1;
    if (!self->running) finish_unloading(self); /* else an import of its own has closed it */
}

/* Calls */

/* How many bytes there are at an address, if the slot that holds it is a pointer. */
static uint64_t length_at(uint64_t address, const ky_place *places, size_t count) {
    for (size_t i = 1; i < count; i++) {
        uint64_t offset = address - (uintptr_t)ky_worker.arena - places[i].offset;
        if (offset < places[i].size) return offset ? places[i].size - offset : places[i].size | KY_WHOLE_ARGUMENT;
    }
    uint64_t offset = address - (uintptr_t)ky_worker.buffers;
    return offset < ky_worker.zone_size ? ky_worker.zone_size - offset : 0;
}

void ky_modules_run(uint32_t number, uint32_t export, const ky_place *places, size_t count, ky_answer *answer) {
    ky_enclave **at = find(number, answer);
    if (!at) return;
    ky_enclave *self = *at;
    if (!admit_caller(self))
        return ky_answer_with(answer, KY_REFUSED,
                              "its enclave has thread-local variables, so each thread that calls it keeps a slot, and "
                              "none is left; build it with more threads=");
    const ky_slot *frame = (const ky_slot *)(ky_worker.arena + places->offset);
    size_t slot_count = places->size / sizeof *frame;
    uint64_t lengths[slot_count + 1];
    for (size_t slot = 0; slot < slot_count; slot++) lengths[slot] = length_at(frame[slot], places, count);

    ky_enclave_reply reply;
    uint64_t entry = export >= KY_MAKE_REPORT ? KY_ENTER_ATTEST : KY_ENTER_CALL;
    __atomic_add_fetch(&self->running, 1, __ATOMIC_RELAXED);
    answer_from(enter(self, entry, export, frame, slot_count, lengths, &reply), &reply, answer);
    if (!__atomic_sub_fetch(&self->running, 1, __ATOMIC_RELAXED) && self->is_closed) finish_unloading(self);
}
