"""Runs a program under the sampler, or where that is forbidden under the hooks of `trace`."""

from __future__ import annotations

import errno
import os
import resource
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kernyard.build.entries import progress
from kernyard.captures.matcher import make_matcher
from kernyard.captures.places import file_of
from kernyard.intercept import processes
from kernyard.intercept.declared import debug_signatures, has_all_lengths, read_signatures
from kernyard.intercept.model import Interception
from kernyard.intercept.profile.charging import LEAST_SHARE, HotFunction, Reach, charge
from kernyard.intercept.profile.sampling import PERIOD_NS, StackSampler
from kernyard.intercept.profile.stacks import stacks_of
from kernyard.intercept.program import require_runnable, run_program
from kernyard.intercept.registers import problem_of
from kernyard.intercept.unmatched import readable
from kernyard.signature.blas.routines import entry_of

_FEW_SAMPLES = 50
_FORBIDDEN = (
    "; `sysctl kernel.perf_event_paranoid=2` allows it for a user's own programs, "
    "and a container's seccomp profile must let perf_event_open through"
)


@dataclass(frozen=True)
class Profile:
    functions: Sequence[HotFunction]
    status: int
    seconds: float  # that the program ran
    user_seconds: float | None  # of all its threads; the shares are of this, or else of `seconds`
    system_seconds: float | None
    samples: int
    notices: Sequence[str]


def profile_program(command: Sequence[str], signature_options: Mapping[str, Any]) -> Profile:
    request = Interception("trace", command, make_matcher(), signature_options)
    require_runnable(request)
    find_known = partial(_known_among, read_signatures(signature_options, lambda _: True))
    try:
        sampler = StackSampler()
    except OSError as error:
        advice = _FORBIDDEN if error.errno in (errno.EACCES, errno.EPERM, errno.ENOSYS) else ""
        return _traced(request, f"perf_event_open fails here ({error.strerror}){advice}", find_known)
    with sampler:
        started, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
        ending = processes.supervise(command, os.environ, sampler.collect, sampler.is_any_running)
        seconds, after = time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        sampler.stop()
        with progress.get()("reading the stacks"):
            functions = _with_debug_information(charge(stacks_of(sampler), find_known))
    sampled, used = (sampler.count + sampler.lost) * PERIOD_NS / 1e9, after.ru_utime - before.ru_utime
    notices = ending.notices
    if sampler.lost > LEAST_SHARE * sampler.count:
        notices.append(
            f"{sampler.lost:,} samples or mappings were lost, since they came faster than they were read"
        )
    if sampled < 0.7 * used - 0.1 or not sampler.changes:
        notices.append(
            f"{max(used - sampled, 0):.2g} s of CPU time were not sampled; that happens to programs that are "
            "set-user-ID, have file capabilities, cannot be read, or run for under 5 ms"
        )
    elif sampler.count < _FEW_SAMPLES:
        notices.append(f"{sampler.count} samples say little; give the program a second of work")
    if ending.is_any_left:
        notices.append(
            f"a process still ran {processes.LINGER_SECONDS:g} s after the program, and is sampled no more"
        )
    system = after.ru_stime - before.ru_stime
    return Profile(functions, ending.status, seconds, sampled, system, sampler.count, notices)


def _known_among(declared: Collection[str], symbols: Collection[str]) -> set[str]:
    return {*declared, *filter(entry_of, symbols)}


def _with_debug_information(functions: Sequence[HotFunction]) -> list[HotFunction]:
    """That may be all the signature that a function of C++ needs."""
    open_ = [x for x in functions if x.reach is Reach.WITH_SIGNATURE and x.symbol.startswith("_Z")]
    described = set[tuple[str, str]]()
    for elf in readable({x.path for x in open_}):
        wanted = {x.symbol for x in open_ if x.path == elf.name}
        for symbol, signature in debug_signatures(elf, wanted).items():
            if not problem_of(signature) and has_all_lengths(signature):
                described.add((elf.name, symbol))
    return [replace(x, reach=Reach.NOW) if (x.path, x.symbol) in described else x for x in functions]


def _traced(request: Interception, why: str, find_known: Callable[[Collection[str]], set[str]]) -> Profile:
    started = time.monotonic()
    summary = run_program(request, lambda *_: None)
    seconds, known = time.monotonic() - started, find_known({each.name for each in summary.kernels})
    functions = [
        HotFunction(
            each.symbol,
            file_of(each.library or ""),
            each.nanoseconds / 1e9 / seconds,
            Reach.NOW if each.name in known or each.runtime != "c" else Reach.WITH_SIGNATURE,
        )
        for each in summary.kernels
    ]
    notice = (
        f"nothing was sampled, since {why}. These are only the kernels that `trace` times; "
        "installed libraries and the program's own functions are left out"
    )
    functions.sort(key=lambda each: -each.share)
    return Profile(
        functions, summary.status, seconds, None, None, 0, [notice, *summary.notices, *summary.errors]
    )
