"""Generates the C table of an image: thunks, import stubs and numbered symbols.

It declares everything anew in primitive types, so it needs none of the user's headers, serves
prebuilt binaries as well, and lets functions that are called alike share one thunk.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace

from kernyard.build.interface import Interface
from kernyard.signature import rules
from kernyard.signature.extent import Extent
from kernyard.signature.model import (
    AS_IT_IS,
    WHOLE_REGISTER,
    ArrayType,
    Field,
    Scalar,
    Signature,
    StructType,
    Type,
    Void,
    alignment_of,
    flatten_array,
)

_FLOATS = {2: "_Float16", 4: "float", 8: "double", 16: "long double"}
_LARGEST_IN_REGISTERS = 64  # four long doubles on AArch64


class Generator:
    """Collects C definitions. Each method returns the name of what it defined."""

    def __init__(self) -> None:
        self.lines = ['#include "core/abi.h"']
        self._names: dict[str, str] = {}

    def define(self, kind: str, template: str) -> str:
        """`template` has @ for the name. Equal definitions are made once."""
        if template not in self._names:
            self._names[template] = f"ky_{kind}_{len(self._names)}"
            self.lines.append(template.replace("@", self._names[template]))
        return self._names[template]

    def include(self, header: str) -> None:
        if (line := f'#include "{header}"') not in self.lines:
            self.lines.append(line)

    def array(self, type_: str, items: Sequence[str]) -> str:
        """A constant array, or NULL if it would be empty."""
        return (
            self.define("array", f"static const {type_} @[] = {{{', '.join(items)}}};") if items else "NULL"
        )

    def program(self, code: Sequence[int]) -> str:
        """One for core/extent.h."""
        return self.array("int64_t", [_literal(word) for word in code])

    def c_type(self, type_: Type) -> str:
        """A type that is passed and returned just as `type_` is."""
        match type_:
            case Void():
                return "void"
            case Scalar(kind="bool"):
                return "_Bool"
            case Scalar(kind="bfloat"):
                return "__bf16"
            case Scalar(kind="float"):
                return _FLOATS[type_.size]
            case Scalar(kind="complex"):
                return f"{_FLOATS[type_.size // 2]} _Complex"
            case Scalar(size=16):
                return "__int128_t" if type_.kind == "int" else "__uint128_t"
            case Scalar():
                return f"{type_.kind}{8 * type_.size}_t"
            case ArrayType():
                return self.define("type", f"typedef {self.c_type(type_.of)} @[{type_.length}];")
            case StructType(fields=[Field(name=name, type=ArrayType(of=lane))]) if (
                type_.name == WHOLE_REGISTER
            ):
                if name == "bytes" and type_.size < 16:
                    return _FLOATS[type_.size]
                vector = f"__attribute__((vector_size({type_.size})))"
                return self.define("type", f"typedef {self.c_type(lane)} @ {vector};")
            case StructType():
                members = self._body(type_)
                attributes = f"__attribute__((aligned({type_.alignment})))"
                check = f'_Static_assert(sizeof(@) == {type_.size}, "a struct cannot be passed by value");'
                return self.define("type", f"typedef struct {attributes} {{ {members} }} @;\n{check}")
        return "void *"

    def _value_type(self, type_: Type) -> str:
        """Of an argument or a result. An array is a std::array, which is passed as a struct."""
        if isinstance(type_, ArrayType):
            alignment = alignment_of(type_)
            type_ = StructType("", type_.size, alignment, False, (Field("items", type_, 0),), alignment)
        return self.c_type(type_)

    def _body(self, struct: StructType) -> str:
        """Members at the same offsets, since their types decide which registers are used."""
        if struct.size > _LARGEST_IN_REGISTERS:
            return f"char bytes[{struct.size}] __attribute__((aligned({struct.member_alignment})));"
        ordered = sorted(
            (_as_passed(m, struct) for m in struct.fields if m.type.size), key=lambda member: member.offset
        )
        ends = [0, *(member.offset + member.type.size for member in ordered)]
        is_short = -(-max(ends) // struct.alignment) * struct.alignment < struct.size
        if any(member.offset < end for member, end in zip(ordered, ends, strict=False)):
            overlays = [self._overlay(member, i, struct.member_alignment) for i, member in enumerate(ordered)]
            overlays += [f"char whole[{struct.size}];"] * is_short
            return f"union {{ {' '.join(overlays)} }};"
        members = [self._member(m, end, struct.alignment) for m, end in zip(ordered, ends, strict=False)]
        members[:1] = [
            f"__attribute__((aligned({struct.member_alignment}))) {first}" for first in members[:1]
        ]
        return " ".join(members + [f"char rest[{struct.size - ends[-1]}];"] * is_short)

    def _overlay(self, member: Field, place: int, alignment: int) -> str:
        """The member behind floats, which leave the class of the registers before it as it was."""
        leaf = flatten_array(member.type)[0]
        while isinstance(leaf, StructType) and leaf.fields:
            leaf = flatten_array(leaf.fields[0].type)[0]
        size = alignment_of(leaf) if isinstance(leaf, Scalar) and leaf.kind in ("float", "complex") else 4
        floats, chars = divmod(member.offset, size)
        gap = f"{_FLOATS[size]} floats[{floats}]; " * bool(floats) + f"char chars[{chars}]; " * bool(chars)
        body = f"{gap}{self.c_type(member.type)} m;"
        return f"struct __attribute__((packed)) {{ {body} }} m{place} __attribute__((aligned({alignment})));"

    def _member(self, member: Field, after: int, limit: int) -> str:
        offset, spelled, natural = member.offset, self.c_type(member.type), alignment_of(member.type)
        if natural <= limit and -(-after // natural) * natural == offset:
            return f"{spelled} m{offset};"
        alignment = min(offset & -offset or limit, limit)
        gap = "" if offset - after < alignment else f"char gap{offset}[{offset - after}]; "
        return f"{gap}{spelled} m{offset} __attribute__((packed, aligned({alignment})));"

    def thunk(self, signature: Signature) -> str:
        types = [self._value_type(parameter.type) for parameter in signature.parameters]
        result = self._value_type(signature.result)
        body = [
            f"{type_} a{i}; __builtin_memcpy(&a{i}, frame + {slot}, sizeof a{i});"
            for i, (type_, slot) in enumerate(zip(types, signature.slots, strict=False))
        ]
        returning, *passings = signature.passing or [AS_IT_IS] * (1 + len(types))
        taken, arguments = [], []
        for i, passing in enumerate(passings):
            type_, name = types[i], f"a{i}"
            if passing.size:
                count = passing.size // signature.parameters[i].type.size
                type_, name = (
                    self.define("type", f"typedef struct {{ uintptr_t words[{count}]; }} @;"),
                    f"v{i}",
                )
                words = ", ".join(self._word(signature, i, word) for word in passing.words)
                aligned = " __attribute__((aligned(64)))" * (
                    count > len(passing.words)
                )  # for what else it has
                body.append(f"{type_} {name}{aligned} = {{{{{words}}}}};")
            taken.append("void *" if passing.by_address else type_)
            arguments.append("&" * passing.by_address + name)
        star = "*" * returning.by_address
        call = f"{star}(({result} {star}(*)({', '.join(taken) or 'void'}))function)({', '.join(arguments)});"
        if result != "void":
            call = f"{result} r = {call} __builtin_memcpy(frame, &r, sizeof r);"
        return self._thunk(["(void)frame;", *body, call])

    def _thunk(self, body: Sequence[str]) -> str:
        head = "static void @(ky_function function, ky_slot *frame) {"
        return self.define("thunk", "\n    ".join([head, *body]) + "\n}")

    def through_pointer(self, thunk: str) -> str:
        """For a symbol that is a variable with the function's address."""
        return self._thunk([f"{thunk}(*(const ky_function *)(uintptr_t)function, frame);"])

    def catching(self, thunk: str) -> str:
        """With native/build/exceptions.cpp."""
        self.define("catching", "KY_HIDDEN void ky_catching(ky_thunk, ky_function, ky_slot *);")
        return self._thunk([f"ky_catching({thunk}, function, frame);"])

    def _word(self, signature: Signature, pointer: int, word: Extent | None) -> str:
        if word is None or isinstance(word, str):
            return f"(uintptr_t)a{pointer if word is None else signature.labels.index(word)}"
        if isinstance(word, int):
            return _literal(word)
        self.include("core/extent.h")
        return f"(uintptr_t)ky_extent_evaluate({self.program(rules.extent_program(signature, word))}, frame)"

    def prototype(self, signature: Signature) -> str:
        """A ky_prototype, with a rule for each pointer whose size can be known."""
        entries = []
        for rule in rules.pointer_rules(signature):
            program = self.program(rules.size_program(signature, rule))
            entries.append(f"{{{signature.slots[rule.index]}, {rule.flags}, {program}}}")
        pointers = self.array("ky_pointer_rule", entries)
        counts = f"{signature.slots[-1]}, {signature.slots[0]}, {len(entries)}"
        return self.define("prototype", f"static const ky_prototype @ = {{{counts}, {pointers}}};")

    def import_stub(self, signature: Signature, number: int) -> str:
        """A function that hands its arguments to the core. A named one takes that symbol."""
        types = [self._value_type(parameter.type) for parameter in signature.parameters]
        result = self._value_type(signature.result)
        declared = ", ".join(f"{type_} a{i}" for i, type_ in enumerate(types)) or "void"
        head = f"{result} @({declared})"
        head = f'{head} __asm__("{signature.name}");\n{head}' if signature.name else f"static {head}"
        body = [f"ky_slot frame[{max(signature.slots[-1], 1)}] = {{0}};"]
        body += [
            f"__builtin_memcpy(frame + {slot}, &a{i}, sizeof a{i});"
            for i, slot in enumerate(signature.slots[:-1])
        ]
        body.append(f"ky_call_import({number}, &{self.prototype(signature)}, frame);")
        if result != "void":
            body.append(f"{result} r; __builtin_memcpy(&r, frame, sizeof r); return r;")
        return self.define("import", "\n    ".join([head + " {", *body]) + "\n}")

    def symbol(self, name: str, is_function: bool) -> str:
        """A symbol under a name of ours, which cannot clash with a built-in's prototype."""
        declarator = "void @(void)" if is_function else "char @[]"
        if "@" in name:  # a version, whose mark must not be taken for that of our name
            ours = self.define("symbol", f"extern {declarator}; /* {name.replace('@', ' ')} */")
            self.lines.append(f'__asm__(".symver {ours}, {name}");')
            return ours
        return self.define("symbol", f'extern {declarator} __asm__("{name}");')


