"""The cases of a check against a capture: its launches, and more like them where its code can run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from kernyard.captures.reader import Launch
from kernyard.checking.cases import CaseMaker
from kernyard.checking.domain import Finding
from kernyard.checking.examine import CANDIDATES_FAULT
from kernyard.checking.faults import raise_if_machines
from kernyard.checking.inputs import SURROUNDINGS, InputSize, allotted, digest, digest_of, require_room
from kernyard.checking.shelf import HELD_BYTES
from kernyard.errors import ArgumentError
from kernyard.runtime.arguments import View
from kernyard.runtime.walking import leaves
from kernyard.verdicts.comparison import DEFAULT_TOLERANCE, is_float, same_elements
from kernyard.verdicts.judge import Case, differences, out_arrays
from kernyard.verdicts.numbers import numbers_read
from kernyard.verdicts.poison import poison, poison_of
from kernyard.verdicts.second_look import SETUP_HINT

_MOST_VARIED = 16  # forms of launch whose floats are varied


class CapturedCases(CaseMaker):
    """Launches of one form, that is with the same shapes and integers, count as one size."""

    def make(self, launches: Mapping[str, Launch]) -> None:
        self._sizes: dict[str, InputSize] = {}  # by form
        self._firsts: dict[str, int] = {}  # by size: a case that the captured code gives again here
        self._unrepeated: list[str] = []  # why it does not, for each of the others
        self._problem = "" if self.code else "is missing or calls Python"
        self.longest = max(launch.seconds or 0 for launch in launches.values())
        self._judge_launches(lambda: self._read(launches))
        captured, sizes = len(self.cases), sorted(self._sizes.values(), key=lambda size: size.nbytes)
        self.fingerprint = [*self.fingerprint, self._inputs.function]
        self._vary([size for size in sizes if size.label in self._firsts])
        self._note_limits(captured)
        # So that no poison passes for an answer, and a stray read shows.
        numbers = range(len(self.cases), len(SURROUNDINGS))
        label, first = next(iter(launches.items()))
        self._repeats.add(again := f"{label}, again")
        self._judge_launches(lambda: (self._dressed(first, first.case(), x, again) for x in numbers))
        left_out, entries = self._left_out(), self.cases.entries
        alike = [n for n in self._distinct if entries[n].size == sizes[-1].label and n not in left_out]
        timed = [number for number in alike if number < captured]
        if len(timed) == 1 and sizes[-1].nbytes > HELD_BYTES:  # a drawn one warms up
            timed[:0] = [number for number in alike if entries[number].family][:1]
        self._finish([size.label for size in sizes], left_out, timed)
        if sizes[-1].label not in self._firsts:
            self.code = None

    def _judge_launches(self, cases: Callable[[], Iterator[Case]]) -> None:
        if not self._problem:
            try:
                self._run(cases(), self._take_launch, self._study)
            except CANDIDATES_FAULT as error:
                raise_if_machines(error)
                if self.cases:
                    raise
                self._problem = "does not build or load here"
                self._seen.clear()
        for case in cases() if self._problem else ():
            self._take_launch(case, Finding(problem=self._problem))

    def _read(self, launches: Mapping[str, Launch]) -> Iterator[Case]:
        """Each distinct one."""
        total = 0

        def read(label: str, launch: Launch) -> Case | None:
            nonlocal total
            require_room(total + launch.nbytes)
            if (key := digest_of(case := launch.case())) in self._seen:
                return None
            number, total = len(self._seen), total + launch.nbytes
            self._seen.add(key)
            self.fingerprint.append((key, digest(case.expected)))
            return self._dressed(launch, case, number, label)

        return filter(None, map(read, launches, launches.values()))

    def _dressed(self, launch: Launch, case: Case, number: int, label: str) -> Case:
        """With its size, and the poison and the surroundings of the input of that number."""
        self._study.unchanged[label] = launch.unchanged()
        integers = {name: x for name, x in case.arguments.values.items() if isinstance(x, int | np.integer)}
        size = self._sizes.setdefault(_form(case), InputSize(label, integers, launch.nbytes))
        poison(case.signature, case.arguments, number)
        case = replace(case, label=label, size=size.label, slack=None)
        return case.surrounded(SURROUNDINGS[number % len(SURROUNDINGS)])

    def _take_launch(self, case: Case, finding: Finding) -> None:
        self._require_outputs(case, Finding(case.expected))
        if finding.problem:
            self._unrepeated.append(finding.problem)
            self._keep(case, finding)
        else:
            self._firsts.setdefault(case.size, len(self.cases))
            self._keep(replace(case, expected=finding.expected, slack=finding.slack), finding)

    def _vary(self, sizes: list[InputSize]) -> None:
        is_asked = bool(self._inputs.ranges or self._inputs.function)
        if is_asked and not sizes:
            raise ArgumentError(
                f"the captured code {self._unrepeated[0]}, so nothing can say what to expect of other "
                "inputs; leave out --range and --inputs, or check against a source"
            )
        if len(sizes) > _MOST_VARIED:
            sizes = [sizes[i * (len(sizes) - 1) // (_MOST_VARIED - 1)] for i in range(_MOST_VARIED)]
        for size in sizes:
            self._poison_unread(self._firsts[size.label])
        if sizes and (is_asked or _reads_floats(self.cases[self._firsts[sizes[0].label]])):
            self._draw(allotted(sizes, is_optional=True), lambda size: self.cases[self._firsts[size.label]])

    def _poison_unread(self, number: int) -> None:
        """An array that may be read and written, such as C of a gemm, is not read when beta is zero."""
        case = self.cases[number]
        outputs = case.before.outputs.keys() - set(out_arrays(case.signature, case.arguments))
        outputs -= case.signature.uses.keys()  # which say so themselves
        views = case.arguments.views
        alone = [path for path in views if path in outputs and not case.arguments.shared_with([path])]
        del case

        def trial(path: str) -> Case:
            case = self.cases[number]
            arguments = case.arguments.copy()
            array = arguments.array(views[path])
            array[...] = poison_of(array.dtype, 0)
            return replace(
                case,
                arguments=arguments,
                expected=None,
                slack=None,
                label=f"{case.label}, with {path} poisoned",
            )

        def take(poisoned: Case, finding: Finding) -> None:
            path, case = alone[len(taken)], self.cases[number]
            taken.append(path)
            if finding.expected is None or case.expected is None:
                return
            # What the launch leaves alone, such as the gaps between rows, stays poison.
            is_left = same_elements(finding.expected[path], poisoned.before.outputs[path])
            is_gap = is_left & same_elements(case.expected[path], case.before.outputs[path])
            found = differences(case, finding.expected, DEFAULT_TOLERANCE)
            if not is_left.all() and all(x.name == path and is_gap[x.mask].all() for x in found):
                self._repeats.add(poisoned.label)
                self._keep(replace(poisoned, expected=finding.expected, slack=case.slack), finding)

        taken: list[str] = []
        self._run(map(trial, alone), take, replace(self._study, is_measured=False))

    def _note_limits(self, captured: int) -> None:
        launches = f"{captured:,} captured launch{'es' * (captured != 1)}"
        if self._unrepeated:
            share = "" if len(self._unrepeated) == captured else f"for {len(self._unrepeated):,} of them "
            only = "only " * (not self._firsts)
            self.notes.append(
                f"it rests {only}on the data of {launches}, {share}with a fixed tolerance, "
                f"since the captured code {self._unrepeated[0].splitlines()[0]}"
                + f"; {SETUP_HINT}"
                * (not self._problem)
            )
        elif not any(entry.family for entry in self.cases.entries):
            self.notes.append(
                f"it rests only on the data of {launches}, since no floats could be varied; "
                "name other arrays with --range (ranges=) or --inputs (inputs=)"
            )


def _form(case: Case) -> str:
    """With which of its floats are zero, since a kernel may then read less."""

    def part(value: object) -> object:
        if isinstance(value, View):
            return value.shape or part(case.arguments.array(value).item())
        return (
            value
            if isinstance(value, int | np.integer)
            else isinstance(value, float | complex | np.inexact) and not value
        )

    return repr([case.bare().arguments.options, *map(part, leaves(case.arguments.values).values())])


def _reads_floats(case: Case) -> bool:
    return any(array.ndim and is_float(array) for array in numbers_read(case).values())
