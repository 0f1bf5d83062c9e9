"""The C library of bare-metal images, built piece by piece as links ask for it.

Its sources come with the bundled compiler: musl's in C, and the rest in Zig. All of them take
minutes to build, so musl is compiled file by file and Zig's in a few groups of functions.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache as remember
from functools import partial
from pathlib import Path

from kernyard.build import cache
from kernyard.build.entries import cached, progress
from kernyard.build.shared import BFLOAT_NAMES
from kernyard.build.toolchain import in_parallel, zig_directory
from kernyard.build.watched import Watched
from kernyard.errors import BuildError
from kernyard.targets.micro.cpus import CPUS, Cpu, toolchain_for

ALWAYS = (
    "core/core.c",
    "build/services.c",
    *(f"micro/{n}.c" for n in ("enter", "heap", "system")),
)
MEMORY = "micro/memory.c"
STREAMS, ARM_HELPERS, SOFT_FLOAT = "micro/streams.c", "micro/arm_helpers.c", "micro/soft_float.c"
ATOMIC, BFLOAT = "micro/atomic.c", "build/bfloat.c"
_ATOMIC_NAMES = frozenset(f"__atomic_{name}" for name in ("load", "store", "exchange", "compare_exchange"))
_NO_LINES = ("-g0", "-fforce-dwarf-frame")  # a crash in here is blamed on the caller, found by unwinding
_OWN_FLAGS = (*_NO_LINES, "-fno-builtin", "-DKY_THREADS=0", "-DKY_STATIC_CORE", "-DKY_MESSAGE_SIZE=256")
STREAM_NAMES = frozenset(
    "stdout stderr _impure_ptr printf vprintf puts fputs putc fputc putchar fflush "
    "__lockfile __unlockfile strerror wctomb".split()
)

_ARM_HELPER_NAMES = re.compile(
    r"__((add|sub|mul|div|neg|eq|ne|lt|le|gt|ge|unord)[sd]f\d|fix(uns)?[sd]f[sd]i|float(un)?[sd]i[sd]f"
    r"|extendsfdf2|truncdfsf2|u?divsi3|(mul|ashl|ashr|lshr)di3)"
)

# The parts of musl that need no operating system. A file is named for its function, or listed here.
_MUSL_FOLDERS = ("math", "complex", "fenv")
_MUSL_FILES = {
    **{name: f"stdio/{name}" for name in "fprintf vfprintf sprintf vsprintf snprintf vsnprintf".split()},
    **{name: f"stdio/{name}" for name in "asprintf vasprintf fwrite __towrite __toread __uflow".split()},
    **{f"__ctype_{name}_loc": f"ctype/__ctype_{name}_loc" for name in ("b", "tolower", "toupper")},
    **dict.fromkeys(("strtod", "strtof", "strtold"), "stdlib/strtod"),
    **dict.fromkeys(("__shgetc", "__shlim"), "internal/shgetc"),
    **dict.fromkeys(("__invtrigl_R", "__pio2_hi", "__pio2_lo"), "math/__invtrigl"),
    **dict.fromkeys("feclearexcept feraiseexcept fetestexcept fegetround __fesetround".split(), "fenv/fenv"),
    **dict.fromkeys(("fegetenv", "fesetenv"), "fenv/fenv"),
    **{f"y{rest}": f"math/j{rest}" for rest in ("0", "0f", "1", "1f", "n", "nf")},
    **{f"erfc{rest}": f"math/erf{rest}" for rest in ("", "f", "l")},
    **dict.fromkeys(("lgammal_r", "__lgammal_r"), "math/lgammal"),
    "atof": "stdlib/atof", "__floatscan": "internal/floatscan", "__fwritex": "stdio/fwrite",
    "__p1evll": "math/__polevll", "__pow_log_data": "math/pow_data", "__powf_log2_data": "math/powf_data",
    "__ldexp_cexp": "complex/__cexp", "__ldexp_cexpf": "complex/__cexpf", "pow10l": "math/exp10l",
    "drem": "math/remainder", "dremf": "math/remainderf",
}  # fmt: skip

_ZIG_LIBC_FILES = {"math": ("math",), "text": ("ctype", "inttypes", "search", "stdlib", "string", "strings")}
# The first pattern that matches decides the group of a name in compiler_rt.
_RUNTIME_GROUPS = {
    "arithmetic": re.compile(r"__(aeabi|gnu)_.*|__(?!.*(hf|xf|tf|ti|ei|[htx]c3))[a-z]+[sd][fic]\d?"),
    "quad": re.compile(r"__(?!.*(hf|xf|ti|ei))[a-z]*tf(sf|df|si|di)?\d?"),
    "math": re.compile(r"ceil|[a-z][a-z0-9]*(?<!l)(?<!f128)"),
    "rare": re.compile(r".*"),
}  # fmt: skip
_EXPORTED = re.compile(r'symbol\(.*, "(\w+)"\);')


def _library(*names: str) -> str:
    return os.path.join(zig_directory(), "lib", *names)


def musl_flags(cpu: Cpu) -> list[str]:
    folders = (f"arch/{cpu.machine}", "arch/generic", "src/include", "src/internal")
    return ["-D_XOPEN_SOURCE=700", *(f"-I{_library('libc', 'musl', folder)}" for folder in folders)]


def own_flags(cpu: Cpu, source: str) -> list[str]:
    """For a file of native/."""
    level = "-O2" if source in (MEMORY, SOFT_FLOAT) else "-Os"
    if source.endswith(".S"):
        return ["-g0"]
    if source == "micro/system.c":  # or what never returns would not keep who called it
        return [level, *_OWN_FLAGS, "-fno-omit-frame-pointer"]
    return [level, *_OWN_FLAGS, *(musl_flags(cpu) if source == STREAMS else [])]


@dataclass(frozen=True)
class _Group:
    """Functions that one run of Zig compiles."""

    root: str  # the library's main file, without .zig
    label: str
    names: frozenset[str]


@remember
def _zig_groups() -> list[_Group]:
    def exported(paths: Iterable[Path]) -> set[str]:
        return {name for path in paths for name in _EXPORTED.findall(path.read_text("utf-8"))}

    folder = Path(_library("compiler_rt"))
    rest = exported([folder.with_suffix(".zig"), *(p for p in folder.glob("*.zig") if "_test" not in p.name)])
    groups = []
    for label, pattern in _RUNTIME_GROUPS.items():
        names = frozenset(filter(pattern.fullmatch, rest))
        groups.append(_Group("compiler_rt", label, names))
        rest -= names
    for label, files in _ZIG_LIBC_FILES.items():
        paths = [path for file in files for path in Path(_library("c")).glob(f"{file}.zig")]
        paths += [path for file in files for path in Path(_library("c", file)).glob("*.zig")]
        groups.append(_Group("c", label, frozenset(exported(paths))))
    return groups


def _build_group(cpu: Cpu, group: _Group) -> str:
    """Compiles a copy of the library's main file whose `symbol` exports only the group's names."""
    toolchain = toolchain_for(cpu)
    text = Path(_library(f"{group.root}.zig")).read_text("utf-8")
    text, count = re.subn(
        r"(pub inline fn symbol\(.*\{\n)", r"\1    if (!@hasField(Wanted, name)) return;\n", text
    )
    if count != 1:
        raise BuildError(
            "the bundled compiler is of another version; reinstall kernyard to get the right one"
        )
    text += "const Wanted = enum {" + ", ".join(f'@"{name}"' for name in sorted(group.names)) + "};\n"
    is_libc = group.root == "c"  # which offers its functions only as a part of musl
    target = ["-target", cpu.linux_triple, "-lc"] if is_libc else ["-target", cpu.triple]
    options = [*target, f"-mcpu={cpu.model}", "-OReleaseFast", "-fstrip", "-fno-builtin", "-fsingle-threaded"]
    options += ["-ffunction-sections", "-fdata-sections", "-fno-unwind-tables", "-fomit-frame-pointer"]
    options += ["-fPIC"] if cpu.word_size == 8 else ["-fno-PIC"]

    def make(directory: str, watched: Watched) -> None:
        with cache.work_directory() as work:
            Path(main := os.path.join(work, f"{group.root}.zig")).write_text(text, "utf-8")
            os.symlink(_library(group.root), os.path.join(work, group.root))
            command = [toolchain.c[0], "build-obj", main, *options, f"-femit-bin={directory}/group.o"]
            replace(toolchain, watched=watched, is_sealed=True).run(command)

    return os.path.join(cached((toolchain.c[0], options, text), make, is_own=True), "group.o")


def _musl_source(name: str) -> str | None:
    stems = [_MUSL_FILES[name]] if name in _MUSL_FILES else []
    stems += [f"{folder}/{stem}" for stem in (name, name.removeprefix("__")) for folder in _MUSL_FOLDERS]
    return next(
        filter(os.path.isfile, (_library("libc", "musl", "src", f"{stem}.c") for stem in stems)), None
    )


class DeviceLibc:
    """The objects of the C library for one CPU."""

    def __init__(self, cpu: Cpu) -> None:
        self._cpu = CPUS[cpu.library] if cpu.library else cpu
        self._toolchain = toolchain_for(self._cpu)

    def always(self, has_libgcc: bool) -> list[str]:
        """The core and its platform, which every image links."""
        sources = [*ALWAYS, *([SOFT_FLOAT] if self._cpu.name == "cortex-m0" and not has_libgcc else [])]
        return in_parallel(self._own, sources)

    def copying(self) -> list[str]:
        """memcpy and its like, which every image links too."""
        in_assembly = [f"micro/memory_{self._cpu.machine}.S"] * (self._cpu.word_size == 4)
        return in_parallel(self._own, [MEMORY, *in_assembly])

    def providers(self, names: Iterable[str]) -> list[str]:
        """Objects that should define those of the names that the library has."""
        jobs: dict[object, Callable[[], str]] = {}
        for name in sorted(names):
            groups = [group for group in _zig_groups() if name in group.names]
            if name in STREAM_NAMES:
                jobs[STREAMS] = partial(self._own, STREAMS)
            elif name in BFLOAT_NAMES:
                jobs[BFLOAT] = partial(self._own, BFLOAT)
            elif name in _ATOMIC_NAMES:
                jobs[ATOMIC] = partial(self._own, ATOMIC)
            elif self._cpu.machine == "arm" and _ARM_HELPER_NAMES.fullmatch(name):
                jobs[ARM_HELPERS] = partial(self._own, ARM_HELPERS)
            elif source := _musl_source(name) if name in _MUSL_FILES or not groups else None:
                jobs[source] = partial(self._musl, source)
            elif groups:
                jobs[groups[0]] = partial(_build_group, self._cpu, groups[0])
        with progress.get()(f"preparing the C library for {self._cpu.name}"):
            return in_parallel(lambda job: job(), list(jobs.values()))

    def _own(self, source: str) -> str:
        return self._toolchain.compile_support(
            os.path.join(cache.NATIVE, source), own_flags(self._cpu, source)
        )

    def _musl(self, source: str) -> str:
        flags = [*_NO_LINES, "-w", "-std=c99", "-fno-builtin", "-ffp-contract=off", *musl_flags(self._cpu)]
        return self._toolchain.compile_support(source, flags)
