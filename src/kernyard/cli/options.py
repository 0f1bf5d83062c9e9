"""The options that mean the same in every command, and their values for the Python interface."""

from __future__ import annotations

import ast
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, TypeAlias

from typer import Option

from kernyard.errors import ArgumentError
from kernyard.signature import cxx
from kernyard.targets.registry import DEFAULT_SPEC, option_refusal

Word: TypeAlias = str | None
Words: TypeAlias = list[str] | None  # of an option that may be repeated


def option(usage: str, description: str, panel: str | None = None, **limits: Any) -> Any:
    """`usage` is its names and then what stands for its value, if it takes one: `-o --output DIR`."""
    *names, last = usage.split()
    names, metavar = ([*names, last], None) if last.startswith("-") else (names, last)
    return Option(*names, metavar=metavar, help=description, rich_help_panel=panel, **limits)


On = Annotated[Words, option("--on TARGET,...", "Where to run; `kernyard targets` lists the choices.")]
Threads = Annotated[int | None, option("--threads N", "The most threads a kernel may use.")]
ConnectOptions = Annotated[
    Words,
    option("--option KEY=VALUE", "Any option of the target, such as vector_bits=512. Repeat it for more."),
]
KernelName = Annotated[Word, option("--kernel -k NAME", "The kernel, if there is more than one.")]
Patterns = Annotated[
    Words, option("--kernel -k PATTERN", "The kernels: a name or a shell pattern. Repeat it for more.")
]
Launches = Annotated[Word, option("--launches 0,5-9", "Only these launches of each kernel, from 0.")]
Libraries = Annotated[
    Words, option("--in PATTERN", "Only kernels in these libraries or programs: a name, a path or a pattern.")
]
Rtol = Annotated[float | None, option("--rtol X", "Relative tolerance for floats.", min=0)]
Atol = Annotated[float | None, option("--atol X", "Absolute tolerance for floats.", min=0)]
Setup = Annotated[
    Words, option("--setup NAME", "Call this entry first, without arguments, in the code that has it.")
]
Trusted = Annotated[bool, option("--trusted", "Build the capture's sources without confinement.")]
# Name the parameter `as_json`, and errors are reported as JSON too.
Json = Annotated[bool, option("--json", "Print JSON for programs to read.")]

_BUILDING = "Building"
_ASSIGNMENT = re.compile(r"((?!\d)[\w$]+(?:\.[\w$]+)*)=(.*)", re.DOTALL)
_PLAIN_NAME = re.compile(r"\s*((?!exec:)[\w.:+-]*)\s*(?:,|$)")
_SIZE = re.compile(r"\s*([0-9]{1,19}(?:\.[0-9]{1,9})?)\s*(?:([KMGT])i?)?B?\s*", re.IGNORECASE)


class Group:
    """A dataclass of options. A command takes them all through one parameter of its type."""


@dataclass(frozen=True)
class Declaring(Group):
    """How C declarations are read."""

    include: Annotated[Words, option("-I --include DIR", "Search DIR for headers.", _BUILDING)] = None
    define: Annotated[Words, option("-D --define MACRO[=VALUE]", "Define a macro.", _BUILDING)] = None
    signature: Annotated[
        Words, option("--signature DECLS|HEADER", "C declarations, as text or in a header.", _BUILDING)
    ] = None

    def keywords(self) -> dict[str, Any]:
        """Those of Target.load, for the options that were given."""
        macros = [macro.partition("=") for macro in self.define or ()]
        define = {name: value if equals else None for name, equals, value in macros}
        return given(include=self.include, define=define or None, signatures=_joined(self.signature))


@dataclass(frozen=True)
class Building(Declaring):
    export: Annotated[Words, option("--export NAME,...", "Offer only these functions.", _BUILDING)] = None
    library: Annotated[Words, option("-l --library NAME|PATH", "Link a library.", _BUILDING)] = None
    flags: Annotated[Words, option("--flags 'FLAG...'", "Pass flags to the compiler.", _BUILDING)] = None

    def keywords(self) -> dict[str, Any]:
        try:
            flags = [word for text in self.flags or () for word in shlex.split(text)]
        except ValueError as error:
            raise ArgumentError(f"--flags: {str(error).lower()}") from None
        exports = split_names(self.export) or None
        return super().keywords() | given(exports=exports, libraries=self.library, flags=flags or None)


