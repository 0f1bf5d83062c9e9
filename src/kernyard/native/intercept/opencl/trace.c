/* `kernyard trace`: each launch's time by the device's timer, on a track for its queue. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>

#include "../../hosted/linux.h"
#include "../record.h"
#include "../sizes.h"
#include "stream.h"

enum { CLOCKS = 256 };

typedef struct {
    ky_kernel *kernel;
    ky_size_tally *sizes;
    uint64_t id, queued;
    uint32_t track;
} timing;

int ky_cl_times_of(cl_event event, cl_ulong *start, cl_ulong *end) {
    return event && !KY_CL_GET(GetEventProfilingInfo, *start, event, CL_PROFILING_COMMAND_START) &&
           !KY_CL_GET(GetEventProfilingInfo, *end, event, CL_PROFILING_COMMAND_END) && *start <= *end;
}

/* Each enqueue shows how far the host's clock is at least ahead of the device's. Since the most that has been
 * seen only grows, launches that followed one another on the device do not overlap on the timeline. */
static uint64_t host_ahead(uint32_t track, int64_t seen) {
    static struct {
        uint32_t track;
        int64_t ahead;
    } clocks[CLOCKS];
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    size_t index = track % CLOCKS;
    if (clocks[index].track == track && clocks[index].ahead > seen) seen = clocks[index].ahead;
    clocks[index].track = track, clocks[index].ahead = seen;
    pthread_mutex_unlock(&lock);
    return (uint64_t)seen;
}

static void note_time(cl_event event, cl_int status, void *data) {
    timing *launch = data;
    cl_ulong queued, start, end;
    if (status == CL_COMPLETE && !KY_CL_GET(GetEventProfilingInfo, queued, event, CL_PROFILING_COMMAND_QUEUED) &&
        ky_cl_times_of(event, &start, &end)) {
        uint64_t ahead = host_ahead(launch->track, (int64_t)(launch->queued - queued));
        ky_run_time(launch->kernel, launch->id, start + ahead, end + ahead, launch->track);
        ky_sizes_time(launch->sizes, end - start);
    }
    free(launch);
    cl.ReleaseEvent(event);
    ky_cl_fulfil();
}

/* Of a launch that the driver has taken. */
static ky_size_tally *count_sizes(const ky_cl_launch *launch) {
    const ky_kernel *kernel = launch->kernel->named;
    int64_t global[3], local[3];
    size_t rank = launch->global && launch->rank <= 3 ? launch->rank : 0;
    uint64_t hash = ky_sizes_hash_start(kernel);
    for (size_t i = 0; i < rank; i++) {
        global[i] = (int64_t)launch->global[i], local[i] = launch->local ? (int64_t)launch->local[i] : 0;
        hash = ky_sizes_hash(ky_sizes_hash(hash, (uint64_t)global[i]), (uint64_t)local[i]);
    }
    ky_size_tally *sizes = ky_sizes_find(hash);
    if (!sizes && ky_sizes_has_room(kernel)) {
        ky_text members = {0};
        ky_add_lengths(&members, "global_size", global, rank);
        if (launch->local) ky_add_lengths(&members, "local_size", local, rank);
        sizes = ky_sizes_add(kernel, hash, &members);
    }
    ky_sizes_count(sizes, launch->id);
    return sizes;
}

cl_int ky_cl_trace(const ky_cl_launch *launch, cl_kernel kernel) {
    cl_event event;
    uint64_t now = ky_nanoseconds();
    cl_int status = ky_cl_enqueue(launch, kernel, launch->wait_count, launch->waits, &event);
    if (status) return status;
    if (launch->event) cl.RetainEvent(*launch->event = event);
    timing *pending = ky_cl_allocate(sizeof *pending);
    ky_size_tally *sizes = ky_run.mode == KY_TRACE ? count_sizes(launch) : NULL;
    *pending = (timing){launch->kernel->named, sizes, launch->id, now, ky_cl_track_of(launch->queue)};
    ky_cl_expect();
    if (cl.SetEventCallback(event, CL_COMPLETE, note_time, pending)) note_time(event, CL_INVALID_VALUE, pending);
    return CL_SUCCESS;
}
