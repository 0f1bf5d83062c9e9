"""Values and dtypes as a launch's record spells them. Decoding raises ValueError and its kin."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from kernyard.runtime.arguments import View
from kernyard.runtime.walking import path_of
from kernyard.signature.model import MAX_NESTING
from kernyard.signature.tvm import FLOAT8_CODES
from kernyard.signature.untrusted import expect

MAX_RANK = 32  # KY_MAX_RANK, of the arrays that the hooks capture
MAX_DEPTH = 2 * MAX_NESTING  # of a value
_MAX_DIMENSIONS = 64  # as in NumPy

_NUMPY_NAMES = frozenset(
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 float128 "
    "complex64 complex128 complex256".split()
)
_ML_NAMES = frozenset(["bfloat16", *FLOAT8_CODES])


@dataclass(frozen=True)
class Opaque:
    """Stands for what was not captured, such as the memory behind a pointer without an extent."""

    description: str

    def __repr__(self) -> str:
        return f"<{self.description}>"


@lru_cache(256)
def encode_dtype(dtype: np.dtype[Any]) -> Any:
    """A dtype that the format has no name for becomes bytes without a meaning."""
    if dtype.name in _NUMPY_NAMES | _ML_NAMES:
        return dtype.name
    members = [(name, *dtype.fields[name][:2]) for name in dtype.names or () if dtype.fields]
    fields = [[name, encode_dtype(of.base), offset, list(of.shape)] for name, of, offset in members]
    return {"size": dtype.itemsize, "fields": fields}


def decode_dtype(data: Any, depth: int = 0) -> np.dtype[Any]:
    if isinstance(data, str):
        if data in _ML_NAMES:
            import ml_dtypes  # slow to import

            scalar_type: type[np.generic] = getattr(ml_dtypes, data)
            return np.dtype(scalar_type)
        if data not in _NUMPY_NAMES:
            raise ValueError(f"there is no dtype {data[:40]}")
        return np.dtype(data)
    _check_depth(depth)
    size, fields = expect(data["size"], int, "a size"), expect(data["fields"], list, "fields")
    if not fields:
        return np.dtype((np.void, size))
    layout: Any = {
        "names": [expect(name, str, "a field's name") for name, _, _, _ in fields],
        "formats": [(decode_dtype(of, depth + 1), decode_shape(shape)) for _, of, _, shape in fields],
        "offsets": [expect(offset, int, "an offset") for _, _, offset, _ in fields],
        "itemsize": size,
    }
    struct: np.dtype[Any] = np.dtype(layout)
    return struct


def decode_shape(data: Any) -> tuple[int, ...]:
    shape = tuple(expect(length, int, "a length") for length in expect(data, list, "a shape"))
    if len(shape) > _MAX_DIMENSIONS or math.prod(length or 1 for length in shape) >= 1 << 63:
        raise ValueError("a shape is too large")
    return shape


def encode_value(value: Any, path: str) -> Any:
    """A View stands for the array that is named by its path. Numbers keep their last bit."""
    match value:
        case Mapping():
            return {"struct": {name: encode_value(x, path_of(path, name)) for name, x in value.items()}}
        case list():
            return [encode_value(item, path_of(path, i)) for i, item in enumerate(value)]
        case View():
            return {"array": path}
        case Opaque():
            return {"opaque": value.description}
        case np.ndarray() | np.generic():
            shape = {"shape": list(value.shape)} if value.shape else {}
            return {"dtype": encode_dtype(value.dtype), **shape, "hex": value.tobytes().hex()}
    return value


def encode_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {label: encode_value(value, label) for label, value in values.items()}


def decode_value(data: Any, arrays: Mapping[str, Any], depth: int = 0) -> Any:
    """`arrays` has what stands for each array of the launch."""
    _check_depth(depth)
    match data:
        case None | bool() | int() | str():
            return data
        case list():
            return [decode_value(item, arrays, depth + 1) for item in data]
        case {"array": str(name)}:
            return arrays[name]
        case {"struct": dict(members)}:
            return {name: decode_value(member, arrays, depth + 1) for name, member in members.items()}
        case {"opaque": str(description)}:
            return Opaque(description)
        case {"dtype": dtype, "hex": str(digits)}:
            shape = decode_shape(data.get("shape", []))
            array = np.frombuffer(bytearray.fromhex(digits), decode_dtype(dtype)).reshape(shape)
            if shape:
                return array
            return array.item() if array.dtype.kind in "biu" else array[()]
    raise ValueError(f"{str(data)[:60]} is not a value")


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested over {MAX_DEPTH} levels deep")
