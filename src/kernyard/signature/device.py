"""The types of those parameters that only the kernels of a device have."""

from __future__ import annotations

from dataclasses import replace

from kernyard.signature.model import (
    ArrayType,
    Field,
    PointerType,
    Scalar,
    ScalarKind,
    StructType,
    Type,
    Unsupported,
    Void,
)

# Scalars by the names that OpenCL C has for them.
SCALARS: dict[str, tuple[ScalarKind, int]] = {
    **{name: ("int", 1 << i) for i, name in enumerate(("char", "short", "int", "long"))},
    **{name: ("uint", 1 << i) for i, name in enumerate(("uchar", "ushort", "uint", "ulong"))},
    **{name: ("float", 2 << i) for i, name in enumerate(("half", "float", "double"))},
}

# These are told from the types of C by names that C cannot have. Captures store them.
LOCAL_SIZE = Scalar("uint", 8, members=(("__local", 0),))  # a pointer to local memory, passed as its bytes
LOCAL_OR_NULL = Scalar("uint", 8, members=(("__local or NULL", 0),))  # the two are set in the same way
IMAGE = Void("device image")  # what the parameter of an image points to
SAMPLER = StructType(
    "device sampler",
    size=12,
    alignment=4,
    fields=tuple(
        Field(name, Scalar("uint", 4), 4 * i) for i, name in enumerate(("normalized", "addressing", "filter"))
    ),
)
_UNTYPED = Scalar("uint", 1, members=(("untyped byte", 0),))


def untyped(size: int) -> Type:
    """A value of which only the bytes are known."""
    return _UNTYPED if size == 1 else ArrayType(_UNTYPED, size)


def padded(type_: Type) -> Type:
    """A vector of three takes the room of four."""
    is_three = isinstance(type_, ArrayType) and type_.length == 3 and type_.of != _UNTYPED
    return replace(type_, length=4) if is_three and isinstance(type_, ArrayType) else type_


def object_kind(type_: Type) -> str | None:
    """What it stands for, unless that is plain data."""
    if type_ in (LOCAL_SIZE, LOCAL_OR_NULL):
        return "local memory"
    if isinstance(type_, PointerType) and type_.to == IMAGE:
        return "an image"
    return "a sampler" if isinstance(type_, StructType) and type_.name == SAMPLER.name else None


def takes_as_seen(seen: Type, declared: Type) -> bool:
    """Whether a parameter takes an argument of which less is known than its type, just as it was set."""
    is_pointer = isinstance(declared, PointerType) and not object_kind(declared)
    if seen == LOCAL_OR_NULL:
        return is_pointer or declared == LOCAL_SIZE
    if seen == untyped(seen.size):
        has_size = isinstance(declared, Unsupported) or padded(declared).size == seen.size
        return has_size and not object_kind(declared)
    return isinstance(seen, ArrayType) and padded(declared) == seen
