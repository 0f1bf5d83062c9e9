"""Arguments: a launch's memories, views of them, values and options, as plain data.

Captures store them, checks draw them, the judge copies them and drivers are sent them.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from kernyard.runtime.arrays import VECTOR_ALIGNMENT, address_of, aligned_zeros
from kernyard.runtime.backend import Bytes
from kernyard.runtime.overlaps import overlapping
from kernyard.runtime.walking import Location, each_changed, leaves, mapped, walk
from kernyard.signature.model import PointerType, Signature

GUARD_BYTES = 4096  # a margin that catches most overruns
# The launch option of a device's backend by which a judge has it watch the ends of all arrays. By
# parameter's position it gives each array's View, which tells its kind, and its whole memory.
JUDGED = "judged"
# The launch option that has a judge put this byte around each array, for a stray read to find; see `_guard`.
SURROUNDINGS = "surroundings"
_GUARD, _NAN, _GUARD_KINDS = 0xA5, 0xFF, 16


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
    is_scratch: bool = False  # whether it was made for one call, which may write to it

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

    def array(self, view: View) -> NDArray[Any]:
        return view.on(self.memories[view.memory])

    def resolved(self) -> dict[str, Any]:
        """Values to call a kernel with. Each View is an array on these memories, and all else is a copy."""

        def resolve(value: Any) -> Any:
            if isinstance(value, View):
                return self.array(value)
            return value.copy() if isinstance(value, np.ndarray) else value

        return each_changed(self.values, resolve)

    def copy(self, margin: int = 0, only: Container[int] | None = None) -> Arguments:
        """With fresh memories, or `only` some. Each lies between two margins of guard bytes."""
        memories, margins = list(self.memories), {}
        for number, (memory, phase) in enumerate(zip(self.memories, self.phases, strict=True)):
            if only is None or number in only:
                memories[number] = fresh = aligned_zeros(phase + memory.size + 2 * margin)[phase:]
                fresh[margin : margin + memory.size] = memory
                if margin:
                    fresh[:margin], fresh[-margin:] = self._guard(number, False), self._guard(number, True)
                    margins[number] = margin

        def shift(value: Any) -> Any:
            is_moved = isinstance(value, View) and value.memory in margins
            return type(value)(**vars(value) | {"offset": value.offset + margin}) if is_moved else value

        values = each_changed(self.values, shift) if margins else self.values
        return Arguments(values, memories, self.phases, self.options, margins)

    def for_call(self, margin: int = 0) -> Arguments:
        return self if self.is_scratch and not margin else self.copy(margin)

    def _guard(self, memory: int, is_past: bool) -> int:
        """Each margin has its own, or a kernel could copy one to another unseen. But NaN has just one."""
        byte = int(self.options.get(SURROUNDINGS, _GUARD))
        return byte if byte == _NAN else (byte - (2 * memory + is_past) % _GUARD_KINDS) & 0xFF

    def overruns(self) -> Iterator[tuple[str, bool]]:
        """For each margin that was written: the path of the array beside it, and whether it is past that."""
        for number, margin in self.margins.items():
            memory = self.memories[number]
            for is_past, guard in ((True, memory[-margin:]), (False, memory[:margin])):
                if guard.tobytes() != bytes([self._guard(number, is_past)]) * margin:
                    ends = {path: v.bounds[is_past] for path, v in self.views.items() if v.memory == number}
                    yield (max if is_past else min)(ends, key=ends.__getitem__), is_past

    def shared_with(
        self, paths: Iterable[str], parts: Mapping[str, NDArray[np.bool_]] | None = None
    ) -> dict[str, NDArray[np.bool_]]:
        """For each other array that overlaps any of these, or their `parts`: which of its elements do."""
        covered: dict[int, NDArray[np.bool_]] = {}  # the bytes of each memory that these lie in
        given, masks = set(paths), dict[str, Any]()
        others = {view.memory for path, view in self.views.items() if path not in given}
        for path, view in self.views.items():
            if path in given and view.memory in others:
                blank = np.zeros(self.memories[view.memory].size, np.bool_)
                part = parts[path].repeat(view.dtype.itemsize) if parts and path in parts else True
                covered.setdefault(view.memory, blank)[view.offset :][: view.nbytes] |= part
        for path, view in self.views.items():
            if path not in given and view.memory in covered and view.nbytes:
                elements = covered[view.memory][view.offset :][: view.nbytes].reshape(-1, view.dtype.itemsize)
                masks[path] = elements.any(axis=1).reshape(view.shape, order="F" if view.is_fortran else "C")
        return masks
