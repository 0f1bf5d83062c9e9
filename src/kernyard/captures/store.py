"""A capture's directory: its manifest, and its sources and binaries by hash.

docs/capture-format.md is the specification. Nothing that is read here is trusted.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from kernyard import _native
from kernyard.build.request import PathLike
from kernyard.errors import ArgumentError, CaptureError
from kernyard.files import write_whole
from kernyard.signature.relax.executable import SYMBOL
from kernyard.signature.untrusted import expect

VERSION = 2
MANIFEST, LAUNCHES, ARRAYS, FILES = "capture.json", "launches", "arrays", "files"
MAX_HEADER_BYTES = 16 << 20  # KY_MAX_HEADER_BYTES; it bounds the manifest too
HASH = re.compile(r"[0-9a-f]{64}")
ARRAY_NAME = r"([0-9a-f]{16})-([0-9]{1,19})(?:-[0-9]{1,10})?"  # its checksum and its size

_WITHIN = ".within"  # ends the name of a reference that stands for an array's file
_OWN_FILE = re.compile(
    rf"\d+-\d+\.((unfinished\.)?safetensors|partial)|{HASH.pattern}(-\w+\.partial)?|{ARRAY_NAME}({_WITHIN})?"
)
_FOLDERS = (LAUNCHES, ARRAYS, FILES)
_FORMAT = "kernyard capture"


@dataclass(frozen=True)
class Limits:
    """Capturing stops at either. `max_bytes` counts launch files and arrays, not sources and binaries."""

    max_launches: int = 50_000
    max_bytes: int = 4 << 30

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 < value < 1 << 63:
                raise ArgumentError(f"{name} is {value!r}, but must be a positive integer")


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turns all that a damaged file can cause into a CaptureError that names it."""
    try:
        yield
    except OSError as error:
        raise CaptureError(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:
        raise CaptureError(f"{path} is damaged: it is nested too deeply") from None
    except KeyError as error:
        raise CaptureError(f"{path} is damaged: it lacks {str(error)[:80]}; capture it again") from None
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise CaptureError(f"{path} is damaged: {str(error)[:300]}; capture it again") from None


def open_inside(path: str) -> BinaryIO:
    """Opens a regular file of a capture. A link could lead anywhere, and a pipe would never end."""
    if os.path.islink(path) or (os.path.basename(path) != MANIFEST and os.path.islink(os.path.dirname(path))):
        raise CaptureError(f"{path} is behind a link, which may point outside the capture; copy the file in")
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ValueError("it is not a regular file")
    return open(descriptor, "rb")


def require_known_version(version: int, path: str) -> None:
    if version > VERSION:
        raise CaptureError(
            f"{path} has format version {version}, which is newer than this kernyard reads ({VERSION}); "
            "upgrade kernyard"
        )
    if version < 1:
        raise ValueError(f"there is no format version {version}")


def is_capture(path: PathLike) -> bool:
    return os.path.lexists(os.path.join(path, MANIFEST))


def read_manifest(directory: str) -> dict[str, Any]:
    if not is_capture(directory):
        problem = f"has no {MANIFEST}" if os.path.isdir(directory) else "is not a directory"
        problem = problem if os.path.exists(directory) else "does not exist"
        raise CaptureError(f"{directory} is not a capture: it {problem}")
    with reading(path := os.path.join(directory, MANIFEST)), open_inside(path) as file:
        if len(data := file.read(MAX_HEADER_BYTES + 1)) > MAX_HEADER_BYTES:
            raise ValueError(f"it is over the limit of {MAX_HEADER_BYTES >> 20} MiB")
        manifest = expect(json.loads(data), dict, "its content")
        if manifest["format"] != _FORMAT:
            raise ValueError("it is not kernyard's")
        require_known_version(expect(manifest["version"], int, "version"), directory)
        for key in ("command", "notices", "cut_short"):
            manifest[key] = [expect(x, str, key) for x in expect(manifest.get(key, []), list, key)]
        manifest["namesakes"] = {
            name: [expect(x, str, "a library") for x in expect(libraries, list, "namesakes")]
            for name, libraries in expect(manifest.get("namesakes", {}), dict, "namesakes").items()
        }
        if manifest["version"] == 1:
            manifest["cut_short"] = [x for x in manifest["notices"] if x.startswith("capturing stopped")]
        if not manifest.get("is_closed"):
            manifest["cut_short"].append(
                "its writer has not closed it: it was killed, had no room, or still runs"
            )
        return manifest


def shareable_command(command: Sequence[str]) -> list[str]:
    """The program's name, and the arguments that name existing files. Any other may be a secret."""
    return [*command[:1], *filter(os.path.isfile, command[1:])]


def write_manifest(directory: str, facts: Mapping[str, Any]) -> None:
    """Raises OSError."""
    manifest = {"format": _FORMAT, "version": VERSION, **facts}
    text = json.dumps(manifest, indent=2) + "\n"
    write_whole(os.path.join(directory, MANIFEST), text.encode(), is_durable=False)


def create(path: PathLike, facts: Mapping[str, Any], overwrite: bool, inputs: Iterable[PathLike] = ()) -> str:
    """Makes an empty capture, and returns its absolute path. It removes none of the command's `inputs`."""
    directory = os.path.abspath(path)
    try:
        os.makedirs(directory, exist_ok=True)
        if is_capture(directory) and (overwrite or not _has_launches(directory)):
            _remove(directory, inputs)
        elif is_capture(directory):
            raise CaptureError(
                f"{os.fspath(path)} holds a capture already; choose another directory, "
                "or replace it with --overwrite (overwrite=True)"
            )
        elif os.listdir(directory):
            raise CaptureError(f"{os.fspath(path)} is not empty and not a capture; choose a new directory")
        for name in _FOLDERS:
            os.makedirs(os.path.join(directory, name), exist_ok=True)
        write_manifest(directory, facts)
    except OSError as error:
        raise CaptureError(f"cannot make the capture {os.fspath(path)}: {error.strerror}") from None
    return directory


def _has_launches(directory: str) -> bool:
    """Or may soon have: only a capture that ended with nothing in it is replaced unasked."""
    return not read_manifest(directory).get("is_closed") or bool(list_folder(directory, LAUNCHES))


def _remove(directory: str, inputs: Iterable[PathLike]) -> None:
    """Only what a capture consists of: the user's own files beside and among that stay."""
    manifest = os.path.join(directory, MANIFEST)
    with reading(manifest), open_inside(manifest) as file:
        if _FORMAT.encode() not in file.read(MAX_HEADER_BYTES):
            raise CaptureError(f"{manifest} is not kernyard's, so it is not replaced; choose a new directory")
    paths = own_files(directory)
    if read := {*map(os.path.realpath, inputs)} & {*map(os.path.realpath, paths)}:
        raise CaptureError(f"the capture would replace {min(read)}, which this command reads; choose another")
    for path in paths[1:]:
        os.unlink(path)


def own_files(directory: str) -> list[str]:
    """The manifest, and then all else that the capture consists of. Links to folders are not followed."""
    paths = [os.path.join(directory, MANIFEST)]
    for name in _FOLDERS:
        if os.path.islink(folder := os.path.join(directory, name)):
            paths.append(folder)
        else:
            paths += [os.path.join(folder, x) for x in list_folder(directory, name) if _OWN_FILE.fullmatch(x)]
    return paths


def close(directory: str, facts: Mapping[str, Any]) -> None:
    with suppress(OSError, CaptureError):
        _share_weights(directory)
    with suppress(OSError):  # on a full disk the first manifest stays, and serves as well
        write_manifest(directory, {**facts, "is_closed": True})


def _share_weights(directory: str) -> None:
    """Puts a reference to the stored library of a model in place of each array that is one of its weights."""
    arrays = list_folder(directory, ARRAYS)
    for digest in filter(HASH.fullmatch, list_folder(directory, FILES) if arrays else ()):
        if SYMBOL.encode() not in (data := Path(directory, FILES, digest).read_bytes()):
            continue
        from kernyard.build.models import weights_in  # brings in the parsers

        for offset, size in weights_in(data):
            weight = data[offset : offset + size]
            path = Path(directory, ARRAYS, f"{_native.checksum(weight):016x}-{size}")
            if path.exists() and path.read_bytes() == weight:
                write_whole(f"{path}{_WITHIN}", f"{digest} {offset}".encode(), is_durable=False)
                path.unlink()


def find_array(directory: str, name: str, size: int) -> tuple[str, int]:
    """The file that has the bytes of a large array, and where they start. `name` matches ARRAY_NAME."""
    path, offset = os.path.join(directory, ARRAYS, name), None
    if not os.path.lexists(path) and os.path.lexists(reference := path + _WITHIN):
        with reading(reference), open_inside(reference) as file:
            if not (found := re.fullmatch(rf"({HASH.pattern}) ([0-9]{{1,18}})", file.read(99).decode())):
                raise ValueError("it names no place in a file")
        path, offset = os.path.join(directory, FILES, found[1]), int(found[2])
    with reading(path), open_inside(path) as file:
        room = os.fstat(file.fileno()).st_size - (offset or 0)
        if room < size or (room > size and offset is None):
            raise ValueError(f"it does not hold the {size:,} bytes of an array")
    return path, offset or 0


def list_folder(directory: str, folder: str) -> list[str]:
    """An empty folder may be lost when a capture is moved."""
    with reading(path := os.path.join(directory, folder)):
        return os.listdir(path) if os.path.lexists(path) else []


def store_file(directory: str, data: bytes) -> str:
    """Returns the hash. Raises OSError."""
    digest = hashlib.sha256(data).hexdigest()
    if not os.path.exists(path := os.path.join(directory, FILES, digest)):
        write_whole(path, data, is_durable=False)
    return digest


def read_file(directory: str, digest: str) -> bytes:
    with reading(path := os.path.join(directory, FILES, digest)), open_inside(path) as file:
        data = file.read()
        if hashlib.sha256(data).hexdigest() != digest:
            raise ValueError("its hash does not match its name")
    return data


def checked_hash(given: object) -> str:
    if not HASH.fullmatch(digest := expect(given, str, "a hash")):
        raise ValueError(f"the hash {digest[:80]!r} points outside the directory")
    return digest


def checked_name(name: object) -> str:
    """The name of a stored file, if it stays inside any directory that it is extracted to."""
    parts = expect(name, str, "a file's name").split("/")
    if len(parts) > 64 or any(x in ("", ".", "..") or "\0" in x or len(os.fsencode(x)) > 255 for x in parts):
        raise ValueError(f"the file name {str(name)[:80]!r} points outside the directory")
    return "/".join(parts)
