"""The cost of a call, a parallel loop, an import and a load in this process."""

from __future__ import annotations

import importlib
import os
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from types import ModuleType

import numpy as np
from support.tvm import tvm_module

import kernyard as ky
from benchmarks.harness import (
    SOURCES,
    Figure,
    Sampler,
    as_installed,
    in_new_process,
    race,
    ratio,
    require,
    timed,
)

HERE = SOURCES / "host"
INCLUDE = Path(ky.__file__).parent / "native" / "include"
ADD = "void add(const float a[n], const float b[n], KY_OUT float out[n], int n);"
LOOPS_PER_CALL = 1000


def run(work: Path) -> Iterator[Figure]:
    yield from calls(work)
    yield from other_kinds(work)
    yield from tvm_calls()
    yield from memory()
    yield from parallel_loops()
    yield from start_up(work)


def build_library(path: Path, compiler: str, arguments: Sequence[object]) -> Path:
    """Links a rival's wrapper with the kernel, at the optimisation level that kernyard uses."""
    includes = [f"-I{directory}" for directory in (HERE, sysconfig.get_path("include"), np.get_include())]
    command = [compiler, "-O3", "-DNDEBUG", "-shared", "-fPIC", "-o", path, *includes, *arguments]
    subprocess.run([*map(str, command), "-x", "c", HERE / "add.c"], check=True)
    return path


def build_extension(work: Path, name: str, compiler: str, arguments: Sequence[object]) -> ModuleType:
    build_library(work / f"{name}.so", compiler, arguments)
    sys.path.insert(0, str(work))
    try:
        importlib.invalidate_caches()
        return importlib.import_module(name)
    finally:
        sys.path.pop(0)


def with_nanobind(work: Path) -> ModuleType:
    root = Path(require("nanobind").include_dir()).parent
    flags = [
        "-w",
        "-std=c++20",
        f"-I{INCLUDE}",
        "-fvisibility=hidden",
        "-fno-strict-aliasing",
        "-DNB_COMPACT_ASSERTIONS",
    ]
    includes = [f"-I{root / 'include'}", f"-I{root / 'ext' / 'robin_map' / 'include'}"]
    sources = [HERE / "with_nanobind.cpp", HERE / "spans.cpp", root / "src" / "nb_combined.cpp"]
    return build_extension(work, "with_nanobind", "c++", [*flags, *includes, *sources])


@cache
def with_cffi(work: Path) -> ModuleType:
    """In API mode."""
    builder = require("cffi").FFI()
    builder.cdef("void add(const float *a, const float *b, float *out, int n);")
    builder.cdef((HERE / "kinds.h").read_text() + 'extern "Python" int step(int);')
    builder.set_source("with_cffi", '#include "add.h"\n#include "kinds.h"')
    with redirect_stdout(None):
        builder.emit_c_code(str(work / "with_cffi.c"))
    return build_extension(work, "with_cffi", "cc", [work / "with_cffi.c", HERE / "kinds.c"])


def with_tvm_ffi(work: Path) -> Callable[..., object]:
    tvm_ffi, paths = require("tvm_ffi"), require("tvm_ffi.libinfo")
    includes = [f"-I{paths.find_include_path()}", f"-I{paths.find_dlpack_include_path()}"]
    library = build_library(work / "with_tvm_ffi.so", "cc", [*includes, HERE / "with_tvm_ffi.c"])
    return tvm_ffi.load_module(str(library))["add"]


