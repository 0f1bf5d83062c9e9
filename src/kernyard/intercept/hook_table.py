"""Generates the tables of native/intercept/types.h: what the hooks know about the functions they watch."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernyard.build.table import Generator, c_string
from kernyard.captures.values import MAX_RANK, encode_dtype
from kernyard.intercept import registers
from kernyard.intercept.sizes import size_programs
from kernyard.runtime.scalars import dtype_of
from kernyard.signature import rules
from kernyard.signature.blas.routines import BlasEntry
from kernyard.signature.extent import Extent
from kernyard.signature.model import (
    SLOT_BYTES,
    ArrayType,
    Field,
    PointerType,
    Scalar,
    Signature,
    StructType,
    Type,
    Use,
    has_overlap,
)
from kernyard.signature.untrusted import encode_signature
from kernyard.verdicts.fitting import Size

_KINDS = {"bool": "b", "int": "i", "uint": "u", "float": "f", "bfloat": "B", "complex": "c"}
_BYTE = Scalar("uint", 1)


class StandIn(NamedTuple):
    """A kernel of a replacement."""

    signature: Signature
    image: str  # the path of its shared library
    number: int  # of its export
    sources: Sequence[int | Size] = ()  # of its arguments, unless it is for entries of TVM


class KnownFunction(NamedTuple):
    """One whose launches can be captured or replaced."""

    signature: Signature
    stand_in: StandIn | None = None


def _spelling(type_: Type) -> str | None:
    if (dtype := dtype_of(type_)) is None or dtype.subdtype:
        return None
    encoded = encode_dtype(dtype)
    return encoded if isinstance(encoded, str) else json.dumps(encoded)


def shapes_of(signature: Signature) -> list[tuple[Extent | None, ...]]:
    """Each parameter's extents, with those that go without saying: one KY_OUT value, and `*n`."""
    return [
        (1,)
        if not p.extents
        and isinstance(p.type, PointerType)
        and isinstance(p.type.to, Scalar)
        and (p.out or ("*", p.name) in signature.sizes)
        else p.extents
        for p in signature.parameters
    ]


