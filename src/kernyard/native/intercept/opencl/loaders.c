#define _GNU_SOURCE
#include "loaders.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "../../captures/text.h"
#include "../run.h"
#include "map.h"

static ky_map started; /* by the address of the library's name, which lasts as it does */

void ky_cl_note_loader(const void *code) {
    Dl_info found;
    if (!dladdr(code, &found)) return;
    dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    ky_map_add(&started, found.dli_fname, &started);
}

static int list_if_unstarted(struct dl_phdr_info *library, size_t size, void *paths) {
    (void)size;
    const char *path = library->dlpi_name, *slash = strrchr(path, '/');
    if (slash && !strncmp(slash, "/libOpenCL", 10) && !ky_map_find(&started, path))
        ky_text_append(paths, path, strlen(path) + 1);
    return 0;
}

static void for_each_unstarted(void (*visit)(const char *path)) {
    ky_text paths = {0};
    dl_iterate_phdr(list_if_unstarted, &paths);
    for (size_t at = 0; at < paths.size; at += strlen(paths.data + at) + 1) visit(paths.data + at);
    ky_text_free(&paths);
}

static void wake(const char *path) {
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return;
    cl_int (*get_platforms)(cl_uint, cl_platform_id *, cl_uint *) = dlsym(library, "clGetPlatformIDs");
    cl_uint count;
    if (get_platforms) get_platforms(0, NULL, &count);
    dlclose(library);
}

void ky_cl_wake_loaders(void) { for_each_unstarted(wake); }

static void warn(const char *path) {
    ky_run_note("notice",
                "launches through %s were not seen: it was loaded after the last OpenCL queue was made, or "
                "has no support for layers",
                path);
}

static __attribute__((destructor)) void warn_of_bypasses(void) {
    if (ky_run.mode != KY_OFF) for_each_unstarted(warn);
}
