"""Makes a target of any Device: builds modules for it, and loads them into its RAM."""

from __future__ import annotations

from dataclasses import replace

from kernyard.build.image import Image
from kernyard.build.pipeline import build
from kernyard.build.request import Request
from kernyard.errors import ArgumentError, LoadError
from kernyard.runtime.backend import Importer, Instance, Settings, Traits
from kernyard.runtime.kernel import checked_timeout
from kernyard.runtime.target import Target
from kernyard.targets.micro.cpus import toolchain_for, with_soft_float_calls, without_core_flags
from kernyard.targets.micro.device import Device
from kernyard.targets.micro.instance import DeviceInstance
from kernyard.targets.micro.linker import DeviceLinker, SoftFloatError
from kernyard.targets.micro.program import place_image, room_for
from kernyard.targets.micro.ram import DeviceRam

_FEWEST_PAGES = 32


def connect_device(
    device: Device, *, timeout: float | None = None, stack: int | None = None, compiler: str | None = None
) -> Target:
    """A Target on that device, which is closed with it."""
    traits = Traits(in_this_process=device.is_this_process, is_one_device=True)
    settings = Settings(type(device).__name__, checked_timeout(timeout), None, None, traits)
    return Target(DeviceBackend(device, settings, stack=stack, compiler=compiler), settings)


def ram_of(start: int, settings: Settings, default: int, limit: int, unit: int = 8) -> range:
    """The RAM that `memory=` asks for, in whole units."""
    size = settings.memory or default
    if size > limit:
        raise ArgumentError(f"memory is {size} bytes, but {settings.spec} has at most {limit}")
    if size < unit:
        raise ArgumentError(f"memory is {size} bytes, but {settings.spec} needs several times {unit}")
    return range(start, start + size // unit * unit)


def page_size_for(ram: range, page_size: int) -> int:
    """1 if RAM is too small to give code, constants and variables pages of their own."""
    return page_size if len(ram) >= _FEWEST_PAGES * page_size else 1


class DeviceBackend(DeviceRam):
    """What `open_backend` returns for a Device. It closes the device, also if it cannot start."""

    def build(self, request: Request) -> Image:
        cpu = self.device.cpu
        if self._compiler is None and cpu.gcc_flags:
            request = replace(request, flags=without_core_flags(cpu, request.flags))
        try:
            return build(request, toolchain_for(cpu, self._compiler), DeviceLinker(cpu))
        except SoftFloatError:
            cpu = with_soft_float_calls(cpu)
            return build(request, toolchain_for(cpu, self._compiler), DeviceLinker(cpu))

    def load(self, image: Image, importer: Importer) -> Instance:
        size, alignment = room_for(image, self.device.page_size)
        if (address := self.allocator.take(size, alignment)) is None:
            raise LoadError(f"{image.request.label} needs {self.no_room(size, alignment)}")
        try:
            program = place_image(image, self.device, address)
        except BaseException:
            self.allocator.release(address)
            raise
        instance = DeviceInstance(self, image, program, address, importer)
        instance.start()
        return instance