class _Tables(Generator):
    def __init__(self, environment: Sequence[str]) -> None:
        super().__init__()
        self._details = {"environment": environment} if environment else {}
        self.include("intercept/types.h")
        self._structs: dict[StructType, str] = {}
        self._pending: list[StructType] = []
        self._sizes: dict[int, str] = {}
        self._known: dict[tuple[int, int], str] = {}

    def _constant(self, kind: str, *members: object) -> str:
        """The address of a ky_KIND."""
        return "&" + self.define(kind, f"static const ky_{kind} @ = {{{', '.join(map(str, members))}}};")

    def _define_type(self, kind: str, size: int, *more: str) -> str:
        return self._constant("type", f".kind = {kind}", f".size = {size}", *more)

    def type(self, type_: Type, has_extents: bool = False, can_follow: bool = True) -> str:
        """The address of its ky_type."""
        match type_:
            case Scalar():
                dtype = f"{{'{_KINDS[type_.kind]}', {type_.size}}}"
                spelling = c_string(_spelling(type_) or json.dumps({"size": type_.size, "fields": []}))
                bits = ".shift = {}, .width = {}".format(*type_.bits or (0, 0))
                return self._define_type(
                    "KY_NUMBER", type_.size, f".dtype = {dtype}, .spelling = {spelling}", bits
                )
            case ArrayType():
                item = self.type(type_.of, can_follow=can_follow)
                return self._define_type("KY_ITEMS", type_.size, f".count = {type_.length}, .item = {item}")
            case StructType():
                if type_ not in self._structs:  # declared now and defined later, as it may point to itself
                    self._structs[type_] = f"ky_struct_{len(self._structs)}"
                    self.lines.append(f"static const ky_type {self._structs[type_]};")
                    self._pending.append(type_)
                return "&" + self._structs[type_]
            case PointerType():
                return self._pointer(type_, has_extents, can_follow)
        return self._define_type("KY_NOTHING", 0)

    def _pointer(self, type_: PointerType, has_extents: bool, can_follow: bool) -> str:
        is_code = isinstance(type_.to, Signature)
        written = f".is_written = {int(not type_.const and not is_code)}"
        if is_code or not can_follow or (type_.to.size and any(rules.value_problems(type_.to))):
            return self._define_type("KY_OPAQUE", type_.size, written)
        if type_.is_string and not has_extents:
            return self._define_type("KY_TEXT", type_.size)
        item = self.type(type_.to if type_.to.size else _BYTE)
        return self._define_type("KY_POINTER", type_.size, f".item = {item}, {written}")

    def _ky_member(self, member: Field, scope: Signature, can_follow: bool = True, more: str = "") -> str:
        """`scope` is what the names in its extents refer to."""
        shape = [extent for extent in member.extents if extent is not None]
        programs = []
        if len(shape) == len(member.extents) <= MAX_RANK:
            programs = [self.program(rules.extent_program(scope, extent)) for extent in shape]
        return (
            f"{{.name = {c_string(member.name)}, .offset = {member.offset}, "
            f".type = {self.type(member.type, bool(programs), can_follow)}, .rank = {len(programs)}, "
            f".extents = {self.array('int64_t *const', programs)}, {more}}}"
        )

    def _define_struct(self, struct: StructType) -> None:
        scope, shapes = rules.member_scope(struct)
        members = []
        for member, shape in zip(struct.fields, shapes, strict=True):
            own = replace(member, extents=shape)
            try:
                members.append(self._ky_member(own, scope, not has_overlap(struct)))
            except LookupError:  # an extent that names no integer member
                members.append(self._ky_member(replace(member, extents=()), scope, False))
        self.lines.append(
            f"static const ky_type {self._structs[struct]} = {{.kind = KY_STRUCT, .size = {struct.size}, "
            f".spelling = {c_string(_spelling(struct))}, .count = {len(members)}, "
            f".members = {self.array('ky_member', members)}}};"
        )

    def _use(self, signature: Signature, use: Use | None) -> str:
        if use is None:
            return "NULL"
        rows = (
            ", ".join(self.program(rules.use_program(signature, extent)) for extent in lines)
            for lines in (use.touched, use.read, use.kept)
        )
        return self._constant("use", f"{{{', '.join(f'{{{row}}}' for row in rows)}}}", int(use.is_size))

    def parameters(self, signature: Signature) -> str:
        members = []
        parts = zip(
            signature.labels, signature.parameters, signature.slots, shapes_of(signature), strict=False
        )
        for label, parameter, slot, shape in parts:
            member = Field(label, parameter.type, slot * SLOT_BYTES, shape)
            more = f".is_out = {parameter.out:d}, .is_fortran = {parameter.is_fortran:d}"
            more += f", .use = {self._use(signature, parameter.use)}"
            members.append(self._ky_member(member, signature, more=more))
        listed = self.array("ky_member", members)
        return self._define_type("KY_STRUCT", 0, f".count = {len(members)}, .members = {listed}")

    def stand_in(self, stand_in: StandIn) -> str:
        signature, image, number, _ = stand_in
        types = self.parameters(signature), self.type(signature.result)
        return self._constant("replacement", c_string(image), number, signature.slots[-1], *types)

    def _pieces(self, signature: Signature, pieces: Sequence[registers.Piece]) -> str:
        listed = []
        for name, *numbers, must_be in pieces:
            program = "NULL" if must_be is None else self.program(rules.extent_program(signature, must_be))
            listed.append(f"{{{c_string(name)}, {', '.join(map(str, numbers))}, {program}}}")
        return self.array("ky_piece", [*listed, "{0}"] if listed else [])

    def _replacing(self, signature: Signature, stand_in: StandIn) -> str:
        positions = ["-1" if isinstance(x, Size) else str(x) for x in stand_in.sources]
        sizes = [
            self.program(rules.extent_program(signature, x.value)) if isinstance(x, Size) else "NULL"
            for x in stand_in.sources
        ]
        arrays = self.array("int64_t", positions), self.array("int64_t *const", sizes)
        return ", ".join([self.thunk(signature), self.stand_in(stand_in), *arrays])

    def known(self, signature: Signature, stand_in: StandIn | None) -> str:
        if (key := (id(signature), id(stand_in))) not in self._known:
            places = registers.locate(signature)
            offsets = list(map(str, places.offsets))
            for parameter, slot in zip(signature.parameters, signature.slots, strict=False):
                offsets[slot : slot + parameter.is_hidden] = ["KY_IS_ONE"] * parameter.is_hidden
            self._known[key] = self._constant(
                "known",
                c_string(signature.text),
                c_string(
                    json.dumps(encode_signature(signature) | self._details, separators=(",", ":"))[1:-1]
                ),
                self.parameters(signature),
                self.type(signature.result),
                f"{signature.slots[0]}, {signature.slots[-1]}, {places.returns_in_memory:d}",
                places.x87_results,
                self.array("uint32_t", offsets),
                self._pieces(signature, places.pieces),
                self._replacing(signature, stand_in) if stand_in else "NULL, NULL, NULL, NULL",
            )
        return self._known[key]

    def sizes(self, signature: Signature | None) -> str:
        if id(signature) not in self._sizes:
            programs = size_programs(signature) if signature else {}
            sizes = [
                f"{{{c_string(os.fsdecode(name))}, {{{', '.join(map(str, x))}}}}}"
                for name, x in programs.items()
            ]
            self._sizes[id(signature)] = self.array("ky_size", [*sizes, '{"", {0}}'] if sizes else [])
        return self._sizes[id(signature)]

    def finish(self, watched: Sequence[str], stand_ins: Sequence[str]) -> str:
        while self._pending:
            self._define_struct(self._pending.pop())
        arrays = self.array("ky_watched", watched), self.array("ky_replacement *const", stand_ins)
        members = f"{len(watched)}, {len(stand_ins)}, {', '.join(arrays)}"
        return "\n".join([*self.lines, f"const ky_hook_tables ky_tables = {{{members}}};", ""])


def generate_tables(
    symbols: Mapping[str, KnownFunction | None],
    stand_ins: Sequence[StandIn] = (),
    sized: Mapping[str, Signature] | None = None,
    built_in: Mapping[str, BlasEntry] | None = None,
    environment: Sequence[str] = (),
) -> str:
    """A symbol with None is only watched. `stand_ins` are for entries of TVM, and `sized` for `trace`."""
    tables, watched = _Tables(environment), []
    kinds = {}
    for symbol, entry in (built_in or {}).items():
        kinds[symbol] = "KY_CBLAS_ENTRY" if entry.is_cblas else "KY_FORTRAN_ENTRY"
        if entry.is_cblas and entry.routine.result and not entry.prefix:  # Netlib's go by way of these
            kinds[f"{entry.routine.name}sub_{'64_' * entry.sounds_wide}"] = "KY_CBLAS_PART"
    for symbol in sorted(symbols.keys() | kinds.keys(), key=os.fsencode):
        known = tables.known(*it) if (it := symbols.get(symbol)) else "NULL"
        sizes, kind = tables.sizes((sized or {}).get(symbol)), kinds.get(symbol, "KY_NOT_BUILT_IN")
        watched.append(f"{{{c_string(symbol)}, {known}, {sizes}, {kind}}}")
    return tables.finish(watched, list(map(tables.stand_in, stand_ins)))
