"""Says what a run missed. Every chosen launch is either counted as dealt with, or reported."""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kernyard.captures.matcher import Matcher, make_matcher, near_names
from kernyard.captures.places import namesakes, shown_kernel
from kernyard.captures.values import decode_value
from kernyard.errors import listed
from kernyard.intercept.ledger import Counters
from kernyard.intercept.model import (
    Hooks,
    Interception,
    Refusal,
    RunSummary,
    Tally,
    WrongLaunch,
    is_named,
    substitution_for,
)
from kernyard.intercept.sizes import Sized, add_up_sizes
from kernyard.verdicts.comparison import Difference
from kernyard.verdicts.judge import OVERRUNS, verdict_of_findings

_VERBS = {"capture": "captured", "swap": "replaced"}
_MAX_LINES = 10


def show_launches(count: int) -> str:
    return f"{count:,} launch{'' if count == 1 else 'es'}"


def add_up(
    matcher: Matcher,
    tallies: Iterable[tuple[Mapping[str, Any], Counters, Sequence[Sized]]],
    hooks: Sequence[Hooks],
) -> list[Tally]:
    """From each process's tallies, which are given with their keys and their sizes."""
    ranges = list(struct.iter_unpack("<2Q", matcher.ranges))
    totals: dict[tuple[str, str, str | None], Tally] = {}
    sizes = defaultdict[object, list[Sized]](list)
    for key, counters, own_sizes in tallies:
        kernel = key["kernel"], key["runtime"], key.get("library")
        total = totals.setdefault(kernel, Tally(*kernel))
        sizes[kernel] += own_sizes
        for name, *_ in counters._fields_:
            setattr(total, name, getattr(total, name) + getattr(counters, name))
        total.chosen += sum(max(min(last + 1, counters.launches) - first, 0) for first, last in ranges)
    launched = [tally for tally in totals.values() if tally.launches]
    for each in hooks:
        launched = each.sift(launched)
    shared = namesakes((x.name, x.library) for x in launched)
    for tally in launched:
        tally.label = shown_kernel(tally.name, tally.library, shared.get(tally.name, ()))
        tally.sizes = add_up_sizes(sizes[tally.name, tally.runtime, tally.library])
    return sorted(launched, key=lambda tally: (-tally.nanoseconds, -tally.launches, tally.label))


def _refusal(request: Interception, hooks: Hooks, tally: Tally) -> Refusal | None:
    if request.substitutions and not substitution_for(tally.symbol, hooks.substitutions):
        return Refusal("the replacement is in another language", is_named(request.matcher, tally.symbol))
    return hooks.refusal_of(tally)


def account(request: Interception, hooks: Sequence[Hooks], summary: RunSummary, is_cap_given: bool) -> None:
    """For a capture or a swap. `is_cap_given` says whether the limit that was reached is the user's."""
    verb, missed, unknown = _VERBS[request.mode], list[str](), dict[bool, list[str]]()
    alone: list[str] = []
    told = set(re.findall(r"[\w$.]*[\w$]", " ".join(summary.errors)))
    for tally in summary.kernels:
        tally.left_out = max(tally.chosen - tally.handled - tally.unrun, 0)
        refusal = _refusal(request, next(x for x in hooks if tally.runtime in x.runtimes), tally)
        count = tally.left_out - tally.held - (tally.capped if is_cap_given else 0)
        if tally.left_out and (refusal is None or refusal.is_chosen):
            summary.cut_short.append(
                f"{tally.left_out:,} of {show_launches(tally.chosen)} of {tally.label} were left out"
            )
        if count > 0 and refusal and refusal.reason is None:
            unknown.setdefault(refusal.is_chosen, []).append(tally.label)
        elif count > 0 and refusal and not refusal.is_chosen:
            alone.append(f"{tally.label} is left alone: {refusal.reason}")
        elif count > 0 and (refusal or tally.name not in told):
            why = f": {refusal.reason}" if refusal else ""
            missed.append(
                f"{count:,} of {show_launches(tally.chosen)} of {tally.label} could not be {verb}{why}"
            )
        if request.verify and (count := tally.handled - tally.verified) > 0:
            missed.append(
                f"{count:,} of {show_launches(tally.handled)} of {tally.label} could not be verified"
            )
    for is_chosen, names in unknown.items():
        line = f"there is no signature for {listed(names, 6)}; declare one with --signature"
        is_all = not any(tally.handled for tally in summary.kernels)
        (summary.errors if is_chosen or is_all else summary.notices).append(line)
    for lines, shown in ((missed, summary.errors), (alone, summary.notices)):
        shown += lines[:_MAX_LINES]
        if len(lines) > _MAX_LINES:
            shown.append(f"and launches of {len(lines) - _MAX_LINES:,} more kernels")
    if (more := len(summary.cut_short) - _MAX_LINES) > 0:
        summary.cut_short[_MAX_LINES:] = [f"launches of {more:,} more kernels were left out"]


def explain_unmatched(request: Interception, hooks: Sequence[Hooks], summary: RunSummary) -> None:
    patterns, kernels = request.matcher.patterns, summary.kernels
    if not kernels:
        which = f"that matches {' or '.join(patterns)} " if patterns else ""
        summary.unmatched.append(f"no kernel {which}was launched")
    elif request.mode != "trace" and not summary.errors and not any(x.handled for x in kernels):
        counts = listed((f"{x.label} {x.launches:,}" for x in kernels), 8)
        ids = "" if any(x.chosen for x in kernels) else "ids count from 0, and "
        summary.unmatched.append(f"no launch was {_VERBS[request.mode]}; {ids}the launches were: {counts}")
    idle = [x for x in patterns if not any(map(make_matcher(x).matches, (it.symbol for it in kernels)))]
    for each in hooks:
        each.explain(summary)
    for pattern in idle:
        near = ", ".join(near_names(pattern, summary.notes["name"]))
        if kernels:
            hint = f"; near names: {near}" if near else ""
            summary.notices.append(f"no kernel that matches {pattern} was launched{hint}")
        elif near:
            summary.unmatched.append(f"near names: {near}")


def first_wrong_launch(findings: Sequence[Mapping[str, Any]]) -> WrongLaunch | None:
    """From what native/intercept/judge.c sent."""
    if not findings:
        return None
    launches = [(x["kernel"], x["id"], x["process"], x.get("library")) for x in findings]
    own = [x for x, launch in zip(findings, launches, strict=True) if launch == launches[0]]
    verdict = verdict_of_findings(
        [_difference(x) for x in own if x["fault"] in ("wrong", "unwritten")],
        [_difference(x) for x in own if x["fault"] == "changed"],
        [x["name"] for x in own if x["fault"] == "unwritten"],
        [(x["name"], x["fault"]) for x in own if x["fault"] in OVERRUNS],
    )
    return WrongLaunch(*launches[0][:3], verdict, launches[0][3])


def _difference(finding: Mapping[str, Any]) -> Difference:
    error, rtol, atol = struct.unpack("3d", struct.pack("3Q", *finding["floats"]))
    shape = tuple(finding["shape"])
    index = tuple(map(int, np.unravel_index(finding["first"], shape, finding["order"])))
    expected, actual = (_number(finding[x]) for x in ("expected", "actual"))
    return Difference(finding["name"], shape, finding["count"], error, index, expected, actual, rtol, atol)


def _number(stored: Any) -> int | float | complex:
    value = decode_value(stored, {})
    return value if isinstance(value, int) else complex(value) if np.iscomplexobj(value) else float(value)
