"""Signatures of entries that Apache TVM compiled, from the text in their own error messages.

That text reads `scale(A: Tensor([m, n * 2], float32), alpha: float32)`. The signature has the
same parameters, followed by an integer for each size, which a call infers from the arrays.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kernyard.signature import extent as extents
from kernyard.signature import rules
from kernyard.signature.extent import Extent
from kernyard.signature.model import (
    TAGGED_VALUE,
    Parameter,
    PointerType,
    Scalar,
    Signature,
    Type,
    Void,
)

PREFIX = "__tvm_ffi_"

_MAX_NAME_BYTES = 1024
_EXTENT = re.compile(r'[\w ()+*/%.,"-]{1,1000}')
_PARAMETER_LIST = re.compile(rb"\((?:[^\0(:]{1,256}: [ -\xff]*)?\)\0")
_TENSOR = re.compile(r"Tensor\(\[(.*)\], (\w+?)(?:x(\d{1,4}))?\)")
_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "/", ast.Mod: "%"}

_SIZE = Scalar("int", 8)
_DLPACK_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
FLOAT8_CODES = {
    f"float8_{name}": code
    for code, name in enumerate("e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu".split(), 7)
}
_ELEMENTS = {  # by TVM's name: the type, and how C spells it
    "bool": (Scalar("bool", 1), "bool"),
    "bfloat16": (Scalar("bfloat", 2), "__bf16"),
    "float16": (Scalar("float", 2), "_Float16"),
    "float32": (Scalar("float", 4), "float"),
    "float64": (Scalar("float", 8), "double"),
    **{f"int{8 * size}": (Scalar("int", size), f"int{8 * size}_t") for size in (1, 2, 4, 8)},
    **{f"uint{8 * size}": (Scalar("uint", size), f"uint{8 * size}_t") for size in (1, 2, 4, 8)},
    **dict.fromkeys(FLOAT8_CODES, (Scalar("uint", 1), "uint8_t")),
}


class Tensor(NamedTuple):
    """What an entry is told about an array, in DLPack's terms."""

    code: int
    bits: int
    lanes: int
    shape: tuple[Extent, ...]


@dataclass(frozen=True)
class Entry:
    """A signature, and how its parameters make up the arguments of the entry."""

    signature: Signature
    arguments: tuple[tuple[int, Tensor | None], ...] = ()  # a parameter's index; None unless an array


class Described(NamedTuple):
    """One of an entry's own arguments."""

    name: str  # TVM's, which need be neither an identifier nor unique
    dtype: str
    lanes: int = 1
    shape: list[str] | None = None
    access: str = "both"  # or "in" or "out", where a graph shows that
    is_exact: bool = False  # even one length is then no minimum


def dlpack_type(name: str) -> tuple[int, int] | None:
    """The code and the bits of one of TVM's dtypes that C has."""
    if name not in _ELEMENTS:
        return None
    element = _ELEMENTS[name][0]
    return FLOAT8_CODES.get(name, _DLPACK_CODES[element.kind]), 8 * element.size


def dtype_name(code: int, bits: int) -> str | None:
    return next((name for name in _ELEMENTS if dlpack_type(name) == (code, bits)), None)


def find_descriptions(constants: bytes, names: Collection[str]) -> dict[str, str]:
    """The text between the parentheses, for those of a binary's entries that have one."""
    encoded = {name.encode(errors="surrogateescape"): name for name in names}
    found: dict[str, str] = {}
    for match in _PARAMETER_LIST.finditer(constants):
        before = constants[max(match.start() - _MAX_NAME_BYTES, 0) : match.start()].rpartition(b"\0")[2]
        # Other constants may lie just before the text, so take the longest name that it ends in.
        if name := next((encoded[before[i:]] for i in range(len(before)) if before[i:] in encoded), None):
            found.setdefault(name, match[0][1:-2].decode(errors="replace"))
    return found


def read_description(description: str) -> list[Described]:
    return [_read_parameter(text) for text in _split(description)]


def entry_of(name: str, described: list[Described], pointer_size: int, has_result: bool) -> Entry:
    for item in described:
        if item.dtype not in _ELEMENTS and not (item.shape is None and "handle" in item.dtype):
            return Entry(rules.unbindable(name, f"{item.name} has TVM's type {item.dtype}, which C lacks"))
    scope = _Scope(described)
    parameters, spellings, arguments = [], [], []
    for index, (label, item, shape) in enumerate(zip(scope.labels, described, scope.shapes(), strict=True)):
        parameter, spelling, tensor = _convert(label, item, shape, pointer_size)
        parameters.append(parameter)
        spellings.append(spelling)
        arguments.append((index, tensor))
    parameters += [Parameter(size, _SIZE) for size in scope.sizes]
    spellings += [f"int64_t {size}" for size in scope.sizes]
    result: Type = TAGGED_VALUE if has_result else Void()
    text = f"{'TVMFFIAny' if has_result else 'void'} {name}({', '.join(spellings) or 'void'})"
    return Entry(rules.checked(Signature(name, result, tuple(parameters), text)), tuple(arguments))


def declared_entry(signature: Signature, described: Entry | None) -> Entry:
    """For a prototype from signatures=. An integer that an extent uses is a size, and is not
    passed, unless the entry's own description has an argument of that name."""
    if signature.problem:
        return Entry(signature)
    own = described.arguments if described else ()
    own_names = {described.signature.parameters[index].name for index, _ in own} if described else set()
    arguments: list[tuple[int, Tensor | None]] = []
    for index, parameter in enumerate(signature.parameters):
        tensor = _tensor_of(parameter)
        if tensor is None and (parameter.extents or not _is_passable(parameter.type)):
            problem = (
                f"TVM cannot take {signature.labels[index]}; declare an array of numbers with all its "
                "extents, an integer, a float, a double or a void *"
            )
            return Entry(rules.unbindable(signature.name, problem, signature.text))
        if parameter.name not in signature.sizes or parameter.name in own_names:
            arguments.append((index, tensor))
    if not isinstance(signature.result, Void) and not _is_passable(signature.result):
        problem = "TVM cannot return its result; declare an integer, a float, a double or void"
        return Entry(rules.unbindable(signature.name, problem, signature.text))
    return Entry(signature, tuple(arguments))


