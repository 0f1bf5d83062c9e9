"""Finds libraries, and the libraries that those need, as the linker and the loader would."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache as remember

from kernyard.build.inputs import Binary, read_binary
from kernyard.build.request import Request
from kernyard.build.toolchain import Toolchain
from kernyard.build.watched import Watched
from kernyard.errors import LoadError

MAX_LIBRARIES = 256
_PARTS_OF_LIBC = ("c", "m", "pthread", "dl", "rt", "util", "resolv", "mvec")
_LIBC = re.compile(rf"lib({'|'.join(_PARTS_OF_LIBC)})\.so[.\d]*|ld-linux.*|ld-musl.*|libc\.musl.*")


@dataclass(eq=False)
class Library:
    """A shared library. A system one is left where the dynamic loader finds it by `name`."""

    binary: Binary
    name: str  # as others need it
    is_system: bool
    needs: dict[str, Library] = field(default_factory=dict)

    def closure(self) -> list[Library]:
        """Itself and all that it needs."""
        found = [self]
        for library in found:
            found += [needed for needed in library.needs.values() if needed not in found]
        return found


def is_libc(name: str) -> bool:
    return _LIBC.fullmatch(name) is not None


@remember
def _system_libraries() -> dict[str, list[str]]:
    """What the dynamic loader finds without any search path, by name."""
    found: dict[str, list[str]] = {}
    if ldconfig := shutil.which("ldconfig", path=f"{os.defpath}:/sbin:/usr/sbin"):
        listing = subprocess.run([ldconfig, "-p"], capture_output=True, check=False).stdout
        for name, path in re.findall(r"^\s+(\S+) \(.*\) => (.+)$", os.fsdecode(listing), re.MULTILINE):
            found.setdefault(name, []).append(path)
    return found


def _directories(variable: str) -> list[str]:
    return [d for d in os.environ.get(variable, "").split(":") if d]


def search_directories(request: Request, toolchain: Toolchain) -> list[str]:
    given = request.directories_after("-L")
    return given + (_directories("LIBRARY_PATH") + _directories("LD_LIBRARY_PATH")) * toolchain.is_native


def _first_usable(paths: Sequence[str], machine: str, watched: Watched) -> Binary | None:
    for path in paths:
        watched.add(path, is_system=True)
        with suppress(OSError, LoadError):  # the loader too passes over other machines' files
            return read_binary(path, machine)
    return None


def find_library(name: str, request: Request, toolchain: Toolchain, watched: Watched) -> Binary | None:
    """An entry of libraries=. None for a name that is the linker's business, such as "m"."""
    if os.path.isabs(name):
        watched.add(name)
        return read_binary(name, toolchain.machine)
    if name in _PARTS_OF_LIBC or is_libc(name):
        return None
    files = [name] if re.search(r"\.(a|so[.\d]*)$", name) else [f"lib{name}.so", f"lib{name}.a"]
    paths = [os.path.join(d, file) for d in search_directories(request, toolchain) for file in files]
    if found := _first_usable(paths, toolchain.machine, watched):
        watched.add(found.path)
        return found
    paths = []
    if toolchain.is_native:
        known = _system_libraries()
        paths = [p for n in known if n == files[0] or n.startswith(files[0] + ".") for p in known[n]]
    if not toolchain.is_zig:
        printed = (toolchain.run([*toolchain.c, f"-print-file-name={file}"]) for file in files)
        paths += [path for line in printed if os.path.isabs(path := os.fsdecode(line.strip()))]
    if found := _first_usable(paths, toolchain.machine, watched):
        return found
    raise LoadError(
        f"libraries: cannot find {files[0]} for {toolchain.machine}; install it, or give its path"
    )


class Resolver:
    """Builds the graph of shared libraries, libc aside."""

    def __init__(
        self, request: Request, toolchain: Toolchain, watched: Watched, given: Sequence[Binary] = ()
    ) -> None:
        """A library that was `given` serves as a dependency ahead of any that a search would find."""
        shared = [binary for binary in given if binary.is_shared]
        self._given = {os.path.basename(binary.path): binary.path for binary in shared}
        self._given |= {name: binary.path for binary in shared if (name := binary.members[0].soname)}
        self._given |= {os.path.basename(path): path for path in request.needed}
        self._toolchain, self._watched = toolchain, watched
        self._directories = search_directories(request, toolchain)
        self._by_file: dict[str, Library] = {}

    def add(self, binary: Binary, name: str | None = None, inherited: Sequence[str] = ()) -> Library:
        real = os.path.realpath(binary.path)
        if real in self._by_file:
            return self._by_file[real]
        if len(self._by_file) == MAX_LIBRARIES:
            raise LoadError(f"{binary.path} brings the module over {MAX_LIBRARIES} shared libraries")
        elf = binary.members[0]
        name = name or elf.soname or os.path.basename(binary.path)
        system = _system_libraries().get(name, []) if self._toolchain.is_native else []
        library = self._by_file[real] = Library(binary, name, real in map(os.path.realpath, system))
        origins = dict.fromkeys((os.path.dirname(binary.path), os.path.dirname(real)))
        search = [
            directory.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)
            for directory in elf.search_path
            for origin in origins
        ]
        for needed in elf.needed:
            if not is_libc(needed):
                library.needs[needed] = self.find(needed, binary.path, [*search, *inherited], list(origins))
        return library

    def find(self, name: str, by: str, search: Sequence[str] = (), beside: Sequence[str] = ()) -> Library:
        for library in self._by_file.values():
            if library.name == name:
                return library
        binary = _first_usable(
            list(self._candidates(name, search, beside)), self._toolchain.machine, self._watched
        )
        if binary is None or not binary.is_shared:
            raise LoadError(f"{by} needs {name}, which was not found; add its path to libraries=")
        library = self.add(binary, name, search)
        if not library.is_system:
            if (guard := self._toolchain.guard) and not guard.may_read(binary.path):
                raise LoadError(f"{by} needs {name}, which it may not read; add its path to libraries=")
            self._watched.add(binary.path)
        return library

    def _candidates(self, name: str, search: Sequence[str], beside: Sequence[str]) -> Iterator[str]:
        if given := self._given.get(os.path.basename(name)):
            yield given
        if "/" in name:
            yield os.path.abspath(name)
        yield from (os.path.join(directory, name) for directory in (*search, *self._directories))
        if self._toolchain.is_native:
            yield from _system_libraries().get(name, [])
        yield from (os.path.join(directory, name) for directory in beside)
