"""Everything that is asked of pyopencl. Import it through opening.import_driver."""

from __future__ import annotations

import ctypes
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any, NoReturn

import numpy as np
import pyopencl as cl

from kernyard.build.unit_sources import ARGUMENT_INFO
from kernyard.build.units import DeviceProgram, Unit
from kernyard.errors import ArgumentError, BuildError, KernelCrash, LoadError, TargetError, shortened
from kernyard.runtime.arguments import Pixels, SharedPointer, View
from kernyard.runtime.backend import Bytes
from kernyard.targets.accelerator.driver import DeviceLaunch, DeviceResult, Driver, Resident
from kernyard.targets.opencl.model import DeviceInfo, KernelInfo, Local, ParameterInfo, Sampler

_ADDRESS_SHIFT = 40  # a buffer has no address, so it gets a number with room for offsets
_MAX_LOG_CHARACTERS = 20_000
_SPACES = {0x119B: "global", 0x119C: "local", 0x119D: "constant", 0x119E: "private"}
_PORT_FUNCTIONS = ("clSetKernelArg", "clEnqueueNDRangeKernel", "clWaitForEvents", "clReleaseEvent")
_FLAGS = cl.mem_flags.READ_WRITE


def list_devices() -> list[Any]:
    devices: list[Any] = []
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for platform in platforms:
        with suppress(cl.Error):  # a driver without its hardware
            devices += platform.get_devices()
    if not devices:
        raise TargetError(
            "there is no OpenCL device; install your GPU's driver, or pocl-opencl-icd for the CPU"
        )
    return devices


def _status(code: int) -> str:
    return f"CL_{cl.status_code.to_string(code, 'ERROR %d')}"


@contextmanager
def _failing_as(kind: type[Exception], what: str) -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise kind(f"{what} ({_status(error.code)})") from None


