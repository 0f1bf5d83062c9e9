"""Whether an enclave of kernyard 0.1.0 holds the very code that a user's files compile to now.

That release did not record define= and flags=, and its enclaves differ from today's in kernyard's own part.
So the user's objects are followed through the old file, from the exports and the constructors on: each
section that they reach must lie there byte for byte, with each of its references leading to the same thing.
Whatever cannot be followed counts as a difference.
"""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from elftools.elf.elffile import ELFFile

from kernyard.build.elf import Elf
from kernyard.build.inputs import read_binary
from kernyard.targets.sgx.signed import describe

# From the System V ABI for x86-64.
_ABSOLUTE, _PC32, _PLT32, _RELATIVE, _PC64 = 1, 2, 4, 8, 24
_THROUGH_GOT = (9, 41, 42)
_TLS_GENERAL, _TLS_LOCAL, _TLS_INITIAL, _TLS_OFFSETS = 19, 20, 22, (21, 23)
_SHF_MERGE, _SHF_STRINGS, _SHF_TLS = 0x10, 0x20, 0x400
# A definition that only the old enclave has shows in one of these, even if nothing refers to it.
_SIZED_ALIKE = (".init_array", ".fini_array", ".debug_aranges")
_HOOKS = ("ky_init", "ky_fini")


