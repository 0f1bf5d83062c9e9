"""`check` and `tune`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from itertools import chain
from typing import Any

from kernyard.build.includes import inputs_of
from kernyard.build.request import Files, PathLike
from kernyard.captures import store
from kernyard.checking import tuning, winner
from kernyard.checking.argument_texts import files_in
from kernyard.checking.candidates import Candidate, list_candidates, make_candidate
from kernyard.checking.inputs import value_lists
from kernyard.checking.options import CheckOptions, read_options
from kernyard.checking.places import setup_for
from kernyard.checking.report import write_report
from kernyard.checking.run import Results, Search, check_all
from kernyard.errors import ArgumentError, LoadError
from kernyard.files import require_output
from kernyard.runtime.target import Target
from kernyard.targets.registry import traits_of
from kernyard.verdicts.verdict import Verdict


def check(
    candidates: Iterable[Files] | Mapping[str, Files] | PathLike | bytes,
    *,
    against: Any,
    kernel: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    target: str | Target | None = None,
    rtol: float | Mapping[str, float] | None = None,
    atol: float | Mapping[str, float] | None = None,
    seed: int | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> list[Verdict]:
    """A Verdict for each candidate, in order. The correct ones are ranked: see `Verdict.standing`.

    candidates: each a path, the bytes of C source, or a list of these; or a directory; or a dict by name.
    against: a C file, a Python function or "ref.py:name", or a capture.
    arguments: values by parameter. Arrays and floats that are left out are drawn afresh for each input.
    sweep: the values to try for some parameters, such as {"n": [1, 17, 1000]}.
    target: by default the isolated one for the candidates' language, such as `sandbox` or `cuda:sim`.
    rtol, atol: for all floats, or dicts by output. By default each element's tolerance is measured.
    seed: by default a random one, which each Verdict has.
    executor: where to build and run; by default a process for each CPU.
    ranges: bounds for what is drawn, such as {"x": (0, 1), "index": (0, "n - 1")}.
    inputs: `f(rng, **sizes)`, which returns some of the arguments as a dict.
    compare: `f(inputs, expected, got)`, which says whether the outputs are right.
    failures: a directory for a capture of the inputs that fail; see `Verdict.counterexample`.
    options: `launches`, `within`, `setup`, `rank`, `rounds`, `flops`, `sanitize`, `report`, `results`,
        `jobs`, `ray`, `build_timeout` and `trusted`, as on the command line, where `within` is --in; and
        those of `connect` and `Target.load`.
    """
    options |= {
        "against": against,
        "kernel": kernel,
        "arguments": arguments,
        "sweep": sweep,
        "target": target,
    }
    return list(run_check(candidates, rtol=rtol, atol=atol, seed=seed, executor=executor, **options).verdicts)


def tune(
    file: Files,
    *,
    vary: Mapping[str, Iterable[Any]],
    against: Any,
    budget: int | str | None = None,
    output: PathLike | None = None,
    where: str | None = None,
    **options: Any,
) -> list[Verdict]:
    """A Verdict for each variant that was tried, with its `variant`: the best first, the rejected last.

    vary: the values of each macro; and under "flags", sets of compiler flags.
    budget: the most variants to try, or a time such as "90s". They are then sampled at random.
    output: where to write the winner: a source, or a .o file, which alone can keep flags.
    where: a C expression over the macros and the sizes. Variants for which it is false are left out.
    options: those of `check`.
    """
    return run_tune(file, vary, budget, output, where, against=against, **options).ranked


def run_check(candidates: object, **keywords: Any) -> Results:
    options = read_options(keywords)
    listed = list_candidates(candidates, options.load_options, options.reference.paths)
    setup = setup_for(options, listed)
    _require_outputs(options, listed)
    return _reported(check_all(options, setup, [each.name for each in listed], lambda _: listed), options)


def run_tune(
    file: Files,
    vary: object,
    budget: object,
    output: PathLike | None,
    where: object,
    has_default_output: bool = False,
    **keywords: Any,
) -> Results:
    options = read_options(keywords)
    if not options.rank:
        raise ArgumentError("tuning cannot do without ranking")
    base, lists = make_candidate(file, options.load_options), value_lists(vary, "vary")
    setup = setup_for(options, [base])
    is_wanted = tuning.read_condition(where, lists, options.arguments, options.sweep)
    kind = base.code, tuning.flag_sets(lists), traits_of(setup.target)
    path = None if output is None else os.fspath(output)
    if is_default := path is None and has_default_output:
        path = winner.default_output(*kind)
    if path is not None:
        winner.check_output(*kind, path)
    _require_outputs(options, [base], path)
    if path is not None and is_default:
        winner.require_unedited(path)
    results = check_all(
        options,
        setup,
        (base.name, lists, budget, where),
        lambda seed: tuning.make_variants(base, lists, budget, seed, is_wanted),
        Search(tuning.read_budget(budget)[1], path, is_default),
    )
    return _reported(results, options)


def _require_outputs(options: CheckOptions, candidates: Sequence[Candidate], *others: str | None) -> None:
    paths = [os.fspath(path) for path in (options.results, options.report, *others) if path is not None]
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise ArgumentError(f"two of the outputs are one file: {', '.join(paths)}; give each its own")
    for path in paths:
        # Results are only added to, and only to a file that is empty or holds some.
        is_appended = (
            path == os.fspath(options.results or "") and os.path.isfile(path) and os.path.getsize(path)
        )
        require_output(path, () if is_appended else _inputs(options, candidates))


def _inputs(options: CheckOptions, candidates: Sequence[Candidate]) -> Iterator[str]:
    reference = options.reference
    yield from (*reference.paths, *files_in(chain(options.arguments.values(), *options.sweep.values())))
    yield from (each.path for each in (options.drawing, options.comparer) if each and each.path)
    for directory in {launch.directory for launch in reference.launches}:
        yield from store.own_files(directory)
    for code in filter(None, (reference.code, *(each.code for each in candidates))):
        with suppress(LoadError):  # a file that is missing gets its verdict later
            yield from inputs_of(code.request())


def _reported(results: Results, options: CheckOptions) -> Results:
    if options.report is not None:
        write_report(results, options.report)
    return results


check.__module__ = tune.__module__ = "kernyard"
