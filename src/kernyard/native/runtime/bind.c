/* The per-call path's argument checks. Each function returns whether all is well.
 *
 * In the frame and in each struct, pointers are bound last, so that each can be checked against its extents at once.
 * A call in this process on plain arrays needs only the frame. Any other also lists its regions and links. */
#include "shapes.h"

/* The frame or struct whose members are being bound, which is also what their extents read. */
typedef struct {
    char *start;
    uint32_t region;
    int parameter; /* the argument that it is part of; -1 for the frame itself */
} scope;

/* The binding's lists */

/* A list has room for KY_FEW items, or else for the power of two that its count has reached. */
static void *with_room(void *items, uint32_t count, size_t size) {
    if (KY_LIKELY(count < KY_FEW || count & (count - 1))) return items;
    void *larger = PyMem_Realloc(count == KY_FEW ? NULL : items, 2 * (size_t)count * size);
    return larger && count == KY_FEW ? memcpy(larger, items, count * size) : larger;
}

int ky_keep(ky_binding *binding, PyObject *object) {
    PyObject **kept = object ? with_room(binding->kept, binding->kept_count, sizeof *kept) : NULL;
    if (kept) (binding->kept = kept)[binding->kept_count++] = object;
    else Py_XDECREF(object);
    return kept != NULL;
}

void ky_binding_free(ky_binding *binding) {
    while (binding->kept_count) Py_DECREF(binding->kept[--binding->kept_count]);
    if (binding->kept != binding->few_kept) PyMem_Free(binding->kept);
    if (binding->is_listing && binding->launch.regions != binding->few_regions) PyMem_Free(binding->launch.regions);
    if (binding->is_listing && binding->launch.links != binding->few_links) PyMem_Free(binding->launch.links);
}

/* Returns its number, or 0. */
static uint32_t add_region(ky_binding *binding, const ky_parameter *it, scope in, char *data, size_t size,
                           int alignment, int flags) {
    ky_launch *launch = &binding->launch;
    ky_region *regions = with_room(launch->regions, launch->region_count, sizeof *regions);
    if (!regions) return 0;
    int16_t parameter = (int16_t)(in.parameter < 0 ? it->index : in.parameter);
    (launch->regions = regions)[launch->region_count] =
        (ky_region){data, size, 0, (uint32_t)alignment, (uint16_t)flags, parameter};
    return launch->region_count++;
}

static int add_link(ky_binding *binding, const ky_parameter *it, scope in, uint32_t region) {
    ky_launch *launch = &binding->launch;
    ky_link *links = region ? with_room(launch->links, launch->link_count, sizeof *links) : NULL;
    if (!links) return 0;
    char *at = in.start + it->offset;
    (launch->links = links)[launch->link_count++] =
        (ky_link){in.region, region, (size_t)(at - launch->regions[in.region].data)};
    if (in.region) binding->pointer_size = (size_t)it->size;
    if (it->is_source) memcpy(at, &launch->regions[region].data, sizeof(void *));
    return 1;
}

static inline int set_address(const ky_parameter *it, scope in, uint64_t address) {
    if (it->size == sizeof address) memcpy(in.start + it->offset, &address, sizeof address);
    else memcpy(in.start + it->offset, &address, (size_t)it->size);
    return 1;
}

/* Lends the caller's own memory to the launch. */
static inline int lend(ky_binding *binding, const ky_parameter *it, scope in, char *data, size_t size, int alignment,
                       int flags) {
    if (!binding->is_listing) return set_address(it, in, (uintptr_t)data);
    return add_link(binding, it, in, add_region(binding, it, in, data, size, alignment, flags));
}

/* Pointers */

static inline int takes_dtype(const ky_parameter *it, PyArray_Descr *dtype) {
    if (KY_LIKELY((PyObject *)dtype == it->dtype) || (PyObject *)dtype == it->other_dtype) return 1;
    if (it->dtype == Py_True) return PyTypeNum_ISNUMBER(dtype->type_num) && PyDataType_ISNOTSWAPPED(dtype);
    return it->dtype != Py_None && PyArray_EquivTypes(dtype, (PyArray_Descr *)it->dtype);
}

static inline int alignment_of(const ky_parameter *it, PyArray_Descr *dtype) {
    return KY_LIKELY(it->dtype != Py_True) ? it->alignment : (int)PyDataType_ALIGNMENT(dtype);
}

