"""Judges one step of B by the same step of A, when their inputs may already differ by rounding.

No threshold on the outputs tells a fault from an earlier error that has grown. So A's code is run on
B's inputs, and the judge holds B's outputs to what that gives.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kernyard.captures.diff.result import Deviation
from kernyard.captures.originals import Originals
from kernyard.captures.reader import Launch
from kernyard.errors import Error, KernelError
from kernyard.runtime.arguments import Arguments
from kernyard.runtime.handles import bytes_of
from kernyard.verdicts.comparison import (
    Difference,
    Tolerance,
    compare_values,
    is_float,
    is_like,
    same_elements,
)
from kernyard.verdicts.judge import (
    Answer,
    Case,
    compare_outputs,
    differences,
    outputs_of,
    verdict_of_findings,
)
from kernyard.verdicts.numbers import arrays_of, flat_of, magnitudes, sampled, wide
from kernyard.verdicts.poison import excusing, poison
from kernyard.verdicts.second_look import ANOTHER_ANSWER, RunOriginal, judge_launch, strictly, why_fixed
from kernyard.verdicts.verdict import Verdict

Contents: TypeAlias = tuple[np.dtype[Any], int, bytes]  # an array's dtype, size and hash

_GAIN = 16  # by which code that cannot be tried, such as that between launches, may enlarge an error


def contents_of(array: NDArray[Any]) -> Contents:
    """The same for the same numbers in any shape."""
    return array.dtype, array.size, hashlib.sha256(bytes_of(array).data).digest()


def written_by_either(
    a: Mapping[str, Any], a_before: Mapping[str, Any], b: Mapping[str, Any], b_before: Mapping[str, Any]
) -> dict[str, Any]:
    """B's outputs, but with A's numbers where both left what the arrays happened to hold."""
    outputs = dict(b)
    for path, after in a.items():
        sides = a_before.get(path), b.get(path), b_before.get(path)
        if isinstance(after, np.ndarray) and all(is_like(x, after) for x in sides):
            is_left = same_elements(after, a_before[path]) & same_elements(b[path], b_before[path])
            outputs[path] = b[path].copy()
            np.copyto(outputs[path], after, where=is_left)
    return outputs


def _relative(difference: Difference, expected: Mapping[str, Any]) -> float:
    if not difference.largest_error:
        return 0.0
    array = arrays_of(expected).get(difference.name)
    largest = 0.0 if array is None else max(float(sizes.max()) for _, sizes in magnitudes(flat_of(array)))
    return difference.largest_error / largest if largest else math.inf


def _is_edited(a: Any, b: Any) -> bool:
    """Whether just a few floats differ. Rounding reaches the last bits of most, unless they lie on a grid."""
    if not (isinstance(a, np.ndarray) and is_like(b, a) and is_float(a)):
        return False
    sample = sampled(flat_of(a))
    return bool(same_elements(a, b).mean() > 0.99) and np.unique(wide(sample)).size > sample.size / 2


class Steps:
    """It keeps how far rounding has taken the two runs apart, and what is to be reported."""

    def __init__(self, tolerance: Tolerance, originals: Originals) -> None:
        self.tolerance, self.originals = tolerance, originals
        self.notices: dict[str, None] = {}
        self._drift = 0.0  # the largest relative error of an output that was found right

    def compare_strictly(self, case: Case, outputs: Mapping[str, Any]) -> list[Difference]:
        return compare_outputs(strictly(case), outputs, self.tolerance)

    def accept(self, rows: Iterable[Deviation]) -> None:
        self._drift = max([self._drift, *(row.relative_error for row in rows)])

    def unexplained(self, name: str, a: Any, b: Any) -> tuple[Difference, ...]:
        """How an input differs, unless the program may have computed it from outputs that did by as much."""
        found = compare_values(name, a, b, self.tolerance)
        if _is_edited(a, b):
            return tuple(replace(each, mask=None) for each in found if each.count)
        return self._beyond_drift(found, {name: a})

    def _beyond_drift(
        self, found: Iterable[Difference], expected: Mapping[str, Any]
    ) -> tuple[Difference, ...]:
        differing = [each for each in found if each.count]
        beyond = [x for x in differing if not 0 < _relative(x, expected) <= min(_GAIN * self._drift, 2)]
        if len(beyond) < len(differing):
            self.notices[
                "some values differ by more than the tolerance, but no more than earlier rounding explains"
            ] = None
        return tuple(replace(each, mask=None) for each in beyond)

    def judge(self, own: Case, theirs: Arguments, answer: Answer, run: RunOriginal, kernel: str) -> Verdict:
        """`own` is the step as A made it, and `theirs` are B's inputs. Both get poison, as may the answer."""
        case, captured = Case(own.signature, theirs, None), own.expected or {}
        outputs = outputs_of(case, answer)
        as_captured = written_by_either(captured, own.before.outputs, outputs, case.before.outputs)
        try:
            for each in (own, case):
                poison(each.signature, each.arguments, 0)
            again = run(own)
            if differences(excusing(own, again, {}), again, self.tolerance):
                raise KernelError(ANOTHER_ANSWER)
            expected = run(case)
        except Error as error:
            self.notices[f"for {kernel} {why_fixed(error)}"] = None
            found = compare_outputs(replace(own, slack=None), as_captured, self.tolerance)
            return verdict_of_findings(self._beyond_drift(found, captured))
        # What A's code leaves of a KY_OUT array is whatever B's program had there.
        for path, excused in (excusing(replace(case, expected=outputs), expected, {}).expected or {}).items():
            if excused is not outputs[path]:
                outputs[path][...] = excused
        case = replace(case, expected={path: expected.get(path) for path in captured})
        return judge_launch(case, answer, self.tolerance, run)


def deviations(
    a: int, b: int, launch: Launch, found: Iterable[Difference], expected: Mapping[str, Any]
) -> list[Deviation]:
    """A row for each output that is not the same in both. `launch` is B's."""
    return [
        Deviation(a, b, launch.kernel_label, launch.id, x.name, x.largest_error, _relative(x, expected))
        for x in found
        if x.largest_error or x.count
    ]
