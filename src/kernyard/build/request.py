"""What a user asks to have built, checked and in one normal form."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from kernyard.errors import ArgumentError, LoadError

PathLike: TypeAlias = str | os.PathLike[str]
Files: TypeAlias = PathLike | bytes | Iterable[PathLike | bytes]

BUILD_OPTIONS = ("signatures", "exports", "libraries", "include", "define", "flags")
LOAD_OPTIONS = (*BUILD_OPTIONS, "imports")  # the keywords of Target.load
MAX_SOURCE_BYTES = 256 << 20
LANGUAGES = {".c": "c", ".S": "assembler-with-cpp", ".s": "assembler"} | dict.fromkeys(
    (".cc", ".cpp", ".cxx", ".c++", ".C"), "c++"
)
_NAME = re.compile(r"(?!\d)[\w$]+")


@dataclass(frozen=True)
class Request:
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

    @property
    def label(self) -> str:
        """A short name for messages."""
        names = [os.path.basename(f) if isinstance(f, str) else "<bytes>" for f in self.files]
        names = names or list(self.libraries) or ["<nothing>"]
        return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")

    def directories_after(self, *options: str) -> list[str]:
        """The absolute paths that the flags give to options such as -I, joined to them or apart."""
        followed = zip(self.flags, (*self.flags[1:], ""), strict=False)
        return [
            os.path.abspath(flag.removeprefix(option) or following)
            for flag, following in followed
            for option in options
            if flag.startswith(option)
        ]

    def files_in_flags(self) -> list[str]:
        """Such as an object, a response file or a linker script."""
        words = [word for flag in self.flags for word in (flag, *re.split("[,=@]", flag))]
        return [os.path.abspath(word) for word in words if os.path.isfile(word)]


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
    return Request(
        files=tuple(
            bytes(file) if isinstance(file, bytes | bytearray | memoryview) else _existing_file(file, "files")
            for file in _listed(files, "files")
        ),
        signatures=text,
        header=header,
        exports=None if exports is None else _names(exports, "exports"),
        libraries=(*map(_library, _listed(libraries, "libraries")), *named),
        include=tuple(os.path.abspath(_text(d, "include")) for d in _listed(include, "include")),
        define=_macros(define),
        flags=tuple(flag for flag in all_flags if not flag.startswith("-l")),
        imports=tuple(sorted(_names(imports, "imports"))),
    )


def _listed(value: object, what: str) -> list[object]:
    if value is None:
        return []
    if isinstance(value, str | os.PathLike | bytes | bytearray | memoryview):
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
    is_path = "/" in name or (re.search(r"\.(a|so[.\d]*)$", name) and os.path.exists(name))
    return _existing_file(name, "libraries") if is_path else name


def _names(values: object, what: str) -> tuple[str, ...]:
    names = [_text(value, what) for value in _listed(values, what)]
    for name in names:
        if not _NAME.fullmatch(name):
            raise ArgumentError(f"{what}: {name!r} is not a C identifier")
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
