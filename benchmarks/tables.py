"""Reading a CSV file as an argument, against np.loadtxt."""

from __future__ import annotations

import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Figure, race, ratio, timed
from kernyard.checking.tables import read_table


def run(work: Path) -> Iterator[Figure]:
    generator = np.random.default_rng(0)
    tables = {
        "a column of short floats": (generator.random((1_000_000, 1)).astype(np.float32), "%.3f"),
        "ten columns of long floats": (generator.random((50_000, 10)), "%.17g"),
        "ten columns of integers": (generator.integers(1, 1000, (200_000, 10), np.int32), "%d"),
    }
    for name, (values, style) in tables.items():
        np.savetxt(path := work / "table.csv", values, style, ",")
        ours = partial(read_table, str(path), values.dtype)
        theirs = partial(np.loadtxt, path, values.dtype, delimiter=",", ndmin=2)
        np.testing.assert_array_equal(ours(), theirs())
        times = race({"kernyard": timed(ours), "loadtxt": timed(theirs)})
        yield ratio(f"{name}, against np.loadtxt", times, "kernyard", "loadtxt", at_most=2)
        tracemalloc.start()
        ours()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield Figure("its peak of memory, over the file's size", peak / path.stat().st_size, "x", at_most=10)
