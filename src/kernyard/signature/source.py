"""Reads Signatures from preprocessed source.

Only the compiler knows the layout of a struct or the value of a constant. So types are built
twice where any of those turn up: once to collect the questions, and once with the answers.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pycparser import c_ast, c_generator

from kernyard.signature import rules
from kernyard.signature.answers import BIT_QUESTION, Answers
from kernyard.signature.declared import Declarations
from kernyard.signature.expression import UnreadableError, read_extent
from kernyard.signature.extent import Extent
from kernyard.signature.index import Index, is_vector
from kernyard.signature.model import (
    MAX_NESTING,
    ArrayType,
    Field,
    Parameter,
    PointerType,
    Scalar,
    Signature,
    StructType,
    Type,
    Unsupported,
    Variable,
    Void,
    alignment_of,
    bit_field,
    flatten_array,
    raw_result,
    vector_result,
)
from kernyard.signature.scanner import Chunk, Scan

_MODEL = re.compile(r"__ky_model__\s*\(([\d\s,]+)\)")  # from native/include/ky_model.h
_FIXED: dict[str, Type] = {
    "bool": Scalar("bool", 1),
    "_Bool": Scalar("bool", 1),
    "_Float16": Scalar("float", 2),
    "__fp16": Scalar("float", 2),
    "__bf16": Scalar("bfloat", 2),
    "_Float32": Scalar("float", 4),
    "_Float64": Scalar("float", 8),
    "_Float32x": Scalar("float", 8),
    "__int128_t": Scalar("int", 16),
    "__uint128_t": Scalar("uint", 16),
    "wchar_t": Scalar("int", 4),
    "char8_t": Scalar("uint", 1),
    "char16_t": Scalar("uint", 2),
    "char32_t": Scalar("uint", 4),
    "void": Void(),
    "__builtin_va_list": Unsupported("a va_list"),
}


@dataclass(frozen=True)
class Wanted:
    functions: Collection[str]
    variables: Mapping[str, int]  # with their sizes in bytes, for `float table[] = {...}`
    statics: Collection[str] = ()  # among the functions


def read_source(scan: Scan, index: Index, wanted: Wanted, answers: Answers) -> Declarations:
    declarations = _Builder(index, _sizes(scan), answers.get_or_note).read(wanted)
    return _Builder(index, _sizes(scan), answers.get).read(wanted) if answers.fetch() else declarations


def ask_ahead(scan: Scan, index: Index, answers: Answers) -> None:
    """Gets the answers that the user's functions need, so that reading them takes one pass."""
    names = {name for name, _ in index.functions(None)}
    _Builder(index, _sizes(scan), answers.get_or_note).read(Wanted(names, {}))
    answers.fetch()


def _sizes(scan: Scan) -> list[int]:
    model = _MODEL.search(scan.text)
    return [int(size) for size in model[1].split(",")] if model else [8, 8, 16, 1, 64]


def annotation_count(signature: Signature) -> int:
    """Of two declarations of one function, the one that says more is used."""
    if signature.problem:
        return -1
    return sum(4 * (len(p.extents) + p.out) + bool(p.name) for p in signature.parameters)


def _types_of(signature: Signature) -> list[Type]:
    return [signature.result, *(parameter.type for parameter in signature.parameters)]


def c_text(node: Any) -> str:
    text = c_generator.CGenerator(reduce_parentheses=True).visit(node)
    text = re.sub(r"_Alignas\((KY_SIZE\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))\)", r"\1", text)
    return " ".join(text.replace("_Bool", "bool").split()).replace("volatile", "KY_OUT")


def _definitions(node: Any) -> Iterator[Any]:
    if getattr(node, "decls", None) is not None or getattr(node, "values", None) is not None:
        yield node
    for _, child in node.children():
        yield from _definitions(child)


