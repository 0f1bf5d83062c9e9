"""`bare:host`: one mapped region of this process, treated as a board's RAM."""

from __future__ import annotations

import ctypes
import mmap
import os

from kernyard._native import peek, poke
from kernyard.errors import TargetError
from kernyard.runtime.backend import Backend, Settings, Traits
from kernyard.targets.micro.backend import DeviceBackend, ram_of
from kernyard.targets.micro.cpus import CPUS
from kernyard.targets.micro.device import Access, Device, Stop
from kernyard.targets.registry import Offer

_DEFAULT_MEMORY, _MOST_MEMORY = 256 << 20, 16 << 30
_PROTECTION = {
    "r": mmap.PROT_READ,
    "rw": mmap.PROT_READ | mmap.PROT_WRITE,
    "rx": mmap.PROT_READ | mmap.PROT_EXEC,
}
_FENCE = 1 << 20  # unusable addresses on both sides, so that running off an end faults
# Links are cached by address, so the same few addresses are asked for first.
_WISHES = range(0x20_0000_0000, 0x7F_0000_0000, 32 << 30)
_MAP_FAILED = 2**64 - 1
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def _missing() -> str | None:
    machine = os.uname().machine
    return None if machine in ("x86_64", "aarch64") else f"has no monitor for {machine}"


TRAITS = Traits(in_this_process=True)


def open_backend(settings: Settings, *, stack: int | None = None, compiler: str | None = None) -> Backend:
    if reason := _missing():
        raise TargetError(f"bare:host {reason}")
    size = len(ram_of(0, settings, _DEFAULT_MEMORY, _MOST_MEMORY, mmap.PAGESIZE))
    return DeviceBackend(HostDevice(size), settings, stack=stack, compiler=compiler)


def offers() -> list[Offer]:
    return [Offer("bare:host", "this CPU as a bare-metal board", _missing())]


def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    region = [ctypes.c_size_t, ctypes.c_size_t]
    libc.mmap.restype = ctypes.c_size_t
    libc.mmap.argtypes = [*region, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.mprotect.argtypes = libc.madvise.argtypes = [*region, ctypes.c_int]
    libc.munmap.argtypes = region
    return libc


class HostDevice(Device):
    page_size = mmap.PAGESIZE
    guards_stack = is_this_process = reset_erases_ram = True

    def __init__(self, size: int) -> None:
        self.cpu, self._libc = CPUS[os.uname().machine], _libc()
        self._clock = ctypes.cast(self._libc.clock_gettime, ctypes.c_void_p)
        self._mapping = (self._reserve(size + 2 * _FENCE), size + 2 * _FENCE)
        self.ram = range(self._mapping[0] + _FENCE, self._mapping[0] + _FENCE + size)
        self._fixed: list[range] = []  # code and constants
        try:
            self.reset()
        except TargetError:
            self.close()
            raise

    def _reserve(self, size: int) -> int:
        for wish in (*_WISHES, 0):
            address: int = self._libc.mmap(wish, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
            if address == _MAP_FAILED:
                raise TargetError(f"bare:host cannot map {size} bytes: {os.strerror(ctypes.get_errno())}")
            if address == wish or not wish:
                break
            self._libc.munmap(address, size)
        return address

    def _check(self, address: int, size: int) -> None:
        if size < 0 or not self.ram.start <= address <= self.ram.stop - size:
            raise TargetError(f"{size} bytes at {address:#x} lie outside the region of bare:host")

    def read(self, address: int, size: int) -> bytes:
        self._check(address, size)
        return peek(address, size)

    def write(self, address: int, data: bytes | bytearray) -> None:
        self._check(address, len(data))
        if any(address < fixed.stop and fixed.start < address + len(data) for fixed in self._fixed):
            raise TargetError(f"{address:#x} holds code or constants, which cannot be written")
        poke(address, bytes(data))

    def protect(self, address: int, size: int, access: Access) -> None:
        self._check(address, size)
        self._fixed = [fixed for fixed in self._fixed if not address <= fixed.start < address + size]
        if access == "rw":  # new pages, for which Linux will make the instruction cache coherent
            self._libc.madvise(address, size, mmap.MADV_DONTNEED)
        else:
            self._fixed.append(range(address, address + size))
        if self._libc.mprotect(address, size, _PROTECTION[access]):
            raise TargetError(f"bare:host cannot make memory {access}: {os.strerror(ctypes.get_errno())}")

    def execute(self, start: int, stop: int, timeout: float | None) -> Stop | None:
        self._check(start, 1)
        _Entry(start)(self._clock)
        return None

    def reset(self) -> None:
        self.protect(self.ram.start, len(self.ram), "rw")

    def close(self) -> None:
        self.ram = range(0)
        self._libc.munmap(*self._mapping)
