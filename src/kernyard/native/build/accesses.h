/* Turns a compiler's system calls into records of the paths that it uses.
 *
 * A record is three strings, each ended by a NUL: its kind with what stat said just before the call,
 * the path as the compiler spelt it, and the real path. The last is empty where there is no such file. */
#ifndef KY_ACCESSES_H
#define KY_ACCESSES_H

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

enum { READS = 'r', WRITES = 'w', RUNS = 'x', TESTS = 't', FOLLOWS = 'l', CONNECTS = 'c', RENAMES = 'm' };
enum { UNDER_LANDLOCK = '#', COMPLETE = '.' };
enum { MOST_RECORDS = 200000, PAGE = 4096 };
enum { OPENAT2 = 437, FACCESSAT2 = 439 }; /* on every architecture, but not in every libc's headers */

/* If `is_at`, the path is the second argument and a folder the first. `flags` numbers an argument, or is 0. */
static const struct call {
    int number, kind, is_at, flags;
} calls[] = {
#ifdef SYS_open
    {SYS_open, READS, 0, 1},       {SYS_creat, WRITES, 0, 0},       {SYS_stat, TESTS, 0, 0},
    {SYS_lstat, TESTS, 0, 0},      {SYS_access, TESTS, 0, 0},       {SYS_readlink, FOLLOWS, 0, 0},
    {SYS_rename, RENAMES, 0, 0},
#endif
#ifdef SYS_newfstatat
    {SYS_newfstatat, TESTS, 1, 3},
#endif
#ifdef SYS_statx
    {SYS_statx, TESTS, 1, 2},
#endif
#ifdef SYS_renameat
    {SYS_renameat, RENAMES, 1, 0},
#endif
    {SYS_openat, READS, 1, 2},     {OPENAT2, READS, 1, 0},          {SYS_faccessat, TESTS, 1, 0},
    {FACCESSAT2, TESTS, 1, 0},     {SYS_readlinkat, FOLLOWS, 1, 0}, {SYS_execve, RUNS, 0, 0},
    {SYS_execveat, RUNS, 1, 0},    {SYS_connect, CONNECTS, 0, 0},   {SYS_renameat2, RENAMES, 1, 4},
};
enum { CALLS = sizeof calls / sizeof *calls };

static FILE *log_file;
static long records, reads;
static int is_lost;           /* something was used that the log does not show */
static char **renaming_rules; /* set under the first version of Landlock */

static void mark(int kind) {
    fprintf(log_file, "%c%c%c%c", kind, 0, 0, 0);
    fflush(log_file);
}

static const struct call *find_call(long number) {
    for (int i = 0; i < CALLS; i++)
        if (calls[i].number == number) return &calls[i];
    return NULL;
}

/* Up to PATH_MAX bytes, of which those past the end of the mapping stay zero. */
static int fetch(pid_t process, uint64_t address, char text[PATH_MAX + 1]) {
    size_t first = PAGE - address % PAGE;
    struct iovec here = {memset(text, 0, PATH_MAX + 1), PATH_MAX};
    struct iovec there[] = {{(void *)(uintptr_t)address, first},
                            {(void *)(uintptr_t)(address + first), PATH_MAX - first}};
    if (process_vm_readv(process, &here, 1, there, 2, 0) > 0) return 1;
    is_lost |= errno != EFAULT && errno != ESRCH;
    return 0;
}

static int read_link(const char *link, char target[PATH_MAX]) {
    ssize_t length = readlink(link, target, PATH_MAX - 1);
    target[length < 0 ? 0 : length] = 0;
    return length > 0;
}

/* What the process means by a name, as a path that means the same here. */
static int resolve(pid_t process, int folder, const char *name, char path[2 * PATH_MAX + 32]) {
    char link[64];
    if (!strncmp(name, "/proc/self/", 11)) return sprintf(path, "/proc/%d/%s", process, name + 11);
    if (*name == '/') return sprintf(path, "%s", name);
    sprintf(link, folder == AT_FDCWD ? "/proc/%d/cwd" : "/proc/%d/fd/%d", process, folder);
    if (read_link(link, path)) return sprintf(path + strlen(path), "/%s", name);
    is_lost = 1;
    return 0;
}

