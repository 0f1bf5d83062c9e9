/* The SDK's stddef.h predates C11. */
#ifndef KY_SGX_STDDEF_H
#define KY_SGX_STDDEF_H

#include_next <stddef.h>

#ifndef __cplusplus
typedef struct {
    long long integer;
    long double real;
} max_align_t;
#endif

#endif
