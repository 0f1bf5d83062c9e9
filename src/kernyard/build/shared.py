"""Links an image as a shared library, for targets that have a dynamic loader.

The image is MAIN plus copies of the libraries that are not the system's, under names that
follow from their contents: an edited library can never be mistaken for one already loaded.
MAIN needs every library directly, so all are found in its directory, wherever that is.

Its details are `libraries`, each with `name`, `path` (of a system library, else None) and
`is_own`; the names that are `absent` (see absent.py); and the flags `stays_mapped`, `has_threads` and
`may_deadlock`. An own library has one copy in memory per load, as MAIN has. The others are loaded once
per process and never unloaded.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kernyard.build import cache
from kernyard.build.image import Image
from kernyard.build.toolchain import PROCESSOR_FLAGS
from kernyard.errors import LoadError

if TYPE_CHECKING:
    from kernyard.build.libraries import Library
    from kernyard.build.parts import Parts

MAIN = "module.so"
EXCEPTIONS = "build/exceptions.cpp"
BFLOAT_NAMES = frozenset(("__truncsfbf2", "__truncdfbf2"))  # those of native/build/bfloat.c

_PRINTERS = frozenset(  # those of native/build/print.c
    "printf fprintf vprintf vfprintf __printf_chk __fprintf_chk __vprintf_chk __vfprintf_chk "
    "puts fputs putchar putc fputc fwrite".split()
)
_STARTS_THREADS = r"pthread_create|thrd_create|_ZNSt6thread15_M_start_thread.*"
# Code that calls these may be run by another thread or a signal at any later time.
_OUTLIVES_CALLS = (
    rf"{_STARTS_THREADS}|pthread_key_create|tss_create|timer_create|sigaction|on_exit"
    r"|(__sysv_|bsd_)?signal|setv?buf|putenv"
)
# Memory must go back to the allocator that it came from, which is the C library's.
_ALLOCATES = r"(m|c|re|v|pv|aligned_)alloc|c?free|(posix_)?memalign|reallocarray|malloc_\w+|_Z(nw|na|dl|da).*"
_USES_THREADS = r"ky_parallel.*|GOMP_.*|__kmpc_.*|.*ParallelLaunch"


class SharedLinker:
    identity = "shared"
    entries_per_callback = 32

    def link(self, parts: Parts, directory: str) -> Mapping[str, Any]:
        from kernyard.build import sanitizing
        from kernyard.build.elf import read_elf
        from kernyard.build.libraries import Resolver, is_libc

        toolchain = parts.toolchain
        resolver = Resolver(parts.request, toolchain, parts.watched, [*parts.binaries, *parts.libraries])
        direct = [resolver.add(binary) for binary in parts.binaries if binary.is_shared]
        roots = direct + [resolver.add(binary) for binary in parts.libraries if binary.is_shared]
        libraries = list(dict.fromkeys([*roots, *(x for root in roots for x in root.closure())]))
        own = _own_libraries(parts, direct, libraries)
        names = _copy_private(libraries, own, directory)

        undefined = parts.symbols.undefined.union(*(b.symbols.undefined for b in parts.libraries))
        prints = not _PRINTERS.isdisjoint(undefined)
        support = ["services.c", "print.c"][: 1 + prints]
        if not BFLOAT_NAMES.isdisjoint(undefined) and not toolchain.is_gcc:
            support.append("bfloat.c")
        bound = _library_symbols(parts, libraries, names)
        support += ["rebind.c"] * bool(bound)
        sources = [os.path.join(cache.NATIVE, "build", name) for name in support]
        if bound:
            listed = ", ".join(f'"{name}"' for name in bound)
            text = f"const char *const ky_library_symbols[] = {{{listed}}};\n"
            text += f"const __SIZE_TYPE__ ky_library_symbol_count = {len(bound)};\n"
            sources.append(cache.store(text.encode(), ".c"))
        if environment := parts.request.environment:
            listed = "".join(f'"{entry}", ' for entry in environment)
            text = f'#define KY_ENVIRONMENT {listed}\n#include "build/environment.h"\n'
            sources.append(cache.store(text.encode(), ".c"))
        absent = []
        if parts.request.is_from_program:
            from kernyard.build.absent import absent_source, find_absent

            absent = find_absent([library.binary for library in libraries], parts.symbols)
            sources += [cache.store(absent_source(absent), ".c")] if absent else []
        flags = exception_flags(parts)
        objects = [toolchain.compile_support(sources[0], flags), *map(toolchain.compile_support, sources[1:])]
        if parts.catches:
            objects.append(toolchain.compile_support(os.path.join(cache.NATIVE, EXCEPTIONS), flags[-1:]))
        wrapped = sorted(_PRINTERS) if prints else []
        if parts.request.is_sanitized:
            runtime = os.path.join(cache.NATIVE, "build", "sanitizer.c")
            objects.append(toolchain.compile_support(runtime, sanitizing.runtime_flags(toolchain)))
            wrapped += sanitizing.WRAPPED
        has_wide_atomics = _any_matches("__atomic_.*", undefined) and not toolchain.is_zig
        output = os.path.join(directory, MAIN)
        parts.run_linker([
            *(toolchain.cxx if parts.has_cxx and toolchain.cxx else toolchain.c),
            *link_flags(parts.request.flags),
            "-fno-lto",  # which spares the linker a plug-in
            "-shared", "-o", output, *parts.static_inputs(),
            *parts.dropping_flags, *objects, *(f"-Wl,--wrap={name}" for name in wrapped),
            "-Wl,-Bsymbolic", "-Wl,-z,defs", "-Wl,-z,noexecstack", "-Wl,-rpath,$ORIGIN", "-L", directory,
            *(["-Wl,-z,initfirst"] if environment else []),
            "-Wl,--no-as-needed", *(f"-l:{names[x]}" if x in names else x.binary.path for x in libraries),
            "-Wl,--as-needed", *parts.library_flags, *(["-latomic"] if has_wide_atomics else []),
            *(["-ldl"] if bound else []), "-lm",
        ])  # fmt: skip

        for name in read_elf(output).needed:  # what the compiler driver added: libstdc++, libgomp
            if not is_libc(name) and name not in names.values():
                libraries += [x for x in resolver.find(name, MAIN).closure() if x not in libraries]
        linked_in = [b for b in (*parts.binaries, *parts.libraries) if not b.is_shared]
        unloaded = {n for b in (*linked_in, *(x.binary for x in own)) for n in b.symbols.undefined}
        stays_mapped = parts.request.is_sanitized or _any_matches(_OUTLIVES_CALLS, unloaded)
        uses_threads = stays_mapped or _any_matches(_USES_THREADS, undefined)
        called = (x.binary for root in roots for x in root.closure() if not is_libc(x.name))
        reached = undefined.union(*(binary.symbols.undefined for binary in called))
        return {
            "libraries": [
                {
                    "name": names.get(x, x.name),
                    "path": None if x in names else x.binary.path,
                    "is_own": x in own,
                }
                for x in libraries
                if not is_libc(x.name)
            ],
            "absent": [each.name for each in absent],
            "stays_mapped": stays_mapped,
            "has_threads": _any_matches(f"{_USES_THREADS}|{_STARTS_THREADS}", reached),
            # Another thread may need the interpreter while the caller waits for that thread.
            "may_deadlock": uses_threads and (prints or parts.interface.has_imports),
        }


def exception_flags(parts: Parts) -> list[str]:
    """For services.c, where EXCEPTIONS stands in for its parallel services. The last is for that file."""
    used = (name for binary in (*parts.binaries, *parts.libraries) for name in binary.symbols.undefined)
    if not parts.catches or not _any_matches("ky_parallel.*", used):
        return []
    return [
        *(f"-Dky_{name}=ky_bare_{name}" for name in ("parallel_for", "parallel", "barrier")),
        "-DKY_PARALLEL",
    ]


def _library_symbols(parts: Parts, libraries: Sequence[Library], copied: Iterable[Library]) -> list[str]:
    """Those that the image's files take from its libraries, as native/build/rebind.c needs them."""
    from kernyard.build.libraries import is_libc

    users = [*parts.binaries, *(x for x in parts.libraries if not x.is_shared), *(x.binary for x in copied)]
    offered = [x.binary.symbols for x in libraries if not is_libc(x.name)]
    used = {name for binary in users for name in binary.symbols.undefined} | {*parts.interface.setup}
    names = {name for name in used if any(name in x.functions or name in x.variables for x in offered)}
    is_plain, allocates = re.compile(r"[\w$.]+").fullmatch, re.compile(_ALLOCATES).fullmatch
    return sorted(
        (name for name in names - _PRINTERS if is_plain(name) and not allocates(name)), key=str.encode
    )


