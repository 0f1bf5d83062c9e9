"""Judges a single launch in two steps: strictly, and only if that fails by the original's sensitivity."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from kernyard.errors import ArgumentError, Error, KernelError
from kernyard.verdicts.comparison import DEFAULT_TOLERANCE, Tolerance, is_float
from kernyard.verdicts.judge import Answer, Case, differences, judge
from kernyard.verdicts.numbers import arrays_of
from kernyard.verdicts.poison import excusing, may_leave
from kernyard.verdicts.sensitivity import measure
from kernyard.verdicts.verdict import Reason, Verdict

# Runs the original where a crash does no harm, and gives its outputs by path. Raises Error.
RunOriginal: TypeAlias = Callable[[Case], Mapping[str, Any]]

SETUP_HINT = "if it needs a state that another entry sets up, name that with --setup NAME (setup=)"
ANOTHER_ANSWER = "it gives another answer on its own, as if it needed a state that the launch does not hold"

_DOUBTFUL = (Reason.WRONG, Reason.LEFT_OUTPUT_UNWRITTEN)  # which rounding may explain


def strictly(case: Case) -> Case:
    """No element is then allowed more than its `rtol`, unless the user has said otherwise."""
    arrays = arrays_of(case.expected or {})
    return replace(case, slack={path: np.zeros(x.size, np.uint16) for path, x in arrays.items()})


def with_slack(case: Case, run: RunOriginal, tolerance: Tolerance) -> Case:
    """Where no outputs are expected, the original's are. Raises Error if nothing can be measured."""

    def attempt(altered: Case) -> Mapping[str, Any] | None:
        with suppress(KernelError, ArgumentError):
            return run(altered)
        return None

    outputs = run(case)
    case = replace(case, expected=outputs) if case.expected is None else case
    if (measured := measure(case, attempt, tolerance, outputs)) is None:
        raise KernelError(ANOTHER_ANSWER)
    # A state that builds up from call to call would have passed for sensitivity.
    if differences(strictly(replace(case, expected=outputs)), run(case), tolerance):
        raise KernelError("it answers the same launch in two ways")
    return measured


def why_fixed(error: Error) -> str:
    return f"the tolerance was a fixed one, since the original cannot be tried: {str(error).splitlines()[0]}"


def judge_launch(
    case: Case,
    answer: Answer,
    tolerance: Tolerance,
    run: RunOriginal,
    unchanged: Callable[[], Mapping[str, int]] | None = None,
) -> Verdict:
    """`unchanged` is given where the outputs to expect are a capture's; see `excusing`."""
    first = judge(strictly(case), answer, tolerance)
    # The captured code may itself leave parts of a KY_OUT array, which only running it can show.
    if not first.ok and unchanged and case.expected and may_leave(case, counts := unchanged()):
        with suppress(Error):
            case = excusing(case, run(case), counts)
            first = judge(strictly(case), answer, tolerance)
    is_doubted = any(tolerance.of(name) == DEFAULT_TOLERANCE for name in first.differences)
    if first.reason not in _DOUBTFUL or not is_doubted or not _has_floats(case):
        return first
    try:
        return judge(with_slack(case, run, tolerance), answer, tolerance)
    except Error as error:
        verdict = judge(case, answer, tolerance)
        has_mattered = any(x.atol and x.largest_error < math.inf for x in verdict.comparisons)
        return replace(verdict, message=f"{verdict.message}; {why_fixed(error)}") if has_mattered else verdict


def _has_floats(case: Case) -> bool:
    return any(is_float(x) for side in (*case.before, case.expected or {}) for x in arrays_of(side).values())