def _is_passable(type_: Type) -> bool:
    if isinstance(type_, Scalar):
        return (type_.is_integer and type_.size <= 8) or (type_.kind == "float" and type_.size in (4, 8))
    return isinstance(type_, PointerType) and isinstance(type_.to, Void)


def _tensor_of(parameter: Parameter) -> Tensor | None:
    """`KY_OUT float *x` is a tensor without dimensions."""
    to = parameter.type.to if isinstance(parameter.type, PointerType) else None
    if not isinstance(to, Scalar) or None in parameter.extents or not (parameter.extents or parameter.out):
        return None
    shape = tuple(extent for extent in parameter.extents if extent is not None)
    return Tensor(_DLPACK_CODES[to.kind], 8 * to.size, 1, shape)


def _split(text: str) -> list[str]:
    """At the commas that are outside all brackets."""
    pieces, depth, start = [], 0, 0
    for at, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            pieces.append(text[start:at].strip())
            start = at + 1
    return [*pieces, text[start:].strip()] if text else []


def _read_parameter(text: str) -> Described:
    name, _, type_ = text.partition(": ")
    if tensor := _TENSOR.fullmatch(type_):
        return Described(name, tensor[2], int(tensor[3] or 1), _split(tensor[1]))
    return Described(name, type_)


def _convert(
    label: str, item: Described, shape: tuple[Extent, ...], pointer_size: int
) -> tuple[Parameter, str, Tensor | None]:
    is_const, is_out = item.access == "in", item.access == "out"
    const = "const " * is_const
    if not (form := dlpack_type(item.dtype)):
        return Parameter(label, PointerType(Void(), is_const, pointer_size)), f"{const}void *{label}", None
    element, spelled = _ELEMENTS[item.dtype]
    if item.shape is None:
        if "float" in item.dtype and element.size < 4:  # the entry takes a double, and rounds it
            element, spelled = _ELEMENTS["float32"]
        return Parameter(label, element), f"{spelled} {label}", None
    in_c = (*shape, item.lanes) if item.lanes > 1 else shape or (1,) * (not is_out)
    declarator = label + "".join(f"[{extents.show(extent)}]" for extent in in_c) if in_c else f"*{label}"
    parameter = Parameter(
        label, PointerType(element, is_const, pointer_size), in_c, is_out, item.is_exact and len(in_c) == 1
    )
    return parameter, f"{'KY_OUT ' * is_out}{const}{spelled} {declarator}", Tensor(*form, item.lanes, shape)


class _Scope:
    """Gives parameters and sizes names that are unique, and turns shapes into extents."""

    def __init__(self, described: list[Described]) -> None:
        self._described = described
        self._taken: set[str] = set()
        self.labels = [self._unique(item.name) for item in described]
        self.sizes: list[str] = []
        self._integers = {  # by TVM's name
            item.name: label
            for item, label in zip(described, self.labels, strict=True)
            if item.shape is None and item.dtype.startswith(("int", "uint"))
        }

    def _unique(self, name: str) -> str:
        unique = stem = re.sub(r"^(?=\d|$)|\W", "_", name, flags=re.ASCII)
        number = 0
        while unique in self._taken:
            number += 1
            unique = f"{stem}_{number}"
        self._taken.add(unique)
        return unique

    def _new_size(self, name: str) -> str:
        self.sizes.append(self._unique(name))
        return self.sizes[-1]

    def _dimensions(self) -> Iterator[tuple[int, int, str]]:
        for index, item in enumerate(self._described):
            yield from ((index, axis, text) for axis, text in enumerate(item.shape or ()))

    def shapes(self) -> list[tuple[Extent, ...]]:
        for _, _, text in self._dimensions():
            if text.isidentifier() and text not in self._integers:
                self._integers[text] = self._new_size(text)
        shapes: list[tuple[Extent, ...]] = [()] * len(self._described)
        for index, axis, text in self._dimensions():
            if (extent := self._parse(text)) is None:  # then any length goes to the entry's own check
                extent = self._new_size(f"{self.labels[index]}_{axis}")
            shapes[index] += (extent,)
        return shapes

    def _parse(self, text: str) -> Extent | None:
        if not _EXTENT.fullmatch(text) or re.search(r"\b\d+[^\d\W]", text):  # Python would warn
            return None
        try:
            extent = self._extent_of(ast.parse(text, mode="eval").body)
        except (SyntaxError, ValueError, LookupError, RecursionError, MemoryError):
            return None
        return extent if extents.depth(extent) < extents.MAX_DEPTH else None

    def _extent_of(self, node: ast.expr) -> Extent:
        match node:
            case ast.Constant(value=int(value)) if value < 1 << 63:
                return int(value)
            case ast.Name():
                return self._integers[node.id]
            case ast.BinOp():
                return _OPERATORS[type(node.op)], self._extent_of(node.left), self._extent_of(node.right)
            case ast.Call(func=ast.Attribute(attr="min" | "max" as function), args=[left, right]):
                return function, self._extent_of(left), self._extent_of(right)
            case ast.Call(func=ast.Attribute(attr="Cast" | "int32" | "int64"), args=[*_, operand]):
                return self._extent_of(operand)
        raise LookupError(node)
