"""Checks ELF files and archives, and reads their symbols and dynamic sections.

These flat tables are unpacked directly: pyelftools, which reads the DWARF, takes about a
second for the symbols of one BLAS library.
"""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from kernyard.errors import LoadError

ELF_MAGIC, ARCHIVE_MAGIC = b"\x7fELF", b"!<arch>\n"
MACHINES = {  # by e_machine and word size
    (62, 8): "x86_64", (183, 8): "aarch64", (40, 4): "arm", (243, 4): "riscv32",
    (243, 8): "riscv64", (3, 4): "i386",
}  # fmt: skip

_ET_REL, _ET_EXEC, _ET_DYN = 1, 2, 3
_SHT_SYMTAB, _SHT_DYNAMIC, _SHT_NOBITS, _SHT_DYNSYM = 2, 6, 8, 11
_SHT_PROGBITS, _STB_WEAK = 1, 2
_SHF_ALLOC, _SHF_EXECINSTR, _SHF_ACCESS = 2, 4, 7
_DT_TEXTREL, _DT_FLAGS, _DF_SYMBOLIC, _DF_TEXTREL = 22, 30, 2, 4
_STT_NOTYPE, _STT_OBJECT, _STT_FUNC, _STT_COMMON, _STT_IFUNC = 0, 1, 2, 5, 10
_STT_TLS, _STB_GLOBAL, _SHT_GNU_VERSYM, _SHT_REL = 6, 1, 0x6FFFFFFF, 9
_DT_NULL, _DT_NEEDED, _DT_SONAME, _DT_RPATH, _DT_SYMBOLIC, _DT_RUNPATH = 0, 1, 14, 15, 16, 29
_DT_FLAGS_1, _DF_1_PIE = 0x6FFFFFFB, 1 << 27
# Link-time optimisation renames what is static but has to be reached from another part of its output.
_PROMOTED = r"(\.(lto_priv|llvm)\.\d+)+$"


class Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Definition(NamedTuple):
    """A symbol of a linked file."""

    name: str
    address: int
    is_function: bool
    is_global: bool
    size: int


class SymbolReference(NamedTuple):
    """A symbol that a shared library cannot be loaded without."""

    name: str
    kind: str  # "function", "thread" for thread-local data, or "data" where nothing tells


@dataclass
class Symbols:
    """The global symbols of one or more binaries."""

    functions: dict[str, None] = field(default_factory=dict)  # an ordered set
    variables: dict[str, int] = field(default_factory=dict)  # with their sizes
    undefined: set[str] = field(default_factory=set)
    weak: set[str] = field(default_factory=set)  # among the functions, as inline ones and templates are

    def update(self, other: Symbols) -> None:
        self.functions.update(other.functions)
        self.variables.update(other.variables)
        self.undefined.update(other.undefined)
        self.weak.update(other.weak)

    def without(self, names: Container[str]) -> Symbols:
        functions = dict.fromkeys(name for name in self.functions if name not in names)
        variables = {name: size for name, size in self.variables.items() if name not in names}
        return Symbols(functions, variables, self.undefined, self.weak)


