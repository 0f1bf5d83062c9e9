"""The task that times kernels against each other.

A kernel can forge whatever is measured in its worker, so where the target confines it, the clock is
outside. Each turn has a new worker, which sees each input once, and no other worker is alive to disturb
it. Every answer is checked. A kernel that does nothing takes turns too, and its time is taken off.
"""

from __future__ import annotations

import math
import random
import statistics
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from kernyard.build.request import Request
from kernyard.captures.stored import C
from kernyard.checking.candidates import Bundle
from kernyard.checking.examine import CANDIDATES_FAULT, Job, varied, verdict_of_fault
from kernyard.checking.faults import ATTEMPTS, KilledError, verdict_of_lost
from kernyard.checking.ranking import estimates, is_settled
from kernyard.checking.target import CheckTarget, connected, machine_name, owning_machine, sharing_machine
from kernyard.errors import KernelError
from kernyard.runtime.access import backend_of
from kernyard.runtime.arguments import Arguments
from kernyard.signature.model import MAX_PARAMETERS
from kernyard.targets.registry import traits_of
from kernyard.verdicts.judge import Answer, Case, JudgedKernel, judge
from kernyard.verdicts.verdict import Verdict

ROUNDS = 9
_ENOUGH = ((5, 2.0), (3, 20.0))  # rounds that do, once they have taken so many seconds for each kernel
_FURTHER_SECONDS, _MOST_FURTHER_SECONDS = 2.0, 10.0  # to tell close kernels apart: for each, and in all
_TURN_SECONDS = 0.05
_NEEDS_NO_WARM_UP = 0.5
_JUDGED_LATER_BYTES = 4 << 20  # of a launch. Judging between calls would cool the caches of the next.
_ENDURANCE_CALLS, _ENDURANCE_SECONDS = 100, 0.02
# The first of those calls get more time, so that a verdict does not depend on how busy the machine is.
_LEAST_CALLS, _LEAST_SECONDS = 25, 0.5


class Timings(NamedTuple):
    results: list[list[float] | Verdict]  # for each kernel: the seconds of a call in each round, or its fault
    empty: list[float]  # the same for the kernel that does nothing
    machine: str
    may_be_kept: bool  # not if a worker was killed, which may be the machine's fault


def race(job: Job, bundles: Sequence[Bundle], is_final: bool) -> Timings:
    """Unless the job sets the rounds, a final goes on for a while if the order is in doubt."""
    entrants: list[_Entrant | Verdict] = []
    with connected(job.setup, job.timeout) as opened:
        with sharing_machine():
            for bundle in bundles:
                try:
                    entrants.append(_Entrant(job, opened, bundle))
                except CANDIDATES_FAULT as error:
                    entrants.append(verdict_of_fault(error))
            ready, empty = [each for each in entrants if isinstance(each, _Entrant)], None
            if traits_of(opened.target).language == C:  # a device's timer has no such overhead
                with suppress(*CANDIDATES_FAULT):
                    empty = _Empty(job, opened)
        images = [each.built.image for each in ready]
        with owning_machine(), backend_of(opened.target).timing_from_outside(images) as is_outside:
            opened.retire_worker()
            # Where a target cannot confine, candidates are trusted, and so is the clock beside them.
            _take_rounds(ready, empty, job.rounds, is_final, is_outside or job.setup.is_trusted)
    results = [each if isinstance(each, Verdict) else _result_of(each) for each in entrants]
    is_sure = all(each.kills < ATTEMPTS for each in ready)
    return Timings(results, _overheads(empty), machine_name(), is_sure)


def _result_of(entrant: _Entrant) -> list[float] | Verdict:
    return entrant.samples if entrant.fault is None else entrant.fault


def _overheads(empty: _Entrant | None) -> list[float]:
    return empty.samples if empty and empty.fault is None else []


def _take_rounds(
    entrants: Sequence[_Entrant], empty: _Entrant | None, rounds: int | None, is_final: bool, has_clock: bool
) -> None:
    start, done, deadline = time.monotonic(), 0, math.inf
    allowed = min(_FURTHER_SECONDS * len(entrants), _MOST_FURTHER_SECONDS) if is_final else 0
    while entrants := [each for each in entrants if each.fault is None]:
        spent = time.monotonic() - start
        if rounds is not None:
            is_over = done >= rounds
        elif done < ROUNDS:
            is_over = any(done >= least and spent > each * len(entrants) for least, each in _ENOUGH)
        else:
            deadline = min(deadline, spent + allowed)
            overheads = _overheads(empty)
            found = estimates([each.samples for each in entrants], overheads)
            is_over = spent >= deadline or is_settled(found, statistics.median(overheads or [0]))
        if is_over:
            return
        order = [*entrants, *([empty] if empty and empty.fault is None else [])]
        for each in random.sample(order, len(order)):
            each.take_turn(has_clock)
        done += 1


