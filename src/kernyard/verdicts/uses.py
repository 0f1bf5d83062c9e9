"""Which elements of a launch's arrays its kernel uses, for the parameters that declare a Use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from kernyard.errors import ArgumentError
from kernyard.runtime.arguments import Arguments
from kernyard.runtime.marshal import read_reference
from kernyard.runtime.scalars import dtype_of
from kernyard.signature import extent as extents
from kernyard.signature.extent import Extent
from kernyard.signature.model import PointerType, Signature, Use
from kernyard.verdicts.comparison import is_like, same_elements

Mask = NDArray[np.bool_]

_MOST_ZEROS, _MOST_LINES = 1 << 28, 1 << 20


@lru_cache(16)
def mask_of(numbers: Sequence[int], size: int) -> Mask:
    """Of Lines that were worked out, within a flat array. As native/intercept/lines.h walks them."""
    start, count, step, length, before, after = numbers
    mask = np.zeros(size, np.bool_)
    count = min(count, size + 1, (size - start) // step + 1 if step > 0 else length + 1)
    diagonals = range(1 - min(before, count), min(after, length))
    if min(numbers) < 0 or count <= 0:
        pass
    elif before >= count and after >= length:
        last = start + (count - 1) * step
        if step > length:
            as_strided(mask[start:], (count - 1, length), (step, 1))[...] = True
        mask[last if step > length else start : last + length] = True
    elif min(count, len(diagonals)) > _MOST_LINES:
        raise ArgumentError(f"an array has over {_MOST_LINES:,} lines that overlap")
    elif len(diagonals) < count:  # as in a band
        for i in diagonals:
            first, end = (start + i + j * (step + 1) for j in (max(-i, 0), max(min(count, length - i), -i)))
            mask[first : end : step + 1] = True
    else:
        for j in range(count):
            at = start + j * step
            mask[at + max(j + 1 - before, 0) : at + min(length, j + after)] = True
    mask.flags.writeable = False
    return mask


def numbers_of(lines: Sequence[Any], values: Mapping[str, Any]) -> tuple[int, ...]:
    """What cannot be worked out gives no elements."""

    def read(reference: Extent) -> int:
        value = np.asarray(values.get(extents.root_of(reference)))
        return int(value.any()) if value.dtype.kind in "fc" else read_reference(values, reference)

    try:
        return tuple(extents.evaluate(each, read) for each in lines)
    except (ArithmeticError, ArgumentError):
        return (0,) * len(lines)


def masks_of(
    signature: Signature,
    arguments: Arguments,
    which: Literal["touched", "read", "kept"],
    outputs: Mapping[str, Any] | None = None,
) -> dict[str, Mask]:
    """By label. What is kept may depend on the original's `outputs`."""
    if not (uses := signature.uses):
        return {}
    values, views = {**arguments.resolved(), **(outputs or {})}, arguments.views
    return {
        label: mask_of(numbers_of(getattr(use, which), values), views[label].shape[0])
        for label, use in uses.items()
        if label in views and len(views[label].shape) == 1
    }


def longest_step(signature: Signature, arguments: Arguments) -> int:
    """In bytes, between the lines of any array."""
    values, views = arguments.resolved(), arguments.views
    used = ((use, views[label]) for label, use in signature.uses.items() if label in views)
    steps = (min(numbers_of(x.touched, values)[2] * view.dtype.itemsize, view.nbytes) for x, view in used)
    return max([0, *steps])


def zeros_for_nulls(signature: Signature, values: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """For the inputs that are NULL under a factor of zero.

    Whether OpenBLAS reads those depends on the code that it picks, and so on its environment.
    """
    zeros: dict[str, NDArray[Any]] = {}
    for label, parameter in signature.by_label.items():
        type_ = parameter.type
        if parameter.use and values[label] is None and isinstance(type_, PointerType) and type_.const:
            (size,) = numbers_of(parameter.extents, values)
            zeros |= {label: np.zeros(size, dtype_of(type_.to))} if 0 < size < _MOST_ZEROS else {}
    return zeros


def outside(arguments: Arguments, masks: Mapping[str, Mask], label: str) -> Mask:
    """The elements that are neither in the array's own mask, nor in what another array has of that memory."""
    shared = arguments.shared_with(arguments.views.keys() - {label}, masks)
    return ~(masks[label] | shared[label]) if label in shared else ~masks[label]


def written_gaps(signature: Signature, arguments: Arguments, after: Mapping[str, Any]) -> Iterator[str]:
    """For each array between whose elements the kernel wrote: the first such place, as `c[7]`."""
    touched = masks_of(signature, arguments, "touched")
    for label in (label for label, mask in touched.items() if not mask.all()):
        if is_like(after.get(label), was := arguments.array(arguments.views[label])):
            is_written = outside(arguments, touched, label) & ~same_elements(was, after[label])
            yield from [f"{label}[{is_written.argmax()}]"] if is_written.any() else []


def as_compared(use: Use, kept: Mask, expected: NDArray[Any], actual: NDArray[Any]) -> NDArray[Any]:
    """With the expected values wherever the kernel is free to leave others."""
    if use.is_size:
        with np.errstate(invalid="ignore"):
            kept = kept & ~(actual.real >= 1)
    return actual if kept.all() else np.where(kept, actual, expected)
