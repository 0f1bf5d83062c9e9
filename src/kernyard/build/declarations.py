"""Runs the preprocessor and the layout probe for signature/, and reads binaries' DWARF."""

from __future__ import annotations

import ctypes
import hashlib
import io
import os
import struct
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from kernyard.build import cache
from kernyard.build.attributes import differs_if_private
from kernyard.build.confine import is_code
from kernyard.build.diagnosis import unreadable_encoding
from kernyard.build.elf import Elf
from kernyard.build.includes import looked_for
from kernyard.build.inputs import Source
from kernyard.build.languages import BY_NAME, HEADERS, LANGUAGES
from kernyard.build.relocations import SymbolTable
from kernyard.build.request import Request
from kernyard.build.toolchain import INCLUDE, Toolchain
from kernyard.build.watched import Watched
from kernyard.errors import BuildError
from kernyard.signature import cxx, marks
from kernyard.signature.answers import BIT_QUESTION, Answers
from kernyard.signature.declared import Declarations
from kernyard.signature.dwarf import read_dwarf
from kernyard.signature.expression import UnreadableError
from kernyard.signature.index import Index
from kernyard.signature.model import Signature
from kernyard.signature.scanner import WORD, Scan, scan, types_only
from kernyard.signature.source import Wanted, ask_ahead, read_source

_PROBE_MARK = 0x2145424F52505F4B
_PROBE_HEAD = "#define __ky_out__\n#define __ky_size__(...)\n#define __ky_model__(...)\n"
_LARGEST_WITH_BITS = 1 << 20  # bytes of a struct whose bit-fields are found
_TEXT_NAME = "signatures"
HOW_TO_KEEP = "make it extern and __attribute__((used)), and link again"  # of a firmware's function
_PRIVATE_CONVENTION = (
    f"Clang knew all its callers, and may have given it another calling convention; {HOW_TO_KEEP}"
)

# As SourceCompiler.step.
Step = Callable[[object, Callable[[str, Toolchain], Any]], tuple[str, Any]]


def user_flags(request: Request) -> list[str]:
    # Neither the compiler nor the C library's headers may put code of their own in an import's place.
    # clang folds functions, such as atoi, that -fno-builtin-NAME does not know.
    has_known_name = any(hasattr(ctypes.CDLL(None), name) for name in request.imports)
    opaque = [f"-fno-builtin-{name}" for name in request.imports]
    opaque += ["-fno-builtin", "-D__NO_INLINE__", "-D__NO_CTYPE"] * has_known_name
    return [
        *(f"-I{d}" for d in request.include),
        *(f"-D{m}" for m in request.define),
        *request.flags,
        *opaque,
    ]


