"""Compares two captures that have the same launches, one pair at a time."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernyard.captures.diff import result
from kernyard.captures.diff.result import Deviation, Diff
from kernyard.captures.diff.steps import Contents, Steps, contents_of, deviations, written_by_either
from kernyard.captures.reader import Capture, Launch
from kernyard.captures.values import Opaque
from kernyard.errors import Error
from kernyard.runtime.backend import Cost
from kernyard.runtime.walking import leaves
from kernyard.verdicts.comparison import is_like, same_elements
from kernyard.verdicts.judge import Answer, Case, outputs_of

_Kernel = tuple[str, str]  # its name and its library
_Turn = tuple[_Kernel, object]
_Inherited = set[tuple[Contents, Contents]]  # outputs that earlier launches were right to give differently


class Pairing:
    """A launch goes with that of the same kernel and id, in the process that began at the same turn.

    Of kernels that share a name, those go together whose libraries' paths end most alike, and then those
    that began at the same turn: another build may lie elsewhere, and generated code has any name.
    """

    def __init__(self, a: Capture, b: Capture) -> None:
        self.a, self.b, self._threads = a, b, 0
        turns = [self._turns(each) for each in (a, b)]
        partners = _partners(*turns)
        ours, theirs = _places(turns[0], {}), _places(turns[1], partners)
        count = min(len(ours), len(theirs))
        starts = [list(places)[:count] for places in (ours, theirs)]
        self.is_whole = set(starts[0]) == set(starts[1])  # one of them may end early
        self.may_have_raced = starts[0] != starts[1] or self._threads > 2
        self.pairs = [(ours[key], theirs[key]) for key in starts[1]] if self.is_whole else []

    def _turns(self, capture: Capture) -> list[_Turn]:
        processes, threads, turns = dict[int, int](), set(), list[_Turn]()
        for launch in capture:
            turn = processes.setdefault(launch.process, len(processes))
            turns.append(
                ((launch.kernel, launch.library or ""), (turn, launch.id, len(launch.input_outline)))
            )
            threads.add((launch.process, launch.thread))
        self._threads += len(threads)
        return turns


def _places(turns: Sequence[_Turn], partners: Mapping[_Kernel, _Kernel]) -> dict[object, int]:
    seen, places = Counter[object](), dict[object, int]()
    for place, (kernel, turn) in enumerate(turns):
        seen[key := (partners.get(kernel, kernel), turn)] += 1  # ids restart at exec
        places[key, seen[key]] = place
    return places


def _partners(a: Sequence[_Turn], b: Sequence[_Turn]) -> dict[_Kernel, _Kernel]:
    """For each kernel of B, that of A."""
    ours, theirs = (dict.fromkeys(kernel for kernel, _ in turns) for turns in (a, b))
    partners: dict[_Kernel, _Kernel] = {}
    for depth in reversed(range(1 + max(library.count("/") for _, library in ours))):
        waiting = defaultdict[object, list[_Kernel]](list)
        for kernel in ours:
            waiting[kernel[0], *kernel[1].split("/")[::-1][:depth]].append(kernel)
        for kernel in (x for x in theirs if x not in partners):
            if alike := waiting[kernel[0], *kernel[1].split("/")[::-1][:depth]]:
                del ours[partners.setdefault(kernel, alike.pop(0))]
    return partners


def compare_by_kernel(
    pairing: Pairing, steps: Steps, progress: Callable[[str], None]
) -> Diff | list[Deviation]:
    """What differs first; or if nothing does, all that rounding has moved."""
    first, rows, inherited = None, list[Deviation](), _Inherited()
    for i, j in pairing.pairs:
        pair = _Pair(pairing.a[i], pairing.b[j], steps)
        progress(f"comparing {pair.b.label}")
        own = deviations(i, j, pair.b, pair.compared, pair.expected)
        if first is None and (first := pair.fault(inherited)) is not None:
            rows.clear()
        elif first is None:
            steps.accept(own)
            inherited.update(pair.unequal_outputs())
        rows += own
    if first is not None:
        return replace(first, growth=tuple(rows))
    for side, capture in (("A", pairing.a), ("B", pairing.b)):
        if len(capture) > len(pairing.pairs):
            return result.of_missing(capture[len(pairing.pairs)], side)
    return rows


def _is_same(a: Any, b: Any) -> bool:
    return bool(same_elements(a, b).all()) if isinstance(a, np.ndarray) and is_like(b, a) else False


def _inputs(case: Case) -> dict[str, Any]:
    values = leaves(case.arguments.resolved())
    return {path: np.array(x) if isinstance(x, np.generic) else x for path, x in values.items()}


class _Pair:
    """B's launch is seen under the names and the signature of A's."""

    def __init__(self, a: Launch, b: Launch, steps: Steps) -> None:
        self.a, self.b, self._steps = a, b, steps
        names = dict(zip(b.input_outline, a.input_outline, strict=True))

        def renamed(values: Mapping[str, Any]) -> dict[str, Any]:
            return {names.get(label, label): value for label, value in values.items()}

        self._own, given = a.case(), b.case().arguments
        arguments = replace(given, values=renamed(given.values), options=self._own.arguments.options)
        self._theirs = Case(self._own.signature, arguments, None)
        self._answer = Answer(
            arguments, {**arguments.copy().resolved(), **renamed(b.outputs)}, Cost(b.result)
        )
        self._outputs = outputs_of(self._theirs, self._answer)
        self.expected = {} if b.error else self._own.expected or {}
        written = written_by_either(
            self.expected, self._own.before.outputs, self._outputs, self._theirs.before.outputs
        )
        self.compared = steps.compare_strictly(replace(self._own, expected=self.expected), written)

    def unequal_outputs(self) -> list[tuple[Contents, Contents]]:
        pairs = (
            (x, self._outputs.get(path)) for path, x in self.expected.items() if isinstance(x, np.ndarray)
        )
        return [
            (contents_of(x), contents_of(y))
            for x, y in pairs
            if y is not None and is_like(y, x) and not _is_same(x, y)
        ]

    def fault(self, inherited: _Inherited) -> Diff | None:
        a, b, steps = self.a, self.b, self._steps
        unequal = dict(self._unequal_inputs(inherited))
        # What an array held before it was written is often just what the memory was last used for.
        overwritten = list(filter(self._is_written, unequal))
        for path in (path for path in unequal if path not in overwritten):
            if found := steps.unexplained(path, *unequal[path]):
                return result.of_input(a, b, found)
        if bool(a.error) != bool(b.error):
            how = f"only in {'A' if a.error else 'B'} it failed: {(a.error or b.error or '').splitlines()[0]}"
            return result.of_launches((a,), (b,), how)
        if not any(each.count for each in self.compared):
            return None
        for path in filter(self._is_read, overwritten):
            if found := steps.unexplained(path, *unequal[path]):
                return result.of_input(a, b, found)
        verdict = steps.judge(
            self._own, self._theirs.arguments, self._answer, steps.originals.runner(a), a.kernel
        )
        if verdict.ok:
            return None
        found = tuple(verdict.differences.values())
        return result.of_launches((a,), (b,), f"the outputs do not: {verdict.message}", found)

    def _unequal_inputs(self, inherited: _Inherited) -> Iterator[tuple[str, tuple[Any, Any]]]:
        theirs = _inputs(self._theirs)
        for path, x in _inputs(self._own).items():
            y: Any = theirs.get(path)
            if isinstance(x, Opaque) or _is_same(x, y):
                continue
            if not (
                isinstance(x, np.ndarray) and is_like(y, x) and (contents_of(x), contents_of(y)) in inherited
            ):
                yield path, (x, y)

    def _is_written(self, path: str) -> bool:
        was, is_now = self._own.before.outputs.get(path), self._theirs.before.outputs.get(path)
        if not isinstance(was, np.ndarray) or not is_like(is_now, was):
            return False
        return not (_is_same(was, self.expected.get(path)) and _is_same(is_now, self._outputs.get(path)))

    def _is_read(self, path: str) -> bool:
        """Whether A's code answers differently if the array starts as it did in B. Members always count."""
        if (view := self._own.arguments.views.get(path)) is None:
            return True
        altered = replace(self._own, arguments=self._own.arguments.copy())
        altered.arguments.array(view)[...] = self._theirs.before.outputs[path]
        run = self._steps.originals.runner(self.a)
        try:
            own, outputs = replace(self._own, expected=run(self._own)), run(altered)
        except Error:
            return False
        written = written_by_either(own.expected or {}, own.before.outputs, outputs, altered.before.outputs)
        return any(each.count for each in self._steps.compare_strictly(own, written))
