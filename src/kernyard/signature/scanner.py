"""Cuts preprocessed C or C++ into top-level declarations, and reduces those to plain C.

System headers and function bodies are full of compiler extensions and dwarf the few
declarations that matter. So only the declarations that are asked for reach the C parser.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import NamedTuple

from kernyard.signature.plain_c import as_c

_DIRECTIVE = re.compile(r'^[ \t]*#(?: (\d+) "((?:\\.|[^"\\])*)"([ \d]*))?.*$', re.MULTILINE)
_STRUCTURE = re.compile(
    r"""[{};]|"(?:(?<=R")([^\s()\\]{0,16})\((?s:.*?)\)\1"|(?:\\.|[^"\\\n])*")"""
    r"""|'(?:\\.[^'\n]{0,8}|[^'\\\n]{1,4})'"""
)
_SCOPE = re.compile(r'\s*(?:extern\s*"(C|C\+\+)"|(?:inline\s+)?namespace\b\s*([\w:\\]*)[^;]*?)\s*\Z')
_HAS_TAG = re.compile(r"\b(?:struct|union|enum|class)\b")
_HAS_TYPE = re.compile(r"\btypedef\b|\busing\b|\{")
_TAG_HEAD = re.compile(r"\b(?:struct|union|enum|class)\b[\w\s\\$]*(?::[^{]*)?\Z")
_DECORATION = re.compile(
    r"\b(?:__attribute__|__attribute|__asm__|__asm|asm|__declspec|_Alignas|alignas|noexcept|throw)\s*\("
)
_ATTRIBUTE = re.compile(r"\b__attribute(?:__)?\s*\(\s*\(")
_BRACKETED = re.compile(r"\[\[(.*?)\]\]")
_ATTRIBUTE_NAME = re.compile(r",\s*(?:\w+::)?(\w+)")
_LABEL = re.compile(r'\)\s*(?:__asm__|__asm|asm)\s*\(([\s"\w$@.]+)\)')
_UNIVERSAL_CHARACTER = re.compile(r"\\U(000[0-9a-f]{5})")  # as gcc spells the letters of `größe`
_NOISE = re.compile(
    r'\[\[.*?\]\]|\bextern\s*"C(?:\+\+)?"|\b(?:__extension__|__restrict__|__restrict|restrict'
    r"|volatile|__volatile__|register|__inline__|__inline|inline|_Noreturn|extern|_Nonnull"
    r"|_Nullable|__thread|_Thread_local)\b"
)
_RESPELLED = re.compile(r"\b(?:__ky_out__|__const|__signed__|__complex__)\b")
# KY_OUT may stand wherever a qualifier may, so it travels through the parser as one.
_SPELLINGS = {
    "__ky_out__": "volatile",
    "__const": "const",
    "__signed__": "signed",
    "__complex__": "_Complex",
}
# The parser takes the start of `x[*n]` for that of `x[*]`.
_LEADING_STAR = re.compile(r"\[\s*(\*\s*\w+(?:\s*(?:->|\.)\s*\w+)*)")
_ENUM_BASE = re.compile(r"(\benum\b[\w\s]*):[\w\s]+(?=\{)")
_BRACKETS = re.compile(r"[(\[{]|[)\]}]|[,;]|(?<![=!<>])=(?!=)")
_PARENTHESES = re.compile(r'[()]|"(?:\\.|[^"\\])*"')
_GROUP = re.compile(r"\([^()]*\)")
WORD = re.compile(r"(?:[^\W\d]|\$)[\w$]*")


@dataclass(frozen=True)
class Chunk:
    """One top-level declaration, without function body or braced initializer."""

    raw: str
    span: tuple[int, int]  # in the scanned text; of the body alone, for a function definition
    file: str
    is_system: bool
    is_cxx: bool
    has_c_linkage: bool
    is_in_namespace: bool

    @cached_property
    def attributes(self) -> set[str]:
        """The names of its attributes, without their underscores."""
        groups = [self.raw[a.end() : closing(self.raw, a.start())] for a in _ATTRIBUTE.finditer(self.raw)]
        names = _ATTRIBUTE_NAME.findall(",".join(["", *groups, *_BRACKETED.findall(self.raw)]))
        return {name.strip("_") for name in names}

    @cached_property
    def label(self) -> str | None:
        """The symbol that it gives its function with `asm("name")`."""
        found = _LABEL.search(self.raw) if "asm" in self.raw else None
        return re.sub(r'["\s]', "", found[1]).replace("@@", "@") if found else None

    @cached_property
    def text(self) -> str:
        """As plain C, without the closing semicolon."""
        return _as_plain_c(self.raw, self.is_cxx)


