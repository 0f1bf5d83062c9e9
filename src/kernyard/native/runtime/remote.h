/* StreamChannel and StreamPort: the caller's side of a remote agent. The target's gate is held.
 *
 * Nothing that comes is trusted: sizes are compared with the caller's own before a byte is copied. */
#ifndef KY_REMOTE_H
#define KY_REMOTE_H

#include "stream.h"

/* A launch, laid out in the worker's arena. */
typedef struct {
    ky_launch *launch;
    uint32_t module, count;
    ky_span *spans;
    ky_place *places;
    uint64_t *positions; /* of each span in the reply; before that, in the request */
    uint32_t *span_of;
    uint64_t end; /* in the arena */
    uint64_t bytes, read_bytes, written_bytes;
    PyObject *owner; /* of `launch`, if it was queued */
} ky_flight;

typedef struct {
    PyObject_HEAD ky_stream stream;
    double patience; /* seconds of silence */
    PyObject *on_event, *on_failure;
    /* Of the worker: */
    int is_running, depth, pointer_size;
    uint64_t address, arena_size, most_bytes;
    uint64_t cursor; /* the end of the launches in progress */
    unsigned long outer_requests;
    /* Queued launches, in a ring. Those from `first` to `sent` are under way. */
    ky_flight *flights;
    size_t first, sent, last;
    size_t window; /* how many may be */
    uint64_t flying_bytes;
    size_t flying_writers;
    PyObject *landed; /* a list of None or an exception for each that has ended */
} StreamChannel;

typedef struct {
    Port port;
    StreamChannel *channel;
    uint32_t module;
} StreamPort;

/* remote.c */

double ky_channel_patience(const StreamChannel *self, double timeout);
int ky_flight_fits(const StreamChannel *self, const ky_flight *flight);

/* These three return 0, or -1 with an exception set. */
int ky_flight_prepare(StreamChannel *self, ky_flight *flight, uint32_t module, ky_launch *launch);
/* Queues its packet. It must be no larger than the arena. */
int ky_flight_send(StreamChannel *self, ky_flight *flight);
/* Waits for its reply, and copies its results. `is_sent` is false if it did not fit. */
int ky_flight_finish(StreamChannel *self, ky_flight *flight, int is_sent);
void ky_flight_release(ky_flight *flight);

/* pipeline.c */

PyObject *ky_pipeline_queue(StreamPort *port, PyObject *launch);
PyObject *ky_pipeline_land(StreamChannel *self, PyObject *unused);
/* Ends every queued launch, since another request must come after them. */
int ky_pipeline_drain(StreamChannel *self);
/* The oldest has called an import, so the agent will pass over those that were sent behind it. */
void ky_pipeline_recall(StreamChannel *self);
void ky_pipeline_clear(StreamChannel *self);

#endif
