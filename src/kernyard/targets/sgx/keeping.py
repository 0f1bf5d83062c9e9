"""Keeps each enclave that can seal, since nothing else opens what it sealed. Nothing here is ever removed.

In the user's data folder:

    enclaves/HASH.enclave     a signed file, by its SHA-256
    enclaves/HASH.taken-over  marks one that 0.1.0 left in its cache; its time is that of the last use there
    enclaves/loads/NAME.json  which of them `load` gives for a request: a list of Choices

Users' data depends on these files, so every later version must read them, and find the same NAME.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from kernyard.build import cache
from kernyard.build.elf import Elf, read_elf
from kernyard.build.image import Image
from kernyard.build.request import HEADER_VARIABLES, Request
from kernyard.errors import BuildError, LoadError
from kernyard.files import write_whole
from kernyard.targets.sgx.options import EnclaveOptions
from kernyard.targets.sgx.signed import describe
from kernyard.targets.sgx.signing import data_folder

_SEARCH_VARIABLES = (*HEADER_VARIABLES, "LIBRARY_PATH")
_MOST_NAMED = 10


@dataclass(frozen=True)
class Choice:
    """That a kept enclave stands for some files."""

    enclave: str  # its hash
    signer: str
    contents: str  # a hash of the user's files that its build read, wherever they lie
    # While the next two hold, a build would read the same again, so none is needed to find that out.
    place: str
    read: Mapping[str, str | None]  # as Inputs.read
    sources: list[str]
    directory: str | None = None  # this and the next as in Inputs
    detours: Sequence[str] = ()


def folder() -> str:
    return os.path.join(data_folder(), "enclaves")


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@contextmanager
def _writing() -> Iterator[None]:
    """Held by one process at a time, so that two first loads end with one enclave."""
    try:
        os.makedirs(data_folder(), mode=0o700, exist_ok=True)
        os.makedirs(os.path.join(folder(), "loads"), exist_ok=True)
        with open(os.path.join(folder(), "loads", "lock"), "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise BuildError(
            f"cannot keep an enclave in {folder()} ({error.strerror}), and what it seals would be lost "
            "with it; set XDG_DATA_HOME to a directory that can be written, and that lasts"
        ) from error


def read_kept(name: str) -> Elf | None:
    """None if it has gone or is damaged."""
    with suppress(OSError):
        data = Path(path := os.path.join(folder(), f"{name}.enclave")).read_bytes()
        if hashlib.sha256(data).hexdigest() == name:
            return Elf(data, path)
    return None


def _put(data: bytes) -> str:
    if read_kept(name := hashlib.sha256(data).hexdigest()) is None:
        write_whole(os.path.join(folder(), f"{name}.enclave"), data)
    return name


def keep(signed: Elf) -> None:
    """It changes nothing about what `load` gives. Raises BuildError."""
    if read_kept(hashlib.sha256(signed.data).hexdigest()) is None:
        with _writing():
            _put(signed.data)
            _take_over()


class Loads:
    """The choices that were made for one request, wherever its files lie."""

    def __init__(self, request: Request, options: EnclaveOptions, key: str) -> None:
        """`key` is the path of the signing key. Raises OSError."""
        self._request, self._options = request, options
        self._path = os.path.join(folder(), "loads", f"{request_name(request, options)}.json")
        paths = [file for file in request.files if isinstance(file, str)]
        environment = [os.environ.get(name) for name in _SEARCH_VARIABLES]
        named = paths, request.header, request.include, request.libraries
        self._place = _hash([named, request.working_directory, environment, cache.digest(key)])

    def _choices(self) -> list[Choice]:
        with suppress(FileNotFoundError, NotADirectoryError):
            try:
                return [Choice(**each) for each in json.loads(Path(self._path).read_bytes())]
            except (ValueError, TypeError):
                raise LoadError(
                    f"{self._path} is damaged, and it says which kept enclave {self._request.label} stands "
                    "for; restore it, or move it away to have a new enclave built"
                ) from None
        return []

    def find(self) -> tuple[Elf, Choice] | None:
        """Without a compiler, and so only if the files lie where they did."""
        for choice in self._choices():
            is_same = choice.place == self._place and _is_unchanged(choice.read)
            if is_same and (signed := read_kept(choice.enclave)):
                return signed, choice
        return None

    def choose(self, built: Image, signed: Elf) -> tuple[Elf, Choice]:
        """The enclave that was kept for the same files before; or else this new one, from now on."""
        in_memory = {
            hashlib.sha256(file).hexdigest() for file in built.request.files if isinstance(file, bytes)
        }
        read = {path: digest for path, digest in built.read.items() if digest not in in_memory}
        found = {path: digest for path, digest in read.items() if digest}
        root = os.path.commonpath([os.path.dirname(path) for path in found] or ["/"])
        contents = _hash({os.path.relpath(path, root): digest for path, digest in found.items()})
        signer = built.details["identity"]["signer"]
        with _writing():
            _take_over()
            choices = self._choices()
            same = (read_kept(x.enclave) for x in choices if (x.contents, x.signer) == (contents, signer))
            chosen = next(filter(None, same), None) or _of_first_release(built, signed) or signed
            sources = [path for path in built.sources if path in found]
            choice = Choice(
                _put(chosen.data),
                signer,
                contents,
                self._place,
                read,
                sources,
                built.inputs.directory,
                built.inputs.detours,
            )
            others = [x for x in choices if (x.contents, x.place) != (contents, self._place)]
            write_whole(self._path, json.dumps([asdict(x) for x in (choice, *others)]).encode())
        return chosen, choice


def request_name(request: Request, options: EnclaveOptions) -> str:
    """Of all that the user chose but paths and the key. What is empty or zero is left out, so that a new
    option does not change the names of the past.
    """
    files = (*request.files, *filter(None, [request.header]))
    chosen = {
        "files": [hashlib.sha256(x).hexdigest() if isinstance(x, bytes) else cache.digest(x) for x in files],
        "signatures": request.signatures,
        "exports": sorted(request.exports or ()),
        "imports": sorted(request.imports),
        "libraries": [os.path.basename(library) for library in request.libraries],
        "define": sorted(request.define),
        "flags": request.flags,
        "simulated": options.is_simulated,
        "debug": options.is_debug,
        "sizes": [options.threads, options.heap, options.stack],
        "to_signer": options.seal_to == "signer",
        "product": options.product,
        "version": options.version,
    }
    return _hash({name: value for name, value in chosen.items() if value})


def _is_unchanged(read: Mapping[str, str | None]) -> bool:
    try:
        return all(
            cache.digest(p) == digest if digest else not os.path.exists(p) for p, digest in read.items()
        )
    except OSError:
        return False


def _take_over() -> None:
    """Keeps the sealing enclaves that 0.1.0 has in its cache."""
    for directory in cache.first_release_enclaves():
        try:
            signed, used = read_elf(os.path.join(directory, "module.so")), os.stat(directory).st_mtime
            if not describe(signed)[1]["seals"]:
                continue
        except (OSError, LoadError):
            continue  # damaged, so it would not load either
        (mark := Path(folder(), f"{_put(signed.data)}.taken-over")).touch()
        os.utime(mark, (used, used))


def _of_first_release(built: Image, signed: Elf) -> Elf | None:
    """Of those that hold the same code under the same settings, the one that was used last."""
    from kernyard.targets.sgx.same_code import is_same_enclave  # slow to import

    marks = sorted(Path(folder()).glob("*.taken-over"), key=os.path.getmtime, reverse=True)
    objects = [built.path(name) for name in built.details["objects"]]
    earlier = filter(None, (read_kept(mark.stem) for mark in marks))
    return next((each for each in earlier if is_same_enclave(each, signed, objects)), None)


def describe_openers(failed: Image) -> str:
    """The end of the message of an enclave that could not unseal: which others may."""
    with suppress(BuildError), _writing():
        _take_over()
    own, exports, found = failed.details["identity"], set(failed.interface.names), {}
    for path in Path(folder()).glob("*.enclave"):
        with suppress(LoadError, OSError):
            if signed := read_kept(path.stem):
                interface, details = describe(signed)
                other = details["identity"]
                is_alike = all(other[mode] == own[mode] for mode in ("debug", "simulated"))
                if is_alike and other != own:
                    likeness = len(exports.intersection(interface.names)), os.stat(signed.name).st_mtime
                    found[other["enclave"], other["signer"]] = likeness, signed.name, interface.names
    if not found:
        return ""
    likeliest = sorted(found.values(), reverse=True)
    lines = [f"{path}  ({', '.join(names)})" for _, path, names in likeliest[:_MOST_NAMED]]
    lines += [f"and {len(likeliest) - _MOST_NAMED} more in that folder"] * (len(likeliest) > _MOST_NAMED)
    return "\n  ".join(["; one of these kept enclaves may open it, and `load` takes its path:", *lines])
