/* Tracer and Tally: runs Unicorn under a block hook that stops it, keeps time and counts.
 *
 * Unicorn's own stop address is translated anew on every run, and its time limit starts a thread.
 * The extension does not link Unicorn: it is handed the three functions that it calls. */
#include "extension.h"

#include <time.h>

#include "tracer.h"

enum { CACHED_BLOCKS = 2048, BLOCKS_PER_POLL = 1 << 12 };
/* More than the way from a kernel back to the monitor takes. What comes after so many instructions
 * is counted again: a kernel can put its work off by changing where its caller returns to. */
enum { WAY_BACK = 256 };
#define SECONDS_PER_SIGNAL_CHECK 0.05

typedef struct {
    uint32_t address, size;
    ky_block_summary summary;
    uint64_t *counter;
} CachedBlock;

/* The cost of one function, from its entry until it returns, over any number of runs. */
typedef struct {
    PyObject_HEAD enum { BEFORE, INSIDE, AFTER, OVERDUE } phase;
    uint32_t mark; /* the address that ends either of the first two phases */
    uint32_t instructions_after;
    uint32_t first_stack, lowest_stack;
    int is_stack_unknown, was_stack_unknown;
    Py_buffer starts; /* uint32, in order: where each function starts */
    Py_buffer counts; /* uint64: instructions before the first start, then after each */
    CachedBlock cache[CACHED_BLOCKS];
} Tally;

typedef struct {
    PyObject_HEAD void *engine;
    int (*start)(void *engine, uint64_t begin, uint64_t until, uint64_t timeout, size_t count);
    int (*stop)(void *engine);
    int (*read_register)(void *engine, int number, void *value);
    int is_thumb, stack_register, link_register;
    ky_code memory;

    Tally *tally;
    PyThreadState *thread;
    uint32_t stop_address, blocks_left;
    double timeout, started, next_signal_check; /* the clock starts at the first poll */
    volatile char is_cancelled;                 /* by another thread */
    enum { RUNNING, ARRIVED, EXPIRED, INTERRUPTED } state;
} Tracer;

static uint32_t register_of(const Tracer *self, int number) {
    uint64_t value = 0;
    self->read_register(self->engine, number, &value);
    return (uint32_t)value;
}

static uint64_t *counter_of(const Tally *tally, uint32_t address) {
    const uint32_t *starts = tally->starts.buf;
    size_t low = 0, high = (size_t)tally->starts.len / sizeof *starts;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (starts[middle] <= address) low = middle + 1;
        else high = middle;
    }
    return (uint64_t *)tally->counts.buf + low;
}

static __attribute__((noinline)) void count_slowly(Tracer *self, uint32_t address, uint32_t size) {
    Tally *tally = self->tally;
    if (address == tally->mark && tally->phase == BEFORE) {
        tally->phase = INSIDE;
        tally->mark = register_of(self, self->link_register) & ~1u;
        tally->first_stack = tally->lowest_stack = register_of(self, self->stack_register);
    } else if (address == tally->mark && tally->phase == INSIDE) {
        tally->phase = AFTER;
        memset(tally->cache, 0, sizeof tally->cache);
    }
    if (tally->phase == AFTER) {
        tally->instructions_after += ky_summarize_block(&self->memory, self->is_thumb, address, size).instructions;
        if (tally->instructions_after > WAY_BACK) tally->phase = OVERDUE;
    }
    if (tally->phase == BEFORE || tally->phase == AFTER) return;
    CachedBlock *block = &tally->cache[address / 2 % CACHED_BLOCKS];
    if (block->address != address || block->size != size) {
        ky_block_summary summary = ky_summarize_block(&self->memory, self->is_thumb, address, size);
        *block = (CachedBlock){address, size, summary, counter_of(tally, address)};
    }
    *block->counter += block->summary.instructions;
    if (block->summary.depth || tally->is_stack_unknown) {
        uint32_t lowest = register_of(self, self->stack_register) - block->summary.depth;
        if (lowest < tally->lowest_stack) tally->lowest_stack = lowest;
    }
    tally->is_stack_unknown = block->summary.moves_stack;
    tally->was_stack_unknown |= block->summary.moves_stack;
}

static __attribute__((noinline)) void check_clock(Tracer *self) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    double now = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
    if (!self->started) {
        self->started = now;
        self->next_signal_check = now + SECONDS_PER_SIGNAL_CHECK;
    }
    int is_late = self->timeout && now - self->started >= self->timeout;
    if (self->state == RUNNING && (is_late || self->is_cancelled)) self->state = EXPIRED;
    if (self->state == RUNNING && now >= self->next_signal_check) {
        self->next_signal_check = now + SECONDS_PER_SIGNAL_CHECK;
        PyEval_RestoreThread(self->thread);
        if (PyErr_CheckSignals() < 0) self->state = INTERRUPTED;
        self->thread = PyEval_SaveThread();
    }
    self->blocks_left = self->state == RUNNING ? BLOCKS_PER_POLL : 1;
    if (self->state != RUNNING) self->stop(self->engine);
}