/* Gives a descriptor, or -1 and an empty path. */
static int locate(const char *path, char real[PATH_MAX]) {
    char link[64];
    int descriptor = open(path, O_PATH | O_CLOEXEC);
    *real = 0;
    sprintf(link, "/proc/self/fd/%d", descriptor);
    if (descriptor >= 0 && !read_link(link, real)) is_lost = 1;
    return descriptor;
}

static long long nanoseconds(struct timespec time) { return time.tv_sec * 1000000000LL + time.tv_nsec; }

static void note(pid_t process, const struct call *call, const uint64_t *arguments) {
    char fetched[PATH_MAX + 1], path[2 * PATH_MAX + 32], real[PATH_MAX], *name = fetched;
    int kind = call->kind, folder = call->is_at ? (int)arguments[0] : AT_FDCWD;
    if (!fetch(process, arguments[call->is_at || kind == CONNECTS], fetched)) return;
    if (kind == CONNECTS) { /* a server may do the compiling */
        name += offsetof(struct sockaddr_un, sun_path);
        sa_family_t family;
        memcpy(&family, fetched, sizeof family);
        if (family != AF_UNIX || !*name) is_lost = 1;
        if (family != AF_UNIX) return;
    }
    if (!*name || !resolve(process, folder, name, path)) return;
    if (kind == FOLLOWS && !read_link(path, real)) return;
    if (kind == READS && call->flags && arguments[call->flags] & (O_ACCMODE | O_CREAT)) kind = WRITES;
    if (++records > MOST_RECORDS) {
        is_lost = 1;
        return;
    }
    reads += kind == READS;
    struct stat status = {0};
    int descriptor = locate(path, real);
    if (descriptor >= 0) {
        fstat(descriptor, &status);
        close(descriptor);
    }
    fprintf(log_file, "%c %d %u %lld %lld %lld %llu%c%s%c%s%c", kind, *name != '/' && folder == AT_FDCWD,
            (unsigned)status.st_mode, (long long)status.st_size, nanoseconds(status.st_mtim),
            nanoseconds(status.st_ctim), (unsigned long long)status.st_ino, 0, path, 0, real, 0);
}

/* The folder of a name, if the rules let the process write there; else -1. `name` becomes the rest. */
static int writable_folder(pid_t process, int folder, uint64_t address, char name[PATH_MAX + 1]) {
    char path[2 * PATH_MAX + 32], real[PATH_MAX];
    if (!fetch(process, address, name) || !resolve(process, folder, name, path)) return -1;
    char *slash = strrchr(path, '/');
    if (!slash) return -1;
    *slash = 0;
    snprintf(name, PATH_MAX + 1, "%s", slash + 1);
    int descriptor = locate(path, real);
    for (char **rule = renaming_rules; descriptor >= 0 && *rule; rule++) {
        size_t length = strlen(*rule + 2);
        if (**rule == 'w' && !strncmp(real, *rule + 2, length) && (!real[length] || real[length] == '/'))
            return descriptor;
    }
    close(descriptor);
    return -1;
}

/* Landlock's first version lets nothing move to another folder, and the bundled compiler needs that.
 * So it is done from outside, between places that may be written. Returns errno, 0, or -1 for other places. */
static int rename_for(pid_t process, const struct call *call, const uint64_t *arguments) {
    char names[2][PATH_MAX + 1];
    int folders[2], error = -1;
    for (int i = 0; i < 2; i++)
        folders[i] = call->is_at ? writable_folder(process, (int)arguments[2 * i], arguments[2 * i + 1], names[i])
                                 : writable_folder(process, AT_FDCWD, arguments[i], names[i]);
    long flags = call->flags ? (long)arguments[call->flags] : 0;
    if (folders[0] >= 0 && folders[1] >= 0)
        error = syscall(SYS_renameat2, folders[0], names[0], folders[1], names[1], flags) ? errno : 0;
    close(folders[0]);
    close(folders[1]);
    return error;
}

#endif