/* A flat pointer cannot state a layout, so it takes only what has one order: a vector, or all in C order. */
OUT_OF_LINE static int bind_copy(ky_binding *binding, const ky_parameter *it, scope in, PyArrayObject *array,
                                 int flags) {
    int alignment = alignment_of(it, PyArray_DESCR(array)), long_ones = 0;
    for (int d = 0; d < PyArray_NDIM(array); d++) long_ones += PyArray_DIM(array, d) > 1;
    if (!binding->is_listing || alignment > KY_COPY_ALIGNMENT ||
        (it->rank <= 1 && long_ones > 1 && !PyArray_IS_C_CONTIGUOUS(array)))
        return 0;
    if (it->is_fortran && !ky_keep(binding, (PyObject *)(array = (PyArrayObject *)PyArray_Transpose(array, NULL))))
        return 0;
    ky_copy *copy = ky_copy_array(binding, array, flags & KY_WRITES);
    if (!copy) return 0;
    if (copy->region) binding->launch.regions[copy->region].flags |= (uint16_t)flags;
    else copy->region = add_region(binding, it, in, copy->data, (size_t)PyArray_NBYTES(array), alignment, flags);
    return add_link(binding, it, in, copy->region);
}

/* Twins may all lie in Fortran order. */
OUT_OF_LINE static int are_twins_in_fortran_order(const ky_binding *binding, const ky_parameter *it, scope in) {
    const ky_plan *plan = binding->plan;
    for (int i = 0; in.parameter < 0 && i < plan->pointer_count; i++) {
        PyObject *other = plan->pointers[i]->has_twin ? binding->given[plan->pointers[i]->index] : NULL;
        if (other && !(PyArray_Check(other) && PyArray_IS_F_CONTIGUOUS((PyArrayObject *)other))) return 0;
    }
    return in.parameter < 0;
}

static IN_LINE int bind_array(ky_binding *binding, const ky_parameter *it, scope in, PyArrayObject *array) {
    shape found = array_shape(it, array);
    int has = PyArray_FLAGS(array);
    if (!takes_dtype(it, PyArray_DESCR(array)) || it->permissions & ~has || !has_extents(it, in.start, found)) return 0;
    int alignment = alignment_of(it, PyArray_DESCR(array)),
        flags = binding->is_listing ? access_to(it, in.start, found) : 0;
    int is_laid_out = has & it->layouts ||
                      (it->has_twin && has & NPY_ARRAY_F_CONTIGUOUS && are_twins_in_fortran_order(binding, it, in));
    if (!KY_LIKELY(is_laid_out && !((uintptr_t)PyArray_DATA(array) & (uintptr_t)(alignment - 1))))
        return bind_copy(binding, it, in, array, flags);
    size_t size = (size_t)found.count * (size_t)(it->item_size ? it->item_size : 1);
    return lend(binding, it, in, PyArray_DATA(array), size, alignment, flags);
}

/* What bind_array comes to for the commonest argument of all: `float x[n]` or `x[16]`, in this process. */
static inline int bind_vector(const ky_parameter *it, PyArrayObject *array, char *frame) {
    uintptr_t address = (uintptr_t)PyArray_DATA(array);
    *(ky_slot *)(frame + it->offset) = address;
    return (PyObject *)PyArray_DESCR(array) == it->vector_dtype && PyArray_NDIM(array) == 1 &&
           PyArray_CHKFLAGS(array, NPY_ARRAY_C_CONTIGUOUS | it->permissions) &&
           !(address & (uintptr_t)(it->alignment - 1)) &&
           (it->vector_length > 0 ? PyArray_DIM(array, 0) == it->vector_length
                                  : (ky_slot)PyArray_DIM(array, 0) >= *(ky_slot *)(frame + it->dimensions->offset));
}

static int bind_handle(ky_binding *binding, const ky_parameter *it, scope in, Handle *handle) {
    if (handle->space != binding->route->space || !handle->lifetime->is_alive || handle->watch == Py_False) return 0;
    if (handle->watch != Py_None && !(binding->has_watches = binding->is_listing)) return 0;
    /* A launch that is still queued could change what is there. */
    if (it->is_source && !(handle->view && binding->is_for_now && it->dtype != Py_True)) return 0;
    set_address(it, in, it->is_source ? handle->view : handle->address);
    if (handle->ndim < 0)
        return !it->rank && (handle->key == it->key || it->dtype == Py_True) &&
               ky_keep(binding, Py_NewRef(handle->lifetime->epoch));
    PyArray_Descr *dtype = (PyArray_Descr *)handle->key;
    return !it->is_fortran && takes_dtype(it, dtype) &&
           has_extents(it, in.start, make_shape(it, handle->shape, handle->ndim, dtype));
}

