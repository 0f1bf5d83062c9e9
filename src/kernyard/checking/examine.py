"""The tasks that build and run one kernel on the inputs of a check. Any executor can run them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from kernyard.build.confine import require_confinement
from kernyard.checking.candidates import Bundle, reference_files
from kernyard.checking.faults import raise_if_machines
from kernyard.checking.functions import ComparerError
from kernyard.checking.shelf import Shelf
from kernyard.checking.target import Setup, task_target
from kernyard.errors import ArgumentError, BuildError, Error, KernelError, LoadError
from kernyard.runtime.arguments import SURROUNDINGS
from kernyard.runtime.backend import Capabilities, Cost
from kernyard.signature.model import Signature
from kernyard.verdicts.comparison import Difference, Tolerance
from kernyard.verdicts.judge import (
    POISON_HINT,
    Answer,
    Case,
    JudgedKernel,
    differences,
    judge,
    outputs_of,
)
from kernyard.verdicts.verdict import Reason, Verdict, verdict_of_error

CANDIDATES_FAULT = (BuildError, LoadError, KernelError, ArgumentError)
MISDEEDS = (Reason.CHANGED_INPUT, Reason.WROTE_OUT_OF_BOUNDS)  # whatever its answers are

_MESSAGE_CHARACTERS = 2000
_REMEMBERED_BYTES = 1 << 20  # of an input whose answer is kept until the next


class CheckWarning(UserWarning):
    """A check that is weaker than it may seem."""


@dataclass(frozen=True)
class Job:
    """All that the tasks of one run share."""

    setup: Setup
    signature: Signature
    cases: Shelf  # the smallest size first
    timed: Shelf  # some of those: of one size, and each with other data
    warm_up: Case | None  # for where there is only one of those
    tolerance: Tolerance
    timeout: float
    notes: tuple[str, ...]  # on what every verdict rests
    rounds: int | None  # of a timing


def describe(setup: Setup, bundle: Bundle | None) -> tuple[Signature | None, Capabilities, tuple[str, ...]]:
    """The bundle's signature, what the target can do, and the headers with the kernel."""
    with task_target(setup) as opened:
        if not setup.is_trusted:
            require_confinement()
        capabilities = opened.target.capabilities
        if bundle is None:
            return None, capabilities, ()
        image, signature, _ = opened.build(bundle)
        return signature, capabilities, reference_files(bundle, image, signature.name)


def entries_of(setup: Setup, bundle: Bundle) -> tuple[str, ...]:
    """Those of the setup's that the reference has."""
    with task_target(setup) as opened, suppress(BuildError, LoadError):
        return tuple(opened.build(bundle).image.interface.setup)
    return setup.entries  # nothing is known


def examine(job: Job, bundle: Bundle) -> Verdict:
    """Raises TargetError for what is no fault of the candidate's."""
    with task_target(job.setup, job.timeout) as opened:
        try:
            with opened.running(built := opened.build(bundle, job.signature)) as kernel:
                generation = opened.target.generation
                verdict = _Examination(job, kernel).verdict()
        except CANDIDATES_FAULT as error:
            return verdict_of_fault(error)
        if verdict.ok and opened.target.generation != generation:
            name = built.signature.name
            return Verdict(Reason.CRASHED, f"{name}: crashed or hung when it was unloaded, as in ky_fini")
        return verdict


def verdict_of_fault(error: Error, label: str = "") -> Verdict:
    """Raises TargetError if the fault is the machine's."""
    raise_if_machines(error)
    if isinstance(error, ComparerError):
        raise error
    verdict = verdict_of_error(error)
    message = verdict.message
    if len(message) > _MESSAGE_CHARACTERS:
        message = f"{message[: _MESSAGE_CHARACTERS - 400]}\n...\n{message[-400:]}"
    reason = Reason.DOES_NOT_BUILD if isinstance(error, ArgumentError) else verdict.reason
    return Verdict(reason, f"{label}: {message}" if label else message)


