"""Types as JSON-ready lists, for the build cache and for captures.

Structs are numbered in a table beside the types that use them, since they can form cycles.
Captures are kept for ever, so the forms may be added to but never changed: see docs/capture-format.md.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kernyard.signature.extent import Extent
from kernyard.signature.model import (
    ArrayType,
    Field,
    Lines,
    Parameter,
    Passing,
    PointerType,
    Scalar,
    Signature,
    StructType,
    Type,
    Unsupported,
    Use,
    Void,
)

_FLAGS = ("is_reference", "is_fortran", "is_length", "is_hidden")  # only those that are set are written


class Encoder:
    """Encodes types; `finish` then gives the table of the structs they use."""

    def __init__(self) -> None:
        self._numbers: dict[StructType, int] = {}
        self._structs: list[StructType] = []

    def encode(self, type_: Type) -> list[Any]:
        match type_:
            case Void():
                return ["void", type_.name]
            case Scalar(bits=(shift, width)):
                return ["bits", self.encode(replace(type_, bits=None)), shift, width]
            case Scalar():
                return ["scalar", type_.kind, type_.size, type_.is_char, type_.members]
            case PointerType():
                return ["pointer", self.encode(type_.to), type_.const, type_.size]
            case ArrayType():
                return ["array", self.encode(type_.of), type_.length]
            case Unsupported():
                return ["unsupported", type_.reason]
            case StructType():
                if type_ not in self._numbers:
                    self._numbers[type_] = len(self._structs)
                    self._structs.append(type_)
                return ["struct", self._numbers[type_]]
        parameters = list(map(self._parameter, type_.parameters))
        passing = [[each.by_address, each.size, each.words] for each in type_.passing]
        result = self.encode(type_.result)
        return [
            "function",
            type_.name,
            result,
            parameters,
            type_.text,
            type_.problem,
            *[passing] * bool(passing),
        ]

    def _parameter(self, parameter: Parameter) -> list[Any]:
        flags: dict[str, Any] = {name: True for name in _FLAGS if getattr(parameter, name)}
        if use := parameter.use:
            flags["use"] = [
                use.touched,
                *(None if x == use.touched else x for x in (use.read, use.kept)),
                use.is_size,
            ]
        rest = [parameter.exact, flags] if flags else [True] * parameter.exact
        return [parameter.name, self.encode(parameter.type), parameter.extents, parameter.out, *rest]

    def finish(self) -> list[Any]:
        table = []
        for struct in self._structs:  # grows while members are encoded
            fields = [[f.name, self.encode(f.type), f.offset, f.extents] for f in struct.fields]
            table.append(
                [struct.name, struct.size, struct.alignment, struct.is_union, fields, struct.member_alignment]
            )
        return table


class Decoder:
    """The reverse of Encoder. It trusts its input."""

    def __init__(self, table: Sequence[Any]) -> None:
        self._structs = [StructType(*entry[:4]) for entry in table]
        for struct, entry in zip(self._structs, table, strict=True):
            struct.member_alignment = entry[5]
            struct.fields = tuple(
                Field(name, self.decode(type_), offset, _extents(extents))
                for name, type_, offset, extents in entry[4]
            )

    def decode(self, data: Sequence[Any]) -> Type:
        match data:
            case ["void", name]:
                return Void(name)
            case ["scalar", kind, size, is_char, members]:
                return Scalar(kind, size, is_char, tuple(map(tuple, members)))
            case ["bits", whole, shift, width] if isinstance(scalar := self.decode(whole), Scalar):
                return replace(scalar, bits=(shift, width))
            case ["pointer", to, const, size]:
                return PointerType(self.decode(to), const, size)
            case ["array", of, length]:
                return ArrayType(self.decode(of), length)
            case ["unsupported", reason]:
                return Unsupported(reason)
            case ["struct", int(number)]:
                return self._structs[number]
        return self.decode_signature(data)

    def decode_signature(self, data: Sequence[Any]) -> Signature:
        _, name, result, parameters, text, problem, *rest = data
        decoded = tuple(self._parameter(*each) for each in parameters)
        passing = tuple(Passing(by, size, _extents(words)) for each in rest for by, size, words in each)
        return Signature(name, self.decode(result), decoded, text, problem, passing)

    def _parameter(
        self, name: str | None, type_: Any, extents: Any, out: bool, exact: bool = False, flags: Any = ()
    ) -> Parameter:
        parameter = Parameter(name, self.decode(type_), _extents(extents), out, bool(exact))
        if "use" in flags:
            touched, read, kept, is_size = flags["use"]
            first, second, third = (Lines._make(_extents(x or touched)) for x in (touched, read, kept))
            parameter = replace(parameter, use=Use(first, second, third, bool(is_size)))
        return replace(parameter, **{x: True for x in _FLAGS if x in flags}) if flags else parameter  # type: ignore[arg-type]


def dump_signatures(signatures: Sequence[Signature]) -> str:
    encoder = Encoder()
    return json.dumps([[encoder.encode(signature) for signature in signatures], encoder.finish()])


def load_signatures(text: str) -> dict[str, Signature]:
    encoded, table = json.loads(text)
    return {signature.name: signature for signature in map(Decoder(table).decode_signature, encoded)}


def _extents(data: Sequence[Any]) -> tuple[Extent | None, ...]:
    return tuple(_extents(item) if isinstance(item, list | tuple) else item for item in data)
