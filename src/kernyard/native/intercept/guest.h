/* The replacement's home: a library with the device-side core, in the program's own namespace.
 * There the replacement shares the program's heap, streams and threads, as the original did. */
#ifndef KY_GUEST_H
#define KY_GUEST_H

#include "../core/core.h"

/* Loads the image and runs its ky_init, once. Both return 0, or leave a reason in `message`. */
typedef int ky_guest_open_function(const char *path, int threads, char message[KY_MESSAGE_SIZE]);
typedef int ky_guest_run_function(uint32_t number, ky_slot *frame, char message[KY_MESSAGE_SIZE]);
/* Whether this thread works for the replacement, as those of ky_parallel do. */
typedef int ky_guest_is_calling_function(void);

#endif
