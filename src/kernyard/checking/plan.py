"""From a reference and the user's options to the Job that all candidates face."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernyard.build import cache
from kernyard.captures import store
from kernyard.captures.originals import own_request
from kernyard.captures.programs import Company
from kernyard.captures.reader import Launch
from kernyard.checking.candidates import Bundle, Candidate, pack
from kernyard.checking.captured import CapturedCases
from kernyard.checking.cases import CaseMaker, DrawnCases
from kernyard.checking.dispatch import run_one
from kernyard.checking.examine import CheckWarning, Job, describe, entries_of
from kernyard.checking.failures import Failures, Folder
from kernyard.checking.functions import ComparerError
from kernyard.checking.inputs import InputMaker, swept_sizes
from kernyard.checking.options import CheckOptions
from kernyard.checking.prototypes import declared_signature, undisputed_signature
from kernyard.checking.target import Setup
from kernyard.errors import ArgumentError, CaptureError
from kernyard.runtime.backend import Capabilities
from kernyard.runtime.target import Target
from kernyard.runtime.walking import RESULT
from kernyard.signature.formulas import names_in
from kernyard.verdicts.comparison import Tolerance, is_float, same_elements
from kernyard.verdicts.judge import Case, differences
from kernyard.verdicts.work_sizes import as_text

DEFAULT_TIMEOUT = 10.0
_TIMEOUT_IN_REFERENCES = 20
_STRICTNESS = 4  # raise it when inputs or tolerances change, so that no stored verdict passes for a new one


class Prepared(NamedTuple):
    job: Job
    key: str  # of all that a result depends on, but for the seed
    reference: Bundle | None  # if it runs on the target
    capabilities: Capabilities
    failures: Failures


def prepare(
    options: CheckOptions,
    setup: Setup,
    candidates: Sequence[Candidate],
    executor: Executor,
    seed: int,
    is_sampled: bool,
) -> Prepared:
    reference, tolerance = options.reference, options.tolerance
    notes: tuple[str, ...] = ()
    read = [path for launch in reference.launches[:1] for path in store.own_files(launch.directory)]
    folder = None if options.failures is None else Folder(os.fspath(options.failures), read)
    bundle = pack(reference.code, is_trusted=True) if reference.code else None
    signature, capabilities, headers = run_one(executor, describe, setup.for_reference, bundle)
    if setup.elsewhere:
        capabilities = run_one(executor, describe, setup, None)[1]
    setup = replace(setup, hidden=(*setup.hidden, *headers))
    if reference.launches:
        if options.arguments or options.sweep:
            raise ArgumentError("a capture has its own arguments, so none can be given or swept")
        signature, bundle = reference.launches[0].signature, _captured_code(reference.launches[0], setup)
    elif signature is None and options.load_options.get("signatures") is not None:
        signature = declared_signature(options.load_options, setup.kernel)
    elif signature is None:
        signature = undisputed_signature(setup, candidates, executor, is_sampled)
        notes = ("the prototype is the candidates' own, as no --signature was given",)
    had = run_one(executor, entries_of, setup.for_reference, bundle) if bundle and setup.entries else ()
    setup = replace(setup, required=tuple(name for name in setup.entries if name not in had))
    formulas = {name: as_text(size) for name, size in setup.work_sizes.items()}
    inputs = InputMaker(
        signature, seed, options.ranges, options.drawing, formulas, _macros(formulas, candidates)
    )
    made: CaseMaker
    if launches := reference.labelled_launches:
        made = CapturedCases(inputs, tolerance, setup.for_reference, executor, bundle, None)
        made.make(launches)
    else:
        made = DrawnCases(inputs, tolerance, setup.for_reference, executor, bundle, reference.function)
        made.make(swept_sizes(signature, options.arguments, options.sweep))
    inputs.require_ranges_used()
    _require_failable(made.cases, tolerance)
    if all(map(_says_nothing, made.cases)):
        made.warnings.append(
            "the reference changes nothing or gives only zeros and NaN, so a kernel may pass without work"
        )
    for notice in (*reference.notices, *made.warnings):
        warnings.warn(notice, CheckWarning, stacklevel=5)

    given = options.timeout or (setup.target.timeout if isinstance(setup.target, Target) else None)
    timeout = given or max(DEFAULT_TIMEOUT, round(_TIMEOUT_IN_REFERENCES * made.longest))
    timed, notes = made.cases.select(made.timed, is_bare=True), (*notes, *made.notes)
    job = Job(setup, signature, made.cases, timed, made.warm_up, tolerance, timeout, notes, options.rounds)
    settings = replace(setup, target=setup.spec), signature.text, tolerance, given, options.ranges
    key = cache.key(settings, made.fingerprint, bundle and bundle.digest, _STRICTNESS, cache.own_version())
    failures = Failures(folder, job, launches, bundle, executor)
    return Prepared(job, key, None if setup.elsewhere else made.code, capabilities, failures)


def _macros(formulas: Mapping[str, str], candidates: Sequence[Candidate]) -> frozenset[str]:
    """The names in work sizes that may be macros: those that are defined, and any in capitals."""
    defined = {name for each in candidates for name in each.code.options.get("define") or ()}
    return frozenset(x for text in formulas.values() for x in names_in(text) if x in defined or x.isupper())


def _captured_code(launch: Launch, setup: Setup) -> Bundle | None:
    with suppress(CaptureError):
        if not (request := own_request(launch, setup.is_trusted, Company((), setup.entries))).imports:
            return Bundle(request, launch.kernel, {}, is_trusted=True)
    return None


def _require_failable(cases: Sequence[Case], tolerance: Tolerance) -> None:
    if all(_passes_idle(case, tolerance) for case in cases):
        signature = cases[0].signature
        raise ArgumentError(
            f"a kernel that does nothing would pass on every input, so {signature.name} cannot be checked "
            "like this; give inputs on which it has an effect, with NAME=VALUE, --range (ranges=) or "
            f"--inputs (inputs=), or a tighter tolerance\n  {signature.text}"
        )


def _passes_idle(case: Case, tolerance: Tolerance) -> bool:
    """Whether a kernel would that writes nothing and returns zero."""
    expected = case.expected or {}
    zeros = {path: np.zeros_like(x) for path, x in expected.items() if path.partition(".")[0] == RESULT}
    outputs = case.before.outputs | zeros
    if tolerance.compare is None:
        return not differences(case, outputs, tolerance)
    with suppress(ComparerError):  # poison is not what it was written for
        return tolerance.compare(case.arguments.resolved(), expected, outputs)
    return False


def _says_nothing(case: Case) -> bool:
    before = case.before.outputs
    for name, value in (case.expected or {}).items():
        if not isinstance(value, np.ndarray) or value.dtype.names:
            return False
        is_idle = same_elements(value, np.zeros((), value.dtype))
        if is_float(value):
            is_idle |= np.isnan(value)
        was = before.get(name)
        if not is_idle.all() and not (isinstance(was, np.ndarray) and same_elements(value, was).all()):
            return False
    return True