static int bind_string(ky_binding *binding, const ky_parameter *it, scope in, PyObject *value) {
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(value, &size);
    return text && strlen(text) == (size_t)size && !it->rank && !it->is_source &&
           lend(binding, it, in, (char *)text, (size_t)size + 1, 1, KY_READS);
}

static int bind_callback(ky_binding *binding, const ky_parameter *it, scope in, PyObject *function) {
    PyObject *lease = binding->is_for_now ? ky_lease(binding->route->importer, it->callback, function) : NULL;
    return ky_keep(binding, lease) && set_address(it, in, ky_lease_address(lease));
}

static int bind_value(ky_binding *binding, const ky_parameter *it, scope in, PyObject *value);
static int bind_members(ky_binding *binding, const ky_parameter *it, scope in, PyObject *dict, int may_be_empty);

/* `in` starts at the first. Binding an item may run a finalizer, which could change the list. */
static int bind_items(ky_binding *binding, const ky_parameter *item, Py_ssize_t count, scope in, PyObject *items,
                      int may_be_empty) {
    for (Py_ssize_t i = 0; i < count; i++, in.start += item->size) {
        if (PySequence_Fast_GET_SIZE(items) != count) return 0;
        PyObject *value = Py_NewRef(PySequence_Fast_GET_ITEM(items, i));
        int is_bound = item->kind == KY_STRUCT ? bind_members(binding, item, in, value, may_be_empty)
                                               : bind_value(binding, item, in, value);
        Py_DECREF(value);
        if (!is_bound) return 0;
    }
    return 1;
}

/* A dict for a struct, or a list of dicts or arrays. */
static int bind_encoded(ky_binding *binding, const ky_parameter *it, scope in, PyObject *value) {
    shape found = shape_of(it, value);
    if (!it->count || !binding->is_listing || it->alignment > KY_COPY_ALIGNMENT || !has_extents(it, in.start, found) ||
        (PyDict_CheckExact(value) && it->parts->kind != KY_STRUCT))
        return 0;
    ky_copy *copy = ky_copy_items(binding, value, it->parts, found.count);
    size_t size = (size_t)found.count * (size_t)it->item_size;
    int flags = access_to(it, in.start, found), is_written = flags & KY_WRITES;
    if (!copy ||
        !add_link(binding, it, in, copy->region = add_region(binding, it, in, copy->data, size, it->alignment, flags)))
        return 0;
    scope inner = {copy->data, copy->region, binding->launch.regions[copy->region].parameter};
    if (!(PyDict_CheckExact(value) ? bind_members(binding, it->parts, inner, value, is_written)
                                   : bind_items(binding, it->parts, found.count, inner, value, is_written)))
        return 0;
    if (is_written) memcpy(copy->sent, copy->data, size);
    return 1;
}

OUT_OF_LINE static int bind_pointer(ky_binding *binding, const ky_parameter *it, scope in, PyObject *value) {
    if (PyArray_CheckExact(value)) return bind_array(binding, it, in, (PyArrayObject *)value);
    if (PyDict_CheckExact(value) || is_sequence(value)) return bind_encoded(binding, it, in, value);
    if (value == Py_None)
        return (!(it->rank || it->is_source || it->is_reference) || has_extents(it, in.start, (shape){NULL, 0, 0})) &&
               set_address(it, in, 0);
    if (PyObject_TypeCheck(value, &ky_handle_type)) return bind_handle(binding, it, in, (Handle *)value);
    if (it->callback >= 0) return PyCallable_Check(value) && bind_callback(binding, it, in, value);
    if (PyUnicode_Check(value)) return it->flags & KY_STRING && bind_string(binding, it, in, value);
    return PyArray_Check(value) && !PyObject_HasAttrString(value, "mask") &&
           bind_array(binding, it, in, (PyArrayObject *)value);
}

/* Structs and their arrays. The bytes are zero beforehand. `binding` is NULL where there are no pointers. */

static int bind_members(ky_binding *binding, const ky_parameter *it, scope in, PyObject *dict, int may_be_empty) {
    if (!PyDict_CheckExact(dict)) return 0;
    int is_empty = may_be_empty && !PyDict_GET_SIZE(dict), has_pointers = 0;
    if (!is_empty && PyDict_GET_SIZE(dict) != it->count) return 0;
    for (int is_for_pointers = 0; is_for_pointers <= has_pointers; is_for_pointers++) {
        for (const ky_parameter *member = it->parts; member < it->parts + it->count; member++) {
            has_pointers |= member->kind == KY_POINTER;
            if ((member->kind == KY_POINTER) != is_for_pointers || (is_empty && !is_for_pointers)) continue;
            PyObject *value = Py_XNewRef(is_empty ? Py_None : PyDict_GetItemWithError(dict, member->keyword));
            int is_bound = value && bind_value(binding, member, in, value);
            Py_XDECREF(value);
            if (!is_bound) return 0;
        }
    }
    return 1;
}

