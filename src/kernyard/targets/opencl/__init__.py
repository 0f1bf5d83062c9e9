"""`opencl`, `opencl:N`: kernels in OpenCL C, on a device that pyopencl can reach."""

from __future__ import annotations

from kernyard.errors import ArgumentError, TargetError
from kernyard.runtime.backend import Backend, Settings, Traits
from kernyard.targets.registry import Offer

TRAITS = Traits(language="opencl", suffixes=(".cl", ".clbin", ".spv", ".ptx"), isolating={"isolate": True})


def device_number(spec: str) -> int:
    number = spec.partition(":")[2] if ":" in spec else "0"
    if not (number.isascii() and number.isdigit() and len(number) < 10):
        raise TargetError(f"there is no target {spec!r}; `kernyard targets` lists the OpenCL devices")
    return int(number)


def open_backend(
    settings: Settings,
    *,
    isolate: bool | None = None,
    global_size: object = None,
    local_size: object = None,
    prefer: str | None = None,
) -> Backend:
    """`isolate` runs the driver in a process of its own; a timeout implies it.

    The sizes are for calls that have none from Kernel.options. If a device has the name `prefer`, it is
    taken in place of the spec's.
    """
    from kernyard.targets.opencl.backend import OpenclBackend

    if not isinstance(isolate, bool | None):
        raise ArgumentError(f"isolate is {isolate!r}, but must be True or False")
    is_isolated = settings.timeout is not None if isolate is None else isolate
    sizes = {"global_size": global_size, "local_size": local_size}
    backend = OpenclBackend(device_number(settings.spec), is_isolated, sizes)
    if prefer is None or prefer.strip() == backend.device.name:
        return backend
    if prefer not in (names := backend.call("list_names")):
        return backend
    backend.close()
    return OpenclBackend(names.index(prefer), is_isolated, sizes)


def offers() -> list[Offer]:
    from kernyard.targets.opencl.connection import import_driver

    try:
        devices = import_driver().list_devices()
    except TargetError as error:
        return [Offer("opencl", "an OpenCL device", str(error))]
    return [Offer(f"opencl:{n}", f"{d.name.strip()} ({d.platform.name})") for n, d in enumerate(devices)]
