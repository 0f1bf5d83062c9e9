/* The part of OpenCL's binary interface that the layer uses, so that it builds without OpenCL's
 * headers. tests/opencl/test_api.py checks every line against them. */
#ifndef KY_OPENCL_API_H
#define KY_OPENCL_API_H

#include "../../core/abi.h"

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_sampler *cl_sampler;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

#ifndef __OPENCL_CL_H
typedef struct cl_image_format {
    cl_uint image_channel_order, image_channel_data_type;
} cl_image_format;

typedef struct cl_image_desc {
    cl_uint image_type;
    size_t image_width, image_height, image_depth, image_array_size, image_row_pitch, image_slice_pitch;
    cl_uint num_mip_levels, num_samples;
    cl_mem buffer;
} cl_image_desc;

enum {
    CL_SUCCESS = 0,
    CL_COMPLETE = 0,
    CL_INVALID_VALUE = -30,
    CL_INVALID_PROGRAM_EXECUTABLE = -45,
    CL_INVALID_KERNEL_ARGS = -52,
    CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE = 1 << 0,
    CL_QUEUE_PROFILING_ENABLE = 1 << 1,
    CL_QUEUE_ON_DEVICE = 1 << 2,
    CL_MEM_READ_WRITE = 1 << 0,
    CL_MEM_READ_ONLY = 1 << 2,
    CL_MEM_USE_HOST_PTR = 1 << 3,
    CL_MEM_HOST_WRITE_ONLY = 1 << 7,
    CL_MEM_HOST_NO_ACCESS = 1 << 9,
    CL_KERNEL_ARG_TYPE_CONST = 1 << 0,
    CL_DEVICE_NAME = 0x102B,
    CL_QUEUE_DEVICE = 0x1091,
    CL_QUEUE_PROPERTIES = 0x1093,
    CL_SNORM_INT8 = 0x10D0,
    CL_MEM_OBJECT_BUFFER = 0x10F0,
    CL_MEM_OBJECT_IMAGE1D_ARRAY = 0x10F5,
    CL_MEM_OBJECT_IMAGE1D_BUFFER = 0x10F6,
    CL_MEM_OBJECT_IMAGE2D_ARRAY = 0x10F3,
    CL_MEM_OBJECT_IMAGE3D = 0x10F2,
    CL_MEM_OBJECT_PIPE = 0x10F7,
    CL_MEM_TYPE = 0x1100,
    CL_MEM_FLAGS = 0x1101,
    CL_MEM_SIZE = 0x1102,
    CL_MEM_HOST_PTR = 0x1103,
    CL_MEM_ASSOCIATED_MEMOBJECT = 0x1107,
    CL_MEM_OFFSET = 0x1108,
    CL_IMAGE_FORMAT = 0x1110,
    CL_IMAGE_ELEMENT_SIZE = 0x1111,
    CL_IMAGE_WIDTH = 0x1114,
    CL_IMAGE_HEIGHT = 0x1115,
    CL_IMAGE_DEPTH = 0x1116,
    CL_IMAGE_ARRAY_SIZE = 0x1117,
    CL_IMAGE_NUM_MIP_LEVELS = 0x1119,
    CL_IMAGE_NUM_SAMPLES = 0x111A,
    CL_SAMPLER_NORMALIZED_COORDS = 0x1152,
    CL_SAMPLER_ADDRESSING_MODE = 0x1153,
    CL_SAMPLER_FILTER_MODE = 0x1154,
    CL_PROGRAM_CONTEXT = 0x1161,
    CL_PROGRAM_NUM_DEVICES = 0x1162,
    CL_PROGRAM_DEVICES = 0x1163,
    CL_PROGRAM_BINARY_SIZES = 0x1165,
    CL_PROGRAM_BINARIES = 0x1166,
    CL_PROGRAM_KERNEL_NAMES = 0x1168,
    CL_PROGRAM_BUILD_LOG = 0x1183,
    CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE = 0x1185,
    CL_KERNEL_FUNCTION_NAME = 0x1190,
    CL_KERNEL_NUM_ARGS = 0x1191,
    CL_KERNEL_PROGRAM = 0x1194,
    CL_KERNEL_ARG_ADDRESS_QUALIFIER = 0x1196,
    CL_KERNEL_ARG_ACCESS_QUALIFIER = 0x1197,
    CL_KERNEL_ARG_TYPE_NAME = 0x1198,
    CL_KERNEL_ARG_TYPE_QUALIFIER = 0x1199,
    CL_KERNEL_ARG_NAME = 0x119A,
    CL_KERNEL_ARG_ADDRESS_GLOBAL = 0x119B,
    CL_KERNEL_ARG_ADDRESS_LOCAL = 0x119C,
    CL_KERNEL_ARG_ADDRESS_CONSTANT = 0x119D,
    CL_KERNEL_ARG_ADDRESS_PRIVATE = 0x119E,
    CL_KERNEL_ARG_ACCESS_READ_ONLY = 0x11A0,
    CL_KERNEL_COMPILE_WORK_GROUP_SIZE = 0x11B1,
    CL_KERNEL_EXEC_INFO_SVM_PTRS = 0x11B6,
    CL_EVENT_COMMAND_TYPE = 0x11D1,
    CL_EVENT_COMMAND_EXECUTION_STATUS = 0x11D3,
    CL_BUFFER_CREATE_TYPE_REGION = 0x1220,
    CL_PROFILING_COMMAND_QUEUED = 0x1280,
    CL_PROFILING_COMMAND_START = 0x1282,
    CL_PROFILING_COMMAND_END = 0x1283,
    CL_LAYER_API_VERSION = 0x4240,
    CL_LAYER_NAME = 0x4241,
    CL_LAYER_API_VERSION_100 = 100,
};
#endif

