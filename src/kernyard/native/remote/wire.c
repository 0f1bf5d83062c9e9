/* The agent's end of the byte stream. Small packets are gathered, and large ones are not copied. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../hosted/linux.h"
#include "agent.h"

enum { BUFFER_BYTES = 64 << 10, PIPE_BYTES = 1 << 20, MOST_BYTES_AT_ONCE = 1 << 30 };
enum { GATHER_NANOSECONDS = 1000 * 1000, ALIVE_NANOSECONDS = 250 * 1000 * 1000 };

static int reader, writer, outputs[3];
static char *input, *output;
static size_t input_begin, input_end, output_size;
static uint64_t quiet_since; /* when the caller last heard from the agent, or had no need to */

int ky_wire_prepare(void) {
    input = mmap(NULL, 2 * BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (input == MAP_FAILED) return 0;
    output = input + BUFFER_BYTES;
    madvise(input, 2 * BUFFER_BYTES, MADV_DONTFORK); /* a worker must not find an earlier one's data */
    reader = dup(STDIN_FILENO);
    writer = dup(STDOUT_FILENO);
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++) {
        int ends[2];
        if (pipe(ends) < 0 || dup2(ends[1], stream) < 0) return 0;
        close(ends[1]);
        outputs[stream] = ends[0];
        fcntl(ends[0], F_SETFL, O_NONBLOCK);
    }
    fcntl(reader, F_SETPIPE_SZ, PIPE_BYTES); /* if they are pipes, and the system allows it */
    fcntl(writer, F_SETPIPE_SZ, PIPE_BYTES);
    return reader >= 0 && writer >= 0;
}

size_t ky_wire_take_output(int stream, void *text, size_t room) {
    ssize_t size = read(outputs[stream], text, room);
    return size > 0 ? (size_t)size : 0;
}

/* Returns the reader's events, and sets `*was_needed` if the supervisor had any. */
static int watch(short events, int milliseconds, int *was_needed) {
    struct pollfd polls[1 + KY_SUPERVISOR_POLLS] = {{reader, events, 0}};
    ky_supervisor_watch(&ky_remote, polls + 1);
    int ready = poll(polls, 1 + KY_SUPERVISOR_POLLS, milliseconds);
    if (ready <= 0) return 0;
    *was_needed = ready > (polls->revents != 0);
    if (*was_needed) ky_supervisor_attend(&ky_remote, polls + 1);
    return polls->revents;
}

static size_t limited(uint64_t size, size_t most) { return size < most ? (size_t)size : most; }

static void write_fully(const char *data, uint64_t size) {
    while (size) {
        ssize_t written = write(writer, data, limited(size, MOST_BYTES_AT_ONCE));
        if (written > 0) data += written, size -= (uint64_t)written;
        else if (errno == EAGAIN) poll(&(struct pollfd){writer, POLLOUT, 0}, 1, -1);
        else if (errno != EINTR) ky_remote_exit();
    }
    quiet_since = ky_nanoseconds();
}

void ky_wire_flush(void) {
    if (output_size) write_fully(output, output_size);
    output_size = 0;
}

void ky_wire_write(const void *data, uint64_t size) {
    if (size > BUFFER_BYTES - output_size) ky_wire_flush();
    if (size > BUFFER_BYTES) return write_fully(data, size);
    if (size) memcpy(output + output_size, data, (size_t)size);
    output_size += (size_t)size;
}

void ky_wire_begin(int kind, uint64_t a, uint64_t b, uint64_t size) {
    ky_packet packet = {.mark = KY_PACKET_MARK, .kind = (uint8_t)kind, .a = a, .b = b, .size = size};
    ky_wire_write(&packet, sizeof packet);
}

void ky_wire_send(int kind, uint64_t a, uint64_t b, const void *payload, uint64_t size) {
    ky_wire_begin(kind, a, b, size);
    ky_wire_write(payload, size);
}

void ky_wire_keep_up(uint64_t now) {
    if (!output_size && now > quiet_since + ALIVE_NANOSECONDS) ky_wire_begin(KY_REMOTE_ALIVE, 0, 0, 0);
    if (now > quiet_since + GATHER_NANOSECONDS) ky_wire_flush();
}

static size_t read_ready(void *data, size_t room) {
    ssize_t size = read(reader, data, room);
    if (size == 0 || (size < 0 && errno != EINTR && errno != EAGAIN)) ky_remote_exit();
    return size > 0 ? (size_t)size : 0;
}

static size_t read_some(void *data, size_t room) {
    int unused;
    ky_wire_flush();
    while (!watch(POLLIN, -1, &unused)) {
    }
    return read_ready(data, room);
}

void ky_wire_read(void *data, uint64_t size) {
    for (char *at = data; size;) {
        size_t piece = limited(size, input_end - input_begin);
        if (piece) {
            if (at) memcpy(at, input + input_begin, piece);
            input_begin += piece;
        } else {
            if (at && size >= BUFFER_BYTES) piece = read_some(at, limited(size, MOST_BYTES_AT_ONCE));
            else input_begin = 0, input_end = read_some(input, BUFFER_BYTES);
            ky_wire_keep_up(ky_nanoseconds()); /* a slow link is not a stalled one */
        }
        if (at) at += piece;
        size -= piece;
    }
}

char *ky_wire_read_all(uint64_t size) {
    enum { NULS = 3 };
    char *data = size < SIZE_MAX / 2 ? calloc(1, (size_t)size + NULS) : NULL;
    if (!data) ky_remote_exit();
    ky_wire_read(data, size);
    return data;
}

ky_packet ky_wire_receive(void) {
    if (input_begin == input_end) {
        input_begin = 0;
        input_end = read_some(input, BUFFER_BYTES);
        quiet_since = ky_nanoseconds();
    }
    ky_packet packet;
    ky_wire_read(&packet, sizeof packet);
    if (packet.mark != KY_PACKET_MARK) ky_remote_exit();
    return packet;
}

int ky_wire_glance(void) {
    int was_needed = 0, is_empty = input_begin == input_end;
    int events = watch(POLLRDHUP | (is_empty ? POLLIN : 0), 0, &was_needed);
    if (events & ~POLLIN) ky_remote_exit();
    if (events) input_begin = 0, input_end = read_ready(input, BUFFER_BYTES);
    return was_needed;
}

int ky_wire_is_next(int kind) {
    return input_end - input_begin >= sizeof(ky_packet) && input[input_begin + offsetof(ky_packet, kind)] == kind;
}

const char *ky_wire_peek(size_t *size) {
    *size = input_end - input_begin;
    return input + input_begin;
}
