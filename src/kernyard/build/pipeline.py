"""From a Request to an Image, through the cache.

The request and its files' contents name an index entry. That lists the other files which
earlier builds read (headers, libraries), so a hit needs no compiler and imports no parser.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from kernyard.build import cache
from kernyard.build.image import Image, Linker, read_image, write_manifest
from kernyard.build.request import Request
from kernyard.build.toolchain import Guard, Toolchain
from kernyard.errors import BuildError, LoadError

# Gives a context that is entered around slow work, from a few words on what that is. It may
# yield a function that takes newer words.
Progress = Callable[[str], AbstractContextManager[object]]
progress: ContextVar[Progress] = ContextVar("progress", default=lambda _: nullcontext())
# Whichever target builds, its compiler runs behind this.
guard: ContextVar[Guard | None] = ContextVar("guard", default=None)

_BUILDS_PER_INDEX = 8
_ATTEMPTS = 3
_RECORD_KEYS = {"digests", "fingerprints", "image"}
_NEEDS_NEWER_COMPILER = re.compile(r"error.*(__bf16|_Float16)|no C\+\+ compiler|cc1plus")


def build(request: Request, toolchain: Toolchain, linker: Linker) -> Image:
    for _ in range(_ATTEMPTS):
        index = _index_path(request, toolchain, linker)
        records = _read_index(index)
        for record in records:
            if _is_current(record) and cache.use(directory := cache.entry("images", record["image"])):
                if image := read_image(directory, request):
                    return image
                cache.remove(directory)
        with progress.get()(f"building {request.label}"), cache.work_directory() as work:
            record = _build_with_fallback(request, toolchain, linker, work)
            if index != _index_path(request, toolchain, linker) or not _is_current(record):
                continue  # a file changed under the compiler, so the result may be of neither version
            record["image"] = cache.key(os.path.basename(index), record)
            directory = cache.entry("images", record["image"])
            cache.publish(os.path.join(work, "image"), directory)
        cache.write(index, json.dumps([record, *records][:_BUILDS_PER_INDEX]).encode())
        cache.prune()
        if image := read_image(directory, request):
            return image
        cache.remove(directory)
    raise BuildError(f"{request.label} kept changing while it was being built; try again")


def _index_path(request: Request, toolchain: Toolchain, linker: Linker) -> str:
    paths = [file for file in (*request.files, request.header) if isinstance(file, str)]
    try:
        contents = [cache.digest(path) for path in paths]
    except OSError as error:
        raise LoadError(f"cannot read {error.filename}: {error.strerror}") from error
    context: list[object] = (
        [os.getcwd()] if any(not re.match("-[DfmOWg]", flag) for flag in request.flags) else []
    )
    if any("native" in flag for flag in (*toolchain.flags, *request.flags)):
        context.append(_processor())
    if guarding := guard.get():
        context.append(guarding.identity)
    name = cache.key(cache.own_version(), request, contents, context, toolchain.identity, linker.identity)
    return cache.entry("index", name)


def _processor() -> str:
    """A home directory may be shared by machines that -march=native means different things on."""
    with suppress(OSError), open("/proc/cpuinfo", encoding="latin-1") as file:
        return next((line for line in file if line.startswith(("flags", "Features"))), "")
    return ""


def _read_index(path: str) -> list[dict[str, Any]]:
    with suppress(OSError, ValueError, TypeError), open(path, "rb") as file:
        cache.use(path)
        return [record for record in json.loads(file.read()) if set(record) == _RECORD_KEYS]
    return []


def _is_current(record: Mapping[str, Any]) -> bool:
    try:
        return all(cache.digest(path) == value for path, value in record["digests"].items()) and all(
            cache.fingerprint(path) == value for path, value in record["fingerprints"].items()
        )
    except OSError:
        return False


def _build_with_fallback(request: Request, toolchain: Toolchain, linker: Linker, work: str) -> dict[str, Any]:
    try:
        return _build(request, toolchain, linker, work)
    except BuildError as error:
        if toolchain.fallback is None or not _NEEDS_NEWER_COMPILER.search(str(error)):
            raise
    cache.remove(os.path.join(work, "image"))
    return _build(request, toolchain.fallback, linker, work)


def _build(request: Request, toolchain: Toolchain, linker: Linker, work: str) -> dict[str, Any]:
    """Leaves the image in work/image, and returns what it depends on."""
    import shutil

    from kernyard.build.parts import make_parts  # brings in the parsers

    directory = os.path.join(work, "image")
    os.mkdir(directory)
    try:
        parts = make_parts(request, replace(toolchain, guard=guard.get()), linker.entries_per_callback, work)
        details = linker.link(parts, directory)
        sources = {}
        for number, path in enumerate(parts.sources):
            sources[path] = f"source-{number}"
            shutil.copyfile(path, os.path.join(directory, sources[path]))
        write_manifest(directory, parts.interface, details, sources, parts.watched.own)
    except OSError as error:
        raise BuildError(f"cannot build {request.label}: {error}") from error
    except RecursionError:
        raise BuildError(f"{request.label} has types that are nested hundreds of levels deep") from None
    return {"digests": parts.watched.digests, "fingerprints": parts.watched.fingerprints}
