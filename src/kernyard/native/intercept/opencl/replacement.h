/* The kernel that `kernyard swap` runs instead of one of the program's. */
#ifndef KY_OPENCL_REPLACEMENT_H
#define KY_OPENCL_REPLACEMENT_H

#include "operands.h"

typedef struct ky_cl_replacement {
    ky_cl_parameters parameters; /* which start with its memo */
    cl_kernel kernel;            /* NULL if it does not build or fit */
    int is_refused;              /* then the launch fails; otherwise the command lets the original run */
    cl_kernel twin;              /* of the original, for --verify; made on demand */
    struct shared_build *build;
} ky_cl_replacement;

/* Under the launch lock. It lasts as long as the original's program. */
KY_HIDDEN ky_cl_replacement *ky_cl_replacement_for(const ky_cl_launch *, const ky_cl_parameters *originals);

#endif
