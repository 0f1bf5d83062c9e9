/* The libraries that the hooks keep track of: their files, their stubs, and their place in a capture. */
#define _GNU_SOURCE
#include "library.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../hosted/dynamic.h"

enum { MAX_NEEDED = 256 };

static ky_library *libraries; /* changed only under the dynamic loader's lock */

/* Files */

/* A program that was given to the loader as an argument is not the process's executable. */
void ky_file_locate(ky_file *file, const struct link_map *map) {
    const char *self = "/proc/self/", *path = map->l_name;
    if (!*path) path = getauxval(AT_BASE) ? "/proc/self/exe" : (const char *)getauxval(AT_EXECFN);
    file->contents = NULL;
    if (realpath(path, file->path)) return;
    if (ky_starts_with(path, self)) snprintf(file->path, PATH_MAX, "/proc/%d/%s", getpid(), path + strlen(self));
    else snprintf(file->path, PATH_MAX, "%s", path);
}

void ky_file_map(ky_file *file) {
    int descriptor = file->contents ? -1 : open(file->path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (descriptor >= 0 && fstat(descriptor, &status) == 0) {
        void *contents = mmap(NULL, file->size = (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        file->contents = contents == MAP_FAILED ? NULL : contents;
        file->inode = status.st_ino;
        file->changed = (uint64_t)status.st_mtim.tv_sec * 1000000000 + (uint64_t)status.st_mtim.tv_nsec;
    }
    if (descriptor >= 0) close(descriptor);
}

void ky_file_unmap(ky_file *file) {
    if (file->contents) munmap((void *)file->contents, file->size);
    file->contents = NULL;
}

void ky_file_describe(const ky_file *file, ky_text *to) {
    ky_text_format(to, ",\"inode\":%" PRIu64 ",\"changed\":%" PRIu64, file->inode, file->changed);
    ky_text_member(to, "path", file->path);
}

int ky_file_protection(const ky_file *file, uintptr_t address) {
    const ElfW(Ehdr) *header = (const void *)file->contents;
    for (size_t i = 0; header && i < header->e_phnum; i++) {
        const ElfW(Phdr) *segment = (const ElfW(Phdr) *)(const void *)(file->contents + header->e_phoff) + i;
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_memsz)
            return PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    }
    return -1;
}

int ky_protect(const void *start, size_t size, int protection) {
    uintptr_t page = (uintptr_t)start & -(uintptr_t)getpagesize();
    return mprotect((void *)page, (uintptr_t)start + size - page, protection) == 0;
}

/* Sites */

static int compare_watched(const void *name, const void *watched) {
    return strcmp(name, ((const ky_watched *)watched)->symbol);
}

const ky_watched *ky_find_watched(const ky_hook_tables *tables, const char *symbol) {
    size_t count = tables->watched_count;
    return count ? bsearch(symbol, tables->watched, count, sizeof(ky_watched), compare_watched) : NULL;
}

void ky_site_describe(ky_site *site, const char *symbol, const char *declared) {
    site->is_tvm = ky_is_tvm_entry(symbol);
    site->kernel = (ky_kernel){.runtime = site->is_tvm ? "tvm" : "c", .name = symbol};
    if (site->is_tvm) site->kernel.name += strlen(KY_TVM_PREFIX);
    const ky_watched *watched = site->is_tvm ? NULL : ky_find_watched(&ky_tables, declared);
    site->known = watched ? watched->known : NULL;
    site->sizes = watched ? watched->sizes : NULL;
    site->built_in = watched ? watched->built_in : KY_NOT_BUILT_IN;
    site->prototype = NULL;
    site->has_asked = site->known || !*declared;
    site->unexported_at = 0, site->is_patched = 0;
}

/* Stubs */

static ky_function resolve(ky_site *site) {
    site->original = site->resolver();
    return site->stub;
}

/* push site(%rip); jmp *entry(%rip) */
void ky_write_stub(unsigned char *code, ky_site *site) {
    memcpy(code, "\xff\x35\x0a\0\0\0\xff\x25\x0c\0\0\0", 12);
    memcpy(code + 16, (uintptr_t[]){(uintptr_t)site, (uintptr_t)ky_hook_entry}, 16);
}

/* mov site(%rip), %rdi; jmp *resolve(%rip) */
static void write_resolver(unsigned char *code, ky_site *site) {
    memcpy(code, "\x48\x8b\x3d\x09\0\0\0\xff\x25\x0b\0\0\0", 13);
    memcpy(code + 16, (uintptr_t[]){(uintptr_t)site, (uintptr_t)resolve}, 16);
}

static ky_library *make_library(size_t site_count) {
    size_t page = (size_t)getpagesize(), code_size = site_count * 2 * KY_STUB_BYTES;
    size_t data_size = (sizeof(ky_library) + site_count * sizeof(ky_site) + page - 1) / page * page;
    ky_library *library = mmap(NULL, data_size + code_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (library == MAP_FAILED) return NULL;
    unsigned char *stubs = (unsigned char *)library + data_size;
    library->capacity = site_count;
    for (size_t i = 0; i < site_count; i++) {
        unsigned char *stub = stubs + i * 2 * KY_STUB_BYTES;
        ky_write_stub(stub, &library->sites[i]);
        write_resolver(stub + KY_STUB_BYTES, &library->sites[i]);
        library->sites[i].stub = (ky_function)(uintptr_t)stub;
        library->sites[i].library = library;
    }
    if (site_count && mprotect(stubs, code_size, PROT_READ | PROT_EXEC)) return NULL;
    library->next = libraries;
    __atomic_store_n(&libraries, library, __ATOMIC_RELEASE);
    return library;
}

ky_library *ky_library_take(const struct link_map *map, const ky_file *file, size_t site_count) {
    ky_library *library = libraries;
    while (library && (library->map || library->capacity != site_count)) library = library->next;
    if (!library && !(library = make_library(site_count))) return NULL;
    ky_file_unmap(&library->file);
    if (library->plan) munmap((void *)library->plan, library->plan_size);
    if (library->moved) munmap(library->moved, library->moved_size);
    library->plan = NULL, library->moved = NULL, library->is_stored = library->has_looked = 0;
    library->file = *file;
    ky_file_map(&library->file);
    uintptr_t soname = dynamic_value(map, DT_SONAME);
    const char *name = soname ? (const char *)dynamic_address(map, DT_STRTAB) + soname : map->l_name;
    snprintf(library->name, sizeof library->name, "%.*s", NAME_MAX, ky_base_name(*name ? name : file->path));
    library->map = map;
    return library;
}

void ky_library_close(uintptr_t closed) {
    for (ky_library *library = libraries; library; library = library->next)
        if ((uintptr_t)library == closed) library->map = NULL, ky_wrappers_remove(library);
}

/* A library may ask where one of its own functions lies, to find its file. It then passes a stub. */

static int (*real_dladdr1)(const void *, Dl_info *, void **, int);

static const ky_site *site_of(const void *stub) {
    for (const ky_library *it = __atomic_load_n(&libraries, __ATOMIC_ACQUIRE); it; it = it->next) {
        size_t index = it->capacity ? ((uintptr_t)stub - (uintptr_t)it->sites->stub) / (2 * KY_STUB_BYTES) : 0;
        if (it->map && index < it->capacity) return &it->sites[index];
    }
    return NULL;
}

static int our_dladdr1(const void *address, Dl_info *found, void **extra, int flags) {
    const ky_site *site = site_of(address);
    int is_found = real_dladdr1(site ? (void *)(uintptr_t)site->resolver : address, found, extra, flags);
    if (is_found && site) {
        found->dli_sname = site->kernel.name - (site->is_tvm ? strlen(KY_TVM_PREFIX) : 0);
        found->dli_saddr = (void *)(uintptr_t)site->stub;
    }
    return is_found;
}

static int our_dladdr(const void *address, Dl_info *found) { return our_dladdr1(address, found, NULL, 0); }

const ky_override ky_locators[] = {
    {"dladdr1", (ky_function)our_dladdr1, &real_dladdr1},
    {"dladdr", (ky_function)our_dladdr, NULL},
    {0},
};

/* Storing code */

/* How glibc's link_map goes on. To ask the loader for these names instead would take its lock within a launch. */
typedef struct {
    struct link_map public;
    struct link_map *real;
    long namespace;
    const struct asked_name {
        const char *text;
        const struct asked_name *next;
    } *names;
} whole_map;

/* One file may be needed by several names, as OpenBLAS is by libblas.so.3 and liblapack.so.3. */
static int answers_to(const ky_library *library, const struct link_map *map, const char *name) {
    for (const struct asked_name *it = ((const whole_map *)map)->names; it; it = it->next)
        if (!strcmp(ky_base_name(it->text), name)) return 1;
    return !strcmp(library->name, name) || !strcmp(ky_base_name(map->l_name), name);
}

static ky_library *find_loaded(const char *name) {
    for (ky_library *library = __atomic_load_n(&libraries, __ATOMIC_ACQUIRE); library; library = library->next) {
        const struct link_map *map = library->map;
        if (map && answers_to(library, map, name)) return library;
    }
    return NULL;
}

static void record_one(ky_library *library, const char *name, const char *role, ky_record *record) {
    if (!__atomic_load_n(&library->is_stored, __ATOMIC_ACQUIRE)) {
        char hash[KY_SHA256_HEX];
        if (!library->file.contents) {
            ky_record_incomplete(record, "its library %s could not be read", name);
            return;
        }
        if (!ky_record_store(library->file.contents, library->file.size, hash)) {
            ky_record_discard(record);
            return;
        }
        memcpy(library->hash, hash, sizeof hash);
        __atomic_store_n(&library->is_stored, 1, __ATOMIC_RELEASE);
    }
    ky_record_file(record, name, role, library->hash);
}

/* Records a library and all that it needs, but for those that are `found` already under the same of their `names`.
 * Returns how many are now. */
static size_t add_with_needs(ky_library **found, const char **names, size_t count, ky_library *first, const char *role,
                             ky_record *record) {
    size_t i = count++;
    record_one(found[i] = first, names[i] = first->name, role, record);
    for (; i < count; i++) {
        const struct link_map *map = found[i]->map;
        for (const ElfW(Dyn) *entry = map ? map->l_ld : NULL; entry && entry->d_tag != DT_NULL; entry++) {
            if (entry->d_tag != DT_NEEDED) continue;
            const char *name = ky_base_name((const char *)dynamic_address(map, DT_STRTAB) + entry->d_un.d_val);
            ky_library *needed = ky_run_matches("libc", name) ? NULL : find_loaded(name);
            for (size_t j = 0; needed && j < count; j++)
                if (found[j] == needed && !strcmp(names[j], name)) needed = NULL;
            if (!needed || count == MAX_NEEDED) continue;
            record_one(found[count] = needed, names[count] = name, "needed", record);
            count++;
        }
    }
    return count;
}

void ky_site_record(const ky_site *site, ky_record *record) {
    ky_library *found[MAX_NEEDED];
    const char *names[MAX_NEEDED];
    if (ky_run_matches("libc", site->library->name)) {
        ky_text_key(&record->details, "no_code");
        ky_text_format(&record->details, "\"it is part of the C library\"");
        return;
    }
    if (site->unexported_at) {
        ky_text_key(&record->details, "address");
        ky_text_format(&record->details, "%" PRIu64, site->unexported_at);
    }
    ky_library *own = site->library;
    int has_looked = __atomic_load_n(&own->has_looked, __ATOMIC_ACQUIRE);
    size_t count = add_with_needs(found, names, 0, own, "main", record);
    for (size_t place = 0; place < KY_MAX_SUPPLIERS && count < MAX_NEEDED; place++) {
        if (!has_looked) own->suppliers[place] = ky_next_supplier(found, count, libraries);
        if (!own->suppliers[place]) break;
        count = add_with_needs(found, names, count, own->suppliers[place], "linked", record);
    }
    __atomic_store_n(&own->has_looked, 1, __ATOMIC_RELEASE);
}
