"""The arguments and outputs of an exported launch: files, and the table of native/export/launch.h."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernyard.build.table import c_string
from kernyard.captures.stored import StoredLaunch
from kernyard.errors import CaptureError, shortened
from kernyard.runtime.arguments import View
from kernyard.runtime.arrays import address_of
from kernyard.runtime.backend import FLOAT_MODE, Bytes
from kernyard.runtime.handles import bytes_of
from kernyard.runtime.marshal import fitted
from kernyard.runtime.operands import encode_text
from kernyard.runtime.scalars import dtype_of, encode_scalar, put_bytes
from kernyard.runtime.walking import RESULT, path_of
from kernyard.signature.model import (
    SLOT_BYTES,
    TAGGED_VALUE,
    ArrayType,
    PointerType,
    Scalar,
    Signature,
    StructType,
    Type,
    bytes_touched,
)
from kernyard.verdicts.comparison import kind_of, members
from kernyard.verdicts.fitting import Size, pair_parameters
from kernyard.verdicts.judge import ADDRESS, Case, out_arrays
from kernyard.verdicts.poison import poison
from kernyard.verdicts.uses import masks_of


class _Place(NamedTuple):
    allocation: int
    offset: int

    def plus(self, offset: int) -> _Place:
        return _Place(self.allocation, self.offset + offset)

    def __str__(self) -> str:
        return f"{{{self.allocation}, {self.offset}}}"


@dataclass
class _Output:
    name: str
    place: _Place
    expected: NDArray[Any]
    strides: Sequence[int] = ()
    kind: str = ""  # if it is a pointer


class _Layout:
    """A launch's values in memory. The frame is the first allocation, and its memories are the next."""

    def __init__(self, case: Case, own: Signature) -> None:
        arguments = case.arguments
        self.allocations: list[tuple[str, Bytes]] = []
        self.pointers: list[tuple[_Place, _Place]] = []
        self._places: dict[str, tuple[Type, _Place]] = {}
        self._locate(own.result, _Place(0, 0), RESULT)
        self._views = arguments.views
        self._allocate("frame", SLOT_BYTES * own.slots[-1])
        for number, memory in enumerate(arguments.memories):
            self.allocations.append(
                ("+".join(x for x, it in self._views.items() if it.memory == number), memory)
            )
        for parameter, slot, source in zip(
            own.parameters, own.slots, pair_parameters(case.signature, own, True), strict=False
        ):
            label = "" if isinstance(source, Size) else case.signature.labels[source]
            value = source.value if isinstance(source, Size) else arguments.values[label]
            self._store(parameter.type, _Place(0, SLOT_BYTES * slot), value, label)

    def _allocate(self, name: str, size: int) -> _Place:
        self.allocations.append((name, np.zeros(size, np.uint8)))
        return _Place(len(self.allocations) - 1, 0)

    def _locate(self, type_: Type, place: _Place, path: str) -> None:
        """Of the result, and of all within it."""
        self._places[path] = type_, place
        for member in type_.fields if isinstance(type_, StructType) else ():
            self._locate(member.type, place.plus(member.offset), path_of(path, member.name))
        if isinstance(type_, ArrayType) and not isinstance(type_.of, Scalar):
            for index in range(type_.length):
                self._locate(type_.of, place.plus(index * type_.of.size), path_of(path, index))

    def _put(self, type_: Type, place: _Place, data: bytes) -> None:
        put_bytes(type_, self.allocations[place.allocation][1], place.offset, data)

    def _store(self, type_: Type, place: _Place, value: Any, path: str) -> None:
        self._places[path] = type_, place
        if isinstance(type_, PointerType):
            if value is not None:
                self.pointers.append((place, self._pointed_to(type_.to, value, path)))
        elif isinstance(type_, StructType) and isinstance(value, Mapping):
            for member in (each for each in fitted(type_, value, path).fields if each.name in value):
                self._store(
                    member.type, place.plus(member.offset), value[member.name], path_of(path, member.name)
                )
        elif isinstance(type_, ArrayType) and isinstance(value, list):
            for index, item in enumerate(value):
                self._store(type_.of, place.plus(index * type_.of.size), item, path_of(path, index))
        else:
            self._put(type_, place, _encoded(type_, value, path))

    def _pointed_to(self, to: Type, value: Any, path: str) -> _Place:
        if isinstance(value, View):
            return _Place(1 + value.memory, value.offset)
        pointer, type_ = self._places[path], to
        if isinstance(value, str):
            type_ = ArrayType(Scalar("uint", 1), len(encode_text(value, path)) + 1)
        elif isinstance(value, list):
            type_ = ArrayType(to, len(value))
        elif isinstance(to, StructType) and isinstance(value, Mapping):
            type_ = fitted(to, value, path)
        self._store(type_, place := self._allocate(path, type_.size), value, path)
        self._places[path] = pointer
        return place

    def outputs(self, expected: Mapping[str, Any]) -> Iterator[_Output]:
        """Members are laid out again with their new values, since bit-fields share their bytes."""
        after, written = dict[int, Bytes](), list[tuple[str, Type, _Place]]()
        for path, value in expected.items():
            if view := self._views.get(path):
                memory = self.allocations[1 + view.memory][1]
                yield from _parts(path, view.on(memory), value, _Place(1 + view.memory, view.offset))
                continue
            if path not in self._places:
                raise CaptureError(f"the output {path} lies in memory that the launch was not given")
            type_, place = self._places[path]
            if isinstance(type_, PointerType):
                is_text = isinstance(value, str) and value != ADDRESS
                data = encode_text(value, path) + b"\0" if is_text else bytes([value is not None])
                yield _Output(
                    path, place, np.frombuffer(data, np.uint8), (1,), "KY_TEXT" if is_text else "KY_IS_SET"
                )
            elif value is not None:
                if isinstance(type_, StructType) and type_.name == TAGGED_VALUE.name:
                    member = TAGGED_VALUE.fields[-1 if np.asarray(value).dtype.kind == "f" else -2]
                    type_, place = member.type, place.plus(member.offset)
                memory = after.setdefault(place.allocation, self.allocations[place.allocation][1].copy())
                put_bytes(type_, memory, place.offset, _encoded(type_, value, path))
                written.append((path, type_, place))
        for path, type_, place in written:
            dtype = None if isinstance(type_, Scalar) and type_.bits else dtype_of(type_)
            form = np.dtype((np.uint8, bytes_touched(type_))) if dtype is None else dtype
            array: NDArray[Any] = np.ndarray(form.shape, form.base, after[place.allocation], place.offset)
            yield from _parts(path, array, array, place)