def _any_matches(pattern: str, names: Iterable[str]) -> bool:
    """The pattern is compiled only now, so that a load from the cache does not wait for that."""
    return any(map(re.compile(pattern).fullmatch, names))


def link_flags(flags: Sequence[str]) -> list[str]:
    """Without those that make the compiler link code which changes the whole process's FPU mode."""
    left_out = ("-ffast-math", "-Ofast", "-funsafe-math-optimizations")
    return [flag for flag in flags if flag not in left_out and not flag.startswith(PROCESSOR_FLAGS)]


def _own_libraries(parts: Parts, direct: Sequence[Library], libraries: Sequence[Library]) -> list[Library]:
    """Those that are tied to one load: they call into it, or are its code and can be unloaded."""
    imports = set(parts.request.imports)

    def is_tied(library: Library) -> bool:
        symbols = library.binary.symbols
        if any(
            name.startswith("ky_") or name in imports for name in (*symbols.undefined, *symbols.functions)
        ):
            return True
        return library in direct and not _any_matches(_OUTLIVES_CALLS, symbols.undefined)

    tied = [library for library in libraries if not library.is_system and is_tied(library)]
    return [library for library in libraries if any(x in tied for x in library.closure())]


def _renamed(name: str, seed: object) -> str:
    """As long as `name`. It keeps the end, which a symbol's name may share in the string table."""
    encoded = name.encode(errors="surrogateescape")
    kept = 3 if len(encoded) > 8 else 1
    letters = cache.key(seed, name) * (len(encoded) // 32 + 1)
    return letters[: len(encoded) - kept] + encoded[-kept:].decode(errors="surrogateescape")


def _copy_private(libraries: Sequence[Library], own: Sequence[Library], directory: str) -> dict[Library, str]:
    """Copies the libraries that are not the system's, and returns their new names."""
    private = [library for library in libraries if not library.is_system]
    digests = {library: cache.digest(library.binary.path) for library in private}
    needed_as = {x: name for library in libraries for name, x in library.needs.items()}
    names = {}
    for library in private:
        seed = directory if library in own else [digests.get(x) for x in library.closure()]
        stem = re.sub(r"[^A-Za-z0-9_]", "", library.name.split(".")[0])[:40]
        free_name = f"{cache.key(seed, digests[library])[:16]}-{stem}.so"
        names[library] = _renamed(needed_as[library], seed) if library in needed_as else free_name
    for library in private:
        renames = {name: names[x] for name, x in library.needs.items() if x in names}
        data = library.binary.members[0].relinked(renames, make_private=True)
        path = os.path.join(directory, names[library])
        if library not in own:  # large and often the same: one copy on disk serves every image
            try:
                os.link(cache.store(data), path)
                continue
            except OSError:
                pass
        with open(path, "wb") as file:
            file.write(data)
    return names


def loader_error(image: Image, message: str) -> LoadError:
    """From the dynamic loader's message, which is about the cache's files."""
    if "failed to map segment" in message:
        cache.require_runnable()
    if symbol := message.partition("undefined symbol: ")[2]:
        message = f"undefined symbol: {symbol}; name its library in libraries=, or give it in imports="
    elif called := re.fullmatch(r"a constructor calls import (\d+)", message):
        name = image.interface.imports[int(called[1])].name
        message = f"a constructor calls the import {name}, before it can be reached; call it from ky_init"
    return LoadError(f"{image.request.label}: {message}")


def duplicate(image: Image, directory: str) -> list[str]:
    """Writes a copy that the dynamic loader takes for another module, with state of its own.

    Returns the new names of the own libraries.
    """
    from kernyard.build.elf import read_elf

    libraries = image.details["libraries"]
    renames = {x["name"]: _renamed(x["name"], directory) for x in libraries if x["is_own"]}
    for old, new in {MAIN: MAIN, **renames}.items():
        with open(os.path.join(directory, new), "wb") as file:
            file.write(read_elf(image.path(old)).relinked(renames, make_private=False))
    for library in libraries:
        if not library["is_own"] and library["path"] is None:
            os.symlink(image.path(library["name"]), os.path.join(directory, library["name"]))
    return list(renames.values())
