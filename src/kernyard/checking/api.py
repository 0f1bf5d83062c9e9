"""`check` and `tune`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

from kernyard.build.request import BUILD_OPTIONS, Files, PathLike, make_request
from kernyard.checking import tuning
from kernyard.checking.candidates import list_candidates, make_candidate
from kernyard.checking.contest import Progress, Results, Run, hold_contest
from kernyard.checking.inputs import value_lists
from kernyard.checking.plan import Question
from kernyard.checking.references import find_reference
from kernyard.checking.report import write_report
from kernyard.checking.station import Setup
from kernyard.errors import ArgumentError
from kernyard.runtime.kernel import checked_timeout
from kernyard.runtime.target import Target
from kernyard.verdicts.comparison import Tolerance
from kernyard.verdicts.verdict import Verdict

DEFAULT_BUILD_TIMEOUT = 60.0


def check(
    candidates: Iterable[Files] | Mapping[str, Files] | PathLike | bytes,
    *,
    against: Any,
    kernel: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    target: str | Target = "sandbox",
    rtol: float | None = None,
    atol: float | None = None,
    seed: int | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> list[Verdict]:
    """A Verdict for each candidate, in order. The correct ones are ranked: see `Verdict.standing`.

    candidates: each a path, the bytes of C source, or a list of these; or a directory; or a dict by name.
    against: a C file, a Python function or "ref.py:name", or a capture.
    arguments: values by parameter. Arrays and floats that are left out are drawn afresh for each input.
    sweep: the values to try for some parameters, such as {"n": [1, 17, 1000]}.
    seed: by default a random one, which each Verdict has.
    executor: where to build and run; by default a process for each CPU.
    options: `rank`, `report`, `results`, `jobs`, `ray`, `build_timeout` and `trusted`, as on the
        command line; and those of `connect` and `Target.load`.
    """
    named = {"against": against, "kernel": kernel, "arguments": arguments, "sweep": sweep, "target": target}
    results = run_check(candidates, **named, rtol=rtol, atol=atol, seed=seed, executor=executor, **options)
    return list(results.verdicts)


def tune(
    file: Files,
    *,
    vary: Mapping[str, Iterable[Any]],
    against: Any,
    budget: int | str | None = None,
    output: PathLike | None = None,
    **options: Any,
) -> list[Verdict]:
    """A Verdict for each variant that was tried, with its `variant`: the best first, the rejected last.

    vary: the values of each macro; and under "flags", sets of compiler flags.
    budget: the most variants to try, or a time such as "90s". They are then sampled at random.
    output: where to write the winner: a .c file, or a .o file, which keeps its flags too.
    options: those of `check`.
    """
    return run_tune(file, vary, budget, output, against=against, **options).ranked


def run_check(candidates: object, report: PathLike | None = None, **options: Any) -> Results:
    run = _make_run(report, **options)
    listed = list_candidates(candidates, run.question.load_options, run.setup.hidden)
    return _reported(hold_contest(run, [each.name for each in listed], lambda _: listed), report)


def run_tune(
    file: Files,
    vary: object,
    budget: object,
    output: PathLike | None,
    report: PathLike | None = None,
    **options: Any,
) -> Results:
    run = _make_run(report, **options)
    if not run.rank:
        raise ArgumentError("tuning cannot do without ranking")
    base = make_candidate(file, run.question.load_options)
    if output is not None:
        tuning.check_output(base, os.fspath(output), run.setup.hidden)
    lists = value_lists(vary, "vary")
    results = hold_contest(
        replace(run, seconds=tuning.read_budget(budget)[1]),
        (base.name, lists, budget),
        partial(tuning.make_variants, base, lists, budget),
    )
    best = results.ranked[0]
    if output is not None and best.ok and best.variant:
        winner = tuning.with_variant(base, best.variant)
        tuning.write_winner(winner, os.fspath(output), run.setup)
    return _reported(results, report)


def _reported(results: Results, report: PathLike | None) -> Results:
    if report is not None:
        write_report(results, report)
    return results


def _make_run(
    report: PathLike | None,
    /,
    *,
    against: Any,
    kernel: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    target: str | Target = "sandbox",
    rtol: float | None = None,
    atol: float | None = None,
    seed: int | None = None,
    executor: Executor | None = None,
    timeout: float | None = None,
    build_timeout: float | None = None,
    trusted: bool = False,
    rank: bool = True,
    results: PathLike | None = None,
    jobs: int | None = None,
    ray: str | bool | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    load_options = {name: options.pop(name) for name in BUILD_OPTIONS if name in options}
    make_request([], **load_options)  # a mistake there is the caller's, not each candidate's
    connect_options = {name: value for name, value in options.items() if value is not None}
    if "imports" in connect_options:
        raise ArgumentError("candidates cannot have imports=; put what they need in a file of each")
    for name, value, least in (("seed", seed, 0), ("jobs", jobs, 1)):
        if value is not None and (
            isinstance(value, bool) or not hasattr(value, "__index__") or value < least
        ):
            raise ArgumentError(f"{name} is {value!r}, but must be an integer, {least} or more")
    if not isinstance(arguments or {}, Mapping):
        raise ArgumentError("arguments must be a dict by parameter, such as {'n': 1000}")
    if executor is not None and ray:
        raise ArgumentError("give either an executor or ray, not both")
    if isinstance(target, Target):
        if executor is not None or ray or connect_options:
            raise ArgumentError("an open Target takes no executor and no options of connect; pass its spec")
        timeout = timeout or target.timeout
    if report is not None:
        tuning.check_writable(os.fspath(report))
    reference = find_reference(against, kernel)
    building = checked_timeout(build_timeout) or DEFAULT_BUILD_TIMEOUT
    tolerance = Tolerance(rtol, atol)
    return Run(
        Question(reference, arguments or {}, sweep or {}, tolerance, checked_timeout(timeout), load_options),
        Setup(target, connect_options, kernel, reference.paths, building, trusted),
        None if seed is None else int(seed),
        executor,
        "auto" if ray is True else ray or None,
        jobs,
        None if results is None else os.fspath(results),
        rank,
        progress or Run.progress,
    )


check.__module__ = tune.__module__ = "kernyard"
