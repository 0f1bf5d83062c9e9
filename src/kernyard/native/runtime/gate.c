/* Gate and Route. The GIL guards their fields; `turn` only hands the gate to a waiter. */
#include "extension.h"

enum { HANDED_OVER = -1, SIGNAL_CHECK_MICROSECONDS = 100 * 1000 };

int ky_gate_try_enter(Gate *gate) {
    if (!gate->is_exclusive) return 1;
    unsigned long self = PyThread_get_thread_ident();
    if (gate->depth && gate->owner != self) return 0;
    gate->owner = self;
    gate->depth++;
    return 1;
}

void ky_gate_leave(Gate *gate) {
    if (!gate->is_exclusive || --gate->depth || !gate->waiters) return;
    /* Staying closed keeps this thread from coming back in ahead of the waiters. */
    gate->depth = HANDED_OVER;
    gate->owner = 0;
    PyThread_release_lock(gate->turn);
}

static PyObject *gate_enter(Gate *gate, PyObject *unused) {
    if (ky_gate_try_enter(gate)) Py_RETURN_NONE;
    gate->waiters++;
    PyLockStatus status;
    do {
        Py_BEGIN_ALLOW_THREADS status = PyThread_acquire_lock_timed(gate->turn, SIGNAL_CHECK_MICROSECONDS, 1);
        Py_END_ALLOW_THREADS
    } while (status != PY_LOCK_ACQUIRED && PyErr_CheckSignals() == 0);
    gate->waiters--;
    if (status != PY_LOCK_ACQUIRED) {
        if (!gate->waiters && PyThread_acquire_lock(gate->turn, NOWAIT_LOCK)) gate->depth = 0;
        return NULL;
    }
    gate->owner = PyThread_get_thread_ident();
    gate->depth = 1;
    Py_RETURN_NONE;
}

static PyObject *gate_leave(Gate *gate, PyObject *unused) {
    if (gate->depth > 0) ky_gate_leave(gate);
    Py_RETURN_NONE;
}

static PyObject *gate_detour(Gate *gate, PyObject *is_on) {
    gate->detours += is_on == Py_True ? 1 : -1;
    Py_RETURN_NONE;
}

static PyObject *gate_after_fork(Gate *gate, PyObject *unused) {
    gate->waiters = 0;
    PyThread_acquire_lock(gate->turn, NOWAIT_LOCK);
    if (gate->owner != PyThread_get_thread_ident()) gate->depth = 0;
    Py_RETURN_NONE;
}

static PyObject *gate_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    int is_exclusive;
    if (!PyArg_ParseTuple(args, "p", &is_exclusive)) return NULL;
    Gate *gate = (Gate *)type->tp_alloc(type, 0);
    if (!gate) return NULL;
    gate->is_exclusive = is_exclusive;
    if (!(gate->turn = PyThread_allocate_lock())) {
        Py_DECREF(gate);
        return PyErr_NoMemory();
    }
    PyThread_acquire_lock(gate->turn, NOWAIT_LOCK);
    return (PyObject *)gate;
}

static void gate_dealloc(Gate *gate) {
    if (gate->turn) PyThread_free_lock(gate->turn);
    Py_TYPE(gate)->tp_free(gate);
}

PyTypeObject ky_gate_type = {
    KY_TYPE("Gate", Gate),
    .tp_new = gate_new,
    .tp_dealloc = (destructor)gate_dealloc,
    .tp_members =
        (PyMemberDef[]){
            {"depth", T_INT, offsetof(Gate, depth), READONLY, NULL},
            {"waiters", T_INT, offsetof(Gate, waiters), READONLY, NULL},
            {NULL},
        },
    .tp_methods =
        (PyMethodDef[]){
            {"enter", KY_METHOD(gate_enter), METH_NOARGS, NULL},
            {"leave", KY_METHOD(gate_leave), METH_NOARGS, NULL},
            {"detour", KY_METHOD(gate_detour), METH_O, NULL},
            {"after_fork", KY_METHOD(gate_after_fork), METH_NOARGS, NULL},
            {NULL},
        },
};

static int route_init(Route *route, PyObject *args, PyObject *keywords) {
    PyObject *gate, *space;
    if (!PyArg_ParseTuple(args, "O!O", &ky_gate_type, &gate, &space)) return -1;
    Py_XSETREF(route->gate, (Gate *)Py_NewRef(gate));
    Py_XSETREF(route->space, Py_NewRef(space));
    return 0;
}

static void route_dealloc(Route *route) {
    Py_XDECREF(route->gate);
    Py_XDECREF(route->space);
    Py_XDECREF(route->port);
    Py_TYPE(route)->tp_free(route);
}

PyTypeObject ky_route_type = {
    KY_TYPE("Route", Route),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_init = (initproc)route_init,
    .tp_dealloc = (destructor)route_dealloc,
    .tp_members =
        (PyMemberDef[]){
            {"port", T_OBJECT, offsetof(Route, port), 0, NULL},
            {"is_open", T_BOOL, offsetof(Route, is_open), 0, NULL},
            {NULL},
        },
};
