/* Reports a fault in an enclave.
 *
 * Hardware tells its host only that there was one. In simulation a fault is a signal like any
 * other, but the code that raised it is unknown to the dynamic loader and to the unwinder. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>

#include "host.h"

void ky_enclave_crashed(sgx_status_t status) {
    ky_report report = {.ending = status == SGX_ERROR_STACK_OVERRUN ? KY_ENDED_BY_STACK : KY_ENDED_BY_SIGNAL,
                        .number = SIGSEGV};
    if (status != SGX_ERROR_STACK_OVERRUN) snprintf(report.detail, sizeof report.detail, "%u", (unsigned)status);
    ky_faults_end(report, NULL);
}

#if KY_SIMULATION

/* The frame of ky_enclave_enter is larger than this, so the search stays on the stack. */
enum { SEARCHED_WORDS = KY_MESSAGE_SIZE / sizeof(uintptr_t) };
enum { PAGE_BYTES = 4096 };

static const int fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP};
static struct sigaction outside_handler;

static void note_frame(ky_report *report, uintptr_t address) {
    if (address < ky_entered->code_begin || address >= ky_entered->code_end || report->frame_count == KY_REPORT_FRAMES)
        return;
    report->frames[report->frame_count].offset = address - ky_entered->code_begin;
    snprintf(report->frames[report->frame_count++].object, sizeof report->frames->object, "/modules/%u/module.so",
             ky_entered->number);
}

__attribute__((noinline)) static _Noreturn void report_fault(int number, const siginfo_t *info,
                                                             const ucontext_t *context) {
    uintptr_t address = number == SIGSEGV || number == SIGBUS ? (uintptr_t)info->si_addr : 0;
    uintptr_t stack = (uintptr_t)KY_SP(context);
    int is_stack = address + PAGE_BYTES >= stack && address < stack + PAGE_BYTES;
    ky_report report = {
        .ending = is_stack ? KY_ENDED_BY_STACK : KY_ENDED_BY_SIGNAL,
        .number = number,
        .code = info->si_code,
        .address = address,
    };
    note_frame(&report, (uintptr_t)KY_PC(context));
    /* For a fault in the C library, the nearest words that look like return addresses find the kernel. */
    const uintptr_t *words = (const uintptr_t *)stack;
    for (size_t i = 0; !is_stack && i < SEARCHED_WORDS; i++) note_frame(&report, words[i] - 1);
    ky_faults_end(report, NULL);
}

/* Simulation points the first word of the thread's control block at the enclave's thread data.
 * The third still points at the block itself, and thread-local variables need the two to agree. */
static void on_fault(int number, siginfo_t *info, void *context) {
    uintptr_t current, own;
    __asm__ volatile("mov %%fs:0, %0\n mov %%fs:16, %1\n mov %1, %%fs:0" : "=&r"(current), "=&r"(own) : : "memory");
    if (current != own) report_fault(number, info, context);
    outside_handler.sa_sigaction(number, info, context);
}

/* The SDK's own handlers would hide a fault's address and kind, as hardware does. */
sgx_status_t ky_enclave_create(const char *path, int is_debug, sgx_enclave_id_t *id) {
    stack_t stack;
    sigaltstack(NULL, &stack);
    if (!outside_handler.sa_sigaction) sigaction(SIGSEGV, NULL, &outside_handler);
    sgx_status_t status = sgx_create_enclave(path, is_debug, NULL, NULL, id, NULL);
    struct sigaction action = outside_handler;
    action.sa_sigaction = on_fault;
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) sigaction(fatal[i], &action, NULL);
    sigaltstack(&stack, NULL);
    return status;
}

#else

sgx_status_t ky_enclave_create(const char *path, int is_debug, sgx_enclave_id_t *id) {
    return sgx_create_enclave(path, is_debug, NULL, NULL, id, NULL);
}

#endif
