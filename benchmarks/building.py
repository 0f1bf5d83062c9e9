"""What kernyard adds to the compiler's own time."""

from __future__ import annotations

import compileall
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from support.releases import RELEASES, installed

import kernyard as ky
from benchmarks.harness import Figure, Sampler, race, ratio, show
from kernyard.build.toolchain import native_toolchain

FUNCTIONS = 2000
_LOADS = """
import statistics, sys, time, kernyard
times = []
for _ in range(int(sys.argv[2])):
    start = time.perf_counter()
    kernyard.load(sys.argv[1]).close()
    times.append(time.perf_counter() - start)
print(statistics.median(times))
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


def _cached_loads(work: Path) -> Iterator[Figure]:
    """Against the first release, each in a new process and with a cache of its own."""
    (source := work / "small.c").write_text("#include <kernyard.h>\n#include <math.h>\nvoid f(void) {}")
    compileall.compile_dir(Path(ky.__file__).parent, quiet=1)  # as installing it does
    packages = {"now": Path(ky.__file__).parents[1], "0.1.0": installed(RELEASES[0])}

    def sampler(name: str, loads: int) -> Sampler:
        environment = {**os.environ, "PYTHONPATH": str(packages[name]), "KERNYARD_CACHE": str(work / name)}
        command = [sys.executable, "-c", _LOADS, str(source), str(loads)]
        subprocess.check_output(command, env=environment)
        return lambda: float(subprocess.check_output(command, env=environment))

    for what, loads in [("first in its process", 1), ("again", 100)]:
        times = race({name: sampler(name, loads) for name in packages}, rounds=15)
        yield ratio(f"a load from the cache, {what}", times, "now", "0.1.0", at_most=1.2)


def run(work: Path) -> Iterator[Figure]:
    yield from _cached_loads(work)
    path, source, edits = work / "many.c", _source(), count(time.time_ns())
    command = [*native_toolchain().compile_command("c"), "-c", str(path), "-o", str(work / "many.o")]

    def compile_only() -> float:
        start = time.perf_counter()
        subprocess.run(command, check=True)
        return time.perf_counter() - start

    def load() -> float:
        path.write_text(f"// edit {next(edits)}\n{source}")
        start = time.perf_counter()
        with ky.load(path):
            return time.perf_counter() - start

    times = race({"load": load, "compiler": compile_only}, rounds=5)
    detail = " - ".join(f"{name} {show(seconds, 's')}" for name, seconds in times.items())
    what = f"loading {FUNCTIONS:,} functions, beyond compiling them"
    yield Figure(what, times["load"] - times["compiler"], "s", at_most=2, detail=detail)
