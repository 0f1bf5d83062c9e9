"""Links a module's host functions with our runtime, as an ordinary shared library in the same folder."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from kernyard.build import cache
from kernyard.build.parts import make_parts, undefined_in
from kernyard.build.request import Request
from kernyard.build.shared import SharedLinker
from kernyard.build.toolchain import Toolchain, in_parallel
from kernyard.build.watched import Watched
from kernyard.errors import LoadError, listed
from kernyard.signature import cxx
from kernyard.signature.encoding import dump_signatures
from kernyard.signature.model import Signature
from kernyard.targets.cuda.launchers import IMPORTS
from kernyard.targets.cuda.sources.functions import MAIN, CudaFunctions

_RUNTIME = os.path.join(cache.NATIVE, "cuda", "runtime")
_OURS, _WITH_NVIDIAS = ("calls.c", "device.c", "errors.c", "launches.c", "memory.c"), ("calls.c", "nvidia.c")
_MAIN = "ky_cuda_main"


def link_host_code(
    request: Request,
    functions: CudaFunctions,
    signatures: dict[str, Signature],
    has_own_runtime: bool,
    toolchain: Toolchain,
    directory: str,
    work: str,
    watched: Watched,
) -> dict[str, Any]:
    """The library's details, with its `interface` and the `numbers` of its exports by name.

    `request` has the other binaries, and the options for the linker.
    A function that uses what nothing defines gets a problem in `signatures`, and the rest still work.
    """
    parts = _WITH_NVIDIAS if has_own_runtime else _OURS

    def link(names: Collection[str]) -> dict[str, Any]:
        picked = {name for each in functions.objects for name in each.picked}
        linked = {x: _MAIN if x == MAIN.name else x if x in picked else functions.symbols[x] for x in names}
        paths = [os.path.join(_RUNTIME, name) for name in parts + ("main.c",) * (MAIN.name in names)]
        # Python does their real work, so they need not be optimised.
        runtime = in_parallel(lambda path: toolchain.compile_support(path, ["-O0"]), paths)
        whole = Request(
            (*(each.binary.path for each in functions.objects), *request.files, *runtime),
            header=os.path.join(_RUNTIME, "imports.h"),
            exports=(*linked.values(), "ky_cuda_call"),
            libraries=request.libraries,
            flags=(*request.flags, "-Wl,--gc-sections"),
            imports=IMPORTS,
            declared=dump_signatures([replace(signatures[name], name=x) for name, x in linked.items()]),
            directory=request.directory,
        )
        made = make_parts(whole, toolchain, 0, work, watched)
        numbers = {name: made.interface.export_numbers[x] for name, x in linked.items()}
        details = SharedLinker().link(made, directory)
        return {**details, "interface": made.interface.data, "numbers": numbers}

    names = [name for name, each in signatures.items() if name not in functions.homes and not each.problem]
    while names:
        try:
            return link(names)
        except LoadError as error:
            if not (missing := set(map(cxx.tidy, undefined_in(error.__cause__ or error)))):
                raise
        needs = {
            name: missing & set(map(cxx.demangle, functions.needs(functions.symbols[name]))) for name in names
        }
        for name in [name for name in names if needs[name]] or list(names):  # else a constructor needs it
            problem = (
                f"its host code uses {listed(sorted(needs[name] or missing))}, which nothing defines; "
                "add the file that does, or name its library in libraries="
            )
            signatures[name] = replace(signatures[name], problem=problem)
            names.remove(name)
    return {}