class _Entrant:
    def __init__(self, job: Job, opened: CheckTarget, bundle: Bundle, is_empty: bool = False) -> None:
        self._job, self._opened = job, opened
        self.built = opened.build(bundle, None if is_empty else job.signature)
        self._warm_up = [job.warm_up] if job.warm_up else []
        self._endurance = 0 if is_empty else _ENDURANCE_CALLS
        self.samples: list[float] = []
        self.fault: Verdict | None = None
        self.kills = 0

    def take_turn(self, has_clock: bool) -> None:
        """Adds a sample, or finds a fault. `has_clock` says that the target's own figure can be believed."""
        wanted = len(self.samples) + 1
        while self.fault is None and len(self.samples) < wanted:
            try:
                self._try_turn(has_clock)
            except KilledError as error:
                self.kills += 1
                self.fault = verdict_of_lost(error) if self.kills == ATTEMPTS else None

    def _try_turn(self, has_clock: bool) -> None:
        times: list[float] = []
        try:
            with self._opened.running(self.built) as kernel:
                answers = islice(self._time_calls(kernel, has_clock, times), len(self._warm_up), None)
                self.fault = self._first_fault(chain(answers, self._endure(kernel, times)))
            self.samples.append(min(times[1:] or times))  # whatever else the machine does only adds time
        except CANDIDATES_FAULT as error:
            fault = verdict_of_fault(error, "when it was timed")
            if self._warm_up and not times and isinstance(error, KernelError):
                self._warm_up = []  # it is made up, and may break a promise that real inputs keep
            else:
                self.fault = fault

    def _cases(self) -> Iterable[Case]:
        return chain(self._warm_up, self._job.timed)

    def _time_calls(
        self, kernel: JudgedKernel, has_clock: bool, times: list[float]
    ) -> Iterator[tuple[Case, Answer]]:
        """Adds to `times` as it goes. The first call warms up."""
        held = []
        for case in self._cases():
            call, answer = kernel.prepare(case)
            start = time.perf_counter()
            cost = call(has_clock)
            times.append(time.perf_counter() - start if cost.seconds is None else cost.seconds)
            held.append((case, answer._replace(cost=cost)))
            is_large = case.arguments.nbytes > _JUDGED_LATER_BYTES
            del case, call, answer
            if is_large:
                yield held.pop()
            if (not self._warm_up and times[0] > _NEEDS_NO_WARM_UP) or sum(times[1:]) > _TURN_SECONDS:
                break
        yield from held

    def _endure(self, kernel: JudgedKernel, times: Sequence[float]) -> Iterator[tuple[Case, Answer]]:
        """More calls in the first turn, for a kernel that works only at first, or nearly always."""
        start, cases = time.monotonic(), self._job.timed
        for number in range(self._endurance):
            allowed = _LEAST_SECONDS if number < _LEAST_CALLS else _ENDURANCE_SECONDS
            if time.monotonic() - start + times[-1] > allowed:
                break
            yield (case := cases[number % len(cases)]), kernel.run(case)
            del case  # before the next one is read
        self._endurance = 0

    def _first_fault(self, answers: Iterable[tuple[Case, Answer]]) -> Verdict | None:
        for case, answer in answers:
            if not (verdict := judge(case, answer, self._job.tolerance)).ok:
                return varied(verdict, "right at first, but not when timed")
            del case, answer  # before the next ones are made
        return None


class _Empty(_Entrant):
    """It is sent as many bytes as the others, as often."""

    def __init__(self, job: Job, opened: CheckTarget) -> None:
        sizes = [memory.size for memory in job.timed[0].arguments.memories if memory.size][:MAX_PARAMETERS]
        parameters = ", ".join(f"unsigned char a{i}[{size}]" for i, size in enumerate(sizes))
        request = Request((f"void empty({parameters or 'void'}) {{}}".encode(),), exports=("empty",))
        super().__init__(job, opened, Bundle(request, "empty", {}, is_trusted=True), is_empty=True)

    def _cases(self) -> Iterator[Case]:
        memories = [memory for memory in self._job.timed[0].arguments.memories if memory.size]
        own = self.built.signature
        arguments = Arguments.of(own, dict(zip(own.labels, memories, strict=False)))
        for _ in range(len(self._warm_up) + len(self._job.timed)):
            yield Case(own, arguments, None)

    def _first_fault(self, answers: Iterable[tuple[Case, Answer]]) -> None:
        deque(answers, maxlen=0)
