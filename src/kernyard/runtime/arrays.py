"""Sees foreign arrays as NumPy's, and decides how one reaches a kernel: as it lies, or copied."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from kernyard import _native
from kernyard.errors import ArgumentError
from kernyard.runtime.scalars import complex_dtype_of, dtype_of, refuse_masked, type_name
from kernyard.runtime.tensors import is_tensor, view_tensor
from kernyard.signature.model import Scalar, StructType, Type, Unsupported, alignment_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

VECTOR_ALIGNMENT = 64

address_of = _native.address_of


def as_array(value: Any, path: str) -> NDArray[Any] | None:
    """A view of the same memory, or None if `value` is no kind of array.

    A negated or conjugated tensor gives a copy, which a TensorBinding writes back.
    """
    if isinstance(value, np.ndarray):
        refuse_masked(value, path)
        return np.asarray(value)
    if isinstance(value, np.generic):
        return None
    try:
        return view_tensor(value, path) if is_tensor(value) else _native.view_array(value)
    except ArgumentError:
        raise
    except Exception as error:  # each library has its own ways to refuse
        reason = str(error).partition("\n")[0]
        raise ArgumentError(f"{path} cannot be shared through DLPack: {reason}") from error


def is_readable_by_c(dtype: np.dtype[Any]) -> bool:
    """`isnative` overlooks the byte order of a member that is an array."""
    return not dtype.hasobject and (dtype.isnative if dtype.kind != "V" else dtype == dtype.newbyteorder("="))


def check_dtype(dtype: np.dtype[Any], to: Type, path: str) -> None:
    """Whether an array of `dtype` is an array of `to`."""
    if to.size == 0:
        if not is_readable_by_c(dtype):
            raise ArgumentError(f"{path} has the dtype {dtype}, which C cannot read; convert it with astype")
        return
    wanted = dtype_of(to)
    is_text = isinstance(to, Scalar) and to.is_char and dtype.itemsize == 1 and dtype.kind in "iuS"
    if is_text or any(each is not None and dtype == each for each in (wanted, complex_dtype_of(to))):
        return
    if wanted is None:
        form = "a dict or a list of dicts" if isinstance(to, StructType) else "a list"
        raise ArgumentError(f"{path} is an array, but each item is a {type_name(to)}; pass {form}")
    # There, astype would drop the imaginary parts, or copy each number into every member.
    is_regrouped = (dtype.kind == "c" and wanted == np.finfo(dtype).dtype) or (
        wanted.names and not dtype.names
    )
    advice = "if its bytes lie as those do, pass a view of it" if is_regrouped else "convert it with astype"
    raise ArgumentError(f"{path} has the dtype {dtype}, but must have {wanted}; {advice}")


def alignment_for(to: Type, dtype: np.dtype[Any] | None) -> int:
    """What a kernel may assume of a pointer to `to`."""
    if isinstance(to, Unsupported):
        return VECTOR_ALIGNMENT
    return alignment_of(to) if to.size or dtype is None else dtype.alignment


def aligned_zeros(size: int, alignment: int = VECTOR_ALIGNMENT) -> NDArray[np.uint8]:
    padded = np.zeros(size + alignment, np.uint8)
    start = -address_of(padded) % alignment
    return np.ndarray((size,), np.uint8, padded, start)


def require_room(size: int, limit: int, path: str) -> None:
    """Before so many bytes are made: a broadcast view, for one, may stand for any number of them."""
    if size > limit:
        raise ArgumentError(
            f"{path} would take {size} bytes, but there is room for {max(limit, 0)}; see memory= of connect"
        )


def lay_out(
    array: NDArray[Any], rank: int, alignment: int, path: str, limit: int = sys.maxsize
) -> NDArray[Any]:
    """The array itself if the kernel can use it as it lies, or else a copy of `limit` bytes at most."""
    is_fortran = rank <= 1 and array.flags.f_contiguous and not array.flags.c_contiguous
    if array.flags.c_contiguous or is_fortran:
        if address_of(array) % alignment == 0:
            return array
    elif rank <= 1 and sum(length > 1 for length in array.shape) > 1:
        raise ArgumentError(
            f"{path} is a view with shape {array.shape} and strides {array.strides}, whose layout a flat "
            "pointer cannot state; pass np.ascontiguousarray of it, or the whole array and its stride"
        )
    require_room(array.nbytes, limit, f"a copy of {path}")
    memory = aligned_zeros(array.nbytes, max(alignment, VECTOR_ALIGNMENT))
    copy = np.ndarray(array.shape, array.dtype, memory, order="F" if is_fortran else "C")
    copy[...] = array
    return copy


def overlaps_itself(array: NDArray[Any]) -> bool:
    """Whether two elements may lie at one address, as after broadcasting."""
    reach = array.itemsize
    for stride, length in sorted(
        (abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1
    ):
        if stride < reach:
            return True
        reach += stride * (length - 1)
    return False


def as_number(value: Any, type_: Scalar, path: str) -> Any:
    """What another library's array without dimensions holds; or else the value itself."""
    if isinstance(value, int | float | str | bytes) or (type_.is_integer and hasattr(value, "__index__")):
        return value
    array = as_array(value, path)
    return value if array is None or array.ndim else array[()]
