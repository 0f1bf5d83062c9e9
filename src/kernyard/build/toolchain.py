"""Compilers: which one builds for a machine, and how it is run."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache as remember
from functools import cached_property
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Protocol, TypeVar

from kernyard.build import cache
from kernyard.build.entries import cached
from kernyard.build.request import HEADER_VARIABLES
from kernyard.errors import BuildError, shortened

if TYPE_CHECKING:
    from kernyard.build.installation import Installation
    from kernyard.build.launcher import Walls
    from kernyard.build.watched import Access, CompilerRun, Watched

_Item = TypeVar("_Item")
_Made = TypeVar("_Made")

INCLUDE = cache.get_include()
# Those that compilers, assemblers and linkers are known to read. They find each other through PATH.
_VARIABLES = (
    *HEADER_VARIABLES,
    *"PATH LIBRARY_PATH LD_LIBRARY_PATH LD_RUN_PATH LD_PRELOAD COMPILER_PATH GCC_EXEC_PREFIX".split(),
    *"GNUTARGET LDEMULATION SOURCE_DATE_EPOCH CCC_OVERRIDE_OPTIONS CLANG_NO_DEFAULT_CONFIG".split(),
    *"ZIG_LIB_DIR ZIG_LIBC NIX_CFLAGS_COMPILE NIX_LDFLAGS".split(),
)
_MAX_MESSAGE_CHARACTERS = 20_000
PROCESSOR_FLAGS = ("-march=", "-mcpu=", "-mtune=")

# zig's driver turns on UBSan at -O0, defines NDEBUG at -O2 and lowers -O3 to -O2.
ZIG_FLAGS = ("-fno-sanitize=undefined", "-UNDEBUG")


def find_program(name: str) -> str | None:
    """As shutil.which, whose module imports three compression libraries."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    paths = [name] if os.sep in name else (f"{folder or '.'}/{name}" for folder in folders)
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)


def processor_for(flags: Sequence[str]) -> str:
    """A home directory may be shared by machines that -march=native means different things on."""
    if any(flag.endswith("=native") for flag in flags):
        with suppress(OSError), open("/proc/cpuinfo", encoding="latin-1") as file:
            return next((line for line in file if line.startswith(("flags", "Features"))), "")
    return ""


def in_parallel(make: Callable[[_Item], _Made], items: Sequence[_Item]) -> list[_Made]:
    """For work that waits for a compiler."""
    if len(items) == 1:
        return [make(items[0])]
    from concurrent.futures import ThreadPoolExecutor  # not needed to load from the cache

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(make, items))


class Guard(Protocol):
    """Stands between the compiler and this machine while it builds what is not trusted with all files."""

    def may_read(self, path: str) -> bool:
        """Of a library that kernyard would read itself."""

    def may_include(self, path: str) -> bool: ...

    def run(self, toolchain: Toolchain, command: Sequence[str]) -> CompilerRun:
        """As Toolchain.start. Raises BuildError or TargetError for what the confinement stopped."""


