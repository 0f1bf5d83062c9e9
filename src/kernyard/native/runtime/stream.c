#include "stream.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "../hosted/linux.h"

enum { READ_BYTES = 256 << 10, KEPT_BYTES = 64 << 20, REPORTED_FROM_BYTES = 128 << 10 };
enum { TICK_MILLISECONDS = 100, TICK_NANOSECONDS = TICK_MILLISECONDS * 1000 * 1000 };
enum { SUSPENDED_NANOSECONDS = 10 * TICK_NANOSECONDS };
enum { RUNG = -64 };

static size_t size_of(const ky_bytes *bytes) { return bytes->end - bytes->begin; }

static void release(ky_bytes *bytes) {
    free(bytes->data);
    *bytes = (ky_bytes){0};
}

/* Makes room for `size` more bytes. Needs no GIL. */
static int reserve(ky_bytes *bytes, size_t size) {
    size_t held = size_of(bytes);
    if (!held && bytes->capacity > KEPT_BYTES && size < KEPT_BYTES) release(bytes);
    if (!held) bytes->begin = bytes->end = 0;
    if (size <= bytes->capacity - bytes->end) return 1;
    if (bytes->begin) memmove(bytes->data, bytes->data + bytes->begin, held);
    bytes->begin = 0, bytes->end = held;
    if (size <= bytes->capacity - held) return 1;
    size_t capacity = held + size + held / 2;
    char *data = realloc(bytes->data, capacity);
    if (data) bytes->data = data, bytes->capacity = capacity;
    return data != NULL;
}

void ky_stream_clear(ky_stream *stream) {
    release(&stream->in);
    release(&stream->out);
    if (stream->bell >= 0) close(stream->bell);
    stream->reader = stream->writer = stream->bell = -1;
}

char *ky_stream_queue(ky_stream *stream, ky_packet packet) {
    ky_bytes *out = &stream->out;
    if (!reserve(out, sizeof packet + packet.size)) return (char *)PyErr_NoMemory();
    packet.mark = KY_PACKET_MARK;
    char *payload = mempcpy(out->data + out->end, &packet, sizeof packet);
    out->end += sizeof packet + packet.size;
    return payload;
}

/* How many bytes the next packet lacks, or MALFORMED. Signs of life are dropped. */
static int64_t lacking(ky_stream *stream, ky_packet *packet) {
    for (ky_bytes *in = &stream->in;; in->begin += sizeof *packet) {
        packet->size = 0;
        if (size_of(in) < sizeof *packet) return (int64_t)(sizeof *packet - size_of(in));
        memcpy(packet, in->data + in->begin, sizeof *packet);
        if (packet->mark != KY_PACKET_MARK || packet->size > stream->most_bytes) return MALFORMED;
        if (packet->kind == KY_REMOTE_ALIVE && !packet->size) continue;
        size_t whole = sizeof *packet + packet->size;
        return size_of(in) < whole ? (int64_t)(whole - size_of(in)) : 0;
    }
}

int ky_stream_has_reply(ky_stream *stream) {
    ky_packet packet;
    return lacking(stream, &packet) == 0 && packet.kind == KY_REPLY;
}

static int is_passing(int error) { return error == EAGAIN || error == EINTR; }

/* Moves what bytes it can, waiting a tick at most. Returns how many came, CUT or RUNG. Needs no GIL. */
static ssize_t move_bytes(ky_stream *stream, int bell, int *was_signalled) {
    ky_bytes *in = &stream->in, *out = &stream->out;
    if (size_of(out)) {
        ssize_t written = write(stream->writer, out->data + out->begin, size_of(out));
        if (written >= 0) out->begin += (size_t)written;
        else if (!is_passing(errno)) out->begin = out->end; /* replies may still be on their way */
    }
    struct pollfd polls[] = {{stream->reader, POLLIN, 0}, {bell, POLLIN, 0}, {stream->writer, POLLOUT, 0}};
    *was_signalled = poll(polls, size_of(out) ? 3 : 2, TICK_MILLISECONDS) < 0;
    if (!polls->revents) return polls[1].revents && eventfd_read(bell, &(eventfd_t){0}) == 0 ? RUNG : 0;
    ssize_t size = read(stream->reader, in->data + in->end, in->capacity - in->end);
    if (size <= 0) return size < 0 && is_passing(errno) ? 0 : CUT;
    in->end += (size_t)size;
    return size;
}

