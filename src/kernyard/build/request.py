"""What a user asks to have built, checked and in one normal form."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from kernyard.errors import ArgumentError, LoadError, shortened

PathLike: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = PathLike | bytes | Iterable[PathLike | bytes]

BUILD_OPTIONS = ("signatures", "exports", "libraries", "include", "define", "flags")
LOAD_OPTIONS = (*BUILD_OPTIONS, "imports")  # the keywords of Target.load
MAX_SOURCE_BYTES = 256 << 20
HEADER_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
HEADER_OPTIONS = ("-iquote", "-I", "-isystem", "-idirafter", "--embed-dir=", "-Wa,-I")
_MAX_RESPONSE_FILES = 64


class NoSuchFunctionError(LoadError):
    """One that exports= names."""

    def __init__(self, message: str, function: str = "") -> None:
        super().__init__(message)
        self.function = function


@dataclass(frozen=True)
class Confinement:
    """What the compiler may read besides the system's files and what the options name. Paths are real.

    A `project` adds its sources' folders, and headers and sources that it reaches by a relative path.
    A `capture` and a `candidate` add only `readable`, and need Landlock. What is `trusted` may read all.
    """

    of: Literal["project", "capture", "candidate", "trusted"]
    readable: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()  # even from what is trusted, unless they are `readable`
    seconds: float | None = None  # for each step; memory and the size of files are then limited too
    # Names one run of a check. What is built in it may be used again in it, even if it was not watched.
    run: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Request:
    """What to build."""

    files: tuple[str | bytes, ...]  # absolute paths, or contents
    signatures: str | None = None  # C declarations
    header: str | None = None  # or the absolute path of a file of them
    exports: tuple[str, ...] | None = None
    libraries: tuple[str, ...] = ()  # names, or absolute paths
    include: tuple[str, ...] = ()
    define: tuple[str, ...] = ()  # NAME or NAME=VALUE
    flags: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    # Signatures that need no reading, as a capture has them: the result of encoding.dump_signatures.
    declared: str | None = None
    is_disposable: bool = False  # nobody will load it again, as with a check's candidate
    keeps_object: bool = False  # that of the first file, in the image's folder
    is_sanitized: bool = False  # with the checks of native/build/sanitizer.c
    is_from_program: bool = False  # its libraries may leave symbols for a program that is not there
    environment: tuple[str, ...] = ()  # NAME=VALUE in plain words, set before its libraries start
    setup: tuple[str, ...] = ()  # functions to call after ky_init; those that it lacks are passed over
    needed: tuple[str, ...] = ()  # paths of libraries that others need, ahead of any that a search finds
    confinement: Confinement | None = None  # None leaves it to the target
    directory: str | None = None  # where the compiler runs, if not in the working directory
    functions: tuple[object, ...] = field(default=(), repr=False)  # Triton's, in place of files

    @property
    def working_directory(self) -> str:
        with suppress(FileNotFoundError):
            return self.directory or os.getcwd()
        return "/"  # it has been removed

    @property
    def label(self) -> str:
        """A short name for messages."""
        names = [os.path.basename(f) if isinstance(f, str) else "<bytes>" for f in self.files]
        names += [python_function(each).__name__ for each in self.functions]
        names = names or list(self.libraries) or ["<nothing>"]
        return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")

    def directories_after(self, *options: str) -> list[str]:
        """The absolute paths that the flags give to options such as -I, joined to them or apart."""
        words = self.expanded_flags()
        return [
            self._absolute(flag.removeprefix(option).removeprefix(",") or following)
            for flag, following in zip(words, (*words[1:], ""), strict=False)
            for option in options
            if flag.startswith(option)
        ]

    def header_directories(self) -> list[str]:
        """All that the user has the compiler search, by whichever means."""
        listed = [
            path for name in HEADER_VARIABLES if os.environ.get(name) for path in os.environ[name].split(":")
        ]
        return [
            *self.include,
            *(x for option in HEADER_OPTIONS for x in self.directories_after(option)),
            *map(os.path.abspath, listed),
        ]

    def files_in_flags(self) -> list[str]:
        """Such as an object, a response file, a linker script or a header to include first."""
        words = [
            word
            for flag in (*self.flags, *self.expanded_flags())
            for word in (flag, *re.split("[,=@]|^-T|^-include", flag))
        ]
        return list(dict.fromkeys(filter(os.path.isfile, map(self._absolute, words))))

    def named_files(self) -> list[str]:
        given = [file for file in (*self.files, self.header) if isinstance(file, str)]
        return [*given, *filter(os.path.isabs, self.libraries), *self.files_in_flags()]

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.working_directory, path))

    def expanded_flags(self) -> list[str]:
        """With what a response file says in its place."""
        pending, flags, room = list(reversed(self.flags)), [], _MAX_RESPONSE_FILES
        while pending:
            flags.append(flag := pending.pop())
            if (
                flag.startswith("@")
                and (room := room - 1) >= 0
                and os.path.isfile(path := self._absolute(flag[1:]))
            ):
                with suppress(OSError, ValueError), open(path, "rb") as file:
                    pending += reversed(shlex.split(os.fsdecode(file.read().replace(b"\0", b""))))
                    flags.pop()
        return flags


def as_project(request: Request) -> Request:
    """For a target that confines kernels, whose sources must not get at files through the compiler."""
    return request if request.confinement else replace(request, confinement=Confinement("project"))


def make_request(
    files: Files,
    *,
    signatures: PathLike | None = None,
    exports: Iterable[str] | None = None,
    libraries: Iterable[PathLike] | None = None,
    include: Iterable[PathLike] | None = None,
    define: Mapping[str, object] | None = None,
    flags: Iterable[str] | None = None,
    imports: Iterable[str] | None = None,
) -> Request:
    """Takes the arguments of Target.load. Raises ArgumentError and LoadError."""
    text = header = None
    if isinstance(signatures, str) and not os.path.isfile(signatures) and re.search("[(;#]", signatures):
        text = signatures.removeprefix("\ufeff").replace("\xa0", " ")  # as pasted from a web page
    elif signatures is not None:
        header = _existing_file(signatures, "signatures")
    if isinstance(flags, str):
        raise ArgumentError(f"flags must be a list, such as {flags.split()!r}, not one string")
    all_flags = [_text(flag, "flags") for flag in _listed(flags, "flags")]
    named = [flag[2:] for flag in all_flags if flag.startswith("-l")]
    given = _listed(files, "files")
    return Request(
        files=tuple(
            bytes(file) if isinstance(file, bytes | bytearray | memoryview) else _existing_file(file, "files")
            for file in given
            if not is_triton_function(file)
        ),
        functions=tuple(filter(is_triton_function, given)),
        signatures=text,
        header=header,
        exports=None if exports is None else _function_names(exports),
        libraries=(*map(_library, _listed(libraries, "libraries")), *named),
        include=tuple(os.path.abspath(_text(d, "include")) for d in _listed(include, "include")),
        define=_macros(define),
        flags=tuple(flag for flag in all_flags if not flag.startswith("-l")),
        imports=tuple(sorted(identifiers(imports, "imports"))),
    )


def is_triton_function(value: object) -> bool:
    """Imports nothing."""
    return isinstance(value, getattr(sys.modules.get("triton"), "KernelInterface", ()))


def needs_gpu(label: str, language: str) -> LoadError:
    return LoadError(
        f"{label} is {language}; use the target cuda:sim (--on cuda:sim), or cuda if there is a GPU"
    )


def python_function(function: Any) -> Any:
    """What is under Triton's decorators."""
    while hasattr(function, "fn"):
        function = function.fn
    return function


