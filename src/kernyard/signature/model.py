"""C types and signatures, with the sizes and offsets of the compiler that built the image."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

from kernyard.signature.extent import Extent, references

SLOT_BYTES = 8
MAX_PARAMETERS = 127  # what the C standard promises, and KY_MAX_PARAMETERS in abi.h
MAX_FRAME_BYTES = 1 << 16  # all by-value arguments of a call together
MAX_NESTING = 64  # of struct members, and of the dicts and lists in an argument
ENDLESS = 1 << 40  # more elements than any array has

ScalarKind: TypeAlias = Literal["bool", "int", "uint", "float", "bfloat", "complex"]


@dataclass(frozen=True)
class Void:
    """`void`; also what a pointer points to when the members cannot be known."""

    name: str = "void"
    size = 0


@dataclass(frozen=True)
class Scalar:
    """A number, an enum or a bool."""

    kind: ScalarKind
    size: int
    is_char: bool = False  # plain `char`: it takes text, and bytes of either sign
    members: tuple[tuple[str, int], ...] = ()  # of an enum
    bits: tuple[int, int] | None = None  # of a bit-field: its first bit within its first byte, and its width

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint", "bool")

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        bits = 1 if self.kind == "bool" else self.bits[1] if self.bits else 8 * self.size
        return (-(1 << bits - 1), (1 << bits - 1) - 1) if self.kind == "int" else (0, (1 << bits) - 1)


@dataclass(frozen=True)
class PointerType:
    """A pointer to an array points to that array's first item."""

    to: Type
    const: bool  # of what it points to
    size: int

    @property
    def is_string(self) -> bool:
        return self.const and isinstance(self.to, Scalar) and self.to.is_char


@dataclass(frozen=True)
class ArrayType:
    """An array that lies within a struct or a variable."""

    of: Type
    length: int

    @property
    def size(self) -> int:
        return self.of.size * self.length


@dataclass(frozen=True)
class Field:
    """A member of a struct. Those of an anonymous member count as the struct's own."""

    name: str
    type: Type
    offset: int
    extents: tuple[Extent | None, ...] = ()  # from KY_SIZE, over the other fields

    @property
    def is_bit_field(self) -> bool:
        return isinstance(self.type, Scalar) and self.type.bits is not None

    @property
    def as_bytes(self) -> Field:
        """For those who care only where it lies: a bit-field becomes the bytes that it touches."""
        covered = ArrayType(Scalar("uint", 1), bytes_touched(self.type))
        return Field(self.name, covered, self.offset) if self.is_bit_field else self


@dataclass(eq=False)
class StructType:
    """A struct or union. Compared by identity and filled in late, as it may point to itself."""

    name: str
    size: int
    alignment: int
    is_union: bool = False
    fields: tuple[Field, ...] = field(default=(), repr=False)
    member_alignment: int = 1  # the largest; Arm places an argument by this, not by `alignment`

    @property
    def flexible(self) -> Field | None:
        """Its last member, if that is an array without a length."""
        last = self.fields[-1] if self.fields and not self.is_union else None
        return last if last and isinstance(last.type, ArrayType) and not last.type.length else None


@dataclass(frozen=True)
class Unsupported:
    """A type whose values cannot be passed. A pointer to it works like `void *`."""

    reason: str
    size = 0


class Lines(NamedTuple):
    """Some elements of a flat array, such as a strided vector, a padded matrix, a triangle or a band.

    They are those at `start + j * step + i` with `0 <= j < count`, `0 <= i < length` and
    `j - before < i < j + after`; and none if any of these numbers is negative.
    """

    start: Extent
    count: Extent  # type: ignore[assignment]
    step: Extent
    length: Extent
    before: Extent = ENDLESS
    after: Extent = ENDLESS


class Use(NamedTuple):
    """What a kernel does within a flat array. In these extents, a float counts as 1 unless it is zero."""

    touched: Lines  # the other elements are gaps, which may be someone else's
    read: Lines
    kept: Lines  # hold results; worked out after the call, so it may depend on an output
    is_size: bool = False  # what is kept is the size of a workspace, for which any from 1 is right


@dataclass(frozen=True)
class Parameter:
    """`type` is as the callee sees it: `float a[m][k]` points to float and has two extents."""

    name: str | None
    type: Type
    extents: tuple[Extent | None, ...] = ()  # only the first can be None: `a[][3]`
    out: bool = False  # KY_OUT
    exact: bool = False  # its one extent is the length of a vector, and not just the least
    is_reference: bool = False  # of C++, to a class: it is never NULL
    is_fortran: bool = False  # its matrix lies column by column
    is_length: bool = False  # of a span or a map. C++ does not declare it; it comes last, and only by keyword
    is_hidden: bool = False  # a letter's length, which Fortran passes last; 1, whatever C leaves there
    use: Use | None = None  # if it is not all of the array that is read and written


@dataclass(frozen=True)
class Passing:
    """How a function of C++ takes an argument that the frame holds as C would have it."""

    by_address: bool = False
    # Of the span or map that is made around a pointer: its bytes, and its first words. None is the pointer.
    size: int = 0
    words: tuple[Extent | None, ...] = ()


AS_IT_IS = Passing()


