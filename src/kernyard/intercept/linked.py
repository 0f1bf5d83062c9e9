"""The functions of a program or a shared library for x86-64, exported or not, and what refers to them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernyard.build.elf import Elf, Section

_SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("section", "<u2"), ("value", "<u8"), ("size", "<u8")]
)
_SHT_PROGBITS, _SHT_SYMTAB, _SHT_RELA, _SHT_DYNSYM = 1, 2, 4, 11
_SHF_WRITE, _SHF_ALLOC, _SHF_EXECINSTR = 1, 2, 4
_STT_FUNC, _STT_FILE, _STT_IFUNC = 2, 4, 10
_SCANNED_AT_ONCE = 4 << 20


class LinkedFunction(NamedTuple):
    symbol: str
    address: int
    size: int  # 0 if the file does not say
    is_exported: bool
    is_indirect: bool  # the address is that of a resolver, which chooses the function at load time
    unit: str  # the source of a static function, if the file names it


class LinkedFile:
    def __init__(self, elf: Elf, version: object = None) -> None:
        """`version` changes whenever the file of that name does."""
        self.elf, self.version = elf, version
        self._code = [x for x in elf.sections if x.type == _SHT_PROGBITS and x.flags & _SHF_EXECINSTR]
        self._tables = [
            (x, self._array(x, _SYMBOL))
            for kind in (_SHT_DYNSYM, _SHT_SYMTAB)
            for x in elf.sections
            if x.type == kind
        ]

    def _array(self, section: Section, dtype: Any) -> NDArray[Any]:
        return np.frombuffer(self.elf.data, dtype, section.size // np.dtype(dtype).itemsize, section.offset)

    @property
    def is_stripped(self) -> bool:
        return all(section.type != _SHT_SYMTAB for section, _ in self._tables)

    @cached_property
    def is_program(self) -> bool:
        """A few libraries can be run too, but those have a SONAME."""
        is_runnable = self.elf.section(".interp") is not None and not self.elf.soname
        return not self.elf.is_shared or is_runnable or self.elf.is_pie

    @property
    def is_static(self) -> bool:
        return self.is_program and self.elf.section(".interp") is None

    def functions(self, symbol: str) -> list[LinkedFunction]:
        """Those of that symbol, and the copies that a compiler made of them, such as `sum.isra.0`."""
        found: dict[tuple[str, int], LinkedFunction] = {}
        spelling = re.compile(re.escape(os.fsencode(symbol)) + rb"(?=[\0.@])")
        for section, table in self._tables:
            strings = self.elf.sections[section.link]
            matches = spelling.finditer(self.elf.data, strings.offset, strings.offset + strings.size)
            rows = np.flatnonzero(np.isin(table["name"], [x.start() - strings.offset for x in matches]))
            for row in rows[_is_function(table[rows])].tolist():
                at, info, _, _, address, size = table[row].tolist()
                name, is_local, unit = self.elf.string(section.link, at).partition("@")[0], info >> 4 == 0, ""
                if is_local and len(files := np.flatnonzero(table["info"][:row] & 15 == _STT_FILE)):
                    unit = os.path.basename(self.elf.string(section.link, int(table["name"][files[-1]])))
                is_exported = section.type == _SHT_DYNSYM and not is_local and not self.is_program
                function = LinkedFunction(name, address, size, is_exported, info & 15 == _STT_IFUNC, unit)
                found.setdefault((name, address), function)
        return list(found.values())

    def symbols_at(self, address: int) -> list[str]:
        """Of the function that has it: the global ones first, and then the shortest."""
        found = []
        for span in self.spans(address, address + 1):
            for (section, table), (order, starts) in zip(self._tables, self._by_address, strict=True):
                first, end = starts.searchsorted([span.start, span.start + 1])
                for at, info, *_ in table[order[first:end]].tolist():
                    name = self.elf.string(section.link, at).partition("@")[0]
                    found.append((info >> 4 == 0, len(name), name))
        return list(dict.fromkeys(name for _, _, name in sorted(found)))

    @cached_property
    def _by_address(self) -> list[tuple[NDArray[np.intp], NDArray[np.int64]]]:
        """For each table, the rows of its functions in that order, and their addresses."""
        found = []
        for _, table in self._tables:
            rows = np.flatnonzero(_is_function(table))
            rows = rows[np.argsort(table["value"][rows])]
            found.append((rows, table["value"][rows].astype(np.int64)))
        return found

    @cached_property
    def _bounds(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        rows = np.concatenate([np.empty(0, _SYMBOL), *(x[_is_function(x)] for _, x in self._tables)])
        starts, places = np.unique(rows["value"].astype(np.int64), return_inverse=True)
        np.maximum.at(sizes := np.zeros_like(starts), places, rows["size"].astype(np.int64))
        return starts, sizes

    def spans(self, start: int, end: int) -> list[range]:
        """The functions that have any of those addresses. One without a size runs up to the next."""
        starts, sizes = self._bounds
        found = []
        for i in range(max(int(starts.searchsorted(start, "right")) - 1, 0), int(starts.searchsorted(end))):
            first = int(starts[i])
            last = (
                first + int(sizes[i]) if sizes[i] else int(starts[i + 1]) if i + 1 < len(starts) else 1 << 63
            )
            found += [range(first, first + len(self.code(first, last)))] if last > start else []
        return list(filter(None, found))

    def code(self, start: int, end: int) -> memoryview:
        """As much of it as lies in one section."""
        for section in self._code:
            if 0 <= (at := start - section.address) < section.size:
                size = min(end - start, section.size - at)
                return memoryview(self.elf.data)[section.offset + at :][:size]
        return memoryview(b"")

    @cached_property
    def _references(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Where the bytes look like a call, a far jump or a `lea` of an address, and those addresses."""
        places, targets = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        high = max((x.address + x.size for x in self._code), default=0)
        for address, data in self._pieces():
            before, last = data[:-5], data[1:-4]
            is_branch = (last & 0xFE == 0xE8) | ((before == 0x0F) & (last & 0xF0 == 0x80))
            at = np.flatnonzero(is_branch | ((before == 0x8D) & (last & 0xC7 == 0x05))) + 2
            words: NDArray[np.int32] = np.ndarray(len(data) - 3, "<i4", data, strides=1)
            target = address + at + 4 + words[at]
            is_code = (target >= 0) & (target < high)
            places.append(address + at[is_code] - 1)
            targets.append(target[is_code])
        return np.concatenate(places), np.concatenate(targets)

    def _pieces(self) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        """They overlap, and start a byte early, so that each instruction is whole in one."""
        for section in (x for x in self._code if x.offset):
            data = np.frombuffer(self.elf.data, np.uint8, section.size + 1, section.offset - 1)
            for at in range(0, len(data) - 5, _SCANNED_AT_ONCE):
                yield section.address - 1 + at, data[at : at + _SCANNED_AT_ONCE + 5]

    def far_references(self, start: int, end: int) -> list[tuple[int, int]]:
        """Places within instructions that may refer to those addresses, each with its address.

        None is left out, but only decoding tells whether one is real.
        """
        places, targets = self._references
        is_near = (targets >= start) & (targets < end)
        return list(zip(places[is_near].tolist(), targets[is_near].tolist(), strict=True))

    def has_pointer_to(self, start: int, end: int) -> bool:
        """In its data, as a table of functions or of labels has."""
        for section in (x for x in self.elf.sections if x.flags & _SHF_ALLOC and x not in self._code):
            if section.type == _SHT_RELA:
                words = self._array(section, "<u8")[2::3]
            elif section.type == _SHT_PROGBITS and (section.flags & _SHF_WRITE or not self.elf.is_shared):
                words = self._array(section, "<u8")
            else:
                continue
            if ((words >= start) & (words < end)).any():
                return True
        return False


def _is_function(table: NDArray[Any]) -> Any:
    return np.isin(table["info"] & 15, (_STT_FUNC, _STT_IFUNC)) & (table["section"] != 0)
