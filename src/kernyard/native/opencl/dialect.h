/* Lets declarations in OpenCL C be read as C. targets/opencl/signatures.py puts it in front of
 * them, and finds the qualifiers again by the names of these attributes. */
#define __kernel __attribute__((ky_kernel))
#define __global __attribute__((ky_global))
#define __constant __attribute__((ky_constant)) const
#define __local __attribute__((ky_local))
#define __private
#define __read_only __attribute__((ky_read_only))
#define __write_only __attribute__((ky_write_only))
#define __read_write __attribute__((ky_read_write))
#define kernel __kernel
#define global __global
#define constant __constant
#define local __local
#define private __private
#define read_only __read_only
#define write_only __write_only
#define read_write __read_write

#define __ENDIAN_LITTLE__ 1
#define CL_VERSION_1_0 100
#define CL_VERSION_1_1 110
#define CL_VERSION_1_2 120
#define CL_VERSION_2_0 200
#define CL_VERSION_3_0 300

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong, size_t, uintptr_t;
typedef long ptrdiff_t, intptr_t;
typedef int atomic_int;
typedef uint atomic_uint;
typedef long atomic_long;
typedef ulong atomic_ulong;
typedef float atomic_float;
typedef double atomic_double;
typedef struct ky_opaque *sampler_t, *queue_t, *image1d_t, *image1d_array_t, *image1d_buffer_t, *image2d_t,
    *image2d_array_t, *image2d_depth_t, *image2d_array_depth_t, *image3d_t;

#define KY_VECTOR(name, bytes) typedef char name __attribute__((vector_size(bytes), aligned(bytes)));
#define KY_VECTORS(item, bytes)   \
    KY_VECTOR(item##2, 2 * bytes) \
    KY_VECTOR(item##3, 4 * bytes) \
    KY_VECTOR(item##4, 4 * bytes) \
    KY_VECTOR(item##8, 8 * bytes) \
    KY_VECTOR(item##16, 16 * bytes)
KY_VECTORS(char, 1)
KY_VECTORS(uchar, 1)
KY_VECTORS(short, 2)
KY_VECTORS(ushort, 2)
KY_VECTORS(half, 2)
KY_VECTORS(int, 4)
KY_VECTORS(uint, 4)
KY_VECTORS(float, 4)
KY_VECTORS(long, 8)
KY_VECTORS(ulong, 8)
KY_VECTORS(double, 8)

#ifdef __FLT16_MAX__
typedef _Float16 half;
#else
typedef __fp16 half;
#endif
