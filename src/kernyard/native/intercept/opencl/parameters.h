/* A kernel's parameters, as the device's own compiler sees them.
 *
 * Few programs are built with -cl-kernel-arg-info, and adding it would change what the program
 * builds and caches. So a copy is built on the side, once a launch is chosen. */
#ifndef KY_OPENCL_PARAMETERS_H
#define KY_OPENCL_PARAMETERS_H

#include "../../verdicts/compare.h"
#include "programs.h"

typedef struct ky_cl_parameter {
    char *name;
    char *type;    /* as written, without a pointer's star; empty if the driver does not tell */
    cl_uint space; /* CL_KERNEL_ARG_ADDRESS_..., or 0 likewise */
    int is_pointer, is_read_only;
    const char *item; /* with typedefs resolved, the built-in scalar that it is made of; or NULL */
    ky_dtype dtype;   /* of that; else of bytes */
    unsigned lanes;
} ky_cl_parameter;

typedef struct ky_cl_parameters {
    ky_cl_memo memo; /* for those from ky_cl_parameters_of */
    cl_uint count;
    int is_known;
    ky_cl_parameter *each;
} ky_cl_parameters;

/* Those of one of the program's kernels; they last as long as the program's record. */
KY_HIDDEN ky_cl_parameters *ky_cl_parameters_of(ky_cl_program *, cl_device_id, cl_kernel, const char *name);
/* Those of a kernel from ky_cl_build_variant. */
KY_HIDDEN void ky_cl_read_parameters(ky_cl_parameters *, const ky_cl_program *, cl_device_id, const ky_cl_variant *,
                                     cl_kernel);
KY_HIDDEN void ky_cl_free_parameters(ky_cl_parameters *);

KY_HIDDEN void ky_cl_show_prototype(ky_text *out, const char *name, const ky_cl_parameters *);

#endif
