"""Adds to a function from debug information what only its text has: KY_OUT, KY_SIZE and the 16 of `x[16]`.

C++ is not parsed for that. A function is found by its name and line, and its parameters by their commas.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pycparser import c_parser

from kernyard.signature import extent as extents
from kernyard.signature import rules
from kernyard.signature.declared import Origin
from kernyard.signature.expression import UnreadableError, read_extent
from kernyard.signature.extent import Extent
from kernyard.signature.model import Parameter, PointerType, Signature, flatten_array
from kernyard.signature.scanner import WORD, Scan, closing
from kernyard.signature.source import c_text

_AFTER_NAME = re.compile(r"(?![\w$])\s*+(?:<[^;{}()]{0,500}>\s*+)?(?:\)\s*+)?(?=\()")
_BEFORE_BODY = re.compile(r"(?!\s*[),.\[])(?:[^;{}()=]|\((?:[^;{}()]|\([^;{}()]*\))*\)){0,2000}+\{")
_BRACES = re.compile(r"""[{}]|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""")
_GROUP = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")
_ARGUMENTS = re.compile(r"<[^<>]*>")
_LENGTH = re.compile(r"([\w$]+)\s*\.\s*(size|length|rows|cols)\s*\(\s*\)")
_OUT, _SIZE = "__ky_out__", "__ky_size__"
_LONGEST = 1 << 16  # characters of a list of parameters


class Declarator(NamedTuple):
    """A name and what follows it in parentheses. Without a body, it may be a call as well."""

    file: str
    line: int
    parameters: tuple[str, ...]
    body: int | None  # where that starts in the text

    @property
    def shown(self) -> str:
        return ", ".join(" ".join(_unmarked(each).split()) for each in self.parameters)


def find_declarators(scan: Scan, name: str) -> Iterator[Declarator]:
    text = scan.text
    spelt = name if name in text else "".join(x if x.isascii() else f"\\U{ord(x):08x}" for x in name)
    for found in re.finditer(re.escape(spelt), text):
        start = found.start()
        if re.match(r"[\w$.]", text[start - 1 : start]) or not (
            after := _AFTER_NAME.match(text, found.end())
        ):
            continue
        if (end := closing(text, after.end())) - start < _LONGEST:
            body = _BEFORE_BODY.match(text, end)
            parameters = tuple(_split(text[after.end() + 1 : end - 1]))
            yield Declarator(*scan.place_of(start), parameters, body.end() - 1 if body else None)


def end_of_body(scan: Scan, start: int) -> int:
    depth = 0
    for brace in _BRACES.finditer(scan.text, start):
        if not (depth := depth + (brace[0] == "{") - (brace[0] == "}")):
            return brace.end()
    return len(scan.text)


def _masked(text: str) -> str:
    """With blanks for all that is in brackets."""
    for pattern in (_GROUP, _ARGUMENTS):
        for _ in range(extents.MAX_DEPTH):
            text, count = pattern.subn(lambda group: " " * len(group[0]), text)
            if not count:
                break
    return text


def _split(parameters: str) -> Iterator[str]:
    """Without their default values."""
    start = 0
    for piece in _masked(parameters).split(",") if parameters.strip() not in ("", "void") else ():
        yield parameters[start : start + len(piece.partition("=")[0])]
        start += len(piece) + 1


def _unmarked(parameter: str) -> str:
    while (start := parameter.find(_SIZE)) >= 0:
        parameter = parameter[:start] + parameter[closing(parameter, start) :]
    return parameter.replace(_OUT, "")


def _words(parameter: str) -> list[str]:
    """Those of its type, and lastly its name."""
    return WORD.findall(re.sub(r"\[[^\]]*\]", "", _unmarked(parameter)))


def _declared(signature: Signature) -> list[Parameter]:
    return [each for each in signature.parameters if not each.is_length and each.name != "this"]


def definition_of(signature: Signature, origin: Origin, found: Sequence[Declarator]) -> Declarator | None:
    """Of the declarators of its name. Where only a header is at hand, it is a declaration."""
    names, words = [each.name for each in _declared(signature)], set(WORD.findall(signature.text))
    fitting = [
        each
        for each in found
        if len(each.parameters) == len(names)
        and all(name in (None, *_words(text)) for name, text in zip(names, each.parameters, strict=True))
    ]

    def distance(each: Declarator) -> tuple[bool, int, int]:
        strange = sum(word not in words for text in each.parameters for word in _words(text))
        return each.body is None, abs(each.line - origin.line) if each.body else 0, strange

    return min(fitting, key=distance, default=None)


def renamed(signature: Signature, origin: Origin, found: Sequence[Declarator]) -> Signature:
    """With the names that its definition has, where a compiler has given the parameters others."""
    fitting = (each for each in found if each.body and len(each.parameters) == len(signature.parameters))
    if (definition := min(fitting, key=lambda each: abs(each.line - origin.line), default=None)) is None:
        return signature
    text, parameters = signature.text, []
    for parameter, words in zip(signature.parameters, map(_words, definition.parameters), strict=True):
        name = words[-1] if words[1:] and words[-1] not in WORD.findall(signature.text) else None
        text = re.sub(rf"\b{parameter.name}\b", name or "", text)
        parameters.append(replace(parameter, name=name))
    return replace(signature, parameters=tuple(parameters), text=text)


def marked(
    signature: Signature, origin: Origin, found: Sequence[Declarator], ask: Callable[[str], int | None]
) -> Signature:
    """`found` are the declarators of its name, and `ask` gives the value of a constant."""
    if signature.problem or (definition := definition_of(signature, origin, found)) is None:
        return signature
    types = [_words(text)[:-1] for text in definition.parameters]
    alike = [each for each in found if not each.body and [_words(x)[:-1] for x in each.parameters] == types]
    chosen = max([definition, *alike], key=lambda each: "".join(each.parameters).count("__ky_"))
    try:
        return rules.checked(_Marker(signature, chosen, origin.constants, ask).signature())
    except (UnreadableError, RecursionError) as error:
        return replace(signature, problem=str(error))


class _Marker:
    def __init__(
        self,
        signature: Signature,
        texts: Declarator,
        constants: Mapping[str, int],
        ask: Callable[[str], int | None],
    ) -> None:
        self._signature, self._constants, self._ask = signature, constants, ask
        self._texts = {id(x): text for x, text in zip(_declared(signature), texts.parameters, strict=True)}
        self._lengths = rules.lengths_of(signature)
        self._known: dict[str, Extent] = {}  # the lengths that a KY_SIZE has taken the place of
        self._names: dict[str, Extent] = {name: name for name in self._lengths}  # as the text has them
        for parameter, text in zip(_declared(signature), texts.parameters, strict=True):
            if parameter.name and (words := _words(text)):
                self._name(parameter.name if texts.body else words[-1], parameter)

    def _name(self, name: str, parameter: Parameter) -> None:
        self._names[name] = str(parameter.name)
        shape: Any = parameter.extents or flatten_array(parameter.type)[1]
        if shape and None not in shape:
            is_matrix = len(shape) == 2 and not str(shape[0]).endswith("_size")
            is_map = is_matrix and bool(self._signature.passing)
            size = extents.product(shape) if is_map and self._is_view(parameter) else shape[0]
            self._names |= {f"{name}$size": size, f"{name}$length": size}
            self._names |= {f"{name}$rows": shape[0], f"{name}$cols": shape[1]} if is_matrix else {}

    def _is_view(self, parameter: Parameter) -> bool:
        pairs = zip(self._signature.parameters, self._signature.passing[1:], strict=False)
        return any(each is parameter and passing.size for each, passing in pairs)

    def signature(self) -> Signature:
        signature = self._signature
        parameters = list(map(self._marked, signature.parameters, signature.labels))
        parameters = [
            replace(each, extents=self._settled(each.extents))
            for each in parameters
            if each.name not in self._known
        ]
        passing = tuple(replace(each, words=self._settled(each.words)) for each in signature.passing)
        return replace(signature, parameters=tuple(parameters), passing=passing)

    def _settled(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        settled = tuple(extents.substituted(each, self._known) for each in shape)
        if any(each and extents.depth(each) > extents.MAX_DEPTH for each in settled):
            raise UnreadableError(f"an extent is nested over {extents.MAX_DEPTH} levels deep")
        return settled

    def _marked(self, parameter: Parameter, label: str) -> Parameter:
        text, shape = self._texts.get(id(parameter), ""), parameter.extents
        is_out, has_own = _OUT in text, bool(shape) and shape[0] is not None
        if (start := text.find(_SIZE)) >= 0:
            sized = self._extents(text[start + len(_SIZE) : closing(text, start)], label)
            shape = self._resized(parameter, sized, label) if has_own else (*sized, *shape[1:])
        elif isinstance(parameter.type, PointerType) and (
            bound := re.search(r"[\w$]\s*\[([^\[\]]+(?:\]\s*\[[^\[\]]+)*)\]", text)
        ):
            try:
                bounds = re.split(r"\]\s*\[", bound[1])  # the type has the inner ones, if they are constants
                first = self._extents(f"({', '.join(bounds[:1] if shape else bounds)})", label)
                is_known = all(x in self._signature.labels for n in first for x in extents.references(n))
                shape = (*first, *shape[1:]) if is_known and not has_own else shape
            except UnreadableError:
                pass  # it is a pointer all the same
        elif is_out and shape == (1,) and not parameter.exact:  # a reference to one number
            return replace(parameter, extents=(), out=True, is_reference=True)
        return replace(parameter, extents=shape, out=is_out)

    def _resized(
        self, parameter: Parameter, sized: Sequence[Extent], label: str
    ) -> tuple[Extent | None, ...]:
        """A span or a map is then as large as its KY_SIZE says."""
        shape, given = parameter.extents, self._settled(sized)
        is_flat = len(given) != len(shape) and shape[0] in self._lengths and str(shape[0]).endswith("_size")
        pairs = [(shape[0], extents.product(given))] if is_flat else list(zip(shape, given, strict=False))
        new = {str(own): value for own, value in pairs if own != value}
        used = {each for value in new.values() for each in extents.references(value)}
        if not new.keys() <= set(self._lengths) - used or not (is_flat or len(given) == len(shape)):
            raise UnreadableError(f"the KY_SIZE of {label} does not fit the shape that its type has")
        self._known = {name: extents.substituted(value, new) for name, value in self._known.items()} | new
        return (*given, *shape[1:]) if is_flat else given

    def _extents(self, text: str, label: str) -> list[Extent]:
        """Of a list in parentheses. `x.size()` and `a::b` pass through the parser of C as single words."""
        text = re.sub(r"\s*::\s*", "$$", re.sub(r"\bstd::", "", _LENGTH.sub(r"\1$\2", text)))
        try:
            nodes = c_parser.CParser().parse(f"int x = f{text};").ext[0].init.args.exprs
        except (c_parser.ParseError, AttributeError):
            raise UnreadableError(f"the KY_SIZE of {label} is not a list of integer expressions") from None
        return [extents.substituted(read_extent(x, self._names, self._constant), self._names) for x in nodes]

    def _constant(self, node: Any) -> int | None:
        text = c_text(node).replace("$$", "::")
        return self._constants[text] if text in self._constants else self._ask(text)
