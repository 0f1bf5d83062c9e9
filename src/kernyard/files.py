"""The one way to decode a user's file, and to write one: whole or not at all, and never over an input."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from kernyard.errors import ArgumentError

Path = str | os.PathLike[str]

_MAX_LINKS = 40  # as in Linux
_PREFIX = ".kernyard-"  # of a file that is being written


def decode_text(data: bytes) -> str:
    """From UTF-8, UTF-16 or Windows-1252, without a byte-order mark. An empty file is one empty line."""
    from bs4 import UnicodeDammit  # ftfy's guess takes as long as NumPy needs to parse the text

    encodings = ["utf-8", "windows-1252", "latin-1"]
    return UnicodeDammit(data or b"\n", user_encodings=encodings).unicode_markup or ""


def require_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuses a path that is one of the inputs, under any name, or that cannot be written.

    Call it before the work whose result goes there.
    """
    name = os.fspath(path)
    try:
        status = _status(name)
        if status is not None and stat.S_ISREG(status.st_mode):
            for each in inputs:
                if _is_same(status, each):
                    raise ArgumentError(
                        f"the output {name} would overwrite {os.fspath(each)}, which this command reads; "
                        "choose another name"
                    )
        if _descriptor(name) is None:
            _require_writable(name, status)
    except OSError as error:
        raise ArgumentError(f"cannot write {name}: {error.strerror}") from None


@contextmanager
def writing(path: Path, *, is_durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends without an exception.

    Links are followed and the earlier file's mode is kept. A pipe, a device or a descriptor such as
    /dev/stdout is written directly. `is_durable` also waits for the disk. Raises OSError that names `path`.
    """
    name = os.fspath(path)
    try:
        status = _status(name)
        if (descriptor := _descriptor(name)) is not None:
            with open(descriptor, "wb", closefd=False) as file:
                yield file
        elif status is not None and not stat.S_ISREG(status.st_mode):
            with open(name, "wb") as file:
                yield file
        else:
            _require_writable(name, status)
            with _replacing(os.path.realpath(name), status, is_durable) as file:
                yield file
    except OSError as error:
        if error.filename is None or os.path.basename(error.filename).startswith(_PREFIX):
            error.filename, error.filename2 = name, None
        raise


def write_whole(path: Path, data: bytes, *, is_durable: bool = True) -> None:
    with writing(path, is_durable=is_durable) as file:
        file.write(data)


@contextmanager
def _replacing(path: str, earlier: os.stat_result | None, is_durable: bool) -> Iterator[BinaryIO]:
    folder = os.path.dirname(path)
    temporary = os.path.join(folder, _PREFIX + os.urandom(6).hex())
    mode = 0o666 if earlier is None else 0o600  # nobody may open it before it has the earlier file's mode
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if earlier is not None:
                with suppress(PermissionError):  # only root gives a file away
                    os.fchown(file.fileno(), earlier.st_uid, earlier.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(earlier.st_mode))
            yield file
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
    if is_durable:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None


def _is_same(status: os.stat_result, other: Path) -> bool:
    try:
        return os.path.samestat(status, os.stat(other))
    except (OSError, ValueError):  # a word of a command line need not be a path
        return False


def _descriptor(path: str) -> int | None:
    """Of this process, if the path leads to one. Its file stays, since whoever opened it goes on writing."""
    for _ in range(_MAX_LINKS):
        if not os.path.islink(path):
            break
        folder = os.path.realpath(os.path.dirname(path))
        if folder == os.path.realpath("/proc/self/fd"):
            return int(os.path.basename(path))
        path = os.path.join(folder, os.readlink(path))
    return None


def _require_writable(path: str, status: os.stat_result | None) -> None:
    if status is not None and stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, "it is a folder", path)
    if status is not None and not os.access(path, os.W_OK):  # a rename would not ask
        raise OSError(errno.EACCES, "it is read-only", path)
    if status is None or stat.S_ISREG(status.st_mode):
        folder = os.path.dirname(os.path.realpath(path))
        if not os.path.isdir(folder):
            raise OSError(errno.ENOENT, f"there is no folder {folder}", path)
        if not os.access(folder, os.W_OK | os.X_OK):
            raise OSError(errno.EACCES, f"no file can be made in {folder}", path)