@lru_cache(4096)  # files share their system headers
def _as_plain_c(raw: str, is_cxx: bool) -> str:
    text = _drop_decorations(raw)
    text = _RESPELLED.sub(lambda word: _SPELLINGS[word[0]], _NOISE.sub(" ", text))
    if is_cxx:
        text = as_c(text)
    if "enum" in text:
        text = _ENUM_BASE.sub(r"\1", text)
    if "=" in text:
        text = _drop_initializers(text)
    text = _LEADING_STAR.sub(r"[(\1)", text)
    while (start := text.find("__ky_size__")) >= 0:  # travels as an alignment specifier
        end = closing(text, start)
        text = f"{text[:start]}_Alignas(KY_SIZE{text[start + 11 : end]}){text[end:]}"
    return text


class _Marker(NamedTuple):
    start: int
    file: str
    line: int


@dataclass(frozen=True)
class Scan:
    """It is cut into chunks only once they are asked for, which C++ without extern "C" never does."""

    text: str  # the input, with its directives blanked
    is_cxx: bool
    files: dict[str, bool]  # each file that was read, and whether it is a system header
    markers: list[_Marker]
    may_swap_bytes: bool  # whether gcc may give some struct the other byte order

    def _marker_before(self, position: int) -> _Marker:
        return self.markers[bisect_right(self.markers, position, key=itemgetter(0)) - 1]

    def place_of(self, position: int) -> tuple[str, int]:
        """Its file and line."""
        start, file, line = self._marker_before(position)
        return file, line + self.text.count("\n", start, position) - 1

    @property
    def chunks(self) -> list[Chunk]:
        return self._parts[0]

    @property
    def namespaces(self) -> list[str]:
        """Those of the user's."""
        return self._parts[1]

    @cached_property
    def _parts(self) -> tuple[list[Chunk], list[str]]:
        chunks, is_cxx = [], self.is_cxx
        namespaces: dict[str, None] = {}
        for raw, start, end, scopes in _split(self.text):
            is_system = self.files.get(file := self._marker_before(end - 1).file, False)
            linkage = next((s for s in reversed(scopes) if s[0] == '"'), '"C++"' if is_cxx else '"C"')
            if path := "::".join(s for s in scopes if s[0] not in '"?'):
                namespaces[path] = None
            has_c_linkage = linkage == '"C"' or '"C"' in raw
            is_in_namespace = any(scope[0] != '"' for scope in scopes)
            if "\\U" in raw:
                raw = _UNIVERSAL_CHARACTER.sub(lambda code: chr(int(code[1], 16)), raw)
            chunks.append(Chunk(raw, (start, end), file, is_system, is_cxx, has_c_linkage, is_in_namespace))
        return chunks, list(namespaces)


def scan(preprocessed: str, is_cxx: bool) -> Scan:
    markers = [_Marker(0, "", 2)]
    files: dict[str, bool] = {}

    def blank(directive: re.Match[str]) -> str:
        if directive[2] is not None:
            name, marks = _unescape(directive[2]), directive[3].split()
            if "1" in marks:
                files[name] = "3" in marks
            markers.append(_Marker(directive.start(), name, int(directive[1][:18])))
        return " " * len(directive[0])

    text = _DIRECTIVE.sub(blank, preprocessed)
    return Scan(text, is_cxx, files, markers, "scalar_storage_order" in preprocessed)


def types_only(preprocessed: str, scanned: Scan, keep_prototypes: bool) -> str:
    """The input without the code of its C functions: quick to compile, with the same types."""
    parts, resume = [], 0
    for chunk in scanned.chunks:
        start, end = chunk.span
        is_body = preprocessed[end - 1] == "}"
        is_prototype = "(" in chunk.raw and not _HAS_TYPE.search(chunk.raw)
        if (is_body and not chunk.is_cxx) or (is_prototype and not keep_prototypes):
            pragmas = re.findall(r"^#pragma pack.*\n", preprocessed[start:end], re.MULTILINE)
            parts += [preprocessed[resume:start], ";\n", *pragmas]
            resume = end
    return "".join([*parts, preprocessed[resume:]])


