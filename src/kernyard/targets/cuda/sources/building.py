"""Fills the folder of an image. Each .cu is compiled twice: to PTX, and to an object for the host.

The object has a stub with each kernel's parameters, so Signatures are read as for any source in C++.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, cast

from kernyard.build import cache, declarations, picking
from kernyard.build.compiling import Compiled, SourceCompiler, is_sources_fault
from kernyard.build.confine import for_request
from kernyard.build.elf import ARCHIVE_MAGIC, ELF_MAGIC
from kernyard.build.exports import MAX_DEBUG_BYTES
from kernyard.build.image import write_manifest
from kernyard.build.inputs import Binary, Source, classify, contents_of
from kernyard.build.interface import Interface
from kernyard.build.languages import BY_NAME
from kernyard.build.relocations import SymbolTable
from kernyard.build.request import Request
from kernyard.build.watched import Watched
from kernyard.errors import BuildError, LoadError
from kernyard.signature.agreement import contradiction
from kernyard.signature.encoding import load_signatures
from kernyard.signature.model import Signature, Variable
from kernyard.targets.cuda.libdevice import with_maths
from kernyard.targets.cuda.sources.clang import STOOD_IN_FOR, cuda_clang, lightened
from kernyard.targets.cuda.sources.compilers import (
    SEPARABLE,
    CudaToolchain,
    NeedsToolkitError,
    explained,
    host_toolchain,
)
from kernyard.targets.cuda.sources.device_types import DeviceTypes
from kernyard.targets.cuda.sources.functions import CudaFunctions
from kernyard.targets.cuda.sources.mending import mending_flags
from kernyard.targets.cuda.sources.options import CudaOptions
from kernyard.targets.cuda.sources.prebuilt import fill_from_code, is_device_code
from kernyard.targets.cuda.sources.written import written_signatures

_SUFFIXES, _CODE_SUFFIXES = (".cu", ".cuh"), (".ptx", ".cubin", ".fatbin")
_VARIABLE = re.compile(r"^\.visible \.(?:global|const) \.align \d+ \.\w+ (?!_Z)(\w+)", re.MULTILINE)


def fill_image(
    request: Request, options: CudaOptions, nvcc: str | None, directory: str, watched: Watched
) -> None:
    machine = host_toolchain().machine
    inputs = [_classified(file, machine) for file in dict.fromkeys(request.files)]
    codes = [each for each in inputs if isinstance(each, bytes)]
    paths = [each for each in inputs if isinstance(each, str)]
    if codes and len(codes) < len(inputs):
        raise LoadError(f"{request.label}: PTX and cubins cannot be in one module with sources")
    if not codes and not paths:
        raise LoadError(f"{request.label} is not CUDA; a module for this target needs a .cu or .ptx file")
    with cache.work_directory() as work:
        if codes:
            return fill_from_code(request, options, codes, directory, work, watched)
        others = [each for each in inputs if isinstance(each, Source | Binary)]
        refusal = None
        for toolchain in _toolchains(request, options, paths, nvcc, watched):
            for name in os.listdir(directory):
                os.unlink(os.path.join(directory, name))
            try:
                return _SourceBuild(request, options, toolchain, work, watched).fill(paths, others, directory)
            except BuildError as error:
                if not is_sources_fault(error):
                    raise
                if not toolchain.has_own_runtime:
                    refusal = explained(error)
                elif refusal is None or isinstance(refusal, NeedsToolkitError):
                    raise
    assert refusal is not None
    raise refusal


def _toolchains(
    request: Request, options: CudaOptions, paths: Sequence[str], nvcc: str | None, watched: Watched
) -> Iterator[CudaToolchain]:
    """Each is tried once the one before it has refused the sources."""
    if not nvcc or not set(STOOD_IN_FOR).intersection(options.libraries):
        yield (clang := lightened(cuda_clang(options), request, paths))
        guard = for_request(clang, request, watched).guard
        if flags := mending_flags(request, paths, guard.may_include if guard else lambda _: True, watched):
            yield replace(clang, first_flags=(*clang.first_flags, *flags))
    if nvcc:
        from kernyard.targets.cuda.sources.nvcc import nvcc_toolchain

        yield nvcc_toolchain(nvcc, options)


def _classified(file: str | bytes, machine: str) -> bytes | str | Source | Binary:
    """The contents of device code, the path of a source in CUDA, or else what is for the host."""
    if isinstance(file, str) and not file.endswith((*_SUFFIXES, *_CODE_SUFFIXES)):
        return classify(file, machine)
    contents = contents_of(file)
    if is_device_code(contents) or (isinstance(file, str) and file.endswith(_CODE_SUFFIXES)):
        return contents
    if contents.startswith((ELF_MAGIC, ARCHIVE_MAGIC)) or (isinstance(file, bytes) and b"\0" in file[:1024]):
        return classify(file, machine)
    return file if isinstance(file, str) else cache.store(file, ".cu")


def _code_name(source: Source) -> str:
    """Of its PTX in the image. It does not depend on the other sources, so that objects can be kept."""
    return f"{cache.key(source.path)[:16]}.ptx"


class _HostCompiler(SourceCompiler):
    reads_prototypes = False

    def __init__(
        self, request: Request, toolchain: CudaToolchain, work: str, watched: Watched, count: int
    ) -> None:
        super().__init__(request, toolchain, work, watched, count)
        self._naming_flags = toolchain.naming_flags

    def command(self, source: Source, flags: Sequence[str]) -> list[str]:
        return [*super().command(source, flags), *self._naming_flags(_code_name(source))]


class _SourceBuild:
    def __init__(
        self, request: Request, options: CudaOptions, toolchain: CudaToolchain, work: str, watched: Watched
    ) -> None:
        self._request, self._options, self._work, self._watched = request, options, work, watched
        self._toolchain = cast(CudaToolchain, for_request(toolchain, request, watched))
        self._host = for_request(host_toolchain(), request, watched)
        self._pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        self._codes: dict[object, Future[str]] = {}

    def _with_flags(self, *flags: str) -> Request:
        return replace(self._request, flags=(*flags, *self._options.common))

    def _start_ptx(self, source: Source, dialect: Sequence[str], ending: str = "") -> Future[str]:
        toolchain = self._toolchain
        flags = declarations.user_flags(
            self._with_flags(*dialect, *toolchain.first_flags, *toolchain.device_flags)
        )

        def compile_() -> str:
            output = os.path.join(mkdtemp(dir=self._work), "code.ptx")
            toolchain.run(
                [*toolchain.device_command(flags), *picking.inputs_with(source, ending), "-o", output]
            )
            return Path(output).read_text(errors="replace")

        if (key := (source, tuple(dialect), ending)) not in self._codes:
            self._codes[key] = self._pool.submit(compile_)
        return self._codes[key]

    def _ptx_of(self, compiled: Compiled) -> Future[str]:
        """Of the ending it needs only what makes instances. A variable of the host's is enough for that."""
        instances = [picking.pointer_for(name) for name in compiled.picked if "<" in name]
        lines = (line for line in compiled.ending.splitlines() if any(x in line for x in instances))
        ending = "".join(line.replace('extern "C" constexpr', "static") + "\n" for line in lines)
        return self._start_ptx(compiled.source, compiled.flags, ending)

    def _stubs(self, compiled: Compiled) -> dict[str, str]:
        defined = SymbolTable(compiled.binary.members[0]).function_addresses()
        return self._toolchain.stubs(defined, lambda: self._ptx_of(compiled).result())

    def _compile(self, sources: Sequence[Source], plain: Sequence[Source]) -> CudaFunctions:
        toolchain, options, shared = (
            self._toolchain,
            self._options,
            (self._work, self._watched, len(sources) + len(plain)),
        )
        if not any("<" in name for name in self._request.exports or ()):
            for source in sources:  # meanwhile, in the dialect that the host's pass will likely settle on
                self._start_ptx(
                    source, BY_NAME["c++"].dialects(options.common, Path(source.path).read_bytes())[0]
                )
        compiler = _HostCompiler(
            self._with_flags(*toolchain.first_flags, *toolchain.host_flags), toolchain, *shared
        )
        beside = SourceCompiler(
            self._with_flags(*toolchain.headers, *SEPARABLE, *options.host), self._host, *shared
        )
        return CudaFunctions(
            self._request, compiler, compiler.compile_all(sources), beside.compile_all(plain), self._stubs
        )

    def fill(self, paths: Sequence[str], others: Sequence[Source | Binary], directory: str) -> None:
        request, toolchain, work, watched = self._request, self._toolchain, self._work, self._watched
        sources = [Source(path, "c++") for path in paths]
        with self._pool:
            functions = self._compile(sources, [each for each in others if isinstance(each, Source)])
            pending = list(map(self._ptx_of, functions.compiled))
            signatures = functions.signatures(work)
            codes = [each.result() for each in pending]
        if not watched.is_complete:
            declarations.watch_by_text(request, toolchain, watched)
        details: dict[str, Any] = {"ptx": list(map(_code_name, sources)), "kernels": functions.homes}
        for name, code in zip(details["ptx"], codes, strict=True):
            Path(directory, name).write_bytes(with_maths(code, request.label).encode())
        details["launchers"] = [name for name in functions.symbols if name not in functions.homes]
        if details["launchers"]:
            from kernyard.targets.cuda.sources.host_code import link_host_code

            binaries = tuple(each.path for each in others if isinstance(each, Binary))
            linking = replace(
                request, files=binaries, flags=toolchain.link_flags, libraries=toolchain.libraries
            )
            details["host"] = link_host_code(
                linking,
                functions,
                signatures,
                toolchain.has_own_runtime,
                self._host,
                directory,
                work,
                watched,
            )
        interface = self._interface(functions, signatures, codes)
        write_manifest(directory, interface, details, watched.inputs(functions.bodies))

    def _interface(
        self, functions: CudaFunctions, defined: Mapping[str, Signature], codes: Sequence[str]
    ) -> Interface:
        request, types = self._request, DeviceTypes()
        signatures = {name: types.signature(signature) for name, signature in defined.items()}
        given = written_signatures(request, self._options, functions.symbols, self._work, self._watched)
        for name, signature in given.items():
            problem = signatures[name].problem
            if reason := contradiction(signature, signatures[name]):
                problem = f"signatures= does not match its definition, {signatures[name].text}: {reason}"
            signatures[name] = replace(signature, problem=signature.problem or problem)
        declared = load_signatures(request.declared) if request.declared else {}
        signatures |= {name: declared[name] for name in signatures.keys() & declared}
        variables = [
            variable._replace(type=types.of(variable.type))
            for compiled, code in zip(functions.compiled, codes, strict=True)
            if not self._toolchain.has_own_runtime  # which loads the code again, with variables of its own
            for variable in _variables(compiled, code)
        ]
        mangled = {name: symbol for name, symbol in functions.symbols.items() if symbol != name}
        return Interface.of(signatures, variables, (), {}, 0, symbols=mangled)


def _variables(compiled: Compiled, code: str) -> list[Variable]:
    """Those of the device that are neither static nor in a namespace. The host has a static twin of each."""
    if not (names := _VARIABLE.findall(code)):
        return []
    read = declarations.read_debug_information(compiled.binary.members[0], (), (), MAX_DEBUG_BYTES, names)
    return list(read.variables.values())