def _as_passed(member: Field, struct: StructType) -> Field:
    """A bit-field's bytes go where integers go. RISC-V counts one that is alone as one integer."""
    if not isinstance(member.type, Scalar) or not member.type.bits:
        return member
    word = range(member.offset, member.offset + member.type.size)
    is_alone = (
        member.offset % member.type.size == 0
        and word.stop <= struct.size
        and all(other is member or other.offset not in word for other in struct.fields)
    )
    return replace(member, type=Scalar("uint", member.type.size)) if is_alone else member.as_bytes


def c_string(text: str | None) -> str:
    """Any text, as a literal that it cannot end. The Generator would put a name in place of an @."""
    if text is None:
        return "NULL"
    spelt = (chr(x) if 32 <= x < 127 and x not in b'"\\?@' else f"\\{x:03o}" for x in os.fsencode(text))
    return f'"{"".join(spelt)}"'


def _literal(value: int) -> str:
    return "INT64_MIN" if value == -(1 << 63) else str(value)


@dataclass(frozen=True)
class Adapter:
    """Stands for an export that is no C function of its own name and signature."""

    symbol: str
    thunk: Callable[[Generator], str] | None = None  # by default that of its signature
    is_pointer: bool = False  # the symbol is that of a variable, which has the function's address


def generate_table(
    interface: Interface,
    hooks: Container[str],
    by_name: Container[str],
    adapters: Mapping[str, Adapter],
    catches: bool,
) -> str:
    """`hooks` holds ky_init and ky_fini if defined; `by_name` what the loader must look up."""
    generator = Generator()
    hook_type = Signature("", Void(), (), "")
    thunks = [generator.thunk(hook_type)] * 2
    functions = [name if name in hooks else None for name in ("ky_init", "ky_fini")]
    if interface.setup:
        calls = [generator.symbol(name, True) for name in (functions[0], *interface.setup) if name]
        start = generator.define("setup", f"static void @(void) {{ {'(); '.join(calls)}(); }}")
    for name in interface.export_numbers:
        adapter = adapters.get(name)
        if adapter and adapter.thunk:
            thunks.append(adapter.thunk(generator))
        else:
            thunks.append(generator.thunk(interface.signature(name) or hook_type))
        if adapter and adapter.is_pointer:
            thunks[-1] = generator.through_pointer(thunks[-1])
        functions.append(adapter.symbol if adapter else name)
    thunks = list(map(generator.catching, thunks)) if catches else thunks
    names = [*functions, *interface.variables]
    data = {*interface.variables, *(each.symbol for each in adapters.values() if each.is_pointer)}
    symbols = [
        "NULL" if name is None or name in by_name else f"(void *){generator.symbol(name, name not in data)}"
        for name in names
    ]
    if interface.setup:
        symbols[0] = f"(void *){start}"
    stubs = [generator.import_stub(signature, i) for i, signature in enumerate(interface.imports)]
    symbols += [f"(void *){stub}" for stub in stubs[len(interface.named_imports) :]]
    lookups = [f'[{i}] = "{name}"' for i, name in enumerate(names) if name and name in by_name]
    lines = [
        *generator.lines,
        f"static const ky_thunk thunks[] = {{{', '.join(thunks)}}};",
        f"static void *symbols[] = {{{', '.join(symbols)}}};",
        f"static const char *const names[{len(symbols)}] = {{{', '.join(lookups)}}};" if lookups else "",
        f"ky_table ky_image_table = {{{len(thunks)}, {len(symbols)}, thunks, symbols, "
        f"{'names' if lookups else 'NULL'}, NULL, NULL}};",
    ]
    return "\n".join(lines) + "\n"