@dataclass(frozen=True)
class Toolchain:
    """A compiler for one machine. Subclass it to change how commands are run."""

    c: tuple[str, ...]
    cxx: tuple[str, ...]  # empty if there is no C++ compiler
    machine: str  # a value of build.elf.MACHINES
    flags: tuple[str, ...]  # for every compilation; the user's come after these
    is_zig: bool = False
    is_native: bool = False  # whether this machine's shared libraries suit it
    fallback: Toolchain | None = None  # for sources that need what this one lacks
    directories: tuple[str, ...] = ()  # that belong to it, besides those that it is installed in
    # For the commands of one build:
    guard: Guard | None = field(default=None, compare=False)
    watched: Watched | None = field(default=None, compare=False)  # learns what they read
    working_directory: str | None = None
    is_sealed: bool = False  # from the variables of the environment

    @property
    def identity(self) -> object:
        """All that the output depends on besides the request and the files that the commands use."""
        names = [name for name in _VARIABLES if not self.is_sealed and (name != "PATH" or not self.is_zig)]
        commands: list[object] = [(each.c, each.cxx, each.flags) for each in (self, self.fallback) if each]
        commands += [os.path.abspath(x) for x in (*self.c[:1], *self.cxx[:1]) if "/" in x and x[0] != "/"]
        return (
            commands,
            processor_for((*self.c[1:], *self.flags)),
            [os.environb.get(name.encode()) for name in names],
        )

    @property
    def plain(self) -> Toolchain:
        """Apart from any build."""
        return replace(self, guard=None, watched=None, working_directory=None)

    def compile_command(self, language: str, flags: Sequence[str] = ()) -> list[str]:
        """A command that lacks only the input, the output and -c or -E."""
        driver = self.cxx if language == "c++" else self.c
        if not driver:
            raise BuildError("there is no C++ compiler for this target; install the package g++, or set CXX")
        command = [*driver, *self.flags]
        # One list of flags serves sources in both languages.
        flags = [x for x in flags if not x.startswith("-std=") or ("++" in x) == (language == "c++")]
        if language == "c":
            command.append("-Werror=implicit-function-declaration")
        if self.is_gcc:  # or it looks at every folder above each header, and the launcher is told of each
            command.append("-fno-canonical-system-headers")
        if language == "c++" and self.is_gcc:
            command.append("-fno-gnu-unique")  # or an edited file would share statics with its past
        if self.is_zig and (named := tuple(flag for flag in flags if flag.startswith(PROCESSOR_FLAGS))):
            flags = [*(flag for flag in flags if flag not in named), *_spelt_for_zig(self.plain, named)]
        command += [*flags, "-fno-lto", "-isystem", INCLUDE]  # symbols are read from objects
        levels = [flag for flag in command if flag.startswith("-O")]
        if self.is_zig and levels[-1:] == ["-O3"] and language in ("c", "c++"):
            command += ["-Xclang", "-O3"]
        if self.is_zig:  # its driver drops these for a bare-metal target
            command += [x for flag in flags if flag.startswith("-fno-builtin") for x in ("-Xclang", flag)]
        return [*command, "-x", language]

    @cached_property
    def is_gcc(self) -> bool:
        return not self.is_zig and "Free Software Foundation" in self.ask("--version")

    def ask(self, *options: str) -> str:
        """What the C compiler prints for options such as --version."""

        def make(directory: str, watched: Watched) -> None:
            with open(os.path.join(directory, "answer"), "wb") as file:
                file.write(replace(self.plain, watched=watched).run([*self.c, *options]).strip())

        with open(os.path.join(cached((self.identity, options), make, is_own=True), "answer"), "rb") as file:
            return os.fsdecode(file.read())

    def run(self, command: Sequence[str]) -> bytes:
        """Returns the standard output. Raises BuildError with the compiler's own message."""
        done = self.guard.run(self, command) if self.guard else self.start(command)
        if self.watched:
            self.watched.add(find_program(command[0]) or command[0], is_system=True)
            self.watched.note(done, self.installation, self.working_directory)
        if done.status == 0:
            return done.output
        from kernyard.build.diagnosis import with_cause

        message = shortened(done.errors.decode(errors="replace").strip(), _MAX_MESSAGE_CHARACTERS)
        used = {each.path: each.is_file for each in done.accesses if each.kind in "rt"}
        raise with_cause(message or f"{command[0]} ended with status {done.status}", used, done.status)

    def start(
        self, command: Sequence[str], walls: Walls | None = None, is_watched: bool = True
    ) -> CompilerRun:
        """Runs it to its end, whether it fails or not."""
        from tempfile import TemporaryDirectory  # these are not needed to load from the cache

        from kernyard.build import bundled, launcher

        # No compiler's own cache knows all that ours does.
        environment = {**os.environ, "LC_ALL": "C", "CCACHE_DISABLE": "1"}
        for name in _VARIABLES:
            if self.is_sealed:
                environment.pop(name, None)
            elif self.working_directory and name.endswith("PATH") and environment.get(name):
                # There, "." would be a stranger's folder.
                environment[name] = ":".join(map(os.path.abspath, environment[name].split(":")))
        program, *words = command
        program = os.path.abspath(program) if "/" in program else program
        # In the path of a temporary file, clang takes a % for a place to put a random digit.
        with TemporaryDirectory() if "%" in cache.root() else cache.work_directory() as temporary:
            environment["TMPDIR"], writable = temporary, [temporary, os.devnull]
            if self.is_zig:  # it keeps objects in the local cache, and only its own libraries in the other
                writable.append(libraries := bundled.library_folder(bool(walls and walls.is_required)))
                environment.update(ZIG_GLOBAL_CACHE_DIR=libraries, ZIG_LOCAL_CACHE_DIR=temporary)
                if words[:1] in (["cc"], ["c++"]) and "assembler" not in words:
                    # Or it makes a list of headers for that cache, and fails on a quote in a path.
                    words[1:1] = "-MD", "-MF", os.path.join(temporary, "unused")
            walls = walls and walls._replace(writable=(*walls.writable, *writable))
            for _ in range(2):
                done = launcher.run(
                    launcher_compilers,
                    [program, *words],
                    environment,
                    self.working_directory,
                    walls,
                    is_watched,
                )
                if not (self.is_zig and bundled.drop_damaged(libraries, done)):
                    break
            return done

    @cached_property
    def installation(self) -> Installation:
        from kernyard.build.installation import Installation

        programs = filter(None, (find_program(command[0]) for command in (self.c, self.cxx) if command))
        bundled = [zig_directory()] if _has_bundled() else []
        return Installation(programs, self.directories, bundled, self._try_empty)

    def _try_empty(self) -> list[Access]:
        """What it uses outside the usual places when it builds an empty source."""
        from kernyard.build.watched import Access

        def make(directory: str, watched: Watched) -> None:
            used: list[Access] = []
            with cache.work_directory() as work:
                cache.write(source := os.path.join(work, "empty"), b"")
                # The bundled compiler would first build its libraries.
                for driver, language in [(self.c, "c")] + [(self.cxx, "c++")] * (
                    bool(self.cxx) and not self.is_zig
                ):
                    step = "-c" if self.is_zig else "-shared"
                    done = self.plain.start(
                        [*driver, *self.flags, step, "-x", language, source, "-o", source + ".out"]
                    )
                    used += [
                        each for each in done.accesses if (each.real or each.is_write) and not each.is_passing
                    ]
            written = {each.path for each in used if each.is_write}
            for each in used:
                if each.is_file and each.path not in written:
                    watched.add(each.path, is_system=True)
            used = [each for each in used if not self.installation.is_usual(each)]
            cache.write(os.path.join(directory, "used"), json.dumps(used).encode())

        with open(os.path.join(cached((self.identity, "empty"), make, is_own=True), "used"), "rb") as file:
            return [Access(*each) for each in json.load(file)]

    def build_own(self, name: str, command: Sequence[str], label: str | None = None) -> str:
        """The path of what a command makes of kernyard's own code. The command lacks only -o."""
        own = replace(self.plain, is_sealed=self.is_zig)  # which brings all that it needs

        def make(directory: str, watched: Watched) -> None:
            replace(own, watched=watched).run([*command, "-o", os.path.join(directory, name)])

        return os.path.join(cached((own.identity, name, command), make, label, is_own=True), name)

    def compile_support(self, source: str, flags: Sequence[str] = ()) -> str:
        """The object of a source that is kernyard's, or in the cache."""
        from kernyard.build.languages import LANGUAGES  # not needed to load from the cache

        command = self.compile_command(LANGUAGES[os.path.splitext(source)[1]], flags)
        return self.build_own("support.o", [*command, "-I", cache.NATIVE, "-c", source])


