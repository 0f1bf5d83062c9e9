/* How a loader finds an image's replacements for the functions that write to stdout. */
#ifndef KY_PRINT_H
#define KY_PRINT_H

#include "../core/abi.h"

typedef struct ky_redirect {
    const char *name;
    ky_function function;
} ky_redirect;

/* Ends with a NULL name. Only images that print define it. */
const ky_redirect *ky_get_redirects(void);

#endif
