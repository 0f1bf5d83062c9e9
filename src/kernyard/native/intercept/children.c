/* Keeps the hooks in a child that is started with an environment of its own, as by `env -i`.
 *
 * The C library's functions that start a program are replaced by ones that put back what is missing
 * of the setting "inherited". They also report a program that the hooks will be unable to enter.
 * Those of the exec family may run in the child of a vfork, so they use no heap. */
#define _GNU_SOURCE
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "hook.h"

typedef char *const *strings;
typedef int spawner(pid_t *, const char *, const posix_spawn_file_actions_t *, const posix_spawnattr_t *, strings,
                    strings);

enum { MAX_INHERITED = 8, HOOKS_STACK_BYTES = 4096 };

char ***ky_program_environment;

static int (*real_execve)(const char *, strings, strings), (*real_execvpe)(const char *, strings, strings);
static int (*real_fexecve)(int, strings, strings), (*real_execveat)(int, const char *, strings, strings, int);
static spawner *real_posix_spawn, *real_posix_spawnp;
static int (*real_system)(const char *), (*real_putenv)(char *);
static FILE *(*real_popen)(const char *, const char *);
static int (*real_pthread_create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

static size_t count_of(strings list) {
    size_t count = 0;
    while (list && list[count]) count++;
    return count;
}

static int set_the_same(const char *a, const char *b) { return !strncmp(a, b, strcspn(a, "=") + 1); }

static const char *value_of(strings environment, const char *assignment) {
    for (; environment && *environment; environment++)
        if (set_the_same(assignment, *environment)) return strchr(*environment, '=') + 1;
    return NULL;
}

/* The loader heeds every LD_AUDIT of an environment, so ours can stand beside the program's. */
static int lacks(strings environment, const char *assignment) {
    const char *value = value_of(environment, assignment);
    return !value || (set_the_same("LD_AUDIT=", assignment) && !strstr(value, strchr(assignment, '=') + 1));
}

/* Why the kernel will set AT_SECURE for this file, on which the loader ignores LD_AUDIT; or NULL. */
static const char *change_of_rights(const char *path, const struct stat *file) {
    struct statvfs disk;
    int heeds_file = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) <= 0 && !statvfs(path, &disk) && !(disk.f_flag & ST_NOSUID);
    mode_t mode = heeds_file ? file->st_mode : 0;
    uid_t user = mode & S_ISUID ? file->st_uid : geteuid();
    gid_t group = mode & S_ISGID && mode & S_IXGRP ? file->st_gid : getegid();
    if (user != getuid() || group != getgid()) return mode & (S_ISUID | S_ISGID) ? "rights" : "inherited";
    return heeds_file && user && getxattr(path, "security.capability", NULL, 0) > 0 ? "rights" : NULL;
}

/* Why no loader that could take the hooks will run, or NULL. */
static const char *lack_of_loader(const char *path) {
    Elf64_Ehdr header;
    Elf64_Phdr segment = {0};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return NULL;
    int is_elf = pread(file, &header, sizeof header, 0) == sizeof header && !memcmp(header.e_ident, ELFMAG, SELFMAG);
    int is_ours = is_elf && header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_machine == EM_X86_64;
    for (size_t i = 0; is_ours && i < header.e_phnum && segment.p_type != PT_INTERP; i++)
        if (pread(file, &segment, sizeof segment, (off_t)(header.e_phoff + i * sizeof segment)) < 0) break;
    char loader[PATH_MAX] = "";
    if (segment.p_type == PT_INTERP && pread(file, loader, sizeof loader - 1, (off_t)segment.p_offset) > 0)
        is_ours = !strstr(loader, "ld-musl");
    close(file);
    return !is_elf ? NULL : !is_ours ? "foreign" : *loader ? NULL : "static";
}

/* access() leaves out the capabilities that a process which has changed its user loses by the exec. */
static int can_reach_hooks(void) {
    char path[PATH_MAX];
    for (const char *item = ky_run_setting("libraries"); item; item = ky_run_next_item(item))
        if (access(item, R_OK)) return 0;
    snprintf(path, sizeof path, "%s/ledger", ky_run.directory);
    return !access(path, R_OK | W_OK);
}

