"""Where a check runs its candidates, and where its reference if that is in another language."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from kernyard.build.request import identifiers
from kernyard.captures.stored import C
from kernyard.checking.candidates import Candidate
from kernyard.checking.options import CheckOptions
from kernyard.checking.references import Reference
from kernyard.checking.target import Setup
from kernyard.errors import ArgumentError
from kernyard.runtime.target import Target
from kernyard.targets.registry import isolated_spec, language_of, option_refusal, traits_of
from kernyard.verdicts.replacements import Replacement

_BUILD_TIMEOUT = 60.0


def setup_for(options: CheckOptions, candidates: Sequence[Candidate]) -> Setup:
    """By default the target is the isolated one for the language of most candidates."""
    reference, target = options.reference, options.target
    units = reference.launches[0].units_request(options.trusted) if reference.launches else None
    if not target:
        own = _language_of(reference, None)
        votes = Counter(filter(None, (_vote(each.code, own) for each in candidates)))
        target = isolated_spec(own if own and units else next(iter(votes.most_common(1)), (own or C,))[0])
    setup = Setup(
        target,
        options.connect_options,
        options.kernel,
        reference.paths,
        options.build_timeout or _BUILD_TIMEOUT,
        options.trusted,
        units,
        identifiers(options.setup, "setup"),
    )
    traits, own = traits_of(target), _language_of(reference, target)
    if own not in (None, traits.language):
        if units:
            name = reference.launches[0].kernel
            raise ArgumentError(f"{name} ran on a device; check it with --on {isolated_spec(own)}")
        setup = _with_reference_on(setup, isolated_spec(own))
    has_options = setup.options.keys() - set(traits.work_sizes)
    if isinstance(target, Target) and (has_options or options.executor or options.ray):
        raise ArgumentError("an open Target takes no executor and no options of connect; pass its spec")
    return setup


def _vote(code: Replacement, expected: str | None) -> str | None:
    """Text that no target claims may be in any language."""
    try:
        language = language_of(code.files, expected)
    except TypeError:  # it gets its verdict later
        return None
    return None if language == C and all(isinstance(x, bytes) for x in code.files) else language


def _language_of(reference: Reference, target: str | Target | None) -> str | None:
    """None for a Python function, and for text that may be in the target's language."""
    if reference.launches:
        return reference.launches[0].language
    if reference.code is None:
        return None
    traits = None if target is None else traits_of(target)
    found = _vote(reference.code, traits.language if traits else None)
    return found or (C if traits and traits.mark else None)


def _with_reference_on(setup: Setup, spec: str) -> Setup:
    """Each of the two targets gets its own work sizes. Other options are the candidates' if they can be."""
    sizes = traits_of(spec).work_sizes
    moved = {x for x in setup.options if option_refusal(setup.spec, x) and not option_refusal(spec, x)}
    theirs: Mapping[str, Any] = {x: value for x, value in setup.options.items() if x in moved or x in sizes}
    ours = {name: value for name, value in setup.options.items() if name not in moved}
    return replace(setup, options=ours, elsewhere=(spec, theirs))