@dataclass(frozen=True)
class Preprocessed:
    source: Source
    text: str
    toolchain: Toolchain
    request: Request
    is_code: bool  # as opposed to signatures=, whose prototypes need not be valid C
    step: Step | None = None  # through which the compiler is asked, if its answers may be kept
    _found: dict[str, list[marks.Declarator]] = field(default_factory=dict, init=False)
    _asked: dict[str, Answers] = field(default_factory=dict, init=False)  # by work directory
    _bases: list[str] = field(default_factory=list, init=False)  # the last is what probes compile

    @cached_property
    def scan(self) -> Scan:
        return scan(self.text, self.source.language == "c++")

    @cached_property
    def index(self) -> Index:
        return Index(self.scan, any(flag.startswith("-fsso-struct") for flag in self.request.flags))

    @cached_property
    def _users_headers(self) -> list[str]:
        """The headers that the compiler calls the user's, wherever they lie."""
        names = [name for name, is_system in self.scan.files.items() if not is_system]
        paths = [os.path.join(self.request.working_directory, name) for name in names]
        return [path for path in paths if not path.startswith(cache.NATIVE)]

    def watch(self, watched: Watched) -> None:
        for path in self._users_headers:
            if _may_note(path, self.toolchain):
                watched.add_if_used(path)
                _require_readable(path)

    def bodies(self, functions: Container[str], statics: Container[str] = ()) -> dict[str, list[str]]:
        """The included files that hold the code of those functions with C's linkage."""
        if not BY_NAME[self.source.language].has_prototypes or not self._users_headers:
            return {}
        chunks = self.index.functions(functions, statics)
        found = {
            name: self._files_of(x.file, *x.span) for name, x in chunks if self.text[x.span[1] - 1] == "}"
        }
        return {name: paths for name, paths in found.items() if paths}

    def cxx_bodies(self, read: Declarations) -> dict[str, list[str]]:
        """The same by symbol, for those that were read from this source's debug information."""
        found = {}
        for symbol, origin in read.origins.items() if self._users_headers else ():
            place = marks.definition_of(read.functions[symbol], origin, self.declarators(cxx.base_of(symbol)))
            if place and place.body:
                found[symbol] = self._files_of(
                    place.file, place.body, marks.end_of_body(self.scan, place.body)
                )
        return {name: paths for name, paths in found.items() if paths}

    def _files_of(self, file: str, start: int, end: int) -> list[str]:
        body = self.text[start:end]
        names = {file, *(scan(body, self.scan.is_cxx).files if "\n# " in body else ())}
        paths = [os.path.join(self.request.working_directory, x) for x in names if x in self.scan.files]
        return sorted(map(os.path.realpath, paths))

    def declarators(self, name: str) -> list[marks.Declarator]:
        if name not in self._found:
            self._found[name] = list(marks.find_declarators(self.scan, name))
        return self._found[name]

    def definitions(self, name: str) -> list[tuple[str, int]]:
        """The files and lines where a function of that name seems to be defined."""
        return [(each.file, each.line) for each in self.declarators(name) if each.body]

    def marked(self, read: Declarations, work: str) -> Mapping[str, Signature]:
        """The functions that were read from debug information, with the marks that this text has on them."""

        def mark_all(ask: Callable[[str], int | None]) -> dict[str, Signature]:
            return {
                symbol: marks.marked(
                    read.functions[symbol], origin, self.declarators(cxx.base_of(symbol)), ask
                )
                for symbol, origin in read.origins.items()
            }

        answers = self._answers(work)
        found = mark_all(answers.get_or_note)
        return mark_all(answers.get) if answers.fetch() else found

    def read(self, wanted: Wanted, work: str) -> Declarations:
        return read_source(self.scan, self.index, wanted, self._answers(work))

    def read_ahead(self, is_idle: Callable[[], bool], work: str) -> None:
        """Does what it can of `read` while the compiler is still busy with the same file."""
        if not BY_NAME[self.source.language].has_prototypes:
            return
        if self.scan.is_cxx and b'extern "C"' not in Path(self.source.path).read_bytes():
            return
        self.index.read_ahead(is_idle)
        if is_idle():
            ask_ahead(self.scan, self.index, self._answers(work))

    def _answers(self, work: str) -> Answers:
        return self._asked.setdefault(work, Answers(lambda asked: self._probe(asked, work)))

    def _probe(self, questions: Sequence[str], work: str) -> list[int] | None:
        """Without function bodies it is quick, but aliases and old-style definitions need them."""
        if not self._bases:
            self._bases.append(types_only(self.text, self.scan, self.is_code))
            if (values := self._ask(questions, work)) is not None or self._ask([], work) is not None:
                return values
            self._bases.append(self.text)
        return self._ask(questions, work)

    def _ask(self, questions: Sequence[str], work: str) -> list[int] | None:
        usings = "".join(f"using namespace {name};\n" for name in self.scan.namespaces)
        is_cxx = self.source.language == "c++"
        bits = {
            i: q.removeprefix(BIT_QUESTION) for i, q in enumerate(questions) if q.startswith(BIT_QUESTION)
        }
        values = "".join(f",\n(long long)({0 if i in bits else q})" for i, q in enumerate(questions))
        linkage = "extern " if is_cxx else ""
        table = f"{linkage}const long long ky_probe[] = {{{_PROBE_MARK}LL{values}}};\n"
        table += "".join(_bit_probe(i, *question.split(";"), is_cxx=is_cxx) for i, question in bits.items())
        text = f"{_PROBE_HEAD}{self._bases[-1]}\n{usings}{table}".encode(errors="surrogateescape")
        flags = [f for f in self.request.flags if f.startswith(("-f", "-m", "-std"))]
        command = self.toolchain.compile_command(self.source.language, [*flags, "-g0", "-w"])

        def make(folder: str, toolchain: Toolchain) -> list[int] | None:
            (path := Path(folder, f"probe-{id(self)}{'.cpp' if is_cxx else '.c'}")).write_bytes(text)
            try:
                toolchain.run([*command, "-c", str(path), "-o", f"{path}.o"])
                return _answers_in(Path(f"{path}.o").read_bytes(), len(questions), bits)
            except cache.MachineError:
                raise
            except BuildError:
                return None
            finally:
                for each in (path, Path(f"{path}.o")):
                    each.unlink(missing_ok=True)

        if self.step is None:
            return make(work, self.toolchain)
        return self.step((hashlib.sha256(text).digest(), command), make)[1]  # type: ignore[no-any-return]


