"""What follows from a signature: whether it can be called, and how large its arrays are."""

from __future__ import annotations

import keyword
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernyard.signature import extent as extents
from kernyard.signature.extent import Extent
from kernyard.signature.limits import excess_of
from kernyard.signature.model import (
    MAX_FRAME_BYTES,
    MAX_PARAMETERS,
    SLOT_BYTES,
    ArrayType,
    Parameter,
    PointerType,
    Scalar,
    Signature,
    StructType,
    Type,
    Unsupported,
    Void,
    alignment_of,
    bytes_touched,
    flatten_array,
)

READS, WRITES, STRING = 1, 2, 4  # as in native/core/abi.h
_LARGEST_CLASSIFIED = 16  # up to this size, x86-64 picks a struct's registers by its members
_STRIDE_NAME = r"(?i)^ld|_ld|lead|stride|pitch"
_OTHER_LANGUAGE = "its debug information is of"
FOREIGN_ORDER = "a struct of the other byte order; take it as bytes"
FOREIGN_LONG_DOUBLE = "a long double whose format NumPy lacks on this machine (use double)"


def has_dtype(size: int, digits: int) -> bool:
    """Whether NumPy has a target's long double, with so many bytes and binary digits."""
    own = np.finfo(np.longdouble)
    return size == 8 or (size, digits) == (own.dtype.itemsize, own.nmant + 1)


def of_another_language(name: str, language: str) -> Signature:
    return unbindable(name, f"{_OTHER_LANGUAGE} {language}; declare it in C with signatures=")


def is_of_another_language(signature: Signature) -> bool:
    return (signature.problem or "").startswith(_OTHER_LANGUAGE)


def unbindable(name: str, problem: str, text: str | None = None) -> Signature:
    return Signature(name, Unsupported(problem), (), text or f"{name}(?)", problem)


def checked(signature: Signature) -> Signature:
    """The signature, with `problem` set if it cannot be called."""
    problem = signature.problem or next(_problems(signature), None)
    return replace(signature, problem=problem) if problem else signature


def _problems(signature: Signature) -> Iterator[str]:
    if len(signature.parameters) > MAX_PARAMETERS:
        yield f"it has more than {MAX_PARAMETERS} parameters; pass some in a struct"
    for reason in _passing_problems(signature.result):
        yield f"its result is {reason}"
    for label, parameter in signature.by_label.items():
        if parameter.name not in (None, "", label):
            yield f"two of its parameters are named {parameter.name}"
        for reason in _passing_problems(parameter.type):
            yield f"{label} is {reason}"
        type_ = parameter.type
        if isinstance(type_, PointerType) and type_.to == Unsupported(FOREIGN_ORDER):
            yield f"{label} points to {FOREIGN_ORDER}"
        if parameter.out or parameter.extents:
            if not isinstance(type_, PointerType) or isinstance(type_.to, Signature):
                yield f"{label} has KY_OUT or an extent, but does not point to data"
            elif parameter.out and type_.const:
                yield f"{label} is both KY_OUT and const; drop one of them"
        for extent in parameter.extents:
            for reference in extents.references(extent):
                try:
                    locate(signature, reference)
                except LookupError as error:
                    yield f"the extent of {label} {error.args[0]}"
    for word in (word for passing in signature.passing for word in passing.words):
        if unknown := {*map(extents.root_of, extents.references(word))}.difference(signature.labels):
            yield f"the length of a span uses {min(unknown)}, which is no parameter"
    if signature.slots[-1] * SLOT_BYTES > MAX_FRAME_BYTES:
        yield f"its arguments take over {MAX_FRAME_BYTES} bytes; pass large structs by pointer"


def value_problems(type_: Type) -> Iterator[str]:
    """Why a value of this type cannot cross to a target."""
    if excess := excess_of(type_):
        yield f"a struct that is {excess}"
    else:
        yield from _unsupported_parts(type_)


def has_other_convention(signature: Signature) -> bool:
    return "calling convention" in (signature.problem or "")


def _unsupported_parts(type_: Type) -> Iterator[str]:
    item = flatten_array(type_)[0]
    if isinstance(item, Unsupported):
        yield item.reason
    for member in item.fields if isinstance(item, StructType) else ():
        yield from (f"a struct whose member {member.name} is {x}" for x in _unsupported_parts(member.type))


def _passing_problems(type_: Type) -> Iterator[str]:
    """Why it cannot be an argument or a result."""
    yield from value_problems(type_)
    if type_.size <= _LARGEST_CLASSIFIED and _has_odd_padding(type_):
        yield "an empty struct, or one with padding that its alignment does not explain; pass a pointer"


def _has_odd_padding(type_: Type) -> bool:
    """A thunk could only fill such padding with members, which would change the registers used."""
    struct = flatten_array(type_)[0]
    if not isinstance(struct, StructType):
        return False
    # Among integers, unnamed bit-fields explain any gap that leaves no register empty.
    are_integers = all(isinstance(m.type, Scalar) and m.type.is_integer for m in struct.fields)
    least = SLOT_BYTES if are_integers and any(m.is_bit_field for m in struct.fields) else 0
    end = 0
    for member in sorted((m.as_bytes for m in struct.fields), key=lambda member: member.offset):
        explained = min(member.offset & -member.offset or 1, struct.alignment)
        if member.offset - end >= max(explained, least) or _has_odd_padding(member.type):
            return True
        end = max(end, member.offset + member.type.size)
    return struct.size - end >= max(struct.alignment, least)