typedef void (*ky_cl_built)(cl_program, void *);

#define KY_CL_INFO cl_uint, size_t, void *, size_t *
#define KY_CL_WAIT cl_uint, const cl_event *, cl_event *
#define KY_CL_DEVICES cl_uint, const cl_device_id *
#define KY_CL_SIZES const size_t *, const size_t *
#define KY_CL_FORMAT cl_ulong, const cl_image_format *

/* Each function's place in the loader's dispatch table, result, name and parameters. */
#define KY_CL_FUNCTIONS(X)                                                                                             \
    X(3, cl_int, GetDeviceInfo, cl_device_id, KY_CL_INFO)                                                              \
    X(9, cl_command_queue, CreateCommandQueue, cl_context, cl_device_id, cl_ulong, cl_int *)                           \
    X(12, cl_int, GetCommandQueueInfo, cl_command_queue, KY_CL_INFO)                                                   \
    X(14, cl_mem, CreateBuffer, cl_context, cl_ulong, size_t, void *, cl_int *)                                        \
    X(15, cl_mem, CreateImage2D, cl_context, KY_CL_FORMAT, size_t, size_t, size_t, void *, cl_int *)                   \
    X(16, cl_mem, CreateImage3D, cl_context, KY_CL_FORMAT, size_t, size_t, size_t, size_t, size_t, void *, cl_int *)   \
    X(18, cl_int, ReleaseMemObject, cl_mem)                                                                            \
    X(20, cl_int, GetMemObjectInfo, cl_mem, KY_CL_INFO)                                                                \
    X(21, cl_int, GetImageInfo, cl_mem, KY_CL_INFO)                                                                    \
    X(22, cl_sampler, CreateSampler, cl_context, cl_uint, cl_uint, cl_uint, cl_int *)                                  \
    X(23, cl_int, RetainSampler, cl_sampler)                                                                           \
    X(24, cl_int, ReleaseSampler, cl_sampler)                                                                          \
    X(25, cl_int, GetSamplerInfo, cl_sampler, KY_CL_INFO)                                                              \
    X(26, cl_program, CreateProgramWithSource, cl_context, cl_uint, const char **, const size_t *, cl_int *)           \
    X(27, cl_program, CreateProgramWithBinary, cl_context, KY_CL_DEVICES, const size_t *, const unsigned char **,      \
      cl_int *, cl_int *)                                                                                              \
    X(28, cl_int, RetainProgram, cl_program)                                                                           \
    X(29, cl_int, ReleaseProgram, cl_program)                                                                          \
    X(30, cl_int, BuildProgram, cl_program, KY_CL_DEVICES, const char *, ky_cl_built, void *)                          \
    X(32, cl_int, GetProgramInfo, cl_program, KY_CL_INFO)                                                              \
    X(33, cl_int, GetProgramBuildInfo, cl_program, cl_device_id, KY_CL_INFO)                                           \
    X(34, cl_kernel, CreateKernel, cl_program, const char *, cl_int *)                                                 \
    X(35, cl_int, CreateKernelsInProgram, cl_program, cl_uint, cl_kernel *, cl_uint *)                                 \
    X(36, cl_int, RetainKernel, cl_kernel)                                                                             \
    X(37, cl_int, ReleaseKernel, cl_kernel)                                                                            \
    X(38, cl_int, SetKernelArg, cl_kernel, cl_uint, size_t, const void *)                                              \
    X(39, cl_int, GetKernelInfo, cl_kernel, KY_CL_INFO)                                                                \
    X(40, cl_int, GetKernelWorkGroupInfo, cl_kernel, cl_device_id, KY_CL_INFO)                                         \
    X(41, cl_int, WaitForEvents, cl_uint, const cl_event *)                                                            \
    X(42, cl_int, GetEventInfo, cl_event, KY_CL_INFO)                                                                  \
    X(43, cl_int, RetainEvent, cl_event)                                                                               \
    X(44, cl_int, ReleaseEvent, cl_event)                                                                              \
    X(45, cl_int, GetEventProfilingInfo, cl_event, KY_CL_INFO)                                                         \
    X(46, cl_int, Flush, cl_command_queue)                                                                             \
    X(48, cl_int, EnqueueReadBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, KY_CL_WAIT)            \
    X(50, cl_int, EnqueueCopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t, KY_CL_WAIT)             \
    X(51, cl_int, EnqueueReadImage, cl_command_queue, cl_mem, cl_uint, KY_CL_SIZES, size_t, size_t, void *,            \
      KY_CL_WAIT)                                                                                                      \
    X(53, cl_int, EnqueueCopyImage, cl_command_queue, cl_mem, cl_mem, KY_CL_SIZES, const size_t *, KY_CL_WAIT)         \
    X(59, cl_int, EnqueueNDRangeKernel, cl_command_queue, cl_kernel, cl_uint, KY_CL_SIZES, const size_t *, KY_CL_WAIT) \
    X(60, cl_int, EnqueueTask, cl_command_queue, cl_kernel, KY_CL_WAIT)                                                \
    X(66, cl_mem, CreateFromGLBuffer, cl_context, cl_ulong, cl_uint, cl_int *)                                         \
    X(81, cl_int, SetEventCallback, cl_event, cl_int, void (*)(cl_event, cl_int, void *), void *)                      \
    X(82, cl_mem, CreateSubBuffer, cl_mem, cl_ulong, cl_uint, const void *, cl_int *)                                  \
    X(83, cl_int, SetMemObjectDestructorCallback, cl_mem, void (*)(cl_mem, void *), void *)                            \
    X(84, cl_event, CreateUserEvent, cl_context, cl_int *)                                                             \
    X(85, cl_int, SetUserEventStatus, cl_event, cl_int)                                                                \
    X(96, cl_mem, CreateImage, cl_context, KY_CL_FORMAT, const cl_image_desc *, void *, cl_int *)                      \
    X(97, cl_program, CreateProgramWithBuiltInKernels, cl_context, KY_CL_DEVICES, const char *, cl_int *)              \
    X(98, cl_int, CompileProgram, cl_program, KY_CL_DEVICES, const char *, cl_uint, const cl_program *, const char **, \
      ky_cl_built, void *)                                                                                             \
    X(99, cl_program, LinkProgram, cl_context, KY_CL_DEVICES, const char *, cl_uint, const cl_program *, ky_cl_built,  \
      void *, cl_int *)                                                                                                \
    X(101, cl_int, GetKernelArgInfo, cl_kernel, cl_uint, KY_CL_INFO)                                                   \
    X(102, cl_int, EnqueueFillBuffer, cl_command_queue, cl_mem, const void *, size_t, size_t, size_t, KY_CL_WAIT)      \
    X(105, cl_int, EnqueueMarkerWithWaitList, cl_command_queue, KY_CL_WAIT)                                            \
    X(107, void *, GetExtensionFunctionAddressForPlatform, cl_platform_id, const char *)                               \
    X(108, cl_mem, CreateFromGLTexture, cl_context, cl_ulong, cl_uint, cl_int, cl_uint, cl_int *)                      \
    X(123, cl_command_queue, CreateCommandQueueWithProperties, cl_context, cl_device_id, const cl_ulong *, cl_int *)   \
    X(124, cl_mem, CreatePipe, cl_context, cl_ulong, cl_uint, cl_uint, const intptr_t *, cl_int *)                     \
    X(126, void *, SVMAlloc, cl_context, cl_ulong, size_t, cl_uint)                                                    \
    X(127, void, SVMFree, cl_context, void *)                                                                          \
    X(128, cl_int, EnqueueSVMFree, cl_command_queue, cl_uint, void **,                                                 \
      void (*)(cl_command_queue, cl_uint, void **, void *), void *, KY_CL_WAIT)                                        \
    X(129, cl_int, EnqueueSVMMemcpy, cl_command_queue, cl_uint, void *, const void *, size_t, KY_CL_WAIT)              \
    X(130, cl_int, EnqueueSVMMemFill, cl_command_queue, void *, const void *, size_t, size_t, KY_CL_WAIT)              \
    X(133, cl_sampler, CreateSamplerWithProperties, cl_context, const cl_ulong *, cl_int *)                            \
    X(134, cl_int, SetKernelArgSVMPointer, cl_kernel, cl_uint, const void *)                                           \
    X(135, cl_int, SetKernelExecInfo, cl_kernel, cl_uint, size_t, const void *)                                        \
    X(137, cl_kernel, CloneKernel, cl_kernel, cl_int *)                                                                \
    X(138, cl_program, CreateProgramWithIL, cl_context, const void *, size_t, cl_int *)                                \
    X(145, cl_int, SetProgramSpecializationConstant, cl_program, cl_uint, size_t, const void *)                        \
    X(146, cl_mem, CreateBufferWithProperties, cl_context, const cl_ulong *, cl_ulong, size_t, void *, cl_int *)       \
    X(147, cl_mem, CreateImageWithProperties, cl_context, const cl_ulong *, KY_CL_FORMAT, const cl_image_desc *,       \
      void *, cl_int *)

enum { KY_CL_TABLE_LENGTH = 149 };

typedef struct ky_cl_api {
#define X(place, result, name, ...) result (*name)(__VA_ARGS__);
    KY_CL_FUNCTIONS(X)
#undef X
} ky_cl_api;

/* The next layer, or the driver. */
extern KY_HIDDEN ky_cl_api cl;

/* Reads a value of fixed size with one of the Get...Info functions. */
#define KY_CL_GET(function, variable, ...) cl.function(__VA_ARGS__, sizeof(variable), &(variable), NULL)

/* The same for a string, which is left empty on failure and is freed by the caller. */
#define KY_CL_GET_STRING(function, ...)                                        \
    ({                                                                         \
        size_t size_ = 0;                                                      \
        if (cl.function(__VA_ARGS__, 0, NULL, &size_)) size_ = 0;              \
        char *text_ = ky_cl_allocate(size_ + 1);                               \
        if (size_ && cl.function(__VA_ARGS__, size_, text_, NULL)) *text_ = 0; \
        text_;                                                                 \
    })

#endif
