"""From a Request's files to the Unit that a device's driver compiles."""

from __future__ import annotations

import codecs
import json
import os
from contextlib import suppress

from kernyard.build import cache
from kernyard.build.inputs import contents_of
from kernyard.build.languages import LANGUAGES
from kernyard.build.request import Request
from kernyard.build.toolchain import INCLUDE
from kernyard.build.units import Unit, UnitKind
from kernyard.errors import ArgumentError, BuildError, LoadError

ARGUMENT_INFO = "-cl-kernel-arg-info"
_SPIRV_MAGIC = b"\x03\x02\x23\x07"


def read_code(file: str | bytes) -> tuple[UnitKind, bytes]:
    """A file's kind and contents. A source's messages will name its file."""
    name = file if isinstance(file, str) else "<bytes>"
    if os.path.splitext(name)[1] in LANGUAGES:
        raise LoadError(f"{name}: an OpenCL device runs OpenCL C (.cl) and program binaries, not C")
    file = contents_of(file)
    if file.startswith(_SPIRV_MAGIC):
        return "il", file
    if b"\0" in file or b"\n.address_size " in file:  # NVIDIA's binaries are PTX, which is text
        return "binary", file
    line = f"#line 1 {json.dumps(name, ensure_ascii=False)}\n".encode(errors="replace")
    return "source", line + file.removeprefix(codecs.BOM_UTF8) + b"\n"


def _can_be_quoted(path: str) -> bool:
    return path.isprintable() and not any(character in path for character in "\"'\\")


def include_option(directory: str) -> str:
    """Drivers disagree on quotes, so a directory that would need them is reached through a link."""
    if " " in directory or not _can_be_quoted(directory):
        link = cache.entry("files", cache.key("include", directory))
        try:
            with suppress(FileExistsError):
                cache.make_directories(os.path.dirname(link))
                os.symlink(directory, link)
        except OSError as error:
            raise cache.unwritable(error.strerror) from error
        if not _can_be_quoted(directory := link):
            raise BuildError(
                f"no OpenCL driver can be given a path in the cache {cache.root()!r}; "
                "set KERNYARD_CACHE to a directory without quotes, backslashes or unprintable characters"
            )
    return f'-I "{directory}"' if " " in directory else f"-I {directory}"


def searched_folders(request: Request) -> tuple[str, ...]:
    folders = [os.path.dirname(file) for file in request.files if isinstance(file, str)]
    return tuple(dict.fromkeys([*folders, *request.include]))


def read_unit(request: Request) -> Unit:
    """The files as one piece of code, with the options that they need."""
    if request.libraries or request.imports:
        raise ArgumentError("an OpenCL program can have neither libraries= nor imports=")
    pieces = [read_code(file) for file in request.files]
    if len(pieces) == 1 and pieces[0][0] != "source":
        return Unit(*pieces[0], " ".join(request.flags))
    if {kind for kind, _ in pieces} != {"source"}:
        raise LoadError("an OpenCL program is one or more sources, or a single binary")
    # Macros go into the text, since drivers split options at spaces.
    macros = [f"#define {m.replace('=', ' ', 1) if '=' in m else m + ' 1'}\n" for m in request.define]
    code = b"".join(["".join(macros).encode(errors="replace"), *(code for _, code in pieces)])
    directories = map(include_option, (*searched_folders(request), INCLUDE))
    return Unit("source", code, " ".join([ARGUMENT_INFO, *directories, *request.flags]))
