"""One run of `check` or `tune`: examines every candidate, then ranks the correct ones."""

from __future__ import annotations

import math
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from kernyard.build import cache
from kernyard.checking.candidates import Bundle, Candidate, pack
from kernyard.checking.dispatch import dispatch, run_one
from kernyard.checking.examine import CheckWarning, examine, verdict_of_fault
from kernyard.checking.faults import verdict_of_lost
from kernyard.checking.journal import Journal
from kernyard.checking.options import CheckOptions
from kernyard.checking.plan import Prepared, prepare
from kernyard.checking.pool import ProcessPool
from kernyard.checking.prototypes import NothingBuildsError
from kernyard.checking.ranking import Estimate, estimates, rank_beside, standings
from kernyard.checking.rates import work_of
from kernyard.checking.sanitizing import can_sanitize, examine_sanitized, require_sanitizer, unsound_inputs
from kernyard.checking.target import Setup, machine_name
from kernyard.checking.timing import Timings, race
from kernyard.checking.winner import write_winner
from kernyard.errors import ArgumentError, LoadError, listed
from kernyard.runtime.backend import Cost
from kernyard.runtime.target import Target
from kernyard.targets.registry import usable_cpus
from kernyard.verdicts.verdict import Reason, Standing, Verdict

_REFERENCE = -1  # its number among the candidates


@dataclass(frozen=True)
class Search:
    """What `tune` adds to a check."""

    seconds: float | None  # after which no further variant is started
    output: str | None  # the winner's file
    is_default_output: bool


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
    notes: tuple[str, ...] = ()  # on what every verdict rests
    is_reference_bound: bool = False  # as in Standing
    written: str | None = None  # the winner's file

    @property
    def ranked(self) -> list[Verdict]:
        """The best first, and the rejected last."""
        return sorted(self.verdicts, key=order_of)


def order_of(verdict: Verdict) -> tuple[bool, float, float]:
    standing = verdict.standing
    return (not verdict.ok, standing.rank if standing else math.inf, standing.value if standing else 0)


def check_all(
    options: CheckOptions,
    setup: Setup,
    subject: object,
    enter: Callable[[int], Sequence[Candidate]],
    search: Search | None = None,
) -> Results:
    """`enter` gives the candidates for a seed. `subject` tells them from those of other runs."""
    reference = options.reference
    name = cache.key(os.getcwd(), subject, reference.name, setup.spec)
    with Journal(options.results, name) as journal, ExitStack() as opened:
        seed = int.from_bytes(os.urandom(6)) if options.seed is None else options.seed  # too long to search
        earlier = journal.seeds if options.seed is None else []
        if not (candidates := enter(earlier[0] if earlier else seed)):
            raise ArgumentError("there are no candidates to check")
        if options.sanitize:
            require_sanitizer(setup, candidates)
        if earlier and not (journal.is_kept and _has_new(candidates, setup, journal)):
            seed = earlier[-1]
        journal.begin(seed)
        results = Results([], seed, reference.name, setup.spec, left_out=reference.left_out)
        options.progress("preparing", 0, 1)
        executor = options.executor or opened.enter_context(_open_executor(options, setup))
        try:
            is_sampled = search is not None and search.seconds is not None
            plan = prepare(options, setup, candidates, executor, seed, is_sampled)
        except NothingBuildsError as error:
            verdicts = {number: replace(verdict, seed=seed) for number, verdict in error.verdicts.items()}
        else:
            options.progress("preparing", 1, 1)
            check = _Check(options, search, plan, candidates, executor, journal, seed)
            results, verdicts = check.complete(results), check.verdicts
        journal.finish()
    named = [
        replace(verdict, name=candidates[number].name, variant=candidates[number].variant)
        for number, verdict in sorted(verdicts.items())
    ]
    return replace(results, verdicts=named)


def _has_new(candidates: Sequence[Candidate], setup: Setup, journal: Journal) -> bool:
    """The author of a new one may have been shown an earlier seed, or the inputs that it gave."""
    for candidate in candidates:
        with suppress(LoadError):
            if pack(candidate.code, setup.hidden).digest not in journal.candidates:
                return True
    return False


