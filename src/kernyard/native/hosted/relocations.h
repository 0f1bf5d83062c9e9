/* Points the references of a loaded library at other definitions than the dynamic loader chose. */
#ifndef KY_RELOCATIONS_H
#define KY_RELOCATIONS_H

#include <link.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dynamic.h"

/* The new address of a symbol, or 0 to leave it. */
typedef uintptr_t (*ky_chooser)(const char *name, void *context);

#if UINTPTR_MAX > UINT32_MAX
typedef ElfW(Rela) relocation;
#define SYMBOL_OF ELF64_R_SYM
#define ADDEND_OF(entry) (entry).r_addend
enum { RELOCATIONS = DT_RELA, RELOCATIONS_SIZE = DT_RELASZ };
#else
typedef ElfW(Rel) relocation;
#define SYMBOL_OF ELF32_R_SYM
#define ADDEND_OF(entry) 0
enum { RELOCATIONS = DT_REL, RELOCATIONS_SIZE = DT_RELSZ };
#endif

typedef struct {
    const struct link_map *library;
    ky_chooser choose;
    void *context;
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

static void patch_relocations(const patch *job, int table_tag, int size_tag) {
    const struct link_map *library = job->library;
    const relocation *table = dynamic_address(library, table_tag);
    const ElfW(Sym) *symbols = dynamic_address(library, DT_SYMTAB);
    const char *strings = dynamic_address(library, DT_STRTAB);
    size_t count = dynamic_value(library, size_tag) / sizeof *table;
    for (size_t i = 0; i < count; i++) {
        const ElfW(Sym) *symbol = &symbols[SYMBOL_OF(table[i].r_info)];
        if (!symbol->st_name || symbol->st_shndx != SHN_UNDEF || ELF32_ST_TYPE(symbol->st_info) == STT_TLS) continue;
        uintptr_t address = job->choose(strings + symbol->st_name, job->context);
        if (address) *(uintptr_t *)(library->l_addr + table[i].r_offset) = address + ADDEND_OF(table[i]);
    }
}

static void ky_patch_library(const struct link_map *library, ky_chooser choose, void *context) {
    patch job = {library, choose, context, 0, 0};
    dl_iterate_phdr(find_sealed_pages, &job);
    void *sealed = (void *)job.sealed_begin;
    size_t size = job.sealed_end - job.sealed_begin;
    if (size && mprotect(sealed, size, PROT_READ | PROT_WRITE) != 0) return;
    patch_relocations(&job, RELOCATIONS, RELOCATIONS_SIZE);
    patch_relocations(&job, DT_JMPREL, DT_PLTRELSZ);
    if (size) mprotect(sealed, size, PROT_READ);
}

#endif
