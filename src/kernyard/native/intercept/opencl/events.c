#include "events.h"

#include "map.h"

static ky_map stand_ins;
static atomic_long unset_count;

void ky_cl_stand_in(cl_event given, cl_event kernels_own) {
    cl.RetainEvent(kernels_own);
    ky_map_add(&stand_ins, given, kernels_own);
}

int ky_cl_has_unset_event(void) { return unset_count > 0; }

static cl_int retain(cl_event event) {
    ky_map_retain(&stand_ins, event);
    return cl.RetainEvent(event);
}

static cl_int release(cl_event event) {
    cl_event kernels_own = ky_map_release(&stand_ins, event);
    if (kernels_own) cl.ReleaseEvent(kernels_own);
    return cl.ReleaseEvent(event);
}

static cl_int get_info(cl_event event, cl_uint what, size_t size, void *value, size_t *needed) {
    cl_event kernels_own = what == CL_EVENT_COMMAND_TYPE ? ky_map_find(&stand_ins, event) : NULL;
    return cl.GetEventInfo(kernels_own ? kernels_own : event, what, size, value, needed);
}

static cl_int get_times(cl_event event, cl_uint what, size_t size, void *value, size_t *needed) {
    cl_event kernels_own = ky_map_find(&stand_ins, event);
    return cl.GetEventProfilingInfo(kernels_own ? kernels_own : event, what, size, value, needed);
}

static cl_event create_user_event(cl_context context, cl_int *status) {
    cl_event event = cl.CreateUserEvent(context, status);
    if (event) unset_count++;
    return event;
}

static cl_int set_user_event(cl_event event, cl_int value) {
    cl_int status = cl.SetUserEventStatus(event, value);
    if (!status && value == CL_COMPLETE) unset_count--;
    return status;
}

void ky_cl_hook_events(ky_cl_api *hooks) {
    hooks->RetainEvent = retain;
    hooks->ReleaseEvent = release;
    hooks->GetEventInfo = get_info;
    hooks->GetEventProfilingInfo = get_times;
    hooks->CreateUserEvent = create_user_event;
    hooks->SetUserEventStatus = set_user_event;
}
