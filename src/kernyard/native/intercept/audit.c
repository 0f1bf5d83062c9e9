/* Gets between a program and its functions.
 *
 * The dynamic loader shows an audit library each library after mapping it, and before anything has
 * been bound to it. Here its watched symbols are made to point at stubs. Every way of finding a
 * symbol reads that one table, so PLT and GOT entries, dlsym and RTLD_DEEPBIND all get the stub,
 * and other functions are not touched at all. patch.c deals with the calls that look no symbol up. */
#define _GNU_SOURCE
#include <locale.h>
#include <string.h>
#include <sys/mman.h>

#include "../hosted/dynamic.h"
#include "library.h"
#include "pending.h"

#define EXPORTED __attribute__((visibility("default")))

/* A library that is being loaded. */
typedef struct {
    const struct link_map *map;
    int is_for_replacement;
    ky_file file;
    ElfW(Sym) * symbols;
    size_t count;
    const char *strings, *patterns;
    const ky_plan *plan;
    int is_chosen, watches_all, is_layerless;
    ElfW(Sym) behind_main; /* see entry_behind_main; all zeros if there is none */
    ky_library *library;
} loading;

static size_t count_symbols(const struct link_map *map) {
    const uint32_t *table = dynamic_address(map, DT_HASH);
    if (table) return table[1];
    if (!(table = dynamic_address(map, DT_GNU_HASH))) return 0;
    uint32_t bucket_count = table[0], first = table[1], last = 0;
    const uint32_t *buckets = table + 4 + table[2] * (sizeof(ElfW(Addr)) / 4), *chains = buckets + bucket_count;
    for (uint32_t i = 0; i < bucket_count; i++)
        if (buckets[i] > last) last = buckets[i];
    if (last < first) return first;
    while (!(chains[last - first] & 1)) last++;
    return last + 1;
}

/* Which symbols to watch */

/* As captures/matcher.py has it for a stored launch. */
static int is_within(const loading *it) {
    uintptr_t soname = dynamic_value(it->map, DT_SONAME);
    const char *paths[] = {it->file.path, it->map->l_name, soname ? it->strings + soname : ""};
    for (const char *item = ky_run_setting("in"); item; item = ky_run_next_item(item))
        for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
            if (*paths[i] && ky_match_name(item, strchr(item, '/') ? paths[i] : ky_base_name(paths[i]))) return 1;
    return 0;
}

static int is_tvm_main(const char *name) { return !strcmp(name, KY_TVM_PREFIX "main"); }

static const ElfW(Sym) * meaning_of(const loading *it, const ElfW(Sym) * symbol) {
    return it->behind_main.st_name && is_tvm_main(it->strings + symbol->st_name) ? &it->behind_main : symbol;
}

/* To a module of one entry TVM adds a `main` that only calls it, and is then taken for that entry.
 * A `main` of the user's has error messages that quote it. */
static ElfW(Sym) entry_behind_main(loading *it) {
    ElfW(Sym) none = {0}, other = none;
    size_t entries = 0;
    for (const ElfW(Sym) *symbol = it->symbols; symbol < it->symbols + it->count; symbol++) {
        const char *name = it->strings + symbol->st_name;
        if (symbol->st_shndx == SHN_UNDEF || !ky_is_tvm_entry(name)) continue;
        entries++;
        if (!is_tvm_main(name)) other = *symbol;
    }
    if (entries != 2) return none;
    ky_file_map(&it->file);
    return !it->file.contents || memmem(it->file.contents, it->file.size, "main(", 5) ? none : other;
}

static int describe(const loading *it, const ElfW(Sym) * symbol, ky_site *site) {
    if (!ky_is_defined_function(symbol) || ELF64_ST_BIND(symbol->st_info) == STB_LOCAL) return 0;
    const char *name = it->strings + meaning_of(it, symbol)->st_name;
    const ky_planned *planned = ky_plan_find(it->plan, meaning_of(it, symbol)->st_value, name);
    if (planned) ky_site_describe_planned(site, it->plan, planned, name);
    else ky_site_describe(site, name, name);
    if (it->is_layerless && ky_layer_wants(name)) return site->kernel.runtime = NULL, site->has_asked = 0, 1;
    if (planned) return !planned->code_size;
    if (!it->is_chosen) return 0;
    if (ky_find_watched(&ky_tables, name) && site->built_in != KY_CBLAS_PART) return 1;
    /* Inline functions and the instances of templates are weak, and most are the standard library's. */
    int is_written = name[0] != '_' || (name[1] == 'Z' && ELF64_ST_BIND(symbol->st_info) == STB_GLOBAL);
    if (!it->patterns) return site->is_tvm || (it->watches_all && is_written);
    return ky_run_any_matches(it->patterns, name) ||
           (site->is_tvm && ky_run_any_matches(it->patterns, site->kernel.name));
}

