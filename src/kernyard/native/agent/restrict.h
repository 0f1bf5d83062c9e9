/* Landlock and resource limits, for the worker and for the compilers that `check` runs. */
#ifndef KY_RESTRICT_H
#define KY_RESTRICT_H

#include <stdint.h>
#include <sys/resource.h>
#include <unistd.h>

/* These have one number on every architecture, but are not in every libc's headers. */
enum { KY_LANDLOCK_CREATE_RULESET = 444, KY_LANDLOCK_ADD_RULE, KY_LANDLOCK_RESTRICT_SELF };

typedef struct {
    int descriptor; /* negative where there is no Landlock */
    uint64_t file_rights;
} ky_ruleset;

/* It handles every right that this Linux knows, and grants none yet. */
static inline ky_ruleset ky_ruleset_create(void) {
    long version = syscall(KY_LANDLOCK_CREATE_RULESET, NULL, 0, 1);
    if (version < 1) return (ky_ruleset){-1, 0};
    int file_rights = version >= 9 ? 17 : version >= 5 ? 16 : version >= 3 ? 15 : version == 2 ? 14 : 13;
    uint64_t handled[] = {(1u << file_rights) - 1, version >= 4 ? 3 : 0 /* TCP */,
                          version >= 6 ? 3 : 0 /* signals, sockets */};
    return (ky_ruleset){(int)syscall(KY_LANDLOCK_CREATE_RULESET, handled, sizeof handled, 0), handled[0]};
}

/* Closes the ruleset. Returns whether it now holds for this thread and all that it starts. */
static inline int ky_ruleset_enforce(ky_ruleset ruleset) {
    int is_enforced = syscall(KY_LANDLOCK_RESTRICT_SELF, ruleset.descriptor, 0) == 0;
    close(ruleset.descriptor);
    return is_enforced;
}

static inline void ky_limit(int resource, uint64_t most) {
    struct rlimit now;
    getrlimit(resource, &now);
    if (most < now.rlim_max) now.rlim_max = (rlim_t)most;
    now.rlim_cur = now.rlim_max;
    setrlimit(resource, &now);
}

#endif
