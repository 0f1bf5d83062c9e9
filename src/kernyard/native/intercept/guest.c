#define _GNU_SOURCE
#include "guest.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../core/group.h"
#include "../hosted/loader.h"

typedef struct loaded_image {
    ky_module module;
    pthread_once_t once;
    _Atomic int is_started;
    int has_failed;
    char message[KY_MESSAGE_SIZE];
    struct loaded_image *next;
    char path[];
} loaded_image;

static loaded_image *images;
static _Thread_local loaded_image *starting; /* pthread_once passes no argument */
static ky_group group;

void ky_platform_print(ky_module *from, const char *text, size_t size) {
    (void)from;
    fwrite(text, 1, size, stdout);
}

void ky_platform_import(ky_call *call, ky_module *from, uint32_t id, const ky_prototype *prototype, ky_slot *frame,
                        const ky_block *blocks) {
    (void)from, (void)id, (void)prototype, (void)frame, (void)blocks;
    ky_core_fail(call, "it called an import, but there is no Python here");
}

static int run(ky_module *module, uint32_t number, ky_slot *frame, char message[KY_MESSAGE_SIZE]) {
    ky_call call;
    if (!ky_core_run(module, number, frame, &call)) return 0;
    strcpy(message, call.message);
    return 1;
}

static int is_calling(void) { return ky_this_thread.call != NULL; }

static void forget_workers(void) {
    ky_core_after_fork();
    group = (ky_group){.threads = group.threads};
}

static void finish(int status, void *argument) {
    (void)status;
    loaded_image *image = argument;
    run(&image->module, KY_EXPORT_FINI, NULL, image->message);
}

static void start(void) {
    loaded_image *image = starting;
    pthread_atfork(NULL, NULL, forget_workers);
    image->has_failed = run(&image->module, KY_EXPORT_INIT, NULL, image->message);
    if (!image->has_failed) on_exit(finish, image);
    image->is_started = 1;
}

static loaded_image *find_or_add(const char *path) {
    loaded_image *first = __atomic_load_n(&images, __ATOMIC_ACQUIRE), *added = NULL;
    do {
        for (loaded_image *image = first; image; image = image->next)
            if (!strcmp(image->path, path)) return free(added), image;
        if (!added && !(added = calloc(1, sizeof *added + strlen(path) + 1))) return NULL;
        strcpy(added->path, path);
        added->module.group = &group;
        added->next = first;
    } while (!__atomic_compare_exchange_n(&images, &first, added, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE));
    return added;
}

/* It holds no lock while loading: another thread may be in a constructor, waiting for that lock. */
static ky_module *open_image(const char *path, int threads, char message[KY_MESSAGE_SIZE]) {
    loaded_image *image = find_or_add(path);
    if (!image) return strcpy(message, "there is no memory"), NULL;
    if (!image->is_started) {
        if (!ky_loader_open(&image->module, path, message, KY_MESSAGE_SIZE)) return NULL;
        group.threads = threads;
        starting = image;
        pthread_once(&image->once, start);
    }
    if (image->has_failed) return strcpy(message, image->message), NULL;
    return &image->module;
}

__attribute__((visibility("default"))) const ky_guest_functions ky_guest = {open_image, run, is_calling};
