"""A module's sources and binaries: gathered for a capture, and turned back into a Request."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from kernyard.build import cache
from kernyard.build.elf import ELF_MAGIC, read_elf
from kernyard.build.image import Image
from kernyard.build.inputs import Watched, read_binary
from kernyard.build.libraries import Resolver, find_library
from kernyard.build.request import Request, make_request
from kernyard.build.saved import is_saved
from kernyard.build.toolchain import native_toolchain
from kernyard.captures import store
from kernyard.captures.signatures import IDENTIFIER, decode_signature
from kernyard.captures.store import expect, reading
from kernyard.captures.stored import StoredLaunch
from kernyard.errors import CaptureError, Error
from kernyard.runtime.backend import Backend
from kernyard.signature.encoding import dump_signatures

_IN_MEMORY = "in-memory-"  # starts the name of a file that was given as bytes
_SEARCH_FLAG = re.compile(r"-I|-iquote|-isystem|-L|-Wl,-rpath")
# A capture's flags go to a compiler that no sandbox confines. These cannot name a program or file.
_HARMLESS_FLAG = re.compile(
    r"-(O\w*|g\d?|w|pthread|pedantic|std=[\w+]+|W(no-|error=)?[a-z][\w-]*(=\d)?|[DU]\w+(=.*)?|cl-[\w=.-]+"
    r"|m(?!llvm)[\w+=.-]+|f(?!.*(plugin|profile|dump|module|debug))[a-z0-9+-]+"
    r"|f(fp-\w+|visibility|excess-precision|(no-)?sanitize|vect-cost-model|align-\w+)=\w[\w,-]*)"
)


@dataclass
class Code:
    """The `files` of a record, and what its `details` say about them."""

    files: list[dict[str, str]] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)


def store_code(directory: str, image: Image, backend: Backend) -> Code:
    """Raises OSError if the capture cannot be written."""
    request = image.request
    try:
        found = list(_binaries(image, backend))
    except (Error, OSError) as error:
        return Code(details={"no_code": str(error)})
    own = {path: copy for path, copy in image.sources.items() if not path.startswith(cache.root() + os.sep)}
    folders = [*request.include, *request.directories_after("-I", "-iquote", "-isystem")]
    folders = [folder for folder in folders if any(path.startswith(folder + os.sep) for path in own)]
    paths = [*own, *(file for file in request.files if isinstance(file, str))]
    root = os.path.commonpath([*map(os.path.dirname, paths), *folders]) if paths else "/"

    code = Code()

    def add(name: str, role: str, source: str | bytes) -> None:
        data = source if isinstance(source, bytes) else _read(source)
        code.files.append({"name": name, "role": role, "sha256": store.store_file(directory, data)})

    for number, file in enumerate(request.files):
        if isinstance(file, bytes):
            add(f"{_IN_MEMORY}{number}", "main", file)
        else:
            add(os.path.relpath(file, root), "main", image.sources.get(file, file))
    for path, copy in own.items():
        if path not in request.files or path == request.header:
            add(os.path.relpath(path, root), "signatures" if path == request.header else "header", copy)
    for name, role, path in found:
        add(f"libraries/{name}", role, path)
    code.details["build"] = {
        "include": [os.path.relpath(folder, root) for folder in folders],
        "define": request.define,
        "flags": list(_portable_flags(request)),
        "libraries": [name for name in request.libraries if _is_left_out(name, found)],
        "signatures": request.signatures,
        "exports": request.exports,
        "imports": request.imports,
    }
    return code


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _portable_flags(request: Request) -> Iterator[str]:
    """Without the search paths, whose files are stored."""
    for previous, flag in zip(("", *request.flags), request.flags, strict=False):
        if not _SEARCH_FLAG.match(flag) and not _SEARCH_FLAG.fullmatch(previous):
            yield flag


def _is_left_out(library: str, found: list[tuple[str, str, str]]) -> bool:
    stems = (os.path.basename(library), f"lib{library}.")
    return not os.path.isabs(library) and not any(name.startswith(stems) for name, _, _ in found)


def _is_elf(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(len(ELF_MAGIC)) == ELF_MAGIC


def _binaries(image: Image, backend: Backend) -> Iterator[tuple[str, str, str]]:
    """The name, role and path of each library. An image keeps no copies of its binaries."""
    request = image.request
    prebuilt = [file for file in request.files if isinstance(file, str) and file not in image.sources]
    if (not prebuilt and not request.libraries) or is_saved(request):
        return
    if backend.build(request).identity != image.identity:
        raise CaptureError(f"the files of {request.label} have changed since they were loaded")
    toolchain, watched = native_toolchain(), Watched()
    shared = list(filter(_is_elf, prebuilt))
    machines = {read_elf(path).machine for path in shared} | {toolchain.machine}
    if not backend.capabilities.shared_libraries or len(machines) > 1:
        yield from (
            (os.path.basename(path), "linked", path) for path in request.libraries if os.path.isabs(path)
        )
        return
    linked = list(filter(None, (find_library(x, request, toolchain, watched) for x in request.libraries)))
    given = [*(read_binary(path, toolchain.machine) for path in shared), *linked]
    resolver = Resolver(request, toolchain, watched, given)
    roots = [resolver.add(binary) for binary in given if binary.is_shared]
    for binary in linked:
        name = resolver.add(binary).name if binary.is_shared else binary.path
        yield os.path.basename(name), "linked", binary.path
    needed = {
        os.path.basename(name): x for root in roots for y in root.closure() for name, x in y.needs.items()
    }
    yield from ((name, "needed", library.binary.path) for name, library in needed.items())


def request_of(launch: StoredLaunch) -> Request:
    """What builds the launch's own code. Raises CaptureError."""
    if not any(file.role in ("main", "linked") for file in launch.files):
        why = str(launch.details.get("no_code", "it could not be stored"))[:500]
        raise CaptureError(f"the capture lacks the code of {launch.label}, since {why}; give a replacement")
    folder = _extracted(launch)

    def paths(*roles: str) -> list[str]:
        return [os.path.join(folder, file.name) for file in launch.files if file.role in roles]

    files = [_read(x) if os.path.basename(x).startswith(_IN_MEMORY) else x for x in paths("main")]
    search = [f"-L{x}" for x in dict.fromkeys(map(os.path.dirname, paths("needed")))]
    with reading(launch.path):
        if "build" not in launch.details:
            return _request_from_program(launch, make_request(files, flags=search))
        build = expect(launch.details["build"], dict, "build")

        def texts(key: str) -> list[str]:
            return [expect(text, str, key) for text in expect(build.get(key) or [], list, key)]

        for flag in texts("flags"):
            if not _HARMLESS_FLAG.fullmatch(flag):
                raise CaptureError(
                    f"{launch.label} was built with {flag[:80]}, which a capture is not trusted with; "
                    "extract its files with `kernyard inspect --extract`, and replay with those"
                )
        if not all(re.fullmatch(r"[\w+.-]+", name) for name in texts("libraries")):
            raise ValueError("a library's name points outside the directory")
        macros = [macro.partition("=") for macro in texts("define")]
        request = make_request(
            files,
            signatures=next(iter(paths("signatures")), None),
            exports=texts("exports") or None,
            libraries=[*paths("linked"), *texts("libraries")],
            include=[
                folder if x == "." else os.path.join(folder, store.checked_name(x)) for x in texts("include")
            ],
            define={name: value if equals else None for name, equals, value in macros},
            flags=[*texts("flags"), *search],
            imports=texts("imports"),
        )
        return replace(request, signatures=expect(build.get("signatures") or "", str, "signatures") or None)


def _request_from_program(launch: StoredLaunch, request: Request) -> Request:
    """A library of a program has no source, so it is loaded with the signature that was captured."""
    if not IDENTIFIER.fullmatch(launch.kernel):
        raise ValueError("the kernel's name is not an identifier")
    if launch.kind == "tvm":
        return request
    declared = dump_signatures([decode_signature(launch.details, launch.kernel)])
    return replace(request, exports=(launch.kernel,), declared=declared)


def _extracted(launch: StoredLaunch) -> str:
    """A folder of the cache, whose path is the same each time so that the build is cached too."""
    folder = cache.entry("objects", f"captured-{cache.key(launch.files)}")
    if not cache.use(folder):
        with cache.work_directory() as work:
            launch.extract(staged := os.path.join(work, "files"))
            cache.publish(staged, folder)
    return folder
