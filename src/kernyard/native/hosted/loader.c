#define _GNU_SOURCE
#include "loader.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "../build/print.h"
#include "relocations.h"

static const ky_services services = {
    ky_core_error,   ky_core_failed,    ky_core_parallel_for, ky_core_parallel,
    ky_core_barrier, ky_core_workspace, ky_core_import,       ky_platform_print,
};

void *ky_loader_open(ky_module *module, const char *path, char *error, size_t error_size) {
    void *image = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    ky_table *(*get_table)(void) = image ? (ky_table * (*)(void)) dlsym(image, "ky_get_table") : NULL;
    if (!get_table) {
        snprintf(error, error_size, "%s", dlerror());
        if (image) dlclose(image);
        return NULL;
    }
    const char *(*get_failure)(void) = (const char *(*)(void))dlsym(image, "ky_get_early_failure");
    if (get_failure && *get_failure()) {
        snprintf(error, error_size, "%s", get_failure());
        dlclose(image);
        return NULL;
    }
    ky_table *table = get_table();
    /* Looking up through the handle finds the image's own libraries before anything that
     * the process already has under the same name. */
    for (uint32_t i = 0; table->names && i < table->symbol_count; i++) {
        if (table->names[i] && !(table->symbols[i] = dlsym(image, table->names[i]))) {
            snprintf(error, error_size, "undefined symbol: %s", table->names[i]);
            dlclose(image);
            return NULL;
        }
    }
    module->table = table;
    table->module = module;
    table->services = &services;
    return image;
}

static uintptr_t choose_printer(const char *name, void *redirects) {
    for (const ky_redirect *redirect = redirects; redirect->name; redirect++)
        if (!strcmp(name, redirect->name)) return (uintptr_t)redirect->function;
    return 0;
}

void ky_loader_redirect_printing(void *image, const char *library_path) {
    const ky_redirect *(*get_redirects)(void) = (const ky_redirect *(*)(void))dlsym(image, "ky_get_redirects");
    void *handle = get_redirects ? dlopen(library_path, RTLD_NOW | RTLD_NOLOAD) : NULL;
    if (!handle) return;
    struct link_map *library;
    if (dlinfo(handle, RTLD_DI_LINKMAP, &library) == 0)
        ky_patch_library(library, choose_printer, (void *)get_redirects());
    dlclose(handle);
}
