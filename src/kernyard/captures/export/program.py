"""The code of an exported launch: its own files, the table and the core that call it, and a Makefile."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from kernyard.build import cache
from kernyard.build.compiling import Compiled
from kernyard.build.confine import for_request
from kernyard.build.declarations import user_flags
from kernyard.build.elf import Elf, read_elf
from kernyard.build.languages import BY_NAME
from kernyard.build.parts import Parts, make_parts
from kernyard.build.picking import ending_flags
from kernyard.build.request import Request
from kernyard.build.saved import is_saved
from kernyard.build.shared import EXCEPTIONS, exception_flags, link_flags
from kernyard.build.toolchain import SHARED_FLAGS, native_toolchain
from kernyard.build.watched import Watched
from kernyard.captures.code import built_portably, request_of, root_of
from kernyard.captures.stored import StoredLaunch
from kernyard.errors import ArgumentError, LoadError
from kernyard.signature.model import Signature

_SOURCES = (
    "export/main.c core/core.c core/group.c hosted/threads.c build/services.c verdicts/compare.c "
    "export/thread_room.c"
).split()
_HEADERS = ("export/*.h", "core/*.h", "include/*.h", "hosted/linux.h", "build/*.h", "verdicts/compare.h")
_CATCHER = "objects/exceptions.o"
_MAKEFILE = """\
# make run                    builds the launch, runs it and compares its outputs
# make run RUN='valgrind -q'  runs it under a tool, such as valgrind, gdb or 'perf record'
# make run CFLAGS=-O0         adds flags, such as -fsanitize=address

KERNEL_FLAGS = {kernel_flags}
SUPPORT = {support}

# It is built anew each time, so that no edit and no change of flags is missed.
.PHONY: launch run clean
launch:
\tmkdir -p objects
\t$(CC) -O1 -g -w -fPIC {support_flags} -DKY_STATIC_CORE -Ikernyard -r $(SUPPORT) -o objects/support.o
{steps}

run: launch
\t{environment}$(RUN) ./launch $(RUNS)

clean:
\trm -rf launch objects
"""


def program_files(launch: StoredLaunch, is_trusted: bool) -> tuple[dict[str, bytes], Signature, int]:
    """By name; and the kernel's signature on this machine, and its number in the table. It runs no code."""
    request = replace(request_of(launch, is_trusted), exports=(launch.kernel,))
    if is_saved(request):
        raise ArgumentError(f"{launch.label} is of a saved image; capture it from its sources to export it")
    with cache.work_directory() as work:
        parts = built_portably(lambda each: _parts(each, work), request)
        own = parts.interface.signature(launch.kernel)
        assert own is not None
        if own.problem:
            raise LoadError(f"{launch.kernel} cannot be called: {own.problem}")
        return _Program(launch, parts).files, own, parts.interface.export_numbers[launch.kernel]


def _parts(request: Request, work: str) -> Parts:
    watched = Watched()
    return make_parts(request, for_request(native_toolchain(), request, watched), 0, work, watched)


def _words(words: Iterable[str]) -> str:
    """As text for the shell, within a Makefile."""
    if "\n" in (text := shlex.join(words)):
        raise ArgumentError("a flag or a file's name has a line break, which a Makefile cannot hold")
    return text.replace("$", "$$")


def _for_lib(library: Elf, name: str) -> bytes:
    """As `lib/NAME`. What it needs by a path would be looked for elsewhere, and so would another SONAME."""
    renames = {path: os.path.basename(path) + "\0" for path in library.needed if "/" in path}
    return library.relinked(renames, make_private=os.path.basename(library.soname or name) != name)


