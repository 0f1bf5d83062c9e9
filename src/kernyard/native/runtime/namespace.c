/* The base of Module. `module.name` is part of most calls, and __getattr__ would double
 * its cost; this also lets a kernel have any name at all without hiding the module's state. */
#include "extension.h"

typedef struct {
    PyObject_HEAD PyObject *known; /* a dict, looked at first */
} Namespace;

static PyObject *namespace_get(Namespace *self, PyObject *name) {
    PyObject *found = self->known ? PyDict_GetItemWithError(self->known, name) : NULL;
    if (found) return Py_NewRef(found);
    found = PyErr_Occurred() ? NULL : PyObject_GenericGetAttr((PyObject *)self, name);
    if (found || !self->known || !PyErr_ExceptionMatches(PyExc_AttributeError)) return found;
    PyErr_Clear();
    return PyObject_CallMethod((PyObject *)self, "_ky_missing", "O", name);
}

static int namespace_init(Namespace *self, PyObject *args, PyObject *keywords) {
    PyObject *known;
    if (!PyArg_ParseTuple(args, "O!", &PyDict_Type, &known)) return -1;
    Py_XSETREF(self->known, Py_NewRef(known));
    return 0;
}

static int namespace_traverse(Namespace *self, visitproc visit, void *arg) {
    Py_VISIT(self->known);
    return 0;
}

static void namespace_dealloc(Namespace *self) {
    PyObject_GC_UnTrack(self);
    Py_CLEAR(self->known);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject ky_namespace_type = {
    KY_TYPE("Namespace", Namespace),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)namespace_init,
    .tp_getattro = (getattrofunc)namespace_get,
    .tp_traverse = (traverseproc)namespace_traverse,
    .tp_dealloc = (destructor)namespace_dealloc,
};
