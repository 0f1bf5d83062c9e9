"""The tasks that build and run one kernel, and how its outputs are judged. Any executor can run them."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernyard.build.confine import require_confinement
from kernyard.checking.candidates import Parcel
from kernyard.checking.cases import Case, Input, is_float, leaves, outputs, poison_like, same_elements
from kernyard.checking.station import Setup, Station, sharing_machine, watched
from kernyard.errors import ArgumentError, BuildError, KernelError, LoadError
from kernyard.runtime.backend import Cost
from kernyard.runtime.kernel import Kernel
from kernyard.signature.model import Signature
from kernyard.verdicts.comparison import Difference, Tolerance, compare_values
from kernyard.verdicts.verdict import Reason, Verdict, verdict_of_comparisons, verdict_of_error

REFERENCE_TIMEOUT = 600.0
CANDIDATES_FAULT = (BuildError, LoadError, KernelError, ArgumentError)

_MAP_ROWS, _MAP_COLUMNS = 64, 64
_MESSAGE_CHARACTERS = 2000


@dataclass(frozen=True)
class Job:
    """All that the tasks of one run share."""

    setup: Setup
    signature: Signature
    cases: Sequence[Case]
    timed: Sequence[Case]  # some of `cases`: of one size, and each with other data
    warm_up: Input | None  # for where there is only one of those
    tolerance: Tolerance
    timeout: float


class Answer(NamedTuple):
    arguments: dict[str, Any]  # after the call
    result: Any


class Answers(NamedTuple):
    outputs: list[dict[str, Any]]
    costs: list[Cost]
    longest: float  # seconds of the slowest call, by this machine's clock


def describe(setup: Setup, parcel: Parcel | None) -> tuple[Signature | None, bool]:
    """The parcel's signature, and whether the target counts instructions."""
    with Station(setup, REFERENCE_TIMEOUT) as station, sharing_machine():
        if not setup.is_trusted:
            require_confinement()
        signature = station.build(parcel)[1] if parcel else None
        return signature, station.target.capabilities.counts_instructions


def run_reference(setup: Setup, parcel: Parcel, inputs: Sequence[Input]) -> Answers:
    found, costs, longest = [], [], 0.0
    with Station(setup, REFERENCE_TIMEOUT) as station, sharing_machine():
        image, signature = station.build(parcel)
        with station.running(image, signature) as kernel:
            for each in inputs:
                arguments, start = each.copy(), time.monotonic()
                cost = kernel.measure(*arguments.values())
                longest = max(longest, time.monotonic() - start)
                found.append(outputs(signature, arguments, cost.result))
                costs.append(replace(cost, result=None))
    return Answers(found, costs, longest)


def examine(job: Job, parcel: Parcel) -> Verdict:
    """Raises TargetError for what is no fault of the candidate's."""
    with Station(job.setup, job.timeout) as station, sharing_machine():
        try:
            image, own = station.build(parcel, job.signature)
            with station.running(image, watched(own, job.signature, job.cases[0].input.original())) as kernel:
                generation = station.target.generation
                verdict = _try_cases(job, kernel)
        except CANDIDATES_FAULT as error:
            return verdict_of_fault(error)
        if verdict.ok and station.target.generation != generation:
            return Verdict(Reason.CRASHED, f"{own.name}: crashed or hung when it was unloaded, as in ky_fini")
        return verdict


def verdict_of_fault(error: Exception, label: str = "") -> Verdict:
    if not isinstance(error, CANDIDATES_FAULT):
        return Verdict(
            Reason.FAILED, f"could not be judged, in several attempts: {type(error).__name__}: {error}"
        )
    verdict = verdict_of_error(error)
    message = verdict.message
    if len(message) > _MESSAGE_CHARACTERS:
        message = f"{message[: _MESSAGE_CHARACTERS - 400]}\n...\n{message[-400:]}"
    reason = Reason.DOES_NOT_BUILD if isinstance(error, ArgumentError) else verdict.reason
    return Verdict(reason, f"{label}: {message}" if label else message)


def _try_cases(job: Job, kernel: Kernel) -> Verdict:
    """The first input comes again at the end, for a kernel that keeps something from call to call."""
    is_counted = kernel.module.target.capabilities.counts_instructions
    worst: dict[str, Difference] = {}
    costs, earlier = [], None
    for number, case in enumerate((*job.cases, job.cases[0])):
        is_repeat, arguments = number == len(job.cases), case.input.copy()
        try:
            cost = kernel.measure(*arguments.values()) if is_counted else Cost(kernel(*arguments.values()))
            answer = Answer(arguments, cost.result)
            if not (verdict := judge(job, case, answer)).ok:
                return _diagnose(job, kernel, case, answer, earlier, verdict, is_repeat)
        except CANDIDATES_FAULT as error:
            return verdict_of_fault(error, case.label)
        for each in verdict.comparisons:
            worst[each.name] = max(worst.get(each.name, each), each, key=lambda d: d.largest_error)
        if not is_repeat and any(case is timed for timed in job.timed):
            costs.append(cost)
        earlier = answer
    largest = max((each.largest_error for each in worst.values()), default=0.0)
    inputs = f"{len(job.cases)} inputs" if len(job.cases) > 1 else "its one input"
    message = f"matches on {inputs} (largest error {largest:.3g})"
    return Verdict(Reason.CORRECT, message, tuple(worst.values()), median_cost(costs) if is_counted else None)


def median_cost(costs: Sequence[Cost]) -> Cost:
    """Of calls whose instructions were counted."""
    middle = statistics.median_low(cost.instructions or 0 for cost in costs)
    cost = next(cost for cost in costs if (cost.instructions or 0) == middle)
    return Cost(instructions=cost.instructions, stack_bytes=cost.stack_bytes, cycles=cost.cycles)


