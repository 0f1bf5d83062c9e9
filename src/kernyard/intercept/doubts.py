"""Judges the launches that --verify could not settle inside the program; see native/intercept/doubts.h."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernyard.captures import store
from kernyard.captures.originals import Originals
from kernyard.captures.stored import StoredLaunch
from kernyard.captures.values import decode_dtype
from kernyard.errors import Error, KernelError
from kernyard.intercept.model import RunSummary, WrongLaunch
from kernyard.verdicts.comparison import (
    DEFAULT_TOLERANCE,
    Difference,
    Slack,
    compare_arrays,
    is_float,
    same_elements,
)
from kernyard.verdicts.judge import Case, verdict_of_findings
from kernyard.verdicts.numbers import arrays_of
from kernyard.verdicts.poison import poison
from kernyard.verdicts.second_look import ANOTHER_ANSWER, SETUP_HINT, why_fixed, with_slack
from kernyard.verdicts.verdict import Verdict

_OUTPUTS = "doubts"


class _Output(NamedTuple):
    """One in which the two kernels differed, as they left it in the program."""

    name: str
    expected: NDArray[Any]
    actual: NDArray[Any]
    before: NDArray[Any] | None = None

    def compare(self, slack: Slack | None = None) -> Difference:
        return compare_arrays(self.name, self.expected, self.actual, before=self.before, slack=slack)


class Doubts:
    def __init__(self, directory: str, originals: Originals) -> None:
        """The directory is made. It will hold the program's data, so it is this user's alone."""
        self.directory, self._originals = directory, originals
        for name in ("", store.LAUNCHES, store.FILES, _OUTPUTS):
            os.mkdir(os.path.join(directory, name), 0o700)
        self._judged = Counter[object]()  # these two by kernel, runtime and library
        self._wrong = Counter[object]()
        self._fixed: dict[str, tuple[int, str]] = {}  # by kernel: how many, and why the first
        self._first_wrong: WrongLaunch | None = None

    def is_wrong(self, kernel: str, runtime: str, library: str | None) -> bool:
        return bool(self._wrong[kernel, runtime, library])

    def judge_all(self) -> None:
        """Those that are waiting, in order. One that cannot be read stays unverified."""
        names = [x for x in os.listdir(os.path.join(self.directory, _OUTPUTS)) if not x.endswith(".partial")]
        for number, process in sorted(tuple(map(int, name.split("-"))) for name in names):
            name = f"{number:06}-{process}.unfinished.safetensors"
            inputs = os.path.join(self.directory, store.LAUNCHES, name)
            outputs = os.path.join(self.directory, _OUTPUTS, f"{number}-{process}")
            with suppress(Error, MemoryError):
                self._judge(StoredLaunch(inputs), list(_read_outputs(outputs)))
            for path in (inputs, outputs):
                os.unlink(path)

    def _judge(self, launch: StoredLaunch, outputs: list[_Output]) -> None:
        note = ""
        try:
            case = launch.case()
            poison(case.signature, case.arguments, launch.id)  # or a zero in KY_OUT would seem to be left
            before = arrays_of(case.before.outputs)
            outputs = [x._replace(before=_like(before.get(x.name), x.expected)) for x in outputs]
            case = with_slack(case, self._originals.runner(launch), DEFAULT_TOLERANCE)
            differences = list(_measured(case, outputs))
        except Error as error:
            differences = [x.compare() for x in outputs]
            if any(is_float(x.expected) for x in outputs):
                count, why = self._fixed.get(launch.kernel, (0, note := why_fixed(error)))
                self._fixed[launch.kernel] = count + 1, why
        unwritten = [each.name for each in differences if each.is_left]
        self._count(launch, verdict_of_findings(differences, (), unwritten), note)

    def _count(self, launch: StoredLaunch, verdict: Verdict, note: str) -> None:
        self._judged[launch.kernel, launch.kind, launch.library] += 1
        self._wrong[launch.kernel, launch.kind, launch.library] += not verdict.ok
        if not verdict.ok and not self._first_wrong:
            verdict = replace(verdict, message=f"{verdict.message}; {note}") if note else verdict
            self._first_wrong = WrongLaunch(launch.kernel, launch.id, launch.process, verdict, launch.library)

    def add_to(self, summary: RunSummary) -> None:
        for tally in summary.kernels:
            tally.verified += self._judged[tally.name, tally.runtime, tally.library]
            tally.differing += self._wrong[tally.name, tally.runtime, tally.library]
        for kernel, (count, why) in self._fixed.items():
            hint = f"; {SETUP_HINT}" * (ANOTHER_ANSWER in why)
            summary.notices.append(f"for {count:,} of the launches of {kernel} {why}{hint}")
        ours, theirs = self._first_wrong, summary.first_wrong
        if ours and not (theirs and theirs.id < ours.id):
            summary.first_wrong = ours


def _read_outputs(path: str) -> Iterator[_Output]:
    with store.reading(path), open(path, "rb") as file:
        while line := file.readline():
            form = json.loads(line)
            dtype, count = decode_dtype(form["dtype"]), form["count"]
            both = np.frombuffer(file.read(2 * count * dtype.itemsize), dtype).reshape(2, count)
            yield _Output(form["name"], *(each.reshape(form["shape"], order=form["order"]) for each in both))


def _like(array: NDArray[Any] | None, other: NDArray[Any]) -> NDArray[Any] | None:
    is_alike = array is not None and (array.dtype, array.size) == (other.dtype, other.size)
    return array.reshape(other.shape) if array is not None and is_alike else None


def _measured(case: Case, outputs: list[_Output]) -> Iterator[Difference]:
    """The case expects what the original gives on its own, which must be what it gave in the program."""
    own = arrays_of(case.expected or {})
    for output in outputs:
        name, expected, actual, _ = output
        if (alone := _like(own.get(name), expected)) is None:
            raise KernelError(f"its output {name} is not a plain array")
        slack = (case.slack or {}).get(name)
        mask = compare_arrays(name, expected, alone, slack=slack).mask
        # Where the two kernels agree, it may leave what the program's array held.
        if mask is not None and mask[~same_elements(expected, actual)].any():
            raise KernelError(ANOTHER_ANSWER)
        yield output.compare(slack)
