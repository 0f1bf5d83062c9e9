"""sanitize=: a second build of each candidate, in which every access and doubtful operation is checked."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kernyard.build.languages import HEADERS, LANGUAGES
from kernyard.checking.candidates import Bundle, Candidate
from kernyard.checking.examine import CANDIDATES_FAULT, Job, examine, verdict_of_fault
from kernyard.checking.faults import raise_if_machines
from kernyard.checking.target import Built, CheckTarget, Setup, task_target
from kernyard.errors import ArgumentError, BuildError, Error, KernelError, LoadError
from kernyard.signature.model import Signature
from kernyard.targets.registry import traits_of
from kernyard.verdicts.verdict import Reason, Verdict

_SLOWDOWN = 30  # of the time limit
_SECONDS_PER_SIZE = 3.0  # after which further inputs of a size are left out, one of each family aside
_NOTHING_TO_ADD = (Reason.DOES_NOT_BUILD, Reason.TIMED_OUT, Reason.BROKE_SANDBOX, Reason.FAILED)


def can_sanitize(files: Sequence[object]) -> bool:
    """Whether all are C or C++."""
    return all(
        b"\0" not in file
        if isinstance(file, bytes)
        else (LANGUAGES | HEADERS).get(Path(str(file)).suffix) in ("c", "c++")
        for file in files
    )


def require_sanitizer(setup: Setup, candidates: Sequence[Candidate]) -> None:
    if not traits_of(setup.target).is_this_machine:
        raise ArgumentError(
            f"sanitize works only on sandbox, not on {setup.spec}; check there in a second run"
        )
    for each in candidates:
        if not can_sanitize(each.code.files):
            raise ArgumentError(
                f"sanitize needs sources in C or C++, and {each.name} is or has something else"
            )


def unsound_inputs(job: Job, reference: Bundle) -> tuple[frozenset[int], str]:
    """A task. The inputs on which the reference itself is at fault, and the first such fault."""
    numbers, first = set(), ""
    for number, error in _faults(job, reference, ()):
        if number is None:
            break
        numbers.add(number)
        first = first or " ".join(str(error).split())
    return frozenset(numbers), first


def examine_sanitized(job: Job, bundle: Bundle, left_out: Collection[int]) -> Verdict:
    """As `examine`. What the sanitizer finds goes before a wrong answer, since it has a line."""
    if (verdict := examine(job, bundle)).reason in _NOTHING_TO_ADD:
        return verdict
    for number, error in _faults(job, bundle, left_out):
        label = "with sanitize" if number is None else job.cases[number].label
        found = verdict_of_fault(error, label)
        if not verdict.ok and number is None:
            break
        return replace(found, input=number, coverage=() if verdict.ok else verdict.coverage)
    return verdict


def _build(opened: CheckTarget, bundle: Bundle, like: Signature) -> Built:
    """An optimiser drops a stray read whose value is not used. But some code builds only with one."""
    sanitized = replace(bundle, request=replace(bundle.request, is_sanitized=True))
    try:
        return opened.build(sanitized.with_flags("-O0"), like)
    except (BuildError, LoadError) as error:
        raise_if_machines(error)
    return opened.build(sanitized, like)


def _faults(job: Job, bundle: Bundle, left_out: Collection[int]) -> Iterator[tuple[int | None, Error]]:
    """By the number of the input, the smallest first; None for a fault in building or loading."""
    spent, seen = defaultdict[str, float](float), set()
    with task_target(job.setup, _SLOWDOWN * job.timeout) as opened:
        try:
            with opened.running(_build(opened, bundle, job.signature)) as kernel:
                for number, (size, family, _, _) in enumerate(job.cases.entries):
                    if number in left_out or (spent[size] > _SECONDS_PER_SIZE and (size, family) in seen):
                        continue
                    start = time.monotonic()
                    try:
                        kernel.run(job.cases[number].bare())
                    except KernelError as error:
                        raise_if_machines(error)
                        yield number, error
                    seen.add((size, family))
                    spent[size] += time.monotonic() - start
        except CANDIDATES_FAULT as error:
            raise_if_machines(error)
            yield None, error
