/* How each of the program's cl_programs was made, so that it can be stored and built again. */
#ifndef KY_OPENCL_PROGRAMS_H
#define KY_OPENCL_PROGRAMS_H

#include "../../captures/text.h"
#include "api.h"

#define KY_CL_ARGUMENT_INFO "-cl-kernel-arg-info"

typedef enum { KY_CL_SOURCE, KY_CL_BINARY, KY_CL_IL, KY_CL_BUILT_IN } ky_cl_unit_kind;

typedef struct ky_cl_code {
    cl_device_id device; /* of a binary, or NULL for all */
    size_t size;
    char *data; /* with a NUL after it */
    struct ky_cl_code *next;
} ky_cl_code;

typedef struct ky_cl_constant {
    cl_uint id;
    size_t size;
    uint64_t value;
    struct ky_cl_constant *next;
} ky_cl_constant;

/* What one clCreateProgramWith... was given, and the options that it was last compiled with. */
typedef struct ky_cl_unit {
    ky_cl_unit_kind kind;
    ky_cl_code *codes;
    char *inlined; /* a source with its headers in place, if it has any */
    int lacks_header;
    char *options;
    ky_cl_constant *constants;
} ky_cl_unit;

/* Something that was worked out from a program, and is dropped with it. */
typedef struct ky_cl_memo {
    void (*drop)(struct ky_cl_memo *); /* also tells the kinds of memo apart */
    cl_device_id device;
    char *key;
    _Atomic size_t references; /* the program's, and those of launches that are not yet written */
    struct ky_cl_memo *next;
} ky_cl_memo;

typedef struct ky_cl_program {
    cl_program handle;
    cl_context context;
    size_t unit_count;
    ky_cl_unit *units;
    char *link_options;          /* NULL unless it is from clLinkProgram */
    _Atomic size_t kernel_count; /* of those that are watched */
    ky_cl_memo *memos;           /* under the launch lock */
} ky_cl_program;

KY_HIDDEN void ky_cl_hook_programs(ky_cl_api *hooks);

/* Keeps the record, as a kernel keeps its program. One that was made past the layer, by an
 * extension, is known by its binaries. */
KY_HIDDEN ky_cl_program *ky_cl_hold_program(cl_program handle);
KY_HIDDEN void ky_cl_drop_program(cl_program handle);

KY_HIDDEN void *ky_cl_find_memo(const ky_cl_program *, void (*drop)(ky_cl_memo *), cl_device_id, const char *key);
/* Zeroed, of `size` bytes that start with a ky_cl_memo. `drop` frees only what the rest holds. */
KY_HIDDEN void *ky_cl_add_memo(ky_cl_program *, void (*drop)(ky_cl_memo *), cl_device_id, const char *key, size_t size);
KY_HIDDEN void ky_cl_release_memo(ky_cl_memo *);

KY_HIDDEN ky_cl_code ky_cl_unit_code(const ky_cl_unit *unit, cl_device_id device);
/* The unit that defines a kernel, as far as the text shows; or the first. */
KY_HIDDEN size_t ky_cl_home_unit(const ky_cl_program *program, const char *kernel);

/* Whether clGetKernelArgInfo answers for it. */
KY_HIDDEN int ky_cl_tells_parameters(cl_kernel kernel);

/* A variant of a program, for one device. */
typedef struct ky_cl_variant {
    size_t unit; /* is replaced by this code, unless that is NULL */
    ky_cl_unit_kind kind;
    const char *code;
    size_t size;
    const char *options; /* added to each unit's own */
} ky_cl_variant;

/* Returns NULL on failure, with the driver's words in `log`. */
KY_HIDDEN cl_program ky_cl_build_variant(const ky_cl_program *, cl_device_id, const ky_cl_variant *, ky_text *log);

#endif
