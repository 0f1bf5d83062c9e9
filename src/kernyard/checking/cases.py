"""Turns drawn inputs into the cases of a check, by what the reference makes of them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from kernyard.captures.stored import C
from kernyard.checking.candidates import Bundle
from kernyard.checking.dispatch import run_one
from kernyard.checking.domain import NOT_FINITE, UNDEFINED, Domain, Finding, Study, study_code, study_function
from kernyard.checking.families import CORE, FAMILIES
from kernyard.checking.functions import ReferenceFunction
from kernyard.checking.inputs import (
    SURROUNDINGS,
    InputMaker,
    InputSize,
    allotted,
    digest,
    digest_of,
    disturbed,
)
from kernyard.checking.shelf import HELD_BYTES, Shelf
from kernyard.checking.target import Setup
from kernyard.errors import ArgumentError
from kernyard.targets.registry import traits_of
from kernyard.verdicts.comparison import Tolerance, same_elements
from kernyard.verdicts.judge import GIVEN, ORDINARY, Case, out_arrays
from kernyard.verdicts.numbers import arrays_of
from kernyard.verdicts.sensitivity import usual_sizes

MOST_TIMED, MOST_TIMED_IF_LARGE = 6, 2
_QUICK_SECONDS = 0.002  # a size at which the reference takes longer gets only the CORE
_FINGERPRINTED_SIZES = 8  # on which a Python function's outputs stand for the function
_ADVICE = "bound its inputs with --range (ranges=), or make them with --inputs (inputs=)"


class CaseMaker:
    """`make` fills in the attributes."""

    def __init__(
        self,
        inputs: InputMaker,
        tolerance: Tolerance,
        setup: Setup,
        executor: Executor,
        code: Bundle | None,
        function: ReferenceFunction | None,
    ) -> None:
        self._inputs, self._setup, self._executor, self._function = inputs, setup, executor, function
        self._study, self._domain = Study(tolerance), Domain()
        self._is_for_this_machine = isinstance(executor, ThreadPoolExecutor | ProcessPoolExecutor)
        self._seen: set[str] = set()
        self._repeats: set[str] = set()  # the labels of the inputs that differ from another only in poison
        self._undefined: list[int] = []
        self._quickest: dict[str, float] = defaultdict(lambda: math.inf)  # seconds, by size
        self._distinct: list[int] = []

        self.code = code  # of the reference, if it works on the target
        self.cases = Shelf(self._is_for_this_machine)  # the smallest size first
        self.timed: list[int] = []
        self.warm_up: Case | None = None
        self.longest = 0.0  # seconds of the reference's slowest call
        self.fingerprint: list[object] = []  # of what decides the cases, but for the seed
        self.notes: list[str] = []  # on what every verdict rests
        self.warnings: list[str] = []

    def _run(self, cases: Iterable[Case], take: Callable[[Case, Finding], None], study: Study) -> None:
        """Has the reference run on them, in batches. No name holds a case meanwhile, as it may be large."""
        waiting = iter(cases)
        while True:
            batch, room = Shelf(self._is_for_this_machine), HELD_BYTES
            while room > 0 and (number := next(map(batch.add, waiting), None)) is not None:
                room -= batch.entries[number].nbytes
            if not batch:
                return
            if self._function:
                findings = list(study_function(self._function, study, batch))
            else:
                findings = run_one(self._executor, study_code, self._setup, self.code, study, batch)
            for number in range(len(batch)):
                take(batch[number], findings.pop(0))

    def _draw(
        self, sizes: list[InputSize], launch_of: Callable[[InputSize], Case | None] = lambda _: None
    ) -> None:
        """First the core at each size, and then the rest where the reference has proved quick."""

        def cases(size: InputSize, numbers: range) -> Iterator[Case]:
            def draw(number: int) -> Case | None:
                case = self._inputs.draw(size, number, launch_of(size))
                if not number:
                    self._study.usual[size.label] = usual_sizes(case)
                if (key := digest_of(case)) in self._seen:
                    self._repeats.add(case.label)
                    return case if number < len(SURROUNDINGS) else None
                self._seen.add(key)
                return case

            return filter(None, map(draw, numbers))

        for start, end in ((0, CORE), (CORE, math.inf)):
            chosen = [size for size in sizes if not start or self._quickest[size.label] < _QUICK_SECONDS]
            drawn = (cases(size, range(start, int(min(end, size.inputs)))) for size in chosen)
            self._run(chain.from_iterable(drawn), self._take, self._study)

    def _take(self, case: Case, finding: Finding) -> None:
        if finding.expected is not None:
            self._require_outputs(case, finding)
            compare = self._study.tolerance.compare
            if compare and not compare(case.arguments.resolved(), finding.expected, finding.expected):
                finding = Finding(problem="is itself rejected by the comparer")
        if self._domain.admits(case.size, case.family, finding):
            self._keep(replace(case, expected=finding.expected, slack=finding.slack), finding)

    def _require_outputs(self, case: Case, finding: Finding) -> None:
        if self.cases:
            return
        if not (expected := finding.expected):
            raise ArgumentError(f"{case.signature.name} has no outputs to compare\n  {case.signature.text}")
        self._study.tolerance.require_outputs({**expected, **arrays_of(expected)})

    def _keep(self, case: Case, finding: Finding) -> None:
        number = self.cases.add(case)
        self._undefined += [number] * finding.is_undefined
        self._distinct += [number] * (case.label not in self._repeats)
        self.longest = max(self.longest, finding.seconds)
        self._quickest[case.size] = min(self._quickest[case.size], finding.seconds)
        self._study.seconds[case.size] = max(self._study.seconds.get(case.size, 0), finding.seconds)

    def _left_out(self) -> set[int]:
        """The cases on which an integer overflows; unless it does on all ordinary ones, as in a hash."""
        entries, undefined = self.cases.entries, set(self._undefined)
        sound = {
            x.size for n, x in enumerate(entries) if x.family in (ORDINARY, GIVEN) and n not in undefined
        }
        left_out = {number for number in undefined if entries[number].size in sound}
        for number in sorted(left_out):
            self._domain.withdraw(entries[number].size, entries[number].family, UNDEFINED)
        return left_out

    def _finish(self, order: list[str], left_out: set[int], timed: list[int]) -> None:
        """Puts the cases in the order of their sizes."""
        entries, places = self.cases.entries, {label: place for place, label in enumerate(order)}
        is_large = entries[timed[0]].nbytes > HELD_BYTES
        timed = timed[: MOST_TIMED_IF_LARGE if is_large else MOST_TIMED]
        if len(timed) == 1 and not is_large:
            self.warm_up = disturbed(self.cases[timed[0]].bare(), self._inputs.seed)
        numbers = sorted(set(range(len(entries))) - left_out, key=lambda n: (places[entries[n].size], n))
        self.cases, self.timed = self.cases.select(numbers), list(map(numbers.index, timed))
        self.notes += self._domain.notes((*FAMILIES, GIVEN))


class DrawnCases(CaseMaker):
    def make(self, given: Iterable[InputSize]) -> None:
        self._unwritten: dict[tuple[str, str], Any] = {}  # by size and array: in all inputs
        sizes = allotted(map(self._inputs.weighed, given))
        self._draw(sizes)
        self._require_domain(sizes)
        self._require_written()
        left_out, entries = self._left_out(), self.cases.entries
        usable = [number for number in self._distinct if number not in left_out] or [0]
        places = {size.label: size.place for size in sizes}
        largest = max((entries[number].size for number in usable), key=places.__getitem__)
        alike = [number for number in usable if entries[number].size == largest]
        timed = [number for number in alike if entries[number].family in (ORDINARY, GIVEN)]
        self._finish(list(places), left_out, timed or alike)
        if len(usable) == 1:
            self.warnings.append(
                "every argument is fixed, so there is only one input; leave an array out to have it drawn"
            )
        if (problems := self._domain.problems(ORDINARY)) and all(problems):
            self.warnings.append(
                f"on all ordinary inputs the reference {problems[0].splitlines()[0]}; {_ADVICE}"
            )
        self.fingerprint = [self._fingerprint(size, len(sizes)) for size in sizes]

    def _keep(self, case: Case, finding: Finding) -> None:
        super()._keep(case, finding)
        if self._function or traits_of(self._setup.target).language != C:
            for label in out_arrays(case.signature, case.arguments):
                so_far = self._unwritten.get((case.size, label), np.True_)
                if so_far.any():
                    is_left: Any = same_elements(case.before.outputs[label], (case.expected or {})[label])
                    is_left = is_left & so_far if so_far.shape in ((), is_left.shape) else np.False_
                    self._unwritten[case.size, label] = (
                        is_left if is_left.any() or not is_left.size else np.False_
                    )

    def _require_domain(self, sizes: list[InputSize]) -> None:
        """A size at which there is never a finite answer, such as the mean of nothing, is only left out."""
        for size in (size for size in sizes if size.label not in self._study.seconds):
            problem, at = self._domain.inputs.pop(size.label)[0][1], f" at {size.label}" * bool(size.label)
            if problem != NOT_FINITE or not self.cases:
                raise ArgumentError(
                    f"no family of inputs is within the domain{at}; {_ADVICE}. "
                    f"With seed {self._inputs.seed}, the reference {problem}"
                )
            self.notes.append(f"{size.label} is left out, since the reference {problem} there")

    def _require_written(self) -> None:
        signature = self._inputs.signature
        for (size, label), is_left in self._unwritten.items():
            if self._function:  # one that forgets to return would have every right kernel fail
                masks = [mask for (_, name), mask in self._unwritten.items() if name == label and mask.size]
                if masks and all(mask.all() for mask in masks):
                    raise ArgumentError(
                        f"{self._function.name} neither returned nor wrote {label}\n  {signature.text}"
                    )
            elif is_left.any():
                name = next(iter(traits_of(self._setup.target).work_sizes), "size")
                raise ArgumentError(
                    f"the reference leaves {is_left.sum()} of the {is_left.size} elements of {label} "
                    f"unwritten{f' at {size}' * bool(size)}, so those would not be checked; give a "
                    f"--{name.replace('_', '-')} ({name}=) that follows the size, as an expression. "
                    f"If that is meant, as in a filter, declare {label} without KY_OUT\n  {signature.text}"
                )

    def _fingerprint(self, size: InputSize, sizes: int) -> object:
        """The user's functions are known by their text, and by what they make of one fixed input."""
        function, drawing = self._function, self._inputs.function
        found: list[Any] = [size.label, digest(size.given), function, drawing]
        if (function or drawing) and (size.place < _FINGERPRINTED_SIZES or size.place == sizes - 1):
            case = replace(self._inputs, seed=0).draw(size, 0)
            found.append(digest_of(case))
            if function:
                [finding] = study_function(function, replace(self._study, is_measured=False), [case])
                found.append(digest(finding.expected))
        return found