def _open_executor(options: CheckOptions, setup: Setup) -> Executor:
    if options.ray:
        from kernyard.checking.cluster import RayExecutor

        return RayExecutor("auto" if options.ray is True else options.ray, setup)
    size = 1 if setup.is_one_device else options.jobs or usable_cpus()
    # No other process could use an open Target, or import a comparer that no file was named for.
    stays_here = isinstance(setup.target, Target) or (options.comparer and not options.comparer.path)
    return ThreadPoolExecutor(size) if stays_here else ProcessPool(size)


def _counted(verdict: Verdict) -> Estimate | None:
    count = verdict.cost.instructions if verdict.cost else None
    return None if count is None else Estimate(count, count, count, machine_name())


@dataclass
class _Check:
    options: CheckOptions
    search: Search | None
    plan: Prepared
    candidates: Sequence[Candidate]
    executor: Executor
    journal: Journal
    seed: int
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    digests: dict[int, str] = field(default_factory=dict)  # of the files that were examined
    resumed: int = 0

    def complete(self, results: Results) -> Results:
        """Fills `verdicts`, and adds all else to the results."""
        job, is_counted = self.plan.job, self.plan.capabilities.counts_instructions
        work = work_of(job.timed[0], self.options.flops)
        is_ranked, notes = self.options.rank, job.notes
        if is_ranked and not self.plan.capabilities.ranks:
            why = f"the time on {job.setup.spec} is the emulator's, and not a kernel's"
            if self.search:
                raise ArgumentError(f"{why}; tune on a real processor, such as over ssh://")
            is_ranked, notes = False, (*notes, f"nothing is ranked, since {why}")
        self._examine_all()
        ranks, reference = self._rank() if is_ranked else ({}, None)
        for number, standing in ranks.items():
            verdict = replace(self.verdicts[number], standing=standing)
            if not is_counted:
                verdict = replace(verdict, standing=work.rated(standing), cost=Cost(seconds=standing.value))
            self.verdicts[number] = verdict
        left = [self.candidates[number].name for number in self._correct() if number not in ranks]
        if is_ranked and is_counted and left:
            notes += (f"not ranked, since host code may do work that is not counted: {listed(left, 10)}",)
        written = None
        if self.search and (correct := self._correct()):
            best = self._bundle(min(correct, key=lambda number: order_of(self.verdicts[number])))
            if (written := self.search.output) is not None:
                write_winner(written, self.search.is_default_output, self.executor, job, best)
        return replace(
            results,
            prototype=job.signature.text,
            inputs=len(job.cases),
            timed_on=job.timed.entries[0].size,
            notes=notes,
            unit="instructions" if is_counted else "seconds",
            reference_value=reference.value if reference else None,
            is_reference_bound=bool(reference and reference.is_bound),
            resumed=self.resumed,
            written=written,
        )

    def _bundle(self, number: int) -> Bundle:
        """Raises LoadError, also for files that are no longer those that were examined."""
        if number == _REFERENCE and self.plan.reference:
            return self.plan.reference
        bundle = pack(self.candidates[number].code, self.plan.job.setup.hidden)
        if self.digests.setdefault(number, digest := bundle.digest) != digest:
            raise LoadError(f"{self.candidates[number].name} was edited while it was checked; run again")
        return bundle

    def _examine_all(self) -> None:
        self.options.progress("checking", 0, len(self.candidates))
        task: Callable[..., Verdict] = examine
        if self.options.sanitize:
            task = partial(examine_sanitized, left_out=self._unsound_inputs())
        for (number, key), result in dispatch(self.executor, task, self._examinations()):
            if isinstance(result, Exception):
                self._settle(number, verdict_of_lost(result))
            else:
                result = replace(result, seed=self.seed)
                self.journal.put(key, self.candidates[number].name, result, self.digests[number])
                self._settle(number, result)

    def _unsound_inputs(self) -> frozenset[int]:
        """No candidate is blamed for what the reference does too, such as to overflow."""
        reference, job = self.plan.reference, self.plan.job
        if reference is None or not can_sanitize(reference.request.files):
            return frozenset()
        numbers, fault = run_one(self.executor, unsound_inputs, job, reference)
        if len(numbers) == len(job.cases):
            raise ArgumentError(f"sanitize finds the reference at fault on every input: {fault}")
        if numbers:
            count = f"{len(numbers)} of the {len(job.cases)} inputs"
            message = f"sanitize leaves out {count}, on which the reference is at fault: {fault}"
            warnings.warn(message, CheckWarning, stacklevel=7)
        return frozenset(numbers)

    def _examinations(self) -> Iterator[tuple[tuple[int, str], tuple[Any, ...]]]:
        seconds = self.search.seconds if self.search else None
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        for number in range(len(self.candidates)):
            if number and time.monotonic() > deadline:
                return
            try:
                bundle = self._bundle(number)
            except LoadError as error:
                self._settle(number, verdict_of_fault(error))
                continue
            key = cache.key(self.plan.key, self.options.sanitize, self.digests[number])
            stored = self.journal.get(key)
            if stored is None or self.options.seed not in (None, stored.seed):
                yield (number, key), (self.plan.job, bundle)
            else:
                self.resumed += 1
                self._settle(number, stored)

    def _settle(self, number: int, verdict: Verdict) -> None:
        self._note(number, verdict)
        self.options.progress("checking", len(self.verdicts), len(self.candidates))

    def _note(self, number: int, verdict: Verdict) -> None:
        verdict = replace(verdict, seed=self.seed) if verdict.seed is None else verdict
        self.verdicts[number] = self.plan.failures.add(verdict) if verdict.seed == self.seed else verdict

    def _correct(self) -> list[int]:
        return [number for number, verdict in sorted(self.verdicts.items()) if verdict.ok]

    def _rank(self) -> tuple[dict[int, Standing], Estimate | None]:
        """The standings, and the reference's figure."""
        if self.plan.capabilities.counts_instructions:
            return self._rank_by_instructions()
        has_reference = self.plan.reference is not None
        while correct := self._correct():
            baseline = _REFERENCE if has_reference else correct[0]
            if (found := rank_beside(baseline, correct, self._time)) is not None:
                reference = found.pop(_REFERENCE, None)
                return standings(found, reference), reference
            has_reference = False
        return {}, None

    def _rank_by_instructions(self) -> tuple[dict[int, Standing], Estimate | None]:
        job, reference = self.plan.job, None
        if self.plan.reference:
            own = run_one(self.executor, examine, replace(job, cases=job.timed), self.plan.reference)
            reference = _counted(own)
        counts = [(count, n) for n in self._correct() if (count := _counted(self.verdicts[n]))]
        return standings({number: count for count, number in sorted(counts)}, reference), reference

    def _time(self, stage: str, groups: Sequence[Sequence[int]]) -> Iterator[dict[int, Estimate]]:
        """Each group's estimates. One that fails in it gets that verdict, and no estimate."""
        timed: list[tuple[Sequence[int], Timings]] = []

        def tasks() -> Iterator[tuple[tuple[Sequence[int], str], tuple[Any, ...]]]:
            for group in groups:
                bundles = {}
                for number in group:
                    try:
                        bundles[number] = self._bundle(number)
                    except LoadError as error:
                        self._note(number, Verdict(Reason.FAILED, str(error)))
                digests = [bundle.digest for bundle in bundles.values()]
                key = cache.key(self.plan.key, stage, self.options.seed, self.options.rounds, digests)
                if stored := self.journal.get(key):
                    timed.append(([*bundles], Timings(*stored)))
                else:
                    yield ([*bundles], key), (self.plan.job, [*bundles.values()], len(groups) == 1)

        self.options.progress(stage, 0, len(groups))
        window = 1 if isinstance(self.executor, ProcessPool) else None  # one machine times one at a time
        for (group, key), result in dispatch(self.executor, race, tasks(), window):
            if isinstance(result, Exception):
                message = f"some candidates are not ranked: their timing {verdict_of_lost(result).message}"
                warnings.warn(message, CheckWarning, stacklevel=2)
            else:
                seeded = [replace(x, seed=self.seed) if isinstance(x, Verdict) else x for x in result.results]
                timed.append((group, result := result._replace(results=seeded)))
                if result.may_be_kept:
                    self.journal.put(key, stage, result)
            self.options.progress(stage, len(timed), len(groups))
        self.options.progress(stage, len(groups), len(groups))
        for group, timings in timed:
            samples = {}
            for number, result in zip(group, timings.results, strict=True):
                if not isinstance(result, Verdict):
                    samples[number] = result
                elif number != _REFERENCE:
                    self._note(number, result)
            yield dict(
                zip(samples, estimates([*samples.values()], timings.empty, timings.machine), strict=True)
            )
