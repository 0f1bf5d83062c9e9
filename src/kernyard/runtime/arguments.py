"""Arguments: a launch's memories, views of them, values and options, as plain data.

Captures store them, checks draw them, the judge copies them and drivers are sent them. This module
also has the one walk over a launch's values, and with it the one way to write a path.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from kernyard.runtime.arrays import VECTOR_ALIGNMENT, address_of, aligned_zeros
from kernyard.runtime.backend import Bytes
from kernyard.runtime.overlaps import overlapping
from kernyard.signature.model import ArrayType, PointerType, Signature, StructType, Type

RESULT = "return"  # the path of the C result, which no parameter can have
GUARD_BYTES = 4096  # a margin that catches most overruns
# The launch option of a device's backend by which a judge has it watch the ends of all arrays. By
# parameter's position it gives each array's View, which tells its kind, and its whole memory.
JUDGED = "judged"
_GUARD = 0xA5
_LEAVES = (np.ndarray, int, float)  # the usual ones, which are quicker to tell than a Mapping
_CONTAINERS = (Mapping, list, tuple)


def path_of(whole: str, key: str | int) -> str:
    """Such as `rows[0]` or `state.taps`."""
    return f"{whole}[{key}]" if isinstance(key, int) else f"{whole}.{key}" if whole else key


class Location(NamedTuple):
    """Where a value lies. A walk over a launch's values starts at `Location(type=signature)`."""

    path: str = ""
    type: Type | None = None  # as declared, if that is known
    is_writable: bool = False  # whether the kernel may change the value itself
    depth: int = 0

    @property
    def holds_writable(self) -> bool:
        """Whether the kernel may change what the value points to, or consists of."""
        return not self.type.const if isinstance(self.type, PointerType) else self.is_writable

    def within(self, key: str | int) -> Location:
        outer, inner, is_writable = self.type, None, self.holds_writable
        whole = outer.to if isinstance(outer, PointerType) else outer
        if isinstance(key, int):
            inner = outer.of if isinstance(outer, ArrayType) else whole
        elif isinstance(whole, StructType):
            inner = next((member.type for member in whole.fields if member.name == key), None)
        elif isinstance(whole, Signature) and key in whole.labels:
            inner = whole.parameters[whole.labels.index(key)].type
        elif isinstance(whole, Signature):  # the result, or memory that no parameter points to
            inner, is_writable = whole.result if key == RESULT else None, True
        return Location(path_of(self.path, key), inner, is_writable, self.depth + 1)


_ANYWHERE = Location()


