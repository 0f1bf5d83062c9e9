"""Runs captured launches again. Each kind of launch has a Replayer; all else is shared."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, Self

from kernyard.build.request import LOAD_OPTIONS, Files
from kernyard.captures.matcher import names_of
from kernyard.captures.reader import Launch
from kernyard.errors import ArgumentError, CaptureError
from kernyard.runtime.backend import Cost
from kernyard.runtime.target import Target
from kernyard.verdicts.comparison import Difference, Tolerance, compare_values
from kernyard.verdicts.verdict import Reason, Verdict, verdict_of_comparisons

# The module of each kind of launch. It has `open_replayer(settings: ReplaySettings) -> Replayer`.
_KINDS = {
    "c": "kernyard.captures.replay_c",
    "opencl": "kernyard.captures.replay_opencl",
    "tvm": "kernyard.captures.replay_c",
}


@dataclass(frozen=True)
class Replacement:
    """What `--with FILE[:NAME]` says."""

    files: tuple[Any, ...]
    name: str | None
    options: Mapping[str, Any]  # for Target.load


def make_replacement(files: Files, options: Mapping[str, Any]) -> Replacement:
    name = None
    listed: list[Any] = [files] if isinstance(files, str | bytes | os.PathLike) else list(files)
    for index, file in enumerate(listed):
        if isinstance(file, bytes) or os.path.exists(file):
            continue
        if match := re.fullmatch(r"(.+):([\w$]+)", os.fspath(file), re.DOTALL):
            listed[index], name = match.groups()
    return Replacement(tuple(listed), name, options)


@dataclass(frozen=True)
class ReplaySettings:
    target: str | Target | None  # None for the kind's default, which survives a crash
    replacement: Replacement | None
    tolerance: Tolerance
    connect_options: Mapping[str, Any]


def make_settings(
    target: str | Target | None,
    replacement: Files | None,
    rtol: float | None,
    atol: float | None,
    options: Mapping[str, Any],
) -> ReplaySettings:
    """`options` are those of both `connect` and `Target.load`."""
    for_load = {name: value for name, value in options.items() if name in LOAD_OPTIONS}
    for_connect = {name: value for name, value in options.items() if name not in for_load}
    if for_load and replacement is None:
        raise ArgumentError(f"{', '.join(for_load)} would be for a replacement, but none is given")
    made = None if replacement is None else make_replacement(replacement, for_load)
    return ReplaySettings(target, made, Tolerance(rtol, atol), for_connect)


class UnrelatedLaunchError(ArgumentError):
    """The replacement or the target is not meant for this launch, but may be for others of its capture."""


@contextmanager
def fitting(launch: Launch, replacement: Replacement | None, offered: Iterable[str]) -> Iterator[None]:
    """A replacement that has the launch's name must fit it. Any other may be meant for another kernel."""
    try:
        yield
    except ArgumentError as error:
        if replacement is None or set(names_of(launch.kernel)) & set(offered):
            raise
        raise UnrelatedLaunchError(str(error)) from None


class Replayer(Protocol):
    """Keeps a target open, and the modules on it loaded, for the launches of one kind."""

    def replay(self, launch: Launch) -> Verdict:
        """Gets only complete launches. What the kernel or its build does wrong is a Verdict.

        Raises ArgumentError for a replacement that does not fit, and CaptureError and TargetError.
        """

    def close(self) -> None: ...


class Replay:
    """Replays any number of launches with one set of options."""

    def __init__(self, settings: ReplaySettings) -> None:
        self._settings = settings
        self._replayers: dict[str, Replayer] = {}
        self._opened = ExitStack()

    def run(self, launch: Launch) -> Verdict:
        if launch.incomplete:
            reasons = "; ".join(launch.incomplete[:5])
            raise CaptureError(f"{launch._label} is incomplete, so it cannot be replayed: {reasons}")
        if launch.kind not in _KINDS:
            raise CaptureError(
                f"{launch._label} is of the kind {launch.kind!r}; upgrade kernyard to replay it"
            )
        module = _KINDS[launch.kind]
        if module not in self._replayers:
            self._replayers[module] = import_module(module).open_replayer(self._settings)
            self._opened.callback(self._replayers[module].close)
        return self._replayers[module].replay(launch)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._opened.close()


def judge(
    launch: Launch, after: Mapping[str, Any], cost: Cost, tolerance: Tolerance, has_result: bool = False
) -> Verdict:
    """`after` has the replayed launch's arguments, by the names of the captured one's."""
    if launch.error:
        message = f"it returned, but there are no outputs to compare; when captured, {launch.error}"
        return Verdict(Reason.CORRECT, message, cost=cost)
    comparisons: list[Difference] = []
    if has_result:
        comparisons += compare_values("result", launch.result, cost.result, tolerance)
    for name, expected in launch.outputs.items():
        comparisons += compare_values(name, expected, after.get(name), tolerance, launch.inputs.get(name))
    verdict = verdict_of_comparisons(comparisons, cost)
    if verdict.ok and (changed := _changed_inputs(launch, after)):
        return Verdict(Reason.CHANGED_INPUT, str(changed[0]), (*comparisons, *changed), cost)
    return verdict


def _changed_inputs(launch: Launch, after: Mapping[str, Any]) -> Sequence[Difference]:
    shared = {name for group in launch.overlaps for name in group}
    return [
        difference
        for name, before in launch.inputs.items()
        if name not in launch.outputs and name in after
        for difference in compare_values(name, before, after[name], Tolerance(0, 0))
        if difference.count and difference.name not in shared
    ]
