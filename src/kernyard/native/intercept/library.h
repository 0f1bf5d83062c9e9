/* A loaded library, or the program itself: what the files that put the hooks into it share. */
#ifndef KY_LIBRARY_H
#define KY_LIBRARY_H

#include <limits.h>
#include <link.h>

#include "hook.h"

enum { KY_STUB_BYTES = 32, KY_MAX_SUPPLIERS = 16 };

typedef struct ky_file {
    const char *contents; /* mapped at once, since a program may delete what it has loaded; or NULL */
    size_t size;
    uint64_t inode, changed;
    char path[PATH_MAX]; /* the real one */
} ky_file;

/* What the command has decided about one function of a file. intercept/plans.py writes these. */
typedef struct ky_planned {
    uint64_t address;
    uint32_t symbol, declared, library; /* texts; see ky_site_describe and ky_kernel */
    uint32_t code, code_size;           /* its first instructions, moved; none if only its symbol is to be redirected */
    uint32_t fixups, fixup_count;       /* 32-bit places in that code */
    uint32_t size;                      /* of the whole function, if it is patched */
    uint32_t sizes;                     /* 0, or a list of ky_size that its debug information gave */
    uint8_t is_exported, covered[5];
} ky_planned;

/* Its offsets count from its own start. */
typedef struct ky_plan {
    uint64_t count, patch_count;
    ky_planned each[]; /* by address */
} ky_plan;

struct ky_library {
    ky_library *next;
    const struct link_map *map; /* NULL once it is unloaded; the next library may then take its place */
    ky_file file;
    int is_stored, has_looked;
    ky_library *suppliers[KY_MAX_SUPPLIERS]; /* up to a NULL, once it has looked for them */
    char hash[KY_SHA256_HEX], name[NAME_MAX + 1];
    const ky_plan *plan;
    unsigned char *moved; /* the stubs and moved instructions of its patches */
    size_t plan_size, moved_size, capacity;
    ky_site sites[];
};

static inline const char *ky_base_name(const char *path) {
    const char *slash = __builtin_strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static inline int ky_starts_with(const char *text, const char *prefix) {
    return !__builtin_strncmp(text, prefix, __builtin_strlen(prefix));
}

static inline int ky_is_defined_function(const ElfW(Sym) * symbol) {
    int type = ELF64_ST_TYPE(symbol->st_info);
    return symbol->st_shndx != SHN_UNDEF && symbol->st_shndx < SHN_LORESERVE &&
           (type == STT_FUNC || type == STT_GNU_IFUNC);
}

/* library.c */
KY_HIDDEN void ky_file_locate(ky_file *file, const struct link_map *map);
/* Both may be repeated. */
KY_HIDDEN void ky_file_map(ky_file *file);
KY_HIDDEN void ky_file_unmap(ky_file *file);
/* Adds the members that tell the command which file it is to a JSON object. */
KY_HIDDEN void ky_file_describe(const ky_file *file, ky_text *to);
/* That of the segment which an address of the file lies in, or -1. */
KY_HIDDEN int ky_file_protection(const ky_file *file, uintptr_t address);
KY_HIDDEN int ky_protect(const void *start, size_t size, int protection);
/* With the stub of each site written. It takes the file over. NULL if there is no memory. */
KY_HIDDEN ky_library *ky_library_take(const struct link_map *map, const ky_file *file, size_t site_count);
KY_HIDDEN void ky_library_close(uintptr_t library);
KY_HIDDEN void ky_write_stub(unsigned char *code, ky_site *site);
/* Gives a site all that follows from its symbol, and from the one under which ky_tables may have it.
 * If that is empty, its launches are only counted. */
KY_HIDDEN void ky_site_describe(ky_site *site, const char *symbol, const char *declared);

/* suppliers.c. One of the `loaded` libraries that defines what the `found` ones lack, or NULL. */
KY_HIDDEN ky_library *ky_next_supplier(ky_library *const *found, size_t count, ky_library *loaded);

/* patch.c. Asks the command, if the file has a function that needs that. NULL if there is no plan. */
KY_HIDDEN const ky_plan *ky_plan_for(ky_file *file, int is_own, size_t *size);
/* The patch at that address; or else what is planned for that symbol; or NULL. */
KY_HIDDEN const ky_planned *ky_plan_find(const ky_plan *plan, uintptr_t address, const char *symbol);
/* With one of the sites for each patch. Returns NULL, or else why it failed. */
KY_HIDDEN const char *ky_apply_patches(ky_library *library, ky_site *sites);

static inline const char *ky_plan_text(const ky_plan *plan, uint32_t offset) { return (const char *)plan + offset; }

static inline void ky_site_describe_planned(ky_site *site, const ky_plan *plan, const ky_planned *planned,
                                            const char *symbol) {
    ky_site_describe(site, symbol, ky_plan_text(plan, planned->declared));
    if (planned->sizes) site->sizes = (const void *)ky_plan_text(plan, planned->sizes);
}

/* layerless.c */
KY_HIDDEN int ky_is_layerless_loader(const struct link_map *map, ky_file *file);
/* Whether the OpenCL layer wants to see this function of such a loader. */
KY_HIDDEN int ky_layer_wants(const char *symbol);

#endif
