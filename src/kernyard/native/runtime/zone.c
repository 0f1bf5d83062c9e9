/* Zone: a worker's shared memory, mapped at its full size and backed only as far as it is grown. */
#include "extension.h"

#include <sys/mman.h>

int ky_zone_grow(Zone *zone, uint64_t size) {
    if (size <= zone->grown) return 1;
    if (size > zone->size || ftruncate(zone->file, (off_t)size) < 0) return 0;
    zone->grown = size;
    return 1;
}

void ky_zone_discard(Zone *zone, uint64_t offset, uint64_t size) {
    if (madvise(zone->memory + offset, size, MADV_REMOVE) < 0) memset(zone->memory + offset, 0, size);
}

static int read_range(Zone *zone, PyObject *args, unsigned long *offset, unsigned long *size) {
    if (!PyArg_ParseTuple(args, "kk", offset, size)) return 0;
    if (*offset <= zone->size && *size <= zone->size - *offset && ky_zone_grow(zone, *offset + *size)) return 1;
    PyErr_NoMemory();
    return 0;
}

static PyObject *zone_view(Zone *zone, PyObject *args) {
    unsigned long offset, size;
    if (!read_range(zone, args, &offset, &size)) return NULL;
    PyObject *array = PyArray_SimpleNewFromData(1, &(npy_intp){(npy_intp)size}, NPY_UINT8, zone->memory + offset);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(zone)) < 0) Py_CLEAR(array);
    return array;
}

static PyObject *zone_discard(Zone *zone, PyObject *args) {
    unsigned long offset, size;
    if (!read_range(zone, args, &offset, &size)) return NULL;
    ky_zone_discard(zone, offset, size);
    Py_RETURN_NONE;
}

/* Views may outlive it, so its addresses stay readable; but the memory and the file go. */
static PyObject *zone_close(Zone *zone, PyObject *unused) {
    if (zone->file >= 0) {
        mmap(zone->memory, zone->size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
        close(zone->file);
    }
    zone->file = -1;
    zone->grown = 0;
    Py_RETURN_NONE;
}

static PyObject *zone_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    int file;
    unsigned long size;
    if (!PyArg_ParseTuple(args, "ik", &file, &size)) return NULL;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
    Zone *zone = (Zone *)(memory == MAP_FAILED ? PyErr_SetFromErrno(PyExc_OSError) : type->tp_alloc(type, 0));
    if (!zone) {
        if (memory != MAP_FAILED) munmap(memory, size);
        close(file);
        return NULL;
    }
    zone->memory = memory;
    zone->size = size;
    zone->file = file;
    return (PyObject *)zone;
}

static void zone_dealloc(Zone *zone) {
    munmap(zone->memory, zone->size);
    if (zone->file >= 0) close(zone->file);
    Py_TYPE(zone)->tp_free(zone);
}

PyTypeObject ky_zone_type = {
    KY_TYPE("Zone", Zone),
    .tp_new = zone_new,
    .tp_dealloc = (destructor)zone_dealloc,
    .tp_methods =
        (PyMethodDef[]){
            {"view", KY_METHOD(zone_view), METH_VARARGS, NULL},
            {"discard", KY_METHOD(zone_discard), METH_VARARGS, NULL},
            {"close", KY_METHOD(zone_close), METH_NOARGS, NULL},
            {NULL},
        },
};
