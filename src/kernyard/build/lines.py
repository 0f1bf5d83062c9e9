"""Finds the functions, files and lines of a call stack's addresses in ELF files."""

from __future__ import annotations

import os
import re
import struct
import threading
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from kernyard.errors import Place, StackFrame

_FUNCTION = 2  # STT_FUNC


_CALLS_KERNELS = re.compile(r"ky_thunk_\d+|ky_tvm_call|ky_enter")
_IN_FRAME = (*range(0x70, 0x90), 0x91)  # DW_OP_breg0 to DW_OP_breg31, and DW_OP_fbreg
_WHOLE_STACK = 20  # one with more frames may have been cut short
_reading = threading.RLock()  # a DWARFInfo has one position in each section


class CalledKernel(NamedTuple):
    """The kernel that was called, and the ELF file that has it."""

    path: str
    symbol: str


def find_place(
    frames: Iterable[tuple[str, int]], sources: Container[str], entry: CalledKernel | None = None
) -> Place:
    """Where to tell the user that something happened.

    `frames` is a call stack, innermost first, of ELF files and their link-time addresses. A
    return address should come with 1 taken off. The first frame in one of the user's `sources`
    is blamed, also over code that was inlined into it from elsewhere; failing that, the first whose
    file is at hand, or that has a line, or a name. A kernel that ends by jumping to another function,
    such as memcpy, is not on the stack; if it is the `entry`, it is put back.
    """
    found = (frame for path, address in frames for frame in frames_at(path, address) if any(frame))
    stack = list(takewhile(lambda frame: not _CALLS_KERNELS.fullmatch(frame.function or ""), found))
    if entry and len(stack) < _WHOLE_STACK:
        jump, is_noted = _last_jump(entry)
        is_needed = jump.file in sources and all(frame.file not in sources for frame in stack)
        if is_needed or (is_noted and all(frame.function != jump.function for frame in stack)):
            stack.append(jump)

    def remoteness(frame: StackFrame) -> tuple[bool, ...]:
        is_own = frame.file in sources
        return not is_own, not (is_own or os.path.exists(frame.file or "")), not frame.file

    return Place(min(stack, key=remoteness, default=StackFrame()), tuple(stack))


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    from elftools.elf.elffile import ELFFile  # slow to import

    with _reading, open(path, "rb") as file:
        yield ELFFile(file)


@lru_cache(maxsize=4)
def _dwarf_of(path: str) -> Any:
    """Its DWARFInfo, which remembers what it has parsed; or None."""
    with suppress(Exception), _opened(path) as elf:
        return elf.get_dwarf_info(relocate_dwarf_sections=False) if elf.has_dwarf_info(strict=True) else None
    return None


@lru_cache(maxsize=256)
def _last_jump(kernel: CalledKernel) -> tuple[StackFrame, bool]:
    """At a function's tail call, or at its end unless the compiler noted exactly one; and whether it did."""
    with suppress(Exception), _opened(kernel.path) as elf:
        dwarf = _dwarf_of(kernel.path)
        symbol = elf.get_section_by_name(".symtab").get_symbol_by_name(kernel.symbol)[0]
        start = symbol["st_value"] & ~_thumb_bit(elf)
        unit = next(unit for unit in dwarf.iter_CUs() if _covers(dwarf, unit.get_top_DIE(), start))
        jumps = list(_tail_calls(next(_scopes(dwarf, unit.get_top_DIE(), start))))
        address = jumps[0] if len(jumps) == 1 else start + symbol["st_size"] - 1
        return frames_at(kernel.path, address)[-1], len(jumps) == 1
    return StackFrame(), False


def with_arguments_at(path: str, start: int) -> int:
    """Where a debugger first finds a function's arguments: unoptimised code has to store them first."""
    with suppress(Exception), _reading:
        dwarf = _dwarf_of(path)
        unit = next(unit for unit in dwarf.iter_CUs() if _covers(dwarf, unit.get_top_DIE(), start))
        function = next(_scopes(dwarf, unit.get_top_DIE(), start))
        first = next(each for each in function.iter_children() if each.tag == "DW_TAG_formal_parameter")
        if first.attributes["DW_AT_location"].value[0] in _IN_FRAME:
            rows = (entry.state for entry in dwarf.line_program_for_CU(unit).get_entries() if entry.state)
            later = [row for row in rows if row.address > start and _covers(dwarf, function, row.address)]
            return int(min(later, key=lambda row: (not row.prologue_end, row.address)).address)
    return start


def _tail_calls(scope: Any) -> Iterator[int]:
    """An address within each, from DWARF 5's call sites or GNU's forerunner of them."""
    for entry in scope.iter_children():
        values = {name: attribute.value for name, attribute in entry.attributes.items()}
        if "DW_AT_call_tail_call" in values or "DW_AT_GNU_tail_call" in values:
            after = values.get("DW_AT_call_return_pc") or values.get("DW_AT_low_pc", 0)
            yield values.get("DW_AT_call_pc", after - 1)
        else:
            yield from _tail_calls(entry)


