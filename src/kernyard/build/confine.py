"""Confines the compiler, since a source can make it read any file: `#include`, `.incbin`.

Commands are put together by kernyard from the user's options, so a command may read the paths
that it names. Landlock can only grant, so a directory that holds the reference is granted piecemeal.
"""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache as remember
from functools import cached_property, lru_cache

from kernyard.build import cache
from kernyard.build.toolchain import Toolchain, compiler_error, native_toolchain, zig_directory
from kernyard.errors import BuildError, TargetError

MAX_MEMORY = 2 << 30
MAX_FILE_BYTES = 256 << 20
MAX_PREPROCESSED_BYTES = 32 << 20  # kernyard reads these itself

_CANNOT_CONFINE = 125
_HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".def")
_SHOWN_BYTES = 1 << 16
_INSTALLED = ("bin", "include", "lib", "lib32", "lib64", "libexec")
_PATH_OPTIONS = ("-I", "-L", "-B", "-isystem", "-iquote", "-idirafter", "-include", "--sysroot=", "@")
_PATH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH")
_OUT_OF_MEMORY = re.compile(rb"out of memory|memory exhausted|OutOfMemory|bad_alloc", re.IGNORECASE)
_DENIED = re.compile(rb"Permission denied|AccessDenied|incbin|file not found: ")
_HINT = "\nA candidate can read only its own files, the headers beside and below them, and those under -I."


@dataclass(frozen=True)
class CompilerGuard:
    """For the commands of one build. All paths are real ones."""

    own: frozenset[str]  # the files that it may read, even if they are hidden
    directories: tuple[str, ...]  # of headers
    hidden: tuple[str, ...]  # the reference
    seconds: float
    temporary: str

    @property
    def identity(self) -> object:
        return "confined", self.hidden

    @cached_property
    def _excluded(self) -> tuple[str, ...]:
        return (*self.hidden, _real(cache.root()))

    @cached_property
    def _environment(self) -> dict[str, str]:
        return {**os.environ, "LC_ALL": "C", "TMPDIR": self.temporary, "CCACHE_DISABLE": "1"}

    def may_read(self, path: str) -> bool:
        real = os.path.realpath(path)
        if real in self.own:
            return True
        granted = (*self._granted(self.directories), *_system_paths(self._excluded))
        return any(is_within(real, each) for each in granted)

    def _granted(self, paths: Iterable[str]) -> Iterator[str]:
        for path in map(_real, paths):
            if not any(is_within(path, each) for each in self.hidden):
                yield from _without(path, self._excluded)

    def run(self, toolchain: Toolchain, command: Sequence[str]) -> bytes:
        environment = dict(self._environment)
        named = [*_compiler_directories(command[0]), *_named_paths(command)]
        named += [path for name in _PATH_VARIABLES for path in environment.get(name, "").split(":") if path]
        writable = [self.temporary, os.devnull]
        if "-o" in command:
            writable.append(os.path.dirname(command[command.index("-o") + 1]))
        if toolchain.is_zig:  # it keeps objects in the local cache, and only its own libraries in the other
            writable.append(libraries := cache.entry("zig", "confined"))
            os.makedirs(libraries, exist_ok=True)
            environment.update(ZIG_GLOBAL_CACHE_DIR=libraries, ZIG_LOCAL_CACHE_DIR=self.temporary)
            named.append(zig_directory())
        readable = dict.fromkeys((*self.own, *_system_paths(self._excluded), *self._granted(named)))
        rules = [f"r:{path}" for path in readable]
        rules += [f"w:{path}" for path in writable]
        limits = self.seconds, MAX_MEMORY, MAX_PREPROCESSED_BYTES if "-E" in command else MAX_FILE_BYTES
        status, output, errors = _run([_launcher(), *map(str, limits), *rules, "--", *command], environment)
        if status:
            raise self._error(command, status, errors)
        return output

    def _error(self, command: Sequence[str], status: int, errors: bytes) -> Exception:
        if status == _CANNOT_CONFINE:
            return TargetError(
                f"the compiler cannot be confined: Landlock fails here ({errors.decode(errors='replace')}); "
                "it needs Linux 5.13. For candidates that you trust, pass --trusted, or trusted=True"
            )
        if status == -signal.SIGALRM:
            return BuildError(f"the compiler did not finish within {self.seconds:g} s; see build_timeout=")
        if -status in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
            return TargetError("the compiler was killed from outside")
        if _OUT_OF_MEMORY.search(errors):
            return BuildError(f"the compiler needs more than the {MAX_MEMORY >> 30} GiB that it may have")
        if status == -signal.SIGXFSZ or b"File size limit exceeded" in errors:
            return BuildError("the compiler wrote more than it may")
        error = compiler_error(command, status, errors)
        return BuildError(f"{error}{_HINT}") if _DENIED.search(errors) else error