class _Program:
    """The compiler runs where it did within `code`, since flags and embedded files are named from there."""

    def __init__(self, launch: StoredLaunch, parts: Parts) -> None:
        self._request = request = parts.request
        self._root = root_of(launch, request)
        self._place = os.path.normpath(
            os.path.join("code", os.path.relpath(request.working_directory, self._root))
        )
        support = (x for pattern in (*_SOURCES, *_HEADERS) for x in Path(cache.NATIVE).glob(pattern))
        self.files = {f"kernyard/{x.relative_to(cache.NATIVE)}": x.read_bytes() for x in support}
        self.files["table.c"] = parts.table_source.encode()
        for file in (x for x in launch.files if x.role in ("header", "signatures")):
            self._add_code(os.path.join(self._root, file.name))
        objects = [self._from_code(f"objects/{number}.o") for number in range(len(parts.compiled))]
        steps = list(map(self._compiling, parts.compiled, objects))
        if parts.catches:
            self.files[name := f"kernyard/{EXCEPTIONS}"] = Path(cache.NATIVE, EXCEPTIONS).read_bytes()
            words = [
                *exception_flags(parts)[-1:],
                "-c",
                self._from_code(name),
                "-o",
                self._from_code(_CATCHER),
            ]
            steps.append(f"$(CXX) $(KERNEL_FLAGS) {_words(words)}")
        steps.append(self._linking(parts, objects))
        folders = [self._place, *(os.path.join(self._place, self._moved(x)) for x in request.include)]
        lines = [f"mkdir -p {_words(map(os.path.normpath, folders))}"]
        lines += [f"cd {_words([self._place])} && {step}" for step in steps]
        self.files["Makefile"] = os.fsencode(
            _MAKEFILE.format(
                kernel_flags=" ".join(SHARED_FLAGS),
                support=" ".join(["launch.c", "table.c", *(f"kernyard/{name}" for name in _SOURCES)]),
                support_flags=_words(
                    [*(flag for flag in request.flags if flag.startswith("-m")), *exception_flags(parts)]
                ),
                environment="".join(f"{entry} " for entry in request.environment),
                steps="\n".join(f"\t{line}" for line in lines),
            )
        )

    def _from_code(self, name: str) -> str:
        return os.path.join(".", os.path.relpath(name, self._place))

    def _moved(self, word: str) -> str:
        return word.replace(self._root, os.path.relpath("code", self._place))

    def _add_code(self, path: str) -> str:
        is_stored = path.startswith(self._root + os.sep)  # or else it was given in memory
        name = os.path.join("code", os.path.relpath(path, self._root if is_stored else os.path.dirname(path)))
        self.files[name] = Path(path).read_bytes()
        return self._from_code(name)

    def _compiling(self, compiled: Compiled, output: str) -> str:
        source = compiled.source
        inputs = ["-c", self._add_code(source.path)]
        if compiled.ending:
            name = f"exports-{Path(output).stem}{BY_NAME[source.language].suffixes[0]}"
            self.files[name] = compiled.ending.encode()
            inputs = [*ending_flags(is_gcc=False), "-include", inputs[1], "-c", self._from_code(name)]
        flags = [
            *compiled.flags,
            *map(self._moved, user_flags(self._request)),
            "-isystem",
            self._from_code("kernyard/include"),
        ]
        files = ["-x", source.language, *inputs, "-o", output]
        compiler = "$(CXX)" if source.language == "c++" else "$(CC)"
        return f"{compiler} $(KERNEL_FLAGS) {_words(flags)} $(CFLAGS) {_words(files)}"

    def _linking(self, parts: Parts, objects: list[str]) -> str:
        """All libraries are named, so that none is looked for where it lay on another machine."""
        words = [*link_flags(self._request.flags), "-o", self._from_code("launch"), "-Wl,--wrap=main"]
        words += [self._from_code("objects/support.o"), *objects, f"-L{self._from_code('lib')}"]
        words += [*parts.dropping_flags, *[self._from_code(_CATCHER)] * parts.catches]
        words += ["-Wl,-rpath,$ORIGIN/lib,--allow-shlib-undefined,--no-as-needed,--start-group"]
        words += [*self._binaries(parts, len(objects)), "-Wl,--end-group,--as-needed", *parts.library_flags]
        linker = "$(CXX)" if parts.has_cxx else "$(CC)"
        return f"{linker} $(CFLAGS) {_words(map(self._moved, words))} -ldl -lm -pthread"

    def _binaries(self, parts: Parts, compiled: int) -> Iterator[str]:
        for number, binary in enumerate([*parts.binaries[compiled:], *parts.libraries]):
            name = os.path.basename(binary.path)
            if binary.is_shared:  # which may have been turned to our runtime for TVM
                name = os.path.basename(binary.members[0].soname or name)
                self.files[f"lib/{name}"] = _for_lib(binary.members[0], name)
                yield f"-l:{name}"
            else:
                self.files[name := f"lib/{number}-{name}"] = Path(binary.path).read_bytes()
                yield self._from_code(name)
        for path in self._request.needed:
            if f"lib/{(name := os.path.basename(path))}" not in self.files:
                self.files[f"lib/{name}"] = _for_lib(read_elf(path), name)
                yield f"-l:{name}"
