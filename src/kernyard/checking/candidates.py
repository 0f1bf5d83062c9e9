"""What is to be checked, and how its files travel to the machine that builds it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from kernyard.build import cache
from kernyard.build.confine import is_header
from kernyard.build.image import Image
from kernyard.build.includes import looked_for
from kernyard.build.installation import is_within_any
from kernyard.build.languages import LANGUAGES
from kernyard.build.request import Files, Request, is_triton_function, python_function
from kernyard.build.watched import plain_path
from kernyard.captures.stored import C
from kernyard.errors import ArgumentError, LoadError
from kernyard.targets.registry import all_traits, language_of
from kernyard.verdicts.replacements import Replacement, make_replacement

MAX_CANDIDATE_BYTES = 256 << 20  # with its headers


@dataclass(frozen=True)
class Candidate:
    name: str
    code: Replacement
    variant: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Bundle:
    """A candidate or a reference with the contents of its files, by absolute path."""

    request: Request
    kernel: str | None
    contents: Mapping[str, bytes]
    is_trusted: bool = False

    @property
    def digest(self) -> str:
        hashes = [hashlib.sha256(data).digest() for data in self.contents.values()]
        libraries = [cache.fingerprint(path) for path in self.request.libraries]
        return cache.key(self.request, self.kernel, hashes, libraries)

    def with_flags(self, *flags: str) -> Bundle:
        return replace(self, request=replace(self.request, flags=(*self.request.flags, *flags)))


def make_candidate(files: Files, options: Mapping[str, Any], number: int = 0) -> Candidate:
    """`files` are those of one module. Source text is named by its `number`."""
    try:
        code = make_replacement(_in_its_file(files) if is_triton_function(files) else files, options)
        names = [os.fspath(file) for file in code.files if not isinstance(file, bytes)]
    except TypeError:
        raise ArgumentError(
            f"a candidate is a path, the bytes of C source, or a list of these; not {files!r:.80}"
        ) from None
    name = " + ".join(names) or f"candidate {number}"
    return Candidate(name + (f":{code.name}" if code.name else ""), code)


def _in_its_file(function: Any) -> str:
    """Candidates are built in other processes."""
    inner = python_function(function)
    if inner.__qualname__ != inner.__name__ or not os.path.isfile(path := inner.__code__.co_filename):
        raise ArgumentError(f"{inner.__name__} must be at the top level of a file to be checked or tuned")
    return f"{path}:{inner.__name__}"


def _is_source(path: str) -> bool:
    """Of the files in a directory. A script there may be the user's own."""
    if path.endswith(".py") and os.path.isfile(path):
        return language_of([_read(path, MAX_CANDIDATE_BYTES)]) != C
    of_targets = (suffix for traits in all_traits() for suffix in traits.suffixes[:1])
    return path.endswith((*LANGUAGES, *of_targets, ".ptx"))


def list_candidates(given: object, options: Mapping[str, Any], hidden: Sequence[str]) -> list[Candidate]:
    """A directory stands for each source in it but the reference. A dict gives names."""
    if isinstance(given, Mapping):
        return [replace(make_candidate(files, options), name=str(name)) for name, files in given.items()]
    listed: list[Any] = []
    is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    for item in [given] if is_one else given:  # type: ignore[attr-defined]
        if isinstance(item, str | os.PathLike) and os.path.isdir(item):
            paths = [os.path.join(item, name) for name in sorted(os.listdir(item))]
            listed += [p for p in paths if os.path.realpath(p) not in hidden and _is_source(p)]
        else:
            listed.append(item)
    return [make_candidate(files, options, number) for number, files in enumerate(listed)]


def pack(code: Replacement, hidden: Sequence[str] = (), is_trusted: bool = False) -> Bundle:
    """Raises LoadError. signatures= is about the reference: a candidate is held to its own prototype."""
    request = code.request()
    if not is_trusted:
        request = replace(request, signatures=None, header=None)
    named = [file for file in (*request.files, request.header) if isinstance(file, str)]
    readable = [os.path.realpath(path) for path in (*map(os.path.dirname, named), *request.include)]
    if all(isinstance(file, str) and os.path.realpath(file) in hidden for file in request.files):
        hidden = ()  # the reference is tuned against itself
    found = looked_for(request, lambda path: is_trusted or _may_include(path, readable, hidden))
    contents: dict[str, bytes] = {}
    room = MAX_CANDIDATE_BYTES
    for path in dict.fromkeys([*named, *map(plain_path, filter(os.path.isfile, found))]):
        contents[path] = _read(path, room)
        room -= len(contents[path])
    return Bundle(request, code.name, contents, is_trusted)


def _read(path: str, limit: int) -> bytes:
    try:
        if os.path.getsize(path) > limit:
            raise LoadError(f"{path} brings a candidate over the limit of {MAX_CANDIDATE_BYTES >> 20} MiB")
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise LoadError(f"cannot read {path}: {error.strerror}") from None


def _may_include(path: str, readable: Sequence[str], hidden: Sequence[str]) -> bool:
    real = os.path.realpath(path)
    return is_header(real) and not is_within_any(real, hidden) and is_within_any(real, readable)


def reference_files(reference: Bundle, image: Image, kernel: str) -> tuple[str, ...]:
    """The included files that hold the reference's kernel, by their real paths where it was packed."""
    copies = os.path.realpath(cache.entry("files", reference.digest))
    return tuple(path.removeprefix(copies) for path in image.inputs.bodies.get(kernel, ()))


def unpack(bundle: Bundle) -> tuple[Request, list[str]]:
    """Its request and its files on this machine: the originals if they are here, else copies."""
    if all(_has_content(path, data) for path, data in bundle.contents.items()):
        return bundle.request, list(bundle.contents)
    root = cache.entry("files", bundle.digest)
    for path, data in bundle.contents.items():
        if not _has_content(root + path, data):
            cache.write(root + path, data)
    cache.use(root)
    request = bundle.request
    moved = replace(
        request,
        files=tuple(root + file if isinstance(file, str) else file for file in request.files),
        header=request.header and root + request.header,
        include=(*(root + directory for directory in request.include), *request.include),
    )
    return moved, [root + path for path in bundle.contents]


def _has_content(path: str, data: bytes) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(len(data) + 1) == data
    return False
