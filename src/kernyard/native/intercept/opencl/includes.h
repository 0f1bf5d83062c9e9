/* Makes a source stand alone, by putting the headers that it includes in place. */
#ifndef KY_OPENCL_INCLUDES_H
#define KY_OPENCL_INCLUDES_H

#include "../../captures/text.h"

/* One that clCompileProgram was given. */
typedef struct ky_cl_header {
    const char *name, *text;
} ky_cl_header;

/* Appends the source to `out`. An #include that names no file here is kept, as it may be the
 * compiler's own or in a branch that is not taken. Returns 0 if the build may have read a file that is
 * not in place: one whose name macros put together, one that is embedded, or one too many. */
KY_HIDDEN int ky_cl_inline_includes(ky_text *out, const char *source, const char *options, const ky_cl_header *headers,
                                    size_t header_count);

#endif
