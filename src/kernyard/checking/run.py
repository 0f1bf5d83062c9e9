"""One run of `check` or `tune`: examines every candidate, then ranks the correct ones."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from kernyard.build import cache
from kernyard.build.request import Request
from kernyard.checking.candidates import Bundle, Candidate, pack
from kernyard.checking.dispatch import dispatch
from kernyard.checking.examine import examine, verdict_of_fault
from kernyard.checking.journal import Journal, decode_verdict, encode_verdict
from kernyard.checking.plan import CheckWarning, NothingBuildsError, Prepared, Question, prepare
from kernyard.checking.pool import ProcessPool
from kernyard.checking.ranking import Estimate, estimate, standings
from kernyard.checking.target import Setup, machine_name
from kernyard.checking.timing import Timings, race
from kernyard.errors import ArgumentError, LoadError
from kernyard.runtime.backend import Cost
from kernyard.targets.registry import usable_cpus
from kernyard.verdicts.verdict import Standing, Verdict

# Gets a stage's name, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]

FINALISTS = 16
_GROUP = 24
_REFERENCE = -1  # its number among the candidates


@dataclass(frozen=True)
class CheckSettings:
    question: Question
    setup: Setup
    seed: int | None = None
    executor: Executor | None = None
    ray: str | None = None
    jobs: int | None = None
    results: str | None = None
    rank: bool = True
    progress: Progress = lambda *_: None
    seconds: float | None = None  # after which no further candidate is started


@dataclass(frozen=True)
class Results:
    verdicts: Sequence[Verdict]
    seed: int
    reference: str
    target: str
    prototype: str = ""
    inputs: int = 0
    timed_on: str = ""  # the label of the size or launch
    unit: str = "seconds"  # of the standings; or "instructions"
    reference_value: float | None = None
    resumed: int = 0  # verdicts that an earlier run had stored
    left_out: int = 0  # chosen launches of a capture that no candidate was judged on

    @property
    def ranked(self) -> list[Verdict]:
        """The best first, and the rejected last."""
        return sorted(self.verdicts, key=order_of)


def order_of(verdict: Verdict) -> tuple[bool, float, float]:
    standing = verdict.standing
    return (not verdict.ok, standing.rank if standing else math.inf, standing.value if standing else 0)


def check_all(run: CheckSettings, subject: object, enter: Callable[[int], Sequence[Candidate]]) -> Results:
    """`enter` gives the candidates for a seed. `subject` tells them from those of other runs."""
    question = run.question
    name = cache.key(os.getcwd(), subject, question.reference.name, run.setup.spec)
    with Journal(run.results, name, run.seed) as journal, ExitStack() as opened:
        if not (candidates := enter(journal.seed)):
            raise ArgumentError("there are no candidates to check")
        results = Results([], journal.seed, question.reference.name, run.setup.spec)
        run.progress("preparing", 0, 1)
        executor = run.executor or opened.enter_context(_open_executor(run))
        try:
            plan = prepare(question, run.setup, candidates, executor, journal.seed)
        except NothingBuildsError as error:
            verdicts = error.verdicts
        else:
            run.progress("preparing", 1, 1)
            check = _Check(run, plan, candidates, executor, journal)
            results, verdicts = check.complete(results), check.verdicts
        journal.finish()
    named = [
        replace(verdict, name=candidates[number].name, variant=candidates[number].variant, seed=journal.seed)
        for number, verdict in sorted(verdicts.items())
    ]
    return replace(results, verdicts=named, left_out=question.reference.left_out)


def _open_executor(run: CheckSettings) -> Executor:
    if run.ray is not None:
        from kernyard.checking.cluster import RayExecutor

        return RayExecutor(run.ray, run.setup)
    if not isinstance(run.setup.target, str):
        return ThreadPoolExecutor(1)
    return ProcessPool(1 if run.setup.is_one_device else run.jobs or usable_cpus())


class _Check:
    def __init__(
        self,
        run: CheckSettings,
        plan: Prepared,
        candidates: Sequence[Candidate],
        executor: Executor,
        journal: Journal,
    ) -> None:
        self._run, self._plan, self._candidates = run, plan, candidates
        self._executor, self._journal = executor, journal
        self.verdicts: dict[int, Verdict] = {}
        self._resumed = 0

    def complete(self, results: Results) -> Results:
        """Fills `verdicts`, and adds all else to the results."""
        job, is_counted = self._plan.job, self._plan.counts_instructions
        self._examine_all()
        ranks, reference_value = self._rank() if self._run.rank else ({}, None)
        for number, standing in ranks.items():
            verdict = self.verdicts[number]
            cost = verdict.cost if is_counted else Cost(seconds=standing.value)
            self.verdicts[number] = replace(verdict, standing=standing, cost=cost)
        return replace(
            results,
            prototype=job.signature.text,
            inputs=len(job.cases),
            timed_on=job.timed[0].label.removesuffix("input 1").removesuffix(", "),
            unit="instructions" if is_counted else "seconds",
            reference_value=reference_value,
            resumed=self._resumed,
        )

    def _bundle_again(self, number: int) -> Bundle:
        """A file that has gone since it was examined fails to build when it is timed."""
        if number == _REFERENCE and self._plan.reference:
            return self._plan.reference
        try:
            return pack(self._candidates[number], self._plan.job.setup.hidden)
        except LoadError:
            return Bundle(Request(()), None, {})

    def _examine_all(self) -> None:
        self._run.progress("checking", 0, len(self._candidates))
        for (number, key), result in dispatch(self._executor, examine, self._examinations()):
            if isinstance(result, Exception):
                result = verdict_of_fault(result)
            else:
                self._journal.put(key, self._candidates[number].name, encode_verdict(result))
            self._settle(number, result)

    def _examinations(self) -> Iterator[tuple[tuple[int, str], tuple[Any, ...]]]:
        start = time.monotonic()
        for number in range(len(self._candidates)):
            if number and self._run.seconds is not None and time.monotonic() - start > self._run.seconds:
                return
            try:
                bundle = pack(self._candidates[number], self._plan.job.setup.hidden)
            except LoadError as error:
                self._settle(number, verdict_of_fault(error))
                continue
            key = cache.key(self._plan.key, bundle.digest)
            if stored := self._journal.get(key):
                self._resumed += 1
                self._settle(number, decode_verdict(stored))
            else:
                yield (number, key), (self._plan.job, bundle)

    def _settle(self, number: int, verdict: Verdict) -> None:
        self.verdicts[number] = verdict
        self._run.progress("checking", len(self.verdicts), len(self._candidates))

    def _correct(self) -> list[int]:
        return [number for number, verdict in sorted(self.verdicts.items()) if verdict.ok]

    def _rank(self) -> tuple[dict[int, Standing], float | None]:
        """The standings, and the reference's figure."""
        if self._plan.counts_instructions:
            counts = [((self.verdicts[n].cost or Cost()).instructions or 0, n) for n in self._correct()]
            ordered = {n: Estimate(count, count, count, machine_name()) for count, n in sorted(counts)}
            return standings(ordered, self._plan.reference_instructions), self._plan.reference_instructions
        has_reference = self._plan.reference is not None
        while correct := self._correct():
            baseline = _REFERENCE if has_reference else correct[0]
            if (found := self._rank_beside(baseline, correct)) is not None:
                value = found.pop(_REFERENCE).value if _REFERENCE in found else None
                return standings(found, value), value
            has_reference = False
        return {}, None

    def _rank_beside(self, baseline: int, numbers: Sequence[int]) -> dict[int, Estimate] | None:
        """The best first; None if the baseline fails. Many are timed in groups, and the best again."""
        others = [number for number in numbers if number != baseline]
        ratios: dict[int, Estimate] = {}
        if len(others) > _GROUP:
            count = -(-len(others) // _GROUP)
            for group in self._time("timing", [[baseline, *others[i::count]] for i in range(count)]):
                if baseline not in group:
                    return None
                ratios.update(
                    (n, each.relative_to(group[baseline])) for n, each in group.items() if n != baseline
                )
            others = sorted(ratios, key=lambda number: ratios[number].value)
        finalists, rest = (others[:FINALISTS], others[FINALISTS:]) if ratios else (others, [])
        finals = list(self._time("final" if ratios else "timing", [[baseline, *finalists]]))
        if not finals:
            return {}
        if baseline not in (final := finals[0]):
            return None
        found = {**final, **{number: ratios[number].scaled(final[baseline].value) for number in rest}}
        slowest = max((final[number].value for number in finalists if number in final), default=0.0)
        # One that only a group has timed goes no higher than the finalists, who beat it there.
        return dict(
            sorted(found.items(), key=lambda p: p[1].value if p[0] in final else max(p[1].value, slowest))
        )

    def _time(self, stage: str, groups: Sequence[Sequence[int]]) -> Iterator[dict[int, Estimate]]:
        """Each group's estimates. One that fails in it gets that verdict, and no estimate."""
        stored: list[tuple[Sequence[int], Timings]] = []

        def tasks() -> Iterator[tuple[tuple[Sequence[int], str], tuple[Any, ...]]]:
            for group in groups:
                bundles = [self._bundle_again(number) for number in group]
                key = cache.key(self._plan.key, stage, [bundle.digest for bundle in bundles])
                if data := self._journal.get(key):
                    stored.append((group, _decode_timings(data)))
                else:
                    yield (group, key), (self._plan.job, bundles)

        self._run.progress(stage, 0, len(groups))
        window = 1 if isinstance(self._executor, ProcessPool) else None  # one machine times one at a time
        for done, ((group, key), result) in enumerate(dispatch(self._executor, race, tasks(), window), 1):
            self._run.progress(stage, done + len(stored), len(groups))
            if isinstance(result, Exception):
                message = f"some candidates are not ranked, as their timing was lost each time: {result}"
                warnings.warn(message, CheckWarning, stacklevel=2)
                continue
            self._journal.put(key, stage, _encode_timings(result))
            yield self._estimates(group, result)
        self._run.progress(stage, len(groups), len(groups))
        yield from (self._estimates(group, result) for group, result in stored)

    def _estimates(self, group: Sequence[int], result: Timings) -> dict[int, Estimate]:
        found = {}
        for number, samples in zip(group, result.results, strict=True):
            if not isinstance(samples, Verdict):
                found[number] = estimate(samples, result.empty, result.machine)
            elif number != _REFERENCE:
                self.verdicts[number] = samples
        return found


def _encode_timings(result: Timings) -> dict[str, Any]:
    results = [encode_verdict(each) if isinstance(each, Verdict) else each for each in result.results]
    return {**result._asdict(), "results": results}


def _decode_timings(data: Mapping[str, Any]) -> Timings:
    results = [decode_verdict(each) if isinstance(each, dict) else each for each in data["results"]]
    return Timings(results, data["empty"], data["machine"])
