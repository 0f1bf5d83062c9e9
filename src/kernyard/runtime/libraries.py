"""Gives allocated outputs to the library of a call's first array, for `outputs="like"`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from kernyard.errors import ArgumentError
from kernyard.runtime import tensors
from kernyard.runtime.handles import Buffer
from kernyard.signature.model import MAX_NESTING

if TYPE_CHECKING:
    from numpy.typing import NDArray

Converter: TypeAlias = "Callable[[NDArray[Any]], Any]"


def first_array(values: Iterable[Any], depth: int = 0) -> Any:
    """It looks into lists and dicts too. None if there is none."""
    for value in values if depth < MAX_NESTING else ():
        if isinstance(value, Buffer) or hasattr(value, "__dlpack__"):
            return value
        items = (
            value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
        )
        if items and (found := first_array(items, depth + 1)) is not None:
            return found
    return None


def converter_for(array: Any, to_buffer: Converter) -> Converter | None:
    """None for NumPy."""
    if array is None or isinstance(array, np.ndarray):
        return None
    if tensors.is_tensor(array):
        return (
            tensors.from_array if array.is_cpu else lambda output: tensors.from_array(output).to(array.device)
        )
    if isinstance(array, Buffer):
        return to_buffer
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__().asarray  # type: ignore[no-any-return]
    for kind in type(array).__mro__:
        if from_dlpack := getattr(sys.modules.get(kind.__module__.partition(".")[0]), "from_dlpack", None):
            return from_dlpack  # type: ignore[no-any-return]
    raise ArgumentError(
        f"outputs='like' cannot make a {type(array).__name__}: its library has neither an array namespace "
        "nor from_dlpack; pass the outputs"
    )


def converted(result: Any, convert: Converter | None) -> Any:
    """What a call returned. An array of a dtype that the library lacks stays as it is."""
    if type(result) is tuple:
        return tuple(converted(each, convert) for each in result)
    if convert is None or type(result) is not np.ndarray:
        return result
    try:
        return convert(result)
    except (TypeError, BufferError):
        return result
