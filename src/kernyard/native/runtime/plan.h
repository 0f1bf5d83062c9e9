/* A signature as the per-call path needs it. runtime/plan.py makes it, and says what each member means.
 *
 * C knows no C type by itself. It does what the plan allows, and leaves all else to Python. */
#ifndef KY_PLAN_H
#define KY_PLAN_H

#include "extension.h"

#define KY_LIKELY(condition) __builtin_expect(!!(condition), 1)

enum { KY_MAX_RANK = 8, KY_MAX_SLOTS = 2 * KY_MAX_PARAMETERS };

/* KY_OTHER is what only Python can convert. */
enum { KY_VOID, KY_INT, KY_UINT, KY_BOOL, KY_FLOAT, KY_DOUBLE, KY_POINTER, KY_STRUCT, KY_ARRAY, KY_OTHER };

typedef struct {
    int parameter;          /* the one that the extent consists of, or -1 */
    int offset;             /* that parameter's */
    const int64_t *program; /* otherwise; NULL where any length will do */
} ky_dimension;

/* A parameter or a result; or within one a member, an item, or what a pointer points to. */
typedef struct ky_parameter {
    int index, kind;
    Py_ssize_t offset, size; /* the offset is from the start of the frame or struct */
    int64_t least, greatest; /* of an integer */
    /* Of pointers: */
    PyObject *vector_dtype;   /* `dtype`, if the only extent is a parameter or a number, and counts items; or NULL */
    int64_t vector_length;    /* that number */
    int layouts, permissions; /* NumPy's flags: an array needs one of the first, and all of the second */
    int alignment, flags, rank;
    ky_dimension dimensions[KY_MAX_RANK];
    Py_ssize_t item_size;
    int has_twin, is_source, is_exact, is_reference, is_fortran, callback;
    PyObject *dtype, *other_dtype, *key;
    /* Of bit-fields and enums: */
    int shift, width;
    PyObject *names;

    int is_length;     /* of a span: it is passed only by keyword */
    Py_ssize_t length; /* of an array */
    int count;         /* of `parts` */
    struct ky_parameter *parts;
    PyObject *keyword, *type;
} ky_parameter;

typedef struct {
    int count, pointer_count, needs_regions;
    int positional;   /* how many parameters there are before the lengths */
    int sorted_count; /* how many arguments need no sorting: `count`, or -1 if there are lengths */
    Py_ssize_t frame_bytes;
    ky_parameter *parameters, *result;       /* the result lies behind the parameters */
    const ky_parameter **pointers, **values; /* in the order in which they are bound */
    PyObject *source;                        /* owns all that the above point to */
} ky_plan;

int ky_plan_read(ky_plan *plan, PyObject *source);
void ky_plan_clear(ky_plan *plan);

/* Numbers, and the dicts and lists that are made from bytes: values.c */

static inline int ky_is_number(const ky_parameter *it) { return it->kind >= KY_INT && it->kind <= KY_DOUBLE; }
static inline int ky_fits(const ky_parameter *it, int64_t value) { return value >= it->least && value <= it->greatest; }

int ky_read_any_number(const ky_parameter *it, PyObject *value, ky_slot *slot);

/* Whether it is a number that fits. An int of one digit is read without a call. */
static inline int ky_read_number(const ky_parameter *it, PyObject *value, ky_slot *slot) {
    if (!KY_LIKELY(it->kind <= KY_BOOL && PyLong_CheckExact(value))) return ky_read_any_number(it, value, slot);
#if PY_VERSION_HEX >= 0x030C0000
    if (!PyUnstable_Long_IsCompact((PyLongObject *)value)) return ky_read_any_number(it, value, slot);
    int64_t number = PyUnstable_Long_CompactValue((PyLongObject *)value);
#else
    if (Py_SIZE(value) < -1 || Py_SIZE(value) > 1) return ky_read_any_number(it, value, slot);
    int64_t number = Py_SIZE(value) * (int64_t)((PyLongObject *)value)->ob_digit[0];
#endif
    *slot = (ky_slot)number;
    return ky_fits(it, number);
}

int ky_store_number(const ky_parameter *it, PyObject *value, char *at);

/* Whether `value` is a NumPy array that holds just the bytes of the array `it`. */
int ky_is_same_array(const ky_parameter *it, PyObject *value);

