"""Finds two arrays that share memory, exactly, in time that is near-linear in their elements."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from kernyard.runtime.arrays import address_of
from kernyard.runtime.overlaps import overlapping

_WORK_LIMIT = 100_000
_MOST_PAIRED = 8  # more arrays than this in one range are marked on a map of it


class Borrowed(NamedTuple):
    array: NDArray[Any]  # the caller's
    path: str
    is_copied: bool
    is_written: bool

    def is_hidden_from(self, other: Borrowed) -> bool:
        """Whether the two share memory that is written, which a copy of one would keep from the other."""
        matters = (self.is_copied or other.is_copied) and (self.is_written or other.is_written)
        return other is not self and matters and _share(self.array, other.array)


def _share(a: NDArray[Any], b: NDArray[Any]) -> bool:
    """True as well where it would take too long to tell."""
    try:
        return bool(np.shares_memory(a, b, max_work=_WORK_LIMIT))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def find_hidden_overlap(arrays: Sequence[Borrowed]) -> tuple[Borrowed, Borrowed] | None:
    """The first of the pair is one that is copied."""
    groups = overlapping((x for x in arrays if x.array.size), lambda x: byte_bounds(x.array))
    for group in groups if len(arrays) > _MOST_PAIRED else [arrays]:
        pairs: Iterable[tuple[Borrowed, Borrowed]] = combinations(group, 2)
        if len(group) > _MOST_PAIRED:
            suspect = _find_suspect(group)
            pairs = ((suspect, other) for other in group) if suspect else ()
        for a, b in pairs:
            if a.is_hidden_from(b):
                return (a, b) if a.is_copied else (b, a)
    return None


def _find_suspect(group: Sequence[Borrowed]) -> Borrowed | None:
    """One of a pair. Views may interleave, as a matrix's columns do, so their ranges prove nothing."""
    if not any(x.is_copied for x in group) or not any(x.is_written for x in group):
        return None
    start, end = byte_bounds(group[0].array)[0], max(byte_bounds(x.array)[1] for x in group)
    steps = (n for x in group for n in (address_of(x.array) - start, x.array.itemsize, *x.array.strides))
    unit = math.gcd(*steps)
    marks = np.zeros((end - start) // unit, np.bool_)  # only the pages that are marked come to exist

    def cells(borrowed: Borrowed) -> NDArray[np.bool_]:
        array = borrowed.array
        shape, strides = (*array.shape, array.itemsize // unit), (*(s // unit for s in array.strides), 1)
        return np.ndarray(shape, np.bool_, marks, (address_of(array) - start) // unit, strides)

    def those(is_copied: bool, is_written: bool) -> list[Borrowed]:
        return [x for x in group if (x.is_copied, x.is_written) == (is_copied, is_written)]

    for each in those(is_copied=True, is_written=True):
        if cells(each).any():
            return each
        cells(each)[...] = True
    if suspect := next((x for x in group if not x.is_copied and cells(x).any()), None):
        return suspect
    for each in those(is_copied=False, is_written=True):
        cells(each)[...] = True
    return next((x for x in those(is_copied=True, is_written=False) if cells(x).any()), None)
