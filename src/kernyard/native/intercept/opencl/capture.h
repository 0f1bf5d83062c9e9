/* A launch that is being captured, or that --verify may have to keep. */
#ifndef KY_CL_CAPTURE_H
#define KY_CL_CAPTURE_H

#include "../record.h"
#include "stream.h"

typedef struct ky_cl_stored_launch {
    ky_cl_job job; /* its memory starts with the operands as they were before the launch */
    ky_record record;
    ky_cl_operands operands;
    ky_cl_parameters *parameters;
    /* From ky_cl_describe_launch. */
    ky_kernel *kernel;
    uint64_t id;
    cl_device_id device;
    struct ky_cl_stored_program *program; /* NULL if it cannot be stored */
    cl_uint rank;
    int64_t sizes[3][3]; /* global, local and offset; all zeros where none is given */
    int has_inputs;
} ky_cl_stored_launch;

/* Under the launch lock, once the operands and parameters are set. Takes a reference to the latter. */
KY_HIDDEN void ky_cl_describe_launch(ky_cl_stored_launch *, const ky_cl_launch *);
KY_HIDDEN void ky_cl_release_launch(ky_cl_stored_launch *);

/* Returns 0 if the launch is not to be stored. */
KY_HIDDEN int ky_cl_begin_record(ky_cl_stored_launch *);
KY_HIDDEN void ky_cl_write_inputs(ky_cl_job *);

#endif
