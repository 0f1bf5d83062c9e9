"""Reads the values of one of this process's launches as Arguments, as the kernel sees them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernyard.captures.values import MAX_DEPTH, Opaque
from kernyard.runtime.access import address_on_target, members_of, settled, signature_of
from kernyard.runtime.arguments import Arguments
from kernyard.runtime.arrays import VECTOR_ALIGNMENT, address_of, aligned_zeros, as_array, as_number, lay_out
from kernyard.runtime.decode import decode_text
from kernyard.runtime.handles import Buffer
from kernyard.runtime.kernel import Kernel
from kernyard.runtime.overlaps import overlapping
from kernyard.runtime.scalars import decode_scalar, dtype_of, encode_scalar
from kernyard.runtime.structs import Struct
from kernyard.runtime.walking import RESULT, Location, is_within, leaves, mapped, walk
from kernyard.signature.model import PointerType, Scalar, Signature, StructType, Type


class LiveValues:
    """It is made before the launch. `before` is on the caller's own arrays, wherever the kernel is too."""

    def __init__(self, kernel: Kernel, given: Mapping[str, Any]) -> None:
        signature = signature_of(kernel)
        self._kernel, self._signature, self._given = kernel, signature, given
        self._parameters = signature.by_label
        self._sources: dict[str, Any] = {}  # what the caller passed for each array, by path
        self._contents: dict[object, NDArray[Any]] = {}
        self._viewed: list[NDArray[Any]] = []  # a tensor may give a copy, whose address must stay its own
        self._structs: dict[object, tuple[str, bool]] = {}
        self._is_after = False
        self.gaps: list[str] = []  # what could not be read
        self.written: dict[str, None] = {}  # the labels through which the kernel may write
        self.before = Arguments.of(signature, mapped(given, self._plain, Location(type=signature)))

    def after(self, result: Any) -> tuple[dict[str, Any], Any]:
        """The values of `written`, with a View for each array that is still in its place; and the result."""
        self._is_after = True
        self._structs.clear()
        self._contents.clear()
        given = {RESULT: result, **{label: self._given[label] for label in self.written}}
        values = mapped(given, self._plain, Location(type=self._signature))
        return values, values.pop(RESULT)

    def written_arrays(self) -> Iterator[str]:
        places = walk(self.before.values, Location(type=self._signature))
        return (place.path for place, _ in places if place.path in self._sources and place.holds_writable)

    def contents(self, path: str) -> NDArray[Any]:
        """Two arguments that are copied from the same memory share their copy, as in the launch."""
        source = self._sources[path]
        if isinstance(source, Buffer):
            return self._contents[source] if source in self._contents else self._read_buffer(source)
        given = as_array(source, path)
        assert given is not None
        self._viewed.append(given)
        if parameter := self._parameters.get(path):
            rank, is_by_columns = len(parameter.extents), parameter.is_fortran
        else:  # A member is reordered when it is bound again. Only `a[m][n]` takes a strided matrix.
            rank, is_by_columns = 0 if given.flags.forc else 2, False
        data = lay_out(given.T, rank, 1, path).T if is_by_columns else lay_out(given, rank, 1, path)
        data = self._contents.setdefault(
            (address_of(given), given.shape, given.strides, data.strides, data.dtype), data
        )
        return data.ravel("K").view(np.uint8) if data.dtype.kind == "S" else data

    def _read_buffer(self, buffer: Buffer) -> NDArray[Any]:
        """With the views that overlap it, and aligned as on the target, which a kernel may assume."""
        passed = dict.fromkeys([buffer, *(x for x in leaves(self._given).values() if isinstance(x, Buffer))])
        groups = overlapping(passed, lambda each: (each.address, each.address + each.nbytes))
        group = next(group for group in groups if buffer in group)
        start = group[0].address - group[0].address % VECTOR_ALIGNMENT
        memory = aligned_zeros(max(each.address + each.nbytes for each in group) - start)
        for each in group:
            self._contents[each] = np.ndarray(each.shape, each.dtype, memory, each.address - start)
            self._contents[each][...] = each.numpy()
        return self._contents[buffer]

    def _plain(self, place: Location, value: Any) -> Any:
        type_, path = place.type, place.path
        if isinstance(type_, Scalar):
            data = encode_scalar(type_, as_number(value, type_, path), path)
            return decode_scalar(type_, data) if type_.is_integer else np.frombuffer(data, dtype_of(type_))[0]
        if value is None or isinstance(value, str) or not place.depth:
            return value
        if place.depth >= MAX_DEPTH:
            return self._gap(f"{path[:60]}...", "is nested too deeply")
        if isinstance(type_, PointerType):
            return self._pointer(place, type_, value)
        if isinstance(type_, StructType) and not isinstance(value, Struct | Mapping):  # a result of TVM
            return np.float64(value) if isinstance(value, float) else value
        if isinstance(value, Struct | Mapping):
            return self._members(type_, value)
        if isinstance(value, list | tuple):
            return value
        array = as_array(
            value.ljust(type_.size, b"\0") if type_ and isinstance(value, bytes) else value, path
        )
        return self._gap(path, "cannot be read") if array is None else array.copy()

    def _gap(self, path: str, why: str) -> Opaque:
        if not self._is_after:
            self.gaps.append(f"{path} {why}")
        return Opaque(f"{path} {why}")

    def _pointer(self, place: Location, type_: PointerType, value: Any) -> Any:
        path = place.path
        if not type_.const and not self._is_after:
            self.written[path.partition(".")[0].partition("[")[0]] = None
        if isinstance(type_.to, Signature):
            return self._gap(path, "is a function")
        if isinstance(value, Struct | Mapping):
            return self._struct(type_, value, path)
        if isinstance(value, list | tuple):
            return value
        if type_.is_string and isinstance(value, bytes | bytearray):
            if 0 not in value:
                return decode_text(bytes(value))
            value = bytes(value) + b"\0"
        if self._is_after:
            is_same = path in self._sources and (type_.const or self._sources[path] is value)
            return self.before.views[path] if is_same else self._gap(path, "was changed")
        if not isinstance(value, Buffer) and as_array(value, path) is None:
            return self._gap(path, "is a Pointer, whose extent is not known")
        self._sources[path] = value
        return self.contents(path)

    def _struct(self, type_: PointerType, value: Struct | Mapping[str, Any], path: str) -> Any:
        if isinstance(value, Struct) and not type_.to.size:
            return self._gap(path, "is a struct behind a void pointer")
        key = address_on_target(value) if isinstance(value, Struct) else id(value)
        first, was_written = self._structs.setdefault((key, id(type_.to)), (path, not type_.const))
        if first != path and (is_within(path, first) or was_written or not type_.const):
            return self._gap(path, f"is the same struct as {first}, which a capture keeps only for arrays")
        return self._members(type_.to, value)

    def _members(self, type_: Type | None, value: Struct | Mapping[str, Any]) -> Mapping[str, Any]:
        if isinstance(value, Struct):
            return members_of(value)
        return settled(self._kernel, type_, value) if isinstance(type_, StructType) else value
