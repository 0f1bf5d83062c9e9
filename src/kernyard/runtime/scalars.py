"""C types as NumPy dtypes, and Python numbers as the bytes of C scalars."""

from __future__ import annotations

import numbers
import operator
import sys
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from kernyard.errors import ArgumentError, shortened
from kernyard.signature.limits import excess_of
from kernyard.signature.model import (
    ArrayType,
    PointerType,
    Scalar,
    Signature,
    StructType,
    Type,
    Void,
    bytes_touched,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LETTERS = {"bool": "b", "int": "i", "uint": "u", "float": "f", "complex": "c"}


def dtype_of(type_: Type) -> np.dtype[Any] | None:
    """None if arrays cannot hold it, as for pointers and structs that contain them."""
    if isinstance(type_, Scalar):
        return _scalar_dtype(type_)
    try:
        return None if excess_of(type_) else _dtype_of(type_)
    except (ValueError, TypeError, OverflowError):  # NumPy's items end at 2 GiB and 64 dimensions
        return None


def _dtype_of(type_: Type) -> np.dtype[Any] | None:
    match type_:
        case Scalar(kind="bfloat"):
            import ml_dtypes  # slow to import

            return cast("np.dtype[Any]", np.dtype(ml_dtypes.bfloat16))
        case Scalar() if type_.size <= 8 or not type_.is_integer:
            return np.dtype(f"{_LETTERS[type_.kind]}{type_.size}")
        case ArrayType() if (item := _dtype_of(type_.of)) is not None:
            return np.dtype((item.base, (type_.length, *item.shape)))
        case StructType() if not _outgrows_arrays(type_):
            formats = [_dtype_of(member.type) for member in type_.fields]
            if any(format_ is None for format_ in formats):
                return None
            layout: Any = {
                "names": [member.name for member in type_.fields],
                "formats": formats,
                "offsets": [member.offset for member in type_.fields],
                "itemsize": type_.size,
            }
            return cast("np.dtype[Any]", np.dtype(layout))
    return None


_scalar_dtype = lru_cache(256)(_dtype_of)


def _outgrows_arrays(struct: StructType) -> bool:
    return any(member.is_bit_field for member in struct.fields) or bool(
        struct.flexible and struct.flexible.extents
    )


def complex_dtype_of(type_: Type) -> np.dtype[Any] | None:
    """For a struct of just two floats or two doubles, unless the first is called the imaginary part."""
    if not isinstance(type_, StructType) or type_.size not in (8, 16) or not type_.fields:
        return None
    half = Scalar("float", type_.size // 2)
    layout = [(member.type, member.offset) for member in type_.fields]
    names = [member.name.lower() for member in type_.fields]
    is_pair = layout in ([(half, 0), (half, half.size)], [(ArrayType(half, 2), 0)])
    is_reversed = names[0] in ("i", "im", "imag", "imaginary") and names[-1].startswith("r")
    return np.dtype(f"c{type_.size}") if is_pair and not is_reversed else None


def type_name(type_: Type) -> str:
    """For messages."""
    words = ""
    while isinstance(type_, PointerType | ArrayType):
        words += "pointer to " if isinstance(type_, PointerType) else "array of "
        type_ = type_.to if isinstance(type_, PointerType) else type_.of
    return words + _plain_name(type_)


def _plain_name(type_: Type) -> str:
    match type_:
        case Scalar(bits=(_, width)) if type_.kind != "bool":
            return f"{'a signed' if type_.kind == 'int' else 'an unsigned'} bit-field of width {width}"
        case Scalar():
            return "char" if type_.is_char else "bool" if type_.kind == "bool" else (
                "bfloat16" if type_.kind == "bfloat" else f"{type_.kind}{8 * type_.size}"
            )  # fmt: skip
        case StructType():
            return f"{'union' if type_.is_union else 'struct'} {type_.name}".strip()
        case Signature():
            return type_.text
        case Void():
            return type_.name
    return "void"


def type_key(type_: Type) -> str:
    """The same object for two pointees that may stand for each other, across modules too."""
    return sys.intern(f"{type_name(type_)} of {type_.size} bytes" if type_.size else type_name(type_))


def describe(value: object) -> str:
    """What was passed, for messages."""
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    if value is None:
        return "None"
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an int of {value.bit_length()} bits"
    if isinstance(value, str | int | float | complex | np.number):
        text = repr(value) if isinstance(value, str) else str(value)
        return f"the {type(value).__name__} {shortened(text, 40)}"
    name = type(value).__name__
    return f"{'an' if name[0] in 'aeiouAEIOU' else 'a'} {name}"


def shown(value: object) -> str:
    """The repr of an option's value, or its description where that would be long."""
    with suppress(ValueError):  # an int of thousands of digits has none
        if len(text := repr(value)) <= 80:
            return text
    return describe(value)


def refuse_masked(value: object, path: str) -> None:
    """C would read whatever lies under the mask."""
    if not isinstance(value, np.ndarray) or type(value) is np.ndarray:
        return
    mask = getattr(value, "mask", None)
    if isinstance(mask, np.ndarray | np.generic) and (
        any(mask.tobytes()) if mask.dtype.names else mask.any()
    ):
        raise ArgumentError(
            f"{path} has masked elements, whose hidden values a kernel would use; pass its filled(value) "
            "or compressed(), or its data"
        )


def encode_scalar(type_: Scalar, value: Any, path: str) -> bytes:
    refuse_masked(value, path)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if type_.is_integer:
        return integer_of(type_, value, path).to_bytes(type_.size, "little", signed=type_.kind == "int")
    kind = numbers.Complex if type_.kind == "complex" else numbers.Real
    if isinstance(value, np.generic) and value.dtype.name == "bfloat16":
        value = float(value)
    if not isinstance(value, kind) or isinstance(value, np.timedelta64):
        raise ArgumentError(f"{path} is {describe(value)}, but must be a number ({type_name(type_)})")
    try:
        wide = np.asarray(value if isinstance(value, np.inexact | complex) else float(value))  # type: ignore[arg-type]
    except OverflowError:
        raise ArgumentError(f"{path} is {describe(value)}, too large for {type_name(type_)}") from None
    with np.errstate(all="ignore"):
        narrow = wide.astype(dtype_of(type_))
    if np.isfinite(wide) and not np.isfinite(narrow):
        raise ArgumentError(f"{path} is {wide}, too large for {type_name(type_)}")
    return narrow.tobytes()


def integer_of(type_: Scalar, value: Any, path: str) -> int:
    refuse_masked(value, path)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, str) and type_.members:
        members = dict(type_.members)
        if value not in members:
            raise ArgumentError(f"{path} is {value!r}, which is not one of {', '.join(members)}")
        value = members[value]
    elif type_.is_char and isinstance(value, str | bytes) and len(value) == 1 and ord(value) < 128:
        value = ord(value)
    try:
        number = int(value) if isinstance(value, np.bool_) else operator.index(value)
    except (TypeError, ValueError, RuntimeError):  # a tensor of several elements raises any of these
        raise ArgumentError(f"{path} is {describe(value)}, but must be an integer") from None
    low, high = type_.limits
    if not low <= number <= high:
        raise ArgumentError(
            f"{path} is {shown(number)}, outside the range of {type_name(type_)}: {low} to {high}"
        )
    return number


def decode_scalar(type_: Scalar, data: bytes) -> Any:
    if type_.kind == "bool":
        return any(data)
    if type_.is_integer:
        return int.from_bytes(data, "little", signed=type_.kind == "int")
    return np.frombuffer(data, dtype_of(type_))[0].item()


def bytes_at(type_: Type, memory: bytes | NDArray[np.uint8], offset: int) -> bytes:
    """Those of the value that lies there. A bit-field gives those of its declared type."""
    data = bytes(memory[offset : offset + bytes_touched(type_)])
    if not isinstance(type_, Scalar) or not type_.bits:
        return data
    (shift, width), sign = type_.bits, -type_.limits[0]
    number = ((int.from_bytes(data, "little") >> shift) % (1 << width) ^ sign) - sign
    return number.to_bytes(type_.size, "little", signed=bool(sign))


def put_bytes(type_: Type, memory: NDArray[np.uint8], offset: int, data: bytes) -> None:
    """The reverse of `bytes_at`. The neighbours of a bit-field stay as they are."""
    there = memory[offset : offset + bytes_touched(type_)]
    if isinstance(type_, Scalar) and type_.bits:
        shift, width = type_.bits
        around, mask = int.from_bytes(there.tobytes(), "little"), ((1 << width) - 1) << shift
        number = (around & ~mask) | ((int.from_bytes(data, "little") << shift) & mask)
        data = number.to_bytes(there.size, "little")
    there[:] = np.frombuffer(data, np.uint8)
