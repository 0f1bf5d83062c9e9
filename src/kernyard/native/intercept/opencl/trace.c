/* `kernyard trace`: each launch's time by the device's timer, on a track for its queue. */
#define _GNU_SOURCE
#include <stdlib.h>

#include "../../hosted/linux.h"
#include "stream.h"

typedef struct {
    ky_kernel *kernel;
    uint64_t id, queued;
    uint32_t track;
} timing;

/* The device's clock is tied to the host's at the moment of each enqueue. */
static void note_time(cl_event event, cl_int status, void *data) {
    timing *launch = data;
    cl_ulong queued, start, end;
    if (status == CL_COMPLETE && !KY_CL_GET(GetEventProfilingInfo, queued, event, CL_PROFILING_COMMAND_QUEUED) &&
        !KY_CL_GET(GetEventProfilingInfo, start, event, CL_PROFILING_COMMAND_START) &&
        !KY_CL_GET(GetEventProfilingInfo, end, event, CL_PROFILING_COMMAND_END) && start <= end) {
        uint64_t from = launch->queued + (start > queued ? start - queued : 0);
        ky_run_time(launch->kernel, launch->id, from, from + (end - start), launch->track);
    }
    free(launch);
    cl.ReleaseEvent(event);
    ky_cl_fulfil();
}

cl_int ky_cl_trace(const ky_cl_launch *launch) {
    cl_event event;
    uint64_t now = ky_nanoseconds();
    cl_int status = ky_cl_enqueue(launch, launch->handle, launch->wait_count, launch->waits, &event);
    if (status) return status;
    if (launch->event) cl.RetainEvent(*launch->event = event);
    timing *pending = ky_cl_allocate(sizeof *pending);
    *pending = (timing){launch->kernel->named, launch->id, now, ky_cl_track_of(launch->queue)};
    ky_cl_expect();
    if (cl.SetEventCallback(event, CL_COMPLETE, note_time, pending)) note_time(event, CL_INVALID_VALUE, pending);
    return CL_SUCCESS;
}
