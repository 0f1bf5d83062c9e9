"""The options that mean the same in every command, and their values for the Python interface."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

from typer import Option

from kernyard.errors import ArgumentError
from kernyard.targets.registry import DEFAULT_SPEC

_BUILDING = "Building"

Include = Annotated[
    list[str] | None,
    Option("-I", "--include", metavar="DIR", help="Search DIR for headers.", rich_help_panel=_BUILDING),
]
Define = Annotated[
    list[str] | None,
    Option("-D", "--define", metavar="MACRO[=VALUE]", help="Define a macro.", rich_help_panel=_BUILDING),
]
Export = Annotated[
    list[str] | None,
    Option("--export", metavar="NAME,...", help="Offer only these functions.", rich_help_panel=_BUILDING),
]
Signatures = Annotated[
    list[str] | None,
    Option(
        "--signature",
        metavar="DECLS|HEADER",
        help="C declarations, as text or in a header.",
        rich_help_panel=_BUILDING,
    ),
]
Library = Annotated[
    list[str] | None,
    Option("-l", "--library", metavar="NAME|PATH", help="Link a library.", rich_help_panel=_BUILDING),
]
Flags = Annotated[
    list[str] | None,
    Option("--flags", metavar="'FLAG...'", help="Pass flags to the compiler.", rich_help_panel=_BUILDING),
]
On = Annotated[
    list[str] | None,
    Option("--on", metavar="TARGET,...", help="Where to run; `kernyard targets` lists the choices."),
]
Timeout = Annotated[float | None, Option("--timeout", metavar="SECONDS", help="The time limit of a call.")]
GlobalSize = Annotated[
    str | None, Option(metavar="X[,Y[,Z]]", help="Work-items of a kernel on an accelerator.")
]
LocalSize = Annotated[
    str | None, Option(metavar="X[,Y[,Z]]", help="Work-items of each group on an accelerator.")
]
Threads = Annotated[int | None, Option("--threads", metavar="N", help="The most threads a kernel may use.")]
Memory = Annotated[
    str | None, Option("--memory", metavar="SIZE", help="The target's memory, such as 65536, 64K or 2M.")
]
KernelName = Annotated[
    str | None, Option("--kernel", "-k", metavar="NAME", help="The kernel, if there is more than one.")
]
Pattern = Annotated[
    str | None, Option("--kernel", "-k", metavar="PATTERN", help="The kernels: a name or a shell pattern.")
]
Patterns = Annotated[
    list[str] | None,
    Option(
        "--kernel",
        "-k",
        metavar="PATTERN",
        help="The kernels: a name or a shell pattern. Repeat it for more.",
    ),
]
Launches = Annotated[
    str | None, Option("--launches", metavar="0,5-9", help="Only these launches of each kernel, from 0.")
]
Rtol = Annotated[float | None, Option("--rtol", min=0, metavar="X", help="Relative tolerance for floats.")]
Atol = Annotated[float | None, Option("--atol", min=0, metavar="X", help="Absolute tolerance for floats.")]
# Name the parameter `as_json`, and errors are reported as JSON too.
Json = Annotated[bool, Option("--json", help="Print JSON for programs to read.")]

_ASSIGNMENT = re.compile(r"((?!\d)[\w$]+(?:\.[\w$]+)*)=(.*)", re.DOTALL)
_PLAIN_NAME = re.compile(r"\s*((?!exec:)[\w.:+-]*)\s*(?:,|$)")
_SIZE = re.compile(r"\s*([0-9]{1,19}(?:\.[0-9]{1,9})?)\s*(?:([KMGT])i?)?B?\s*", re.IGNORECASE)


class Group:
    """A dataclass of options. A command takes them all through one parameter of its type."""


@dataclass(frozen=True)
class Declaring(Group):
    """How C declarations are read."""

    include: Include = None
    define: Define = None
    signature: Signatures = None

    def keywords(self) -> dict[str, Any]:
        """Those of Target.load, for the options that were given."""
        macros = [macro.partition("=") for macro in self.define or ()]
        define = {name: value if equals else None for name, equals, value in macros}
        return _given(
            {"include": self.include, "define": define, "signatures": joined_signatures(self.signature)}
        )


@dataclass(frozen=True)
class Building(Declaring):
    export: Export = None
    library: Library = None
    flags: Flags = None

    def keywords(self) -> dict[str, Any]:
        try:
            flags = [word for text in self.flags or () for word in shlex.split(text)]
        except ValueError as error:
            raise ArgumentError(f"--flags: {str(error).lower()}") from None
        exports = [name.strip() for names in self.export or () for name in names.split(",") if name.strip()]
        return super().keywords() | _given({"exports": exports, "libraries": self.library, "flags": flags})


@dataclass(frozen=True)
class Connecting(Group):
    timeout: Timeout = None
    threads: Threads = None
    memory: Memory = None

    def keywords(self) -> dict[str, Any]:
        """Those of `connect`, for the options that were given."""
        given = {
            "timeout": self.timeout,
            "threads": self.threads,
            "memory": byte_count(self.memory, "--memory"),
        }
        return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True)
class Launching(Connecting):
    """For commands whose launches are new ones, and so need their work sizes."""

    global_size: GlobalSize = None
    local_size: LocalSize = None

    def keywords(self) -> dict[str, Any]:
        return {**super().keywords(), **_work_sizes(self.global_size, self.local_size)}


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


def byte_count(text: str | None, option: str) -> int | None:
    """K, M, G and T are powers of 1024, as in a chip's data sheet."""
    if text is None:
        return None
    if not (match := _SIZE.fullmatch(text)) or ("." in match[1] and not match[2]):
        raise ArgumentError(f"{option} is {text!r}, but must be a size such as 65536, 64K or 1.5G")
    count = int(Decimal(match[1]) * (1 << 10 * " KMGT".index((match[2] or " ").upper())))
    if count >> 63:
        raise ArgumentError(f"{option} is {text!r}, which is more than any machine has")
    return count


def joined_signatures(values: list[str] | None) -> str | None:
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


def target_specs(on: list[str] | None, default: str = DEFAULT_SPEC) -> list[str]:
    """Commas separate only plain names: a URL or a command runs to the end of its --on."""
    specs = []
    for rest in on or [default]:
        while rest and (match := _PLAIN_NAME.match(rest)):
            specs.append(match[1])
            rest = rest[match.end() :]
        specs.append(rest)
    if not any(specs):
        raise ArgumentError("--on names no target; `kernyard targets` lists them")
    return [spec for spec in specs if spec]


def one_target(on: list[str] | None, default: str = DEFAULT_SPEC) -> str:
    first, *others = target_specs(on, default)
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


def _work_sizes(global_size: str | None, local_size: str | None) -> dict[str, Any]:
    """Options of `connect` for an OpenCL device: those that were given."""
    given = {"global_size": global_size, "local_size": local_size}
    try:
        return {name: tuple(map(int, text.split(","))) for name, text in given.items() if text is not None}
    except ValueError:
        raise ArgumentError("--global-size and --local-size take integers, such as 1024 or 64,64") from None
