"""The options of `check` and `tune`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, field, fields
from typing import Any

from kernyard.build.request import BUILD_OPTIONS, PathLike, make_request
from kernyard.captures.matcher import Launches
from kernyard.checking.functions import Comparer, InputsFunction
from kernyard.checking.inputs import value_lists
from kernyard.checking.ranges import read_ranges
from kernyard.checking.references import find_reference
from kernyard.errors import ArgumentError
from kernyard.runtime.kernel import checked_timeout
from kernyard.runtime.target import Target
from kernyard.verdicts.comparison import Tolerance


@dataclass
class CheckOptions:
    """The keywords that `check` describes. Making one checks them, and finds what they name."""

    load_options: Mapping[str, Any]
    connect_options: Mapping[str, Any]

    against: Any = None
    kernel: str | None = None
    launches: Launches = None
    within: str | Sequence[str] = ()
    setup: str | Iterable[str] = ()

    arguments: Mapping[str, Any] = field(default_factory=dict)
    sweep: Mapping[str, Iterable[Any]] = field(default_factory=dict)
    ranges: Mapping[str, Any] = field(default_factory=dict)
    inputs: Any = None
    seed: int | None = None

    rtol: float | Mapping[str, float] | None = None
    atol: float | Mapping[str, float] | None = None
    compare: Any = None
    sanitize: bool = False
    rank: bool = True
    rounds: int | None = None
    flops: int | str | None = None

    target: str | Target | None = None
    timeout: float | None = None
    build_timeout: float | None = None
    trusted: bool = False
    executor: Executor | None = None
    ray: str | bool = False
    jobs: int | None = None

    failures: PathLike | None = None
    results: PathLike | None = None
    report: PathLike | None = None
    # Gets a stage's name, how much of it is done, and how much there is.
    progress: Callable[[str, int, int], None] = lambda *_: None

    def __post_init__(self) -> None:
        make_request([], **self.load_options)  # a mistake there is the caller's, not each candidate's
        if "imports" in self.connect_options:
            raise ArgumentError("candidates cannot have imports=; put what they need in a file of each")
        if not isinstance(self.arguments, Mapping):
            raise ArgumentError("arguments must be a dict by parameter, such as {'n': 1000}")
        if self.executor is not None and self.ray:
            raise ArgumentError("give either an executor or ray, not both")
        self.seed = _count("seed", self.seed, 0)
        self.jobs, self.rounds = _count("jobs", self.jobs, 1), _count("rounds", self.rounds, 1)
        self.timeout, self.build_timeout = checked_timeout(self.timeout), checked_timeout(self.build_timeout)
        self.sweep, self.ranges = value_lists(self.sweep, "sweep"), read_ranges(self.ranges)

        libraries = [self.within] if isinstance(self.within, str) else self.within
        self.reference = find_reference(
            self.against, self.kernel, self.launches, libraries, self.load_options
        )
        self.drawing = None if self.inputs is None else InputsFunction.find(self.inputs, "inputs")
        self.comparer = None if self.compare is None else Comparer.find(self.compare, "compare")
        if self.comparer and (self.rtol, self.atol) != (None, None):
            raise ArgumentError("compare decides alone, so give no rtol or atol with it")
        has_no_name = "<" in getattr(self.compare, "__qualname__", "")  # a lambda, or a local function
        if has_no_name and isinstance(self.executor, ProcessPoolExecutor):
            raise ArgumentError("compare cannot be sent to the executor's processes; name it as FILE.py:NAME")
        self.tolerance = Tolerance(self.rtol, self.atol, self.comparer)


def read_options(keywords: Mapping[str, Any]) -> CheckOptions:
    """None stands for the default. What is neither a check's own nor of `Target.load` is for `connect`."""
    given = {name: value for name, value in keywords.items() if value is not None}
    own = {each.name: given.pop(each.name) for each in fields(CheckOptions) if each.name in given}
    for_load = {name: given.pop(name) for name in BUILD_OPTIONS if name in given}
    return CheckOptions(for_load, given, **own)


def _count(name: str, value: Any, least: int) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ArgumentError(f"{name} is {value!r}, but must be an integer, {least} or more")
    return int(value)
