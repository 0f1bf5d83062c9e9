/* Which values are memory objects, samplers or pointers into SVM. A kernel's argument is only
 * bytes, and a program from a binary need not tell the types of its parameters. */
#ifndef KY_OPENCL_MEMORY_H
#define KY_OPENCL_MEMORY_H

#include "api.h"

KY_HIDDEN void ky_cl_hook_memory(ky_cl_api *hooks);

KY_HIDDEN int ky_cl_is_memory(const void *handle);
KY_HIDDEN int ky_cl_is_sampler(const void *handle);

/* Finds the SVM allocation that the pointer lies in, or just past. Returns 0 if there is none. */
KY_HIDDEN int ky_cl_find_svm(const void *pointer, char **start, size_t *size);
/* Whether any aligned word of the data points into an SVM allocation. */
KY_HIDDEN int ky_cl_holds_svm_pointer(const void *data, size_t size);

#endif
