#define _GNU_SOURCE
#include "guest.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../core/group.h"
#include "../hosted/loader.h"

__attribute__((visibility("default"))) ky_guest_open_function ky_guest_open;
__attribute__((visibility("default"))) ky_guest_run_function ky_guest_run;
__attribute__((visibility("default"))) ky_guest_is_calling_function ky_guest_is_calling;

static ky_module module;
static ky_group group;
static char init_message[KY_MESSAGE_SIZE];
static int has_init_failed;

void ky_platform_print(ky_module *from, const char *text, size_t size) {
    (void)from;
    fwrite(text, 1, size, stdout);
}

void ky_platform_import(ky_call *call, ky_module *from, uint32_t id, const ky_prototype *prototype, ky_slot *frame,
                        const ky_block *blocks) {
    (void)from, (void)id, (void)prototype, (void)frame, (void)blocks;
    ky_core_fail(call, "it called an import, but there is no Python here");
}

int ky_guest_run(uint32_t number, ky_slot *frame, char message[KY_MESSAGE_SIZE]) {
    ky_call call;
    if (!ky_core_run(&module, number, frame, &call)) return 0;
    strcpy(message, call.message);
    return 1;
}

int ky_guest_is_calling(void) { return ky_this_thread.call != NULL; }

static void forget_workers(void) {
    ky_core_after_fork();
    group = (ky_group){.threads = group.threads};
}

static void finish(void) { ky_guest_run(KY_EXPORT_FINI, NULL, init_message); }

static void start(void) {
    pthread_atfork(NULL, NULL, forget_workers);
    has_init_failed = ky_guest_run(KY_EXPORT_INIT, NULL, init_message);
    if (!has_init_failed) atexit(finish);
}

/* It holds no lock while loading: another thread may be in a constructor, waiting for that lock. */
int ky_guest_open(const char *path, int threads, char message[KY_MESSAGE_SIZE]) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!ky_loader_open(&module, path, message, KY_MESSAGE_SIZE)) return 1;
    group.threads = threads;
    module.group = &group;
    pthread_once(&once, start);
    strcpy(message, init_message);
    return has_init_failed;
}
