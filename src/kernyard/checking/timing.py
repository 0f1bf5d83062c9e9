"""The task that times kernels against each other.

A kernel can forge whatever is measured in its worker. So the clock is this process's: it starts
before the input is sent and stops once the outputs are back, and those are checked. The same call of
a kernel that does nothing is timed too, to be taken off. Each turn has a new worker, which has seen
none of the inputs, and no other worker is alive to disturb it.
"""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from kernyard.build.image import Image
from kernyard.build.request import Request
from kernyard.checking.candidates import Parcel
from kernyard.checking.cases import Case, leaves
from kernyard.checking.examine import CANDIDATES_FAULT, Answer, Job, judge, varied, verdict_of_fault
from kernyard.checking.station import Station, machine_name, owning_machine, sharing_machine, watched
from kernyard.errors import KernelError
from kernyard.signature.model import MAX_PARAMETERS, Signature
from kernyard.verdicts.verdict import Reason, Verdict

ROUNDS = 9
_ENOUGH = ((5, 2.0), (3, 20.0))  # rounds that do, once they have taken so many seconds for each kernel
_TURN_SECONDS = 0.05
_NEEDS_NO_WARM_UP = 0.5
_ENDURANCE_CALLS, _ENDURANCE_SECONDS = 100, 0.02
# The first of those calls get more time, so that a verdict does not depend on how busy the machine is.
_LEAST_CALLS, _LEAST_SECONDS = 25, 0.5


class Race(NamedTuple):
    results: list[list[float] | Verdict]  # for each kernel: the seconds of a call in each round, or its fault
    empty: list[float]  # the same for the kernel that does nothing
    machine: str


class _RejectedError(Exception):
    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict


def race(job: Job, parcels: Sequence[Parcel]) -> Race:
    results: list[list[float] | Verdict] = [[] for _ in range(len(parcels) + 1)]
    turns: dict[int, Callable[[], float]] = {}
    with Station(job.setup, job.timeout) as station:
        with sharing_machine():
            for number, parcel in enumerate(parcels):
                try:
                    turns[number] = _Runner(job, station, parcel).take_turn
                except CANDIDATES_FAULT as error:
                    results[number] = verdict_of_fault(error)
            with suppress(*CANDIDATES_FAULT):  # a target for another language than C
                turns[len(parcels)] = partial(_empty_turn, job, station, *_build_empty(job, station))
        with owning_machine():
            start = time.monotonic()
            for done in range(1, ROUNDS + 1):
                for number in random.sample(list(turns), len(turns)):
                    try:
                        results[number].append(turns[number]())  # type: ignore[union-attr]
                    except _RejectedError as rejected:
                        results[number] = rejected.verdict
                        del turns[number]
                each = (time.monotonic() - start) / len(parcels)
                if any(done >= rounds and each > seconds for rounds, seconds in _ENOUGH):
                    break
    empty = results.pop()
    return Race(results, empty if isinstance(empty, list) else [], machine_name())


def _time_calls(
    call: Callable[..., Any], inputs: Sequence[list[Any]], is_first_valid: bool
) -> tuple[float, list[Any]]:
    """The seconds of a call, and the result of each that was made. The first one warms up."""
    times, results = [], []
    for values in inputs:
        start = time.perf_counter()
        results.append(call(*values))
        times.append(time.perf_counter() - start)
        is_slow = is_first_valid and times[0] > _NEEDS_NO_WARM_UP
        if is_slow or sum(times[1:]) > _TURN_SECONDS:
            break
    return statistics.median(times[1:] or times), results


class _Runner:
    def __init__(self, job: Job, station: Station, parcel: Parcel) -> None:
        self._job, self._station = job, station
        self._image, own = station.build(parcel, job.signature)
        self._signature = watched(own, job.signature, job.timed[0].input.original())
        self._warm_up = job.warm_up
        self._has_endured = False

    def take_turn(self) -> float:
        try:
            try:
                return self._run()
            except KernelError:
                if self._warm_up is None:
                    raise
            self._warm_up = None  # it is made up, and may break a promise that real inputs keep
            return self._run()
        except CANDIDATES_FAULT as error:
            raise _RejectedError(verdict_of_fault(error, "when it was timed")) from None

    def _run(self) -> float:
        cases = self._job.timed
        copies = [case.input.copy() for case in cases]
        warm_up = [self._warm_up.copy()] if self._warm_up else []
        with self._station.running(self._image, self._signature) as kernel:
            seconds, results = _time_calls(kernel, [list(x.values()) for x in warm_up + copies], not warm_up)
            for case, arguments, result in zip(cases, copies, results[len(warm_up) :], strict=False):
                self._check(case, Answer(arguments, result))
            if not self._has_endured:  # for one that works only at first, or nearly always
                start = time.monotonic()
                for number, case in enumerate(islice(cycle(cases), _ENDURANCE_CALLS)):
                    allowed = _LEAST_SECONDS if number < _LEAST_CALLS else _ENDURANCE_SECONDS
                    if time.monotonic() - start + seconds > allowed:
                        break
                    arguments = case.input.copy()
                    self._check(case, Answer(arguments, kernel(*arguments.values())))
                self._has_endured = True
        return seconds

    def _check(self, case: Case, answer: Answer) -> None:
        if not (verdict := judge(self._job, case, answer)).ok:
            is_input = verdict.reason is Reason.CHANGED_INPUT
            raise _RejectedError(
                verdict if is_input else varied(verdict, "right at first, but not when timed")
            )


def _arrays(arguments: dict[str, Any]) -> list[Any]:
    """As bytes."""
    arrays = [leaf for leaf in leaves(arguments).values() if isinstance(leaf, np.ndarray) and leaf.size]
    return [array.reshape(-1, order="A").view(np.uint8) for array in arrays[:MAX_PARAMETERS]]


def _build_empty(job: Job, station: Station) -> tuple[Image, Signature]:
    arrays = _arrays(job.timed[0].input.original())
    parameters = ", ".join(f"unsigned char a{i}[{array.size}]" for i, array in enumerate(arrays))
    source = f"void empty({parameters or 'void'}) {{}}".encode()
    return station.build(Parcel(Request((source,), exports=("empty",)), "empty", {}, is_trusted=True))


def _empty_turn(job: Job, station: Station, image: Image, signature: Signature) -> float:
    inputs = [job.warm_up] * bool(job.warm_up) + [case.input for case in job.timed]
    try:
        with station.running(image, signature) as kernel:
            return _time_calls(kernel, [_arrays(each.copy()) for each in inputs if each], False)[0]
    except CANDIDATES_FAULT as error:
        raise _RejectedError(verdict_of_fault(error)) from None
