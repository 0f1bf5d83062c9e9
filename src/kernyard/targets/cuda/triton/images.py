"""The image of Triton's functions. It holds their source, since each call may need other code."""

from __future__ import annotations

import ast
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

from kernyard.build import cache
from kernyard.build.entries import cached
from kernyard.build.image import Image, Inputs
from kernyard.build.interface import Interface
from kernyard.build.request import NoSuchFunctionError, Request
from kernyard.build.watched import Watched
from kernyard.errors import ArgumentError, BuildError, LoadError, listed
from kernyard.signature.encoding import load_signatures
from kernyard.signature.model import Signature, Void
from kernyard.signature.rules import unbindable
from kernyard.targets.cuda.sources.options import DEFAULT_ARCHITECTURE, read_options
from kernyard.targets.cuda.triton.files import FileAnswerer, read_texts, triton_folder
from kernyard.targets.cuda.triton.model import COMPILER_OPTIONS, Declared, Function

_UNTYPED = "only a call in Python gives it types; pass signatures="
_MOST_CONFIGS = 32  # that are tried


class Answerer(Protocol):
    def ask(self, question: str, name: str, key: object, *details: Any) -> Any: ...

    def require_unchanged(self, name: str) -> None: ...


@dataclass(frozen=True, kw_only=True)
class TritonImage(Image):
    answers: Answerer
    functions: Mapping[str, Function]
    constants: Mapping[str, Any]  # of define=


def build_triton(request: Request) -> TritonImage:
    triton_folder()
    for name in ("libraries", "imports"):
        if getattr(request, name):
            raise ArgumentError(f"Triton's kernels can have no {name}=")
    if request.functions and request.files:
        raise ArgumentError("load either Triton's functions or files, not both")
    answers, texts = _answers(request)
    functions = _offered(request, _described(answers, request.label))
    constants = dict(map(_constant, request.define))
    declared = load_signatures(request.declared) if request.declared else _written(request, functions)
    for function in functions.values():
        _require_parameters(function, constants, declared.get(function.name))
    offered = {
        name: declared.get(name) or unbindable(name, _UNTYPED, x.text) for name, x in functions.items()
    }
    interface = Interface.of(offered, (), (), {}, 0)
    names = {path: f"source-{number}" for number, path in enumerate(texts)}

    def make(directory: str, _: object) -> None:
        for path, name in names.items():
            cache.write(os.path.join(directory, name), texts[path].encode())

    key = request, texts, json.dumps(interface.data), [*map(id, request.functions)]
    directory = cached(key, make, is_own=True)
    copies = {path: os.path.join(directory, name) for path, name in names.items()}
    inputs = Inputs({path: cache.digest(copy) for path, copy in copies.items() if os.path.isabs(path)})
    return TritonImage(
        directory,
        request,
        interface,
        {},
        copies,
        inputs,
        is_generic=True,
        answers=answers,
        functions=functions,
        constants=constants,
    )


def _written(request: Request, functions: Mapping[str, Function]) -> dict[str, Signature]:
    """Those of signatures=."""
    if request.signatures is None and request.header is None:
        return {}
    from kernyard.targets.cuda.sources.written import written_signatures  # brings in the parsers

    options = read_options(request := replace(request, files=(), define=()), DEFAULT_ARCHITECTURE)
    with cache.work_directory() as work:
        return written_signatures(request, options, {name: name for name in functions}, work, Watched())


def _answers(request: Request) -> tuple[Answerer, dict[str, str]]:
    if request.functions:
        from kernyard.targets.cuda.triton.live import LiveAnswerer  # imports Triton

        return LiveAnswerer(request.functions), {}
    return FileAnswerer(request, texts := read_texts(request)), texts


def _described(answers: Answerer, label: str) -> dict[str, Function]:
    described = answers.ask("describe", "", None)
    try:
        for name in (name for name in described if not (name.isascii() and name.isidentifier())):
            raise LoadError(f"{label}: PTX cannot name a kernel {name!r:.80}; use only letters of ASCII")
        return {
            name: Function(
                name,
                tuple(Declared(str(x), bool(a), str(b), *map(bool, rest)) for x, a, b, *rest in parameters),
                tuple(map(str, decided)),
                tuple(map(str, ruled)),
                min(int(configs), _MOST_CONFIGS),
                tuple(map(str, used)),
            )
            for name, (parameters, decided, ruled, configs, used) in described.items()
        }
    except (TypeError, ValueError, AttributeError, OverflowError):
        raise BuildError(f"{label} garbled its compiler's answer") from None


def _offered(request: Request, functions: dict[str, Function]) -> dict[str, Function]:
    """As a static function of C is, one that others call is offered only by name."""
    if not functions:
        raise LoadError(f"{request.label} has no function under @triton.jit")
    if request.exports is None:
        called = {x for each in functions.values() for x in each.globals if x != each.name and request.files}
        return {name: each for name, each in functions.items() if name not in called}
    for name in set(request.exports) - functions.keys():
        raise NoSuchFunctionError(f"{request.label} has no function {name}; it has {listed(functions)}", name)
    return {name: functions[name] for name in request.exports}


class Formula(str):
    """A value of define= that is no literal. It may be an expression over the integer arguments."""


def _constant(macro: str) -> tuple[str, Any]:
    name, has_value, text = macro.partition("=")
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
        return name, ast.literal_eval(text) if has_value else True
    return name, Formula(text)


def _require_parameters(function: Function, constants: Mapping[str, Any], declared: Signature | None) -> None:
    names = [each.name for each in function.parameters]
    for name in constants.keys() & set(function.globals).difference(names, COMPILER_OPTIONS):
        raise LoadError(
            f"{name} is a global of {function.name}, which define= cannot change; make it a constexpr"
        )
    free = [name for name in names if name not in (*constants, *function.decided)]
    if declared and (len(declared.parameters) > len(free) or not isinstance(declared.result, Void)):
        problem = (
            "it returns nothing" if len(declared.parameters) <= len(free) else "it has too few parameters"
        )
        raise ArgumentError(f"{function.name} does not fit: {problem}\n  {declared.text}\n  {function.text}")
