from pathlib import Path

import numpy as np
import pyopencl as cl

context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
queue, program = cl.CommandQueue(context), cl.Program(context, Path("halve.cl").read_text()).build()
x = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.arange(8, dtype="f"))
y = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.zeros(8, "f"))
program.halve(queue, (8,), (4,), x, y, np.int32(10), cl.LocalMemory(16))
image = cl.image_from_array(context, np.arange(16, dtype="f").reshape(2, 2, 4), 4)
sampler = cl.Sampler(context, False, cl.addressing_mode.CLAMP, cl.filter_mode.NEAREST)
program.look_up(queue, (2,), None, image, sampler, y)
queue.finish()
