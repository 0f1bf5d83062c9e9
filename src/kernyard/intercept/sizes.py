"""The sizes that `trace` shows: which arguments of a function those are, and their totals over a run."""

from __future__ import annotations

import ctypes
import json
import os
import re
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from kernyard.intercept import registers
from kernyard.intercept.model import SizeTally
from kernyard.signature import extent as extents
from kernyard.signature import rules
from kernyard.signature.extent import Extent
from kernyard.signature.model import SLOT_BYTES, PointerType, Scalar, Signature, StructType, Type

# As BLAS and LAPACK name what says where elements lie, and not how many there are.
_LAYOUT = re.compile(r"ld[a-z]{1,4}|inc[a-z]|l[irc]?work")
_OPTIONS = re.compile(r"order|layout|trans[ab]?|uplo|side|diag")  # beside one of those

_QUERY = "workspace query"  # a launch that only asks how large `lwork` should be; no parameter has this name

_NAME_BYTES, _PROGRAM_WORDS = 64, 16
SIZE = struct.Struct(f"{_NAME_BYTES}s{_PROGRAM_WORDS}q")  # ky_size


class SizeCounters(ctypes.Structure):
    """ky_size_tally."""

    _fields_ = [(name, ctypes.c_uint64) for name in ("launches", "timed", "nanoseconds", "first")]


Sized = tuple[Mapping[str, Any], SizeCounters]  # one entry of the ledger


def size_programs(signature: Signature) -> dict[bytes, list[int]]:
    """By name: what reads each size from ky_registers. Both fit into a ky_size.

    Sizes are the integers that extents use, or where there are no extents all that are passed by value.
    """
    if registers.problem_of(signature):
        return {}
    used, places, programs = _used(signature), registers.locate(signature).offsets, {}
    hidden = set(filter(_LAYOUT.fullmatch, signature.labels))
    hidden.update(filter(_OPTIONS.fullmatch, signature.labels if hidden else ()))
    for label, parameter in signature.by_label.items():
        own = [x for x in used if extents.root_of(x) == label] if used else [label]
        for reference in own if _is_count(parameter.type) and label not in hidden else ():
            with suppress(LookupError):
                operation, offset, *rest = rules.locate(signature, reference)
                is_plain = operation == extents.OP_FRAME and set(rest[1::3]) <= {
                    extents.OP_LOAD
                }  # no bit-field
                if is_plain and len(rest) + 3 <= _PROGRAM_WORDS:
                    name = os.fsencode(extents.show(reference).lstrip("*"))[: _NAME_BYTES - 1]
                    place = places[offset // SLOT_BYTES] + offset % SLOT_BYTES
                    programs[name] = [operation, place, *rest, extents.OP_END]
    if takes_queries(signature):
        operation, offset, *rest = rules.extent_program(signature, ("==", ("*", "lwork"), -1))
        programs[_QUERY.encode()] = [operation, places[offset // SLOT_BYTES], *rest]
    return programs


def takes_queries(signature: Signature) -> bool:
    """As LAPACK's routines do, when `*lwork` is -1."""
    targets = (getattr(x.type, "to", None) for x in signature.parameters if x.name == "lwork")
    return any(isinstance(x, Scalar) and x.kind == "int" and x.size <= SLOT_BYTES for x in targets)


def encode_sizes(signature: Signature) -> bytes:
    """As a list of ky_size; nothing if it has none."""
    programs = size_programs(signature).items()
    listed = b"".join(SIZE.pack(name, *x, *[0] * (_PROGRAM_WORDS - len(x))) for name, x in programs)
    return listed and listed + bytes(SIZE.size)


def _used(signature: Signature) -> list[Extent]:
    found: list[Extent] = []
    for label, parameter in signature.by_label.items():
        found += [x for extent in parameter.extents for x in extents.references(extent)]
        holder = parameter.type.to if isinstance(parameter.type, PointerType) else parameter.type
        for member in holder.fields if isinstance(holder, StructType) else ():
            names = (x for extent in member.extents for x in extents.references(extent))
            found += [("->", label, name) for name in names if isinstance(name, str)]
    return list(dict.fromkeys(found))


def _is_count(type_: Type) -> bool:
    """An enum, a character or a bool is an option."""
    type_ = type_.to if isinstance(type_, PointerType) else type_
    return not isinstance(type_, Scalar) or not (type_.members or type_.is_char or type_.kind == "bool")


def add_up_sizes(entries: Iterable[Sized]) -> list[SizeTally]:
    """Of one kernel in all processes. Those that took longest come first."""
    totals: dict[str, SizeTally] = {}
    for sizes, counters in entries:
        own = {name: True if name == _QUERY else x for name, x in sizes.items() if x or name != _QUERY}
        total = totals.setdefault(json.dumps(own), SizeTally(own, counters.first))
        total.launches += counters.launches
        total.timed += counters.timed
        total.nanoseconds += counters.nanoseconds
    found = (x for x in totals.values() if x.launches and x.sizes)
    return sorted(found, key=lambda x: (-x.nanoseconds, x.first))