def calls(work: Path) -> Iterator[Figure]:
    a, b, out = np.arange(16, dtype=np.float32), np.ones(16, np.float32), np.zeros(16, np.float32)
    add, cffi = ky.load(HERE / "add.c", signatures=ADD).add, with_cffi(work)
    plain, nanobind = "add(a, b, out, 16)", with_nanobind(work)
    through_cffi = "add(view(floats, a), view(floats, b), view(floats, out), 16)"
    rivals = {
        "kernyard": (add, plain),
        "GIL kept": (add.options(release_gil=False), plain),
        "by keyword": (add, "add(a=a, b=b, out=out)"),
        "DLPack": (add, "add(tensor, b, out, 16)"),
        "nanobind": (nanobind.add, plain),
        "spans": (ky.load(HERE / "spans.cpp").add, "add(a, b, out)"),
        "nanobind's spans": (nanobind.add_spans, "add(a, b, out)"),
        "tvm-ffi": (with_tvm_ffi(work), plain),
        "cffi": (cffi.lib.add, through_cffi),
        "bare C": (build_extension(work, "bare", "cc", [HERE / "bare.c"]).add, plain),
    }
    names = {"a": a, "b": b, "out": out, "view": cffi.ffi.from_buffer, "floats": cffi.ffi.typeof("float[]")}
    names.update(tensor=require("tvm_ffi").from_dlpack(a))
    samplers = {}
    for name, (function, statement) in rivals.items():
        out[:] = 0
        samplers[name] = timed(statement, add=function, **names)
        if not np.array_equal(out, a + b):
            raise RuntimeError(f"{name} does not add")
    times = race(samplers, seconds=3)
    yield ratio("a call, against nanobind", times, "kernyard", "nanobind", at_most=0.33)
    yield ratio("a call of C++ with spans, against nanobind", times, "spans", "nanobind's spans", at_most=0.4)
    yield ratio("a call, against apache-tvm-ffi", times, "kernyard", "tvm-ffi", at_most=0.25)
    yield ratio("a call, against cffi", times, "kernyard", "cffi", at_most=0.3)
    yield ratio("a call that keeps the GIL, against bare C", times, "GIL kept", "bare C", at_most=2)
    yield ratio("a call that infers n", times, "by keyword", "kernyard")
    yield ratio("a call with one DLPack tensor", times, "DLPack", "kernyard")


def other_kinds(work: Path) -> Iterator[Figure]:
    """cffi gets its callback ready-made, in the quicker of its two ways."""
    ours, cffi = ky.load(HERE / "kinds.c"), with_cffi(work)

    def step(x: int) -> int:
        return x + 1

    cffi.ffi.def_extern()(step)
    names = {"p": {"x": 1.0, "y": 2.0}, "q": {"x": 3.0, "y": 4.0}, "step": step}
    names |= {"ready": cffi.lib.step, "wrapped": cffi.ffi.callback("int(int)", step)}
    for what, name, expected, arguments, ways in (
        ("two small structs as dicts", "dot", 11, "p, q", ["p, q"]),
        ("the same by pointer", "dot_at", 11, "p, q", ["[p], [q]"]),
        ("a Python callback", "repeat", 1, "step, 1", ["ready, 1", "wrapped, 1"]),
        ("100 callbacks in one call", "repeat", 100, "step, 100", ["ready, 100", "wrapped, 100"]),
    ):
        rivals = {"kernyard": (ours[name], arguments)} | {way: (getattr(cffi.lib, name), way) for way in ways}
        if any(eval(f"f({given})", {"f": f, **names}) != expected for f, given in rivals.values()):
            raise RuntimeError(f"{name} is wrong")
        times = race({key: timed(f"f({given})", f=f, **names) for key, (f, given) in rivals.items()})
        times["cffi"] = min(times[way] for way in ways)
        yield ratio(f"{what}, against cffi", times, "kernyard", "cffi", at_most=1)

    add = ky.load(HERE / "add.c", signatures=ADD).add
    for n, goal in ((16, 1), (4096, 1), (1 << 20, None)):  # at the last, both wait for memory alike
        a, b, out = np.arange(2 * n, dtype=np.float32)[::2], np.ones(n, np.float32), np.zeros(n, np.float32)
        names = {"add": add, "a": a, "b": b, "out": out, "n": n, "gather": np.ascontiguousarray}
        strided = timed("add(a, b, out, n)", **names)
        np.testing.assert_array_equal(out, a + b)
        times = race({"kernyard": strided, "by hand": timed("add(gather(a), b, out, n)", **names)})
        yield ratio(
            f"a strided array of {n:,} floats, against a copy by hand",
            times,
            "kernyard",
            "by hand",
            at_most=goal,
        )