@remember
def _spelt_for_zig(toolchain: Toolchain, flags: tuple[str, ...]) -> Sequence[str]:
    """Its driver knows only its own names of processors. So clang says what the usual ones stand for."""
    target = toolchain.c[toolchain.c.index("-target") + 1].partition(".")[0]
    if "-linux-" not in target or any(flag.endswith("=native") for flag in flags):
        return flags
    done = toolchain.start(
        [toolchain.c[0], "clang", "-target", target, *flags, "-###", "-c", "-xc", os.devnull]
    )
    said = done.errors.decode(errors="replace")
    names = re.findall(r'"-target-(?:cpu" "|feature" "\+)([\w.-]+)"', said)
    if done.status or not names:
        return flags  # they may be zig's own
    return ["-mcpu=" + re.sub("[.-]", "_", "+".join(names))]


@remember
def _has_bundled() -> bool:
    return PathFinder.find_spec("ziglang") is not None


def launcher_compilers() -> list[tuple[str, ...]]:
    """$CC comes last, since it may be one for another machine."""
    chosen = () if os.environ.get("CC", "").strip() == "zig" else _command_in("CC")
    return [("cc",), *([_native_zig().c] if _has_bundled() else []), *([chosen] if chosen else [])]


@remember
def zig_directory() -> str:
    spec = PathFinder.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise BuildError("the bundled compiler is missing; install it with: pip install ziglang")
    return os.path.dirname(spec.origin)