def _unescape(name: str) -> str:
    """A file name as a line marker spells it."""
    if "\\" not in name:
        return name
    data = name.encode(errors="surrogateescape").decode("unicode_escape").encode("latin-1")
    return data.decode(errors="surrogateescape")


def _split(text: str) -> Iterator[tuple[str, int, int, list[str]]]:
    """Each declaration's text, start and end, and the linkage blocks and namespaces around it."""
    scopes: list[str] = []
    kept = ""  # the part of the current declaration before `resume`
    start = resume = opened = depth = 0
    role = ""
    for token in _STRUCTURE.finditer(text):
        mark = token[0]
        if depth:
            depth += (mark == "{") - (mark == "}")
            if depth or role == "members":
                continue
            kept += text[resume:opened]
            resume = token.end()
            if role == "body":
                yield kept, opened, resume, scopes
            if role != "initializer":
                kept, start = "", resume
        elif mark == "{":
            opened = token.start()
            role = _role_of_brace(kept + text[resume:opened])
            if role.startswith("scope "):
                scopes = [*scopes, role[6:]]
                kept, start, resume = "", token.end(), token.end()
            else:
                depth = 1
        elif mark in (";", "}"):
            if mark == "}":
                scopes = scopes[:-1]
            elif (raw := kept + text[resume : token.start()]).strip():
                yield raw, start, token.end(), scopes
            kept, start, resume = "", token.end(), token.end()


def _role_of_brace(head: str) -> str:
    if scope := _SCOPE.match(head):
        if scope[1]:
            return f'scope "{scope[1]}"'
        is_library = scope[2] == "std" or scope[2].startswith("__")
        return "skipped" if is_library else f"scope {scope[2] or '?'}"
    if head.lstrip().startswith("template") or ("operator" in head and re.search(r"\boperator\b", head)):
        return "skipped"
    if "=" not in head and not _HAS_TAG.search(head):
        return "body"
    outline = re.sub(r"\{.*\}", "{}", _drop_decorations(head), flags=re.DOTALL)
    while (reduced := _GROUP.sub("@", outline)) != outline:
        outline = reduced
    if "=" in outline:
        return "initializer"
    return "members" if _TAG_HEAD.search(outline) else "body"


def closing(text: str, start: int) -> int:
    """The position after the first parenthesised group from `start`."""
    depth = 0
    for mark in _PARENTHESES.finditer(text, start):
        depth += (mark[0] == "(") - (mark[0] == ")")
        if depth == 0:
            return mark.end()
    return len(text)


def _drop_decorations(text: str) -> str:
    while found := _DECORATION.search(text):
        text = f"{text[: found.start()]} {text[closing(text, found.start()) :]}"
    return text


def _drop_initializers(text: str) -> str:
    """Removes initializers, default arguments and the values of enumerators."""
    kept = []
    depth, resume, skipping = 0, 0, None
    for mark in _BRACKETS.finditer(text):
        if mark[0] in "([{":
            depth += 1
            continue
        if skipping is None and mark[0] == "=":
            kept.append(text[resume : mark.start()])
            skipping = depth
        elif skipping == depth and mark[0] != "=":
            resume, skipping = mark.start(), None
        depth -= mark[0] in ")]}"
    return "".join(kept) + (text[resume:] if skipping is None else "")


def typedef_names(text: str) -> tuple[str, ...]:
    """The names that a typedef could declare: its words outside of members and parameters."""
    text = re.sub(r"\{.*\}|\[[^\]]*\]", " @ ", text, flags=re.DOTALL)
    text = re.sub(r"\(\s*(?:\*|const\b|\s)*([\w$]+)\s*\)(?=\s*[(@])", r" \1 ", text)
    while (reduced := _GROUP.sub(" ", text)) != text:
        text = reduced
    return tuple(WORD.findall(re.sub(r"\b(?:struct|union|enum)\s+[\w$]*", " ", text)))
