"""Owns a Device's RAM: its stack, its monitor, and what is allocated in it.

From its lowest address, RAM holds the stack, the monitor, and then all that is allocated. A stack
that overflows so runs out of RAM, and a long overrun of an argument does at the other end.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kernyard.build.image import Image
from kernyard.errors import ArgumentError, TargetError
from kernyard.runtime.allocator import Allocator, round_up
from kernyard.runtime.arrays import VECTOR_ALIGNMENT
from kernyard.runtime.backend import Allocation, Backend, Capabilities, Settings
from kernyard.targets.micro.arguments import GUARD_BYTE, GUARD_SIZE
from kernyard.targets.micro.cpus import Cpu, toolchain_for
from kernyard.targets.micro.device import Device
from kernyard.targets.micro.monitor import Monitor
from kernyard.targets.micro.program import Program

_WIPED_AT_ONCE = 1 << 20
_MONITOR_ALIGNMENT = 1024
_LARGEST_DEFAULT_STACK = 1 << 20
_READ_AHEAD = 256  # vector code, CMSIS-DSP's among it, loads from past the end of its arrays
GUARD = GUARD_BYTE * GUARD_SIZE


class PlacedImage:
    """An image in a device's RAM, and the blocks of heap that it has there."""

    def __init__(self, image: Image, program: Program) -> None:
        self.image, self.program = image, program
        self.heap: dict[int, int] = {}  # sizes by address
        self.heap_bytes = 0


class DeviceRam(Backend):
    """All of a device's backend but building and loading. It closes the device, also if it cannot start."""

    def __init__(
        self, device: Device, settings: Settings, *, stack: int | None = None, compiler: str | None = None
    ) -> None:
        self.device, self.settings, self._compiler = device, settings, compiler
        self.capabilities = Capabilities(
            survives_crash=not device.is_this_process,
            counts_instructions=device.counts_instructions,
            confines=not device.is_this_process,
        )
        try:
            if not isinstance(getattr(device, "cpu", None), Cpu) or not getattr(device, "ram", None):
                raise ArgumentError(
                    "a Device must set `cpu` to one of CPUS, and `ram` to a range of addresses"
                )
            toolchain_for(device.cpu, compiler)
            self.memory = len(device.ram)
            self.stack = self._choose_stack(stack)
            self.monitor = Monitor(device, self.stack.stop)
            if self.monitor.program.end > device.ram.stop:
                raise ArgumentError(
                    f"the stack and kernyard's monitor need {self.monitor.program.end - device.ram.start} "
                    f"bytes, but {len(device.ram)} are available; raise memory=, or lower stack="
                )
            self._boot()
        except BaseException:
            self.close()
            raise

    def _choose_stack(self, size: int | None) -> range:
        ram = self.device.ram
        if size is None:
            size = min(len(ram) // 4, _LARGEST_DEFAULT_STACK)
        elif isinstance(size, bool) or not isinstance(size, int) or not 0 < size < len(ram):
            raise ArgumentError(f"stack is {size!r}, but must be a number of bytes below memory, {len(ram)}")
        top = round_up(ram.start + max(size, 1), max(self.device.page_size, _MONITOR_ALIGNMENT))
        return range(round_up(ram.start, 8) + (0 if self.device.guards_stack else GUARD_SIZE), top)

    def _boot(self) -> None:
        self.allocator = Allocator(self.monitor.program.end, self.device.ram.stop - _READ_AHEAD)
        self.instances: list[PlacedImage] = []
        self.buffers: dict[int, int] = {}  # sizes by address
        self.is_interrupted = False  # the launch that is running, by another thread
        self.stack_top = self.stack.stop  # lower while a kernel waits for an import
        with self.talking():
            self.monitor.boot()
            if not self.device.guards_stack:
                self.device.write(self.stack.start - GUARD_SIZE, GUARD)

    @contextmanager
    def talking(self) -> Iterator[None]:
        """Around the use of the device: if that is cut short, its state is unknown."""
        try:
            yield
        except BaseException as error:
            raise self.lose(error) from error.__cause__

    def lose(self, error: BaseException) -> BaseException:
        self.is_down = True
        if isinstance(error, OSError):
            return TargetError(f"the connection to {self.settings.spec} was lost: {error}")
        return error

    def restart(self) -> None:
        with self.talking():
            self.device.reset()
        self._boot()
        self.is_down = False

    def interrupt(self) -> None:
        self.is_interrupted = True
        self.device.interrupt()

    def wipe(self) -> None:
        ram = range(0) if self.device.reset_erases_ram else self.device.ram
        with self.talking():
            for address in ram[::_WIPED_AT_ONCE]:
                self.device.write(address, bytes(min(_WIPED_AT_ONCE, ram.stop - address)))

    def no_room(self, size: int, alignment: int) -> str:
        """The end of a message that starts with what does not fit."""
        available, free = self.allocator.largest(alignment), self.allocator.free_bytes
        pieces = f" in one piece ({free} in all)" if free > available + alignment else ""
        return (
            f"{size} bytes, but {available} of the {len(self.device.ram)} on {self.settings.spec} are "
            f"available{pieces}; raise memory=, lower stack= (now {len(self.stack)}), or free something"
        )

    def allocate(self, size: int) -> Allocation:
        if (address := self.allocator.take(size + GUARD_SIZE, VECTOR_ALIGNMENT)) is None:
            raise TargetError(f"the buffer needs {self.no_room(size + GUARD_SIZE, VECTOR_ALIGNMENT)}")
        self.buffers[address] = size
        with self.talking():
            self.device.write(address, bytes(size) + GUARD)
        return Allocation(address)

    def free(self, address: int) -> None:
        del self.buffers[address]
        self.allocator.release(address)

    def holds(self, address: int, size: int) -> bool:
        return self.device.ram.start <= address <= self.device.ram.stop - size

    def _check(self, address: int, size: int) -> None:
        if not self.holds(address, size):
            raise TargetError(f"{size} bytes at {address:#x} are not in the RAM of {self.settings.spec}")

    def read(self, address: int, size: int) -> bytes:
        self._check(address, size)
        with self.talking():
            return self.device.read(address, size) if size else b""

    def write(self, address: int, data: bytes) -> None:
        self._check(address, len(data))
        with self.talking():
            if data:
                self.device.write(address, data)

    def read_string(self, address: int, limit: int) -> bytes:
        self._check(address, 1)
        text, end = bytearray(), min(address + limit, self.device.ram.stop)
        for at in range(address, end, 256):
            piece, nul, _ = self.read(at, min(256, end - at)).partition(b"\0")
            text += piece
            if nul:
                break
        return bytes(text)

    def close(self) -> None:
        self.is_down = True  # a kernel that is waiting for an import must not be resumed
        with suppress(OSError, TargetError):  # a device that is lost is as good as closed
            self.device.close()
