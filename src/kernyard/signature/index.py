"""Finds and parses declarations by name in one preprocessed file."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from pycparser import c_ast, c_parser

from kernyard.signature.expression import UnreadableError, walk
from kernyard.signature.scanner import WORD, Chunk, Scan, typedef_names

# Types that compilers have built in, but that the parser must be told are types.
EXTENSION_TYPES = frozenset(
    "bool _Float16 __fp16 __bf16 _Float32 _Float64 _Float32x _Float64x _Float128 __float128 "
    "_Decimal32 _Decimal64 _Decimal128 "
    "__int128_t __uint128_t __builtin_va_list wchar_t char8_t char16_t char32_t".split()
)
_KEYWORDS = frozenset(
    "typedef const volatile void char short int long float double signed unsigned _Bool "
    "_Complex __int128 _Atomic static sizeof _Alignas KY_SIZE".split()
)
_TAG_DEFINITION = re.compile(r"\b(struct|union|enum)\s+([\w$]+)\s*\{")
_CXX_TAG = re.compile(r"\b(struct|union|enum)\s+([\w$]+)\s*(?:[{:]|\Z)")
_DECLARES_TYPE = re.compile(r"\b(?:typedef|using|struct|union|enum|class)\b")
_VECTORS = frozenset(("vector_size", "ext_vector_type", "neon_vector_type", "neon_polyvector_type", "mode"))
_CONVENTIONS = frozenset(("ms_abi", "regparm", "vectorcall", "regcall", "pcs", "preserve_none"))
_ESCAPED = re.compile(r"\$_([0-9a-f]+)\$")
_CALLED = re.compile(r"(?<![\w$])([\w$]++)\s*+\)?\s*+\(")
_NO_FUNCTION = re.compile(r"\s*(?:typedef|template|_Static_assert)\b")
_STATIC = re.compile(r"\s*static\b")
_NO_NAMES = re.compile(r"\{.*\}|\[[^\]]*\]|\(\s*\*[\w\s]*\)", re.DOTALL)

# The parser takes the start of `x[*n]` for that of `x[*]`.
_POINTED_EXTENT = re.compile(r"\[\s*(\*[*\s]*[\w$]+(?:\s*(?:->|\.)\s*[\w$]+)*)")


def is_vector(chunk: Chunk) -> bool:
    return not chunk.attributes.isdisjoint(_VECTORS)


def _unescape(name: str) -> str:
    return _ESCAPED.sub(lambda code: chr(int(code[1], 16)), name)


# Files share their system headers, so what is found in a declaration's text is remembered.


@lru_cache(8192)
def _called(raw: str) -> list[str]:
    return _CALLED.findall(raw)


@lru_cache(8192)
def _declares_type(raw: str) -> bool:
    return _DECLARES_TYPE.search(raw) is not None and "template" not in raw


@lru_cache(8192)
def _declared_types(text: str) -> tuple[list[tuple[str, str]], list[str]]:
    """The tags that it defines, each after its keyword, and the names that it may give to types."""
    names = typedef_names(text) if re.search(r"\btypedef\b", text) else ()
    return _TAG_DEFINITION.findall(text), [name for name in names if name not in _KEYWORDS]


class Index:
    def __init__(self, scan: Scan, may_swap_bytes: bool = False) -> None:
        self._chunks, self._main_file = scan.chunks, scan.markers[:2][-1].file
        self._text = scan.text
        self.may_swap_bytes = may_swap_bytes or scan.may_swap_bytes
        self._parser = c_parser.CParser()
        self._parsed: dict[int, list[Any]] = {}
        self._names: dict[int, list[str]] = {}
        self.prototypes: dict[int, str] = {}  # by the id of a parsed function
        self.typedefs: dict[str, Chunk] = {}
        self.rivals: dict[str, list[Chunk]] = {}  # later typedefs, which in C++ may be of another scope
        self.tags: dict[str, tuple[str, Chunk]] = {}  # the keyword, and the definition
        self.cxx_tags: dict[str, str] = {}  # tags that name a type by themselves
        for chunk in scan.chunks:
            if _declares_type(chunk.raw):
                self._note_types(chunk)

    def _note_types(self, chunk: Chunk) -> None:
        tags, names = _declared_types(text := chunk.text)
        for keyword, tag in tags:
            self.tags.setdefault(tag, (keyword, chunk))
        for name in names:
            if name not in self.cxx_tags:
                is_first = self.typedefs.setdefault(name, chunk) is chunk
                if chunk.is_cxx and not chunk.is_system and not is_first:
                    self.rivals.setdefault(name, []).append(chunk)
        if chunk.is_cxx:
            self.cxx_tags.update((tag, keyword) for keyword, tag in _CXX_TAG.findall(text.rstrip()))

    def is_users(self, name: str, chunk: Chunk) -> bool:
        """Whether a type may be of use by itself. A library's namespace may have thousands that are not."""
        return not chunk.is_system and (not chunk.is_in_namespace or name in self._own_words)

    @cached_property
    def _own_words(self) -> set[str]:
        own = (chunk for chunk in self._chunks if chunk.file == self._main_file or chunk.has_c_linkage)
        texts = (chunk.raw + self._text[slice(*chunk.span)] for chunk in own if not chunk.is_system)
        return {word for text in texts for word in WORD.findall(text)}

    def is_type(self, name: str) -> bool:
        return name in self.typedefs or name in self.cxx_tags or name in EXTENSION_TYPES

    def parse(self, chunk: Chunk) -> list[Any]:
        """The declarations in a chunk. Raises UnreadableError."""
        if id(chunk) not in self._parsed:
            if conventions := chunk.attributes & _CONVENTIONS:
                raise UnreadableError(f"it has the calling convention {min(conventions)}")
            if is_vector(chunk):
                raise UnreadableError("it declares a vector type in place, which needs a typedef")
            known = [name for name in set(WORD.findall(chunk.text)) if self.is_type(name)]
            prelude = f"typedef int {', '.join(known)};" if known else ""
            try:
                nodes = self._parse_text(prelude + _POINTED_EXTENT.sub(r"[(\1)", chunk.text) + ";")
            except (c_parser.ParseError, RecursionError) as error:
                where = re.sub(r"^[:\d\s]*", "", str(error))
                raise UnreadableError(f"its declaration is not plain C ({where})") from None
            self._parsed[id(chunk)] = list(nodes[len(known) :])
        return self._parsed[id(chunk)]

    def _parse_text(self, text: str) -> list[Any]:
        """The parser knows only ASCII, so other letters pass through it escaped."""
        if text.isascii():
            return list(self._parser.parse(text).ext)
        tree = self._parser.parse(re.sub(r"[^\0-\x7f]", lambda letter: f"$_{ord(letter[0]):x}$", text))
        for node in walk(tree):
            for attribute in {"name", "declname", "names"} & set(node.attr_names):
                value = getattr(node, attribute)
                restored = [*map(_unescape, value)] if isinstance(value, list) else value and _unescape(value)
                setattr(node, attribute, restored)
        return list(tree.ext)

    @cached_property
    def labels(self) -> dict[str, str]:
        """The symbol of each function that has another one than its name."""
        chunks = [chunk for chunk in self._chunks if "asm" in chunk.raw and chunk.label]
        return {found[1]: c.label for c in chunks if c.label and (found := _CALLED.search(c.text))}

    def functions(
        self, wanted: Container[str] | None, statics: Container[str] = ()
    ) -> Iterator[tuple[str, Chunk]]:
        """Each chunk that seems to declare a wanted function, those with C linkage first.

        None wants all of the user's. A static one must also be among the `statics`.
        """
        for chunk in self._with_parentheses:
            if chunk.is_system and (wanted is None or not any(map(wanted.__contains__, _called(chunk.raw)))):
                continue
            for name in self._function_names(chunk):
                if (wanted is None or name in wanted) and (name in statics or not _STATIC.match(chunk.text)):
                    yield name, chunk

    @cached_property
    def _with_parentheses(self) -> list[Chunk]:
        return sorted((c for c in self._chunks if "(" in c.raw), key=lambda c: not c.has_c_linkage)

    def _function_names(self, chunk: Chunk) -> list[str]:
        if id(chunk) not in self._names:
            is_hidden = (chunk.is_in_namespace and not chunk.has_c_linkage) or _NO_FUNCTION.match(chunk.text)
            names = dict.fromkeys(() if is_hidden else _CALLED.findall(_NO_NAMES.sub(" ", chunk.text)))
            self._names[id(chunk)] = [n for n in names if n not in _KEYWORDS and not self.is_type(n)]
        return self._names[id(chunk)]

    def read_ahead(self, is_idle: Callable[[], bool]) -> None:
        """Parses the user's functions for as long as there is nothing else to do."""
        for _, chunk in self.functions(None):
            if not is_idle():
                return
            with suppress(UnreadableError):
                self.parse(chunk)

    def drop_trees(self) -> None:
        """Or the garbage collector would go through them for the rest of the build."""
        self._parsed.clear()
        self.prototypes.clear()

    def variables(self, wanted: Container[str]) -> Iterator[tuple[Any, Chunk]]:
        """Each declaration of a wanted variable that can be parsed."""
        for chunk in self._chunks:
            is_visible = chunk.has_c_linkage or not chunk.is_in_namespace
            if is_visible and not chunk.is_system and any(word in wanted for word in WORD.findall(chunk.raw)):
                try:
                    nodes = self.parse(chunk)
                except UnreadableError:
                    continue
                for node in nodes:
                    is_object = isinstance(node, c_ast.Decl) and not isinstance(node.type, c_ast.FuncDecl)
                    if is_object and node.name in wanted:
                        yield node, chunk
