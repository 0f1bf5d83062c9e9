/* The replacements' home: a library with the device-side core, in the program's own namespace.
 * There a replacement shares the program's heap, streams and threads, as the original did. */
#ifndef KY_GUEST_H
#define KY_GUEST_H

#include "../core/core.h"

/* The library exports it as `ky_guest`. A function that fails leaves the reason in `message`. */
typedef struct ky_guest_functions {
    /* Loads the image and runs its ky_init, unless that has been done. NULL on failure. */
    ky_module *(*open)(const char *path, int threads, char message[KY_MESSAGE_SIZE]);
    /* Returns whether it failed. */
    int (*run)(ky_module *module, uint32_t number, ky_slot *frame, char message[KY_MESSAGE_SIZE]);
    /* Whether this thread works for a replacement, as those of ky_parallel do. */
    int (*is_calling)(void);
} ky_guest_functions;

#endif