/* Converts what C cannot. `old` is the value that it replaces, or NULL. */
typedef struct ky_reader {
    PyObject *(*read)(struct ky_reader *, const ky_parameter *it, const char *at, PyObject *old);
} ky_reader;

/* Without a reader, it gives NULL and no exception for what would need one. */
PyObject *ky_decode(const ky_parameter *it, const char *at, ky_reader *reader);

/* Carries the changes from `sent` to `at` into `old`, which they were made from, and gives what is now there. */
PyObject *ky_update(const ky_parameter *it, const char *at, const char *sent, PyObject *old, ky_reader *reader);
PyObject *ky_update_items(const ky_parameter *item, Py_ssize_t count, const char *at, const char *sent, PyObject *old,
                          ky_reader *reader);

/* A call: bind.c */

enum { KY_FEW = 16 }; /* longer lists of a binding move to the heap */

typedef struct ky_copy ky_copy;

/* One call, on the stack. */
typedef struct {
    Route *route;
    int is_listing;  /* whether `launch` has regions. If not, the frame holds this process's addresses. */
    int is_for_now;  /* whether it is launched at once, so that it may have copies and callbacks */
    int has_watches; /* whether a struct that it was given has pointers */
    int output_count;
    const ky_plan *plan;
    uint32_t kept_count;
    PyObject **kept;        /* owned: all that must last as long as the launch, but for the arguments themselves */
    PyObject *const *given; /* by parameter, borrowed; NULL where left out */
    /* While it is listing: */
    ky_launch launch;
    ky_copy *copies;
    size_t room;         /* for more copies */
    size_t pointer_size; /* on the target, once a struct or a list has a link */

    ky_slot frame[KY_MAX_SLOTS];
    PyObject *sorted[KY_MAX_PARAMETERS];  /* `given`, unless all arguments came by position */
    PyObject *outputs[KY_MAX_PARAMETERS]; /* among `kept` */
    PyObject *few_kept[KY_FEW];
    ky_region few_regions[KY_FEW];
    ky_link few_links[KY_FEW];
} ky_binding;

/* Returns whether the arguments are plainly right. It never raises: whatever it does not accept goes to
 * runtime/binder.py, which knows every rule and every error message. The caller sets the first three members. */
int ky_bind(const ky_plan *plan, PyObject *const *args, Py_ssize_t count, PyObject *keywords, ky_binding *binding);

static inline ky_region ky_frame_region(ky_binding *binding) {
    return (ky_region){
        (char *)binding->frame, (size_t)binding->plan->frame_bytes, 0, sizeof(ky_slot), KY_READS | KY_WRITES, -1};
}

void ky_binding_free(ky_binding *binding);

static inline void ky_binding_release(ky_binding *binding) {
    if (binding->kept_count || binding->is_listing) ky_binding_free(binding);
}

/* Steals `object`, which may be NULL after a failure. Returns whether it is kept. */
int ky_keep(ky_binding *binding, PyObject *object);

/* Encodes a value that holds no pointers at `at`, if it is plainly right. */
int ky_encode(const ky_parameter *it, PyObject *value, char *at);

/* What a launch has in place of the caller's own memory: copies.c */

enum { KY_COPY_ALIGNMENT = 64 };

typedef struct {
    char *data;
    int ndim;
    npy_intp item_size, lengths[KY_MAX_RANK], strides[KY_MAX_RANK];
} ky_strided;

struct ky_copy {
    ky_copy *next;
    PyObject *source; /* an array, a dict or a list */
    uint32_t region;
    char *data;
    ky_strided array;
    const ky_parameter *item; /* NULL for an array */
    Py_ssize_t count;         /* of items */
    char *sent;               /* what they were encoded as */
};

/* These two return NULL for what is left to Python. The first may give an earlier copy, whose region is not 0. */
ky_copy *ky_copy_array(ky_binding *binding, PyArrayObject *array, int is_written);
ky_copy *ky_copy_items(ky_binding *binding, PyObject *source, const ky_parameter *item, Py_ssize_t count);

/* Whether no copy can hide that two arguments share memory. */
int ky_copies_are_apart(const ky_binding *binding);

/* After a launch that succeeded. Returns 0, or -1 with an exception set. */
int ky_write_back(ky_binding *binding, ky_reader *reader);

#endif
