"""A module's sources and binaries: gathered for a capture, and turned back into a Request."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from kernyard.build import cache
from kernyard.build.confine import is_code
from kernyard.build.elf import ELF_MAGIC, read_elf
from kernyard.build.entries import cached
from kernyard.build.image import Image
from kernyard.build.inputs import read_binary
from kernyard.build.installation import is_within
from kernyard.build.libraries import Resolver, find_library
from kernyard.build.request import Confinement, Request, make_request
from kernyard.build.saved import is_saved
from kernyard.build.toolchain import native_toolchain
from kernyard.build.watched import Watched
from kernyard.captures import store
from kernyard.captures.programs import Company, request_from_program
from kernyard.captures.store import reading
from kernyard.captures.stored import StoredLaunch
from kernyard.errors import BuildError, CaptureError, Error, shortened
from kernyard.runtime.backend import Backend
from kernyard.signature.untrusted import expect

_T = TypeVar("_T")

_IN_MEMORY = "in-memory-"  # starts the name of a file that was given as bytes
_SEARCH_FLAG = re.compile(r"-I|-iquote|-isystem|-idirafter|--embed-dir|-Wa,-I|-L|-Wl,-rpath")
_FILE_OPTIONS = r"|-include|-imacros|-T|-Wl,-T,?|-Wl,--(?:version-)?script="  # before a file's name
# Other flags could have the compiler run a capture's code. These cannot name a program or a file.
_HARMLESS_FLAG = re.compile(
    r"-(O\w*|g\d?|w|include|imacros|T|pthread|pedantic|std=[\w+]+|W(no-|error=)?[a-z][\w-]*(=\d)?|[DU]\w+(=.*)?|cl-[\w=.-]+"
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
        places = _as_built(image)
        found = list(_binaries(image, backend))
        if any(image.read.get(path, "") is None for _, _, path in found):  # it was not there then
            raise _changed(request)
    except (Error, OSError) as error:
        return Code(details={"no_code": str(error)})
    libraries = {os.path.realpath(path) for _, _, path in found}
    own = [x for x in places if x in request.files or os.path.realpath(x) not in libraries]
    layout = _Layout(image, own)
    code = Code()

    def add(name: str, role: str, data: bytes) -> None:
        code.files.append({"name": name, "role": role, "sha256": store.store_file(directory, data)})

    for number, file in enumerate(request.files):
        if isinstance(file, bytes):
            add(f"{_IN_MEMORY}{number}", "main", file)
        else:
            add(layout.name(file), "main", _read(places[file]))
    for path in own:
        if path not in request.files or path == request.header:
            add(layout.name(path), "signatures" if path == request.header else "header", _read(places[path]))
    for name, role, path in found:
        add(f"libraries/{name}", role, _read(path))
    flags = list(layout.portable_flags())
    texts = [
        *(_read(places[x]) for x in own if is_code(x)),
        *(file for file in request.files if isinstance(file, bytes)),
    ]
    texts.append(os.fsencode("\n".join([*request.define, *flags, request.signatures or ""])))
    code.details["build"] = {
        "include": [layout.name(folder) for folder in layout.searched],
        "define": request.define,
        "flags": flags,
        "libraries": [name for name in request.libraries if _is_left_out(name, found)],
        "signatures": request.signatures,
        "exports": request.exports,
        "imports": request.imports,
        "directory": layout.name(layout.directory),
        "moved": layout.spelt_out([text for text in texts if b"\0" not in text]),
    }
    return code


def _as_built(image: Image) -> dict[str, str]:
    """For each of the user's files, where it is as the build saw it: a copy, or else the file itself."""
    request = image.request
    in_memory = {hashlib.sha256(file).hexdigest() for file in request.files if isinstance(file, bytes)}
    places = {file: file for file in request.files if isinstance(file, str)}
    for path, digest in image.read.items():
        if digest and not (cache.holds(path) and digest in in_memory):
            places[path] = image.sources.get(path, path)
            if cache.digest(places[path]) != digest:
                raise _changed(request)
    return places


