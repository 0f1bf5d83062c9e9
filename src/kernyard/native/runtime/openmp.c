/* GNU OpenMP across a fork. It keeps a pool for each thread that has led a team, and in a child,
 * where that pool's threads are gone, the next team would wait for them for ever.
 *
 * So the pool of the thread that forks is ended first, and both processes start a new one. That
 * would lose the values of threadprivate variables; if any may exist, the child refuses instead. */
#include "openmp.h"

#include <dlfcn.h>
#include <pthread.h>

enum { MOST_RUNTIMES = 16, PAUSE_SOFT = 1 };

typedef int (*pause_function)(int kind);

static pause_function runtimes[MOST_RUNTIMES]; /* each copy of libgomp; none is ever unloaded */
static int has_unpausable_runtime, users_with_variables;
static int is_pool_ended, has_lost_pool;
static pthread_t lost_leader;

void ky_openmp_find(ky_openmp *use, void *image) {
    use->is_used = dlsym(image, "GOMP_parallel") && !dlsym(image, "__kmpc_fork_call"); /* LLVM's copes */
    if (!use->is_used) return;
    size_t block = 0;
    use->has_variables = dlinfo(image, RTLD_DI_TLS_MODID, &block) != 0 || block;
    pause_function pause = (pause_function)dlsym(image, "omp_pause_resource_all");
    int at = 0;
    while (at < MOST_RUNTIMES && runtimes[at] && runtimes[at] != pause) at++;
    if (pause && at < MOST_RUNTIMES) runtimes[at] = pause;
    else has_unpausable_runtime = 1;
}

int ky_openmp_admit(ky_openmp *use, PyObject *name) {
    if (has_lost_pool && pthread_equal(lost_leader, pthread_self())) {
        PyErr_Format(ky_target_error,
                     "%S uses OpenMP, whose threads were lost when this process was forked; start it with "
                     "multiprocessing's \"spawn\", or call the kernel from a new thread",
                     name);
        return -1;
    }
    users_with_variables += use->has_variables && !use->has_run;
    use->has_run = 1;
    return 0;
}

void ky_openmp_forget(ky_openmp *use) {
    users_with_variables -= use->has_variables && use->has_run;
    use->has_run = 0;
}

PyObject *ky_openmp_before_fork(PyObject *module, PyObject *unused) {
    int is_lost_already = has_lost_pool && pthread_equal(lost_leader, pthread_self());
    is_pool_ended = !is_lost_already && !has_unpausable_runtime && !users_with_variables;
    for (int i = 0; is_pool_ended && i < MOST_RUNTIMES && runtimes[i]; i++)
        is_pool_ended = runtimes[i](PAUSE_SOFT) == 0; /* it fails inside a team */
    Py_RETURN_NONE;
}

void ky_openmp_after_fork(void) {
    has_lost_pool = (*runtimes || has_unpausable_runtime) && !is_pool_ended;
    lost_leader = pthread_self();
    is_pool_ended = 0;
}
