/* Stands in for the support of layers that an OpenCL loader lacks, as NVIDIA's does.
 *
 * The functions of such a loader that the layer has use for are watched, but not as kernels. The first call of
 * one starts the layer on top of the loader's own functions, and from then on they all lead to the layer's. */
#define _GNU_SOURCE
#include <string.h>

#include "library.h"
#include "opencl/loaders.h"

static int place_of(const char *symbol) {
    if (!strcmp(symbol, "clGetPlatformIDs")) return 0; /* with which the layer wakes a loader */
#define X(place, result, name, ...) \
    if (!strcmp(symbol, "cl" #name)) return place;
    KY_CL_FUNCTIONS(X)
#undef X
    return -1;
}

int ky_layer_wants(const char *symbol) { return place_of(symbol) >= 0; }

int ky_is_layerless_loader(const struct link_map *map, ky_file *file) {
    static const char variable[] = "OPENCL_LAYERS";
    if (!ky_run_setting(variable) || !ky_starts_with(ky_base_name(map->l_name), "libOpenCL")) return 0;
    ky_file_map(file);
    return file->contents && !memmem(file->contents, file->size, variable, sizeof variable);
}

/* Threads may do this at the same time, and then all write the same. */
void ky_start_layer(void *context, ky_registers *unused) {
    (void)unused;
    ky_library *loader = ((ky_site *)context)->library;
    void *below[KY_CL_TABLE_LENGTH] = {0}, *const *own = NULL;
    for (ky_site *site = loader->sites; site < loader->sites + loader->capacity; site++)
        if (!site->kernel.runtime) below[place_of(site->kernel.name)] = (void *)(uintptr_t)site->resolver;
    ky_cl_starter *start = (ky_cl_starter *)(uintptr_t)ky_load_symbol(ky_run_setting("OPENCL_LAYERS"), "ky_cl_start");
    if (!start || start(loader->map->l_ld, KY_CL_TABLE_LENGTH, below, &(cl_uint){0}, &own))
        ky_run_note("error", "launches through %s are not seen: it ignores OPENCL_LAYERS, and the layer did not load",
                    loader->file.path);
    for (ky_site *site = loader->sites; site < loader->sites + loader->capacity; site++) {
        if (site->kernel.runtime) continue;
        void *function = own ? own[place_of(site->kernel.name)] : NULL;
        if (function) site->original = (ky_function)(uintptr_t)function;
        __atomic_store_n(&site->has_asked, 1, __ATOMIC_RELEASE);
    }
}