def _changed(request: Request) -> CaptureError:
    return CaptureError(f"the files of {request.label} have changed since they were loaded")


class _Layout:
    """Where an image's files lie in a capture: as they do here, below the folder that holds them all."""

    def __init__(self, image: Image, paths: Sequence[str]) -> None:
        self._request = replace(image.request, directory=image.inputs.directory)
        self._paths = paths
        spelt = (*paths, *image.inputs.detours)
        starts = dict.fromkeys(self._request.header_directories())
        self.searched = [folder for folder in starts if any(is_within(path, folder) for path in spelt)]
        highest = [os.path.normpath(path[: path.rindex("/../") + 3]) for path in image.inputs.detours]
        folders = [*map(os.path.dirname, paths), *self.searched, *highest, image.inputs.directory]
        self._root = os.path.commonpath(list(filter(None, folders)) or ["/"])
        self.directory = image.inputs.directory or self._root

    def name(self, path: str) -> str:
        return os.path.relpath(path, self._root)

    def portable_flags(self) -> Iterator[str]:
        """Without the search paths, whose files are stored. A stored file is named from `directory`."""
        flags = self._request.expanded_flags()
        for previous, flag in zip(("", *flags), flags, strict=False):
            if _SEARCH_FLAG.match(flag) or _SEARCH_FLAG.fullmatch(previous):
                continue
            option, name = (
                (found[1], found[2])
                if (found := re.fullmatch(f"({_FILE_OPTIONS})([^-].*)", flag))
                else ("", flag)
            )
            path = os.path.normpath(os.path.join(self._request.working_directory, name))
            yield f"{option}./{os.path.relpath(path, self.directory)}" if path in self._paths else flag

    def spelt_out(self, texts: Sequence[bytes]) -> dict[str, str]:
        """The stored files, or else their folders, whose absolute paths the texts have; with their names."""
        moved = {}
        for path in self._paths:
            while path != "/" and is_within(path, self._root):
                if any(_spelling([path]).search(text) for text in texts if os.fsencode(path) in text):
                    moved[path] = self.name(path)
                    break
                path = os.path.dirname(path)
        return moved


def _spelling(paths: Iterable[str]) -> re.Pattern[bytes]:
    longest_first = sorted(map(os.fsencode, paths), key=len, reverse=True)
    return re.compile(rb'(?<=["<])(%s)(?=[/">\\])' % b"|".join(map(re.escape, longest_first)))


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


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
    toolchain, watched = native_toolchain(), Watched()
    shared = list(filter(_is_elf, prebuilt))
    absolute = (x for x in request.libraries if os.path.isabs(x) and _is_elf(x))
    machines = {read_elf(path).machine for path in (*shared, *absolute)} | {toolchain.machine}
    if not backend.capabilities.shared_libraries or len(machines) > 1:
        for library in request.libraries:  # where the build found them
            names = (library, f"lib{library}.so", f"lib{library}.a")
            paths = (x for x, digest in image.read.items() if digest and os.path.basename(x) in names)
            if path := library if os.path.isabs(library) else next(paths, None):
                yield os.path.basename(path), "linked", path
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


def request_of(launch: StoredLaunch, trusted: bool = False, company: Company | None = None) -> Request:
    """What builds the launch's own code, confined to the capture unless trusted. Raises CaptureError."""
    if not any(file.role in ("main", "linked") for file in launch.files):
        why = shortened(str(launch.details.get("no_code", "it could not be stored")), 500)
        raise CaptureError(f"the capture lacks the code of {launch.label}, since {why}; give a replacement")
    with reading(launch.path):
        return _request_of(launch, trusted, company or Company())