/* Changing symbols */

static int protect_symbols(loading *it, const ky_file *file, int is_writable) {
    int protection = ky_file_protection(file, (uintptr_t)it->symbols - it->map->l_addr);
    return protection >= 0 &&
           ky_protect(it->symbols, it->count * sizeof *it->symbols, protection | (is_writable ? PROT_WRITE : 0));
}

static void find_wrappers(const loading *it) {
    for (const ElfW(Sym) *symbol = it->symbols; symbol < it->symbols + it->count; symbol++) {
        const char *name = it->strings + symbol->st_name;
        if (!ky_is_defined_function(symbol) || (!strstr(name, "cblas_") && !strstr(name, "sub_"))) continue;
        const ky_watched *watched = ky_find_watched(&ky_tables, name);
        if (watched && watched->built_in >= KY_CBLAS_ENTRY)
            ky_wrapper_add(it->library, it->map->l_addr + symbol->st_value, symbol->st_size);
    }
}

static int redirect(loading *it, size_t site_count) {
    ky_library *library = it->library;
    if (!protect_symbols(it, &library->file, 1)) return 0;
    uintptr_t base = it->map->l_addr;
    ky_site *site = library->sites;
    for (ElfW(Sym) *symbol = it->symbols; site < library->sites + site_count; symbol++) {
        if (!describe(it, symbol, site)) continue;
        int is_indirect = ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC;
        site->kernel.library = library->file.path;
        site->original = (ky_function)(base + meaning_of(it, symbol)->st_value);
        site->resolver = (ky_function (*)(void))(base + symbol->st_value);
        symbol->st_value = (uintptr_t)site->stub + (is_indirect ? KY_STUB_BYTES : 0) - base;
        site++;
    }
    return protect_symbols(it, &library->file, 0);
}

static void override(const loading *it, ElfW(Sym) * symbol, const ky_override *list) {
    const char *name = it->strings + symbol->st_name;
    uintptr_t base = it->map->l_addr, address = base + symbol->st_value;
    for (; list->name; list++) {
        if (*list->name != *name || strcmp(list->name, name)) continue;
        if (list->real) memcpy(list->real, &address, sizeof address);
        if (list->ours) symbol->st_value = (uintptr_t)list->ours - base;
    }
}

/* The program's own copy of `environ`, if it has one, comes before the C library's. */
static void stand_in_for_libc(loading *it) {
    enum { OLD_VERSION = 0x8000 };
    int is_libc = ky_starts_with(ky_base_name(it->map->l_name), "libc.so");
    const ElfW(Half) *versions = dynamic_address(it->map, DT_VERSYM);
    if (*it->map->l_name && !is_libc) return;
    if (is_libc) ky_file_map(&it->file);
    int can_change = is_libc && protect_symbols(it, &it->file, 1);
    for (size_t i = 0; i < it->count; i++) {
        ElfW(Sym) *symbol = &it->symbols[i];
        const char *name = it->strings + symbol->st_name;
        if (symbol->st_shndx == SHN_UNDEF) continue;
        int is_old = versions && versions[i] & OLD_VERSION && ky_starts_with(name, "posix_spawn"); /* it differs */
        if (!ky_program_environment && (!strcmp(name, "__environ") || !strcmp(name, "environ")))
            ky_program_environment = (char ***)(it->map->l_addr + symbol->st_value);
        if (!can_change || is_old) continue;
        override(it, symbol, ky_starters);
        override(it, symbol, ky_locators);
        if (ky_run.mode != KY_TRACE) override(it, symbol, ky_jumps);
        if (ky_run.mode != KY_SWAP) override(it, symbol, ky_loaders);
    }
    if (can_change) protect_symbols(it, &it->file, 0);
}

