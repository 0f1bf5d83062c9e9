/* The agent's side of an enclave. */
#ifndef KY_SGX_HOST_H
#define KY_SGX_HOST_H

#include <pthread.h>
#include <sgx_urts.h>

#include "../agent/worker.h"
#include "../core/group.h"
#include "boundary.h"

typedef struct ky_enclave {
    sgx_enclave_id_t id;
    uint32_t number; /* of the module */
    int running, is_closed;
    uint64_t code_begin, code_end;
    uint32_t wakes; /* a futex */
    int worker_count;
    pthread_t workers[KY_MAX_THREADS];
    /* An enclave with thread-local variables lets each thread keep its slot, so only so many can call it. */
    int most_callers, caller_count;
    pid_t callers[KY_MAX_THREADS + 1];
    struct ky_enclave *next;
} ky_enclave;

/* The enclave that this thread entered last, and has not returned from. */
extern KY_HIDDEN _Thread_local ky_enclave *ky_entered;

/* crashes.c */

/* sgx_create_enclave, with the worker's reporting of faults kept working. */
KY_HIDDEN sgx_status_t ky_enclave_create(const char *path, int is_debug, sgx_enclave_id_t *id);
/* Ends the worker after an entry that the SDK could not complete. */
KY_HIDDEN _Noreturn void ky_enclave_crashed(sgx_status_t status);

#endif
