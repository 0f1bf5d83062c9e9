/* Modules and libraries, kept under their SHA-256. Several agents may share the directory:
 * a file appears by an atomic rename, and is verified each time that it is offered. */
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64 /* or a 32-bit readdir and stat fail on large file systems */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../hosted/linux.h"
#include "agent.h"

enum { DAY = 86400, KEPT_SECONDS = 14 * DAY };

static char piece[64 << 10];
/* Has the offered files under their names, as a loader that opens them itself needs. */
static char offered[NAME_MAX + 1];

int ky_store_digest(const char *path, char digest[KY_SHA256_HEX]) {
    struct stat status;
    int file = open(path, O_RDONLY | O_NONBLOCK), error = 0;
    if (file < 0) return errno;
    void *data =
        fstat(file, &status) ? MAP_FAILED : mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED) {
        error = errno;
    } else {
        ky_sha256(data, (size_t)status.st_size, digest);
        munmap(data, (size_t)status.st_size);
    }
    close(file);
    return error;
}

static int has_digest(const char *path, const char *wanted) {
    char digest[KY_SHA256_HEX];
    ky_wire_keep_up(ky_nanoseconds());
    return !ky_store_digest(path, digest) && !strcmp(digest, wanted);
}

/* Returns 0 or an errno, as all below do. */
static int write_piece(int file, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(file, piece + done, size - done);
        if (written < 0) return errno;
        done += (size_t)written;
    }
    return 0;
}

void ky_store_receive(const ky_packet *packet) {
    char digest[KY_SHA256_HEX], temporary[] = "part-XXXXXX";
    ky_wire_read(digest, sizeof digest);
    digest[sizeof digest - 1] = '\0';
    int file = mkstemp(temporary), error = file < 0 ? errno : 0;
    for (uint64_t left = packet->size - sizeof digest; left;) {
        size_t size = left < sizeof piece ? (size_t)left : sizeof piece;
        ky_wire_read(piece, size);
        if (!error) error = write_piece(file, size);
        left -= size;
    }
    if (file >= 0 && close(file) < 0 && !error) error = errno;
    if (!error && !has_digest(temporary, digest)) error = EBADMSG;
    if (!error && rename(temporary, digest) < 0) error = errno;
    if (error && file >= 0) unlink(temporary);
    ky_wire_begin(KY_REPLY, (uint64_t)error, 0, 0);
}

static int copy(const char *from, const char *to) {
    int source = open(from, O_RDONLY);
    int file = source < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_EXCL, 0600), error = file < 0 ? errno : 0;
    for (ssize_t size; !error && (size = read(source, piece, sizeof piece));)
        error = size < 0 ? errno : write_piece(file, (size_t)size);
    if (source >= 0) close(source);
    if (file >= 0) close(file);
    return error;
}

static void remove_directory(const char *path) {
    DIR *directory = opendir(path);
    if (!directory) return;
    for (struct dirent *entry; (entry = readdir(directory));) unlinkat(dirfd(directory), entry->d_name, 0);
    closedir(directory);
    rmdir(path);
}

void ky_store_withdraw(void) {
    memset(piece, 0, sizeof piece); /* the next worker would inherit it */
    if (*offered) remove_directory(offered);
    *offered = '\0';
}

static const char *next(const char *text) { return text + strlen(text) + 1; }

static int offer(const char *directory, const char *files, int needs_copy) {
    char *pairs, path[PATH_MAX], target[PATH_MAX];
    size_t size;
    if (mkdir(directory, 0700) < 0) return errno;
    snprintf(offered, sizeof offered, "%s", directory);
    FILE *list = open_memstream(&pairs, &size);
    if (!list) return errno;
    int error = 0;
    for (const char *name = files; *name && !error; name = next(next(name))) {
        snprintf(path, sizeof path, "%s/%s", directory, name);
        snprintf(target, sizeof target, "../%s", next(name));
        if (needs_copy && name == files) error = copy(next(name), path);
        else if (symlink(target, path) < 0) error = errno;
        fprintf(list, "%s%c%s%c", name, '\0', path, '\0');
    }
    fclose(list);
    ky_files_offer(pairs, size);
    free(pairs);
    return error;
}

void ky_store_offer(const ky_packet *packet) {
    char *directory = ky_wire_read_all(packet->size), *missing = calloc(1, (size_t)packet->size), *end = missing;
    if (!missing) ky_remote_exit();
    ky_store_withdraw();
    for (const char *name = next(directory); *name; name = next(next(name))) {
        const char *digest = next(name);
        if (has_digest(digest, digest)) utimensat(AT_FDCWD, digest, NULL, 0);
        else end = stpcpy(end, digest) + 1;
    }
    int error = end == missing ? offer(directory, next(directory), (int)packet->a) : 0;
    ky_wire_send(KY_REPLY, (uint64_t)error, 0, missing, (uint64_t)(end - missing));
    free(missing);
    free(directory);
}

/* Files that have long been unused, and what agents that were killed left behind. */
void ky_store_prune(void) {
    DIR *directory = opendir(".");
    if (!directory) return;
    for (struct dirent *entry; (entry = readdir(directory));) {
        const char *name = entry->d_name;
        int is_leftover = !strncmp(name, "part-", 5) || !strncmp(name, "load-", 5);
        int is_kept = !strncmp(name, "agent-", 6) || strspn(name, "0123456789abcdef") == KY_SHA256_HEX - 1;
        struct stat status;
        if (!(is_leftover || is_kept) || lstat(name, &status) < 0) continue;
        if (time(NULL) - status.st_mtime < (is_kept ? KEPT_SECONDS : DAY)) continue;
        if (S_ISDIR(status.st_mode)) remove_directory(name);
        else unlink(name);
    }
    closedir(directory);
}