@dataclass(frozen=True)
class Launching(Group):
    """The options of a target and of its launches."""

    timeout: Annotated[float | None, option("--timeout SECONDS", "The time limit of a call.")] = None
    threads: Threads = None
    memory: Annotated[Word, option("--memory SIZE", "The target's memory, such as 65536, 64K or 2M.")] = None
    flash: Annotated[Word, option("--flash SIZE", "An emulated core's flash, for code and constants.")] = None
    others: ConnectOptions = None
    global_size: Annotated[
        Word, option("--global-size X[,Y[,Z]]", "Work-items on an accelerator: numbers or expressions.")
    ] = None
    local_size: Annotated[
        Word, option("--local-size X[,Y[,Z]]", "Work-items of each group on an accelerator.")
    ] = None
    grid: Annotated[Word, option("--grid X[,Y[,Z]]", "Blocks of a CUDA kernel: numbers or expressions.")] = (
        None
    )
    block: Annotated[Word, option("--block X[,Y[,Z]]", "Threads of each block of a CUDA kernel.")] = None
    shared_bytes: Annotated[Word, option("--shared-bytes N", "Dynamic shared memory of each block.")] = None

    def keywords(self, spec: str | None, among: Sequence[str] = ()) -> dict[str, Any]:
        """Those of `connect`, for the options that were given. See `with_options`."""
        own = given(timeout=self.timeout, threads=self.threads, memory=byte_count(self.memory, "--memory"))
        sizes = given(global_size=self.global_size, local_size=self.local_size)
        sizes |= given(grid=self.grid, block=self.block, shared_bytes=self.shared_bytes)
        own |= {name: _option_value(text) for name, text in sizes.items()}
        flash = [f"flash={byte_count(self.flash, '--flash')}"] if self.flash else []
        return with_options(own, [*flash, *(self.others or ())], spec, among)


def with_options(
    own: dict[str, Any], texts: Words, spec: str | None, among: Sequence[str] = ()
) -> dict[str, Any]:
    """Adds each --option, unless it is only for others `among` a command's targets. None is a default."""
    found = dict(own)
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not equals or not (name := key.strip().replace("-", "_")).isidentifier():
            raise ArgumentError(f"--option takes KEY=VALUE, not {text!r}")
        if name in found:
            raise ArgumentError(f"{name} is given twice")
        if not (refusal := option_refusal(spec, name)):
            found[name] = _option_value(value)
        elif all(option_refusal(other, name) for other in among):
            raise ArgumentError(f"--option: {refusal}")
    return found


def _option_value(text: str) -> Any:
    """What Python would write, a size, or else the text."""
    with suppress(ArgumentError):
        return byte_count(text, "--option")
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    return text


def given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def split_names(texts: Words) -> list[str]:
    return [name.strip() for text in texts or () for name in cxx.split_list(text) if name.strip()]


def byte_count(text: Word, flag: str) -> int | None:
    """K, M, G and T are powers of 1024, as in a chip's data sheet."""
    if text is None:
        return None
    if not (match := _SIZE.fullmatch(text)) or ("." in match[1] and not match[2]):
        raise ArgumentError(f"{flag} is {text!r}, but must be a size such as 65536, 64K or 1.5G")
    count = int(Decimal(match[1]) * (1 << 10 * " KMGT".index((match[2] or " ").upper())))
    if count >> 63:
        raise ArgumentError(f"{flag} is {text!r}, which is more than any machine has")
    return count


def _joined(values: Words) -> str | None:
    """Every --signature as one value for signatures=."""
    if not values or len(values) == 1:
        return values[0] if values else None
    return "\n".join(
        f"{value}\n;" if re.search("[(;#]", value) and not os.path.isfile(value) else _including(value)
        for value in values
    )


def _including(header: str) -> str:
    if not os.path.isfile(header):
        raise ArgumentError(f"--signature: {header}: no such file")
    if re.search('["\r\n]', path := os.path.abspath(header)):
        raise ArgumentError(f"--signature: C cannot include the path {path!r}; give it alone")
    return f'#include "{path}"'


def target_specs(on: Words) -> list[str]:
    """Commas separate only plain names: a URL or a command runs to the end of its --on."""
    specs = []
    for rest in on or [DEFAULT_SPEC]:
        while rest and (match := _PLAIN_NAME.match(rest)):
            specs.append(match[1])
            rest = rest[match.end() :]
        specs.append(rest)
    if not any(specs):
        raise ArgumentError("--on names no target; `kernyard targets` lists them")
    return [spec for spec in specs if spec]


def one_target(on: Words) -> str:
    first, *others = target_specs(on)
    if others:
        raise ArgumentError(f"--on names {len(others) + 1} targets, but this command takes one")
    return first


def split_assignments(words: Iterable[str] | None) -> tuple[list[str], dict[str, str]]:
    """The files among a command's words, and the text of each NAME=VALUE."""
    files, values = [], {}
    for word in words or ():
        match = _ASSIGNMENT.fullmatch(word)
        if match is None or os.path.isfile(word):
            files.append(word)
        elif match[1] in values:
            raise ArgumentError(f"{match[1]} is given twice")
        else:
            values[match[1]] = match[2]
    return files, values
