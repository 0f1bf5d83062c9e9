"""What KY_OUT arrays and gaps start as when a kernel is judged, so that one that it leaves or uses shows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernyard.runtime.arguments import Arguments
from kernyard.runtime.marshal import read_reference
from kernyard.runtime.operands import measure
from kernyard.signature.model import PointerType, Signature
from kernyard.verdicts.comparison import is_float, members, same_elements
from kernyard.verdicts.judge import Case, out_arrays, sides_of
from kernyard.verdicts.uses import masks_of, outside

# Signalling NaNs. Arithmetic quiets one, so it tells an element that was left from one that was read.
_FLOAT_POISONS = {"float16": 0x7D5A, "bfloat16": 0x7FA5, "float32": 0x7FA5A5A5, "float64": 0x7FF5A5A5A5A5A5A5}
_BYTE_POISONS = (0xA5, 0x5A)


@cache
def poison_of(dtype: np.dtype[Any], parity: int) -> NDArray[Any]:
    """One element. No integer is poison for both parities."""
    element = np.empty(1, dtype)
    part = element.real.dtype if dtype.kind == "c" else dtype
    if part.name in _FLOAT_POISONS:
        element.view(f"u{part.itemsize}").fill(_FLOAT_POISONS[part.name])
    else:
        element.view(np.uint8).fill(parity if part.kind == "b" else _BYTE_POISONS[parity])
    return element.reshape(())


def extent_bytes(signature: Signature, values: Mapping[str, Any], label: str) -> int | None:
    """Of a pointer parameter, if it declares them all."""
    parameter = signature.by_label[label]
    if not parameter.extents or None in parameter.extents or not isinstance(parameter.type, PointerType):
        return None
    lengths = measure(parameter.extents, lambda reference: read_reference(values, reference), label)
    return math.prod(length or 0 for length in lengths) * (parameter.type.to.size or 1)


def _poisonable(signature: Signature, arguments: Arguments) -> Iterator[tuple[str, NDArray[Any], Any]]:
    """Each KY_OUT array, with a mask of the elements in its extent that it shares with no input.

    Likewise what is not read of an array that has a Use. But what an input holds under a factor of zero
    stays finite, since libraries do multiply that.
    """
    if read := masks_of(signature, arguments, "read"):
        touched, arrays = masks_of(signature, arguments, "touched"), arguments.resolved()
        inputs = sides_of(signature, {label: arrays[label] for label in read}).inputs
        spared = {label: (touched if label in inputs else read)[label] for label in read}
        yield from ((label, arrays[label], outside(arguments, spared, label)) for label in read)
    if not (labels := out_arrays(signature, arguments)):
        return
    values = arguments.resolved()
    shared = arguments.shared_with(arguments.views.keys() - set(labels))
    for label in labels:
        array, size = values[label], extent_bytes(signature, values, label)
        mask: Any = ~shared[label] if label in shared else np.True_
        if size is not None and size < array.nbytes:
            within = np.zeros_like(array, np.bool_)
            within.ravel("K")[: -(-size // array.itemsize)] = True
            mask = mask & within
        yield label, array, mask


def poison(
    signature: Signature, arguments: Arguments, number: int, unlike: Mapping[str, Any] | None = None
) -> None:
    """In place, as for input `number`. An integer that would be as in `unlike` gets the other poison.

    That hints at the answer, so it is not for a kernel that may cheat.
    """
    for label, array, mask in _poisonable(signature, arguments):
        np.copyto(array, poison_of(array.dtype, number % 2), where=mask)
        if isinstance(answer := (unlike or {}).get(label), np.ndarray) and not is_float(array):
            np.copyto(
                array, poison_of(array.dtype, 1 - number % 2), where=mask & same_elements(array, answer)
            )
    touched = masks_of(signature, arguments, "touched")
    for place, label in enumerate(touched):  # each has its own, or one gap could be copied to another unseen
        array = arguments.array(arguments.views[label])
        if not touched[label].all():
            array.view(np.uint8)[:: array.itemsize][outside(arguments, touched, label)] = place


def may_leave(case: Case, unchanged: Mapping[str, int]) -> bool:
    """Whether it is worth running the original for `excusing`."""
    if case.signature.uses:
        read = masks_of(case.signature, case.arguments, "read")
        kept = masks_of(case.signature, case.arguments, "kept", case.expected)
        return any((kept[label] & ~read[label]).any() for label in kept)
    for label in out_arrays(case.signature, case.arguments):
        if any(unchanged.get(path) != 0 for path, _ in members(label, case.before.outputs[label])):
            return True
    return False


def excusing(case: Case, original: Mapping[str, Any], unchanged: Mapping[str, int]) -> Case:
    """Expects poison wherever the original's outputs on this case still have it.

    A capture has what the program's array held there. `unchanged` is the most elements of each
    array, or of each member of its structs, that the original can have left then, where that is known.
    """
    expected = dict(case.expected or {})
    for label, array, mask in _poisonable(case.signature, case.arguments):
        if label not in expected:
            continue
        now, wanted = dict(members(label, original[label])), dict(members(label, expected[label]))
        for path, was in members(label, array):
            is_left = same_elements(was, now[path]) & ~same_elements(was, wanted[path])
            is_left = (is_left.T & mask.T).T  # a member may have further dimensions
            if 0 < is_left.sum() <= unchanged.get(path, math.inf):
                expected[label] = expected[label].copy()
                np.copyto(dict(members(label, expected[label]))[path], was, where=is_left)
    return replace(case, expected=expected)