static void watch(loading *it) {
    const char *name = *it->map->l_name ? it->map->l_name : it->file.path, *path = it->file.path, *problem;
    int is_program = !*it->map->l_name, has_in = ky_run_setting("in") != NULL;
    int is_touched = !ky_run_matches("untouched", name), is_own = has_in || !ky_run_matches("installed", path);
    int is_chosen = is_touched && (!has_in || is_within(it));
    if (it->is_for_replacement && ky_run_matches("own", name)) return;
    if (is_touched || is_program) ky_run_note(is_program ? "program" : "library", "%s", path);
    if (is_chosen && is_own) ky_run_note(has_in ? "within" : "own", "%s", path);
    it->is_layerless = ky_is_layerless_loader(it->map, &it->file);
    if (!is_touched && !it->is_layerless) return;

    size_t plan_size = 0, site_count = 0;
    if (is_chosen && !ky_run_matches("libc", ky_base_name(name))) it->plan = ky_plan_for(&it->file, is_own, &plan_size);
    it->is_chosen = is_chosen && !is_program;
    it->patterns = ky_run_setting("kernel");
    it->watches_all = ky_run.mode == KY_TRACE && is_own;
    it->behind_main = entry_behind_main(it);
    for (size_t i = 0; i < it->count; i++) site_count += (size_t)describe(it, &it->symbols[i], &(ky_site){0});
    size_t patch_count = it->plan ? it->plan->patch_count : 0;
    if (!site_count && !it->plan && !*ky_run_setting("capture")) return; /* a capture may need it for another */

    if ((it->library = ky_library_take(it->map, &it->file, site_count + patch_count)))
        it->library->plan = it->plan, it->library->plan_size = plan_size;
    if (!site_count && !patch_count) return;
    if (it->library) find_wrappers(it);
    if (!it->library) problem = "there is no memory for stubs";
    else if (site_count && !redirect(it, site_count)) problem = "its symbols cannot be changed";
    else problem = patch_count ? ky_apply_patches(it->library, it->library->sites + site_count) : NULL;
    int is_symbolic = dynamic_value(it->map, DT_FLAGS) & DF_SYMBOLIC && !it->plan;
    if (problem) ky_run_note("error", "the functions of %s cannot be watched: %s", path, problem);
    else if (!it->is_layerless) ky_run_note(is_symbolic ? "symbolic" : "watched", "%s", path);
}

/* The dynamic loader's interface */

typedef struct {
    const struct link_map *map;
    Lmid_t space;
    int is_inside;
    ky_library *library;
} opening;

static void open_object(void *context, ky_registers *unused) {
    (void)unused;
    opening *object = context;
    loading it = {.map = object->map, .is_for_replacement = object->is_inside};
    it.symbols = dynamic_address(it.map, DT_SYMTAB);
    it.strings = dynamic_address(it.map, DT_STRTAB);
    it.count = it.symbols && it.strings ? count_symbols(it.map) : 0;
    uselocale(LC_GLOBAL_LOCALE); /* fnmatch needs this thread's tables of our libc */
    ky_file_locate(&it.file, it.map);
    if (object->space == LM_ID_BASE) stand_in_for_libc(&it);
    watch(&it);
    if (!(object->library = it.library)) ky_file_unmap(&it.file);
}

EXPORTED unsigned la_version(unsigned version) {
    if (ky_run_open() != KY_OFF) ky_aside_start(), ky_detours_start();
    return version < LAV_CURRENT ? version : LAV_CURRENT;
}

EXPORTED unsigned la_objopen(struct link_map *map, Lmid_t space, uintptr_t *cookie) {
    opening object = {map, space, ky_run.mode == KY_SWAP && ky_is_inside(), NULL};
    if (ky_run.mode != KY_OFF && map->l_ld) ky_aside(open_object, &object, &(ky_registers){0});
    *cookie = (uintptr_t)object.library;
    return 0;
}

EXPORTED void la_preinit(uintptr_t *cookie) {
    (void)cookie;
    if (ky_run.mode != KY_OFF) ky_detours_move_to_program();
}

EXPORTED unsigned la_objclose(uintptr_t *cookie) {
    ky_library_close(*cookie);
    return 0;
}
