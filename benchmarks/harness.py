"""Times rivals against each other, and states each result beside its goal.

A machine's speed drifts, so rivals take turns within one run and only their medians are compared:

    def run(work):
        times = race({"kernyard": timed(ours), "rival": timed(theirs)})
        yield ratio("an empty call", times, "kernyard", "rival", at_most=0.5)
"""

from __future__ import annotations

import compileall
import importlib
import os
import shutil
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import kernyard

ROOT = Path(__file__).resolve().parents[1]
SOURCES = ROOT / "benchmarks" / "sources"

# Takes one sample, and returns the seconds that one operation took. Any such function can race.
Sampler = Callable[[], float]

_BATCH_SECONDS = 0.002  # long beside the clock's cost, short beside a time slice
_PREFIXES = {
    "s": [(1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "B": [(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1, "B")],
}

# The fixtures that build real inputs serve tests and benchmarks alike, as the package `support`.
sys.path.append(str(ROOT / "tests"))


class UnavailableError(Exception):
    """Something that an area needs is not installed. The message says what."""


@dataclass(frozen=True)
class Figure:
    """One row of the table. `value` is what the goal is about."""

    what: str
    value: float
    unit: str  # "s" and "B" are shown with a prefix; "x" is a ratio
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""

    @property
    def holds(self) -> bool | None:
        """None if it has no goal."""
        if self.at_most is None and self.at_least is None:
            return None
        is_too_high = self.at_most is not None and self.value > self.at_most
        is_too_low = self.at_least is not None and self.value < self.at_least
        return not (is_too_high or is_too_low)

    @property
    def goal(self) -> str:
        bounds = {"≥": self.at_least, "≤": self.at_most}
        return ", ".join(f"{sign} {show(at, self.unit)}" for sign, at in bounds.items() if at is not None)


def show(value: float, unit: str) -> str:
    scales = _PREFIXES.get(unit, [(1, unit)])
    scale, name = next((pair for pair in scales if abs(value) >= pair[0]), scales[-1])
    scaled = value / scale
    digits = f"{scaled:,.0f}" if abs(scaled) >= 100 else f"{scaled:.3g}"
    return digits + name if unit == "x" else f"{digits} {name}".rstrip()


def timed(operation: Callable[[], object] | str, /, *, per: int = 1, **names: object) -> Sampler:
    """Samples a function, or a statement over `names`, in batches of about 2 ms.

    A statement spares the Python call around the operation, which matters below a microsecond.
    `per` is how many operations one run of it stands for.
    """
    timer = timeit.Timer(operation, globals=names)
    timer.timeit(1)  # a first call may build, connect or fill caches
    count = 1
    while min(timer.repeat(4, count)) < _BATCH_SECONDS:
        count *= 2
    return lambda: timer.timeit(count) / (count * per)


def race(rivals: Mapping[str, Sampler], *, seconds: float = 1.0, rounds: int = 5) -> dict[str, float]:
    """Each rival's median, from taking turns for at least `seconds` and at least `rounds` rounds."""
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    order = list(rivals)
    end = time.perf_counter() + seconds
    while len(samples[order[0]]) < rounds or time.perf_counter() < end:
        for name in order:
            samples[name].append(rivals[name]())
        order.append(order.pop(0))  # nobody always goes first
    return {name: statistics.median(values) for name, values in samples.items()}


def ratio(
    what: str,
    medians: Mapping[str, float],
    ours: str,
    rival: str,
    *,
    at_most: float | None = None,
    at_least: float | None = None,
    unit: str = "s",
) -> Figure:
    """`medians[ours] / medians[rival]`. `unit` is that of the medians."""
    detail = " / ".join(f"{name} {show(medians[name], unit)}" for name in (ours, rival))
    return Figure(what, medians[ours] / medians[rival], "x", at_most, at_least, detail)


def require(module: str) -> ModuleType:
    """Imports a rival."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnavailableError(f"needs {module}; install it with: pip install -e '.[bench]'") from error


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text(encoding="latin-1").splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else os.uname().machine
    return f"{processor}, {len(os.sched_getaffinity(0))} CPUs, Python {sys.version.split()[0]}"


def as_installed(work: Path) -> Path:
    """A folder with a compiled copy of the package. A checkout looks at all its files in each process."""
    copy = shutil.copytree(Path(kernyard.__file__).parent, work / "site-packages" / "kernyard")
    compileall.compile_dir(copy, quiet=1)
    return copy.parent


def in_new_process(packages: Path, statement: str, setup: str = "pass", **variables: str) -> Sampler:
    """It has been run once."""
    program = f"import time; {setup}; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    command = [sys.executable, "-c", program]
    environment = {**os.environ, "PYTHONPATH": str(packages), **variables}
    subprocess.check_output(command, env=environment)
    return lambda: float(subprocess.check_output(command, env=environment))
