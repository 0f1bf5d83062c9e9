"""Buffer and Pointer: memory and addresses that stay on a target between calls."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from kernyard import _native
from kernyard.errors import ArgumentError, TargetError
from kernyard.runtime.arrays import address_of, as_array, check_dtype, is_readable_by_c, require_room
from kernyard.runtime.backend import Bytes
from kernyard.runtime.lifetime import Hold, Lifetime
from kernyard.runtime.scalars import dtype_of, shown, type_key, type_name
from kernyard.runtime.session import Session
from kernyard.signature.model import Type

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

_MOST_DIMENSIONS = 64  # NumPy's


@dataclass(eq=False, repr=False)
class Memory:
    """A range of a target's memory. `owner` is whatever keeps it there."""

    session: Session
    lifetime: Lifetime
    address: int
    size: int
    owner: object
    view: Bytes | None = None  # the same memory, if this process can reach it

    @classmethod
    def allocate(cls, session: Session, size: int, owner: object) -> Memory:
        with session as backend:
            address, view = session.run(backend.allocate, size)
            memory = cls(session, session.lifetime, address, size, owner, view)
            session.free_with(memory, address)
        return memory

    def require(self, noun: str) -> None:
        if not self.lifetime.is_alive:
            raise TargetError(f"{noun} {self.lifetime.fate}; make it again")

    def read(self, offset: int, size: int, noun: str) -> Bytes:
        """A copy."""
        self.require(noun)
        with self.session, self.lifetime.hold():
            return self.peek(offset, size, noun)

    def write(self, offset: int, data: Bytes, noun: str) -> None:
        self.require(noun)
        with self.session, self.lifetime.hold():
            self.poke(offset, data, noun)

    def write_array(self, array: NDArray[Any], noun: str) -> None:
        require_room(array.nbytes, max(self.size, self.session.backend.memory), "the array")
        self.write(0, bytes_of(array), noun)

    def peek(self, offset: int, size: int, noun: str) -> Bytes:
        """`read`, for one who is inside the session and holds the lifetime."""
        self.require(noun)  # a launch that was still queued may have crashed
        if self.view is not None:
            return self.view[offset : offset + size].copy()
        session = self.session
        return np.frombuffer(session.run(session.backend.read, self.address + offset, size), np.uint8).copy()

    def poke(self, offset: int, data: Bytes, noun: str) -> None:
        self.require(noun)
        if self.view is not None:
            self.view[offset : offset + data.size] = data
        else:
            self.session.run(self.session.backend.write, self.address + offset, data.tobytes())


class Handle(_native.Handle):
    """An address on a target that a pointer parameter accepts."""

    _ky_memory: Memory
    _ky_is_struct = False

    def __init__(self, memory: Memory, key: object, shape: tuple[int, ...] | None = None) -> None:
        space = memory.session.backend.address_space
        view = 0 if memory.view is None else address_of(memory.view)
        super().__init__(
            space, memory.lifetime, memory.address, view, key, *([] if shape is None else [shape])
        )
        object.__setattr__(self, "_ky_memory", memory)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} lives on its target and cannot be pickled or copied")


def hold_all(lifetime: Lifetime, holders: Iterable[object]) -> Hold:
    """Holds a module's lifetime and those of the handles among `holders`, which must still be alive."""
    hold = lifetime.hold()
    for holder in holders:
        if isinstance(holder, Handle):
            hold.append(holder._ky_memory.lifetime.epoch)
            if not holder._ky_memory.lifetime.is_alive:
                hold.clear()
                holder._ky_memory.require(f"the {type(holder).__name__}")
    return hold


