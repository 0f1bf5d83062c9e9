"""Whether a replacement fits a kernel, and how it is then called. It looks only at Signatures."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from kernyard.errors import ArgumentError
from kernyard.runtime.marshal import read_reference
from kernyard.runtime.operands import measure
from kernyard.runtime.scalars import type_name
from kernyard.signature import extent as extents
from kernyard.signature.device import object_kind, takes_as_seen
from kernyard.signature.model import (
    TAGGED_VALUE,
    ArrayType,
    Parameter,
    PointerType,
    Scalar,
    Signature,
    StructType,
    Type,
    Unsupported,
    Void,
)
from kernyard.signature.rules import may_be_omitted

# Fitting


@dataclass(frozen=True)
class Size:
    """An integer that a replacement takes in addition, and that the original's arrays show."""

    value: Any  # an extent over the original's parameters; for an entry of TVM, a number

    def of(self, values: Mapping[str, Any]) -> int:
        return measure([self.value], lambda reference: read_reference(values, reference), "an array")[0] or 0


def require_match(original: Signature, replacement: Signature, converts: bool = True) -> None:
    """Parameters match by position and kind. Raises ArgumentError, with both prototypes.

    Unless it `converts`, numbers must also be of the same width. Hidden lengths may be left out.
    """
    count, needed = len(replacement.parameters), sum(not each.is_hidden for each in original.parameters)
    if count not in (needed, len(original.parameters)):
        problem = f"it has {count} parameters, but needs {needed}"
        raise _misfit(original, replacement, problem, f"{count} parameters, not {needed}")
    for number, (old, new) in enumerate(zip(original.parameters, replacement.parameters, strict=False)):
        if not _takes(old.type, new.type, converts):
            raise _differs(original, replacement, number, old.type)
        if old.is_length != new.is_length:
            raise _misfit(original, replacement, "only one of them takes a span or a map")
        _require_order(original, replacement, old, new)
    if not _takes(original.result, replacement.result, converts):
        has, needs = type_name(replacement.result), type_name(original.result)
        raise _misfit(original, replacement, f"it returns {has}, but must return {needs}")


def _require_order(original: Signature, replacement: Signature, old: Parameter, new: Parameter) -> None:
    if _are_transposed(old, new):
        problem = f"only one of them takes {new.name} column by column; see Eigen::RowMajor"
        raise _misfit(original, replacement, problem)


def _are_transposed(old: Parameter, new: Parameter) -> bool:
    return old.is_fortran != new.is_fortran and len(old.extents) == len(new.extents)


def pair_in_place(original: Signature, replacement: Signature) -> list[int | Size]:
    """As pair_parameters, for a replacement that gets the original's memory as it lies."""
    sources = _pair_declared(original, replacement)
    for new, source in zip(replacement.parameters, sources, strict=True):
        if isinstance(source, int):
            _require_order(original, replacement, original.parameters[source], new)
    return sources


def _pair_declared(original: Signature, replacement: Signature) -> list[int | Size]:
    if any(passing.size for passing in (*original.passing, *replacement.passing)):
        return _pair_views(original, replacement)
    require_match(original, replacement)
    return list(range(len(replacement.parameters)))


def _pair_views(original: Signature, replacement: Signature) -> list[int | Size]:
    """A span has its length with it, so either may lack the sizes that the other declares."""

    def declared(signature: Signature, other: Signature | None) -> list[int]:
        own = signature.sizes.difference(other.labels) if other else frozenset()
        return [
            i
            for i, each in enumerate(signature.parameters)
            if not (each.is_length or each.is_hidden or each.name in own)
        ]

    def only(signature: Signature, places: list[int]) -> Signature:
        parameters = (replace(signature.parameters[i], is_fortran=False) for i in places)
        return replace(signature, parameters=tuple(parameters))

    olds, news = declared(original, None), declared(replacement, None)
    if len(olds) != len(news):
        olds, news = declared(original, replacement), declared(replacement, original)
    if len(olds) != len(news):
        problem = "its parameters do not match; a size can stand for a span's length only if it is an extent"
        raise _misfit(original, replacement, problem)
    require_match(only(original, olds), only(replacement, news))
    sources: dict[int, int | Size] = dict(zip(news, olds, strict=True))
    shown: dict[object, dict[Any, None]] = {}  # for each extent of the replacement, what the arrays make it
    for new, old in zip(news, olds, strict=True):
        wanted, shape = replacement.parameters[new].extents, list[Any](original.parameters[old].extents)
        if shape and None not in shape and len(wanted) in (1, len(shape)):
            for name, length in zip(
                wanted, shape if len(wanted) > 1 else [extents.product(shape)], strict=True
            ):
                shown.setdefault(name, {})[length] = None
    for place, label in enumerate(replacement.labels):
        if place not in sources:
            if label not in shown:
                raise _misfit(original, replacement, f"{label} follows from no extent of the original")
            sources[place] = Size(reduce(lambda a, b: ("min", a, b), shown[label]))
    return [sources[place] for place in range(len(sources))]