def compare_outputs(case: Case, actual: Mapping[str, Any], tolerance: Tolerance) -> list[Difference]:
    before, comparisons = case.input.before, list[Difference]()
    for name, expected in case.expected.items():
        applied = Tolerance(tolerance.rtol, case.atol[name]) if name in case.atol else tolerance
        comparisons += compare_values(name, expected, actual.get(name), applied, before.get(name), True)
    return comparisons


def judge(job: Job, case: Case, answer: Answer) -> Verdict:
    before, after = case.input.before, leaves(answer.arguments)
    for name in case.input.read_only(case.expected):
        if not (is_same := same_elements(before[name], after[name])).all():
            changed = np.flatnonzero(~is_same)
            index = list(map(int, np.unravel_index(changed[0], is_same.shape)))
            message = f"changed {changed.size} of the {is_same.size} elements of {name}, first {name}{index}"
            return Verdict(Reason.CHANGED_INPUT, f"{case.label}: {message}", maps={name: sketch(~is_same)})
    actual = outputs(job.signature, answer.arguments, answer.result)
    comparisons = compare_outputs(case, actual, job.tolerance)
    verdict = verdict_of_comparisons(replace(each, mask=None) if each.count else each for each in comparisons)
    differing = [each for each in comparisons if each.count]
    if verdict.ok:
        if not (differing := list(_poison_for_nan(job.signature, case, actual))):
            return verdict
        verdict = verdict_of_comparisons(replace(each, mask=None) for each in differing)
    reason, message = Reason.WRONG, verdict.message
    if all(_was_left(each, before, after) for each in differing):
        reason = Reason.LEFT_OUTPUT_UNWRITTEN
        message = "; ".join(map(_unwritten, differing[:4]))
    elif _comes_of_poison(first := differing[0], before):
        message += f". {first.name} starts as NaN, in case it is read before it is written"
    maps = {each.name: sketch(each.mask) for each in differing if each.mask is not None and each.mask.ndim}
    return replace(verdict, reason=reason, message=f"{case.label}: {message}", maps=maps)


def _poison_for_nan(signature: Signature, case: Case, actual: Mapping[str, Any]) -> Iterator[Difference]:
    """Poison is a NaN too, so the comparison takes it for one that the reference computed."""
    for name, parameter in zip(signature.labels, signature.parameters, strict=True):
        expected = case.expected.get(name)
        if not (parameter.out and isinstance(expected, np.ndarray) and is_float(expected)):
            continue
        poison = poison_like(np.empty((), expected.dtype), 0)
        is_left = same_elements(actual[name], poison) & ~same_elements(expected, poison)
        if count := int(is_left.sum()):
            first = tuple(map(int, np.unravel_index(is_left.argmax(), expected.shape)))
            values = expected[first].item(), actual[name][first].item()
            yield Difference(name, expected.shape, count, 0.0, first, *values, mask=np.asarray(is_left))


def _unwritten(difference: Difference) -> str:
    name, index = difference.name, list(difference.first_index or ())
    if not index:
        return f"{name} was not written"
    return f"{name}: {difference.count} of {difference.size} elements were not written, first {name}{index}"


def _was_left(difference: Difference, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    was, now = before.get(difference.name), after.get(difference.name)
    if difference.mask is None or not isinstance(was, np.ndarray) or not isinstance(now, np.ndarray):
        return False
    return bool(same_elements(was, now)[difference.mask].all())


def _comes_of_poison(difference: Difference, before: Mapping[str, Any]) -> bool:
    was = before.get(difference.name)
    if not isinstance(was, np.ndarray) or not is_float(was) or difference.mask is None:
        return False
    return all(value != value for value in (difference.actual, was[difference.first_index].item()))


def _diagnose(
    job: Job,
    kernel: Kernel,
    case: Case,
    answer: Answer,
    earlier: Answer | None,
    verdict: Verdict,
    is_repeat: bool,
) -> Verdict:
    """Tells a wrong answer from one that varies, and from one that was remembered."""
    if verdict.reason is Reason.CHANGED_INPUT:
        return verdict
    if is_repeat:
        return varied(verdict, "right at first, but not when it came again")
    arguments = case.input.copy()
    if not _agree(job, case, answer, Answer(arguments, kernel(*arguments.values())), job.tolerance):
        return varied(verdict, "another answer on a second try")
    if earlier and _agree(job, case, answer, earlier, Tolerance(0, 0)):
        return replace(verdict, message=f"{verdict.message}. That was its answer to the input before")
    return verdict


def varied(verdict: Verdict, how: str) -> Verdict:
    return replace(verdict, reason=Reason.NONDETERMINISTIC, message=f"{how}; {verdict.message}")


def _agree(job: Job, case: Case, a: Answer, b: Answer, tolerance: Tolerance) -> bool:
    first, second = (outputs(job.signature, *answer) for answer in (a, b))
    differences: Iterable[Difference] = compare_outputs(Case("", case.input, first), second, tolerance)
    return not any(each.count for each in differences)


def sketch(mask: NDArray[np.bool_]) -> tuple[str, ...]:
    """See Verdict.maps. The last dimension runs across, and all others down."""
    counts = np.atleast_1d(mask)
    counts, sizes = counts.reshape(-1, counts.shape[-1]), []
    for axis, most in enumerate((_MAP_ROWS, _MAP_COLUMNS)):
        edges = np.linspace(0, counts.shape[axis], min(counts.shape[axis], most) + 1).astype(int)
        counts = np.add.reduceat(counts, edges[:-1], axis, np.int64)
        sizes.append(np.diff(edges))
    ninths = -(-9 * counts // np.outer(*sizes))
    return tuple("".join(map(str, row)) for row in ninths.tolist())
