"""A Program: an image or the monitor, linked for the address where it will lie."""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kernyard.build import cache
from kernyard.build.elf import Definition, read_elf
from kernyard.build.image import Image
from kernyard.build.toolchain import Toolchain
from kernyard.errors import LoadError
from kernyard.runtime.allocator import round_up
from kernyard.targets.micro.cpus import Cpu, toolchain_for
from kernyard.targets.micro.device import Access, Device
from kernyard.targets.micro.frames import Frames

ENTRY = "ky_enter"

_SHT_NOBITS = 8
_SHF_WRITE, _SHF_ALLOC, _SHF_EXECINSTR = 1, 2, 4
_SLACK = 16  # RISC-V code that is relaxed for another address may come out a little longer


class Part(NamedTuple):
    """Neighbouring sections with the same permissions. What `data` leaves of `size` is zero."""

    access: Access
    address: int
    size: int
    data: bytes


@dataclass(frozen=True)
class Program:
    path: str
    parts: Sequence[Part]
    alignment: int
    definitions: Sequence[Definition]
    word_size: int

    @property
    def end(self) -> int:
        return self.parts[-1].address + self.parts[-1].size

    def holds_code(self, address: int) -> bool:
        return self.parts[0].address <= address < self.parts[0].address + self.parts[0].size

    def address_of(self, name: str) -> int:
        """Of a global symbol. That of a Thumb function is odd."""
        return next(d.address for d in reversed(self.definitions) if d.name == name)

    @cached_property
    def functions(self) -> dict[int, str]:
        """By start address, in order."""
        named = {d.address & ~self._thumb_bit: _plain(d.name) for d in self.definitions if d.is_function}
        return dict(sorted(named.items()))

    @property
    def _thumb_bit(self) -> int:
        return int(self.word_size == 4)  # RISC-V functions are even anyway

    def code_address(self, pointer: int) -> int:
        return pointer & ~self._thumb_bit

    @cached_property
    def frames(self) -> Frames:
        return Frames(self.path)

    def table_symbols(self) -> tuple[int, ...]:
        """The symbols of ky_image_table, as in native/core/abi.h."""
        word = "I" if self.word_size == 4 else "Q"
        _, count, _, symbols = self._unpack(f"<II2{word}", self.address_of("ky_image_table"))
        return self._unpack(f"<{count}{word}", symbols)

    def _unpack(self, layout: str, address: int) -> tuple[int, ...]:
        part = next(part for part in reversed(self.parts) if part.address <= address)
        size, offset = struct.calcsize(layout), address - part.address
        return struct.unpack(layout, part.data[offset : offset + size].ljust(size, b"\0"))

    def install(self, device: Device) -> None:
        for part in self.parts:
            device.write(part.address, part.data.ljust(part.size, b"\0"))
        for part in self.parts:
            if part.access != "rw":
                device.protect(part.address, round_up(part.size, device.page_size), part.access)

    def remove(self, device: Device) -> None:
        for part in self.parts:
            if part.access != "rw":
                device.protect(part.address, round_up(part.size, device.page_size), "rw")


def _plain(name: str) -> str:
    """C compilers name clones like f.part.0, and Zig its private functions like .Lfile.f."""
    return name.partition(".")[0] or name.rpartition(".")[2]


def read_program(path: str) -> Program:
    elf = read_elf(path)
    sections = sorted((s for s in elf.sections if s.flags & _SHF_ALLOC and s.size), key=lambda s: s.address)
    parts: list[Part] = []
    for section in sections:
        # Tables of pointers count as writable for the linker, but need no writing once linked.
        is_variable = section.flags & _SHF_WRITE and section != elf.section(".rodata")
        access: Access = "rx" if section.flags & _SHF_EXECINSTR else "rw" if is_variable else "r"
        if not parts or parts[-1].access != access:
            parts.append(Part(access, section.address, 0, b""))
        _, address, _, data = parts[-1]
        if section.type != _SHT_NOBITS:
            data = data.ljust(section.address - address, b"\0") + elf.contents(section)
        parts[-1] = Part(access, address, section.address + section.size - address, data)
    if len({part.access for part in parts}) < len(parts):
        raise LoadError("the image has a section that is both written and executed, or is thread-local")
    alignment = max(section.alignment for section in sections)
    return Program(path, parts, alignment, elf.definitions(), elf.word_size)


def link_command(
    toolchain: Toolchain, entry: str, symbols: Mapping[str, int], objects: Sequence[str]
) -> list[str]:
    """It lacks only -o. The linker is run directly: zig's driver would first build a whole runtime."""
    return [
        toolchain.c[0], "ld.lld", "--static", "--nmagic", "--threads=1", "--gc-sections", "--no-demangle",
        "--error-limit=0", "-z", "norelro", "-e", entry,
        *(f"--defsym={name}={value}" for name, value in symbols.items()),
        "-T", os.path.join(cache.NATIVE, "micro", "image.ld"), *objects,
    ]  # fmt: skip


def _linked(cpu: Cpu, entry: str, symbols: Mapping[str, int], objects: Sequence[str]) -> Program:
    """The objects are in the cache, where a path stands for its contents."""
    toolchain = toolchain_for(cpu)
    return read_program(toolchain.build_own("program.elf", link_command(toolchain, entry, symbols, objects)))


def room_for(image: Image, page_size: int) -> tuple[int, int]:
    """The size and alignment of a block that will hold the image."""
    alignment = max(page_size, image.details["alignment"])
    sizes = image.details["sizes"]
    fixed = round_up(sizes["rx"] + _SLACK, alignment) + round_up(sizes.get("r", 0), alignment)
    return fixed + sizes["rw"] + image.details["alignment"], alignment


def place_image(image: Image, device: Device, address: int) -> Program:
    objects = [image.path(name) for name in image.details["objects"]]
    symbols = {"ky_origin": address, "ky_page": device.page_size}
    program = _linked(device.cpu, ENTRY, symbols, objects)
    if program.end > address + room_for(image, device.page_size)[0]:
        raise LoadError(f"{image.request.label} grew when it was linked for the address {address:#x}")
    return program


def place_monitor(device: Device, address: int) -> Program:
    source = os.path.join(cache.NATIVE, "micro", f"monitor_{device.cpu.machine}.S")
    built = toolchain_for(device.cpu).compile_support(source, ["-g0"])
    symbols = {"ky_origin": address, "ky_page": device.page_size, "ky_ram": device.ram.start}
    return _linked(device.cpu, "ky_boot", symbols, [built])
