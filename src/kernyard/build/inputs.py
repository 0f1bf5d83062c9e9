"""Sorts a request's files into sources and binaries."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kernyard.build import cache
from kernyard.build.diagnosis import unreadable_encoding
from kernyard.build.elf import ARCHIVE_MAGIC, ELF_MAGIC, Elf, Symbols, archive_members
from kernyard.build.languages import HEADERS, LANGUAGES, suffix_of_text
from kernyard.build.request import MAX_SOURCE_BYTES, needs_gpu
from kernyard.errors import LoadError

ENCLAVE_SECTION = ".kernyard"  # where a signed enclave describes itself

_ONLY_LTO = "holds no machine code, only input for link-time optimisation; build it without -flto"
_LOOKALIKES = {  # by how they start
    b"!<thin>\n": "is a thin archive; load its objects, or make it without ar's T option",
    b"BC\xc0\xde": _ONLY_LTO,
    b"MZ": "is built for Windows; build it for Linux",
    b"\xcf\xfa\xed\xfe": "is built for macOS; build it for Linux",
    b"\xca\xfe\xba\xbe": "is built for macOS; build it for Linux",
    b"/* GNU ld": "is a linker script; load the libraries that it names",
    b"version https:": "is a Git LFS pointer; fetch the file itself with `git lfs pull`",
}


@dataclass(frozen=True)
class Source:
    path: str
    language: str
    may_be_cxx: bool = False  # if it does not compile as C; nothing but its text told its language

    @property
    def is_header(self) -> bool:
        return self.path.endswith(tuple(HEADERS))


@dataclass(frozen=True)
class Binary:
    """An object, archive or shared library that suits the target's machine."""

    path: str
    members: tuple[Elf, ...]
    is_archive: bool = False

    @property
    def is_shared(self) -> bool:
        return not self.is_archive and self.members[0].is_shared

    @property
    def firmware(self) -> Elf | None:
        return self.members[0] if not self.is_archive and self.members[0].is_firmware else None

    @cached_property
    def symbols(self) -> Symbols:
        found = Symbols()
        for member in self.members:
            found.update(member.symbols())
        return found


def read_binary(path: str, machine: str, name: str | None = None) -> Binary:
    with open(path, "rb") as file:
        data = file.read()
    _refuse_lookalikes(data, name or path)
    is_archive = data.startswith(ARCHIVE_MAGIC)
    members = tuple(archive_members(data, name or path)) if is_archive else (Elf(data, name or path),)
    for member in members:
        if not is_archive and member.section(ENCLAVE_SECTION):
            raise LoadError(f"{member.name} is a signed enclave; load it by itself, on sgx or sgx:sim")
        member.require(machine)
    binary = Binary(path, members, is_archive)
    if b"__gnu_lto_slim" in data and "__gnu_lto_slim" in binary.symbols.variables:
        raise LoadError(f"{name or path} {_ONLY_LTO}")
    return binary


def _refuse_lookalikes(start: bytes, name: str) -> None:
    for magic, explanation in _LOOKALIKES.items():
        if start.startswith(magic):
            raise LoadError(f"{name} {explanation}")


def contents_of(file: str | bytes, limit: int = MAX_SOURCE_BYTES) -> bytes:
    """Of a source in any language. Raises LoadError for its size, or for an encoding such as UTF-16."""
    name = file if isinstance(file, str) else "the source in memory"
    try:
        if (os.path.getsize(file) if isinstance(file, str) else len(file)) > limit:
            raise LoadError(f"{name} is over the limit of {limit >> 20} MiB for a source")
        contents = Path(file).read_bytes() if isinstance(file, str) else file
    except OSError as error:
        raise LoadError(f"cannot read {name}: {error.strerror}") from error
    if problem := unreadable_encoding(contents):
        raise LoadError(f"{name} {problem}")
    return contents


def classify(file: str | bytes, machine: str) -> Source | Binary:
    """Binaries are told by their content; bytes that are none are a source."""
    is_unnamed = isinstance(file, bytes)
    if isinstance(file, bytes):
        if file.startswith((ELF_MAGIC, ARCHIVE_MAGIC)):
            return _with_usual_suffix(read_binary(cache.store(file), machine, "the binary in memory"))
        if b"\0" in contents_of(file):
            raise LoadError("the bytes are neither C source, nor an ELF file or archive")
        file = cache.store(file, suffix_of_text(file))
    suffix = os.path.splitext(file)[1]
    with open(file, "rb") as opened:
        start = opened.read(64)
    if start.startswith((ELF_MAGIC, ARCHIVE_MAGIC)):
        return _with_usual_suffix(read_binary(file, machine))
    if language := LANGUAGES.get(suffix) or HEADERS.get(suffix):
        text = contents_of(file)
        language = LANGUAGES[suffix_of_text(text)] if suffix == ".h" else language
        return Source(file, language, language == "c" and (is_unnamed or suffix == ".h"))
    _refuse_lookalikes(start, file)
    if suffix == ".cl":
        raise LoadError(f"{file} is OpenCL C, which only the target opencl runs; use that (--on opencl)")
    if suffix in (".cu", ".cuh", ".ptx", ".cubin", ".py"):
        raise needs_gpu(file, "Triton" if suffix == ".py" else "CUDA")
    raise LoadError(
        f"{file} is neither a source (.c, .cpp, .S) nor a whole ELF object, archive or shared library"
    )


def _with_usual_suffix(binary: Binary) -> Binary:
    """Compiler drivers go by the suffix. Shared libraries are copied under new names anyway."""
    suffix = ".a" if binary.is_archive else ".o"
    if binary.is_shared or binary.path.endswith(suffix):
        return binary
    with open(binary.path, "rb") as file:
        return Binary(cache.store(file.read(), suffix), binary.members, binary.is_archive)
