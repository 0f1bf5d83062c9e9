"""Builds the libraries that go into other programs, on first use."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from kernyard.build import cache
from kernyard.build.entries import cached
from kernyard.build.toolchain import in_parallel, native_toolchain
from kernyard.build.watched import Watched

# What the hooks of every runtime are built on, within the native folder.
_RUN_SOURCES = (
    *(f"intercept/{name}.c" for name in ("run", "ledger", "record", "sha256", "judge", "doubts", "sizes")),
    *(f"captures/{name}.c" for name in ("arrays", "checksum", "text", "writer")),
    "verdicts/compare.c",
)
# Those that run at each call, when only the integer registers have been saved.
_PER_CALL = tuple(
    f"intercept/{x}.c" for x in "aside detours launch ledger pending run sizes wrappers".split()
)


def build_hooks(name: str, sources: Sequence[str]) -> str:
    return build_library(name, [*_RUN_SOURCES, *sources], ["-g0"])  # a run may have to copy its hooks


def build_library(name: str, sources: Sequence[str], flags: Sequence[str] = ()) -> str:
    """The path of a shared library of C files, which are absolute or within the native folder."""
    toolchain = native_toolchain()
    paths = [os.path.join(cache.NATIVE, source) for source in sources]
    flags = ["-O2", "-fvisibility=hidden", *flags]
    is_x86 = toolchain.machine == "x86_64"
    flags += ["-mno-avx"] * is_x86
    if os.environ.get("KERNYARD_WERROR"):
        flags += ["-Wall", "-Wextra", "-Werror"]

    def compile_(path: str) -> str:
        is_bare = is_x86 and path.endswith(_PER_CALL)
        return toolchain.compile_support(path, [*flags, *["-mgeneral-regs-only"] * is_bare])

    def make(directory: str, watched: Watched) -> None:
        objects = in_parallel(compile_, paths)
        link = ["-shared", "-Wl,-z,now", "-Wl,-z,defs", "-Wl,-z,noexecstack", "-Wl,-z,nodelete"]
        output = ["-o", os.path.join(directory, f"{name}.so")]
        replace(toolchain, watched=watched).run([*toolchain.c, *link, *output, *objects, "-ldl", "-lpthread"])

    directory = cached((name, toolchain.identity, paths, flags), make, name, is_own=True)
    cache.require_runnable()  # or the program would start without it
    return os.path.join(directory, f"{name}.so")