def mapped(value: Any, change: Callable[[Location, Any], Any], place: Location = _ANYWHERE) -> Any:
    """A copy of a tree of dicts and lists. `change` gets each value, before those within it."""
    value = change(place, value)
    if isinstance(value, _LEAVES):
        return value
    if isinstance(value, Mapping):
        return {key: mapped(item, change, place.within(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mapped(item, change, place.within(i)) for i, item in enumerate(value)]
    return value


def walk(
    value: Any, place: Location = _ANYWHERE, change: Callable[[Location, Any], Any] = lambda _, value: value
) -> list[tuple[Location, Any]]:
    """Each value within a tree that is no dict or list, once `change` has been applied."""
    found = []

    def note(place: Location, value: Any) -> Any:
        if not isinstance(value := change(place, value), _CONTAINERS):
            found.append((place, value))
        return value

    mapped(value, note, place)
    return found


def leaves(value: Any) -> dict[str, Any]:
    """By path."""
    return {place.path: leaf for place, leaf in walk(value)}


@dataclass(frozen=True, repr=False)
class View:
    """An array that lies in one of a launch's memories."""

    memory: int
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def bounds(self) -> tuple[tuple[int, int], tuple[int, int]]:
        return (self.memory, self.offset), (self.memory, self.offset + self.nbytes)

    def on(self, memory: Bytes) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, memory, self.offset, order="F" if self.is_fortran else "C")

    def __repr__(self) -> str:
        return f"{'struct' if self.dtype.names else self.dtype}{list(self.shape)}"


@dataclass(frozen=True, repr=False)
class Pixels(View):
    """An image on a device, of the shape (depth, height, width, channels)."""

    format: tuple[int, ...] = ()  # in the numbers of the device's runtime


@dataclass(frozen=True, repr=False)
class SharedPointer(View):
    """A pointer into memory that a device shares with the host. The kernel may reach all of that memory."""


@dataclass(frozen=True)
class Arguments:
    values: Mapping[str, Any]  # by label, with a View for each array that is passed by pointer
    memories: Sequence[Bytes] = ()
    phases: Sequence[int] = ()  # each memory's address modulo VECTOR_ALIGNMENT, which copies keep
    options: Mapping[str, Any] = field(default_factory=dict)  # for Kernel.options
    margins: Mapping[int, int] = field(default_factory=dict)  # by memory: its guard bytes at each end

    @classmethod
    def of(cls, signature: Signature, values: Mapping[str, Any]) -> Arguments:
        """On the arrays' own memory, unless they are strided. Those that overlap share a memory."""
        root = Location(type=signature)
        arrays = {
            place.path: leaf if leaf.flags.forc else np.ascontiguousarray(leaf)
            for place, leaf in walk(values, root)
            if isinstance(leaf, np.ndarray) and isinstance(place.type, PointerType)
        }
        bounds = {path: byte_bounds(array) if array.size else (0, 0) for path, array in arrays.items()}
        memories, views = list[Bytes](), {}
        for group in overlapping(arrays, bounds.__getitem__):
            start, end = bounds[group[0]][0], max(bounds[path][1] for path in group)
            for path in group:
                array, offset = arrays[path], bounds[path][0] - start
                views[path] = View(
                    len(memories), offset, array.dtype, array.shape, not array.flags.c_contiguous
                )
            first = arrays[group[0]].ravel("K").view(np.uint8)
            memories.append(first if first.size == end - start else as_strided(first, (end - start,), (1,)))
        tree = mapped(values, lambda place, value: views.get(place.path, value), root)
        return cls(tree, memories, [address_of(memory) % VECTOR_ALIGNMENT for memory in memories])

    @cached_property
    def views(self) -> dict[str, View]:
        """By path."""
        return {path: leaf for path, leaf in leaves(self.values).items() if isinstance(leaf, View)}

    @property
    def nbytes(self) -> int:
        return sum(memory.size for memory in self.memories)

    def resolved(self) -> dict[str, Any]:
        """Values to call a kernel with. Each View is an array on these memories, and all else is a copy."""

        def resolve(_: Location, value: Any) -> Any:
            if isinstance(value, View):
                return value.on(self.memories[value.memory])
            return value.copy() if isinstance(value, np.ndarray) else value

        return {label: mapped(value, resolve) for label, value in self.values.items()}

    def copy(self, margin: int = 0, only: Container[int] | None = None) -> Arguments:
        """With fresh memories, or `only` some. Each lies between two margins of guard bytes."""
        memories, margins = list(self.memories), {}
        for number, (memory, phase) in enumerate(zip(self.memories, self.phases, strict=True)):
            if only is None or number in only:
                memories[number] = fresh = aligned_zeros(phase + memory.size + 2 * margin)[phase:]
                fresh[margin : margin + memory.size] = memory
                if margin:
                    fresh[:margin] = fresh[-margin:] = _GUARD
                    margins[number] = margin

        def shift(_: Location, value: Any) -> Any:
            is_moved = isinstance(value, View) and value.memory in margins
            return replace(value, offset=value.offset + margin) if is_moved else value

        values = mapped(self.values, shift) if margins else self.values
        return Arguments(values, memories, self.phases, self.options, margins)

    def overruns(self) -> Iterator[tuple[str, bool]]:
        """For each margin that was written: the path of the array beside it, and whether it is past that."""
        for number, margin in self.margins.items():
            memory = self.memories[number]
            for is_past, guard in ((True, memory[-margin:]), (False, memory[:margin])):
                if (guard != _GUARD).any():
                    ends = {path: v.bounds[is_past] for path, v in self.views.items() if v.memory == number}
                    yield (max if is_past else min)(ends, key=ends.__getitem__), is_past

    def shared_with(self, paths: Iterable[str]) -> dict[str, NDArray[np.bool_]]:
        """For each other array that overlaps any of these: which of its elements do."""
        given = set(paths) & self.views.keys()
        masks: dict[str, Any] = {}
        for group in overlapping(self.views, lambda path: self.views[path].bounds):
            if given.isdisjoint(group) or given.issuperset(group):
                continue
            covered = np.zeros(self.memories[self.views[group[0]].memory].size, np.bool_)
            for view in (self.views[path] for path in group if path in given):
                covered[view.offset : view.offset + view.nbytes] = True
            for path in (path for path in group if path not in given):
                view = self.views[path]
                elements = covered[view.offset : view.offset + view.nbytes].reshape(-1, view.dtype.itemsize)
                masks[path] = elements.any(axis=1).reshape(view.shape, order="F" if view.is_fortran else "C")
        return masks