def _listed(value: object, what: str) -> list[object]:
    if value is None:
        return []
    if isinstance(value, str | os.PathLike | bytes | bytearray | memoryview) or is_triton_function(value):
        return [value]
    if not isinstance(value, Iterable):
        raise ArgumentError(f"{what} must be a list, not {type(value).__name__}")
    return list(value)


def _text(value: object, what: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ArgumentError(f"{what} takes strings or paths, not {type(value).__name__}")
    if "\0" in (text := os.fsdecode(value)):
        raise ArgumentError(f"{what}: {text!r} contains a NUL character")
    return text


def _existing_file(value: object, what: str) -> str:
    path = _text(value, what)
    if os.path.isfile(path):
        return os.path.abspath(path)
    if os.path.exists(path):
        raise LoadError(f"{path} is not a regular file; name the files to load")
    if "{" in path:
        raise LoadError("a str is a path; to load source text, pass it as bytes: text.encode()")
    raise LoadError(f"{path}: no such file")


def _library(value: object) -> str:
    name = _text(value, "libraries")
    is_path = "/" in name or (re.search(r"\.(a|elf|axf|so[.\d]*)$", name) and os.path.exists(name))
    return _existing_file(name, "libraries") if is_path else name


def identifiers(values: object, what: str) -> tuple[str, ...]:
    names = [_text(value, what) for value in _listed(values, what)]
    for name in names:
        if not re.fullmatch(r"(?!\d)[\w$]+", name):
            raise ArgumentError(f"{what}: {name!r} is not a C identifier")
    return tuple(dict.fromkeys(names))


def _function_names(values: object) -> tuple[str, ...]:
    from kernyard.signature.cxx import MAX_NAME, split_name  # not needed without exports=

    names = []
    for text in (_text(value, "exports") for value in _listed(values, "exports")):
        if (name := text if text.isidentifier() else split_name(text)) is None:
            raise ArgumentError(
                f"exports: {shortened(text, 80)!r} is not a C identifier, nor a name of C++ of up to "
                f"{MAX_NAME} characters, such as 'dsp::sum<float, 2>' or 'scale(float *, int)'"
            )
        names.append(str(name))
    return tuple(dict.fromkeys(names))


def _macros(define: object) -> tuple[str, ...]:
    if define is None:
        return ()
    if not isinstance(define, Mapping):
        raise ArgumentError(f"define must be a dict, such as {{'N': 8}}, not {type(define).__name__}")
    macros = []
    for name, value in define.items():
        if not isinstance(name, str) or not re.fullmatch(r"(?!\d)\w+(\([\w\s,.]*\))?", name):
            raise ArgumentError(f"define: {name!r} is not a macro name")
        macro = name if value is None else f"{name}={int(value) if isinstance(value, bool) else value}"
        if re.search(r"[\0\r\n]", macro):
            raise ArgumentError(f"define: the value of {name} must be one line of text")
        macros.append(macro)
    return tuple(macros)
