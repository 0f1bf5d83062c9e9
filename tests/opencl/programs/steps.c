/* An OpenCL program in C: `steps SCENARIO [LAUNCHES [ELEMENTS]]`. Each launch adds STEP to a row. */
#define CL_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static const char *source = "kernel void bump(global int *rows, long row) {\n"
                            "    rows[row * get_global_size(0) + get_global_id(0)] += STEP;\n"
                            "}\n"
                            "kernel void other(global int *rows) { rows[0] += 1000; }\n";
static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static cl_mem rows;

static void check(cl_int status) {
    if (status) printf("error %d\n", status), exit(3);
}

static cl_program build(void) {
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    check(clBuildProgram(program, 0, NULL, "-DSTEP=1", NULL, NULL));
    return program;
}

static void bump(cl_program program, cl_long row, size_t width, cl_event after, cl_event *event) {
    cl_kernel kernel = clCreateKernel(program, "bump", NULL);
    check(clSetKernelArg(kernel, 0, sizeof rows, &rows));
    check(clSetKernelArg(kernel, 1, sizeof row, &row));
    check(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &width, NULL, !!after, after ? &after : NULL, event));
    clReleaseKernel(kernel);
}

static cl_uint references(void) {
    cl_uint count;
    clGetContextInfo(context, CL_CONTEXT_REFERENCE_COUNT, sizeof count, &count, NULL);
    return count;
}

static long peak_megabytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss >> 10;
}

int main(int count, char **words) {
    const char *scenario = words[1];
    int launches = count > 2 ? atoi(words[2]) : 3, shown[4] = {0}, zero = 0;
    size_t size = count > 3 ? atol(words[3]) * sizeof(int) : sizeof shown;
    cl_platform_id platform;
    check(clGetPlatformIDs(1, &platform, NULL));
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, strcmp(scenario, "timed") ? 0 : CL_QUEUE_PROFILING_ENABLE, NULL);
    rows = clCreateBuffer(context, strcmp(scenario, "hidden") ? 0 : CL_MEM_HOST_NO_ACCESS, size, NULL, NULL);
    check(clEnqueueFillBuffer(queue, rows, &zero, sizeof zero, 0, size, 0, NULL, NULL));
    clFinish(queue);
    cl_uint before = references();
    cl_program program = build();

    if (!strcmp(scenario, "crash")) bump(program, 1L << 44, 1, NULL, NULL);
    if (!strcmp(scenario, "timed")) {
        cl_event event;
        cl_ulong start, end;
        bump(program, 0, size / sizeof(int), NULL, &event);
        clRetainEvent(event), clReleaseEvent(event), clWaitForEvents(1, &event);
        check(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof start, &start, NULL));
        check(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
        return printf("%lu\n", end - start) < 0;
    }
    if (!strcmp(scenario, "programs")) { /* how many programs the context has with two of ours, and after */
        cl_program second = build();
        bump(program, 0, 1, NULL, NULL), clFinish(queue);
        cl_uint with_one = references();
        bump(second, 0, 1, NULL, NULL), clFinish(queue);
        cl_uint with_both = references();
        clReleaseProgram(program), clReleaseProgram(second);
        return printf("%u %u %u\n", with_one - before, with_both - before, references() - before) < 0;
    }
    int is_burst = !strcmp(scenario, "burst") || !strcmp(scenario, "hidden"), is_stuck = !strcmp(scenario, "stuck");
    if (is_burst) bump(program, 3, 1, NULL, NULL), clFinish(queue);
    long peak = peak_megabytes();
    cl_event go = is_burst || is_stuck ? clCreateUserEvent(context, NULL) : NULL;
    for (int i = 0; i < launches; i++) bump(program, i % 4, 1, i == launches - 1 || is_burst ? go : NULL, NULL);
    if (is_stuck || !strcmp(scenario, "leave")) return clFlush(queue);
    if (go) clSetUserEventStatus(go, CL_COMPLETE);

    cl_kernel other = clCreateKernel(program, "other", NULL);
    cl_mem copy = clCreateBuffer(context, 0, sizeof shown, NULL, NULL);
    check(clSetKernelArg(other, 0, sizeof rows, &rows));
    check(clEnqueueTask(queue, other, 0, NULL, NULL));
    check(clEnqueueCopyBuffer(queue, rows, copy, 0, 0, sizeof shown, 0, NULL, NULL));
    check(clEnqueueReadBuffer(queue, copy, CL_TRUE, 0, sizeof shown, shown, 0, NULL, NULL));
    printf("%d %d %d %d\n", shown[0], shown[1], shown[2], shown[3]);
    if (is_burst) printf("%ld\n", peak_megabytes() - peak);
    return 0;
}
