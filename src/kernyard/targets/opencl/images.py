"""From a Request to an Image of an OpenCL program. The driver keeps its own cache of compiled code."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from kernyard.build import cache
from kernyard.build.confine import is_header, vet_includes
from kernyard.build.diagnosis import with_cause
from kernyard.build.entries import cached
from kernyard.build.image import Image, read_image, write_manifest
from kernyard.build.interface import Interface
from kernyard.build.request import Request
from kernyard.build.unit_sources import read_unit, searched_folders
from kernyard.build.units import DeviceProgram, Unit
from kernyard.build.watched import Watched
from kernyard.errors import BuildError, LoadError
from kernyard.signature.model import Signature
from kernyard.targets.opencl import signatures
from kernyard.targets.opencl.model import DeviceInfo, KernelInfo

CODE = "program"


def program_of(image: Image) -> DeviceProgram:
    with open(image.path(CODE), "rb") as file:
        return DeviceProgram((Unit(image.details["kind"], file.read(), image.details["options"]),))


def build_image(
    request: Request, device: DeviceInfo, compile_: Callable[[DeviceProgram], Mapping[str, KernelInfo]]
) -> Image:
    """The driver builds it each time, since only the driver knows what its compiler reads."""
    readable = Request((), include=searched_folders(request), flags=request.flags)
    watched = Watched()
    watched.is_complete = False
    try:
        for path in (*request.files, request.header):
            if isinstance(path, str):
                watched.add(path)
        unit = read_unit(request)
        # In every branch, since the device's compiler has macros of its own.
        named = vet_includes(replace(request, include=readable.include)) if unit.kind == "source" else []
        for path in named:
            if is_header(path) or path.endswith(".cl") or not os.path.exists(path):
                watched.add(path)
        _refuse_rivals(filter(os.path.isfile, named), readable.include)
        stamps = [cache.digest(path) for path in named if os.path.isfile(path)]
    except OSError as error:
        raise LoadError(f"cannot read {error.filename}: {error.strerror}") from error
    with cache.work_directory() as work:
        source = None
        if unit.kind == "source":
            with suppress(BuildError):  # the driver's message is the one that counts
                source = signatures.preprocess_opencl(unit.code, readable, device, work)
            if source:
                source.watch(watched)
                if request.confinement:  # what a macro named
                    vet_includes(replace(request, include=readable.include), list(watched.digests))
            # Some drivers' caches miss edits to headers.
            unit = replace(unit, code=f"// {cache.key(watched.digests, stamps)}\n".encode() + unit.code)
        try:
            kernels = compile_(DeviceProgram((unit,)))
        except BuildError as error:
            raise with_cause(str(error), watched.own) from None
        declared = signatures.from_source(source, kernels, work) if source else {}
        written = _written_signatures(
            request, replace(readable, define=request.define), device, kernels, work
        )
    interface = Interface.of(_exports(request, kernels, declared, written), (), (), {}, 0)

    def make(directory: str, _: Watched) -> None:
        with open(os.path.join(directory, CODE), "wb") as file:
            file.write(unit.code)
        details = {"kind": unit.kind, "options": unit.options}
        write_manifest(
            directory, interface, details, watched.inputs(source.bodies(kernels) if source else {})
        )

    return read_image(cached((request, unit, interface.data, watched.own), make), request)


def _refuse_rivals(headers: Iterable[str], searched: Sequence[str]) -> None:
    """PoCL looks in the working directory first, and other drivers do not."""
    for path in headers:
        for name in (path.removeprefix(f"{folder}/") for folder in searched if path.startswith(f"{folder}/")):
            if not os.path.isfile(name):
                continue
            first = next(filter(os.path.isfile, (f"{folder}/{name}" for folder in searched)))
            if first == path and cache.digest(name) != cache.digest(path):
                raise BuildError(
                    f"{path} is included, but some OpenCL drivers would take {os.path.abspath(name)} "
                    "in its place; rename one, or work in another directory"
                )


def _written_signatures(
    request: Request, readable: Request, device: DeviceInfo, kernels: Mapping[str, KernelInfo], work: str
) -> dict[str, Signature]:
    if request.header is not None:
        text = f"#include {json.dumps(request.header, ensure_ascii=False)}"
    elif request.signatures is not None:
        text = f'#line 1 "signatures"\n{request.signatures}'
    else:
        return {}
    code = f"#include <kernyard.h>\n{text}\n;\n".encode(errors="surrogateescape")
    written = signatures.from_source(
        signatures.preprocess_opencl(code, readable, device, work), kernels, work
    )
    if not written:
        raise BuildError(f"signatures: none of the program's kernels is declared: {', '.join(kernels)}")
    for name, signature in written.items():
        if not signature.problem and not _agrees(signature, kernels[name]):
            actual = signatures.from_driver(name, kernels[name])
            has = f"{kernels[name].parameter_count} parameters" if actual.problem else actual.text
            raise BuildError(f"signatures: {signature.text} does not fit the kernel, which has {has}")
    return written


def _agrees(signature: Signature, info: KernelInfo) -> bool:
    """The device's compiler may have had macros that the reader of signatures lacked."""
    if len(signature.parameters) != info.parameter_count:
        return False
    told = signatures.from_driver(signature.name, info).parameters
    return all(
        signatures.may_be(ours.type, theirs.type)
        for ours, theirs in zip(signature.parameters, told, strict=False)
    )


def _exports(
    request: Request,
    kernels: Mapping[str, KernelInfo],
    declared: Mapping[str, Signature],
    written: Mapping[str, Signature],
) -> dict[str, Signature]:
    exports = {}
    for name in kernels if request.exports is None else request.exports:
        if name not in kernels:
            raise LoadError(f"{request.label} has no kernel {name}; it has {', '.join(kernels) or 'none'}")
        read = declared.get(name)
        if read is None or not _agrees(read, kernels[name]):
            read = signatures.from_driver(name, kernels[name])
        exports[name] = written.get(name, read)
    return exports