static int bind_text(const ky_parameter *it, char *at, PyObject *value) {
    Py_ssize_t size;
    const char *text = it->flags & KY_STRING ? PyUnicode_AsUTF8AndSize(value, &size) : NULL;
    return text && size < it->size && memcpy(at, text, (size_t)size);
}

/* A dict or a list could lose its value while the kernel runs, so what is pointed to is kept. */
static int bind_value(ky_binding *binding, const ky_parameter *it, scope in, PyObject *value) {
    if (ky_is_number(it)) return ky_store_number(it, value, in.start + it->offset);
    if (it->kind == KY_POINTER)
        return binding && ky_keep(binding, Py_NewRef(value)) && bind_pointer(binding, it, in, value);
    in.start += it->offset;
    if (it->kind == KY_STRUCT) return bind_members(binding, it, in, value, 0);
    if (it->kind != KY_ARRAY) return 0;
    if (is_sequence(value)) return bind_items(binding, it->parts, it->length, in, value, 0);
    if (PyUnicode_CheckExact(value)) return bind_text(it, in.start, value);
    return ky_is_same_array(it, value) && memcpy(in.start, PyArray_DATA((PyArrayObject *)value), (size_t)it->size);
}

int ky_encode(const ky_parameter *it, PyObject *value, char *at) {
    return bind_value(NULL, it, (scope){at, 0, 0}, value);
}

/* The frame */

static PyObject *aligned_zeros(const ky_parameter *it, npy_intp *lengths) {
    PyArray_Descr *dtype = (PyArray_Descr *)it->dtype;
    if (it->alignment <= (int)_Alignof(max_align_t))
        return PyArray_Zeros(it->rank, lengths, (PyArray_Descr *)Py_NewRef(dtype), it->is_fortran);
    npy_intp size = it->item_size;
    for (int d = 0; d < it->rank; d++)
        if (__builtin_mul_overflow(size, lengths[d], &size)) return NULL;
    PyObject *memory =
        __builtin_add_overflow(size, it->alignment, &size) ? NULL : PyArray_ZEROS(1, &size, NPY_UINT8, 0);
    if (!memory) return NULL;
    char *data = PyArray_DATA((PyArrayObject *)memory);
    PyObject *array =
        PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype), it->rank, lengths, NULL,
                             data + (-(uintptr_t)data & (uintptr_t)(it->alignment - 1)), NPY_ARRAY_CARRAY, NULL);
    if (!array) Py_DECREF(memory);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, memory) < 0) Py_CLEAR(array);
    return array;
}

OUT_OF_LINE static int bind_output(ky_binding *binding, const ky_parameter *it, scope frame) {
    if (it->flags != KY_WRITES) return 0;
    PyObject *output;
    if (!it->rank && it->count && it->parts->kind == KY_STRUCT) {
        output = PyDict_New();
    } else {
        PyArray_Descr *dtype = (PyArray_Descr *)it->dtype;
        npy_intp lengths[KY_MAX_RANK];
        if (!PyArray_DescrCheck(it->dtype) || (!it->rank && !PyTypeNum_ISNUMBER(dtype->type_num))) return 0;
        for (int d = 0; d < it->rank; d++)
            if ((lengths[d] = extent_of(&it->dimensions[d], frame.start)) < 0) return 0;
        output = aligned_zeros(it, lengths);
    }
    if (!ky_keep(binding, output)) return 0;
    binding->outputs[binding->output_count++] = output;
    return bind_pointer(binding, it, frame, output);
}

#define UNKNOWN UINT64_MAX /* in the slot of an integer that is yet to be inferred */

/* Gives each of the `missing` integers the length on which the arrays agree. */
OUT_OF_LINE static int infer(const ky_plan *plan, ky_binding *binding, int missing) {
    for (int i = 0; i < plan->pointer_count; i++) {
        const ky_parameter *array = plan->pointers[i];
        PyObject *value = binding->given[array->index];
        if (!array->rank || !value || value == Py_None) continue;
        shape found = shape_of(array, value);
        int more = array->rank > 1 ? surplus(array, found) : 0;
        if (more < 0) return 0;
        for (int d = 0; d < array->rank; d++) {
            int index = array->dimensions[d].parameter;
            if (index < 0 || binding->given[index]) continue;
            ky_slot *slot = (ky_slot *)((char *)binding->frame + array->dimensions[d].offset);
            npy_intp length = array->rank == 1 ? found.count : found.lengths[d + more];
            if (*slot == UNKNOWN) missing--;
            else if (*slot != (ky_slot)length) return 0;
            if (!ky_fits(&plan->parameters[index], length)) return 0;
            *slot = (ky_slot)length;
        }
    }
    return !missing;
}