@dataclass(frozen=True)
class Signature:
    """A function's type. Pointers to functions point to one whose name is empty."""

    name: str
    result: Type
    parameters: tuple[Parameter, ...]
    text: str  # the prototype, for people
    problem: str | None = None  # why it cannot be called, if it cannot
    passing: tuple[Passing, ...] = ()  # of the result and of each declared parameter; empty if all is as in C
    size = 0

    @cached_property
    def slots(self) -> tuple[int, ...]:
        """Each parameter's first slot in the frame, and lastly the frame's length."""
        starts = [slots_for(self.result)]
        for parameter in self.parameters:
            starts.append(starts[-1] + slots_for(parameter.type))
        return tuple(starts)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """A name of its own for each parameter, also for those that the prototype leaves unnamed."""
        names, labels = {each.name for each in self.parameters}, dict[str, None]()
        for i, each in enumerate(self.parameters):
            label = each.name or f"arg{i}"
            while label in labels or (label != each.name and label in names):
                label += "_"
            labels[label] = None
        return tuple(labels)

    @cached_property
    def by_label(self) -> dict[str, Parameter]:
        return dict(zip(self.labels, self.parameters, strict=True))

    @cached_property
    def sizes(self) -> frozenset[Extent]:
        """What the extents of its parameters read."""
        return frozenset(x for each in self.parameters for extent in each.extents for x in references(extent))

    @cached_property
    def uses(self) -> dict[str, Use]:
        """By label, of the parameters that declare one."""
        return {label: each.use for label, each in self.by_label.items() if each.use}


Type: TypeAlias = Void | Scalar | PointerType | ArrayType | StructType | Signature | Unsupported


# The result of an entry compiled by TVM, whose type only the call shows. It reads as the member
# that `type` selects: 0 is None, 1 an integer, 2 a bool and 3 a float.
TAGGED_VALUE = StructType(
    "tagged value",  # no struct of C can have this name
    size=16,
    alignment=8,
    fields=(
        Field("type", Scalar("int", 4), 0),
        Field("integer", Scalar("int", 8), 8),
        Field("real", Scalar("float", 8), 8),
    ),
)


# A result that fills one vector register, and that no Scalar can hold. It reads as a struct of one array.
WHOLE_REGISTER = "whole register"  # no struct of C can have this name
_RAW_FLOATS = {"_Float128": 16, "__float128": 16, "_Decimal32": 4, "_Decimal64": 8, "_Decimal128": 16}


def _whole_register(member: str, item: Type, size: int) -> StructType:
    fields = (Field(member, ArrayType(item, size // item.size), 0),)
    return StructType(WHOLE_REGISTER, size, size, fields=fields, member_alignment=size)


def vector_result(item: Type, size: int) -> StructType | None:
    """Where a wider one goes depends on the flags of the function's build."""
    is_plain = isinstance(item, Scalar) and item.size < size and item.kind in ("int", "uint", "float")
    return _whole_register("lanes", item, size) if is_plain and size in (8, 16) else None


def raw_result(type_: Unsupported) -> StructType | None:
    """Of a float that NumPy lacks."""
    size = _RAW_FLOATS.get(type_.reason.removeprefix("of the type "))
    return _whole_register("bytes", Scalar("uint", 1), size) if size else None


class Variable(NamedTuple):
    """A global variable."""

    name: str
    type: Type
    const: bool


def slots_for(type_: Type) -> int:
    return -(-type_.size // SLOT_BYTES)


def alignment_of(type_: Type) -> int:
    match type_:
        case StructType():
            return type_.alignment
        case ArrayType():
            return alignment_of(type_.of)
        case Scalar(kind="complex"):
            return type_.size // 2
    return max(type_.size, 1)


def flatten_array(type_: Type) -> tuple[Type, tuple[int, ...]]:
    """Splits `float[2][3]` into float and (2, 3)."""
    shape = []
    while isinstance(type_, ArrayType):
        shape.append(type_.length)
        type_ = type_.of
    return type_, tuple(shape)


def bits_of(type_: Type, offset: int = 0) -> range:
    """Those that a value at that offset takes."""
    first, count = type_.bits if isinstance(type_, Scalar) and type_.bits else (0, 8 * type_.size)
    return range(8 * offset + first, 8 * offset + first + count)


def bytes_touched(type_: Type) -> int:
    """Its size, unless it is a bit-field."""
    return -(-bits_of(type_).stop // 8)


def bit_field(name: str, type_: Type, position: int, width: int) -> Field:
    """`position` counts bits from the start of the struct."""
    if (
        not isinstance(type_, Scalar)
        or not type_.is_integer
        or not 0 < width <= 8 * type_.size
        or position < 0
    ):
        return Field(name, Unsupported("a bit-field whose layout is not known"), 0)
    return Field(name, replace(type_, is_char=False, bits=(position % 8, width)), position // 8)


def with_room(struct: StructType, shape: Sequence[int]) -> StructType:
    """The struct as it is when its flexible member has that shape."""
    if (last := struct.flexible) is None or not isinstance(last.type, ArrayType):
        return struct
    array = last.type.of
    for length in reversed(shape):
        array = ArrayType(array, length)
    size = max(struct.size, last.offset + array.size)
    return replace(struct, size=size, fields=(*struct.fields[:-1], replace(last, type=array)))


def has_overlap(struct: StructType) -> bool:
    """Whether it is, or directly contains, a union."""
    taken = sorted((bits_of(m.type, m.offset) for m in struct.fields if m.type.size), key=lambda r: r.start)
    return any(later.start < earlier.stop for earlier, later in pairwise(taken))


def pointers_in(type_: Type, offset: int = 0, path: str = "") -> Iterator[tuple[int, str, PointerType]]:
    """The offset, path and type of each pointer that lies within a value of this type."""
    match type_:
        case PointerType():
            yield offset, path, type_
        case ArrayType() if next(pointers_in(type_.of), None):
            for i in range(type_.length):
                yield from pointers_in(type_.of, offset + i * type_.of.size, f"{path}[{i}]")
        case StructType():
            for member in type_.fields:
                yield from pointers_in(member.type, offset + member.offset, f"{path}.{member.name}")