def tvm_calls() -> Iterator[Figure]:
    """One compiled library under both runtimes. TVM's needs aligned arrays, so both get those."""
    path = tvm_module(".so", only=["add"])
    memory = np.zeros(80, np.float32)
    a, b, out = memory[-memory.ctypes.data % 64 // 4 :][:48].reshape(3, 16)
    rivals = {"kernyard": ky.load(path).add, "tvm-ffi": require("tvm_ffi").load_module(str(path))["add"]}
    samplers = {name: timed("add(a, b, out)", add=f, a=a, b=b, out=out) for name, f in rivals.items()}
    a, b, out = memory[-memory.ctypes.data % 64 // 4 + 1 :][:48].reshape(3, 16)
    times = race(
        {**samplers, "misaligned": timed("add(a, b, out)", add=rivals["kernyard"], a=a, b=b, out=out)}
    )
    yield ratio("a call of a TVM-compiled add", times, "kernyard", "tvm-ffi")
    yield ratio("the same, with three arrays to realign", times, "misaligned", "kernyard")


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def load_loops(**options: int) -> ky.Module:
    return ky.load(HERE / "loops.c", flags=["-fopenmp"], **options)


def memory() -> Iterator[Figure]:
    address_of = load_loops().address_of
    arrays = [np.zeros((512, 512), np.float32, order) for order in "CF"]
    copied = sum(array.nbytes for array in arrays if address_of(array) != array.ctypes.data)
    yield Figure("copied of two contiguous arrays", copied, "B", at_most=0)

    add, x = ky.load(HERE / "add.c", signatures=ADD).add, np.zeros(16, np.float32)
    before = resident_bytes()
    for _ in range(500_000):
        add(x, x, x, 16)
        add(a=x, b=x)  # allocates its result
    yield Figure("memory growth over a million calls", resident_bytes() - before, "B", at_most=1e6)


def busy_seconds_after(call: Callable[[], object]) -> float:
    """The CPU time that all other threads use once the call has returned."""
    call()
    start = time.process_time() - time.thread_time()
    time.sleep(0.05)
    return time.process_time() - time.thread_time() - start


def parallel_loops() -> Iterator[Figure]:
    loops = load_loops(threads=2)

    def alone(kernel: ky.Kernel) -> Sampler:
        def sample() -> float:
            time.sleep(0.03)  # until the rival's threads have stopped spinning
            kernel(LOOPS_PER_CALL)  # and its own are awake
            return kernel.measure(LOOPS_PER_CALL).seconds / LOOPS_PER_CALL

        return sample

    rivals = {"kernyard": loops.with_kernyard, "ky_parallel": loops.with_every_thread}
    rivals["libgomp"] = loops.with_libgomp
    times = race({name: alone(kernel) for name, kernel in rivals.items()}, rounds=21)
    yield ratio("an empty two-thread ky_parallel_for", times, "kernyard", "libgomp", at_most=1)
    yield ratio("an empty two-thread ky_parallel", times, "ky_parallel", "libgomp")
    time.sleep(0.1)
    idle = statistics.median(busy_seconds_after(lambda: loops.with_every_thread(1)) for _ in range(11))
    yield Figure("CPU time of a pool that falls idle", idle, "s", at_most=0.002)


def start_up(work: Path) -> Iterator[Figure]:
    load, packages = f"kernyard.load({str(HERE / 'add.c')!r}).add", as_installed(work)
    samplers = {name: in_new_process(packages, f"import {name}") for name in ("kernyard", "numpy")}
    samplers["first load"] = in_new_process(packages, load, "import kernyard")
    times = race(samplers, rounds=15)
    yield ratio("import kernyard, which imports NumPy", times, "kernyard", "numpy", at_most=1.3)
    yield Figure("loading a cached module, first in its process", times["first load"], "s", at_most=0.01)
    again = race({"load": timed(lambda: ky.load(HERE / "add.c").close())})["load"]
    yield Figure("loading a cached module again, and closing it", again, "s", at_most=0.01)
