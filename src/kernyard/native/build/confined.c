/* confined SECONDS BYTES FILE_BYTES [r:PATH | w:PATH]... -- COMMAND...
 *
 * Runs a compiler with limits on time, memory and the size of files. It can read and run what is
 * at or below each r:PATH, do anything at or below each w:PATH, and open nothing else. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/time.h>

#include "../agent/restrict.h"

enum { CANNOT_CONFINE = 125, CANNOT_RUN = 127 }; /* check/confine.py holds the first too */
enum { EXECUTE = 1 << 0, WRITE_FILE = 1 << 1, READ_FILE = 1 << 2, READ_DIRECTORY = 1 << 3, TRUNCATE = 1 << 14 };
enum { RULE_PATH_BENEATH = 1 };

/* A path that cannot be opened stays out of reach. */
static void allow(ky_ruleset ruleset, const char *path, int is_writable) {
    struct __attribute__((packed)) {
        uint64_t rights;
        int32_t descriptor;
    } rule = {is_writable ? ruleset.file_rights : EXECUTE | READ_FILE | READ_DIRECTORY, open(path, O_PATH)};
    struct stat status;
    if (rule.descriptor < 0) return;
    if (fstat(rule.descriptor, &status) || !S_ISDIR(status.st_mode))
        rule.rights &= EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE;
    syscall(KY_LANDLOCK_ADD_RULE, ruleset.descriptor, RULE_PATH_BENEATH, &rule, 0);
    close(rule.descriptor);
}

/* The alarm ends only the driver. The limit on CPU time ends what that started, if nobody else does. */
static void limit_time(double seconds) {
    long whole = (long)seconds;
    struct itimerval alarm = {.it_value = {whole, (long)((seconds - (double)whole) * 999999) + 1}};
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGALRM, SIG_DFL);
    setitimer(ITIMER_REAL, &alarm, NULL);
    ky_limit(RLIMIT_CPU, 2 * (uint64_t)whole + 5);
}

int main(int count, char **words) {
    if (count < 6) return CANNOT_RUN;
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    limit_time(atof(words[1]));
    ky_limit(RLIMIT_DATA, strtoull(words[2], NULL, 10));
    ky_limit(RLIMIT_FSIZE, strtoull(words[3], NULL, 10));
    ky_limit(RLIMIT_CORE, 0);

    ky_ruleset ruleset = ky_ruleset_create();
    char **word = words + 4;
    for (; ruleset.descriptor >= 0 && word[1] && strcmp(*word, "--"); word++) allow(ruleset, *word + 2, **word == 'w');
    if (ruleset.descriptor < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || !ky_ruleset_enforce(ruleset)) {
        fputs(strerror(errno), stderr);
        return CANNOT_CONFINE;
    }
    if (word[1]) execvp(word[1], word + 1);
    fprintf(stderr, "cannot run the compiler %s: %s\n", word[1] ? word[1] : "", strerror(errno));
    return CANNOT_RUN;
}