def zig_toolchain(target: str, machine: str, flags: Sequence[str]) -> Toolchain:
    zig = os.path.join(zig_directory(), "zig")
    return Toolchain(
        (zig, "cc", "-target", target),
        (zig, "c++", "-target", target),
        machine,
        (*ZIG_FLAGS, *flags),
        is_zig=True,
    )


# Without the last, code that writes through NULL may be deleted, or become another kind of fault.
SHARED_FLAGS = ("-O3", "-g", "-fPIC", "-fno-semantic-interposition", "-fno-delete-null-pointer-checks")


def zig_for_linux(target: str, machine: str, is_native: bool = False) -> Toolchain:
    """The bundled compiler, for shared libraries and programs."""
    plain = zig_toolchain(target, machine, SHARED_FLAGS)
    # Without the first three, zig takes a link for a debug build, and first compiles its sanitizer
    # for 20 s. Without the last, musl is linked statically, and then has no dlopen.
    flags = ("-O2", "-g", "-fno-sanitize=undefined", "-dynamic")
    return replace(plain, c=(*plain.c, *flags), cxx=(*plain.cxx, *flags), is_native=is_native)


@remember
def _native_zig() -> Toolchain:
    machine = os.uname().machine
    return zig_for_linux(f"{machine}-linux-{_native_libc()}", machine, is_native=True)


def native_toolchain() -> Toolchain:
    """$CC, else `cc`, else the bundled compiler. CC=zig asks for the bundled one."""
    machine = os.uname().machine
    chosen = os.environ.get("CC", "").strip()
    bundled = _native_zig() if _has_bundled() or chosen == "zig" else None
    if bundled and (chosen == "zig" or not (chosen or find_program("cc"))):
        return bundled
    cxx = _command_in("CXX") or (("c++",) if find_program("c++") else ())
    c = _command_in("CC") or ("cc",)
    return Toolchain(c, cxx, machine, SHARED_FLAGS, is_native=True, fallback=None if chosen else bundled)


def _command_in(variable: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text)) if (text := os.environ.get(variable)) else ()
    except ValueError as error:
        raise BuildError(f"${variable} is not a command: {str(error).lower()}") from None


def _native_libc() -> str:
    """As zig's targets name it."""
    try:
        version = os.confstr("CS_GNU_LIBC_VERSION")
    except (ValueError, OSError):
        version = None
    return f"gnu.{version.split()[1]}" if version else "musl"