static int report(ky_stream *stream, int is_outgoing, size_t moved, size_t whole) {
    stream->is_reporting = whole != 0;
    PyObject *done =
        PyObject_CallFunction(stream->on_transfer, "inn", is_outgoing, (Py_ssize_t)moved, (Py_ssize_t)whole);
    Py_XDECREF(done);
    return done != NULL;
}

/* What is done between waits. Returns 0 with an exception set. */
static int tick(ky_stream *stream, const ky_packet *coming) {
    const ky_bytes *out = &stream->out;
    if (PyErr_CheckSignals() < 0) return 0;
    if (coming->size >= REPORTED_FROM_BYTES) return report(stream, 0, size_of(&stream->in), coming->size);
    if (size_of(out) && out->end >= REPORTED_FROM_BYTES) return report(stream, 1, out->begin, out->end);
    return !stream->is_reporting || report(stream, 0, 0, 0);
}

static int await_packet(ky_stream *stream, double patience, int bell, ky_packet *packet) {
    if (stream->reader < 0 || stream->is_cancelled) return CUT;
    PyThreadState *thread = PyEval_SaveThread();
    uint64_t ticked = ky_nanoseconds();
    if (!stream->heard) stream->heard = ticked;
    int outcome = 0;
    for (int64_t lack; !outcome && (lack = lacking(stream, packet));) {
        int was_signalled = 0;
        size_t room = packet->size || lack > READ_BYTES ? (size_t)lack : READ_BYTES;
        ssize_t size = lack > 0 && reserve(&stream->in, room) ? move_bytes(stream, bell, &was_signalled) : MALFORMED;
        uint64_t now = ky_nanoseconds();
        /* After Ctrl-Z, ssh was stopped too, and the silence says nothing of the link. */
        if (size > 0 || now - ticked > SUSPENDED_NANOSECONDS) stream->heard = now;
        int is_overdue = (double)(now - stream->heard) * 1e-9 > patience;
        if (size < 0) {
            outcome = size == RUNG && is_overdue ? STALLED : (int)size;
        } else if (was_signalled || now - ticked >= TICK_NANOSECONDS) {
            PyEval_RestoreThread(thread);
            if (!tick(stream, packet)) outcome = INTERRUPTED;
            else if (stream->reader < 0 || stream->is_cancelled) outcome = CUT; /* by a handler, or a thread */
            else if (!was_signalled && is_overdue) outcome = STALLED;
            thread = PyEval_SaveThread();
            ticked = now;
        }
    }
    PyEval_RestoreThread(thread);
    if (stream->is_reporting && outcome != RUNG) {
        PyObject *raised = PyErr_Occurred() ? ky_take_exception() : NULL;
        if (!report(stream, 0, 0, 0)) PyErr_Clear();
        if (raised) ky_raise(raised);
    }
    return outcome;
}

int ky_stream_await_bell(ky_stream *stream, double patience) {
    ky_packet packet;
    int outcome = lacking(stream, &packet) ? await_packet(stream, patience, stream->bell, &packet) : 0;
    if (outcome == INTERRUPTED) PyErr_Clear(); /* from on_transfer, since signals go to another thread */
    return outcome == RUNG;
}

int ky_stream_receive(ky_stream *stream, double patience, ky_packet *packet, const char **payload) {
    int outcome = lacking(stream, packet) ? await_packet(stream, patience, -1, packet) : 0;
    stream->heard = 0;
    if (outcome) return outcome;
    *payload = stream->in.data + stream->in.begin + sizeof *packet;
    stream->in.begin += sizeof *packet + packet->size;
    return 0;
}
