"""Turns Python values into a launch's regions and links, and copies changes back afterwards."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernyard.errors import ArgumentError
from kernyard.runtime import arrays
from kernyard.runtime.backend import Bytes
from kernyard.runtime.callbacks import Lease
from kernyard.runtime.decode import Decoder, has_overlap, read_address
from kernyard.runtime.handles import Buffer, Handle, Memory, bytes_of
from kernyard.runtime.loaded import LoadedModule
from kernyard.runtime.operands import Operand, check_extents, make_operand, measure
from kernyard.runtime.scalars import describe, dtype_of, encode_scalar, type_name
from kernyard.signature import extent as extents
from kernyard.signature.extent import Extent
from kernyard.signature.model import (
    MAX_NESTING,
    ArrayType,
    Field,
    PointerType,
    Scalar,
    Signature,
    StructType,
    Type,
    Unsupported,
    alignment_of,
    flatten_array,
)
from kernyard.signature.rules import READS, WRITES, value_problems


@dataclass(eq=False, repr=False)
class Region:
    data: NDArray[Any]  # contiguous
    flags: int
    alignment: int
    parameter: int
    path: str
    original: NDArray[Any] | None = None  # the caller's array, if `data` is a copy of it
    items: Sequence[Any] | None = None  # or the dicts or arrays that it was encoded from
    item_type: Type | None = None


def _follow(values: Mapping[str, Any], reference: Extent) -> Any:
    if not isinstance(reference, tuple):
        return values.get(str(reference), 0)
    base = _follow(values, reference[1])
    if isinstance(base, Buffer):
        base = base.numpy()
    if isinstance(base, list | tuple | np.ndarray):
        base = base.flat[0] if isinstance(base, np.ndarray) else base[0]
    if reference[0] == "*":
        return base
    return base.get(reference[2], 0) if isinstance(base, Mapping) else base[reference[2]]


def read_reference(values: Mapping[str, Any], reference: Extent) -> int:
    """The integer that an extent refers to, among a call's arguments or a struct's members."""
    try:
        return operator.index(_follow(values, reference))
    except (TypeError, IndexError, KeyError):
        raise ArgumentError(f"an extent needs {extents.show(reference)}, which cannot be read") from None


class Marshal:
    """Region 0 is the frame, or whatever else is being encoded.

    Unless it `may_borrow`, the bytes are to outlast a call, so they can point only to what
    lives on the target.
    """

    def __init__(self, module: LoadedModule, size: int, may_borrow: bool) -> None:
        self._module, self._may_borrow = module, may_borrow
        self.regions = [Region(arrays.aligned_zeros(size, 8), READS | WRITES, 8, -1, "")]
        self.links: list[tuple[int, int, int]] = []
        self.holders: list[Handle | Lease] = []  # what the encoded addresses point to
        self.parameter = -1  # the one being encoded
        self._addresses: dict[tuple[int, int], int] = {}  # by region and offset
        self._shared: dict[object, int] = {}  # regions that can serve a second pointer
        self._depth = 0

    @property
    def data(self) -> Bytes:
        return self.regions[0].data

    def _put(self, region: int, offset: int, data: bytes) -> None:
        self.regions[region].data[offset : offset + len(data)] = np.frombuffer(data, np.uint8)

    def store(
        self, region: int, offset: int, type_: Type, value: Any, path: str, may_omit: bool = False
    ) -> None:
        """Encodes a value. `may_omit` lets a dict leave out members, which are then zero."""
        if isinstance(type_, Scalar):
            self._put(region, offset, encode_scalar(type_, value, path))
            return
        if self._depth == 2 * MAX_NESTING:
            raise ArgumentError(f"{path[:60]}... is nested over {MAX_NESTING} levels deep; use module.new")
        self._depth += 1
        if isinstance(type_, PointerType):
            operand = make_operand(type_, value, path, self._module.session)
            self.point(region, offset, type_, operand, path, READS if type_.const else READS | WRITES)
        elif isinstance(type_, ArrayType):
            self._store_array(region, offset, type_, value, path, may_omit)
        elif isinstance(type_, StructType):
            self._store_struct(region, offset, type_, value, path, may_omit)
        else:
            raise ArgumentError(f"{path} cannot be set: it is {getattr(type_, 'reason', 'incomplete')}")
        self._depth -= 1

    def _store_array(
        self, region: int, offset: int, type_: ArrayType, value: Any, path: str, may_omit: bool
    ) -> None:
        item, shape = flatten_array(type_)
        if isinstance(value, str | bytes) and isinstance(type_.of, Scalar) and type_.of.is_char:
            text = value.encode(errors="surrogateescape") + b"\0" if isinstance(value, str) else value
            if len(text) > type_.length:
                raise ArgumentError(f"{path} has {len(text)} bytes, but there is room for {type_.length}")
            self._put(region, offset, text)
        elif isinstance(value, list | tuple):
            if len(value) != type_.length:
                raise ArgumentError(f"{path} has {len(value)} items, but must have {type_.length}")
            for i, each in enumerate(value):
                self.store(region, offset + i * type_.of.size, type_.of, each, f"{path}[{i}]", may_omit)
        elif (array := arrays.as_array(value, path)) is not None:
            arrays.check_dtype(array.dtype, item, path)
            if array.shape != shape:
                raise ArgumentError(f"{path} has shape {array.shape}, but must have {shape}")
            self.regions[region].data[offset : offset + type_.size] = bytes_of(array)
        else:
            raise ArgumentError(f"{path} is {describe(value)}, but must be an array or a list")

    def _store_struct(
        self, region: int, offset: int, type_: StructType, value: Any, path: str, may_omit: bool
    ) -> None:
        if isinstance(value, Handle) and hasattr(value, "_ky_members"):
            value = value._ky_members()
        if not isinstance(value, Mapping):
            raise ArgumentError(f"{path} is {describe(value)}, but must be a dict for {type_name(type_)}")
        members = {member.name: member for member in type_.fields}
        for name in value:
            if name not in members:
                raise ArgumentError(
                    f"{path} has {name!r}, but {type_name(type_)} has only {', '.join(members)}"
                )
        missing = [name for name, member in members.items() if name not in value and member.type.size]
        if missing and not may_omit and not has_overlap(type_):
            raise ArgumentError(f"{path} lacks {', '.join(missing)} of {type_name(type_)}")
        for name, each in value.items():
            self.store(
                region, offset + members[name].offset, members[name].type, each, f"{path}.{name}", may_omit
            )
        for member in type_.fields:
            if member.extents and (self._may_borrow or member.name in value):
                self._check_member(member, value, f"{path}.{member.name}")

    def _check_member(self, member: Field, values: Mapping[str, Any], path: str) -> None:
        if isinstance(member.type, PointerType):
            operand = make_operand(member.type, values.get(member.name), path, self._module.session)
            lengths = measure(member.extents, lambda reference: read_reference(values, reference), path)
            check_extents(operand, lengths, path, lambda: ", ".join(map(extents.show, member.extents)))

    def point(
        self,
        region: int,
        offset: int,
        type_: PointerType,
        operand: Operand,
        path: str,
        flags: int,
        rank: int = 0,
    ) -> None:
        """Encodes a pointer to an operand that the kernel uses as `flags` say."""
        value = operand.value
        if value is None:
            address = 0
        elif isinstance(value, Handle):
            self.holders.append(value)
            address = value._ky_memory.address
        elif isinstance(type_.to, Signature):
            address = self._lease(type_.to, value, path).address
        elif self._may_borrow:
            borrow = self._borrow_array if isinstance(value, np.ndarray) else self._borrow_items
            self.links.append((region, offset, borrow(type_.to, value, path, flags, rank)))
            return
        elif type_.is_string:
            text = Memory.allocate(self._module.session, value.nbytes + 1, None)
            text.write(0, bytes_of(value), "the string")
            self.holders.append(Buffer(text, (text.size,), np.dtype(np.uint8)))
            address = text.address
        else:
            raise ArgumentError(
                f"{path} would outlast the call that an array or dict is borrowed for; "
                "pass a Buffer from target.array, or a struct from module.new"
            )
        self._addresses[region, offset] = address
        self._put(region, offset, address.to_bytes(type_.size, "little"))

    def _lease(self, type_: Signature, function: Callable[..., Any], path: str) -> Lease:
        try:
            lease = self._module.callbacks.lease(type_, function, self._module.instance.symbol)
        except ArgumentError as error:
            raise ArgumentError(f"{path} {error}") from None
        self.holders.append(lease)
        return lease

    def _add(self, key: object, make: Callable[[], Region], flags: int) -> tuple[int, bool]:
        """The number of the region for `key`, and whether it is new."""
        if is_new := key not in self._shared:
            self.regions.append(make())
            self._shared[key] = len(self.regions) - 1
        self.regions[self._shared[key]].flags |= flags
        return self._shared[key], is_new

    def _borrow_array(self, to: Type, array: NDArray[Any], path: str, flags: int, rank: int) -> int:
        if flags & WRITES and not array.flags.writeable:
            raise ArgumentError(
                f"{path} is read-only, but the kernel may write it; pass a copy, or declare it const"
            )
        alignment = alignment_for(to, array.dtype)
        data = arrays.lay_out(array, rank, alignment, path)
        if data is array:
            self.regions.append(Region(data, flags, alignment, self.parameter, path))
            return len(self.regions) - 1
        if flags & WRITES and arrays.overlaps_itself(array):
            raise ArgumentError(f"{path} has elements at the same address, but the kernel may write it")
        key = (arrays.address_of(array), array.shape, array.strides, array.dtype, data.strides)
        number, _ = self._add(key, lambda: Region(data, flags, alignment, self.parameter, path, array), flags)
        if flags & WRITES:
            self.regions[number].original = array  # the first may have been a read-only view
        return number

    def _borrow_items(self, to: Type, items: Sequence[Any], path: str, flags: int, rank: int) -> int:
        def make() -> Region:
            data = arrays.aligned_zeros(len(items) * to.size, alignment_of(to))
            return Region(data, flags, alignment_of(to), self.parameter, path, items=items, item_type=to)

        if flags & READS and (reason := next(value_problems(to), None)):
            raise ArgumentError(
                f"{path} points to {reason}, which a dict would lose; pass a struct from module.new"
            )
        is_single = len(items) == 1 and isinstance(items[0], Mapping)
        number, is_new = self._add((id(items[0] if is_single else items), id(to)), make, flags)
        for i, item in enumerate(items) if is_new else ():
            may_omit = not flags & READS or (bool(flags & WRITES) and isinstance(item, Mapping) and not item)
            self.store(number, i * to.size, to, item, path if is_single else f"{path}[{i}]", may_omit)
        return number

    def check_overlaps(self) -> None:
        """A copy cannot share memory with another argument as its original did."""
        for copy in self.regions:
            for other in self.regions if copy.original is not None else ():
                assert copy.original is not None
                if other is copy or not (copy.flags | other.flags) & WRITES:
                    continue
                if arrays.overlaps(copy.original, other.data if other.original is None else other.original):
                    raise ArgumentError(
                        f"{copy.path} overlaps {other.path}, but has to be copied for its layout or "
                        "alignment, which would hide that; pass contiguous arrays, or a copy of one"
                    )

    def write_back(self, decoder: Decoder, addresses: Sequence[int]) -> None:
        """After a successful launch: updates the caller's arrays, dicts and lists."""
        self._addresses.update(((holder, offset), addresses[to]) for holder, offset, to in self.links)
        for number, region in enumerate(self.regions):
            if not region.flags & WRITES:
                continue
            if region.original is not None:
                region.original[...] = region.data
            elif region.items is not None and region.item_type is not None:
                self._update(decoder, number, 0, ArrayType(region.item_type, len(region.items)), region.items)

    def _update(self, decoder: Decoder, region: int, offset: int, type_: Type, old: Any) -> Any:
        """The value that is now there: `old` itself, changed in place, where that can be."""
        data = self.regions[region].data
        if isinstance(type_, PointerType) and read_address(type_, data, offset) == self._addresses.get(
            (region, offset)
        ):
            return old
        if isinstance(type_, StructType) and isinstance(old, MutableMapping):
            for member in type_.fields:
                at = offset + member.offset
                if member.name in old:
                    old[member.name] = self._update(decoder, region, at, member.type, old[member.name])
                elif not isinstance(member.type, Unsupported):
                    old[member.name] = decoder.decode(member.type, data, at, not has_overlap(type_))
            return old
        if isinstance(type_, ArrayType) and isinstance(old, list | tuple):
            new = [
                self._update(decoder, region, offset + i * type_.of.size, type_.of, x)
                for i, x in enumerate(old)
            ]
            if isinstance(old, tuple):
                return tuple(new)
            old[:] = new
            return old
        new = decoder.decode(type_, data, offset)
        if isinstance(type_, ArrayType) and isinstance(old, str):
            return bytes(new).partition(b"\0")[0].decode(errors="surrogateescape")
        if isinstance(old, np.ndarray) and old.flags.writeable and dtype_of(type_) is not None:
            old[...] = new
            return old
        return new


def alignment_for(to: Type, dtype: np.dtype[Any] | None) -> int:
    """What a kernel may assume of a pointer to `to`."""
    if isinstance(to, Unsupported):
        return arrays.VECTOR_ALIGNMENT
    return alignment_of(to) if to.size or dtype is None else dtype.alignment
