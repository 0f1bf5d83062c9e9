/* What a launch's arguments are, and which memory they reach. */
#ifndef KY_OPENCL_OPERANDS_H
#define KY_OPENCL_OPERANDS_H

#include "kernels.h"
#include "parameters.h"

typedef enum {
    KY_CL_VALUE,
    KY_CL_NULL,
    KY_CL_LOCAL,
    KY_CL_SAMPLER,
    KY_CL_BUFFER,
    KY_CL_SVM,
    KY_CL_IMAGE,
    KY_CL_OPAQUE, /* cannot be captured */
} ky_cl_kind;

/* An image, an SVM allocation, or a range of a buffer that one argument or several cover. */
typedef struct ky_cl_block {
    ky_cl_kind kind;
    size_t size;
    int is_written, is_hidden; /* the host may not read what is hidden */
    cl_mem object;             /* the block is at `offset` in it */
    size_t offset;
    char *svm;
    cl_mem root; /* the buffer that all its memory belongs to, and where it lies in that */
    size_t start;
    char *host; /* where it lies if the program lent the memory */
    cl_uint image_type;
    cl_image_format format;
    size_t region[3];
    size_t place; /* of its snapshot, among those of all blocks */
} ky_cl_block;

typedef struct ky_cl_operand {
    ky_cl_kind kind;
    size_t size;
    char *value; /* a copy of the bytes of a value */
    size_t block, offset;
    int is_written;
    cl_uint sampler[3];  /* normalized, addressing, filter */
    const char *problem; /* why it cannot be captured faithfully, to follow its name; or NULL */
} ky_cl_operand;

typedef struct ky_cl_operands {
    size_t count, block_count;
    ky_cl_operand *each;
    ky_cl_block *blocks;
    size_t size;         /* of a snapshot of all blocks */
    const char *problem; /* likewise, of the kernel as a whole */
} ky_cl_operands;

KY_HIDDEN ky_cl_operands ky_cl_resolve(const ky_cl_launch *launch, const ky_cl_parameters *parameters);
KY_HIDDEN void ky_cl_free_operands(ky_cl_operands *operands);

static inline const char *ky_cl_name_of_kind(ky_cl_kind kind) {
    static const char *const names[] = {"value", "null", "local", "sampler", "buffer", "svm", "image", "opaque"};
    return names[kind];
}

static inline int ky_cl_has_block(const ky_cl_operand *operand) {
    return operand->kind == KY_CL_BUFFER || operand->kind == KY_CL_SVM || operand->kind == KY_CL_IMAGE;
}

/* A memory operand as an array: of bytes, if its type is unknown or does not fill it. */
typedef struct ky_cl_view {
    ky_dtype dtype;
    size_t rank;
    int64_t shape[4]; /* an image's is depth, height, width and channels */
    size_t place;     /* within a snapshot */
} ky_cl_view;

KY_HIDDEN ky_cl_view ky_cl_view_of(const ky_cl_operands *, size_t index, const ky_cl_parameter *);

#endif