def is_header(path: str) -> bool:
    return path.endswith(_HEADERS)


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def require_confinement() -> None:
    """Raises TargetError where compilers cannot be confined."""
    with cache.work_directory() as work, suppress(BuildError):
        toolchain = native_toolchain()
        CompilerGuard(frozenset(), (), (), 60, work).run(toolchain, [*toolchain.c, "--version"])


def _run(command: Sequence[str], environment: dict[str, str]) -> tuple[int, bytes, bytes]:
    """Output goes to files, which unlike pipes fall under the limit on size."""
    with open(os.memfd_create("output"), "rb") as output, open(os.memfd_create("errors"), "rb") as errors:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=environment
        )
        try:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # so that its id stays taken
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
        output.seek(0)
        errors.seek(0)
        return process.returncode, b"" if process.returncode else output.read(), errors.read(_SHOWN_BYTES)


def _launcher() -> str:
    path = cache.entry("objects", cache.key(cache.own_version(), os.uname().machine) + "-confined")
    if not cache.use(path):
        with cache.work_directory() as work:
            source, output = os.path.join(cache.NATIVE, "build", "confined.c"), os.path.join(work, "confined")
            toolchain = native_toolchain()
            toolchain.run([*toolchain.c, "-O2", "-s", source, "-o", output])
            cache.publish(output, path)
    return path


def _named_paths(command: Sequence[str]) -> Iterator[str]:
    for before, word in zip(("", *command), command, strict=False):
        if before in _PATH_OPTIONS or word.startswith("/"):
            yield word
        elif option := next((option for option in _PATH_OPTIONS if word.startswith(option)), None):
            yield word.removeprefix(option) or os.devnull
        else:
            yield from re.findall(r"[,=](/[^,]+)", word) if not word.startswith("-D") else ()


@lru_cache(maxsize=256)
def _real_absolute(path: str) -> str:
    return os.path.realpath(path)


def _real(path: str) -> str:
    return _real_absolute(os.path.abspath(path))


@lru_cache(maxsize=16)
def _system_paths(excluded: tuple[str, ...]) -> list[str]:
    paths = [f"{prefix}/{name}" for prefix in ("", "/usr", "/usr/local") for name in _INSTALLED]
    paths += ["/etc/ld.so.cache", "/nix/store", "/proc/cpuinfo", "/sys/devices/system/cpu", cache.NATIVE]
    existing = dict.fromkeys(_real(path) for path in paths if os.path.exists(path))
    return [granted for path in existing for granted in _without(path, excluded)]


@remember
def _compiler_directories(program: str) -> list[str]:
    """Those of a compiler that is installed under a prefix of its own."""
    path = os.path.realpath(shutil.which(program) or program)
    prefix, folder = os.path.split(os.path.dirname(path))
    if folder != "bin":
        return [path]
    with os.scandir(prefix) as items:  # a cross compiler has a folder named after its target
        return [i.path for i in items if i.name in _INSTALLED or re.search("-(linux|none|unknown)-", i.name)]


def _without(path: str, hidden: Sequence[str]) -> Sequence[str]:
    """The path; or if something in it is hidden, its headers and its other directories."""
    if path in hidden:
        return ()
    if not any(is_within(each, path) for each in hidden):
        return (path,)
    try:
        children = _children(path, os.stat(path).st_mtime_ns)
    except OSError:
        return ()
    return [granted for child in children for granted in _without(child, hidden)]


@lru_cache(maxsize=64)
def _children(directory: str, _changed: int) -> list[str]:
    """Not hidden folders, caches or links: copies of the reference may be there."""
    with os.scandir(directory) as items:
        plain = [i for i in items if not i.is_symlink() and not i.name.startswith((".", "__pycache__"))]
        return [i.path for i in plain if i.is_dir() or is_header(i.name) or ".so" in i.name]