class _Builder:
    """Builds types from parse trees.

    `place` is always a C expression for an object of the type in hand: the only way to ask
    the compiler about a struct that has no name.
    """

    def __init__(self, index: Index, sizes: list[int], ask: Callable[[str], int | None]) -> None:
        self._index = index
        self._pointer_size, self._long_size, self._long_double_size, self._char_is_signed, digits = sizes
        self._has_long_double = rules.has_dtype(self._long_double_size, digits)
        self._ask = ask
        self._typedefs: dict[str, tuple[Type, bool]] = {}
        self._tagged: dict[int, Type] = {}
        self._unfilled: list[tuple[StructType, Any, str]] = []
        self._is_cxx = False

    def read(self, wanted: Wanted) -> Declarations:
        found = Declarations()
        functions = list(self._functions(wanted.functions, wanted.statics))
        for node, chunk in self._index.variables(wanted.variables) if wanted.variables else ():
            self._is_cxx = chunk.is_cxx
            with suppress(UnreadableError):
                found.variables[node.name] = self._variable(node, wanted.variables[node.name])
        names = [name for name, chunk in self._index.typedefs.items() if self._index.is_users(name, chunk)]
        for name in names:
            self._typedef(name)
        tags = {
            tag: self._tag(keyword, tag)
            for tag, (keyword, chunk) in self._index.tags.items()
            if keyword != "enum" and self._index.is_users(tag, chunk)
        }
        while self._unfilled:  # after all else, so that long chains of pointers need no recursion
            self._fill(*self._unfilled.pop())
        named = {**tags, **{name: type_ for name, (type_, _) in self._typedefs.items()}}
        found.structs = {name: t for name, t in named.items() if isinstance(t, StructType)}
        for signature in map(rules.checked, functions):
            best = found.functions.get(signature.name)
            if best is None or annotation_count(signature) >= annotation_count(best):
                found.functions[signature.name] = signature
        return found

    def _functions(self, symbols: Collection[str], statics: Collection[str]) -> Iterator[Signature]:
        """Every declaration of these functions, under the name of its symbol."""
        labels = self._index.labels
        names = {*symbols, *(name for name, label in labels.items() if label in symbols)}
        with_c_linkage: dict[str, Signature] = {}
        for name, chunk in self._index.functions(names, statics):
            if (signature := self._function(name, chunk)) is None:
                continue
            if chunk.has_c_linkage:
                with_c_linkage[name] = signature
            elif _types_of(with_c_linkage.get(name, signature)) != _types_of(signature):
                continue  # an overload, not the definition of what a header declared extern "C"
            yield replace(signature, name=labels[name]) if name in labels else signature

    def _function(self, name: str, chunk: Chunk) -> Signature | None:
        self._is_cxx = chunk.is_cxx
        try:
            for node in self._index.parse(chunk):
                if node.name == name and isinstance(node.type, c_ast.FuncDecl):
                    if (text := self._index.prototypes.get(id(node))) is None:
                        text = self._index.prototypes[id(node)] = c_text(node)
                    return replace(self._signature(node.type, text), name=name)
        except (UnreadableError, RecursionError) as error:
            reason = error if isinstance(error, UnreadableError) else "it is nested too deeply"
            problem = f"{reason}; describe it with signatures="
            text = chunk.raw.replace("__ky_out__", "KY_OUT").replace("__ky_size__", "KY_SIZE")
            return rules.unbindable(name, problem, " ".join(text.split()))
        return None

    def _variable(self, node: Any, size: int) -> Variable:
        declarator = node.type
        if isinstance(declarator, c_ast.ArrayDecl):
            item, const = self._type(declarator.type, f"{node.name}[0]")
            return Variable(node.name, ArrayType(item, size // max(item.size, 1)), const)
        type_, const = self._type(declarator, node.name)
        if 0 < size < type_.size:
            type_ = Unsupported(f"declared with {type_.size} bytes, but defined with {size}")
        return Variable(node.name, type_, const)

    def _signature(self, node: Any, text: str) -> Signature:
        declared = node.args.params if node.args else []
        names = {getattr(parameter, "name", None) or "" for parameter in declared}
        parameters, problem = [], None
        for parameter in declared:
            if isinstance(parameter, c_ast.EllipsisParam):
                problem = "it is variadic; wrap it in a function with fixed parameters"
            elif isinstance(parameter, c_ast.ID):
                raise UnreadableError(f"the type of {parameter.name} is not declared")
            elif not isinstance((read := self._parameter(parameter, names)).type, Void):
                parameters.append(read)
            elif len(declared) > 1 or read.name:
                raise UnreadableError(f"the type of {read.name or 'a parameter'} is incomplete")
        return Signature("", self._result(node.type), tuple(parameters), text, problem)

    def _result(self, node: Any) -> Type:
        if not isinstance(type_ := self._type(node, None)[0], Unsupported):
            return type_
        if not (vector := re.match(r"a vector \((\w+)\)", type_.reason)):
            return raw_result(type_) or type_
        lane = f"(__typeof__((*({vector[1]} *)0)[0]))"
        questions = f"sizeof({vector[1]})", f"sizeof{lane}", f"({lane}1 / 2 * 2 == 1)", f"({lane}-1 < 0)"
        size, lane_size, is_float, is_signed = map(self._ask, questions)
        item = Scalar("float" if is_float else "int" if is_signed else "uint", lane_size or 0)
        return (vector_result(item, size) if size and lane_size else None) or type_

    def _parameter(self, node: Any, names: set[str]) -> Parameter:
        declarator, extents = node.type, list[Extent | None]()
        out = "volatile" in node.quals
        is_pointer = isinstance(declarator, c_ast.PtrDecl)
        if is_pointer:
            out |= "volatile" in declarator.quals
            declarator = declarator.type
            extents.append(None)
        while isinstance(declarator, c_ast.ArrayDecl):
            size = declarator.dim
            is_open = size is None or getattr(size, "name", None) == "*"
            extents.append(None if is_open else read_extent(size, names, self._constant))
            declarator = declarator.type
        type_, const = self._type(declarator, None)
        type_, inner = flatten_array(type_)
        extents += inner
        if extents or isinstance(type_, Signature):
            type_ = PointerType(type_, const, self._pointer_size)
        if sized := self._ky_size(node, names):
            extents[:1] = sized
        if None in extents[1:]:
            raise UnreadableError(f"an inner extent of {node.name} is missing")
        return Parameter(node.name, type_, () if extents == [None] else tuple(extents), out)

    def _ky_size(self, node: Any, names: set[str]) -> list[Extent | None]:
        lists = [getattr(mark.alignment, "args", None) for mark in getattr(node, "align", None) or ()]
        if None in lists:
            raise UnreadableError("a KY_SIZE has no extent in it")
        return [read_extent(size, names, self._constant) for sizes in lists for size in sizes or ()]

    def _constant(self, node: Any) -> int | None:
        return self._ask(c_text(node))

    def _must_ask(self, question: str) -> int:
        if (answer := self._ask(question)) is None:
            raise UnreadableError("a type whose layout the compiler would not tell")
        return answer

    def _type(self, node: Any, place: str | None) -> tuple[Type, bool]:
        """A declarator's type, and whether it is const."""
        match node:
            case c_ast.PtrDecl():
                to, const = self._type(node.type, place and f"(*{place})")
                pointer = PointerType(flatten_array(to)[0], const, self._pointer_size)
                return pointer, "const" in node.quals
            case c_ast.ArrayDecl():
                item, const = self._type(node.type, place and f"{place}[0]")
                length = 0 if node.dim is None else read_extent(node.dim, (), self._constant)
                if not isinstance(length, int):
                    raise UnreadableError("an array whose length is not a constant")
                return ArrayType(item, length), const
            case c_ast.FuncDecl():
                return self._signature(node, _unnamed(node)), False
        const = "const" in node.quals
        if not isinstance(node.type, c_ast.IdentifierType):
            return self._specifier(node.type, place), const
        type_, was_const = self._named(node.type.names)
        return type_, const or was_const

    def _named(self, words: list[str]) -> tuple[Type, bool]:
        name = words[0]
        if len(words) == 1:
            if name in self._index.typedefs and name not in _FIXED:
                return self._typedef(name)
            if name in self._index.cxx_tags:
                return self._tag(self._index.cxx_tags[name], name), False
            if name in _FIXED:
                return _FIXED[name], False
        if "float" in words or "double" in words:
            if "long" in words and not self._has_long_double:
                raise UnreadableError(rules.FOREIGN_LONG_DOUBLE)
            size = 4 if "float" in words else self._long_double_size if "long" in words else 8
            return (Scalar("complex", 2 * size) if "_Complex" in words else Scalar("float", size)), False
        if words == ["char"]:
            return Scalar("int" if self._char_is_signed else "uint", 1, is_char=True), False
        if not set(words) <= {"signed", "unsigned", "char", "short", "int", "long", "__int128"}:
            return Unsupported(f"of the type {' '.join(words)}"), False
        sizes = {"char": 1, "short": 2, "__int128": 16}
        sizes["long"] = 8 if words.count("long") > 1 else self._long_size
        size = next((sizes[word] for word in words if word in sizes), 4)
        return Scalar("uint" if "unsigned" in words else "int", size), False

    def _typedef(self, name: str) -> tuple[Type, bool]:
        if name not in self._typedefs:
            chunk = self._index.typedefs[name]
            self._is_cxx = chunk.is_cxx
            self._typedefs[name] = (Unsupported(f"a {name}, which is not plain C"), False)
            if is_vector(chunk) and "{" not in chunk.raw:
                self._typedefs[name] = (Unsupported(f"a vector ({name}); pass a pointer"), False)
                return self._typedefs[name]
            with suppress(UnreadableError):
                nodes = _typedefs_of(name, self._index.parse(chunk))
                if self._has_rival(name, nodes):
                    self._typedefs[name] = (Unsupported(f"a {name}, which names several types"), False)
                elif nodes:
                    self._typedefs[name] = self._type(nodes[0].type, f"(*({name} *)0)")
            struct = self._typedefs[name][0]
            if isinstance(struct, StructType) and not struct.name:
                struct.name = name
        return self._typedefs[name]

    def _has_rival(self, name: str, nodes: list[Any]) -> bool:
        """Names lose their namespaces, so one that has two meanings cannot be used."""
        for chunk in self._index.rivals.get(name, ()):
            try:
                others = _typedefs_of(name, self._index.parse(chunk))
            except UnreadableError:
                if re.search(rf"\b{re.escape(name)}\s*\Z", chunk.text):
                    return True
                continue
            meanings = {c_text(node) for node in (*nodes, *others)} - {f"typedef {name} {name}"}
            if len(meanings) > 1:
                return True
        return False

    def _specifier(self, node: Any, place: str | None) -> Type:
        keyword = type(node).__name__.lower()
        if node.name is not None:
            return self._tag(keyword, node.name)
        return self._define(node, place) if place else Unsupported(f"an unnamed {keyword}")

    def _tag(self, keyword: str, tag: str) -> Type:
        if tag not in self._index.tags:
            return Void(f"{keyword} {tag}")
        with suppress(UnreadableError):
            for declaration in self._index.parse(self._index.tags[tag][1]):
                for node in _definitions(declaration):
                    if node.name == tag:
                        return self._define(node, f"(*({keyword} {tag} *)0)")
        return Unsupported(f"a {keyword} {tag}, which is not plain C")

    def _define(self, node: Any, place: str) -> Type:
        if id(node) not in self._tagged:
            try:
                self._tagged[id(node)] = self._describe(node, place)
            except UnreadableError as error:
                self._tagged[id(node)] = Unsupported(str(error))
        return self._tagged[id(node)]

    def _describe(self, node: Any, place: str) -> Type:
        size = self._must_ask(f"sizeof({place})")
        spelled = f"__typeof__({place})"
        if isinstance(node, c_ast.Enum):
            scope = f"{node.name}::" if self._is_cxx and node.name else ""
            names = [member.name for member in node.values.enumerators]
            members = tuple((name, self._must_ask(f"({scope}{name})")) for name in names)
            base = f"__underlying_type({spelled})" if self._is_cxx else spelled
            is_signed = self._must_ask(f"(({base})-1 < 0)")
            return Scalar("int" if is_signed else "uint", size, members=members)
        if self._is_cxx and not self._must_ask(f"__is_trivially_copyable({spelled})"):
            raise UnreadableError(f"the class {node.name}, which cannot be copied as bytes")
        # No address can be taken of a number in a struct of the other byte order.
        if self._index.may_swap_bytes and not all([self._ask(x) for x in _addresses(node, place)]):  # noqa: C419
            raise UnreadableError(rules.FOREIGN_ORDER)
        alignment = self._must_ask(f"__alignof__({spelled})")
        struct = StructType(node.name or "", size, alignment, isinstance(node, c_ast.Union))
        self._unfilled.append((struct, node, place))
        return struct

    def _fill(self, struct: StructType, node: Any, place: str) -> None:
        members = list(_members(node, 0))
        names = {member.name for member in members}
        fields = []
        for member in members:
            try:
                if member.bitsize is not None:
                    fields.append(self._bit_field(struct, node, member, place))
                    continue
                offset = self._must_ask(f"__builtin_offsetof(__typeof__({place}), {member.name})")
                alignment = min(self._must_ask(f"__alignof__({place}.{member.name})"), struct.alignment)
                struct.member_alignment = max(struct.member_alignment, alignment)
                type_ = self._type(member.type, f"{place}.{member.name}")[0]
                fields.append(Field(member.name, type_, offset, tuple(self._ky_size(member, names))))
            except UnreadableError as error:
                fields.append(Field(member.name, Unsupported(str(error)), 0))
        struct.fields = tuple(fields)

    def _bit_field(self, struct: StructType, node: Any, member: Any, place: str) -> Field:
        if self._index.may_swap_bytes and not any(_addresses(node, place)):  # so nothing has shown its order
            raise UnreadableError("a bit-field whose byte order is not known")
        type_ = self._type(member.type, None)[0]
        width = read_extent(member.bitsize, (), self._constant)
        position = self._ask(f"{BIT_QUESTION}__typeof__({place});{member.name}")
        struct.member_alignment = max(struct.member_alignment, min(alignment_of(type_), struct.alignment))
        if position is None or not isinstance(width, int):
            raise UnreadableError("a bit-field whose layout the compiler would not tell")
        return bit_field(member.name, type_, position, width)


def _typedefs_of(name: str, nodes: list[Any]) -> list[Any]:
    return [node for node in nodes if isinstance(node, c_ast.Typedef) and node.name == name]


def _members(node: Any, depth: int) -> Iterator[Any]:
    """A struct's named members, with those of its anonymous members."""
    for member in node.decls:
        if getattr(member, "name", None):
            yield member
            continue
        inner: Any = getattr(member, "type", None)
        if getattr(inner, "decls", None) and inner.name is None and depth < MAX_NESTING:
            yield from _members(inner, depth + 1)


def _addresses(struct: Any, place: str) -> Iterator[str]:
    """A question for each member, or for its first element."""
    for member in _members(struct, 0):
        declarator, element = member.type, ""
        while isinstance(declarator, c_ast.ArrayDecl):
            declarator, element = declarator.type, element + "[0]"
        if member.bitsize is None:
            yield f"sizeof(&{place}.{member.name}{element})"


def _unnamed(function: Any) -> str:
    """A function type's text, without the name of what is being declared."""
    inner = function
    while not isinstance(inner, c_ast.TypeDecl):
        inner = inner.type
    name, inner.declname = inner.declname, "(*)"
    text = c_text(function)
    inner.declname = name
    return text
