#include "plan.h"

#include "../core/extent.h"

/* Those of uint64_t stop at INT64_MAX; values.c takes the upper half apart. */
static void set_limits(ky_parameter *it) {
    int is_signed = it->kind == KY_INT;
    int bits = it->kind == KY_BOOL ? 1 : (it->width ? it->width : 8 * (int)it->size) - is_signed;
    it->greatest = bits < 63 ? ((int64_t)1 << bits) - 1 : INT64_MAX;
    it->least = is_signed ? -it->greatest - 1 : 0;
}

static int read_dimensions(ky_parameter *it, PyObject *dimensions) {
    it->rank = dimensions ? (int)PyTuple_GET_SIZE(dimensions) : 0;
    if (it->rank > KY_MAX_RANK) return PyErr_SetString(PyExc_ValueError, "too many extents"), -1;
    for (int i = 0; i < it->rank; i++) {
        PyObject *extent = PyTuple_GET_ITEM(dimensions, i);
        it->dimensions[i] = (ky_dimension){
            .parameter = PyLong_Check(extent) ? (int)PyLong_AsLong(extent) : -1,
            .program = PyArray_Check(extent) ? PyArray_DATA((PyArrayObject *)extent) : NULL,
        };
    }
    it->layouts = NPY_ARRAY_C_CONTIGUOUS | (it->rank > 1 || it->has_twin ? 0 : NPY_ARRAY_F_CONTIGUOUS);
    if (it->is_fortran) it->layouts = NPY_ARRAY_F_CONTIGUOUS;
    it->permissions = it->flags & KY_WRITES ? NPY_ARRAY_WRITEABLE : 0;
    if (it->rank != 1 || !it->item_size) return 0;
    if (it->dimensions->program) it->vector_length = ky_extent_constant(it->dimensions->program);
    if (it->dimensions->parameter >= 0 ? !it->is_exact : it->vector_length > 0) it->vector_dtype = it->dtype;
    return 0;
}

static int read_all(PyObject *entries, ky_parameter **all, int *count);

static int read_one(ky_parameter *it, PyObject *entry) {
    static char *names[] = {"kind",       "size",         "type",       "keyword",   "offset",
                            "parts",      "length",       "shift",      "width",     "names",
                            "dtype",      "other_dtype",  "key",        "item_size", "flags",
                            "alignment",  "has_twin",     "is_source",  "is_exact",  "callback",
                            "dimensions", "is_reference", "is_fortran", "is_length", NULL};
    PyObject *parts = NULL, *dimensions = NULL, *nothing = PyTuple_New(0);
    it->keyword = it->dtype = it->other_dtype = Py_None;
    it->callback = -1;
    int is_read =
        nothing && PyArg_ParseTupleAndKeywords(
                       nothing, entry, "inO|OnO!niiO!OOOniipppiO!ppp", names, &it->kind, &it->size, &it->type,
                       &it->keyword, &it->offset, &PyTuple_Type, &parts, &it->length, &it->shift, &it->width,
                       &PyDict_Type, &it->names, &it->dtype, &it->other_dtype, &it->key, &it->item_size, &it->flags,
                       &it->alignment, &it->has_twin, &it->is_source, &it->is_exact, &it->callback, &PyTuple_Type,
                       &dimensions, &it->is_reference, &it->is_fortran, &it->is_length);
    Py_XDECREF(nothing);
    if (!is_read || read_dimensions(it, dimensions) < 0) return -1;
    if (ky_is_number(it)) set_limits(it);
    return parts ? read_all(parts, &it->parts, &it->count) : 0;
}

static int read_all(PyObject *entries, ky_parameter **all, int *count) {
    if (!(*all = PyMem_Calloc((size_t)PyTuple_GET_SIZE(entries), sizeof **all))) return PyErr_NoMemory(), -1;
    *count = (int)PyTuple_GET_SIZE(entries);
    for (int i = 0; i < *count; i++) {
        (*all)[i].index = i;
        if (read_one(&(*all)[i], PyTuple_GET_ITEM(entries, i)) < 0) return -1;
    }
    return 0;
}

static void free_all(ky_parameter *all, int count) {
    for (int i = 0; all && i < count; i++) free_all(all[i].parts, all[i].count);
    PyMem_Free(all);
}

/* Values come first, and then the pointers that extents are read through. */
static void order_parameters(ky_plan *plan) {
    int value_count = 0;
    plan->values = plan->pointers + plan->count;
    for (ky_parameter *it = plan->parameters; it < plan->result; it++) {
        plan->positional += !it->is_length;
        if (it->kind != KY_POINTER) plan->values[value_count++] = it;
        else if (it->is_source) plan->pointers[plan->pointer_count++] = it;
        for (ky_dimension *each = it->dimensions; each < it->dimensions + it->rank; each++)
            if (each->parameter >= 0) each->offset = (int)plan->parameters[each->parameter].offset;
    }
    for (ky_parameter *it = plan->parameters; it < plan->result; it++)
        if (it->kind == KY_POINTER && !it->is_source) plan->pointers[plan->pointer_count++] = it;
}

int ky_plan_read(ky_plan *plan, PyObject *source) {
    PyObject *entries;
    int count = 0;
    if (!PyArg_ParseTuple(source, "npO!", &plan->frame_bytes, &plan->needs_regions, &PyTuple_Type, &entries)) return -1;
    int status = read_all(entries, &plan->parameters, &count);
    plan->count = count - 1;
    if (!status && (!count || plan->count > KY_MAX_PARAMETERS || plan->frame_bytes > KY_MAX_SLOTS * 8))
        status = (PyErr_SetString(PyExc_ValueError, "too large a frame"), -1);
    if (!status && !(plan->pointers = PyMem_New(const ky_parameter *, 2 * (size_t)count)))
        status = (PyErr_NoMemory(), -1);
    if (status < 0) return ky_plan_clear(plan), -1;
    plan->result = plan->parameters + plan->count;
    order_parameters(plan);
    plan->sorted_count = plan->positional == plan->count ? plan->count : -1;
    plan->source = Py_NewRef(source);
    return 0;
}

void ky_plan_clear(ky_plan *plan) {
    free_all(plan->parameters, plan->count + 1);
    PyMem_Free(plan->pointers);
    Py_XDECREF(plan->source);
    *plan = (ky_plan){0};
}