def _request_of(launch: StoredLaunch, is_trusted: bool, company: Company) -> Request:
    build = expect(launch.details.get("build", {}), dict, "build")

    def texts(key: str) -> list[str]:
        return [expect(text, str, key) for text in expect(build.get(key) or [], list, key)]

    directory, searched = (
        _checked_folder(build.get("directory", ".")),
        list(map(_checked_folder, texts("include"))),
    )
    moved = {
        os.fsencode(path): os.fsencode(f"/proc/self/cwd/{os.path.relpath(_checked_folder(name), directory)}")
        for path, name in expect(build.get("moved", {}), dict, "moved").items()
    }
    folder = _extracted(launch, [directory, *searched], moved)

    def relocated(text: str) -> str:
        return os.fsdecode(_relocated(os.fsencode(text), moved))

    def paths(*roles: str) -> list[str]:
        return [os.path.join(folder, file.name) for file in launch.files if file.role in roles]

    files = [_read(x) if os.path.basename(x).startswith(_IN_MEMORY) else x for x in paths("main")]
    search = [f"-L{x}" for x in dict.fromkeys(map(os.path.dirname, paths("needed")))]
    stored = {file.name for file in launch.files}
    for flag in () if is_trusted else texts("flags"):
        named = re.fullmatch(rf"(?:{_FILE_OPTIONS})(\./[\w./+-]+)", flag)
        if not _HARMLESS_FLAG.fullmatch(flag) and not (
            named and os.path.normpath(f"{directory}/{named[1]}") in stored
        ):
            raise CaptureError(
                f"{launch.label} was built with {flag[:80]}, which a capture is not trusted with; "
                "if you trust its author, pass --trusted, or trusted=True"
            )
    if not all(re.fullmatch(r"[\w+.-]+", name) for name in texts("libraries")):
        raise ValueError("a library's name points outside the directory")
    macros = [relocated(macro).partition("=") for macro in texts("define")]
    request = make_request(
        files,
        signatures=next(iter(paths("signatures")), None),
        exports=texts("exports") or None,
        include=[os.path.join(folder, name) for name in searched],
        define={name: value if equals else None for name, equals, value in macros},
        flags=[*map(relocated, texts("flags")), *search],
        imports=texts("imports"),
    )
    request = replace(
        request,
        signatures=relocated(expect(build.get("signatures") or "", str, "signatures")) or None,
        libraries=(*paths("linked"), *texts("libraries")),
        needed=tuple(paths("needed")),
        confinement=Confinement("trusted")
        if is_trusted
        else Confinement("capture", (os.path.realpath(folder),)),
        directory=os.path.normpath(os.path.join(folder, directory)),
    )
    return request if build else request_from_program(launch, request, company)


def root_of(launch: StoredLaunch, request: Request) -> str:
    """The folder in which `request_of` has laid out the launch's files."""
    below = launch.details.get("build", {}).get("directory", ".")
    return os.path.normpath(os.path.join(request.working_directory, os.path.relpath(".", below)))


def built_portably(build: Callable[[Request], _T], request: Request) -> _T:
    """If need be without the flags that chose a processor, which may not be the one at hand."""
    try:
        return build(request)
    except BuildError:
        if (flags := tuple(flag for flag in request.flags if not flag.startswith("-m"))) == request.flags:
            raise
        return build(replace(request, flags=flags))


def _checked_folder(name: object) -> str:
    return "." if name == "." else store.checked_name(name)


def _relocated(text: bytes, moved: Mapping[bytes, bytes]) -> bytes:
    """A source that names a file by its absolute path gets the capture's copy."""
    if not moved or b"\0" in text:
        return text
    return _spelling(map(os.fsdecode, moved)).sub(lambda found: moved[found[1]], text)


def _extracted(launch: StoredLaunch, folders: Sequence[str], moved: Mapping[bytes, bytes]) -> str:
    """A folder of the cache, whose path is the same each time so that the build is cached too."""

    def make(directory: str, _: Watched) -> None:
        for path in launch.extract(os.path.join(directory, "files")):
            if moved and (is_code(path) or os.path.basename(path).startswith(_IN_MEMORY)):
                Path(path).write_bytes(_relocated(_read(path), moved))
        for name in folders:
            os.makedirs(os.path.join(directory, "files", name), exist_ok=True)

    return os.path.join(cached(("captured", launch.files, folders, moved), make), "files")
