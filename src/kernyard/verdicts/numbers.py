"""Looks at and alters the numbers of a launch, with little memory however large it is."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernyard.runtime.arguments import Arguments, View
from kernyard.runtime.walking import Location, leaves, mapped
from kernyard.verdicts.comparison import is_float, members
from kernyard.verdicts.judge import Case, out_arrays
from kernyard.verdicts.uses import masks_of

_SAMPLE, _CHUNK = 512, 1 << 16  # elements


class Survey(NamedTuple):
    """What is known of an array of floats, or of one float."""

    largest: float  # of the finite magnitudes
    usual: float  # the median magnitude, but at most 1; negative if all are
    is_spread: bool  # neither clustered nor dominated by a few, so that a sum's roundings mostly cancel
    is_whole: bool  # all are integers, which may be indices
    is_mask: bool  # of zeros and ones, which may be compared with those
    is_sparse: bool  # nearly all are zero


def arrays_of(values: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """By path, with the members of structs apart."""
    found = (pair for path, x in values.items() if isinstance(x, np.ndarray) for pair in members(path, x))
    return {path: array for path, array in found if array.size}


def numbers_read(case: Case) -> dict[str, NDArray[Any]]:
    written = out_arrays(case.signature, case.arguments)
    values = leaves({label: x for label, x in case.arguments.resolved().items() if label not in written})
    for label, is_read in masks_of(case.signature, case.arguments, "read").items():
        if not is_read.all():
            values[label] = np.where(is_read, values[label], 0) if is_read.any() else None
    return arrays_of({path: np.array(x) if _is_one_float(x) else x for path, x in values.items()})


def _is_one_float(value: object) -> bool:
    return isinstance(value, float | complex) or (isinstance(value, np.generic) and is_float(value))


def flat_of(array: NDArray[Any]) -> Any:
    """In C order, and never a copy."""
    return array.reshape(-1) if array.flags.c_contiguous else array.flat


def chunks(size: int) -> Iterator[slice]:
    """Temporary arrays are of this length, however large the launch is."""
    return (slice(start, start + _CHUNK) for start in range(0, size, _CHUNK))


def wide(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64)


def finite(values: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isfinite(values), values, 0)


def magnitudes(flat: Any) -> Iterator[tuple[slice, NDArray[np.float64]]]:
    """Zero for what is not finite."""
    return ((part, finite(np.abs(wide(flat[part])))) for part in chunks(len(flat)))


def survey(array: NDArray[Any]) -> Survey:
    flat = flat_of(array)
    largest = max(float(sizes.max()) for _, sizes in magnitudes(flat))
    sample = np.sort(finite(wide(sampled(flat)).real))
    sizes = np.sort(np.abs(sample[sample != 0]))
    median = float(sizes[sizes.size // 2]) if sizes.size else largest
    is_varied = 2 * int(np.count_nonzero(sample[1:] != sample[:-1])) >= sample.size - 1
    is_spread = is_varied and 16 * median >= largest and 2 * (sample[-1] - sample[0]) >= largest
    is_whole = bool((sample == np.rint(sample)).all()) and largest.is_integer()
    usual = min(median, 1) * (-1 if sample[0] < 0 and sample[-1] <= 0 else 1)
    is_mask = is_whole and (sample[0], sample[-1], largest) == (0, 1, 1)
    return Survey(largest, usual, is_spread, is_whole, is_mask, 16 * sizes.size <= sample.size)


def sampled(values: Any) -> NDArray[Any]:
    """Evenly spaced elements of what `flat_of` gave."""
    return values[:: len(values) // _SAMPLE | 1]  # type: ignore[no-any-return]


def altered(
    arguments: Arguments, change: Callable[[str, NDArray[Any]], None], paths: Container[str]
) -> Arguments:
    """A copy for one call, in which `change` has been applied in place to those arrays and floats."""
    copy = arguments.copy()

    def alter(place: Location, value: Any) -> Any:
        if isinstance(value, View):
            array = copy.array(value)
        elif isinstance(value, np.ndarray) or _is_one_float(value):
            array = np.array(value)
        else:
            return value
        for path, part in members(place.path, array):
            if path in paths:
                change(path, part)
        if isinstance(value, View):
            return value
        return array if isinstance(value, np.ndarray) else type(value)(array[()])

    values = {
        label: x if isinstance(x, int) else mapped(x, alter, Location(label))
        for label, x in copy.values.items()
    }
    return Arguments(values, copy.memories, copy.phases, copy.options, is_scratch=True)