class OpenclDriver(Driver):
    """A context and an in-order queue on one device."""

    def __init__(self, number: int) -> None:
        devices = list_devices()
        if number >= len(devices):
            raise TargetError(f"there is no opencl:{number}; the last device is opencl:{len(devices) - 1}")
        self._device = devices[number]
        with _failing_as(TargetError, f"cannot open {self._device.name}"):
            self._context = cl.Context([self._device])
            profiled = cl.command_queue_properties.PROFILING_ENABLE
            self._queue = cl.CommandQueue(self._context, properties=profiled)
        self._numbers = count(1)
        self._buffers: dict[int, Any] = {}
        self._handles: dict[int, int] = {}  # the cl_mem of each, by address
        self._programs: dict[int, dict[str, tuple[Any, KernelInfo]]] = {}

    def describe(self) -> DeviceInfo:
        device = self._device
        major, minor = re.findall(r"\d+", device.version)[:2]
        return DeviceInfo(
            device.name.strip(),
            100 * int(major) + 10 * int(minor),
            tuple(device.extensions.split()),
            bool(device.image_support),
            device.mem_base_addr_align // 8,
        )

    def list_names(self) -> list[str]:
        return [device.name for device in list_devices()]

    def build(self, program: DeviceProgram) -> int:
        """A number for `kernels`, `run` and `release`."""
        with warnings.catch_warnings(action="ignore"):  # of pyopencl's cache, and that there is a log
            parts = [self._compile(unit, program.link_options is None) for unit in program.units]
            with _failing_as(BuildError, "the program does not link"):
                built = parts[0]
                if program.link_options is not None:
                    built = self._link(parts, program.link_options)
                names = built.get_info(cl.program_info.KERNEL_NAMES).split(";")
                kernels = {name: cl.Kernel(built, name) for name in names if name}
        number = next(self._numbers)
        self._programs[number] = {name: (x, _describe_kernel(x, self._device)) for name, x in kernels.items()}
        return number

    def kernels(self, program: int) -> dict[str, KernelInfo]:
        return {name: info for name, (_, info) in self._programs[program].items()}

    def for_port(self) -> tuple[tuple[Any, ...], int, dict[int, int]]:
        """The functions that pyopencl is linked to, the queue, and the handles; for use in this process."""
        loader = ctypes.CDLL(cl._cl.__file__)
        functions = tuple(ctypes.cast(loader[name], ctypes.c_void_p).value for name in _PORT_FUNCTIONS)
        return functions, self._queue.int_ptr, self._handles

    def _link(self, parts: Sequence[Any], options: str) -> Any:
        """PoCL tells parameters only if its linker is asked to, an option that other linkers refuse."""
        is_pocl = self._device.platform.name == "Portable Computing Language"
        return cl.link_program(self._context, parts, [options, *[ARGUMENT_INFO] * is_pocl])

    def _compile(self, unit: Unit, is_whole: bool) -> Any:
        context, device = self._context, self._device
        with _failing_as(LoadError, f"{device.name} does not accept this {unit.kind} program"):
            if unit.kind == "binary":
                program: Any = cl.Program(context, [device], [unit.code])
            elif unit.kind == "built-in":
                return cl.create_program_with_built_in_kernels(context, [device], unit.code.decode("latin-1"))
            else:
                program = cl.Program(
                    context, unit.code if unit.kind == "il" else unit.code.decode(errors="replace")
                )
            raw = program._get_prg()  # now pyopencl's cache, which misses edits to headers, is not used
            for number, value in unit.constants:
                raw.set_specialization_constant(number, value)
        try:
            if is_whole:
                program.build([unit.options])
            elif unit.kind != "binary":
                program.compile([unit.options])
        except cl.Error as error:
            log = program.get_build_info(device, cl.program_build_info.LOG).strip()
            raise BuildError(
                shortened(log, _MAX_LOG_CHARACTERS) or f"the build failed ({_status(error.code)})"
            ) from None
        return program

    def release(self, program: int) -> None:
        del self._programs[program]

    def allocate(self, size: int) -> int:
        with _failing_as(TargetError, f"{self._device.name} has no memory for {size} bytes"):
            buffer = cl.Buffer(self._context, _FLAGS, max(size, 1))
            cl.enqueue_fill_buffer(self._queue, buffer, np.uint8(0), 0, max(size, 1)).wait()
        number = next(self._numbers)
        self._buffers[number], self._handles[number << _ADDRESS_SHIFT] = buffer, buffer.int_ptr
        return number << _ADDRESS_SHIFT

    def free(self, address: int) -> None:
        del self._handles[address], self._buffers[address >> _ADDRESS_SHIFT]

    def read(self, address: int, size: int) -> bytes:
        data = np.empty(size, np.uint8)
        number, offset = divmod(address, 1 << _ADDRESS_SHIFT)
        with _failing_as(TargetError, "cannot read the device's memory"):
            if size:
                cl.enqueue_copy(self._queue, data, self._buffers[number], src_offset=offset)
        return data.tobytes()

    def write(self, address: int, data: bytes) -> None:
        number, offset = divmod(address, 1 << _ADDRESS_SHIFT)
        with _failing_as(TargetError, "cannot write the device's memory"):
            if data:
                cl.enqueue_copy(self._queue, self._buffers[number], data, dst_offset=offset)

    def run(self, launch: DeviceLaunch) -> DeviceResult:
        program, name, arguments, written, *_ = launch
        (kernel, info), values = self._programs[program][name], list(arguments.values.values())
        views = {value.memory: value for value in values if isinstance(value, View)}
        with _failing_as(TargetError, f"{name}: the device cannot hold its arguments"):
            memories = [self._upload(data, views[i]) for i, data in enumerate(arguments.memories)]
        passed: dict[object, Any] = {}  # the kernel does not keep them alive
        for index, value in enumerate(values):
            try:
                if (given := passed.get(value)) is None:
                    given = passed[value] = self._pass(value, memories)
                kernel.set_arg(index, given)
            except cl.Error as error:
                status = _status(error.code)
                raise ArgumentError(f"{name}: the driver refuses argument {index} ({status})") from None
        self._check_local_memory(name, values, info)
        sizes = arguments.options["sizes"]
        try:
            event = cl.enqueue_nd_range_kernel(self._queue, kernel, *sizes)
        except cl.Error as error:
            raise ArgumentError(
                f"{name}: the driver refuses global_size={sizes[0]} with local_size={sizes[1]} "
                f"({_status(error.code)}); {self._explain_refusal(sizes, kernel, info)}"
            ) from None
        try:
            event.wait()
            contents = [self._download(arguments.memories[i].size, memories[i], views[i]) for i in written]
        except cl.Error as error:
            self.fail(name, error.code)
        seconds = (event.profile.end - event.profile.start) * 1e-9 if launch.is_measured else None
        return DeviceResult(contents, seconds)

    def fail(self, name: str, status: int) -> NoReturn:
        raise KernelCrash(f"{name} failed on the device ({_status(status)})", cause=_status(status)) from None

    def _check_local_memory(self, name: str, values: Sequence[Any], info: KernelInfo) -> None:
        """Some drivers abort on too much."""
        excess = sum(each.size for each in values if isinstance(each, Local)) - info.free_local_bytes
        if excess > 0:
            limit = self._device.local_mem_size
            raise ArgumentError(f"{name} needs {limit + excess} bytes of local memory, but has {limit}")

    def _explain_refusal(self, sizes: Sequence[Any], kernel: Any, info: KernelInfo) -> str:
        required = info.required_size
        if required and (*sizes[1], 1, 1)[:3] != required:
            return f"the kernel requires local_size={required}"
        limit = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self._device)
        return f"local_size must divide global_size, and have at most {limit} items"

    def _upload(self, data: Bytes, view: View) -> Any:
        data = data if data.size else np.zeros(1, np.uint8)
        if isinstance(view, SharedPointer) and self._has_svm():
            memory = cl.csvm_empty(self._context, data.size, np.uint8, alignment=128)
            cl.enqueue_copy(self._queue, cl.SVM(memory), data)
            return memory
        if not isinstance(view, Pixels):
            return cl.Buffer(self._context, _FLAGS | cl.mem_flags.COPY_HOST_PTR, hostbuf=data)
        (type_, *channels), region = view.format, _region_of(view)
        shape = cl.ImageDescriptor()
        shape.image_type, shape.shape = type_, region
        shape.pitches, shape.num_mip_levels, shape.num_samples = (0, 0), 0, 0
        shape.array_size = region[1 if type_ == cl.mem_object_type.IMAGE1D_ARRAY else 2]
        is_buffer = type_ == cl.mem_object_type.IMAGE1D_BUFFER
        shape.buffer = pixels = cl.Buffer(self._context, _FLAGS, data.size) if is_buffer else None
        image = cl.Image(self._context, _FLAGS, cl.ImageFormat(*channels), desc=shape)
        del pixels  # the descriptor does not keep it alive, but the image does
        if image.element_size * np.prod(region, dtype=object) != data.size:
            raise ArgumentError(f"an image of {region} pixels cannot have {data.size} bytes")
        # enqueue_copy refuses arrays of images.
        cl._cl._enqueue_write_image(self._queue, image, (0, 0, 0), region, data)
        return image

    def _has_svm(self) -> bool:
        try:
            return bool(self._device.svm_capabilities)
        except cl.Error:
            return False

    def _download(self, size: int, memory: Any, view: View) -> Bytes:
        data = np.empty(size, np.uint8)
        if isinstance(view, Pixels):
            cl._cl._enqueue_read_image(self._queue, memory, (0, 0, 0), _region_of(view), data)
        elif size:
            cl.enqueue_copy(self._queue, data, cl.SVM(memory) if isinstance(memory, np.ndarray) else memory)
        return data

    def _pass(self, value: Any, memories: Sequence[Any]) -> Any:
        match value:
            case View(number, offset):
                memory = memories[number]
                if isinstance(memory, np.ndarray):
                    return cl.SVM(memory[offset:])
                if isinstance(value, Pixels) or (not offset and max(value.nbytes, 1) == memory.size):
                    return memory
                return memory.get_sub_region(offset, max(value.nbytes, 1))
            case Resident(address):
                number, offset = divmod(address, 1 << _ADDRESS_SHIFT)
                if offset % (alignment := self.describe().alignment if offset else 1):
                    raise ArgumentError(
                        f"a view starts at {offset}, but this device needs a multiple of {alignment}"
                    )
                whole = self._buffers[number]
                return whole.get_sub_region(offset, whole.size - offset) if 0 < offset < whole.size else whole
            case Local(size):
                return cl.LocalMemory(size)
            case Sampler(is_normalized, addressing, filter_):
                return cl.Sampler(self._context, bool(is_normalized), addressing, filter_)
        return value


def _region_of(image: Pixels) -> tuple[int, ...]:
    """As for clEnqueueReadImage."""
    return image.shape[2::-1]


def _describe_kernel(kernel: Any, device: Any) -> KernelInfo:
    """Before any argument is set, since some drivers then count those among its local memory."""
    info, group = cl.kernel_arg_info, cl.kernel_work_group_info
    parameters = None
    with suppress(cl.Error):
        parameters = tuple(
            ParameterInfo(
                kernel.get_arg_info(i, info.NAME),
                kernel.get_arg_info(i, info.TYPE_NAME),
                _SPACES[kernel.get_arg_info(i, info.ADDRESS_QUALIFIER)],
                bool(kernel.get_arg_info(i, info.TYPE_QUALIFIER) & cl.kernel_arg_type_qualifier.CONST),
            )
            for i in range(kernel.num_args)
        )
    required = tuple(kernel.get_work_group_info(group.COMPILE_WORK_GROUP_SIZE, device))
    free = device.local_mem_size - kernel.get_work_group_info(group.LOCAL_MEM_SIZE, device)
    return KernelInfo(kernel.num_args, parameters, required if any(required) else None, free, kernel.int_ptr)