def pair_parameters(
    original: Signature, replacement: Signature, is_same_code: bool = False
) -> list[int | Size]:
    """For each parameter of the replacement, the position of the original's argument. Raises ArgumentError.

    An entry of TVM is passed no sizes, so its replacement may have those in addition: all after the
    others, or anywhere.
    """
    count, everything = len(original.parameters), range(len(replacement.parameters))
    if not is_packed(original):
        if is_same_code and len(everything) == count:
            return list(range(count))
        return _pair_declared(original, replacement)
    others = [i for i in everything if not _is_size(replacement, i)]
    for places in (list(everything)[:count], others):
        pairs = list(zip(places, original.parameters, strict=False))
        if (
            len(places) == count
            and set(others) <= set(places)
            and all(is_pointer(replacement.parameters[i]) == is_pointer(old) for i, old in pairs)
        ):
            sizes = _sizes(original, replacement, dict(pairs))
            return [
                places.index(i) if i in places else Size(sizes[replacement.labels[i]]) for i in everything
            ]
    raise _misfit(original, replacement, "its parameters do not match")


def _is_size(signature: Signature, index: int) -> bool:
    """Whether a parameter is an integer that a call can infer from an array."""
    return not signature.parameters[index].out and may_be_omitted(signature, index)


def is_pointer(parameter: Parameter) -> bool:
    return isinstance(parameter.type, PointerType)


def is_packed(signature: Signature) -> bool:
    """Whether it was made from the arguments of one call of an entry of TVM, which describe themselves."""
    is_tagged = isinstance(signature.result, StructType) and signature.result.name == TAGGED_VALUE.name
    return is_tagged and all(isinstance(x, int) for each in signature.parameters for x in each.extents)


def _sizes(original: Signature, replacement: Signature, given: Mapping[int, Parameter]) -> dict[str, int]:
    """Checks each parameter against what it is given, and returns the others' values by name."""
    passed, sizes = {replacement.labels[i] for i in given}, dict[str, int]()
    shapes: dict[int, Any] = {}
    for i, old in given.items():
        new = replacement.parameters[i]
        is_real = isinstance(new.type, Scalar) and new.type.kind == "float"
        if not (is_real and isinstance(old.type, Scalar)) and not _takes(old.type, new.type, True):
            raise _differs(original, replacement, i, old.type)
        if new.extents and isinstance(old.type, PointerType) and old.type.to.size:
            shape: Any = old.extents
            shapes[i] = shape if len(new.extents) == len(shape) > 1 else (math.prod(shape),)
            for name, length in zip(new.extents, shapes[i], strict=False):
                if isinstance(name, str) and name not in passed and len(shapes[i]) == len(new.extents):
                    sizes.setdefault(name, length)
    for label in set(replacement.labels) - passed - sizes.keys():
        raise _misfit(original, replacement, f"{label} follows from no tensor's shape")
    for i, shape in shapes.items():
        declared, label = replacement.parameters[i].extents, replacement.labels[i]
        if None not in declared and all(x in sizes for each in declared for x in extents.references(each)):
            lengths: Any = tuple(measure(declared, lambda name: sizes[str(name)], label))
            if lengths != shape if len(shape) > 1 else math.prod(lengths) > shape[0]:
                problem = f"{label} has the shape {lengths}, but the tensor has {given[i].extents}"
                raise _misfit(original, replacement, problem)
    return sizes


def _misfit(original: Signature, replacement: Signature, problem: str, remark: str = "") -> ArgumentError:
    return ArgumentError(
        f"{replacement.name} cannot replace {original.name}: {problem}\n"
        f"  original:    {original.text}\n  replacement: {replacement.text}{remark and f'  // {remark}'}"
    )


def _differs(original: Signature, replacement: Signature, index: int, old: Type) -> ArgumentError:
    has, needs = (object_kind(x) or type_name(x) for x in (replacement.parameters[index].type, old))
    label, how = replacement.labels[index], f"is {has}, but must be {needs}"
    problem = f"its parameter {index + 1}, {label}, {'has other members' if has == needs else how}"
    return _misfit(original, replacement, problem, f"{label} differs")


def fits(original: Signature, replacement: Signature | None) -> bool:
    with suppress(ArgumentError):
        return replacement is not None and pair_parameters(original, replacement) is not None
    return False


