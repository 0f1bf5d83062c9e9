/* Run under the layer. Prints lines of nanoseconds per enqueue: without the layer, with it for a
 * kernel of another name, and with it for a launch of another id.
 *
 * The three take turns in one process. For the first, a copy of the loader is started while
 * OPENCL_LAYERS is unset. A user event holds each batch back, so the device takes no core. */
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <fcntl.h>
#include <time.h>

enum { BATCH = 200, ROUNDS = 600, RIVALS = 3 };
typedef __typeof__(clEnqueueNDRangeKernel) *enqueuer;

static enqueuer load_bare(void) {
    Dl_info loader;
    char path[64];
    cl_uint count;
    dladdr(dlsym(RTLD_NEXT, "clGetPlatformIDs"), &loader);
    int copy = memfd_create("loader", 0);
    sendfile(copy, open(loader.dli_fname, O_RDONLY), NULL, 1 << 30);
    snprintf(path, sizeof path, "/proc/self/fd/%d", copy);
    unsetenv("OPENCL_LAYERS");
    void *library = dlopen(path, RTLD_NOW | RTLD_DEEPBIND);
    ((__typeof__(clGetPlatformIDs) *)dlsym(library, "clGetPlatformIDs"))(0, NULL, &count);
    return dlsym(library, "clEnqueueNDRangeKernel");
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static double sample(cl_context context, cl_command_queue queue, enqueuer enqueue, cl_kernel kernel) {
    size_t one = 1;
    cl_event go = clCreateUserEvent(context, NULL);
    clEnqueueMarkerWithWaitList(queue, 1, &go, NULL);
    double start = now();
    for (int i = 0; i < BATCH; i++)
        if (enqueue(queue, kernel, 1, NULL, &one, &one, 0, NULL, NULL)) exit(1);
    double time = (now() - start) / BATCH;
    clSetUserEventStatus(go, CL_COMPLETE);
    clFinish(queue);
    clReleaseEvent(go);
    return time;
}

int main(void) {
    const char *source = "kernel void ignored(global int *x) {} kernel void watched(global int *x) {}";
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
        return 1;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 0, NULL, NULL, NULL, NULL);
    cl_mem buffer = clCreateBuffer(context, 0, 4, NULL, NULL);
    cl_kernel ignored = clCreateKernel(program, "ignored", NULL), watched = clCreateKernel(program, "watched", NULL);
    clSetKernelArg(ignored, 0, sizeof buffer, &buffer);
    clSetKernelArg(watched, 0, sizeof buffer, &buffer);
    enqueuer layered = dlsym(RTLD_NEXT, "clEnqueueNDRangeKernel");
    enqueuer enqueuers[RIVALS] = {load_bare(), layered, layered};
    cl_kernel kernels[RIVALS] = {watched, ignored, watched};
    for (int round = 0; round < ROUNDS; round++) {
        double times[RIVALS];
        for (int turn = 0; turn < RIVALS; turn++) {
            int rival = (round + turn) % RIVALS;
            times[rival] = sample(context, queue, enqueuers[rival], kernels[rival]);
        }
        printf("%f %f %f\n", times[0], times[1], times[2]);
    }
    return 0;
}