def bytes_of(array: NDArray[Any]) -> Bytes:
    """In C order; a view if it lies that way."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def checked_layout(shape: Any, dtype: DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any]]:
    try:
        lengths = tuple(
            map(operator.index, islice(shape, _MOST_DIMENSIONS + 1) if np.iterable(shape) else (shape,))
        )
        item = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError, LookupError, OverflowError):
        raise ArgumentError(f"not a shape and a dtype: {shown(shape)}, {shown(dtype)}") from None
    if len(lengths) + item.ndim > _MOST_DIMENSIONS:
        raise ArgumentError(f"an array has at most {_MOST_DIMENSIONS} dimensions")
    if any(length < 0 for length in lengths) or math.prod(n or 1 for n in lengths) * item.itemsize >= 1 << 62:
        raise ArgumentError(f"the shape {shown(lengths)} is negative or too large")
    if not is_readable_by_c(item) or not item.itemsize:
        raise ArgumentError(f"C cannot read the dtype {item}; convert it with astype")
    return (*lengths, *item.shape), item.base


class Buffer(Handle):
    """An array that lives on a target, in C order and at a fixed address, until it is dropped.

    Made by `Target.array` and `Target.empty`, and accepted wherever an array is.
    """

    __module__ = "kernyard"

    def __init__(self, memory: Memory, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        super().__init__(memory, dtype, shape)
        self._shape, self._dtype = shape, dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self._ky_memory.size

    @property
    def address(self) -> int:
        """On the target."""
        return self._ky_memory.address

    def numpy(self) -> NDArray[Any]:
        """A copy of the contents, once all submitted calls have finished."""
        return self._ky_memory.read(0, self.nbytes, "the Buffer").view(self._dtype).reshape(self._shape)

    def write(self, array: ArrayLike) -> None:
        """Replaces the contents with an array of the same shape and dtype."""
        source = as_array(array, "the array")
        if source is None or (source.shape, source.dtype) != (self._shape, self._dtype):
            raise ArgumentError(f"write needs an array of {self._dtype} with shape {self._shape}")
        self._ky_memory.write_array(source, "the Buffer")

    def view(self, shape: int | Iterable[int], dtype: DTypeLike, offset: int = 0) -> Buffer:
        """A Buffer on the same memory, which it keeps alive. It starts `offset` bytes into this one."""
        lengths, item = checked_layout(shape, dtype)
        if isinstance(offset, bool) or not isinstance(offset, int | np.integer):
            raise ArgumentError(f"offset is {shown(offset)}, but must be a number of bytes")
        whole, start, size = self._ky_memory, int(offset), math.prod(lengths) * item.itemsize
        if not 0 <= start <= whole.size - size:
            raise ArgumentError(
                f"a view of {size} bytes at offset {start} does not lie within {whole.size} bytes"
            )
        if (whole.address + start) % item.alignment:
            raise ArgumentError(f"offset is {start}, but {item} must be aligned to {item.alignment} bytes")
        shared = None if whole.view is None else whole.view[start : start + size]
        return Buffer(
            replace(whole, address=whole.address + start, size=size, owner=whole, view=shared), lengths, item
        )

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Buffer can only be read as a copy")
        return np.asarray(self.numpy(), dtype)

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("a Buffer without dimensions has no length")
        return self._shape[0]

    def __repr__(self) -> str:
        return f"<Buffer of {self._dtype} {self._shape} on {self._ky_memory.session.settings.spec}>"


class Pointer(Handle):
    """An address that a kernel gave out, good for passing back to the same target."""

    __module__ = "kernyard"

    def __init__(self, memory: Memory, to: Type) -> None:
        super().__init__(memory, type_key(to))
        self._to = to

    @property
    def address(self) -> int:
        return self._ky_memory.address

    def read(self, shape: Any = (), dtype: DTypeLike | None = None) -> NDArray[Any]:
        """A copy of what it points to. As in C, nothing checks that so much is there."""
        if dtype is None and (dtype := dtype_of(self._to)) is None:
            raise ArgumentError(f"give a dtype to read through a pointer to {type_name(self._to)}")
        lengths, item = checked_layout(shape, dtype)
        size = math.prod(lengths) * item.itemsize
        require_room(size, self._ky_memory.session.backend.memory, "what is to be read")
        data = self._ky_memory.read(0, size, "the Pointer")
        return data.view(item).reshape(lengths)

    def write(self, array: NDArray[Any]) -> None:
        """Stores an array where it points. As in C, nothing checks that there is room."""
        source = as_array(array, "the array")
        if source is None:
            raise ArgumentError(f"write needs an array of {type_name(self._to)}")
        check_dtype(source.dtype, self._to, "the array")
        self._ky_memory.write_array(source, "the Pointer")

    def _identity(self) -> tuple[int, int]:
        return id(self._ky_memory.session.backend.address_space), self.address

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pointer) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        spec = self._ky_memory.session.settings.spec
        return f"<Pointer to {type_name(self._to)} at {self.address:#x} on {spec}>"