/* A program that is about to be started. */
typedef struct {
    const char *path;
    strings words;
    int searches;
    int is_refusing; /* its loader would complain of LD_AUDIT on stderr */
} child;

/* For intercept/unhooked.py. Returns whether the file can be started at all. */
static int report_if_unhooked(child *it, const char *path) {
    struct stat file;
    char real[PATH_MAX];
    if (stat(path, &file) || !S_ISREG(file.st_mode) || faccessat(AT_FDCWD, path, X_OK, AT_EACCESS)) return 0;
    const char *why = change_of_rights(path, &file);
    if (!why) why = can_reach_hooks() ? lack_of_loader(path) : "user";
    if (!why) return 1;
    it->is_refusing = !strcmp(why, "user") || !strcmp(why, "foreign");
    ky_text report = {0};
    ky_text_format(&report, "{\"kind\":\"unhooked\",\"why\":\"%s\",\"user\":%u", why, getuid());
    ky_text_member(&report, "path", path);
    ky_text_member(&report, "real", realpath(path, real) ? real : path);
    ky_text_format(&report, ",\"words\":[");
    for (size_t i = 0; !strcmp(why, "rights") && i < count_of(it->words); i++)
        ky_text_separate(&report), ky_text_quote(&report, it->words[i], strlen(it->words[i]));
    ky_text_append(&report, "]", 1);
    ky_run_send(&report);
    return 1;
}

/* Looks for the program as execvp does. */
static void report(void *context, ky_registers *unused) {
    (void)unused;
    child *it = context;
    if (!it->searches || strchr(it->path, '/')) {
        report_if_unhooked(it, it->path);
        return;
    }
    const char *folders = value_of(*ky_program_environment, "PATH=");
    char path[PATH_MAX];
    for (const char *at = folders ? folders : "/bin:/usr/bin";; at++) {
        int length = (int)strcspn(at, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, at, length ? "/" : "", it->path);
        if (report_if_unhooked(it, path) || !*(at += length)) return;
    }
}

/* kernyard's own programs get no hooks: they confine themselves, or the compiler. */
static strings completed(child it, strings given, char **room) {
    const char *own = ky_run_setting("own_programs");
    const char *inherited = strncmp(it.path, own, strlen(own)) ? ky_run_setting("inherited") : NULL;
    if (inherited) ky_aside(report, &it, &(ky_registers){0});
    if (it.is_refusing) inherited = NULL;
    size_t count = 0;
    for (const char *ours = inherited; ours && count < MAX_INHERITED; ours = ky_run_next_item(ours))
        if (lacks(given, ours)) room[count++] = (char *)ours;
    for (strings each = given; each && *each; each++)
        if (inherited || !set_the_same("LD_AUDIT=", *each)) room[count++] = *each;
    room[count] = NULL;
    return room;
}

#define ROOM_FOR(environment) char *room[count_of(environment) + MAX_INHERITED + 1]

static int our_execve(const char *path, strings words, strings environment) {
    ROOM_FOR(environment);
    return real_execve(path, words, completed((child){path, words, 0, 0}, environment, room));
}

static int our_execvpe(const char *path, strings words, strings environment) {
    ROOM_FOR(environment);
    return real_execvpe(path, words, completed((child){path, words, 1, 0}, environment, room));
}

static const char *path_at(int folder, const char *path, char whole[PATH_MAX]) {
    if (folder == AT_FDCWD || *path == '/') return path;
    snprintf(whole, PATH_MAX, "/proc/self/fd/%d%s%s", folder, *path ? "/" : "", path);
    return whole;
}

static int our_fexecve(int file, strings words, strings environment) {
    ROOM_FOR(environment);
    char whole[PATH_MAX];
    return real_fexecve(file, words, completed((child){path_at(file, "", whole), words, 0, 0}, environment, room));
}

static int our_execveat(int folder, const char *path, strings words, strings environment, int flags) {
    ROOM_FOR(environment);
    char whole[PATH_MAX];
    return real_execveat(folder, path, words,
                         completed((child){path_at(folder, path, whole), words, 0, 0}, environment, room), flags);
}

#define SPAWNER(name, searches)                                                                        \
    static int our_##name(pid_t *process, const char *path, const posix_spawn_file_actions_t *actions, \
                          const posix_spawnattr_t *attributes, strings words, strings environment) {   \
        ROOM_FOR(environment);                                                                         \
        return real_##name(process, path, actions, attributes, words,                                  \
                           completed((child){path, words, searches, 0}, environment, room));           \
    }
