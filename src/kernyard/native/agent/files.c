/* The only files that a worker can open: its modules' libraries, libc's, and the CPU topology. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "supervisor.h"

static const char *const topology[] = {
    "/proc/cpuinfo",
    "/sys/devices/system/cpu/online",
    "/sys/devices/system/cpu/possible",
    "/sys/devices/system/cpu/present",
    "/sys/devices/system/cpu/cpu[0-9]*/topology/*",
    "/sys/devices/system/cpu/cpu[0-9]*/cache/index[0-9]/*",
    "/sys/devices/system/cpu/cpu[0-9]*/regs/identification/midr_el1",
    NULL,
};

/* They lie beside libc, and do not travel with a module. glibc opens libgcc_s by itself. */
static const char *const parts_of_libc[] = {
    "libm.so.6",    "libmvec.so.1",   "libpthread.so.0", "libdl.so.2", "librt.so.1",
    "libutil.so.1", "libresolv.so.2", "libgcc_s.so.1",   NULL,
};

static char *offered;
static size_t offered_size;

void ky_files_offer(const char *pairs, size_t size) {
    free(offered);
    offered = calloc(1, size + 2); /* whatever came, the last pair ends */
    offered_size = offered ? size : 0;
    if (offered) memcpy(offered, pairs, size);
}

static int matches(const char *const *patterns, const char *text) {
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, text, FNM_PATHNAME | FNM_PERIOD) == 0) return 1;
    return 0;
}

static int open_beside_libc(const char *name) {
    Dl_info libc;
    char path[PATH_MAX];
    if (!dladdr(dlsym(RTLD_NEXT, "fnmatch"), &libc) || !strrchr(libc.dli_fname, '/')) return -1;
    int length = (int)(strrchr(libc.dli_fname, '/') - libc.dli_fname);
    snprintf(path, sizeof path, "%.*s/%s", length, libc.dli_fname, name);
    return open(path, O_RDONLY);
}

/* A library is known by its name alone, in whichever directory the loader looks for it. */
int ky_files_open(const char *path) {
    if (matches(topology, path)) return open(path, O_RDONLY | O_NOFOLLOW);
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    for (const char *entry = offered; entry && entry < offered + offered_size;) {
        const char *real = entry + strlen(entry) + 1;
        if (!strcmp(entry, name)) return open(real, O_RDONLY);
        entry = real + strlen(real) + 1;
    }
    return matches(parts_of_libc, name) ? open_beside_libc(name) : -1;
}
