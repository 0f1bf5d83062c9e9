"""Turns the arguments of one of this process's launches into a record's values and tensors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernyard.captures.launchfile import AFTER, BEFORE
from kernyard.captures.values import encode_bytes, encode_dtype
from kernyard.runtime.arrays import address_of, as_array, lay_out
from kernyard.runtime.decode import decode_text
from kernyard.runtime.handles import Buffer
from kernyard.runtime.scalars import decode_scalar, dtype_of, encode_scalar
from kernyard.runtime.structs import Struct
from kernyard.signature.model import ArrayType, PointerType, Scalar, Signature, StructType, Type

Tensor: TypeAlias = tuple[str, str, NDArray[Any]]  # as LaunchWriter takes it

_HOST_MEMORY, _TARGET_MEMORY, _FIRST_COPY = range(3)


@dataclass(frozen=True)
class _Array:
    source: Any  # what the caller passed
    rank: int  # of its declaration
    is_written: bool


class Snapshot:
    """Reads the inputs when it is made. Tensors are views, to be written before the launch runs."""

    def __init__(self, signature: Signature, arguments: Mapping[str, Any]) -> None:
        self._signature, self._arguments = signature, arguments
        self._known: dict[str, _Array] = {}
        self._copies: dict[object, int] = {}
        self._structs: dict[object, tuple[str, bool]] = {}
        self._is_after = False
        self._has_written = False
        self.arrays: dict[str, Any] = {}
        self.tensors: list[Tensor] = []
        self.incomplete: list[str] = []
        self.inputs: dict[str, Any] = {}
        self._written: list[str] = []
        for label in signature.labels:
            self._has_written = False
            self.inputs[label] = self._parameter(label)
            self._written += [label] * self._has_written

    @property
    def size(self) -> int:
        """Of all tensors, before and after."""
        sizes = zip(self.tensors, self._known.values(), strict=True)
        return sum(data.nbytes * (1 + array.is_written) for (_, _, data), array in sizes)

    def outputs(self) -> dict[str, Any]:
        """After the launch. It replaces `tensors` by those that were written."""
        self._is_after = True
        self._structs.clear()
        self.tensors = [
            _tensor(AFTER + path, _contents(array, path))
            for path, array in self._known.items()
            if array.is_written
        ]
        return {label: self._parameter(label) for label in self._written}

    def encode_result(self, value: Any) -> Any:
        """After `outputs`. The result of an entry of TVM has the type that its value shows."""
        type_ = self._signature.result
        if isinstance(type_, StructType) and not isinstance(value, Mapping):
            return encode_bytes(np.float64(value)) if isinstance(value, float) else value
        return self.encode(type_, value, "result")

    def _parameter(self, label: str) -> Any:
        parameter = self._signature.parameters[self._signature.labels.index(label)]
        return self.encode(parameter.type, self._arguments[label], label, len(parameter.extents))

    def encode(self, type_: Type, value: Any, path: str, rank: int = 0) -> Any:
        if isinstance(type_, Scalar):
            data = encode_scalar(type_, value, path)
            if type_.is_integer:
                return decode_scalar(type_, data)
            return encode_bytes(np.frombuffer(data, dtype_of(type_))[0])
        if value is None or isinstance(value, str):
            return value
        if isinstance(type_, PointerType):
            return self._pointer(type_, value, path, rank)
        if isinstance(type_, StructType):
            members = value._ky_members() if isinstance(value, Struct) else value
            given = [member for member in type_.fields if member.name in members]
            return {
                "struct": {m.name: self.encode(m.type, members[m.name], f"{path}.{m.name}") for m in given}
            }
        if isinstance(type_, ArrayType) and isinstance(value, list | tuple):
            return [self.encode(type_.of, item, f"{path}[{i}]") for i, item in enumerate(value)]
        if isinstance(value, bytes):
            value = value.ljust(type_.size, b"\0")
        array = as_array(value, path)
        return self._gap(path, "cannot be read") if array is None else encode_bytes(array)

    def _gap(self, path: str, why: str) -> dict[str, str]:
        if not self._is_after:
            self.incomplete.append(f"{path} {why}")
        return {"opaque": f"{path} {why}"}

    def _pointer(self, type_: PointerType, value: Any, path: str, rank: int) -> Any:
        self._has_written |= not type_.const
        if isinstance(type_.to, Signature):
            return self._gap(path, "is a function")
        if isinstance(value, Struct | Mapping):
            return self._struct(type_, value, path)
        if isinstance(value, list | tuple):
            return [self.encode(type_.to, item, f"{path}[{i}]") for i, item in enumerate(value)]
        if type_.is_string and isinstance(value, bytes | bytearray):
            if 0 not in value:
                return decode_text(bytes(value))
            value = bytes(value) + b"\0"
        if self._is_after:
            is_same = path in self._known and (type_.const or self._known[path].source is value)
            return {"array": path} if is_same else self._gap(path, "was changed")
        if not isinstance(value, Buffer) and as_array(value, path) is None:
            return self._gap(path, "is a Pointer, whose extent is not known")
        return self._array(_Array(value, rank, not type_.const), path)

    def _struct(self, type_: PointerType, value: Struct | Mapping[str, Any], path: str) -> Any:
        if isinstance(value, Struct) and not type_.to.size:
            return self._gap(path, "is a struct behind a void pointer")
        key = value._ky_memory.address if isinstance(value, Struct) else id(value)
        first, was_written = self._structs.setdefault((key, id(type_.to)), (path, not type_.const))
        is_cycle = path.startswith((f"{first}.", f"{first}["))
        if first != path and (is_cycle or was_written or not type_.const):
            return self._gap(path, f"is the same struct as {first}, which a capture keeps only for arrays")
        return self.encode(type_.to, value, path)

    def _array(self, array: _Array, path: str) -> dict[str, str]:
        self._known[path] = array
        data = _contents(array, path)
        if isinstance(array.source, Buffer):
            memory, address = _TARGET_MEMORY, array.source.address
        elif (given := as_array(array.source, path)) is not None and address_of(given) != address_of(data):
            key = (address_of(given), given.shape, given.strides, data.strides)  # as Marshal shares copies
            memory, address = self._copies.setdefault(key, _FIRST_COPY + len(self._copies)), 0
        else:
            memory, address = _HOST_MEMORY, address_of(data)
        order = {} if data.flags.c_contiguous else {"order": "F"}
        place = {"memory": memory, "address": address}
        self.arrays[path] = {"dtype": encode_dtype(data.dtype), "shape": data.shape, **order, **place}
        self.tensors.append(_tensor(BEFORE + path, data))
        return {"array": path}


def _contents(array: _Array, path: str) -> NDArray[Any]:
    """As the kernel sees it."""
    data = array.source.numpy() if isinstance(array.source, Buffer) else as_array(array.source, path)
    assert data is not None
    data = lay_out(data, array.rank, 1, path)
    return data.ravel("K").view(np.uint8) if data.dtype.kind == "S" else data


def _tensor(name: str, data: NDArray[Any]) -> Tensor:
    return name, data.dtype.name, data if data.flags.c_contiguous else data.T