SPAWNER(posix_spawn, 0)
SPAWNER(posix_spawnp, 1)

static int our_execv(const char *path, strings words) { return our_execve(path, words, *ky_program_environment); }

static int our_execvp(const char *path, strings words) { return our_execvpe(path, words, *ky_program_environment); }

static void note_other_auditor(void *command, ky_registers *unused) {
    (void)unused;
    ky_run_note("error", "the program set its own LD_AUDIT for `%.80s`, so any launches of that were not seen",
                (const char *)command);
}

/* These start their shell within the C library, so only the process's own environment can be completed. */
static void before_shell(const char *command) {
    child it = {"/bin/sh", NULL, 0, 0};
    ky_aside(report, &it, &(ky_registers){0});
    for (const char *ours = ky_run_setting("inherited"); ours && !it.is_refusing; ours = ky_run_next_item(ours)) {
        const char *value = value_of(*ky_program_environment, ours);
        if (!value || !*value) real_putenv((char *)ours);
        else if (lacks(*ky_program_environment, ours))
            ky_aside(note_other_auditor, (void *)command, &(ky_registers){0});
    }
}

static int our_system(const char *command) {
    if (command) before_shell(command);
    return real_system(command);
}

static FILE *our_popen(const char *command, const char *mode) {
    before_shell(command);
    return real_popen(command, mode);
}

static int with_listed_words(int (*start)(const char *, strings, strings), const char *path, const char *first,
                             va_list rest, int has_environment) {
    size_t count = 0;
    va_list counting;
    va_copy(counting, rest);
    for (const char *word = first; word; word = va_arg(counting, const char *)) count++;
    va_end(counting);
    char *words[count + 1];
    words[0] = (char *)first;
    for (size_t i = 1; i <= count; i++) words[i] = va_arg(rest, char *);
    return start(path, words, has_environment ? va_arg(rest, strings) : *ky_program_environment);
}

#define LISTING(name, start, has_environment)                                      \
    static int our_##name(const char *path, const char *first, ...) {              \
        va_list rest;                                                              \
        va_start(rest, first);                                                     \
        int status = with_listed_words(start, path, first, rest, has_environment); \
        va_end(rest);                                                              \
        return status;                                                             \
    }
LISTING(execl, our_execve, 0)
LISTING(execle, our_execve, 1)
LISTING(execlp, our_execvpe, 0)

/* Under auditing a thread's static storage is larger, and comes out of its stack. So it gets as much more. */
static int our_pthread_create(pthread_t *thread, const pthread_attr_t *given, void *(*start)(void *), void *argument) {
    void *bottom;
    size_t size;
    if (!given || pthread_attr_getstack(given, &bottom, &size) || !size || (uintptr_t)bottom + size)
        return real_pthread_create(thread, given, start, argument); /* its stack is the usual one, or the program's */
    pthread_attr_t larger = *given;
    pthread_attr_setstacksize(&larger, size + ky_run_number("static_tls") + HOOKS_STACK_BYTES);
    return real_pthread_create(thread, &larger, start, argument);
}

const ky_override ky_starters[] = {
    {"execve", (ky_function)our_execve, &real_execve},
    {"execvpe", (ky_function)our_execvpe, &real_execvpe},
    {"fexecve", (ky_function)our_fexecve, &real_fexecve},
    {"execveat", (ky_function)our_execveat, &real_execveat},
    {"posix_spawn", (ky_function)our_posix_spawn, &real_posix_spawn},
    {"posix_spawnp", (ky_function)our_posix_spawnp, &real_posix_spawnp},
    {"pthread_create", (ky_function)our_pthread_create, &real_pthread_create},
    {"system", (ky_function)our_system, &real_system},
    {"popen", (ky_function)our_popen, &real_popen},
    {"putenv", NULL, &real_putenv},
    {"execv", (ky_function)our_execv, NULL},
    {"execvp", (ky_function)our_execvp, NULL},
    {"execl", (ky_function)our_execl, NULL},
    {"execle", (ky_function)our_execle, NULL},
    {"execlp", (ky_function)our_execlp, NULL},
    {0},
};
