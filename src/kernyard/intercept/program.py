"""Runs a program under the hooks of every runtime, and collects what they report.

The two sides meet in a temporary directory; native/intercept/run.h is the other side.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal, TextIO

import numpy as np

from kernyard.captures import store
from kernyard.captures.matcher import Matcher, make_matcher, near_names
from kernyard.captures.replay import Replacement
from kernyard.captures.store import Limits
from kernyard.errors import ArgumentError
from kernyard.intercept import tallies
from kernyard.intercept.tallies import Tally
from kernyard.verdicts.comparison import DEFAULT_TOLERANCE, Difference, Tolerance

# Each has `prepare(plan: Plan) -> Hooks | None`, which gives None if the plan is not for it.
_RUNTIMES = [
    "kernyard.intercept.functions",
    "kernyard.intercept.opencl",
]
_MODES = ("off", "trace", "capture", "swap")  # as ky_mode
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Plan:
    """What `kernyard trace`, `capture` or `swap` was asked to do."""

    mode: Literal["trace", "capture", "swap"]
    command: Sequence[str]
    matcher: Matcher
    signature_options: Mapping[str, Any] = field(default_factory=dict)  # signatures, include, define
    timeline: str | None = None  # trace: the file to write
    capture: str | None = None  # capture: the directory, and so on
    limits: Limits = field(default_factory=Limits)
    overwrite: bool = False
    replacement: Replacement | None = None  # swap
    verify: bool = False
    tolerance: Tolerance = DEFAULT_TOLERANCE


@dataclass(frozen=True)
class Mismatch:
    """An output that --verify found to differ."""

    kernel: str
    id: int
    process: int
    difference: Difference


@dataclass
class Report:
    status: int = 0  # the program's; 128 plus the number of a signal that ended it
    kernels: list[Tally] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    mismatches: list[Mismatch] = field(default_factory=list)  # in the order in which they were found
    notes: dict[str, dict[str, None]] = field(default_factory=dict)  # an ordered set for each other kind
    captured: int = 0
    unmatched: list[str] = field(default_factory=list)  # why nothing matched, if nothing did


@dataclass(frozen=True)
class Hooks:
    """How one runtime gets into the program."""

    paths: Mapping[str, str]  # by variable: an entry to put first in its colon-separated list
    settings: Mapping[str, str] = field(default_factory=dict)  # for ky_run_setting
    # After the run: may add to the report's notices, its `unmatched`, and its notes of the kind "name".
    explain: Callable[[Report], None] = lambda _: None


def run_program(plan: Plan, tell: Callable[[str, str], None]) -> Report:
    """`tell` gets the kind and text of each notice and error, as soon as it is known."""
    if not plan.command:
        raise ArgumentError("name the program to run, after --")
    if shutil.which(plan.command[0]) is None:
        problem = "cannot be run" if os.path.exists(plan.command[0]) else "was not found"
        hint = "; a script needs its interpreter in front" if problem == "cannot be run" else ""
        raise ArgumentError(f"the program {plan.command[0]} {problem}{hint}")
    hooks = [made for name in _RUNTIMES if (made := import_module(name).prepare(plan))]
    if not hooks:
        raise ArgumentError("no runtime that kernyard can hook takes this replacement")
    report, facts = Report(), {"command": list(plan.command)}
    temporary = tempfile.TemporaryDirectory(prefix="kernyard-", ignore_cleanup_errors=True)
    with temporary as directory, _timeline_file(plan.timeline) as timeline:
        capture = store.create(plan.capture, facts, plan.overwrite) if plan.capture is not None else ""
        _write_settings(directory, plan, hooks, capture)
        started = time.monotonic_ns()
        try:
            _supervise(plan.command, _environment(directory, hooks), directory, report, tell)
        finally:
            if capture:
                store.close(capture, {**facts, "status": report.status, "notices": report.notices})
        report.kernels = tallies.read_tallies(directory)
        told = len(report.notices)
        if timeline:
            _write_timeline(directory, timeline, started, report)
    if capture:
        names = store.list_folder(capture, store.LAUNCHES)
        report.captured = sum(name.endswith(".safetensors") for name in names)
    _explain(plan, hooks, report)
    for notice in report.notices[told:]:
        tell("notice", notice)
    return report


@contextmanager
def _timeline_file(path: str | None) -> Iterator[TextIO | None]:
    """Opened before the program runs, so that a bad path costs no run."""
    if path is None:
        yield None
        return
    with open(path, "w", encoding="ascii") as file:
        yield file


def _write_timeline(directory: str, file: TextIO, started: int, report: Report) -> None:
    written = tallies.write_timeline(directory, file, started)
    if written < (timed := sum(tally.timed for tally in report.kernels)):
        report.notices.append(
            f"the timeline has {written:,} of {timed:,} launches; it keeps {tallies.MAX_EVENTS:,} per process"
        )


def _write_settings(directory: str, plan: Plan, hooks: Sequence[Hooks], capture: str) -> None:
    rtol, atol = struct.unpack("<2Q", struct.pack("<2d", *plan.tolerance.for_c))
    settings = {
        **vars(plan.limits),
        "mode": _MODES.index(plan.mode),
        "kernel": plan.matcher.pattern,
        "directory": directory,
        "capture": capture,
        "timeline": int(plan.timeline is not None),
        "verify": int(plan.verify),
        "rtol": rtol,
        "atol": atol,
    }
    for each in hooks:
        settings.update(each.settings)
    lines = (os.fsencode(f"{key}={value}\0") for key, value in settings.items() if value is not None)
    contents = {"settings": b"".join(lines), "ranges": plan.matcher.ranges, "totals": bytes(64), "notes": b""}
    for name, content in contents.items():
        with open(os.path.join(directory, name), "wb") as file:
            file.write(content)


def _environment(directory: str, hooks: Sequence[Hooks]) -> dict[str, str]:
    if "KERNYARD_RUN" in os.environ:
        raise ArgumentError("this command runs under another kernyard trace, capture or swap; use only one")
    environment = {**os.environ, "KERNYARD_RUN": directory}
    for variable, entry in (pair for each in hooks for pair in each.paths.items()):
        if ":" in entry:  # which would split it
            os.symlink(entry, entry := os.path.join(directory, f"{variable}.so"))
        environment[variable] = ":".join(filter(None, (entry, environment.get(variable))))
    return environment


def _supervise(
    command: Sequence[str],
    environment: Mapping[str, str],
    directory: str,
    report: Report,
    tell: Callable[[str, str], None],
) -> None:
    with open(os.path.join(directory, "notes"), "rb") as notes, _collecting_signals() as signals:
        process = subprocess.Popen(command, env=environment, close_fds=False)
        waiter = threading.Thread(target=process.wait)
        waiter.start()
        is_running, rest = True, b""
        while is_running:
            waiter.join(_POLL_SECONDS)
            is_running = waiter.is_alive()
            while signals:
                process.send_signal(signals.pop(0))
            *lines, rest = (rest + notes.read()).split(b"\n")
            for line in lines:
                _take_note(line, report, tell)
    report.status = process.returncode if process.returncode >= 0 else 128 - process.returncode
    if process.returncode < 0:
        report.notices.append(f"the program was ended by a signal: {signal.strsignal(-process.returncode)}")
        tell("notice", report.notices[-1])


@contextmanager
def _collecting_signals() -> Iterator[list[int]]:
    """Those to pass on: the program decides whether to end, and is then reported on as usual."""
    received: list[int] = []

    def collect(number: int, _: object) -> None:
        if number not in (signal.SIGINT, signal.SIGQUIT) or not _is_in_foreground():
            received.append(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP) if is_main else ()
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    before = {number: signal.signal(number, collect) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    """If so, the terminal has sent Ctrl-C to the program as well."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _take_note(line: bytes, report: Report, tell: Callable[[str, str], None]) -> None:
    try:
        note = json.loads(line)
    except ValueError:  # cut short by a full disk
        return
    if note["kind"] == "difference":
        error, expected, actual = struct.unpack(f"<d2{note['format']}", struct.pack("<3Q", *note["values"]))
        shape = tuple(note["shape"])
        index = tuple(map(int, np.unravel_index(note["first"], shape)))
        difference = Difference(note["name"], shape, note["count"], error, index, expected, actual)
        report.mismatches.append(Mismatch(note["kernel"], note["id"], note["process"], difference))
        return
    seen = report.notes.setdefault(note["kind"], {})
    shown = {"notice": report.notices, "error": report.errors}.get(note["kind"])
    if shown is not None and note["message"] not in seen and len(shown) < 50:
        shown.append(note["message"])
        tell(note["kind"], note["message"])
    seen[note["message"]] = None


def _explain(plan: Plan, hooks: Sequence[Hooks], report: Report) -> None:
    pattern = plan.matcher.pattern
    if not report.kernels:
        report.unmatched.append(f"no kernel {f'that matches {pattern} ' if pattern else ''}was launched")
    elif plan.mode != "trace" and not report.captured and not any(x.handled for x in report.kernels):
        verb = "captured" if plan.mode == "capture" else "replaced"
        counts = ", ".join(f"{x.name} {x.launches:,}" for x in report.kernels[:8])
        ids = "" if plan.matcher.ranges == make_matcher().ranges else "ids count from 0, and "
        why = "" if report.errors else f"; {ids}the launches were: {counts}"
        report.unmatched.append(f"no launch was {verb}{why}")
    for each in hooks:
        each.explain(report)
    if not report.kernels and pattern and (near := near_names(pattern, report.notes.get("name", {}))):
        report.unmatched.append(f"near names: {', '.join(near)}")