class _Examination:
    """Of one kernel on all inputs, the smallest first."""

    def __init__(self, job: Job, kernel: JudgedKernel) -> None:
        self._job, self._kernel = job, kernel
        self._is_counted = kernel.module.target.capabilities.counts_instructions
        self._worst: dict[str, Difference] = {}
        self._costs: list[Cost] = []
        self._earlier: tuple[Case, Answer] | None = None  # the input before

    def verdict(self) -> Verdict:
        """After a wrong answer it goes on, to see which sizes and families fail. After a fault it stops."""
        job, first, maps = self._job, None, dict[str, Any]()
        counts: dict[tuple[str, str], list[int]] = {}  # of the inputs that were tried, and that failed
        for number, entry in enumerate(job.cases.entries):
            count = counts.setdefault((entry.size, entry.family or "captured"), [0, 0])
            if count[1]:
                continue
            verdict, has_returned = self._try(number, is_diagnosed=first is None)
            count[:] = count[0] + 1, int(not verdict.ok)
            if not verdict.ok:
                first = replace(verdict, input=number, cost=None) if first is None else first
                maps.setdefault(entry.size, verdict.maps)
                if not has_returned or verdict.reason is Reason.NONDETERMINISTIC:
                    break
        if first is not None:
            coverage = tuple((*cell, tried, failed) for cell, (tried, failed) in counts.items())
            return replace(first, coverage=coverage, maps=next(filter(None, reversed(maps.values())), {}))
        if not (again := self._try_first_again()).ok:
            return again
        largest = max((each.largest_error for each in self._worst.values()), default=0.0)
        inputs = f"{len(job.cases)} inputs" if len(job.cases) > 1 else "its one input"
        message = "; ".join([f"matches on {inputs} (largest error {largest:.3g})", *job.notes])
        cost = _median_cost(self._costs) if self._costs else None
        return Verdict(Reason.CORRECT, message, tuple(self._worst.values()), cost)

    def _try(self, number: int, is_diagnosed: bool) -> tuple[Verdict, bool]:
        """With whether the kernel returned."""
        job, case = self._job, self._job.cases[number]
        try:
            answer = self._kernel.run(case, is_measured=self._is_counted)
            verdict = judge(case, answer, job.tolerance)
            if self._is_counted and any(job.cases.entries[number] is each for each in job.timed.entries):
                self._costs.append(answer.cost)
            earlier, is_small = self._earlier, case.arguments.nbytes < _REMEMBERED_BYTES
            self._earlier = (case, answer) if is_small else None
            if is_diagnosed and not verdict.ok and verdict.reason not in MISDEEDS:
                case = replace(case, expected=outputs_of(case, answer))
                del answer
                verdict = self._diagnose(number, case, verdict, earlier and outputs_of(*earlier))
        except CANDIDATES_FAULT as error:
            return verdict_of_fault(error, case.label), False
        for each in verdict.comparisons:  # errors on large inputs would only show how large those are
            if each.name not in self._worst or (
                case.is_usual and each.largest_error > self._worst[each.name].largest_error
            ):
                self._worst[each.name] = each
        return verdict, True

    def _try_first_again(self) -> Verdict:
        """A kernel may keep something from call to call."""
        verdict, has_returned = self._try(0, is_diagnosed=False)
        if verdict.ok or not has_returned:
            return verdict
        return varied(verdict, "right at first, but not when it came again")

    def _diagnose(
        self, number: int, its_own: Case, verdict: Verdict, earlier: Mapping[str, Any] | None
    ) -> Verdict:
        """Tells a wrong answer from one that varies, that was remembered, or that comes of a stray read."""

        def changes(case: Case) -> bool:
            return bool(differences(its_own, outputs_of(case, self._kernel.run(case)), self._job.tolerance))

        if changes(its_own):
            return varied(verdict, "another answer on a second try")
        byte = its_own.arguments.options.get(SURROUNDINGS)
        if any(changes(its_own.surrounded(other)) for other in (0xFF, 0x0F) if other != byte):
            cause = "Its answer changes with the bytes around its arrays, so it reads outside them"
            hint = POISON_HINT.format(next(iter(verdict.differences), ""))
            return replace(verdict, message=f"{verdict.message.removesuffix(hint)}. {cause}")
        if number and not (again := self._try_first_again()).ok:
            return again
        if earlier and not differences(replace(its_own, slack=None), earlier, Tolerance(0, 0)):
            return replace(verdict, message=f"{verdict.message}. That was its answer to the input before")
        return verdict


def _median_cost(costs: Sequence[Cost]) -> Cost:
    """Of calls whose instructions were counted."""
    cost = sorted(costs, key=lambda cost: cost.instructions or 0)[(len(costs) - 1) // 2]
    return Cost(
        instructions=cost.instructions,
        stack_bytes=cost.stack_bytes,
        cycles=cost.cycles,
        counters=cost.counters,
    )


def varied(verdict: Verdict, how: str) -> Verdict:
    """For a kernel that has given the same input another answer."""
    if verdict.reason in MISDEEDS:
        return replace(verdict, cost=None)
    return replace(verdict, reason=Reason.NONDETERMINISTIC, message=f"{how}; {verdict.message}", cost=None)
