"""Reads one launch file: a safetensors file whose header has checksums and the launch's record.

The safetensors library is not used to read it, since arrays that overlapped must come back in
one piece of memory, and an unfinished file may have bytes after its last tensor.
"""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from kernyard import _native
from kernyard.captures.store import MAX_HEADER_BYTES, expect, open_inside, reading, require_known_version
from kernyard.captures.values import decode_dtype, decode_shape
from kernyard.runtime.arrays import VECTOR_ALIGNMENT, aligned_zeros
from kernyard.runtime.backend import Bytes

NAME = re.compile(r"([0-9]{1,20})-([0-9]{1,20})(\.unfinished)?\.safetensors")
BEFORE, AFTER = "in/", "out/"

_LENGTH_BYTES, _HEX_DIGITS = 8, 16
_VERSION = re.compile(rb'"kernyard": ?"([0-9]{1,9})"')
_START = re.compile(
    rb'\{"__metadata__":\{"kernyard":"1","checksum":"([0-9a-f]{16})","bytes":"([0-9a-f]{16})"'
)


@dataclass(frozen=True)
class StoredArray:
    """An array of a launch, without its contents."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran: bool
    memory: int
    address: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def view(self, data: Bytes) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, data, order="F" if self.is_fortran else "C")

    def __repr__(self) -> str:
        return f"{'struct' if self.dtype.names else self.dtype}{list(self.shape)}"


def overlapping(arrays: Iterable[StoredArray]) -> Iterator[list[StoredArray]]:
    """The arrays in groups that share memory, each in the order of their addresses."""
    group: list[StoredArray] = []
    end = 0
    for array in sorted(arrays, key=lambda array: (array.memory, array.address)):
        if not array.nbytes:
            yield [array]
            continue
        if group and (array.memory != group[0].memory or array.address >= end):
            yield group
            group, end = [], 0
        group.append(array)
        end = max(end, array.address + array.nbytes)
    if group:
        yield group


def is_unfinished(path: str) -> bool:
    return path.endswith(".unfinished.safetensors")


def read_header(path: str) -> tuple[bytes, int]:
    """The header, and the size of the data behind it, after the checks that need no parsing."""
    with reading(path), open_inside(path) as file:
        size = os.fstat(file.fileno()).st_size
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if length > MAX_HEADER_BYTES:
            raise ValueError(f"its header is over the limit of {MAX_HEADER_BYTES >> 20} MiB")
        if size < _LENGTH_BYTES + length:
            raise ValueError("it is truncated")
        header = file.read(length)
        start = _START.match(header)
        if not start and (version := _VERSION.search(header)):
            require_known_version(int(version[1]), path)
        if not start or int(start[1], 16) != _native.checksum(header[start.end(1) :]):
            raise ValueError("its header does not match its checksum, as after an edit")
        extra = size - _LENGTH_BYTES - length - int(start[2], 16)
        if extra < 0 or (extra and not is_unfinished(path)):
            raise ValueError("it is truncated" if extra < 0 else "it has bytes after its end")
        return header, int(start[2], 16)


class LaunchFile:
    """A launch file's parsed header. Its methods raise CaptureError."""

    def __init__(self, path: str) -> None:
        self.path = path
        header, data_size = read_header(path)
        self._data_start = _LENGTH_BYTES + len(header)
        with reading(path):
            entries = json.loads(header)
            metadata = entries.pop("__metadata__")
            self.record = expect(json.loads(expect(metadata["launch"], str, "launch")), dict, "launch")
            described = expect(self.record["arrays"], dict, "arrays")
            self.arrays = {name: _stored_array(name, each) for name, each in described.items()}
            self._tensors = self._locate(entries, metadata["checksums"], data_size)

    def _locate(self, entries: Mapping[str, Any], checksums: str, size: int) -> dict[str, tuple[int, int]]:
        """The offset and checksum of each tensor."""
        tensors, offset = {}, 0
        for number, (name, entry) in enumerate(entries.items()):
            end = offset + self.arrays[name.partition("/")[2]].nbytes
            if entry["data_offsets"] != [offset, end] or end > size:
                raise ValueError(f"the tensor {name[:80]} does not have its array's size")
            tensors[name] = offset, int(checksums[number * _HEX_DIGITS :][:_HEX_DIGITS], 16)
            offset = end
        for name in self.arrays:
            if BEFORE + name not in tensors:
                raise KeyError(BEFORE + name)
        return tensors

    def is_written(self, name: str) -> bool:
        return AFTER + name in self._tensors

    def _read_into(self, file: BinaryIO, name: str, data: Bytes) -> None:
        offset, checksum = self._tensors[name]
        file.seek(self._data_start + offset)
        count = file.readinto(data.data)  # type: ignore[attr-defined]
        if count != data.size or _native.checksum(data) != checksum:
            raise ValueError(f"the tensor {name} does not match its checksum")

    def read_before(self) -> dict[str, NDArray[Any]]:
        """Fresh arrays, which overlap and are aligned as they were in the launch."""
        arrays = {}
        with reading(self.path), open_inside(self.path) as file:
            for group in overlapping(self.arrays.values()):
                base = group[0].address - group[0].address % VECTOR_ALIGNMENT
                memory = aligned_zeros(max(array.address + array.nbytes for array in group) - base)
                for array in group:
                    data = memory[array.address - base :][: array.nbytes]
                    self._read_into(file, BEFORE + array.name, data)
                    arrays[array.name] = array.view(data)
        return arrays

    def read_array(self, name: str, when: str) -> NDArray[Any]:
        array = self.arrays[name]
        with reading(self.path), open_inside(self.path) as file:
            self._read_into(file, when + name, data := aligned_zeros(array.nbytes))
            return array.view(data)

    def verify(self) -> None:
        for tensor in self._tensors:
            when, slash, name = tensor.partition("/")
            self.read_array(name, when + slash)


def _stored_array(name: str, data: Mapping[str, Any]) -> StoredArray:
    dtype, shape = decode_dtype(data["dtype"]), decode_shape(data["shape"])
    memory, address = (expect(data[key], int, key) for key in ("memory", "address"))
    return StoredArray(name, dtype, shape, data.get("order") == "F", memory, address)
