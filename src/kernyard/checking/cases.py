"""A Case is one input with its expected outputs. Every call gets a fresh copy of the input."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from kernyard.checking.argument_texts import flatten
from kernyard.checking.trial import RESULT, outputs_of
from kernyard.runtime.arrays import VECTOR_ALIGNMENT, aligned_zeros
from kernyard.signature.model import Signature

# Signalling NaNs. Arithmetic quiets one, so it tells an element that was left from one that was read.
_FLOAT_POISONS = {"float16": 0x7D5A, "bfloat16": 0x7FA5, "float32": 0x7FA5A5A5, "float64": 0x7FF5A5A5A5A5A5A5}
_BYTE_POISONS = (0xA5, 0x5A)


class _View(NamedTuple):
    block: int
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]


def _mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {name: _mapped(item, kind, change) for name, item in value.items()}
    return [_mapped(item, kind, change) for item in value] if isinstance(value, list) else value


class Input:
    """A call's arguments by label. Copies overlap as the arrays did, and are aligned alike each time."""

    def __init__(self, arguments: Mapping[str, Any], misalignment: int | None = 0) -> None:
        """With a `misalignment` of None, arrays keep their own."""
        tree = _mapped(dict(arguments), np.ndarray, lambda a: a if a.flags.forc else np.ascontiguousarray(a))
        arrays = [leaf for _, leaf in flatten("", tree) if isinstance(leaf, np.ndarray)]
        spans: list[list[int]] = []
        block_of = {}
        for array in sorted(arrays, key=byte_bounds):
            start, end = byte_bounds(array)
            if not spans or start >= spans[-1][1]:
                spans.append([start, end])
            spans[-1][1] = max(spans[-1][1], end)
            block_of[id(array)] = len(spans) - 1
        self._blocks = [np.zeros(end - start, np.uint8) for start, end in spans]
        self._shifts = [s % VECTOR_ALIGNMENT if misalignment is None else misalignment for s, _ in spans]

        def store(array: NDArray[Any]) -> _View:
            block = block_of[id(array)]
            view = _View(
                block, byte_bounds(array)[0] - spans[block][0], array.shape, array.dtype, array.strides
            )
            _array_of(view, self._blocks)[...] = array
            return view

        self._tree: dict[str, Any] = _mapped(tree, np.ndarray, store)
        self.nbytes = sum(block.size for block in self._blocks)

    def original(self) -> dict[str, Any]:
        """To read only."""
        return self._arguments(self._blocks)

    def copy(self) -> dict[str, Any]:
        blocks = []
        for block, shift in zip(self._blocks, self._shifts, strict=True):
            blocks.append(aligned_zeros(block.size + shift)[shift:])
            blocks[-1][:] = block
        return self._arguments(blocks)

    def _arguments(self, blocks: Sequence[NDArray[np.uint8]]) -> dict[str, Any]:
        return _mapped(self._tree, _View, lambda view: _array_of(view, blocks))  # type: ignore[no-any-return]

    @cached_property
    def before(self) -> dict[str, Any]:
        """Each array and number of the original, by name."""
        return leaves(self.original())

    @cached_property
    def _block_of(self) -> dict[str, int]:
        return {name: leaf.block for name, leaf in leaves(self._tree).items() if isinstance(leaf, _View)}

    def read_only(self, outputs: Iterable[str]) -> list[str]:
        """The names of the arrays that share no memory with any of these."""
        written = {self._block_of.get(name) for name in outputs}
        return [name for name, block in self._block_of.items() if block not in written]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "before"}  # views become copies


def _array_of(view: _View, blocks: Sequence[NDArray[np.uint8]]) -> NDArray[Any]:
    if not math.prod(view.shape):
        return np.empty(view.shape, view.dtype)
    return np.ndarray(view.shape, view.dtype, blocks[view.block], view.offset, view.strides)


@dataclass(frozen=True)
class Case:
    label: str  # such as "n=17, input 2"
    input: Input
    expected: Mapping[str, Any]  # by names such as `y` and `state.taps`
    atol: Mapping[str, float] = field(default_factory=dict)  # for outputs too small to have a scale


def leaves(arguments: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for label, value in arguments.items():
        if isinstance(value, dict | list):
            found.update(flatten(label, value))
        else:
            found[label] = value
    return found


def digest(values: Mapping[str, Any]) -> str:
    hasher = hashlib.sha256()
    for name, value in leaves(values).items():
        is_array = isinstance(value, np.ndarray | np.generic)
        hasher.update(ascii((name, (value.shape, value.dtype) if is_array else value)).encode())
        hasher.update(value.tobytes() if is_array else b"")
    return hasher.hexdigest()


def outputs(signature: Signature, arguments: Mapping[str, Any], result: Any) -> dict[str, Any]:
    """What a call may have written, by name."""
    try:
        return dict(outputs_of(signature, arguments, result))
    except OverflowError:  # a candidate's result may be a wider integer
        return {**dict(outputs_of(signature, arguments, None)), RESULT: result}


def poison_like(array: NDArray[Any], number: int) -> NDArray[Any]:
    """What a KY_OUT array starts as in input `number`. No integer is poison in two inputs running."""
    poison = np.empty(array.shape, array.dtype)
    flat = poison.reshape(-1)
    part = flat.real.dtype if flat.dtype.kind == "c" else flat.dtype
    if part.name in _FLOAT_POISONS:
        flat.view(f"u{part.itemsize}").fill(_FLOAT_POISONS[part.name])
    else:
        flat.view(np.uint8).fill(number % 2 if part.kind == "b" else _BYTE_POISONS[number % 2])
    return poison


def is_float(array: NDArray[Any] | np.generic) -> bool:
    return array.dtype.kind in "fc" or array.dtype.name == "bfloat16"


def same_elements(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.bool_]:
    """Bit for bit."""
    raw = f"u{a.itemsize}" if a.itemsize in (1, 2, 4, 8) else f"V{a.itemsize}"
    return np.asarray(a.view(raw) == b.view(raw))


def disturbed(original: Input, seed: int) -> Input:
    """An input of the same form and range, which tells a kernel nothing about the original's outputs."""
    generator, arguments = np.random.default_rng(seed), original.copy()
    with np.errstate(all="ignore"):
        for array in leaves(arguments).values():
            if isinstance(array, np.ndarray) and array.size:
                drawn = generator.choice(array.reshape(-1), array.shape)
                array[...] = drawn * generator.uniform(0.5, 1, array.shape) if is_float(array) else drawn
    return Input(arguments, None)
