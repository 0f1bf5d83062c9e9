/* Makes an image's libraries come before all that the process has loaded, the C library included.
 *
 * The dynamic loader looks in the process first. RTLD_DEEPBIND would change that for every symbol,
 * also for those that a program replaces, such as malloc and environ. So only the names that the
 * image's libraries define are bound again, before the image's own constructors run. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "../hosted/relocations.h"

#define HIDDEN __attribute__((visibility("hidden")))

extern HIDDEN const char *const ky_library_symbols[]; /* sorted */
extern HIDDEN const size_t ky_library_symbol_count;

typedef struct {
    void *process, *library;
} scopes;

static int compare(const void *name, const void *entry) { return strcmp(name, *(const char *const *)entry); }

static uintptr_t choose(const char *name, void *context) {
    const scopes *scope = context;
    if (!bsearch(name, ky_library_symbols, ky_library_symbol_count, sizeof *ky_library_symbols, compare)) return 0;
    void *rival = dlsym(scope->process, name), *own = rival ? dlsym(scope->library, name) : NULL;
    return own == rival ? 0 : (uintptr_t)own;
}

/* Each library gets what it needs itself, since it may outlive the image. */
static struct link_map *rebind(const char *name, void *process, const char *folder, size_t folder_length) {
    scopes scope = {process, dlopen(name, RTLD_NOW | RTLD_NOLOAD)};
    struct link_map *library = NULL;
    if (!scope.library) return NULL;
    if (dlinfo(scope.library, RTLD_DI_LINKMAP, &library) == 0 && !strncmp(library->l_name, folder, folder_length))
        ky_patch_library(library, choose, &scope);
    dlclose(scope.library);
    return library;
}

__attribute__((constructor(101))) static void rebind_image(void) {
    Dl_info self;
    void *process = dlopen(NULL, RTLD_NOW);
    const char *slash = dladdr((void *)rebind_image, &self) ? strrchr(self.dli_fname, '/') : NULL;
    size_t length = slash ? (size_t)(slash + 1 - self.dli_fname) : 0;
    const struct link_map *image = slash ? rebind(self.dli_fname, process, self.dli_fname, length) : NULL;
    if (image) {
        const char *strings = dynamic_address(image, DT_STRTAB);
        for (const ElfW(Dyn) *entry = image->l_ld; entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag == DT_NEEDED) rebind(strings + entry->d_un.d_val, process, self.dli_fname, length);
    }
    dlerror(); /* a name that the process lacks is no error */
}