class Elf:
    """A little-endian ELF file whose tables lie within it. Raises LoadError otherwise."""

    def __init__(self, data: bytes, name: str) -> None:
        self.data, self.name = data, name
        if not data.startswith(ELF_MAGIC):
            raise LoadError(f"{name} is not an ELF file; kernyard loads Linux objects and libraries")
        try:
            self._read_tables()
        except (struct.error, IndexError, OverflowError, ValueError):
            raise self._damaged() from None

    def _damaged(self) -> LoadError:
        return LoadError(f"{self.name} is truncated or damaged ({len(self.data)} bytes); build it again")

    def _read_tables(self) -> None:
        data = self.data
        if data[5] != 1:
            raise LoadError(f"{self.name} is big-endian; every target is little-endian")
        self.word_size = 8 if data[4] == 2 else 4
        word = self._word = "Q" if self.word_size == 8 else "I"
        header = struct.unpack_from(f"<HHI3{word}I6H", data, 16)
        self.type, machine, _, self.entry, segments_at, sections_at, self.flags = header[:7]
        _, segment_size, segment_count, section_size, section_count, self._names_index = header[7:]
        self.machine = MACHINES.get((machine, self.word_size), f"ELF machine {machine}")
        layout = self._section_layout = struct.Struct(f"<II4{word}II2{word}")
        self._sections_at = sections_at
        if sections_at and section_size != layout.size:
            raise self._damaged()
        if sections_at and not section_count:  # too many for the header: the first has the count
            first = Section(*layout.unpack_from(data, sections_at))
            section_count, self._names_index = first.size, first.link
        self.sections = [
            Section(*layout.unpack_from(data, sections_at + i * layout.size)) for i in range(section_count)
        ]
        ends = [s.offset + s.size for s in self.sections[1:] if s.type != _SHT_NOBITS]
        for i in range(segment_count):
            fields = "<8xQ16xQ" if self.word_size == 8 else "<4xI8xI"
            ends.append(sum(struct.unpack_from(fields, data, segments_at + i * segment_size)))
        if max(ends, default=0) > len(data) or any(s.link >= section_count for s in self.sections[1:]):
            raise self._damaged()
        if not self.sections:
            raise LoadError(f"{self.name} has no section headers; load a copy that is less stripped")

    @property
    def is_shared(self) -> bool:
        return bool(self.type == _ET_DYN)

    @cached_property
    def is_firmware(self) -> bool:
        """Whether it is a program for a microcontroller, and not for Linux."""
        is_linked = self.type == _ET_EXEC and self.machine in ("arm", "riscv32")
        return is_linked and not (self._dynamic() or self.section(".note.ABI-tag"))

    def require(self, machine: str) -> None:
        if self.machine != machine:
            core = "cortex-m4" if self.machine == "arm" else "rv32imac"
            advice = f"; a firmware needs a target with its core, such as {core}" * self.is_firmware
            raise LoadError(f"{self.name} is built for {self.machine}, but the target is {machine}{advice}")
        if (self.type not in (_ET_REL, _ET_DYN) and not self.is_firmware) or self.is_pie:
            raise LoadError(f"{self.name} is a program; load its objects, or a shared library")

    def contents(self, section: Section) -> bytes:
        return self.data[section.offset : section.offset + section.size]

    def memory(self, address: int, size: int) -> bytes:
        """What a linked file has at an address once it is loaded. Raises LookupError outside its sections."""
        for section in sorted(self.sections, key=lambda each: each.type == _SHT_NOBITS):
            if section.flags & _SHF_ALLOC and 0 <= (at := address - section.address) <= section.size - size:
                start = section.offset + at
                return bytes(size) if section.type == _SHT_NOBITS else self.data[start : start + size]
        raise LookupError(address)

    def constants(self) -> bytes:
        """The contents of its read-only data sections, one after the other."""
        sections = (
            s for s in self.sections if s.type == _SHT_PROGBITS and s.flags & _SHF_ACCESS == _SHF_ALLOC
        )
        return b"\0".join(map(self.contents, sections))

    def string(self, table: int, offset: int) -> str:
        if table >= len(self.sections) or offset >= self.sections[table].size:
            raise self._damaged()
        start = self.sections[table].offset + offset
        return self.data[start : self.data.find(b"\0", start)].decode(errors="surrogateescape")

    def section(self, name: str) -> Section | None:
        return next((s for s in self.sections if self.string(self._names_index, s.name) == name), None)

    def _table(self, kind: int, layout: str) -> Iterator[tuple[Section, tuple[int, ...]]]:
        for section in self.sections:
            if section.type == kind:
                if section.size % struct.calcsize(layout):
                    raise self._damaged()
                for entry in struct.iter_unpack(layout, self.contents(section)):
                    yield section, entry

    def symbols(self, is_complete: bool = False) -> Symbols:
        """`is_complete` asks for those that a shared library or program does not export, too."""
        if self.is_firmware:
            return self._firmwares_symbols()
        found, is_wide = Symbols(), self.word_size == 8
        kind = _SHT_DYNSYM if self.is_shared and not is_complete else _SHT_SYMTAB
        for table, entry in self._table(kind, "<IBxH8xQ" if is_wide else "<I4xIBxH"):
            name_at, info, index, size = entry if is_wide else (entry[0], *entry[2:], entry[1])
            if info >> 4 == 0:  # local
                continue
            name, type_ = self.string(table.link, name_at), info & 15
            is_code = index < len(self.sections) and self.sections[index].flags & _SHF_EXECINSTR
            if index == 0:
                found.undefined.add(name)
            elif type_ in (_STT_FUNC, _STT_IFUNC) or (type_ == _STT_NOTYPE and is_code):
                found.functions[name] = None
                if info >> 4 == _STB_WEAK:
                    found.weak.add(name)
            elif type_ in (_STT_OBJECT, _STT_COMMON):
                found.variables[name] = size
        return found

    def _firmwares_symbols(self) -> Symbols:
        """Static ones too, as nearly all are after -flto, but for those that share a name. No labels."""
        found, defined = Symbols(), self.definitions()
        counts = Counter(each.name for each in defined)
        for each in sorted(defined, key=lambda each: each.address):
            if each.is_global or counts[each.name] == 1:
                if each.is_function:
                    found.functions[each.name] = None
                elif each.size:
                    found.variables[each.name] = each.size
        return found

    def _dynamic_symbols(self) -> Iterator[tuple[Section, tuple[int, ...]]]:
        """The place of each one's name, its type with its binding, and its section."""
        return self._table(_SHT_DYNSYM, "<IBxH16x" if self.word_size == 8 else "<I8xBxH")

    def references(self) -> Iterator[SymbolReference]:
        """Without those that have a version, which names the library that defines them."""
        versioned = {i for i, (_, (x,)) in enumerate(self._table(_SHT_GNU_VERSYM, "<H")) if x > 1}
        called = set()
        if plt := self.section(".rela.plt") or self.section(".rel.plt"):
            layout = f"<{self.word_size}x{self._word}{self.word_size * (plt.type != _SHT_REL)}x"
            data = self.contents(plt)[: plt.size - plt.size % struct.calcsize(layout)]
            called = {x >> (32 if self.word_size == 8 else 8) for (x,) in struct.iter_unpack(layout, data)}
        for number, (table, (name_at, info, index)) in enumerate(self._dynamic_symbols()):
            if not index and info >> 4 == _STB_GLOBAL and number not in versioned:
                kind = "function" if number in called or info & 15 == _STT_FUNC else "data"
                yield SymbolReference(
                    self.string(table.link, name_at), "thread" if info & 15 == _STT_TLS else kind
                )

    def thread_variables(self) -> list[str]:
        """Those that a shared library exports."""
        symbols = self._dynamic_symbols()
        return [
            self.string(x.link, at) for x, (at, info, index) in symbols if index and info & 15 == _STT_TLS
        ]

    def locate(self, variable: str) -> tuple[int, int, int]:
        """Where a global's bytes lie in the file, how many they are, and its address. Raises ValueError."""
        is_wide = self.word_size == 8
        kind = _SHT_DYNSYM if self.is_shared else _SHT_SYMTAB
        for table, entry in self._table(kind, "<I2xHQQ" if is_wide else "<III2xH"):
            name_at, index, address, size = entry if is_wide else (entry[0], entry[3], *entry[1:3])
            if 0 < index < len(self.sections) and self.string(table.link, name_at) == variable:
                section = self.sections[index]
                if (
                    section.type == _SHT_PROGBITS
                    and 0 <= (at := address - section.address) <= section.size - size
                ):
                    return section.offset + at, size, address
        raise ValueError(f"{variable} lies outside the file")

    def fit_section(self, data: bytearray, end: int, unused: int, alignment: int) -> None:
        """In a copy of an object, aligns the section that reaches `end`. If it ends there, it shrinks."""
        for number, section in enumerate(self.sections):
            if section.type == _SHT_PROGBITS and section.offset < end <= section.offset + section.size:
                size = section.size - unused * (end == section.offset + section.size)
                fitted = section._replace(size=size, alignment=max(section.alignment, alignment))
                self._section_layout.pack_into(
                    data, self._sections_at + number * self._section_layout.size, *fitted
                )

    def definitions(self, with_labels: bool = False) -> list[Definition]:
        """Its functions, variables and global labels, or all labels; those that are local come first."""
        is_wide = self.word_size == 8
        found = []
        for table, entry in self._table(_SHT_SYMTAB, "<IBxHQQ" if is_wide else "<IIIBxH"):
            name_at, info, index, address, size = entry if is_wide else (entry[0], *entry[3:], *entry[1:3])
            type_, is_global = info & 15, info > 15
            if not (index and (is_global or type_ in (_STT_FUNC, _STT_OBJECT) or (with_labels and not info))):
                continue
            name, is_function = self.string(table.link, name_at), type_ == _STT_FUNC
            if self.is_firmware:
                if type_ == _STT_TLS:  # which has an offset, and no address
                    continue
                name, is_promoted = re.subn(_PROMOTED, "", name)
                is_global &= not is_promoted
                is_code = index < len(self.sections) and self.sections[index].flags & _SHF_EXECINSTR
                is_function |= bool(type_ == _STT_NOTYPE and size and is_code)
            found.append(Definition(name, address, is_function, is_global, size))
        return sorted(found, key=lambda each: each.is_global)

    def _dynamic(self) -> list[tuple[Section, tuple[int, ...]]]:
        return list(self._table(_SHT_DYNAMIC, f"<2{self._word}"))

    @property
    def is_pie(self) -> bool:
        return self._has_flag(_DT_FLAGS_1, _DF_1_PIE)

    @property
    def relocates_code(self) -> bool:
        return self._has_flag(_DT_FLAGS, _DF_TEXTREL, _DT_TEXTREL)

    def _has_flag(self, flags: int, bit: int, older_tag: int | None = None) -> bool:
        return any(tag == older_tag or (tag == flags and value & bit) for _, (tag, value) in self._dynamic())

    def _dynamic_strings(self, *tags: int) -> list[str]:
        return [self.string(table.link, value) for table, (tag, value) in self._dynamic() if tag in tags]

    @property
    def needed(self) -> list[str]:
        return self._dynamic_strings(_DT_NEEDED)

    @property
    def soname(self) -> str | None:
        return next(iter(self._dynamic_strings(_DT_SONAME)), None)

    @property
    def search_path(self) -> list[str]:
        return [d for path in self._dynamic_strings(_DT_RPATH, _DT_RUNPATH) for d in path.split(":") if d]

    @property
    def is_symbolic(self) -> bool:
        """Whether the linker tied its references to its own definitions."""
        return self._has_flag(_DT_FLAGS, _DF_SYMBOLIC, _DT_SYMBOLIC)

    def importing(self, renames: Mapping[str, str]) -> bytes:
        """A copy of a shared library that imports these symbols, under new names of the same length.

        That holds also for those which it defined itself.
        """
        data = bytearray(self.data)
        size, index_at, value_at = (24, 6, 8) if self.word_size == 8 else (16, 14, 4)
        for number, (table, (name_at,)) in enumerate(self._table(_SHT_DYNSYM, f"<I{size - 4}x")):
            if new := renames.get(self.string(table.link, name_at)):
                start, symbol = self.sections[table.link].offset + name_at, table.offset + number * size
                data[start : start + len(new)] = new.encode()
                struct.pack_into("<H", data, symbol + index_at, 0)
                struct.pack_into(f"<2{self._word}", data, symbol + value_at, 0, 0)  # and the size
        return bytes(data)

    def relinked(self, renames: Mapping[str, str], make_private: bool) -> bytes:
        """A copy that needs its libraries under new names of the same length.

        A private library has no SONAME, so that nothing mistakes it for another version of
        itself, and looks up its own symbols first.
        """
        data = bytearray(self.data)
        entries = self._dynamic()
        tags = [tag for _, (tag, _) in entries]
        for table, (tag, value) in entries:
            if tag == _DT_NEEDED and (new := renames.get(self.string(table.link, value))):
                start = self.sections[table.link].offset + value
                encoded = new.encode(errors="surrogateescape")
                data[start : start + len(encoded)] = encoded
        spare = _DT_SONAME if _DT_SONAME in tags else _DT_NULL if tags.count(_DT_NULL) > 1 else None
        if make_private and spare is not None:
            at = entries[0][0].offset + tags.index(spare) * 2 * self.word_size
            struct.pack_into(f"<2{self._word}", data, at, _DT_SYMBOLIC, 0)
        return bytes(data)


def read_elf(path: str) -> Elf:
    with open(path, "rb") as file:
        return Elf(file.read(), path)


def archive_members(data: bytes, name: str) -> Iterator[Elf]:
    position = len(ARCHIVE_MAGIC)
    while position < len(data):
        header = data[position : position + 60]
        size = header[48:58].strip()
        start = position + 60
        if not header.endswith(b"`\n") or not size.isdigit() or start + int(size) > len(data):
            raise LoadError(f"{name} is truncated or damaged ({len(data)} bytes); build it again")
        position = start + int(size) + int(size) % 2
        member = header[:16].decode("latin-1").strip()
        if member not in ("/", "//", "/SYM64/"):  # the tables of symbols and of long names
            yield Elf(data[start : start + int(size)], f"{name}({member.strip('/')})")
