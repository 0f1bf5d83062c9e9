"""Compilers: which one builds for a machine, and how it is run."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache as remember
from importlib.machinery import PathFinder
from typing import Protocol

from kernyard.build import cache
from kernyard.errors import BuildError, LoadError

INCLUDE = os.path.join(cache.NATIVE, "include")
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH")
_MAX_MESSAGE_CHARACTERS = 20_000

# zig's driver turns on UBSan at -O0, defines NDEBUG at -O2 and lowers -O3 to -O2.
ZIG_FLAGS = ("-fno-sanitize=undefined", "-UNDEBUG")


def get_include() -> str:
    """The directory of kernyard.h, for building kernels with another build system."""
    return INCLUDE


def _find_program(name: str) -> str | None:
    """As shutil.which, whose module imports three compression libraries."""
    folders = os.environ.get("PATH", os.defpath).split(os.pathsep)
    paths = [name] if os.sep in name else (f"{folder or '.'}/{name}" for folder in folders)
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)


class Guard(Protocol):
    """Stands between the compiler and this machine while it builds what nobody trusts."""

    @property
    def identity(self) -> object:
        """Goes into the cache key, since a build may succeed only without the guard."""

    def may_read(self, path: str) -> bool: ...

    def run(self, toolchain: Toolchain, command: Sequence[str]) -> bytes:
        """As Toolchain.run."""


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
    guard: Guard | None = None

    @property
    def identity(self) -> object:
        """All that the output depends on besides the request, found without running anything."""
        programs = [_find_program(command[0]) for command in (self.c, self.cxx) if command]
        return (
            (self.c, self.cxx, self.flags),
            [cache.fingerprint(program) for program in programs if program],
            [os.environ.get(name) for name in _SEARCH_VARIABLES],
            self.fallback and self.fallback.identity,
        )

    def compile_command(self, language: str, flags: Sequence[str] = ()) -> list[str]:
        """A command that lacks only the input, the output and -c or -E."""
        driver = self.cxx if language == "c++" else self.c
        if not driver:
            raise BuildError("there is no C++ compiler for this target; install one, or set CXX")
        command = [*driver, *self.flags]
        if language == "c":
            command.append("-Werror=implicit-function-declaration")
        if language == "c++" and self.is_gcc:
            command.append("-fno-gnu-unique")  # or an edited file would share statics with its past
        command += [*flags, "-fno-lto", "-isystem", INCLUDE]  # symbols are read from objects
        levels = [flag for flag in command if flag.startswith("-O")]
        if self.is_zig and levels[-1:] == ["-O3"] and language in ("c", "c++"):
            command += ["-Xclang", "-O3"]
        return [*command, "-x", language]

    @property
    def is_gcc(self) -> bool:
        return not self.is_zig and _is_gcc(replace(self, guard=None))

    def run(self, command: Sequence[str]) -> bytes:
        """Returns the standard output. Raises BuildError with the compiler's own message."""
        import subprocess  # not needed to load from the cache

        if self.guard:
            return self.guard.run(self, command)
        environment = {**os.environ, "LC_ALL": "C"}
        if self.is_zig:
            environment.setdefault("ZIG_GLOBAL_CACHE_DIR", cache.entry("zig", "global"))
            environment.setdefault("ZIG_LOCAL_CACHE_DIR", cache.entry("zig", "local"))
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, check=False
            )
        except OSError as error:
            raise BuildError(f"cannot run the compiler {command[0]}: {error.strerror}") from error
        if done.returncode != 0:
            raise compiler_error(command, done.returncode, done.stderr)
        return done.stdout

    def compile_support(self, source: str, flags: Sequence[str] = ()) -> str:
        """The cached object of a C or assembly file that depends on no user's header."""
        name = cache.key(cache.own_version(), self.identity, flags, cache.digest(source)) + ".o"
        if not cache.use(path := cache.entry("objects", name)) or not _is_whole(path):
            with cache.work_directory() as work:
                output = os.path.join(work, name)
                command = self.compile_command("assembler-with-cpp" if source.endswith(".S") else "c", flags)
                replace(self, guard=None).run([*command, "-I", cache.NATIVE, "-c", source, "-o", output])
                cache.publish(output, path)
        return path


def compiler_error(command: Sequence[str], status: int, errors: bytes) -> BuildError:
    message = errors.decode(errors="replace").strip()[:_MAX_MESSAGE_CHARACTERS]
    return BuildError(message or f"{command[0]} ended with status {status}")


def _is_whole(path: str) -> bool:
    from kernyard.build.elf import read_elf  # not needed to load from the cache

    try:
        return read_elf(path).section(".symtab") is not None
    except (OSError, LoadError):
        return False


@remember
def _is_gcc(toolchain: Toolchain) -> bool:
    return b"Free Software Foundation" in toolchain.run([*toolchain.c, "--version"])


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


def native_toolchain() -> Toolchain:
    """$CC, else `cc`, else the bundled compiler. CC=zig asks for the bundled one."""
    machine = os.uname().machine
    chosen = os.environ.get("CC", "").strip()
    bundled = None
    if PathFinder.find_spec("ziglang") or chosen == "zig":
        bundled = zig_for_linux(f"{machine}-linux-{_native_libc()}", machine, is_native=True)
    if bundled and (chosen == "zig" or not (chosen or _find_program("cc"))):
        return bundled
    cxx = _command_in("CXX") or (("c++",) if _find_program("c++") else ())
    c = _command_in("CC") or ("cc",)
    return Toolchain(c, cxx, machine, SHARED_FLAGS, is_native=True, fallback=None if chosen else bundled)


def _command_in(variable: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(os.environ.get(variable, "")))
    except ValueError as error:
        raise BuildError(f"${variable} is not a command: {str(error).lower()}") from None


def _native_libc() -> str:
    """As zig's targets name it."""
    try:
        version = os.confstr("CS_GNU_LIBC_VERSION")
    except (ValueError, OSError):
        version = None
    return f"gnu.{version.split()[1]}" if version else "musl"