def _encoded(type_: Type, value: Any, path: str) -> bytes:
    if isinstance(type_, Scalar):
        return encode_scalar(type_, value, path)
    is_text = isinstance(value, str)
    data = encode_text(value, path).ljust(type_.size, b"\0") if is_text else np.asarray(value).tobytes()
    if len(data) != type_.size or not (is_text or isinstance(value, np.ndarray | np.generic)):
        raise CaptureError(f"{path} does not have the type that the kernel takes on this machine")
    return data


def _parts(path: str, array: NDArray[Any], expected: NDArray[Any], place: _Place) -> Iterator[_Output]:
    for (name, part), (_, wanted) in zip(members(path, array), members(path, expected), strict=True):
        if part.dtype.type is np.void:  # bytes without a meaning
            part, wanted = (each[..., None].view(np.uint8) for each in (part, wanted))
        if part.size:
            yield _Output(name, place.plus(address_of(part) - address_of(array)), wanted, part.strides)


def _array(type_: str, name: str, rows: Sequence[str]) -> str:
    return "".join(
        [f"static const {type_} {name}[] = {{\n", *(f"    {row},\n" for row in rows or ["{0}"]), "};\n"]
    )


def _sizes(numbers: Sequence[int]) -> str:
    return f"(const size_t[]){{{', '.join(map(str, numbers))}}}" if numbers else "NULL"


def launch_files(launch: StoredLaunch, own: Signature, export_number: int) -> dict[str, bytes | memoryview]:
    """By name. `own` is the kernel's signature on this machine."""
    case, files = launch.case(), dict[str, bytes | memoryview]()
    poison(case.signature, case.arguments, 0, case.expected)
    layout, unchanged = _Layout(case, own), launch.unchanged()
    kept = masks_of(case.signature, case.arguments, "kept", case.expected)

    def add(name: str, suffix: str, array: NDArray[Any]) -> str:
        stem = re.sub(r"[^\w+.]+", "_", name, flags=re.ASCII)[:80]
        files[file := f"data/{len(files)}-{stem}.{suffix}"] = bytes_of(array).data
        return f'"{file}"'

    def row(output: _Output) -> str:
        array, name = output.expected, output.name
        is_out = name.partition(".")[0] in out_arrays(case.signature, case.arguments)
        dtype = f"{{{output.kind or repr(kind_of(array.dtype).decode())}, {array.itemsize}}}"
        form = f"{array.ndim}, {_sizes(array.shape)}, {_sizes(output.strides)}"
        may_leave = unchanged.get(name, array.size) if is_out else 0
        file, mask = add(name, "expected", array), "NULL"
        if name in kept:
            mask = add(name, "compared", kept[name] & (not case.signature.uses[name].is_size))
        return f"{{{c_string(name)}, {file}, {mask}, {dtype}, {output.place}, {form}, {may_leave}}}"

    allocations = [f"{{{add(name, 'before', data)}, {data.size}}}" for name, data in layout.allocations]
    outputs = list(map(row, layout.outputs(case.expected or {})))
    error = c_string(launch.error.splitlines()[0] if launch.error else None)
    facts = f"{export_number}, {int(launch.options.get(FLOAT_MODE, 0))}, {error}"
    counts = f"{len(allocations)}, {len(layout.pointers)}, {len(outputs)}"
    described = [launch.label, launch.prototype, *(f"  {x} = {it}" for x, it in launch.input_outline.items())]
    lines = [
        *(f"// {c_string(shortened(line, 400))[1:-1]}" for line in described),
        '#include "export/launch.h"\n',
        _array("ky_allocation", "allocations", allocations),
        _array("ky_pointer", "pointers", [f"{{{at}, {to}}}" for at, to in layout.pointers]),
        _array("ky_output", "outputs", outputs),
        f"const ky_launch ky_exported = {{{facts}, {counts}, allocations, pointers, outputs}};\n",
    ]
    return {**files, "launch.c": "\n".join(lines).encode()}
