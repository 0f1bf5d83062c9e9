"""The cache's folder, and the plain files in it. What is built goes through entries.py."""

from __future__ import annotations

import hashlib
import json
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from kernyard.errors import BuildError, TargetError

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
NATIVE = os.path.join(PACKAGE, "native")

_LAYOUT = "v2"  # what 0.1.0 cached lies beside it and is left alone: its enclaves may hold sealed data's keys
_DAY = 86400
_UNUSED_FOR = {"work": _DAY}  # how long entries of a kind stay without being used
_DEFAULT_UNUSED_FOR = 14 * _DAY
_HASH_AT_ONCE_BELOW = 1 << 20
_SETTLED_NANOSECONDS = 2 * 10**9  # coarser than any file system's timestamps


class MachineError(BuildError, TargetError):
    """A build failed for want of this machine's disk, memory or processes, and not for its sources."""


def get_include() -> str:
    """The directory of kernyard.h, for building kernels with another build system."""
    return os.path.join(NATIVE, "include")


def user_cache() -> str:
    """By the XDG rules. platformdirs knows them too, but takes a tenth of NumPy's time to import."""
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    return chosen if os.path.isabs(chosen) else os.path.expanduser("~/.cache")


def root() -> str:
    return os.path.abspath(os.environ.get("KERNYARD_CACHE") or os.path.join(user_cache(), "kernyard"))


def entry(kind: str, name: str) -> str:
    """The path of an entry, which may not exist."""
    return os.path.join(root(), _LAYOUT, kind, name)


def holds(path: str) -> bool:
    """Whether it is one of the cache's files. A user's may lie in the same root."""
    return path.startswith(os.path.join(root(), _LAYOUT, ""))


def key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def fingerprint(path: str) -> list[int] | None:
    """Changes whenever the file does; for large files that are rarely edited."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def is_settled(changed_ns: int) -> bool:
    """Whether another change would get another time."""
    return time.time_ns() - changed_ns > _SETTLED_NANOSECONDS


def digest(path: str) -> str:
    """The SHA-256 of a file. That of a large one is remembered. Raises OSError."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size < _HASH_AT_ONCE_BELOW:
            return hashlib.sha256(file.read()).hexdigest()
        if not is_settled(status.st_ctime_ns):
            return hashlib.file_digest(file, "sha256").hexdigest()
        memo = entry("digests", key(path, fingerprint(path)))
        with suppress(OSError), open(memo, encoding="latin-1") as known:
            if len(value := known.read()) == 64 and value.isalnum():
                return value
        value = hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(BuildError):  # a cache that is full or read-only still serves what it has
        write(memo, value.encode())
    return value


@cache
def own_version() -> str:
    """Identifies the code that makes images, so that an upgrade never meets a stale one.

    An installer writes every file anew, so there one stands for all. In a checkout any may change alone.
    """
    if os.path.basename(os.path.dirname(PACKAGE)) in ("site-packages", "dist-packages"):
        return key(fingerprint(f"{PACKAGE}/__init__.py"))
    stamps = list[int]()
    folders = [f"{PACKAGE}/{part}" for part in ("build", "signature", "native", "targets")]
    for folder in folders:  # os.walk takes nearly twice as long, in each process's first load
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            for name in sorted(os.listdir(descriptor)):
                status = os.stat(name, dir_fd=descriptor)
                if not stat.S_ISDIR(status.st_mode):
                    stamps += status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
                elif name != "__pycache__":
                    folders.append(f"{folder}/{name}")
        finally:
            os.close(descriptor)
    return key(stamps)


def make_directories(path: str) -> None:
    os.makedirs(root(), mode=0o700, exist_ok=True)  # it holds code that will be run
    os.makedirs(path, exist_ok=True)


def unwritable(cause: str | None) -> BuildError:
    return MachineError(
        f"cannot write to the build cache {root()} ({cause}); "
        "set KERNYARD_CACHE to a directory that can be written, and has room"
    )


def require_room(message: str) -> None:
    """Of a tool that failed, and that writes only into the cache. Raises BuildError if that was why."""
    for cause in (
        "No space left on device",
        "NoSpaceLeft",
        "Disk quota exceeded",
        "DiskQuota",
        "Read-only file system",
        "ReadOnlyFileSystem",
    ):
        if cause in message:
            raise unwritable(cause)


def require_runnable() -> None:
    """Raises BuildError if no code can be run from the cache."""
    with suppress(OSError):
        if os.statvfs(root()).f_flag & os.ST_NOEXEC:
            raise MachineError(
                f"the build cache {root()} is on a file system that is mounted noexec; "
                "set KERNYARD_CACHE to a directory from which programs may run"
            )


def write(path: str, data: bytes) -> None:
    """Creates or replaces a file of the cache, atomically."""
    from kernyard.files import write_whole  # not needed to load from the cache

    try:
        make_directories(os.path.dirname(path))
        write_whole(path, data, is_durable=False)
    except OSError as error:
        raise unwritable(error.strerror) from error


def store(data: bytes, suffix: str = "") -> str:
    """Keeps bytes under their hash, and returns the path."""
    path = entry("files", hashlib.sha256(data).hexdigest() + suffix)
    with suppress(OSError), open(path, "rb") as file:
        if file.read() == data and use(path):
            return path
    write(path, data)
    return path


def use(path: str) -> bool:
    """Whether the entry exists. If so, it is kept for a while longer."""
    try:
        if time.time() - os.stat(path).st_mtime > _DAY:
            os.utime(path)
    except OSError:
        return os.path.exists(path)
    return True


def remove(directory: str) -> None:
    """Removes as much of it as can be."""
    import shutil  # slow to import, and not needed to load from the cache

    shutil.rmtree(directory, ignore_errors=True)


def make_work_directory() -> str:
    path = entry("work", os.urandom(8).hex())
    try:
        make_directories(path)
    except OSError as error:
        raise unwritable(error.strerror) from error
    return path


@contextmanager
def work_directory() -> Iterator[str]:
    path = make_work_directory()
    try:
        yield path
    finally:
        remove(path)


def first_release_enclaves() -> list[str]:
    """The directories of the enclaves that 0.1.0 cached. Each may be all that opens what it sealed."""
    found = []
    with suppress(OSError), os.scandir(os.path.join(root(), "images")) as items:
        for item in items:
            with suppress(OSError, ValueError, LookupError), open(f"{item.path}/image.json", "rb") as file:
                if {"identity", "seals"} & set(json.load(file)["details"]) == {"identity"}:
                    found.append(item.path)
    return found


def prune() -> None:
    """Removes what has long been unused. It looks at most once a day."""
    stamp = entry("pruned", "stamp")
    with suppress(OSError):
        if time.time() - os.stat(stamp).st_mtime < _DAY:
            return
    write(stamp, b"")
    for kind in ("built", "digests", "files", "work"):
        oldest = time.time() - _UNUSED_FOR.get(kind, _DEFAULT_UNUSED_FOR)
        for path in _listed(entry(kind, "")):
            for unit in _listed(path) if kind == "built" else [path]:
                with suppress(OSError):
                    if os.lstat(unit).st_mtime < oldest:
                        remove(unit) if os.path.isdir(unit) and not os.path.islink(unit) else os.unlink(unit)
            if kind == "built":
                with suppress(OSError):
                    os.rmdir(path)


def _listed(directory: str) -> list[str]:
    try:
        return [os.path.join(directory, name) for name in os.listdir(directory)]
    except OSError:
        return []