def _takes(old: Type, new: Type, converts: bool) -> bool:
    if takes_as_seen(old, new):
        return True
    if object_kind(old) or object_kind(new):
        return object_kind(old) == object_kind(new)
    if converts and isinstance(old, Scalar) and isinstance(new, Scalar) and max(old.size, new.size) <= 8:
        are_reals = old.kind == new.kind == "float" and min(old.size, new.size) >= 4
        if are_reals or (old.is_integer and new.is_integer):
            return True
    return _is_alike(old, new, set())


def _is_alike(old: Type, new: Type, assumed: set[tuple[StructType, StructType]]) -> bool:
    """Whether memory of one type can be used as the other.

    Pointers of two sizes mean two machines, between which a struct goes member by member.
    """
    match old, new:
        case Scalar(), Scalar():
            is_text = (old.is_char or new.is_char) and old.is_integer and new.is_integer
            return (old.size, old.bits) == (new.size, new.bits) and (old.kind == new.kind or is_text)
        case PointerType(), PointerType():
            if isinstance(old.to, Signature) or isinstance(new.to, Signature):
                return type(old.to) is type(new.to)
            if old.size != new.size and isinstance(old.to, StructType) and isinstance(new.to, StructType):
                return len(old.to.fields) == len(new.to.fields)
            return not old.to.size or not new.to.size or _is_alike(old.to, new.to, assumed)
        case ArrayType(), ArrayType():
            return old.length == new.length and _is_alike(old.of, new.of, assumed)
        case StructType(), StructType():
            if (old, new) in assumed:
                return True
            assumed.add((old, new))
            return (old.size, len(old.fields)) == (new.size, len(new.fields)) and all(
                a.offset == b.offset and _is_alike(a.type, b.type, assumed)
                for a, b in zip(old.fields, new.fields, strict=True)
            )
        case Unsupported(), Unsupported():
            return old == new
    return isinstance(old, Void) and isinstance(new, Void)


# Calling


def as_original(
    own: Signature, original: Signature, sources: Sequence[int | Size], texts: Container[str]
) -> Signature:
    """How to call `own`: with the original's names and extents, and with all memory sent both ways.

    A replacement so has no say in what is compared, and a write through a const pointer shows.
    `texts` are the labels of the arguments that are strings. The original's sizes that it does not take
    come last, where only extents read them.
    """
    copies: dict[StructType, StructType] = {}
    unfilled: list[StructType] = []

    def unlock(type_: Type) -> Type:
        """Without `const`, but for strings. Structs are filled in last, as they may form cycles."""
        if isinstance(type_, PointerType) and not type_.is_string:
            return PointerType(unlock(type_.to), False, type_.size)
        if isinstance(type_, ArrayType):
            return replace(type_, of=unlock(type_.of))
        if isinstance(type_, StructType) and type_ not in copies:
            unfilled.append(copies.setdefault(type_, replace(type_)))
        return copies[type_] if isinstance(type_, StructType) else type_

    parameters = []
    for mine, source in zip(own.parameters, sources, strict=True):
        if isinstance(source, Size):
            parameters.append(Parameter(f"{mine.name}$" if own.passing else None, mine.type))
            continue
        theirs, type_ = original.parameters[source], mine.type
        if isinstance(type_, PointerType) and isinstance(theirs.type, PointerType):
            is_own = type_.size != theirs.type.size and type_.to.size and theirs.type.to.size
            to = unlock(type_.to if is_own else theirs.type.to)
            type_ = PointerType(to, original.labels[source] in texts, type_.size)
        elif isinstance(type_, StructType):
            type_ = unlock(theirs.type if theirs.type.size == type_.size else type_)
        is_fortran = theirs.is_fortran != _are_transposed(theirs, mine)
        parameters.append(Parameter(original.labels[source], type_, theirs.extents, is_fortran=is_fortran))
    names = {old: str(new.name) for old, new in zip(own.labels, parameters, strict=True)}
    passing = [
        replace(x, words=tuple(extents.substituted(word, names) for word in x.words)) for x in own.passing
    ]
    parameters += [
        Parameter(original.labels[i], original.parameters[i].type) for i in _left(original, sources)
    ]
    for struct in unfilled:  # which grows meanwhile
        struct.fields = tuple(replace(member, type=unlock(member.type)) for member in struct.fields)
    return replace(own, parameters=tuple(parameters), passing=tuple(passing))


def _left(original: Signature, sources: Sequence[int | Size]) -> list[int]:
    return [place for place in range(len(original.parameters)) if place not in sources]


def arguments_for(original: Signature, sources: Sequence[int | Size], values: Mapping[str, Any]) -> list[Any]:
    """Those of a kernel that is declared `as_original`."""
    places = [*sources, *_left(original, sources)]
    return [x.of(values) if isinstance(x, Size) else values[original.labels[x]] for x in places]
