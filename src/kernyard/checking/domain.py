"""Runs the reference on a check's inputs: whether each is within its domain, and what to expect of it."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from kernyard.captures.stored import C
from kernyard.checking.candidates import Bundle
from kernyard.checking.examine import CANDIDATES_FAULT
from kernyard.checking.faults import raise_if_machines
from kernyard.checking.functions import OutsideDomainError, ReferenceFunction
from kernyard.checking.target import REFERENCE_TIMEOUT, CheckTarget, Setup, task_target
from kernyard.errors import ArgumentError, KernelError, KernelTimeout
from kernyard.runtime.arguments import SURROUNDINGS
from kernyard.targets.registry import traits_of
from kernyard.verdicts.comparison import (
    DEFAULT_TOLERANCE,
    Slack,
    Tolerance,
    is_float,
    is_like,
    same_elements,
    slack_of,
)
from kernyard.verdicts.judge import ORDINARY, Case, JudgedKernel, differences, outputs_of
from kernyard.verdicts.numbers import arrays_of, numbers_read
from kernyard.verdicts.poison import excusing
from kernyard.verdicts.sensitivity import measure

NOT_FINITE = "gives no finite answer"
UNDEFINED = "overflows an integer"

_LEAST_TIMEOUT, _TIMEOUT_IN_CALLS = 3.0, 50  # for an input that may be outside the domain
# They stop the reference where C leaves its result undefined.
_TRAPS = (
    "-fsanitize=signed-integer-overflow,float-cast-overflow,shift-exponent",
    "-fsanitize-undefined-trap-on-error",
)


class Finding(NamedTuple):
    """What the reference made of one input."""

    expected: Mapping[str, Any] | None = None
    slack: Mapping[str, Slack] | None = None
    problem: str = ""  # why it is outside the domain; it follows the words "the reference"
    seconds: float = 0.0  # of a call, by the clock of the machine that made it
    is_undefined: bool = False  # whether an integer overflowed on the way
    infinities: frozenset[float] = frozenset()  # among the outputs, though the inputs are finite


@dataclass(frozen=True)
class Study:
    """What is known beforehand, and what is asked for."""

    tolerance: Tolerance
    is_measured: bool = True
    usual: dict[str, Mapping[str, float]] = field(default_factory=dict)  # by size; see `measure`
    seconds: dict[str, float] = field(default_factory=dict)  # by size: of a call that has returned
    unchanged: dict[str, Mapping[str, int]] = field(default_factory=dict)  # by label; see `excusing`


# Gets a case and a time limit. Gives the outputs, and whether they are undefined.
_Run = Callable[[Case, float], tuple[Mapping[str, Any], bool]]


def study_function(function: ReferenceFunction, study: Study, cases: Sequence[Case]) -> Iterator[Finding]:
    return map(_Studying(study, lambda case, _: function.run(case)).find, cases)


def study_code(setup: Setup, bundle: Bundle, study: Study, cases: Sequence[Case]) -> list[Finding]:
    """A task for any executor."""
    first = cases[0]
    signature, has_integers = first.signature, _has_integers(first) and first.expected is None
    del first
    with task_target(setup) as opened:
        with opened.running(opened.build(bundle, signature)) as kernel:
            studying = _Studying(study, lambda case, limit: (_call(kernel, case, limit), False))
            findings = list(map(studying.find, cases))
        is_source = all(isinstance(x, bytes) or x.endswith(".c") for x in bundle.request.files)
        if has_integers and is_source and study.is_measured and traits_of(setup.target).language == C:
            try:
                _mark_undefined(opened, bundle, cases, findings)
            except CANDIDATES_FAULT as error:  # not every compiler has the traps
                raise_if_machines(error)
    return findings


def _mark_undefined(
    opened: CheckTarget, bundle: Bundle, cases: Sequence[Case], findings: list[Finding]
) -> None:
    """A kernel that adds in a wider type is not wrong where the reference overflows."""
    with opened.running(opened.build(bundle.with_flags(*_TRAPS), cases[0].signature)) as kernel:
        for number, finding in enumerate(findings):
            if not finding.problem and _traps(kernel, cases[number], _limit(finding.seconds)):
                findings[number] = finding._replace(is_undefined=True)


def _has_integers(case: Case) -> bool:
    """Among its arrays, or as its result."""
    arrays = (*numbers_read(case).values(), *arrays_of(case.before.outputs).values())
    return getattr(case.signature.result, "is_integer", False) or not all(map(is_float, arrays))


def _limit(seconds: float | None) -> float:
    return (
        REFERENCE_TIMEOUT if seconds is None else max(_LEAST_TIMEOUT, math.ceil(_TIMEOUT_IN_CALLS * seconds))
    )


def _call(kernel: JudgedKernel, case: Case, limit: float) -> Mapping[str, Any]:
    kernel.timeout = limit
    try:
        answer = kernel.run(case)
    except KernelError as error:
        raise_if_machines(error)
        raise OutsideDomainError(f"fails: {error}", isinstance(error, KernelTimeout)) from None
    for path, _ in answer.arguments.overruns():
        raise OutsideDomainError(f"fails: it writes outside {path}")
    return outputs_of(case, answer)


def _traps(kernel: JudgedKernel, case: Case, limit: float) -> bool:
    try:
        _call(kernel, case, limit)
    except OutsideDomainError as error:
        return not error.is_timeout
    return False


class _Studying:
    def __init__(self, study: Study, run: _Run) -> None:
        self._study, self._run, self._seconds = study, run, dict(study.seconds)
        self._endless: dict[tuple[str, str], str] = {}  # the families that ran into the limit, by size

    def find(self, case: Case) -> Finding:
        if problem := self._endless.get((case.size, case.family)):
            return Finding(problem=problem)
        try:
            return self._find(case)
        except OutsideDomainError as error:
            if error.is_timeout:
                self._endless[case.size, case.family] = str(error)
            return Finding(problem=str(error))

    def _find(self, case: Case) -> Finding:
        study, start = self._study, time.monotonic()
        outputs, is_undefined = self._run(case, _limit(self._seconds.get(case.size)))
        seconds = time.monotonic() - start
        self._seconds[case.size] = max(seconds, self._seconds.get(case.size, 0))
        if not study.is_measured:
            return Finding(outputs, seconds=seconds)
        free, infinities = dict[str, Any](), frozenset[float]()
        if case.expected is not None:
            case = excusing(case, outputs, study.unchanged.get(case.label, {}))
            if case.expected and not differences(case, outputs, Tolerance(0, 0)):
                outputs = case.expected  # which spares the memory of a copy
        else:
            case = replace(case, expected=outputs)
            free, infinities = _beyond_numbers(case, outputs)
        seconds = min(seconds, self._require_repeatable(case, outputs))
        if study.tolerance.compare and case.expected is outputs:
            return Finding(outputs, None, "", seconds, is_undefined, infinities)
        tolerance = replace(study.tolerance, compare=None)
        if not (found := measure(case, self._try, tolerance, outputs, study.usual.get(case.size))):
            raise OutsideDomainError("does not give the captured outputs here")
        slack = dict(found.slack or {})
        for path, mask in free.items():
            slack.setdefault(path, np.zeros(mask.size, np.uint16))[mask.ravel()] = slack_of(
                np.array([math.inf])
            )
        return Finding(case.expected, slack, "", seconds, is_undefined, infinities)

    def _try(self, case: Case) -> Mapping[str, Any] | None:
        try:
            return self._run(case, _limit(self._seconds[case.size]))[0]
        except (OutsideDomainError, ArgumentError):
            return None

    def _require_repeatable(self, case: Case, outputs: Mapping[str, Any]) -> float:
        """Runs it again with other bytes around its arrays. Returns the seconds of that."""
        limit, own = _limit(self._seconds[case.size]), replace(case, expected=outputs)
        start = time.monotonic()
        again, _ = self._run(
            case.surrounded(0x7B if case.arguments.options.get(SURROUNDINGS) == 0xFF else 0xFF), limit
        )
        seconds = time.monotonic() - start
        if not differences(own, again, DEFAULT_TOLERANCE):
            return seconds
        if not (differing := differences(own, self._run(case, limit)[0], DEFAULT_TOLERANCE)):
            raise OutsideDomainError("fails: it reads outside its arrays")
        if case.family == ORDINARY and case.expected is outputs and not _has_integers(case):
            raise ArgumentError(f"the reference gives different answers to one input: {differing[0]}")
        raise OutsideDomainError(f"gives different answers to one input: {differing[0]}")


def _beyond_numbers(case: Case, outputs: Mapping[str, Any]) -> tuple[dict[str, Any], frozenset[float]]:
    """The elements that may be anything, since the reference computes NaN there; and its infinities.

    Raises OutsideDomainError where the finite elements cannot be trusted either, as after an overflow.
    """
    free, infinities, is_empty = {}, set[float](), False
    before = arrays_of(case.before.outputs)
    for path, array in arrays_of(outputs).items():
        if not is_float(array) or (is_finite := np.isfinite(array)).all():
            continue
        is_written = ~same_elements(array, before[path]) if is_like(before.get(path), array) else np.True_
        if (is_nan := np.asarray(np.isnan(array) & is_written)).any():
            free[path] = is_nan
        for part in (array.real, array.imag) if array.dtype.kind == "c" else (array,):
            infinities |= {x for x in (-math.inf, math.inf) if ((part == x) & is_written).any()}
        is_empty |= bool((~is_finite & is_written).any() and not is_finite.any())
    if (free or infinities) and not _is_finite(case):  # the user has asked what becomes of those
        return {}, frozenset()
    if is_empty or (free and not case.is_usual):
        raise OutsideDomainError(NOT_FINITE)
    return free, frozenset(infinities)


def _is_finite(case: Case) -> bool:
    return all(np.isfinite(array).all() for array in numbers_read(case).values() if is_float(array))


@dataclass
class Domain:
    """Decides which inputs are used, and keeps count of the others."""

    # By size: the family of each input, and why it is left out, if it is.
    inputs: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    _infinities: set[float] = field(default_factory=set)  # that the kernel gives on purpose, as for a mask

    def admits(self, size: str, family: str, finding: Finding) -> bool:
        if size not in self.inputs:  # its first input is of the plainest kind
            self._infinities |= finding.infinities
        problem = finding.problem or NOT_FINITE * (not finding.infinities <= self._infinities)
        self.inputs.setdefault(size, []).append((family, problem))
        return not problem

    def withdraw(self, size: str, family: str, problem: str) -> None:
        """An input that was admitted."""
        self.inputs[size][self.inputs[size].index((family, ""))] = family, problem

    def problems(self, family: str) -> list[str]:
        """One for each of its inputs, which is empty if that is used."""
        return [problem for pairs in self.inputs.values() for each, problem in pairs if each == family]

    def notes(self, order: Iterable[str]) -> Iterator[str]:
        """One for each cause, with its families in that order."""
        causes: dict[str, list[str]] = {}
        for family in order:
            problems = self.problems(family)
            for cause, count in Counter(x.partition(":")[0] for x in problems if x).items():
                share = "all" if count == len(problems) else f"{count} of {len(problems)}"
                causes.setdefault(cause, []).append(f"{share} {family}")
        for cause, parts in causes.items():
            yield f"left out as outside the domain, since the reference {cause}: {', '.join(parts)} inputs"
