/* A growing buffer, mostly for JSON. It takes its memory straight from the kernel, since hooks
 * run in places where malloc is not safe: inside the dynamic loader, and after a fork. */
#ifndef KY_TEXT_H
#define KY_TEXT_H

#include "../core/abi.h"

/* Starts as all zeros. Once `failed` is set for lack of memory, additions are ignored. */
typedef struct ky_text {
    char *data; /* ends with a NUL; may move with each addition */
    size_t size, capacity;
    int failed;
} ky_text;

/* Appends `size` bytes of any content, for the caller to fill. Returns NULL on failure. */
KY_HIDDEN void *ky_text_extend(ky_text *text, size_t size);
KY_HIDDEN void ky_text_append(ky_text *text, const void *data, size_t size);
KY_HIDDEN void ky_text_format(ky_text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Appends a JSON string. A byte that is not UTF-8 becomes a lone surrogate, as in Python. */
KY_HIDDEN void ky_text_quote(ky_text *text, const char *data, size_t size);
/* Appends a comma, unless the text is empty or ends with an opening bracket. */
KY_HIDDEN void ky_text_separate(ky_text *text);
/* Starts the next member of a JSON object. */
KY_HIDDEN void ky_text_key(ky_text *text, const char *name);
/* Appends a whole member whose value is a string. */
KY_HIDDEN void ky_text_member(ky_text *text, const char *name, const char *value);
KY_HIDDEN void ky_text_free(ky_text *text);

static inline const char *ky_text_string(const ky_text *text) { return text->size ? text->data : ""; }

#endif
