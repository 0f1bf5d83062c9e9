"""A call's arguments from NAME=VALUE texts, and seeded random data for the arrays left out."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernyard.checking.array_files import SUFFIXES, read_array, split_reference
from kernyard.checking.numerals import parse_array, parse_number
from kernyard.errors import ArgumentError
from kernyard.runtime.arrays import as_array
from kernyard.runtime.marshal import read_reference
from kernyard.runtime.operands import measure
from kernyard.runtime.scalars import dtype_of, type_name
from kernyard.signature import extent as extents
from kernyard.signature.extent import Extent
from kernyard.signature.limits import excess_of
from kernyard.signature.model import (
    ArrayType,
    PointerType,
    Scalar,
    Signature,
    StructType,
    Type,
    flatten_array,
    has_overlap,
)
from kernyard.signature.rules import keywords_of

MAX_GENERATED_BYTES = 16 << 30  # of one array

_MOST_DICTS = 1 << 16
_GENERATED = re.compile(r"(random|zeros|ones)(?::(\d{1,15}(?:[x,]\d{1,15}){0,31}))?")
_RANDOM_LIMIT = 100  # of integers wider than a byte: sums of products stay far from overflow

Fill = Callable[[str, Scalar, NDArray[Any]], None]  # puts numbers of that type into the array of that path
# Makes an array from its kind, its path, the type of its elements, zeros of its form, and its seed.
_Make = Callable[[str, str, Type, NDArray[Any], Sequence[int]], NDArray[Any]]


@dataclass(frozen=True)
class Generated:
    """An array that `fill_arguments` makes. Without a shape it takes that of its extents."""

    kind: str  # random, zeros or ones
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class _Slot:
    """A parameter, or a member of a struct."""

    name: str
    type: Type
    extents: tuple[Extent | None, ...]
    out: bool = False

    @property
    def shape(self) -> tuple[Extent | None, ...]:
        if not isinstance(self.type, ArrayType):
            return self.extents
        first, *inner = flatten_array(self.type)[1]
        return (first, *inner) if first else (*(self.extents or [None]), *inner)  # a flexible member has none

    @property
    def item(self) -> Type | None:
        """The type of its elements, if it takes an array."""
        if isinstance(self.type, ArrayType):
            return flatten_array(self.type)[0]
        return self.type.to if isinstance(self.type, PointerType) else None

    @property
    def struct(self) -> StructType | None:
        """Its type, if it is one struct or points to one."""
        type_ = self.type.to if isinstance(self.type, PointerType) and not self.extents else self.type
        return type_ if isinstance(type_, StructType) else None


def _parameters(signature: Signature) -> list[_Slot]:
    pairs = signature.by_label.items()
    return [_Slot(label, p.type, p.extents, p.out) for label, p in pairs]


def _members(struct: StructType) -> list[_Slot]:
    return [_Slot(member.name, member.type, member.extents) for member in struct.fields]


@contextmanager
def _about(signature: Signature) -> Iterator[None]:
    try:
        yield
    except ArgumentError as error:
        raise ArgumentError(f"{signature.name}: {error}\n  {signature.text}") from None


def read_arguments(signature: Signature, given: Mapping[str, Any]) -> dict[str, Any]:
    """The values by label. Text is read as on the command line. `p.n` names a member of the struct `p`."""
    labels = dict(zip(keywords_of(signature), signature.labels, strict=True))
    renamed = {}
    for name, value in given.items():
        first, dot, rest = name.partition(".")
        renamed[labels.get(first, first) + dot + rest] = value
    with _about(signature):
        if signature.problem:
            raise ArgumentError(f"cannot be called: {signature.problem}")
        return _read_scope(_parameters(signature), renamed, "")


def merged(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, Any]:
    """Of two sets of values, of which each may have some members of a struct."""
    shared = [name for name in a if isinstance(a[name], Mapping) and isinstance(b.get(name), Mapping)]
    return {**a, **b, **{name: merged(a[name], b[name]) for name in shared}}


def _read_scope(slots: Sequence[_Slot], given: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    known = {slot.name: slot for slot in slots}
    values: dict[str, Any] = {}
    names = dict.fromkeys(key.partition(".")[0] for key in given)
    # Numbers go first: the extents that they give decide how a table is read.
    for name in sorted(names, key=lambda name: name in known and not isinstance(known[name].type, Scalar)):
        path, whole = prefix + name, given.get(name, {})
        if name not in known:
            kind = "member" if prefix else "parameter"
            raise ArgumentError(f"has no {kind} {path}; it has {', '.join(known) or 'none'}")
        inner = {key.partition(".")[2]: value for key, value in given.items() if key.startswith(name + ".")}
        if inner:
            if (struct := known[name].struct) is None or not isinstance(whole, Mapping):
                raise ArgumentError(f"{path}.{next(iter(inner))} is no member that can be set")
            values[name] = merged(whole, _read_scope(_members(struct), inner, path + "."))
        elif isinstance(whole, str):
            values[name] = _read_value(known[name], whole, path, values)
        else:
            values[name] = whole if (array := as_array(whole, path)) is None else array
    return values


def _read_value(slot: _Slot, text: str, path: str, values: Mapping[str, Any]) -> Any:
    type_, item = slot.type, slot.item
    if isinstance(type_, Scalar):
        return _read_scalar(type_, text, path)
    if isinstance(type_, PointerType) and text in ("NULL", "null", "None"):
        return None
    reference = split_reference(text)
    if isinstance(type_, PointerType) and type_.is_string and not slot.extents:
        return text
    if match := _GENERATED.fullmatch(text):
        return Generated(match[1], tuple(map(int, re.split("[x,]", match[2]))) if match[2] else None)
    if item is None or (slot.struct and not reference):
        raise ArgumentError(f"{path} is a {type_name(slot.struct or type_)}; set each {path}.MEMBER=VALUE")
    if isinstance(item, PointerType | Signature):
        raise ArgumentError(f"{path} is a {type_name(type_)}, which can only be NULL here; use Python")
    dtype = dtype_of(item)
    if reference:
        shape = [_length(extent, values, path) for extent in slot.shape]
        try:
            return read_array(*reference, dtype, slot.name, shape)
        except ArgumentError as error:
            raise ArgumentError(f"{path}: {error}") from None
    is_numeric = parse_number(re.split(r"[,;\s\]]", text.strip("[ "))[0]) is not None or not text.strip("[ ]")
    if isinstance(item, Scalar) and item.is_char and not is_numeric:
        return text if isinstance(type_, ArrayType) or getattr(type_, "const", False) else _c_string(text)
    if dtype is None or dtype.names:
        raise ArgumentError(f"{path} points to no number type; give a .npy or .bin file, or zeros:COUNT")
    if not is_numeric and "," not in text:
        raise ArgumentError(
            f"{path} is {text[:80]!r}, but must be a list such as 1,2,3, random:COUNT, zeros:COUNT, "
            f"or a file that ends in {', '.join(SUFFIXES)}"
        )
    return _read_list(text, dtype, path)


def _c_string(text: str) -> NDArray[Any]:
    return np.frombuffer(bytearray(text.encode(errors="surrogateescape") + b"\0"), np.uint8)


def _read_scalar(type_: Scalar, text: str, path: str) -> Any:
    number = parse_number(text)
    if number is None and (type_.members or (type_.is_char and len(text) == 1)):
        members = dict(type_.members)
        if type_.members and text not in members:
            raise ArgumentError(f"{path} is {text!r}, which is not one of {', '.join(members)}")
        return members[text] if type_.members else ord(text)
    dtype = dtype_of(type_)
    if dtype is None:  # wider than NumPy's integers
        return text if number is None else number
    value = parse_array([text], dtype, lambda _: path)[0]
    return int(value) if type_.is_integer else value


def _read_list(text: str, dtype: np.dtype[Any], path: str) -> NDArray[Any]:
    """`1,2,3`; or rows, as `1,2;3,4` or `[[1,2],[3,4]]`."""
    rows = [row.strip(" ,") for row in re.split(r";|\]\s*,?\s*\[", text.strip("[ ];"))]
    cells = [re.split(r"\s*,\s*|\s+", row) if row else [] for row in rows]
    if len({len(row) for row in cells}) > 1:
        raise ArgumentError(f"the rows of {path} differ in length")
    array = parse_array([cell for row in cells for cell in row], dtype, lambda i: f"item {i + 1} of {path}")
    return array.reshape(len(rows), -1) if len(rows) > 1 else array


def fill_arguments(
    signature: Signature, given: Mapping[str, Any], seed: int, make: _Make | None = None
) -> dict[str, Any]:
    """Arguments for every parameter, by label and in order. `given` is not changed.

    Integers are inferred as in a call. An array that is left out is random, or zero if it is
    KY_OUT. Its data depends only on the seed, its place, its shape and its kind of number.
    """
    with _about(signature):
        return _fill_scope(_parameters(signature), given, "", [seed], make or make_array)


def generated_bytes(signature: Signature, given: Mapping[str, Any]) -> int:
    """Of the arrays that `fill_arguments` would make, found without making any."""
    blanks: list[NDArray[Any]] = []

    def note(kind: str, path: str, item: Type, blank: NDArray[Any], seed: Sequence[int]) -> NDArray[Any]:
        blanks.append(blank)
        return blank

    fill_arguments(signature, given, 0, note)
    return sum(blank.nbytes for blank in blanks)


def files_in(texts: Iterable[object]) -> list[str]:
    """Those that the texts of arguments name."""
    return [found[0] for text in texts if isinstance(text, str) and (found := split_reference(text))]


def _fill_scope(
    slots: Sequence[_Slot],
    given: Mapping[str, Any],
    prefix: str,
    seed: Sequence[int],
    make: _Make,
    is_zero: bool = False,
) -> dict[str, Any]:
    if unknown := given.keys() - {slot.name for slot in slots}:
        raise ArgumentError(f"has no {'member' if prefix else 'parameter'} {prefix}{min(unknown)}")
    values = dict(given)
    _infer(slots, values, prefix)
    scalars = [slot.name for slot in slots if isinstance(slot.type, Scalar) and slot.name not in values]
    if scalars and not is_zero:
        names = [prefix + name for name in scalars]
        example = " ".join(f"{name}=..." for name in names)
        raise ArgumentError(f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} missing; add {example}")
    values.update(dict.fromkeys(scalars, 0))
    # What has no extents goes first, since extents may read it.
    for place, slot in sorted(enumerate(slots), key=lambda pair: bool(pair[1].extents)):
        value = values.get(slot.name, Generated("zeros" if slot.out or is_zero else "random"))
        path = prefix + slot.name
        if slot.struct and (isinstance(value, Mapping) or getattr(value, "shape", ()) is None):
            is_blank = slot.out or slot.struct.is_union or value == Generated("zeros")
            members = value if isinstance(value, Mapping) else {}
            if is_zero and isinstance(slot.type, PointerType) and slot.name not in values:
                values[slot.name] = None
            elif slot.struct.is_union or len(seed) > 8:
                values[slot.name] = dict(members)
            else:
                inner = _members(slot.struct)
                values[slot.name] = _fill_scope(inner, members, path + ".", [*seed, place], make, is_blank)
        elif isinstance(value, Generated):
            if is_zero and not slot.shape and value.shape is None:
                values[slot.name] = None
            else:
                item, blank = _outline(slot, value, values, path)
                made = make(value.kind, path, item, blank, [*seed, place])
                values[slot.name] = made if dtype_of(item) is not None else _as_dicts(made)
    return {slot.name: values[slot.name] for slot in slots}


def _infer(slots: Sequence[_Slot], values: dict[str, Any], prefix: str) -> None:
    """Adds the integers that the arrays show, and gives flat arrays the shape that is declared."""
    sources: dict[str, str] = {}
    pending = [slot for slot in slots if slot.shape and _shape_of(values.get(slot.name)) is not None]
    while ready := [slot for slot in pending if _fitted_shape(slot, values, prefix) is not None]:
        slot = max(ready, key=lambda each: len(each.shape))  # a flat extent is only a minimum
        shape = _fitted_shape(slot, values, prefix) or ()
        pending.remove(slot)
        value = values[slot.name]
        if len(slot.shape) > 1 or isinstance(slot.type, ArrayType):
            is_made = isinstance(value, Generated)
            values[slot.name] = Generated(value.kind, shape) if is_made else value.reshape(shape)
        for name, length in zip(slot.shape, shape, strict=False):
            if isinstance(name, str) and name not in values:
                values[name], sources[name] = length, slot.name
            elif isinstance(name, str) and name in sources and values[name] != length:
                raise ArgumentError(
                    f"{prefix}{slot.name} has shape {shape}, but {prefix}{name} = {values[name]} "
                    f"(from {prefix}{sources[name]}); make them agree"
                )


def _shape_of(value: object) -> tuple[int, ...] | None:
    if isinstance(value, str):
        return (len(value.encode(errors="surrogateescape")),)
    return value.shape if isinstance(value, np.ndarray | Generated) else None


def _fitted_shape(slot: _Slot, values: Mapping[str, Any], prefix: str) -> tuple[int, ...] | None:
    """The array's shape in the declared number of dimensions; None while that cannot be told."""
    value = values[slot.name]
    shape = _shape_of(value) or ()
    count = math.prod(shape)
    if isinstance(value, str) and isinstance(slot.type, ArrayType):
        return None
    if len(slot.shape) == 1:
        return (
            (value.nbytes,)
            if isinstance(value, np.ndarray) and not getattr(slot.item, "size", 1)
            else (count,)
        )
    if len(shape) != 1:
        return shape
    lengths = [_length(extent, values, prefix + slot.name) for extent in slot.shape]
    known = math.prod(length for length in lengths if length is not None)
    if lengths.count(None) > 1:
        return None
    fitted = tuple(count // max(known, 1) if length is None else length for length in lengths)
    if math.prod(fitted) != count:
        wanted = ", ".join("any" if length is None else str(length) for length in lengths)
        raise ArgumentError(
            f"{prefix}{slot.name} has {count} elements, which do not fill the shape ({wanted})"
        )
    return fitted


def _length(extent: Extent | None, values: Mapping[str, Any], path: str) -> int | None:
    if any(extents.root_of(reference) not in values for reference in extents.references(extent)):
        return None
    return measure([extent], lambda reference: read_reference(values, reference), path)[0]


def _outline(
    slot: _Slot, wanted: Generated, values: Mapping[str, Any], path: str
) -> tuple[Type, NDArray[Any]]:
    """The type of its elements, and zeros of its shape that take no memory."""
    item = slot.item
    dtype = None if item is None else _drawn_dtype(item) if item.size else np.dtype(np.uint8)
    is_string = isinstance(slot.type, PointerType) and slot.type.is_string and not slot.extents
    if item is None or dtype is None or is_string or isinstance(item, Signature):
        raise ArgumentError(f"{path} is missing, and a {type_name(slot.type)} cannot be made up")
    lengths = wanted.shape or [_length(extent, values, path) for extent in slot.shape]
    if None in lengths or not (lengths or (slot.out and item.size)):
        raise ArgumentError(
            f"{path} has no extent to size it by; add {path}=random:COUNT, {path}=zeros:COUNT, "
            "a list or a file"
        )
    shape = tuple(length or 0 for length in lengths)
    if math.prod(max(length, 1) for length in shape) * dtype.itemsize > MAX_GENERATED_BYTES:
        limit = MAX_GENERATED_BYTES >> 30
        raise ArgumentError(f"{path} would have the shape {shape}, over the limit of {limit} GiB")
    if item.size and dtype_of(item) is None and math.prod(shape) > _MOST_DICTS:
        raise ArgumentError(f"{path} would have over {_MOST_DICTS} structs with bit-fields, which are dicts")
    return item if item.size else Scalar("uint", 1), np.broadcast_to(np.zeros((), dtype), shape)


def _drawn_dtype(type_: Type) -> np.dtype[Any] | None:
    """Structs with bit-fields are drawn as records, with a whole number for each."""
    item, shape = flatten_array(type_)
    dtype = dtype_of(item)
    if (
        dtype is None
        and isinstance(item, StructType)
        and not (excess_of(item) or has_overlap(item) or item.flexible)
    ):
        members: Any = [(member.name, _drawn_dtype(member.type)) for member in item.fields]
        dtype = np.dtype(members) if all(each is not None for _, each in members) else None
    return np.dtype((dtype, shape)) if shape and dtype is not None else dtype


def _as_dicts(records: Any) -> Any:
    if not records.dtype.names:
        return records.item() if records.dtype.kind in "biu" and not records.ndim else records
    if records.ndim:
        return [_as_dicts(record) for record in records]
    return {name: _as_dicts(records[name]) for name in records.dtype.names}


def make_array(
    kind: str, path: str, item: Type, blank: NDArray[Any], seed: Sequence[int], fill: Fill | None = None
) -> NDArray[Any]:
    array = (np.ones if kind == "ones" else np.zeros)(blank.shape, blank.dtype)
    if kind == "random":
        _fill_numbers(path, item, array, fill or partial(random_numbers, np.random.default_rng(seed)))
    return array


def _fill_numbers(path: str, item: Type, array: NDArray[Any], fill: Fill) -> None:
    if isinstance(item, StructType):
        for member in item.fields:
            part = np.zeros_like(array[member.name], order="C")
            _fill_numbers(f"{path}.{member.name}", flatten_array(member.type)[0], part, fill)
            array[member.name] = part
    elif isinstance(item, Scalar):
        fill(path, item, array)
    else:
        raise ArgumentError(f"there are no random values of {type_name(item)}")


def limits_of(item: Scalar) -> tuple[int, int]:
    """Of the integers that are made up. The sign of char differs between targets."""
    return (0, 127) if item.is_char else item.limits


def random_numbers(generator: np.random.Generator, _: str, item: Scalar, array: NDArray[Any]) -> None:
    """Floats lie within 1 of zero and integers within 100; bytes take every value."""
    if item.members:
        array[...] = generator.choice([value for _, value in item.members], array.shape)
    elif item.is_integer:
        low, high = limits_of(item)
        if item.size > 1:
            low, high = max(low, -_RANDOM_LIMIT), min(high, _RANDOM_LIMIT)
        array[...] = generator.integers(low, high, array.shape, np.int16, endpoint=True)
    else:
        array[...] = generator.uniform(-1, 1, array.shape)
        if item.kind == "complex":
            array.imag = generator.uniform(-1, 1, array.shape)
