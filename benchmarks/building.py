"""What kernyard adds to the compiler's own time."""

from __future__ import annotations

import compileall
import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from support.releases import RELEASES, installed

import kernyard as ky
from benchmarks.harness import Figure, UnavailableError, as_installed, in_new_process, race, ratio, show
from kernyard.build.toolchain import native_toolchain

FUNCTIONS, SOURCE_COUNT = 2000, 20
EIGEN = "/usr/include/eigen3"
_ON_MAPS = """#include <Eigen/Dense>
using Matrix = Eigen::Map<Eigen::MatrixXf>;
void product(Matrix a, Matrix b, Matrix c) { c.noalias() = a * b; }
"""


def _source() -> str:
    """No two prototypes are alike, and every tenth brings a new struct."""
    lines = ["#include <kernyard.h>", "#include <math.h>", "#include <stdio.h>"]
    for i in range(FUNCTIONS):
        struct = f"s{i // 10}"
        if i % 10 == 0:
            lines.append(f"typedef struct {{ int n; float gains[{i % 7 + 1}]; }} {struct};")
        parameters = f"int m, int n, const float a[m][n], KY_OUT float y[n + {i}], const {struct} *p"
        lines.append(f"float f{i}({parameters}) {{ y[0] = a[0][0] * {i}; return p->gains[0]; }}")
    return "\n".join(lines)


def _against_release(work: Path) -> Iterator[Figure]:
    """Each in a new process, and with a cache of its own."""
    (source := work / "small.c").write_text("#include <kernyard.h>\n#include <math.h>\nvoid f(void) {}")
    packages = {
        "now": as_installed(work),
        "checkout": Path(ky.__file__).parents[1],
        "0.1.0": installed(RELEASES[0]),
    }
    compileall.compile_dir(packages["checkout"], quiet=1)
    load = f"kernyard.load({str(source)!r}).close()"

    def times_of(statement: str, setup: str) -> dict[str, float]:
        samplers = {
            name: in_new_process(folder, statement, setup, KERNYARD_CACHE=str(work / name))
            for name, folder in packages.items()
        }
        return race(samplers, rounds=25)

    yield ratio("the import, after NumPy's", times_of("import kernyard", "import numpy"), "now", "0.1.0")
    times = times_of(load, "import kernyard")
    yield ratio("a load from the cache, first in its process", times, "now", "0.1.0", at_most=1.1)
    yield ratio("... from a checkout of the repository", times, "checkout", "0.1.0")
    times = times_of(f"[{load} for _ in range(100)]", f"import kernyard; {load}")
    yield ratio("100 more loads from the cache", times, "now", "0.1.0", at_most=1.1)


def _race_compiler(
    path: Path, source: str, language: str, others: Sequence[Path] = (), flags: Sequence[str] = ()
) -> dict[str, float]:
    """A load after each edit of one file, and the compiler on that file alone."""
    command = [*native_toolchain().compile_command(language), *flags]
    edits = count(time.time_ns())

    def compile_only() -> float:
        start = time.perf_counter()
        subprocess.run([*command, "-c", path, "-o", path.with_suffix(".o")], check=True)
        return time.perf_counter() - start

    def load() -> float:
        path.write_text(f"// edit {next(edits)}\n{source}")
        start = time.perf_counter()
        with ky.load([path, *others], flags=flags):
            return time.perf_counter() - start

    load()
    return race({"load": load, "compiler": compile_only}, rounds=5 if language == "c" else 3)


def _of_cxx(work: Path) -> Iterator[Figure]:
    sources = [
        f"#include <complex>\nfloat f{i}(std::complex<float> z) {{ return abs(z); }}"
        for i in range(SOURCE_COUNT)
    ]
    paths = [work / f"f{i}.cpp" for i in range(SOURCE_COUNT)]
    for path, source in zip(paths, sources, strict=True):
        path.write_text(source)
    times = _race_compiler(paths[0], sources[0], "c++", paths[1:])
    yield ratio(f"a load after a change to one source of {SOURCE_COUNT}", times, "load", "compiler")
    if not os.path.exists(EIGEN):
        raise UnavailableError("needs Eigen; install the package libeigen3-dev")
    times = _race_compiler(work / "maps.cpp", _ON_MAPS, "c++", flags=[f"-I{EIGEN}"])
    yield ratio("the first load of a kernel on Eigen's maps", times, "load", "compiler", at_most=3)


def run(work: Path) -> Iterator[Figure]:
    yield from _against_release(work)
    times = _race_compiler(work / "many.c", _source(), "c")
    detail = " - ".join(f"{name} {show(seconds, 's')}" for name, seconds in times.items())
    what = f"loading {FUNCTIONS:,} functions, beyond compiling them"
    yield Figure(what, times["load"] - times["compiler"], "s", at_most=2, detail=detail)
    yield from _of_cxx(work)
