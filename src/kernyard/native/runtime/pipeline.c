/* Sends queued launches to a remote agent without waiting for those before them.
 *
 * They behave as if each ran only once the last had ended: one that reads an array which an
 * earlier one writes is held back, and so is all that follows a launch while it calls imports. */
#include "remote.h"

enum { MOST_QUEUED = 4096, MOST_FLYING_BYTES = 16 << 20 };
enum { MOST_COMPARED = 256 }; /* launches that a new one's inputs are compared with */

static ky_flight *flight_at(const StreamChannel *self, size_t number) { return &self->flights[number % MOST_QUEUED]; }

/* The frame is each launch's own, so only the other spans count. */
static int has_spans(const ky_flight *flight, uint32_t flag) {
    return (flag == KY_READS ? flight->read_bytes : flight->written_bytes) > flight->spans->size;
}

static int reads_from(const ky_flight *reader, const ky_flight *writer) {
    for (const ky_span *written = writer->spans + 1; written < writer->spans + writer->count; written++) {
        if (!(written->flags & KY_WRITES)) continue;
        for (const ky_span *read = reader->spans + 1; read < reader->spans + reader->count; read++)
            if (read->flags & KY_READS && read->data < written->data + written->size &&
                written->data < read->data + read->size)
                return 1;
    }
    return 0;
}

static int must_wait(const StreamChannel *self, const ky_flight *flight) {
    size_t flying = self->sent - self->first;
    if (!flying) return 0;
    if (flying >= self->window || self->flying_bytes > MOST_FLYING_BYTES) return 1;
    if (!self->flying_writers || !has_spans(flight, KY_READS)) return 0;
    if (flying > MOST_COMPARED) return 1;
    for (size_t number = self->first; number < self->sent; number++)
        if (reads_from(flight, flight_at(self, number))) return 1;
    return 0;
}

static void count_flying(StreamChannel *self, const ky_flight *flight, int sign) {
    self->flying_bytes += (uint64_t)(int64_t)sign * flight->bytes;
    self->flying_writers += (size_t)(sign * has_spans(flight, KY_WRITES));
}

/* Returns 0 with an exception set if there was no memory even for the oldest. */
static int send_what_may_go(StreamChannel *self) {
    for (; self->is_running && self->sent < self->last; self->sent++) {
        ky_flight *flight = flight_at(self, self->sent);
        if (!ky_flight_fits(self, flight) || must_wait(self, flight)) break;
        if (ky_flight_send(self, flight) < 0) {
            if (self->sent == self->first) return 0;
            PyErr_Clear();
            break;
        }
        count_flying(self, flight, 1);
    }
    return 1;
}

void ky_pipeline_recall(StreamChannel *self) {
    if (self->sent == self->first) return;
    while (self->sent > self->first + 1) count_flying(self, flight_at(self, --self->sent), -1);
    self->window = 0; /* more imports are likely; it opens again as launches end */
}

static int land_oldest(StreamChannel *self) {
    ky_flight *flight = flight_at(self, self->first);
    int status = self->sent > self->first || send_what_may_go(self) ? 0 : -1;
    int is_sent = self->sent > self->first;
    if (!status) status = ky_flight_finish(self, flight, is_sent);
    PyObject *outcome = status < 0 ? ky_take_exception() : Py_NewRef(Py_None);
    if (is_sent) count_flying(self, flight, -1);
    else self->sent++;
    self->first++;
    self->window += self->window < MOST_QUEUED;
    status = PyList_Append(self->landed, outcome);
    Py_DECREF(outcome);
    ky_flight_release(flight);
    return status;
}

int ky_pipeline_drain(StreamChannel *self) {
    while (!self->depth && self->first < self->last)
        if (land_oldest(self) < 0) return -1;
    return 0;
}

PyObject *ky_pipeline_land(StreamChannel *self, PyObject *unused) {
    if (!send_what_may_go(self)) PyErr_Clear(); /* land_oldest meets it again */
    if (self->is_running && self->sent > self->first && !PyList_GET_SIZE(self->landed)) {
        double patience = ky_channel_patience(self, flight_at(self, self->first)->launch->timeout);
        if (ky_stream_await_bell(&self->stream, patience)) return PyList_New(0);
    }
    /* After the worker's end all go at once, so that none is left for the next worker. */
    while (self->first < self->last && (!PyList_GET_SIZE(self->landed) || !self->is_running ||
                                        (self->sent > self->first && ky_stream_has_reply(&self->stream))))
        if (land_oldest(self) < 0) return NULL;
    PyObject *landed = self->landed, *fresh = PyList_New(0);
    if (fresh) self->landed = fresh;
    return fresh ? landed : NULL;
}

PyObject *ky_pipeline_queue(StreamPort *port, PyObject *launch) {
    StreamChannel *self = port->channel;
    if (!Py_IS_TYPE(launch, &ky_raw_launch_type)) return PyErr_Format(PyExc_TypeError, "not a RawLaunch");
    if (self->last - self->first == MOST_QUEUED) return PyErr_Format(PyExc_OverflowError, "the pipeline is full");
    if (!self->flights) {
        if (!(self->flights = PyMem_Calloc(MOST_QUEUED, sizeof(ky_flight)))) return PyErr_NoMemory();
        self->window = MOST_QUEUED;
    }
    ky_flight *flight = flight_at(self, self->last);
    if (ky_flight_prepare(self, flight, port->module, &((RawLaunch *)launch)->launch) < 0) return NULL;
    flight->owner = Py_NewRef(launch);
    self->last++;
    Py_RETURN_NONE;
}

void ky_pipeline_clear(StreamChannel *self) {
    while (self->first < self->last) ky_flight_release(flight_at(self, self->first++));
    PyMem_Free(self->flights);
}
