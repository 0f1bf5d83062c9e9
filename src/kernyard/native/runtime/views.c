/* Sees DLPack tensors and objects with the buffer protocol as NumPy arrays, as runtime/arrays.py does. */
#include "plan.h"

static PyObject *dlpack_name, *from_dlpack;

static int find_numpy(void) {
    PyObject *numpy = PyImport_ImportModule("numpy");
    if (numpy && (dlpack_name = PyUnicode_InternFromString("__dlpack__")))
        from_dlpack = PyObject_GetAttrString(numpy, "from_dlpack");
    Py_XDECREF(numpy);
    return from_dlpack != NULL;
}

/* NULL, perhaps with an exception, for what is no foreign array. Bytes may be text, and are left alone. */
static PyObject *view_of(PyObject *value) {
    if (PyArray_Check(value) || PyArray_IsAnyScalar(value) || PyByteArray_Check(value) ||
        PyObject_TypeCheck(value, &ky_handle_type) || (!from_dlpack && !find_numpy()))
        return NULL;
    if (PyObject_HasAttr(value, dlpack_name)) return PyObject_CallOneArg(from_dlpack, value);
    PyObject *memory = PyObject_CheckBuffer(value) ? PyMemoryView_FromObject(value) : NULL;
    PyObject *array = memory ? PyArray_FROM_O(memory) : NULL;
    Py_XDECREF(memory);
    return array;
}

PyObject *ky_with_views(PyObject *const *args, Py_ssize_t count) {
    PyObject *viewed = PyTuple_New(count);
    int has_views = 0;
    for (Py_ssize_t i = 0; viewed && i < count; i++) {
        PyObject *view = view_of(args[i]);
        has_views |= view != NULL;
        PyTuple_SET_ITEM(viewed, i, view ? view : Py_NewRef(args[i]));
        if (PyErr_Occurred()) Py_CLEAR(viewed);
    }
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception)) PyErr_Clear();
    if (!has_views) Py_CLEAR(viewed);
    return viewed;
}