def _answers_in(data: bytes, count: int, bits: Container[int]) -> list[int] | None:
    if (start := data.find(struct.pack("<q", _PROBE_MARK))) < 0:
        return None
    answers = struct.unpack_from(f"<{count}q", data, start + 8)
    return [_first_bit(i, data) if i in bits else answer for i, answer in enumerate(answers)]


def _bit_probe(number: int, type_: str, member: str, *, is_cxx: bool) -> str:
    """Two structs that differ only in the member's lowest bit. Huge ones are left out."""
    cast = f"(decltype((({type_} *)0)->{member}))" if is_cxx else ""
    pair = f"{type_} pair[2 * (sizeof({type_}) <= {_LARGEST_WITH_BITS})]"
    return (
        f"struct ky_bits{number} {{ long long mark, start, size; {pair}; }};\n"
        f"static const struct ky_bits{number} ky_bits{number} __attribute__((used)) = {{"
        f"{_PROBE_MARK + 1 + number}LL, "
        f"__builtin_offsetof(struct ky_bits{number}, pair), sizeof(((struct ky_bits{number} *)0)->pair) / 2, "
        f"{{{{.{member} = {cast}0}}, {{.{member} = {cast}1}}}}}};\n"
    )


def _first_bit(number: int, data: bytes) -> int:
    """-1 if it does not show."""
    if (mark := data.find(struct.pack("<q", _PROBE_MARK + 1 + number))) < 0:
        return -1
    start, size = struct.unpack_from("<2q", data, mark + 8)
    zero, one = (int.from_bytes(data[at : at + size], "little") for at in (mark + start, mark + start + size))
    return (zero ^ one).bit_length() - 1


def _require_readable(path: str) -> None:
    """gcc's preprocessor passes UTF-16 on without a word."""
    with open(path, "rb") as file:
        if problem := unreadable_encoding(file.read(64)):
            raise BuildError(f"{path} {problem}")


def _may_note(path: str, toolchain: Toolchain) -> bool:
    """A line marker can name any file, and so can a branch that was not taken."""
    return os.path.isfile(path) and (toolchain.guard is None or toolchain.guard.may_include(path))


def watch_by_text(request: Request, toolchain: Toolchain, watched: Watched) -> None:
    """Where the compiler could not be watched, a capture and a kept enclave still need the user's files."""
    may_note = partial(_may_note, toolchain=toolchain)
    for path in (*filter(may_note, request.files_in_flags()), *looked_for(request, may_note)):
        watched.add(path)
    if request.directory is None and not all(map(is_code, watched.digests)):
        watched.directory = request.working_directory


def preprocess(
    source: Source, toolchain: Toolchain, request: Request, before: Sequence[str] | None = None
) -> Preprocessed:
    """`before` is given for signatures=: the headers that they may use without including them."""
    flags = user_flags(request)
    if source.language != "assembler-with-cpp":
        flags += ["-DKY_READING_SIGNATURES", "-include", os.path.join(INCLUDE, "ky_model.h")]
        flags += [word for header in before or () for word in ("-include", header)]
    output = toolchain.run([*toolchain.compile_command(source.language, flags), "-E", source.path])
    return Preprocessed(source, output.decode(errors="surrogateescape"), toolchain, request, before is None)