def locate(signature: Signature, reference: Extent, pointer_size: int | None = None) -> list[int]:
    """The code that pushes the integer which an extent refers to. Raises LookupError."""
    pointers, offset, type_ = _place(signature, reference)
    if not isinstance(type_, Scalar) or not type_.is_integer or type_.size > 8:
        raise LookupError(f"uses {extents.show(reference)}, which is not an integer")
    code, op = list[int](), extents.OP_FRAME
    for _, at, size in pointers:
        code, op = [*code, op, at, pointer_size or size], extents.OP_LOAD
    if not type_.bits:
        return [*code, op, offset, -type_.size if type_.kind == "int" else type_.size]
    if (count := bytes_touched(type_)) >= 8:
        raise LookupError(f"uses {extents.show(reference)}, which is too wide a bit-field")
    # Byte by byte, since a wider read could leave a packed struct.
    number: Extent = "0"
    for i in range(1, count):
        number = ("|", number, ("<<", str(i), 8 * i))
    sign = -type_.limits[0]
    number = ("-", ("^", ("&", (">>", number, type_.bits[0]), (1 << type_.bits[1]) - 1), sign), sign)
    return extents.compile_extent(number, lambda byte: [*code, op, offset + int(str(byte)), 1])


def pointers_followed(signature: Signature, reference: Extent) -> list[str]:
    """Those that lead to what an extent refers to, as C would spell them. Raises LookupError."""
    locate(signature, reference)
    return [extents.show(pointer) for pointer, _, _ in _place(signature, reference)[0]]


def _place(signature: Signature, reference: Extent) -> tuple[list[tuple[Extent, int, int]], int, Type]:
    """The pointers that lead to it, each with its offset and size; then its own offset and type."""
    if not isinstance(reference, tuple):
        for slot, parameter in zip(signature.slots, signature.parameters, strict=False):
            if parameter.name == reference:
                if parameter.out:
                    raise LookupError(f"uses {reference}, which is KY_OUT and has no value yet")
                return [], slot * SLOT_BYTES, parameter.type
        raise LookupError(f"uses {reference}, which is neither a parameter nor a constant")
    pointers, offset, type_ = _place(signature, reference[1])
    if isinstance(type_, PointerType):
        pointers, offset, type_ = [*pointers, (reference[1], offset, type_.size)], 0, type_.to
    if reference[0] == "*":
        return pointers, offset, type_
    for member in type_.fields if isinstance(type_, StructType) else ():
        if member.name == reference[2]:
            return pointers, offset + member.offset, member.type
    raise LookupError(f"uses {extents.show(reference)}, but there is no such member")


def _within(extent: Any, name: str) -> Any:
    """A member's extent names other members. This makes them those of a parameter."""
    if not isinstance(extent, tuple):
        return ("->", name, extent) if isinstance(extent, str) else extent
    if extent[0] == "->":
        return ("->", _within(extent[1], name), extent[2])
    return (extent[0], *(_within(operand, name) for operand in extent[1:]))


def member_scope(struct: StructType) -> tuple[Signature, list[tuple[Extent | None, ...]]]:
    """A function whose frame is the struct, and each member's extents as that function would have them."""
    scope = Signature("", Void(), (Parameter("self", struct),), "")
    return scope, [tuple(_within(extent, "self") for extent in member.extents) for member in struct.fields]


def extent_program(signature: Signature, extent: Extent, pointer_size: int | None = None) -> list[int]:
    """A program for native/core/extent.h that gives one extent. `pointer_size` replaces the declared one."""
    return [*extents.compile_extent(extent, lambda at: locate(signature, at, pointer_size)), extents.OP_END]


def use_program(signature: Signature, extent: Extent) -> list[int]:
    """As extent_program, for one of a Use."""

    def push(reference: Extent) -> list[int]:
        pointers, offset, type_ = _place(signature, reference)
        if not isinstance(type_, Scalar) or type_.is_integer:
            return locate(signature, reference)
        path, size = (
            [x for _, at, width in pointers for x in (at, width, extents.OP_LOAD)],
            alignment_of(type_),
        )
        parts = [("&", str(at), (1 << 8 * size - 1) - 1) for at in range(offset, offset + type_.size, size)]
        is_set = ("!=", ("|", *parts) if parts[1:] else parts[0], 0)  # any bit but the signs
        return extents.compile_extent(is_set, lambda at: [extents.OP_FRAME, *path, int(str(at)), -size])

    return [*extents.compile_extent(extent, push), extents.OP_END]


