"""Compares two captures whose kernels differ, as between a fused and an unfused build.

A step ends at an array that has a counterpart, and reaches back to arrays that were found to agree. Each
build also has arrays of its own, which may be taken for counterparts by mistake. So a step that differs is
accused only if the next one, taken together with it, differs too; or if there is no next one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernyard.captures.diff import result
from kernyard.captures.diff.flow import Datum, Flow, Segment, counterparts
from kernyard.captures.diff.result import Deviation, Diff
from kernyard.captures.diff.steps import Steps, deviations
from kernyard.captures.reader import Capture
from kernyard.runtime.arguments import Arguments
from kernyard.signature.model import Parameter, PointerType, Signature, Void
from kernyard.verdicts.comparison import Difference, compare_values, is_float, same_elements
from kernyard.verdicts.judge import Answer, Case, verdict_of_findings
from kernyard.verdicts.second_look import RunOriginal

_Found = tuple[Difference, ...]


def compare_by_data(
    a: Capture, b: Capture, steps: Steps, progress: Callable[[str], None]
) -> Diff | list[Deviation]:
    """What differs first; or if nothing does, all that rounding has moved."""
    return _Search(Flow(a, progress), Flow(b, progress), steps).run(progress)


class _Search:
    def __init__(self, a: Flow, b: Flow, steps: Steps) -> None:
        self._a, self._b, self._steps = a, b, steps
        self._pairs = counterparts(a, b)
        self._agreed: dict[Datum, Datum] = {}  # in both directions
        for x, y in (pair for pair in self._pairs if pair[0].contents == pair[1].contents):
            self._agreed |= {x: y, y: x}

    def run(self, progress: Callable[[str], None]) -> Diff | list[Deviation]:
        suspects, rows = dict[tuple[Datum, Datum], _Found](), list[Deviation]()
        for x, y in self._pairs:
            progress(f"comparing {self._b.capture[y.place].label}")
            own = self._deviations(x, y)
            behind = self._behind(self._a, x) | self._behind(self._b, y) if suspects else set()
            earlier = [pair for pair in suspects if not behind.isdisjoint(pair)]
            if not (found := self._differences(x, y, self._agreed) if own else ()):
                self._agreed |= {x: y, y: x}
                self._steps.accept(own)
                rows += own
                suspects = {pair: each for pair, each in suspects.items() if pair not in earlier}
            elif earlier:
                return self._accuse_first(suspects, earlier[0])
            elif not (x.is_written and y.is_written) and self._is_mostly_same(x, y):
                return self._accuse_first(suspects | {(x, y): found}, (x, y))
            else:
                suspects[x, y] = found
        for pair, found in suspects.items():
            return self._accuse(*pair, found)
        return next(self._left_over(), rows)

    def _behind(self, flow: Flow, datum: Datum) -> set[Datum]:
        if not datum.is_written:
            return set()
        segment = flow.segment(datum, self._agreed)
        return {*segment.inner, *segment.inputs}

    def _arrays(self, x: Datum, y: Datum) -> tuple[NDArray[Any], NDArray[Any]]:
        """Both in the shape of B's."""
        theirs = self._b.array(y)
        return self._a.array(x).reshape(theirs.shape), theirs

    def _is_mostly_same(self, x: Datum, y: Datum) -> bool:
        """Then it is one array that was changed, and not a constant that one build has transformed."""
        return bool(same_elements(*self._arrays(x, y)).mean() > 0.5)

    def _deviations(self, x: Datum, y: Datum) -> list[Deviation]:
        if x.contents == y.contents:
            return []
        ours, theirs = self._arrays(x, y)
        found = compare_values(y.path, ours, theirs)
        return deviations(x.place, y.place, self._b.capture[y.place], found, {y.path: ours})

    def _differences(self, x: Datum, y: Datum, given: Mapping[Datum, Datum]) -> _Found:
        """`given` has what B has in place of the data that A starts from."""
        steps, (ours, theirs) = self._steps, self._arrays(x, y)
        if not (x.is_written and y.is_written):
            return steps.unexplained(y.path, ours, theirs)
        alone = _case({}, y.path, ours)
        found = tuple(each for each in steps.compare_strictly(alone, {y.path: theirs}) if each.count)
        if not found or _is_adrift(ours, segment := self._a.segment(x, given), given):
            return found
        inputs = {each: self._a.array(each) for each in segment.inputs}
        others = {
            each: self._b.array(given[each]).reshape(inputs[each].shape) for each in inputs if each in given
        }
        own, arguments = _case(inputs, y.path, ours), _case(inputs | others, y.path, ours).arguments
        answer = Answer(arguments, {**arguments.resolved(), y.path: theirs})
        kernel = self._a.capture[x.place].kernel
        return tuple(
            steps.judge(own, arguments, answer, self._runner(segment, x), kernel).differences.values()
        )

    def _runner(self, segment: Segment, last: Datum) -> RunOriginal:
        """A's launches in turn, as one kernel that takes what `_case` passes."""
        launches = {place: self._a.capture[place] for place in segment.places}
        parts = [(place, x.case(), self._steps.originals.runner(x)) for place, x in launches.items()]

        def run(whole: Case) -> Mapping[str, Any]:
            *inputs, (path, output) = whole.arguments.resolved().items()
            known = {datum: array for datum, (_, array) in zip(segment.inputs, inputs, strict=True)}
            for place, case, run_part in parts:
                arguments = case.arguments.copy()
                for name, datum in self._a.reads[place].items():
                    view = arguments.views[name]
                    arguments.array(view)[...] = known[datum].reshape(view.shape)
                outputs = run_part(replace(case, arguments=arguments))
                known = {datum: outputs[name] for name, datum in self._a.writes[place].items()} | known
            return {path: known[last].reshape(output.shape)}

        return run

    def _accuse_first(
        self, suspects: Mapping[tuple[Datum, Datum], _Found], sure: tuple[Datum, Datum]
    ) -> Diff:
        """An earlier output that no launch reads has no next step, and the program may have passed it on."""
        read = {datum for flow in (self._a, self._b) for each in flow.reads for datum in each.values()}
        pair = next(each for each in suspects if each == sure or read.isdisjoint(each))
        return self._accuse(*pair, suspects[pair])

    def _accuse(self, x: Datum, y: Datum, found: _Found) -> Diff:
        a, b = self._a, self._b
        if not (x.is_written and y.is_written):
            first = result.of_input(a.capture[x.place], b.capture[y.place], found)
        elif _is_adrift(a.array(x), a.segment(x, self._agreed), self._agreed):
            first = result.of_unlike_inputs(a.capture[x.place], b.capture[y.place], found)
        else:
            if (moved := self._skipped(x, y) or (self._last(a, x), self._last(b, y))) != (x, y):
                found = self._steps.unexplained(moved[1].path, *self._arrays(*moved)) or found
            x, y = moved
            ours, theirs = (
                tuple(flow.capture[place] for place in flow.segment(each, self._agreed).places)
                for flow, each in ((a, x), (b, y))
            )
            first = result.of_launches(
                ours, theirs, f"the outputs do not: {verdict_of_findings(found).message}", found
            )
        last = y.place, y.is_written  # a launch's outputs come after its inputs
        later = [(x, y), *(pair for pair in self._pairs if (pair[1].place, pair[1].is_written) > last)]
        rows = (row for pair in later if pair[1].is_written for row in self._deviations(*pair))
        return replace(first, growth=tuple(rows))

    def _last(self, flow: Flow, datum: Datum) -> Datum:
        """A fused kernel's output may be nearest to an array from before the launch that is wrong."""
        paired = {each for pair in self._pairs for each in pair}
        while later := next((each for each in flow.refinements(datum) if each not in paired), None):
            datum = later
        return datum

    def _skipped(self, x: Datum, y: Datum) -> tuple[Datum, Datum] | None:
        """The step before, if all that is wrong is that its fused kernel leaves out its last operation."""
        for flow, end in ((self._a, x), (self._b, y)):
            segment = flow.segment(end, self._agreed)
            for start in (each for each in segment.inputs if each.is_written and each in self._agreed):
                other = self._agreed[start]
                for made in (each for each in flow.refinements(start) if each in segment.inner - {end}):
                    pair = (made, other) if flow is self._a else (other, made)
                    if other.is_written and not self._differences(x, y, {**self._agreed, pair[0]: pair[1]}):
                        del self._agreed[start], self._agreed[other]
                        return pair
        return None

    def _left_over(self) -> Iterator[Diff]:
        """A launch that failed, or one that goes on from the last array that both have."""
        for side, flow, other in (("A", self._a, self._b), ("B", self._b, self._a)):
            if len(flow.failed) > len(other.failed):
                found = result.of_missing(launch := flow.capture[flow.failed[0]], side)
                yield replace(
                    found, message=f"{found.message}; it failed: {str(launch.error).splitlines()[0]}"
                )
        for side, flow in (("A", self._a), ("B", self._b)):
            written = [each for each in flow.data.values() if each.is_written]
            last = max((each.place for each in written if each in self._agreed), default=-1)
            for each in (each for each in written if each.place > last):
                yield result.of_missing(flow.capture[each.place], side)


def _is_adrift(output: NDArray[Any], segment: Segment, given: Mapping[Datum, Datum]) -> bool:
    """Whether it is integers from inputs that B is not known to have had.

    A near tie in those would excuse any answer, whatever B has computed it from.
    """
    return not is_float(output) and bool(segment.inputs) and given.keys().isdisjoint(segment.inputs)


def _case(inputs: Mapping[Datum, NDArray[Any]], path: str, expected: NDArray[Any]) -> Case:
    """Of a kernel that takes the inputs, and then writes one array."""
    values = {f"input {number}": array for number, array in enumerate(inputs.values())}
    parameters = [Parameter(label, PointerType(Void(), True, 8)) for label in values]
    parameters.append(Parameter(path, PointerType(Void(), False, 8), out=True))
    signature = Signature("", Void(), tuple(parameters), "")
    values[path] = np.zeros(expected.shape, expected.dtype)
    return Case(signature, Arguments.of(signature, values), {path: expected})