@lru_cache(maxsize=256)
def frames_at(path: str, address: int) -> tuple[StackFrame, ...]:
    """That of an address, then that of each call which it was inlined into."""
    # pyelftools raises all kinds on damaged input, and a report without a place is still one.
    with suppress(Exception), _opened(path) as elf:
        dwarf = _dwarf_of(path)
        with suppress(Exception):
            if dwarf and (frames := _from_dwarf(dwarf, address)):
                return tuple(
                    each._replace(function=each.function or _symbol(elf, address)) for each in frames
                )
        return (StackFrame(_symbol(elf, address)),)
    return ()


def shown_name(symbol: str) -> str:
    """C compilers name clones like f.part.0, and Zig its private functions like .Lfile.f."""
    name = symbol.partition(".")[0] or symbol.rpartition(".")[2]
    if not name.startswith("_Z"):
        return name
    from kernyard.signature import cxx  # not needed for C

    return parts.path if (parts := cxx.split_name(cxx.demangle(name))) else name


def _thumb_bit(elf: Any) -> int:
    return 1 if elf["e_machine"] == "EM_ARM" else 0


def _symbol(elf: Any, address: int) -> str | None:
    table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
    if table is None:
        return None
    # Parsing each symbol would take minutes for a library such as PyTorch's.
    layout = "<4xB3xQQ" if elf.elfclass == 64 else "<4xIIB3x"
    mask = ~_thumb_bit(elf)
    for number, entry in enumerate(struct.iter_unpack(layout, table.data())):
        info, value, size = entry if elf.elfclass == 64 else (entry[2], *entry[:2])
        if info & 15 == _FUNCTION and 0 <= address - (value & mask) < size:
            return shown_name(table.get_symbol(number).name)
    return None


def _from_dwarf(dwarf: Any, address: int) -> list[StackFrame]:
    for unit in dwarf.iter_CUs():
        if not _covers(dwarf, unit.get_top_DIE(), address):
            continue
        program = dwarf.line_program_for_CU(unit)
        file, line = _line_row(program, address)
        places = []
        for scope in [*_scopes(dwarf, unit.get_top_DIE(), address)][::-1] or [None]:
            name = _file_name(unit, program, file) if line else None
            places.append(StackFrame(scope and _function_name(scope), name, line or None))
            if scope and "DW_AT_call_line" in scope.attributes:
                file, line = (scope.attributes[f"DW_AT_call_{part}"].value for part in ("file", "line"))
        return places
    return []


def _line_row(program: Any, address: int) -> tuple[int, int]:
    """Code that the compiler gave line 0 counts for the last line before it."""
    found, start, is_dropped = (0, 0), None, False
    for row in (entry.state for entry in program.get_entries() if entry.state):
        if start is None:
            is_dropped = not row.address
        elif start <= address < row.address and not is_dropped:
            return found
        start = None if row.end_sequence else row.address
        found = (row.file, row.line) if row.line else found
    return 0, 0


def _file_name(unit: Any, program: Any, number: int) -> str:
    first = 0 if program["version"] >= 5 else 1
    entry = program["file_entry"][number - first]
    directory = program["include_directory"][entry.dir_index - first] if entry.dir_index >= first else b""
    base = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
    return os.fsdecode(os.path.normpath(os.path.join(base.value if base else b"", directory, entry.name)))


def _covers(dwarf: Any, entry: Any, address: int) -> bool:
    """Code that the linker has dropped claims to start at 0, where a chip's flash may lie."""
    low, high, ranges = (entry.attributes.get(f"DW_AT_{name}") for name in ("low_pc", "high_pc", "ranges"))
    if low and high:
        end = high.value if high.form.startswith("DW_FORM_addr") else low.value + high.value
        return bool(0 < low.value <= address < end)
    if ranges is None:
        return False
    unit_low = entry.cu.get_top_DIE().attributes.get("DW_AT_low_pc")
    base = unit_low.value if unit_low else 0
    for item in dwarf.range_lists().get_range_list_at_offset(ranges.value, entry.cu):
        if hasattr(item, "base_address"):
            base = item.base_address
        else:
            shift = 0 if item.is_absolute else base
            if 0 < item.begin_offset + shift <= address < item.end_offset + shift:
                return True
    return False


def _scopes(dwarf: Any, parent: Any, address: int) -> Iterator[Any]:
    """The function that holds the address, then each that is inlined there."""
    for entry in parent.iter_children():
        if entry.tag in ("DW_TAG_namespace", "DW_TAG_lexical_block"):
            yield from _scopes(dwarf, entry, address)
        elif entry.tag in ("DW_TAG_subprogram", "DW_TAG_inlined_subroutine") and _covers(
            dwarf, entry, address
        ):
            yield entry
            yield from _scopes(dwarf, entry, address)
            return


def _function_name(entry: Any) -> str | None:
    if "DW_AT_name" in entry.attributes:
        return str(entry.attributes["DW_AT_name"].value.decode(errors="replace"))
    for link in ("DW_AT_abstract_origin", "DW_AT_specification"):
        if link in entry.attributes:
            return _function_name(entry.get_DIE_from_attribute(link))
    return None