def size_program(signature: Signature, rule: PointerRule) -> list[int]:
    """A program for native/core/extent.h that gives the bytes behind a pointer."""
    struct = getattr(signature.parameters[rule.index].type, "to", None)
    last = struct.flexible if rule.tail and isinstance(struct, StructType) else None
    code = [
        extents.OP_CONSTANT,
        last.type.of.size if last and isinstance(last.type, ArrayType) else rule.item_size,
    ]
    for extent in rule.tail or rule.shape:
        code += [*extent_program(signature, extent)[:-1], extents.OP_SCALE]
    if last:
        code = extents.compile_extent(("max", ("+", "tail", last.offset), rule.item_size), lambda _: code)
    return [*code, extents.OP_END]


def keywords_of(signature: Signature) -> list[str | None]:
    """Each parameter's keyword: `in_` for `in`, and None if it has no name."""
    names = [parameter.name for parameter in signature.parameters]
    keywords = []
    for name in names:
        spelled = name
        while spelled and (keyword.iskeyword(spelled) or (spelled != name and spelled in names)):
            spelled += "_"
        keywords.append(spelled)
    return keywords


def may_be_omitted(signature: Signature, index: int) -> bool:
    parameter = signature.parameters[index]
    if parameter.out:
        return None not in parameter.extents
    return parameter.name is not None and any(parameter.name in p.extents for p in signature.parameters)


def lengths_of(signature: Signature) -> list[str]:
    """The parameters that stand for the lengths of spans and maps."""
    return [str(parameter.name) for parameter in signature.parameters if parameter.is_length]


def order_key(shape: Sequence[Extent | None], lengths: Container[object] = ()) -> frozenset[Extent] | None:
    """Flat arrays with the same key are taken to be walked in step. None if the extents state a layout.

    Spans are too, though each has one of the `lengths` to itself.
    """
    if len(shape) != 1 or (extent := shape[0]) is None or (extent not in lengths and _has_stride(extent)):
        return None
    return frozenset(each for each in extents.references(extent) if each not in lengths)


def _has_stride(extent: Extent) -> bool:
    """As in `lda * n`, or `(m - 1) * w + n`."""
    if not isinstance(extent, tuple) or extent[0] == "->":
        return bool(re.search(_STRIDE_NAME, extent[2] if isinstance(extent, tuple) else str(extent)))
    terms = extent[1:] if extent[0] == "+" else ()
    is_affine = all(next(extents.references(term), None) for term in terms) and any(
        isinstance(term, tuple) and term[0] == "*" and len(list(extents.references(term))) > 1
        for term in terms
    )
    return is_affine or any(map(_has_stride, extent[1:]))


def access_of(parameter: Parameter) -> int:
    """READS and WRITES, as the callee may use a pointer parameter."""
    if isinstance(parameter.type, PointerType) and parameter.type.const:
        return READS
    return WRITES if parameter.out else READS | WRITES


@dataclass(frozen=True, eq=False, repr=False)
class PointerRule:
    """A pointer parameter whose size follows from the call. As ky_pointer_rule in abi.h."""

    index: int
    flags: int
    shape: tuple[Extent, ...]  # empty for a single value, and for a string
    item_size: int
    tail: tuple[Extent, ...] = ()  # the extents of one struct's flexible member, if they can be read


def pointer_rules(signature: Signature) -> list[PointerRule]:
    """The pointers that have an extent, are strings, or point to one struct or KY_OUT value."""
    rules = []
    for index, parameter in enumerate(signature.parameters):
        type_ = parameter.type
        if not isinstance(type_, PointerType) or None in parameter.extents:
            continue
        shape = tuple(extent for extent in parameter.extents if extent is not None)
        if type_.is_string and not shape:
            rules.append(PointerRule(index, READS | STRING, (), 1))
        elif shape or isinstance(type_.to, StructType) or (parameter.out and type_.to.size):
            tail = () if shape else _tail_of(signature, parameter, type_.to)
            rules.append(PointerRule(index, access_of(parameter), shape, type_.to.size or 1, tail))
    return rules


def _tail_of(signature: Signature, parameter: Parameter, to: Type) -> tuple[Extent, ...]:
    last = to.flexible if isinstance(to, StructType) and parameter.name else None
    tail = tuple(_within(extent, parameter.name or "") for extent in (last.extents if last else ()))
    try:
        followed = {x for n in tail for r in extents.references(n) for x in pointers_followed(signature, r)}
    except LookupError:
        return ()
    return tail if followed <= {parameter.name} else ()


def callback_types(roots: Sequence[Type]) -> list[Signature]:
    """The function types that a caller could be asked to point to, reachable from `roots`."""
    found: dict[str, Signature] = {}
    seen: set[int] = set()
    pending = list(roots)
    while pending:
        type_ = flatten_array(pending.pop())[0]
        if isinstance(type_, StructType) and id(type_) not in seen:
            seen.add(id(type_))
            pending += [member.type for member in reversed(type_.fields)]
        elif isinstance(type_, PointerType) and not isinstance(type_.to, Signature):
            pending.append(type_.to)
        elif (
            isinstance(type_, PointerType)
            and isinstance(type_.to, Signature)
            and not checked(type_.to).problem
        ):
            found.setdefault(type_.to.text, type_.to)
    return list(found.values())
