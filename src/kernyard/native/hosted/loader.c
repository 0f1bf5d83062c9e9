#define _GNU_SOURCE
#include "loader.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../build/print.h"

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

#if UINTPTR_MAX > UINT32_MAX
typedef ElfW(Rela) relocation;
#define SYMBOL_OF ELF64_R_SYM
enum { RELOCATIONS = DT_RELA, RELOCATIONS_SIZE = DT_RELASZ };
#else
typedef ElfW(Rel) relocation;
#define SYMBOL_OF ELF32_R_SYM
enum { RELOCATIONS = DT_REL, RELOCATIONS_SIZE = DT_RELSZ };
#endif

typedef struct {
    const struct link_map *library;
    const ky_redirect *redirects;
    uintptr_t sealed_begin, sealed_end; /* the pages made read-only after relocation */
} patch;

static int find_sealed_pages(struct dl_phdr_info *info, size_t size, void *data) {
    (void)size;
    patch *job = data;
    if (info->dlpi_addr != job->library->l_addr) return 0;
    uintptr_t page_mask = -(uintptr_t)sysconf(_SC_PAGESIZE);
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        if (segment->p_type != PT_GNU_RELRO) continue;
        job->sealed_begin = (info->dlpi_addr + segment->p_vaddr) & page_mask;
        job->sealed_end = (info->dlpi_addr + segment->p_vaddr + segment->p_memsz) & page_mask;
    }
    return 1;
}

static uintptr_t dynamic_value(const struct link_map *library, int tag) {
    for (const ElfW(Dyn) *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

/* glibc relocates the addresses in the dynamic section, and musl does not. */
static const void *dynamic_address(const struct link_map *library, int tag) {
    uintptr_t value = dynamic_value(library, tag);
    return (const void *)(value < library->l_addr ? value + library->l_addr : value);
}

static void patch_relocations(const patch *job, int table_tag, int size_tag) {
    const struct link_map *library = job->library;
    const relocation *table = dynamic_address(library, table_tag);
    const ElfW(Sym) *symbols = dynamic_address(library, DT_SYMTAB);
    const char *strings = dynamic_address(library, DT_STRTAB);
    size_t count = dynamic_value(library, size_tag) / sizeof *table;
    for (size_t i = 0; i < count; i++) {
        const ElfW(Sym) *symbol = &symbols[SYMBOL_OF(table[i].r_info)];
        if (!symbol->st_name || symbol->st_shndx != SHN_UNDEF) continue;
        for (const ky_redirect *redirect = job->redirects; redirect->name; redirect++)
            if (!strcmp(strings + symbol->st_name, redirect->name))
                *(ky_function *)(library->l_addr + table[i].r_offset) = redirect->function;
    }
}

void ky_loader_redirect_printing(void *image, const char *library_path) {
    const ky_redirect *(*get_redirects)(void) = (const ky_redirect *(*)(void))dlsym(image, "ky_get_redirects");
    void *handle = get_redirects ? dlopen(library_path, RTLD_NOW | RTLD_NOLOAD) : NULL;
    if (!handle) return;
    struct link_map *library;
    if (dlinfo(handle, RTLD_DI_LINKMAP, &library) == 0) {
        patch job = {library, get_redirects(), 0, 0};
        dl_iterate_phdr(find_sealed_pages, &job);
        void *sealed = (void *)job.sealed_begin;
        size_t size = job.sealed_end - job.sealed_begin;
        if (!size || mprotect(sealed, size, PROT_READ | PROT_WRITE) == 0) {
            patch_relocations(&job, RELOCATIONS, RELOCATIONS_SIZE);
            patch_relocations(&job, DT_JMPREL, DT_PLTRELSZ);
            if (size) mprotect(sealed, size, PROT_READ);
        }
    }
    dlclose(handle);
}
