"""The cost of isolation: a call, large arrays, a start and a recovery."""

from __future__ import annotations

import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import kernyard as ky
from benchmarks.harness import SOURCES, Figure, Sampler, race, ratio, require, timed
from benchmarks.host import ADD, HERE

FILES = [HERE / "add.c", b"void crash(void) { *(volatile int *)0 = 1; }"]
IDLE_SECONDS = 0.01


def run(work: Path) -> Iterator[Figure]:
    yield from small_calls()
    yield from on_one_core()
    yield from large_arrays()
    yield from starts()


def load(spec: str) -> ky.Module:
    return ky.load(FILES, spec, signatures=ADD, timeout=10)


def arrays(n: int) -> list[np.ndarray]:
    return [np.random.default_rng(seed).random(n, np.float32) for seed in range(3)]


def serve(connection: Connection) -> None:
    """The usual harness, at its cheapest: raw bytes and no pickling, and NumPy for the kernel."""
    with suppress(EOFError):
        while True:
            a, b = np.frombuffer(connection.recv_bytes(), np.float32).reshape(2, -1)
            connection.send_bytes(a + b)


def serve_pickled(connection: Connection) -> None:
    """The usual harness as it is usually written."""
    with suppress(EOFError):
        while True:
            a, b = connection.recv()
            connection.send(a + b)


@contextmanager
def pipe_worker(target: Callable[[Connection], None]) -> Iterator[Connection]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=target, args=(theirs,))
    process.start()
    theirs.close()
    with ours:
        yield ours
    process.join()


@contextmanager
def rivals() -> Iterator[dict[str, Callable[[], object]]]:
    a, b, out = arrays(16)
    with load("sandbox") as module, pipe_worker(serve_pickled) as pipe, pipe_worker(serve) as raw:
        add = module.add

        def through_pipe() -> None:
            pipe.send((a, b))
            out[:] = pipe.recv()

        def through_raw_pipe() -> None:
            raw.send_bytes(a.tobytes() + b.tobytes())
            out[:] = np.frombuffer(raw.recv_bytes(), np.float32)

        calls = {"sandbox": lambda: add(a, b, out, 16), "Pipe": through_pipe, "raw Pipe": through_raw_pipe}
        for call in calls.values():
            out[:] = 0
            call()
            np.testing.assert_array_equal(out, a + b)
        yield calls


def with_wasmtime() -> Callable[[], None]:
    wasmtime = require("wasmtime")
    store = wasmtime.Store()
    module = wasmtime.Module(store.engine, (SOURCES / "sandbox" / "add.wat").read_text())
    exports = wasmtime.Instance(store, module, []).exports(store)
    memory, add = np.frombuffer(exports["memory"].get_buffer_ptr(store), np.float32), exports["add"]
    a, b, out = arrays(16)

    def call() -> None:
        memory[:16], memory[16:32] = a, b
        add(store, 0, 64, 128, 16)
        out[:] = memory[32:48]

    call()
    np.testing.assert_array_equal(out, a + b)
    return call


def once(operation: Callable[[], object], after: float = 0.0) -> Sampler:
    def sample() -> float:
        time.sleep(after)
        start = time.perf_counter()
        operation()
        return time.perf_counter() - start

    return sample


def small_calls() -> Iterator[Figure]:
    with rivals() as calls:
        times = race(
            {name: timed(call) for name, call in {**calls, "wasmtime": with_wasmtime()}.items()}, seconds=2
        )
        idle = race({name: once(call, IDLE_SECONDS) for name, call in calls.items()}, rounds=40)
    yield ratio("16 floats: faster than a Pipe worker", times, "Pipe", "sandbox", at_least=25)
    yield ratio("... than one that pickles nothing", times, "raw Pipe", "sandbox")
    yield ratio("... than wasmtime-py", times, "wasmtime", "sandbox", at_least=15)
    yield ratio("... than a Pipe worker, after 10 ms idle", idle, "Pipe", "sandbox")
    yield ratio("... than one that pickles nothing, after 10 ms idle", idle, "raw Pipe", "sandbox")


def on_one_core() -> Iterator[Figure]:
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})  # the workers inherit it
    try:
        with rivals() as calls:
            times = race({name: timed(call) for name, call in calls.items()})
    finally:
        os.sched_setaffinity(0, cpus)
    yield ratio("... than a Pipe worker, all on one core", times, "Pipe", "sandbox", at_least=5)


def large_arrays() -> Iterator[Figure]:
    n = (16 << 20) // 4
    (a, b, out), copies = arrays(n), arrays(n)
    with load("host") as host, load("sandbox") as sandbox:
        resident = [sandbox.target.array(x) for x in (a, b, out)]

        def copies_and_host() -> None:
            copies[0][:], copies[1][:] = a, b
            host.add(*copies, n)
            out[:] = copies[2]

        calls = {
            "host": lambda: host.add(a, b, out, n),
            "resident": lambda: sandbox.add(*resident, n),
            "three copies + host": copies_and_host,
            "copied": lambda: sandbox.add(a, b, out, n),
        }
        times = race({name: timed(call) for name, call in calls.items()}, seconds=2)
    yield ratio("16 MiB Buffers: time over host's", times, "resident", "host", at_most=1.15)
    yield ratio("16 MiB arrays: time over the floor", times, "copied", "three copies + host", at_most=1.5)


def starts() -> Iterator[Figure]:
    a, b, out = arrays(16)

    def start_python() -> float:
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-c", "import numpy; print()"], stdout=subprocess.PIPE
        ) as worker:
            worker.stdout.readline()
            return time.perf_counter() - start

    def start_sandbox() -> float:
        start = time.perf_counter()
        with load("sandbox") as module:
            module.add(a, b, out, 16)
            return time.perf_counter() - start

    with load("sandbox") as module:

        def recover() -> None:
            with suppress(ky.KernelCrash):
                module.crash()
            module.add(a, b, out, 16)

        times = race({"Python": start_python, "start": start_sandbox, "recovery": once(recover)}, rounds=15)
    yield ratio("connect, load, call: faster than starting Python", times, "Python", "start", at_least=10)
    yield ratio("crash, restart, call: faster than starting Python", times, "Python", "recovery", at_least=10)