class _DifferenceError(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _DifferenceError


class _Symbol(NamedTuple):
    name: str
    section: int | None  # None if it is not defined in a section
    value: int
    size: int
    binding: str
    kind: str


class _Object:
    def __init__(self, elf: Elf) -> None:
        self.elf = elf
        parsed: Any = ELFFile(io.BytesIO(elf.data))
        self.symbols = [
            _Symbol(
                each.name,
                each["st_shndx"] if isinstance(each["st_shndx"], int) else None,
                each["st_value"],
                each["st_size"],
                each["st_info"]["bind"],
                each["st_info"]["type"],
            )
            for table in parsed.iter_sections("SHT_SYMTAB")
            for each in table.iter_symbols()
        ]
        self.sections = list(parsed.iter_sections())
        self._relocations = {table["sh_info"]: table for table in parsed.iter_sections("SHT_RELA")}
        self.thread_segment = next(parsed.iter_segments("PT_TLS"), None)

    def relocations(self, section: int) -> list[Any]:
        table = self._relocations.get(section)
        return sorted(table.iter_relocations(), key=lambda each: each["r_offset"]) if table else []


_Placement = tuple[_Object, int, int]  # a section of an object, and its address in the enclave


def is_same_enclave(old: Elf, new: Elf, objects: Sequence[str]) -> bool:
    """`objects` are the paths of the user's objects and archives that `new` was linked from."""
    (interface, details), (new_interface, new_details) = describe(old), describe(new)
    for each in (details, new_details):
        del each["identity"]["enclave"], each["bound_callers"]
    sizes = [[getattr(elf.section(name), "size", 0) for name in _SIZED_ALIKE] for elf in (old, new)]
    if details != new_details or _shape(interface) != _shape(new_interface) or sizes[0] != sizes[1]:
        return False
    binaries = [read_binary(path, "x86_64") for path in objects]
    walk = _Walk(_Object(old), [_Object(member) for binary in binaries for member in binary.members])
    linked = {each.name for each in new.definitions()}
    names = [*interface.export_numbers, *interface.variables, *_HOOKS]
    return walk.holds([name for name in names if name in linked or name in walk.addresses], linked)


def _shape(interface: Any) -> object:
    """What the generated parts of an enclave follow from."""
    return {name: interface.signature(name) for name in interface.export_numbers}, interface.imports


class _Walk:
    def __init__(self, enclave: _Object, objects: Sequence[_Object]) -> None:
        self._enclave, self._objects = enclave, objects
        self._pointers = {
            each["r_offset"]: each["r_addend"]
            for each in enclave.relocations(0)
            if each["r_info_type"] == _RELATIVE
        }
        segment = enclave.thread_segment or {"p_vaddr": 0, "p_filesz": 0, "p_memsz": 0, "p_align": 1}
        self._thread_zeros = segment["p_vaddr"] + segment["p_filesz"]
        self._thread_end = segment["p_vaddr"] + segment["p_memsz"] + -segment["p_memsz"] % segment["p_align"]
        self.addresses: dict[str, set[tuple[int, int]]] = {}  # with sizes; static ones may share a name
        for symbol in enclave.symbols:
            if symbol.section is not None:
                base = segment["p_vaddr"] if symbol.kind == "STT_TLS" else 0
                self.addresses.setdefault(symbol.name, set()).add((base + symbol.value, symbol.size))
        self._defined: dict[str, tuple[_Object, _Symbol]] = {}
        for binding in ("STB_GLOBAL", "STB_GNU_UNIQUE", "STB_WEAK"):
            for each in objects:
                for symbol in each.symbols:
                    if symbol.binding == binding and symbol.section is not None:
                        self._defined.setdefault(symbol.name, (each, symbol))
        self._placed: dict[tuple[_Object, int], int] = {}

    def holds(self, names: Sequence[str], linked: set[str]) -> bool:
        """`linked` has the symbols of the new enclave, which tell the archives' members that count."""
        for name in names:
            if name not in self._defined and name in _HOOKS:
                return False
            if name in self._defined:  # and otherwise it is the SDK's
                owner, symbol = self._defined[name]
                places = [address - symbol.value for address, _ in self.addresses.get(name, ())]
                if not self._is_at_one_of(owner, symbol.section or 0, places):
                    return False
        for owner in self._objects:
            if not any(symbol.kind == "STT_FUNC" and symbol.name in linked for symbol in owner.symbols):
                continue
            for number, section in enumerate(owner.sections):
                if section["sh_type"] in ("SHT_INIT_ARRAY", "SHT_FINI_ARRAY"):
                    whole = self._enclave.elf.section(section.name[: len(".init_array")])
                    slots = range(whole.address, whole.address + whole.size, 8) if whole else ()
                    if not self._is_at_one_of(owner, number, slots):
                        return False
        # Such as a malloc of the user's own, which only the SDK and kernyard call.
        for name, (owner, symbol) in self._defined.items():
            if name in linked and not self._is_merged(owner, symbol.section or 0):
                places = [address - symbol.value for address, _ in self.addresses.get(name, ())]
                if not self._is_at_one_of(owner, symbol.section or 0, places):
                    return False
        return True

    @staticmethod
    def _is_merged(owner: _Object, section: int) -> bool:
        return bool(owner.elf.sections[section].flags & _SHF_MERGE)

    def _is_at_one_of(self, owner: _Object, section: int, addresses: Sequence[int]) -> bool:
        for address in addresses:
            placed, pending = dict(self._placed), [(owner, section, address)]
            with suppress(_DifferenceError, LookupError, ValueError, struct.error):
                while pending:
                    each, number, at = pending.pop()
                    if (each, number) not in placed:
                        placed[each, number] = at
                        pending += self._compare(each, number, at)
                    _require(placed[each, number] == at)
                self._placed = placed
                return True
        return False

    def _compare(self, owner: _Object, number: int, address: int) -> Iterator[_Placement]:
        """Yields the sections that this one refers to, each where the enclave's copy of it says."""
        section = owner.elf.sections[number]
        for symbol in owner.symbols:
            if symbol.section == number and symbol.size:
                _require((address + symbol.value, symbol.size) in self.addresses[symbol.name])
        if owner.sections[number]["sh_type"] == "SHT_NOBITS":
            is_per_thread = section.flags & _SHF_TLS
            _require(
                address >= self._thread_zeros if is_per_thread else not any(self._read(address, section.size))
            )
            return
        own, theirs = bytearray(owner.elf.contents(section)), self._read(address, section.size)
        end = 0
        for relocation in owner.relocations(number):
            if (at := relocation["r_offset"]) < end:
                continue  # the call of __tls_get_addr, which the linker took out
            kind, addend = relocation["r_info_type"], relocation["r_addend"]
            start, end, target = self._follow(kind, addend, own, theirs, at, address)
            own[start:end] = theirs[start:end]
            if target is not None:
                yield from self._refer(owner, owner.symbols[relocation["r_info_sym"]], addend, target)
        _require(own == theirs)

    def _read(self, address: int, size: int) -> bytes:
        return self._enclave.elf.memory(address, size)

    def _follow(
        self, kind: int, addend: int, own: bytearray, theirs: bytes, at: int, base: int
    ) -> tuple[int, int, int | None]:
        """The bytes that the linker rewrote, and the address that it took the symbol to have."""

        def word(offset: int = 0, code: str = "<i") -> int:
            return int(struct.unpack_from(code, theirs, at + offset)[0])

        if kind == _ABSOLUTE:
            return at, at + 8, self._pointers[base + at] - addend
        if kind == _PC64:
            return at, at + 8, base + at + word(code="<q") - addend
        if kind in (_PC32, _PLT32):
            return at, at + 4, base + at + word() - addend
        if kind in _THROUGH_GOT:
            was, now = bytes(own[at - 2 : at]), theirs[at - 2 : at]
            if was == now:
                return at, at + 4, self._pointers[base + at + word() - addend]
            if was == b"\xff\x25" and now[0] == 0xE9:  # now a direct jump, and a nop
                return at - 2, at + 4, base + at - 1 + word(-1) - addend
            is_lea = (was[0], now[0], was[1]) == (0x8B, 0x8D, now[1])
            _require(is_lea or (was, now) == (b"\xff\x15", b"\x67\xe8"))
            return at - 2, at + 4, base + at + word() - addend
        if kind == _TLS_GENERAL:
            return at - 4, at + 12, self._thread_end + word(8)
        if kind == _TLS_LOCAL:
            return at - 3, at + 9 + (own[at + 4] == 0xFF), None
        if kind == _TLS_INITIAL:
            return at - 3, at + 4, self._thread_end + word()
        _require(kind in _TLS_OFFSETS)
        return at, at + 4, self._thread_end + word() - addend

    def _refer(self, owner: _Object, symbol: _Symbol, addend: int, target: int) -> Iterator[_Placement]:
        if symbol.binding != "STB_LOCAL":
            if symbol.name not in self._defined:
                _require(any(address == target for address, _ in self.addresses[symbol.name]))
                return
            owner, symbol = self._defined[symbol.name]
        _require(symbol.section)
        section = owner.elf.sections[symbol.section or 0]
        if not section.flags & _SHF_MERGE:
            yield owner, symbol.section or 0, target - symbol.value
            return
        # The linker moves each constant or string of such a section by itself.
        shift = addend if symbol.kind == "STT_SECTION" else 0
        rest, unit = owner.elf.contents(section)[symbol.value + shift :], section.entry_size
        size = unit - (symbol.value + shift) % unit
        while section.flags & _SHF_STRINGS and any(rest[size - unit : size]):
            size += unit
        _require(self._read(target + shift, size) == rest[:size])