static void on_block(void *engine, uint64_t wide_address, uint32_t size, Tracer *self) {
    uint32_t address = (uint32_t)wide_address;
    if (address == self->stop_address) {
        if (self->state != INTERRUPTED) self->state = ARRIVED;
        self->stop(engine);
        return;
    }
    Tally *tally = self->tally;
    if (tally) { /* only blocks inside the function are ever cached */
        const CachedBlock *block = &tally->cache[address / 2 % CACHED_BLOCKS];
        if (block->address == address && block->size == size &&
            !(block->summary.depth | (uint32_t)(block->summary.moves_stack | tally->is_stack_unknown)))
            *block->counter += block->summary.instructions;
        else count_slowly(self, address, size);
    }
    if (!--self->blocks_left) check_clock(self);
}

static PyObject *tracer_run(Tracer *self, PyObject *args) {
    unsigned start;
    PyObject *tally;
    if (!PyArg_ParseTuple(args, "IIdO", &start, &self->stop_address, &self->timeout, &tally)) return NULL;
    self->tally = Py_IS_TYPE(tally, &ky_tally_type) ? (Tally *)tally : NULL;
    self->state = RUNNING;
    self->started = 0;
    self->is_cancelled = 0;
    self->blocks_left = BLOCKS_PER_POLL;
    self->thread = PyEval_SaveThread();
    int error = self->start(self->engine, start | (unsigned)self->is_thumb, 0, 0, 0);
    PyEval_RestoreThread(self->thread);
    self->tally = NULL;
    if (self->state == INTERRUPTED) return NULL;
    return PyLong_FromLong(self->state == ARRIVED ? 0 : self->state == EXPIRED ? -1 : error ? error : -2);
}

static PyObject *tracer_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    Tracer *self = (Tracer *)PyType_GenericAlloc(type, 0);
    if (self && !PyArg_ParseTuple(args, "k(kkk)(kII)p(ii)", &self->engine, &self->start, &self->stop,
                                  &self->read_register, &self->memory.bytes, &self->memory.address, &self->memory.size,
                                  &self->is_thumb, &self->stack_register, &self->link_register))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *tracer_hook(Tracer *self, void *unused) {
    return Py_BuildValue("(kk)", (unsigned long)on_block, (unsigned long)self);
}

PyTypeObject ky_tracer_type = {
    KY_TYPE("Tracer", Tracer),
    .tp_new = tracer_new,
    .tp_members = (PyMemberDef[]){{"is_cancelled", T_BOOL, offsetof(Tracer, is_cancelled), 0, NULL}, {NULL}},
    .tp_getset = (PyGetSetDef[]){{"hook", (getter)tracer_hook, NULL, NULL, NULL}, {NULL}},
    .tp_methods = (PyMethodDef[]){{"run", KY_METHOD(tracer_run), METH_VARARGS, NULL}, {NULL}},
};

static PyObject *tally_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    Tally *self = (Tally *)PyType_GenericAlloc(type, 0);
    if (self && !PyArg_ParseTuple(args, "Iy*w*", &self->mark, &self->starts, &self->counts)) Py_CLEAR(self);
    if (self && self->counts.len / 8 <= self->starts.len / 4) {
        PyErr_SetString(PyExc_ValueError, "there must be one count more than there are starts");
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static void tally_dealloc(Tally *self) {
    PyBuffer_Release(&self->starts);
    PyBuffer_Release(&self->counts);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *tally_stack_bytes(Tally *self, void *unused) {
    return PyLong_FromUnsignedLong(self->first_stack - self->lowest_stack);
}

PyTypeObject ky_tally_type = {
    KY_TYPE("Tally", Tally),
    .tp_new = tally_new,
    .tp_dealloc = (destructor)tally_dealloc,
    .tp_members =
        (PyMemberDef[]){
            {"stack_pointer", T_UINT, offsetof(Tally, first_stack), READONLY, NULL},
            {"has_sized_frames", T_INT, offsetof(Tally, was_stack_unknown), READONLY, NULL},
            {NULL},
        },
    .tp_getset = (PyGetSetDef[]){{"stack_bytes", (getter)tally_stack_bytes, NULL, NULL, NULL}, {NULL}},
};