def preprocess_signatures(toolchain: Toolchain, request: Request, work: str) -> Preprocessed | None:
    before = ["stdbool.h", "kernyard.h"]
    if request.header is not None:
        _require_readable(request.header)
        is_cxx = (LANGUAGES | HEADERS).get(os.path.splitext(request.header)[1]) == "c++"
        language = "c++" if is_cxx else "c"
        return preprocess(Source(request.header, language), toolchain, request, before)
    if request.signatures is None:
        return None
    path = os.path.join(work, "signatures.c")
    with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(f'#line 1 "{_TEXT_NAME}"\n{request.signatures}\n;\n')
    result = preprocess(Source(path, "c"), toolchain, request, before)
    for chunk in result.scan.chunks:
        if chunk.file == _TEXT_NAME:
            try:
                result.index.parse(chunk)
            except UnreadableError as error:
                raise BuildError(
                    f"signatures: {' '.join(chunk.raw.split())}: {error}; "
                    "check the syntax, and that each type is declared before it is used"
                ) from None
    if result.text.count("{") != result.text.count("}"):
        raise BuildError("signatures: the braces do not match")
    return result


def written_functions(signatures: Preprocessed, available: Container[str]) -> list[str]:
    """The functions in the text of signatures= itself, and those of its headers that are available."""
    index = signatures.index
    written = [name for name, chunk in index.functions(None) if chunk.file == _TEXT_NAME]
    return [*written, *(name for name, _ in index.functions(available))]


def written_names(signatures: Preprocessed) -> set[str]:
    """All words in the text of signatures= itself."""
    return {
        word
        for chunk in signatures.scan.chunks
        if chunk.file == _TEXT_NAME
        for word in WORD.findall(chunk.raw)
    }


def open_dwarf(binary: Elf, table: SymbolTable | None = None) -> Any:
    """Its DWARFInfo. pyelftools would take far longer to relocate an object than the compiler to write it."""
    from elftools.elf.elffile import ELFFile  # slow to import

    dwarf = ELFFile(io.BytesIO(binary.data)).get_dwarf_info(relocate_dwarf_sections=False)
    table = table or SymbolTable(binary)
    for name in ("info", "types", "aranges", "addr", "str_offsets", "ranges", "rnglists"):
        if section := getattr(dwarf, f"debug_{name}_sec"):
            table.relocate(section.global_offset, np.frombuffer(section.stream.getbuffer(), np.uint8))
    return dwarf


def read_debug_information(
    binary: Elf,
    functions: Container[str],
    variables: Container[str],
    limit: int,
    statics: Collection[str] = (),
) -> Declarations:
    """By symbol, which may be C++'s or a static function's. `statics` are further variables.

    Nothing if there is none, over `limit` bytes of it, or none that can be read.
    """
    section = binary.section(".debug_info")
    if section is None or section.size > limit:
        return Declarations()
    try:
        table, exported = SymbolTable(binary), binary.symbols()
        addresses = {name: list[int]() for name in exported.functions if name in functions}
        addresses |= table.function_addresses(functions)
        named = {*statics, *(x for x in exported.variables if x in variables)}
        defined = {x.name: x for x in binary.definitions()} if binary.is_firmware else {}
        private = {name: x.address for name, x in defined.items() if not x.is_global}
        placed = {name: private[name] for name in named & private.keys()}
        found = read_dwarf(open_dwarf(binary, table), addresses, named, statics, placed)
    except Exception:  # pyelftools raises all kinds on damaged input; the code may still be good
        return Declarations()
    for name in found.origins.keys() & private.keys():
        if found.origins[name].is_optimised_by_clang and differs_if_private(found.functions[name], binary):
            found.functions[name] = replace(found.functions[name], problem=_PRIVATE_CONVENTION)
    return found
