/* The events that the program sees.
 *
 * Whatever waits for a captured launch must also wait for the snapshots after it, so the program
 * gets the event of the last of those. Asked about that, the layer answers for the kernel's. */
#ifndef KY_OPENCL_EVENTS_H
#define KY_OPENCL_EVENTS_H

#include "api.h"

KY_HIDDEN void ky_cl_hook_events(ky_cl_api *hooks);

/* The program is about to get its one reference to `given`. */
KY_HIDDEN void ky_cl_stand_in(cl_event given, cl_event kernels_own);

/* Whether the program has a user event that it has yet to set, or has cancelled: not every driver
 * calls back for the commands that then fail. */
KY_HIDDEN int ky_cl_has_unset_event(void);

#endif