static IN_LINE int bind_frame(const ky_plan *plan, ky_binding *binding, int is_listing) {
    PyObject *const *given = binding->given;
    scope frame = {(char *)binding->frame, 0, -1};
    int missing = 0;
    for (int i = 0, count = plan->count - plan->pointer_count; i < count; i++) {
        const ky_parameter *it = plan->values[i];
        PyObject *value = given[it->index];
        ky_slot *slot = (ky_slot *)(frame.start + it->offset);
        if (!KY_LIKELY(value)) missing++, *slot = UNKNOWN;
        else if (!(KY_LIKELY(ky_is_number(it)) ? ky_read_number(it, value, slot)
                                               : bind_value(binding, it, (scope){frame.start, 0, it->index}, value)))
            return 0;
    }
    if (missing && !infer(plan, binding, missing)) return 0;
    for (int i = 0, count = plan->pointer_count; i < count; i++) {
        const ky_parameter *it = plan->pointers[i];
        PyObject *value = given[it->index];
        if (KY_LIKELY(!is_listing && value && PyArray_CheckExact(value) &&
                      bind_vector(it, (PyArrayObject *)value, frame.start)))
            continue;
        if (!(value ? bind_pointer(binding, it, frame, value) : bind_output(binding, it, frame))) return 0;
    }
    return 1;
}

OUT_OF_LINE static int bind_listing(const ky_plan *plan, ky_binding *binding) {
    binding->is_listing = 1, binding->copies = NULL, binding->room = binding->route->room;
    binding->launch = (ky_launch){.region_count = 1, .regions = binding->few_regions, .links = binding->few_links};
    binding->few_regions[0] = ky_frame_region(binding);
    memset(binding->frame, 0, (size_t)plan->frame_bytes);
    if (!bind_frame(plan, binding, 1) || (binding->copies && !ky_copies_are_apart(binding))) return 0;
    /* Extents were read through this process's addresses, which the target has no use for. */
    for (int i = 0; i < plan->pointer_count && plan->pointers[i]->is_source; i++) {
        PyObject *value = binding->given[plan->pointers[i]->index];
        set_address(plan->pointers[i], (scope){(char *)binding->frame},
                    PyObject_TypeCheck(value, &ky_handle_type) ? ((Handle *)value)->address : 0);
    }
    return 1;
}

static int match_keywords(const ky_plan *plan, PyObject *const *values, PyObject *keywords, PyObject **given) {
    int at = 0; /* keywords mostly come in the order of the parameters */
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(keywords); k++, at++) {
        PyObject *keyword = PyTuple_GET_ITEM(keywords, k);
        while (at < plan->count && plan->parameters[at].keyword != keyword) at++;
        if (at >= plan->count) {
            for (at = 0; at < plan->count; at++) {
                PyObject *name = plan->parameters[at].keyword;
                if (name == keyword || (name != Py_None && !PyUnicode_Compare(name, keyword))) break;
            }
        }
        if (at == plan->count || given[at]) return 0;
        given[at] = values[k];
    }
    return 1;
}

OUT_OF_LINE static int sort_arguments(const ky_plan *plan, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                                      ky_binding *binding) {
    if (count > plan->positional) return 0;
    for (int i = 0; i < plan->count; i++) binding->sorted[i] = i < count ? args[i] : NULL;
    binding->given = binding->sorted;
    return !keywords || match_keywords(plan, args + count, keywords, binding->sorted);
}

static inline void begin(ky_binding *binding) {
    binding->output_count = binding->has_watches = 0;
    binding->kept_count = 0, binding->kept = binding->few_kept;
}

OUT_OF_LINE static void give_up(ky_binding *binding) {
    PyErr_Clear();
    ky_binding_release(binding);
    begin(binding);
}

int ky_bind(const ky_plan *plan, PyObject *const *args, Py_ssize_t count, PyObject *keywords, ky_binding *binding) {
    binding->plan = plan, binding->given = args;
    if ((keywords || count != plan->sorted_count) && !sort_arguments(plan, args, count, keywords, binding)) return 0;
    begin(binding);
    if (KY_LIKELY(!binding->is_listing && !plan->needs_regions)) {
        binding->frame[0] = 0;
        if (KY_LIKELY(bind_frame(plan, binding, 0))) return 1;
        give_up(binding);
    }
    return bind_listing(plan, binding) || (give_up(binding), 0);
}
