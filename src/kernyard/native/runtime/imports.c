/* Calls the Python side of an import. It gets copies, so whatever it keeps stays valid. */
#include "extension.h"

static void copy_back(void *to, size_t size, PyObject *from) {
    if (PyByteArray_Check(from) && (size_t)PyByteArray_GET_SIZE(from) == size)
        memcpy(to, PyByteArray_AS_STRING(from), size);
}

int ky_run_import(PyObject *handler, uint32_t id, ky_slot *frame, uint32_t slot_count, const ky_block *blocks,
                  uint32_t block_count) {
    size_t frame_size = slot_count * sizeof *frame;
    PyObject *frame_copy = PyByteArray_FromStringAndSize((char *)frame, (Py_ssize_t)frame_size);
    PyObject *copies = frame_copy ? PyTuple_New(block_count) : NULL;
    for (uint32_t i = 0; copies && i < block_count; i++) {
        PyObject *copy = blocks[i].data ? PyByteArray_FromStringAndSize(blocks[i].data, (Py_ssize_t)blocks[i].size)
                                        : Py_NewRef(Py_None);
        if (copy) PyTuple_SET_ITEM(copies, i, copy);
        else Py_CLEAR(copies);
    }
    PyObject *result = copies ? PyObject_CallFunction(handler, "IOO", id, frame_copy, copies) : NULL;
    if (result) {
        copy_back(frame, frame_size, frame_copy);
        for (uint32_t i = 0; i < block_count; i++)
            if (blocks[i].flags & KY_WRITES) copy_back(blocks[i].data, blocks[i].size, PyTuple_GET_ITEM(copies, i));
    }
    Py_XDECREF(frame_copy);
    Py_XDECREF(copies);
    Py_XDECREF(result);
    return result ? 0 : -1;
}
