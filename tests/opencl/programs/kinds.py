"""A pyopencl program that launches each kind of program, argument and queue, and prints its results.

Its argument is a scratch directory; any further ones name the parts to run.
"""

import hashlib
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.characterize

warnings.simplefilter("ignore")
cl.characterize.has_src_build_cache = lambda device: True  # or pyopencl would turn sources into binaries
SOURCE = """
typedef float real;
typedef struct { int step; float weight; } rule;
kernel void add(global const real *x, global real *y) { y[get_global_id(0)] += x[get_global_id(0)]; }
kernel void look_back(global int *x) { x[get_global_id(0)] += x[-1]; }
kernel void values(global float4 *out, char tiny, long huge, float4 vector, rule r, global int *none) {
    *out = vector * r.weight + (tiny + (huge >> 40) + r.step + (none == 0));
}
kernel void reverse(constant int *x, local int *scratch, global int *y) {
    scratch[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_global_id(0)] = scratch[get_local_size(0) - 1 - get_local_id(0)];
}
kernel void grid(global int *out) { out[get_global_id(1) * 8 + get_global_id(0)] = get_local_size(0); }
kernel void shift(read_only image2d_t from, sampler_t sampler, write_only image2d_t to) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(to, at, read_imagef(from, sampler, at + (int2)(1, 0)));
}
kernel void layers(read_only image3d_t a, read_only image2d_array_t b, read_only image1d_t c,
                   read_only image1d_array_t d, read_only image1d_buffer_t e, global uint4 *out) {
    *out = read_imageui(a, (int4)(1, 2, 1, 0)) + read_imageui(b, (int4)(1, 2, 1, 0)) + read_imageui(c, 3)
        + read_imageui(d, (int2)(1, 2)) + read_imageui(e, 2);
}
kernel void follow(global ulong *pointers) { *(global int *)pointers[0] += 1; }
"""
TWICE = "kernel void twice(global float *x, int n) { x[get_global_id(0)] *= FACTOR * n; }"
N = 2048
FLAGS = cl.mem_flags
scratch = Path(sys.argv[1])
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue = cl.CommandQueue(context)
unordered = cl.CommandQueue(context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
program = cl.Program(context, SOURCE).build("-DUNUSED")
parts = {}


def part(function):
    parts[function.__name__] = function
    return function


def numbers(dtype=np.float32, count=N):
    return np.arange(count).astype(dtype)


def buffer(data=None, flags=0):
    return cl.Buffer(context, FLAGS.COPY_HOST_PTR | flags, hostbuf=numbers() if data is None else data)


def read(memory):
    copy = cl.Buffer(context, 0, memory.size)
    cl.enqueue_copy(queue, copy, memory)
    cl.enqueue_copy(queue, data := np.empty(memory.size, np.uint8), copy)
    return data


def run_twice(built):
    built.twice(queue, (N,), None, x := buffer(), np.int32(1))
    return read(x)


@part
def source_with_options():
    return run_twice(cl.Program(context, TWICE).build("-DFACTOR=3"))


@part
def source_with_headers():
    (scratch / "deep").mkdir(exist_ok=True)
    headers = {
        scratch / "deep" / "outer.h": '#pragma once\n#include "inner.h"\nconstant int once = 1;',
        scratch / "chooser.h": '#if 1\n#define NAME "a.h"\n#else\n#define NAME <b.h>\n#endif\n#include NAME',
        scratch / "a.h": '#if __has_include("b.h")\n#/* */include/* */"b.h"\n#endif',
        scratch / "b.h": "constant int last = 1;",
        scratch / "deep" / "inner.h": '#ifndef FACTOR\n#define FACTOR 4\n#include "outer.h"\n#endif',
    }
    for path, text in headers.items():
        path.write_text(text)
    text = (
        f'/*\n#include "deep/outer.h"\n*/\n#include <deep/outer.h>\n#include "deep/outer.h" // again\n{TWICE}'
        "\n#include <chooser.h>\nkernel void uses(global int *x) { *x = last; }"
    )
    built = cl.Program(context, text).build(["-I", str(scratch)])
    for path in headers:
        path.unlink()
    return run_twice(built)


@part
def binary():
    code = cl.Program(context, TWICE).build("-DFACTOR=5").binaries
    return run_twice(cl.Program(context, context.devices, code).build())


@part
def linked():
    header = cl.Program(context, "float factor(void);\n#define FACTOR factor()")
    library = cl.Program(context, "float factor(void) { return VALUE; }").compile("-DVALUE=6")
    unit = cl.Program(context, f'#include "factor.h"\n{TWICE}').compile(headers=[("factor.h", header)])
    return run_twice(cl.link_program(context, [library, unit]))


@part
def all_kernels():
    (kernel,) = cl.Program(context, TWICE).build("-DFACTOR=7").all_kernels()
    kernel(queue, (N,), None, x := buffer(), np.int32(1))
    return read(x)


@part
def clone():
    original = program.add
    original.set_args(x := buffer(), y := buffer())
    twin = original.clone()
    original.set_args(y, x)
    del original
    cl.enqueue_nd_range_kernel(queue, twin, (N,), None)
    return read(y)


@part
def sub_buffers():
    whole = buffer()
    program.add(queue, (N // 4,), None, whole[: N * 2], whole[N * 2 :])
    return read(whole)


@part
def overlapping_sub_buffers():
    whole = buffer()
    program.add(queue, (N // 4,), None, whole[N : N * 3], whole[N * 2 :])
    return read(whole)


@part
def bound_twice():
    program.add(queue, (N,), None, x := buffer(), x)
    return read(x)


@part
def hidden_from_host():
    x, y = buffer(flags=FLAGS.HOST_NO_ACCESS), buffer(flags=FLAGS.HOST_WRITE_ONLY)
    program.add(queue, (N,), None, x, y)
    return read(y)


@part
def host_memory():
    y = cl.Buffer(context, FLAGS.USE_HOST_PTR, hostbuf=numbers())
    program.add(queue, (N,), None, buffer(), y)
    return read(y)


@part
def local_memory():
    x, y = buffer(numbers(np.int32)), buffer()
    program.reverse(queue, (N,), (4,), x, cl.LocalMemory(16), y)
    return read(y)


@part
def scalars_and_vectors():
    rule = np.array((7, 0.5), "i4,f4")
    out = buffer(numbers(count=4))
    program.values(queue, (1,), None, out, np.int8(-3), np.int64(5 << 40), numbers(count=4), rule, None)
    return read(out)


@part
def offsets_and_sizes():
    program.grid(queue, (4, 2), (2, 1), out := buffer(np.zeros(32, np.int32)), global_offset=(2, 1))
    return read(out)


@part
def images_and_samplers():
    form = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    first = cl.create_image(context, FLAGS.COPY_HOST_PTR, form, (4, 3), hostbuf=numbers(count=48))
    hidden = FLAGS.COPY_HOST_PTR | FLAGS.HOST_NO_ACCESS
    second = cl.create_image(context, hidden, form, (4, 3), hostbuf=np.zeros(48, np.float32))
    sampler = cl.Sampler(context, False, cl.addressing_mode.CLAMP_TO_EDGE, cl.filter_mode.NEAREST)
    program.shift(queue, (4, 3), None, first, sampler, second)
    out = buffer(numbers(count=48))
    cl.enqueue_copy(queue, out, second, offset=0, origin=(0, 0), region=(4, 3))
    return read(out)


@part
def other_images():
    form = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNSIGNED_INT8)
    images = []
    shapes = {"3D": (4, 3, 2), "2D_ARRAY": (4, 3, 2), "1D": (4,), "1D_ARRAY": (4, 3), "1D_BUFFER": (4,)}
    for kind, shape in shapes.items():
        layout = cl.ImageDescriptor()
        layout.image_type, layout.shape = getattr(cl.mem_object_type, f"IMAGE{kind}"), shape
        layout.array_size, layout.pitches = shape[-1], (0, 0)
        layout.buffer = backing = buffer() if kind == "1D_BUFFER" else None
        images.append(cl.Image(context, FLAGS.READ_ONLY, form, desc=layout))
        del backing
        pixels = numbers(np.uint8, 4 * np.prod(shape))
        cl._cl._enqueue_write_image(queue, images[-1], (0, 0, 0), shape, pixels)
    program.layers(queue, (1,), None, *images, out := buffer(numbers(count=4)))
    return read(out)


def svm(data):
    memory = cl.csvm_empty(context, data.shape, data.dtype)
    cl.enqueue_copy(queue, cl.SVM(memory), data)
    return memory


@part
def svm_allocation():
    x = svm(numbers(np.int32))
    program.look_back(queue, (1,), None, cl.SVM(x[5:]))
    cl.enqueue_copy(queue, result := numbers(np.int32), cl.SVM(x))
    return result


@part
def svm_with_pointers():
    x = svm(numbers(np.int32))
    pointers = svm(np.array([x.ctypes.data], np.uint64))
    program.follow(queue, (1,), None, cl.SVM(pointers))
    cl.enqueue_copy(queue, result := numbers(np.int32), cl.SVM(x))
    return result


@part
def user_event():
    """The input arrives only after the launch has been queued."""
    x, y, data, go = buffer(), buffer(), numbers() + 100, cl.UserEvent(context)
    written = cl.enqueue_copy(unordered, x, data, wait_for=[go], is_blocking=False)
    done = program.add(queue, (N,), None, x, y, wait_for=[written])
    queue.flush()
    assert done.command_type == cl.command_type.NDRANGE_KERNEL
    go.set_status(cl.command_execution_status.COMPLETE)
    unordered.flush()
    return read(y)


@part
def out_of_order():
    """The third launch must not see the first as a reason to wait, nor the second spoil its snapshot."""
    x, y, z, go = buffer(), buffer(), buffer(), cl.UserEvent(context)
    first = program.add(unordered, (N,), None, x, y, wait_for=[go])
    second = program.add(unordered, (N,), None, y, y, wait_for=[first])
    third = program.add(unordered, (N,), None, z, z)
    if context.devices[0].type & cl.device_type.CPU:  # a GPU's driver may keep the order all the same
        third.wait()
    go.set_status(cl.command_execution_status.COMPLETE)
    cl.wait_for_events([second, third])
    return np.concatenate([read(y), read(z)])


@part
def threads_and_queues():
    def work(y, kernel):
        own = cl.CommandQueue(context)
        for _ in range(5):
            kernel(own, (N,), None, y, y)
        own.finish()

    buffers = [buffer(numbers() + i) for i in range(4)]
    threads = [threading.Thread(target=work, args=(y, program.add)) for y in buffers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return np.concatenate([read(y) for y in buffers])


@part
def refused():
    try:
        program.grid(queue, (4,), (1 << 20,), buffer())
    except cl.Error as error:
        return np.int32(error.code)


usual_parts = list(parts)  # not every driver has what the rest need


@part
def il():
    built = cl.Program(context, (scratch / "fill.spv").read_bytes())
    built._get_prg().set_specialization_constant(7, np.uint32(42))
    built.build().fill(queue, (1,), None, x := buffer())
    return read(x)


@part
def fine_grained_svm():
    x = cl.fsvm_empty(context, N, np.int32)
    x[:] = numbers(np.int32)
    program.look_back(queue, (1,), None, cl.SVM(x[5:])).wait()
    result = x.copy()
    x[:] = 0  # which the snapshot must not see
    return result


@part
def program_variables():
    text = "global int calls; kernel void count(global int *x) { *x = ++calls; }"
    cl.Program(context, text).build("-cl-std=CL3.0").count(queue, (1,), None, x := buffer())
    return read(x)


@part
def cancelled():
    own, go = cl.CommandQueue(context), cl.UserEvent(context)
    failed = program.add(own, (N,), None, x := buffer(), x, wait_for=[go])
    go.set_status(-1)
    del failed  # PoCL needs it until here
    return bound_twice()


for name in sys.argv[2:] or usual_parts:
    print(name, hashlib.sha256(parts[name]().tobytes()).hexdigest()[:16], flush=True)
