"""Runs a program under the hooks of every runtime, and collects what they report.

The two sides meet in a temporary directory; native/intercept/run.h is the other side.
"""

from __future__ import annotations

import os
import re
import shutil
import struct
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from kernyard import files
from kernyard.build import cache
from kernyard.build.includes import inputs_of
from kernyard.build.request import make_request
from kernyard.captures import store
from kernyard.captures.originals import Originals
from kernyard.captures.places import namesakes
from kernyard.errors import ArgumentError, Error
from kernyard.intercept import accounts, functions, ledger, opencl, processes, stand_ins, timeline
from kernyard.intercept.doubts import Doubts
from kernyard.intercept.model import Hooks, Interception, RunSummary
from kernyard.intercept.sizes import SizeCounters
from kernyard.intercept.unhooked import judge_unhooked, report_of_program
from kernyard.targets.registry import language_of, place_of

_MODES = ("off", "trace", "capture", "swap")  # as ky_mode
_MAX_EVENTS = 1 << 32
_Teller = Callable[[str, str], None]  # gets each notice and error with its kind, as soon as it is known


def run_program(request: Interception, tell: _Teller) -> RunSummary:
    require_runnable(request)
    if request.timeline is not None:
        is_own = timeline.is_timeline(request.timeline)
        files.require_output(request.timeline, () if is_own else _inputs(request))
    if not (hooks := list(_prepare_hooks(request))):
        raise ArgumentError("no runtime that kernyard can hook takes this replacement")
    with ExitStack() as stack:
        return _Run(request, hooks, tell, stack).run()


def _prepare_hooks(request: Interception) -> Iterator[Hooks]:
    for each in request.substitutions:
        if not any(language_of(each.replacement.files, hooked) == hooked for hooked in ("c", "opencl")):
            place = place_of(language_of(each.replacement.files))
            raise ArgumentError(
                f"{each.replacement.request().label} runs on {place}, and no hook sees another "
                "program's launches there; ky.swap replaces those that kernyard makes"
            )
    own = request.share_of("c")
    if request.substitutions and request.matcher.libraries and not own:
        raise ArgumentError("--in chooses by library, but a device's kernels lie in none; leave it out")
    if os.uname().machine != "x86_64":
        yield from () if own is None else [functions.NoHooks()]
    elif own is None:
        yield functions.ChildHooks(request)
    else:
        yield (stand_ins.SwapHooks if request.mode == "swap" else functions.FunctionHooks)(request, own)
    own = request.share_of("opencl")
    if own is not None:
        yield opencl.LayerHooks(own)


def require_runnable(request: Interception) -> None:
    if not (command := request.command):
        raise ArgumentError("name the program to run, after --")
    if not request.program:
        problem = "cannot be run" if os.path.exists(command[0]) else "was not found"
        hint = "; a script needs its interpreter in front" if problem == "cannot be run" else ""
        raise ArgumentError(f"the program {command[0]} {problem}{hint}")
    if processes.RUN_VARIABLE in os.environ:
        raise ArgumentError("this command runs under another kernyard trace, capture or swap; use only one")


def _inputs(request: Interception) -> Iterator[str]:
    """A file may also be a part of a word, as in `--data=x.npy` or `sh -c 'python model.py'`."""
    yield from (request.program, "/dev/stdin")
    for word in request.command:
        yield from (word, word.partition("=")[2], word[2:] if word.startswith("-") else "")
        yield from re.split(r"""[\s=,:;@<>|&()'"]+""", word)
    if request.signature_options.get("signatures"):
        yield from inputs_of(make_request([], **request.signature_options))


def _before(entry: str, entries: str | None) -> str:
    return f"{entry}:{entries}" if entries else entry


class _Run:
    def __init__(
        self, request: Interception, hooks: Sequence[Hooks], tell: _Teller, stack: ExitStack
    ) -> None:
        self.summary = RunSummary()
        self._request, self._hooks, self._tell = request, hooks, tell
        self._told: set[str] = set()
        self._tallies: dict[int, Mapping[str, Any]] = {}  # their keys, by offset in the ledger
        self._sizes = defaultdict[int, list[tuple[Mapping[str, Any], int]]](list)  # by that, with their own
        self._unhooked: list[Mapping[str, Any]] = []
        self._findings: list[Mapping[str, Any]] = []
        self._is_any_left = False
        self._capture = None if request.capture is None else os.path.abspath(request.capture)
        given = {"max_launches": request.max_launches, "max_bytes": request.max_bytes}
        self._limits = store.Limits(**{name: value for name, value in given.items() if value is not None})
        self._max_events = min(request.max_launches or timeline.DEFAULT_MAX_LAUNCHES, _MAX_EVENTS)
        try:
            self._directory = stack.enter_context(self._making_directory())
            self._ledger = stack.enter_context(ledger.Ledger(self._path("ledger")))
            self._doubts = None
            if request.verify:
                originals = stack.enter_context(Originals(is_trusted=True, setup=request.setup))
                self._doubts = Doubts(self._path("doubts"), originals)
            self._environment = self._fill_directory()
        except OSError as error:
            raise ArgumentError(
                f"cannot write to the temporary folder: {error.strerror}; set TMPDIR to another one"
            ) from None

    def _path(self, name: str) -> str:
        return os.path.join(self._directory, name)

    @contextmanager
    def _making_directory(self) -> Iterator[str]:
        """Only those who are told its name can enter it, but they may be of any user."""
        outer = tempfile.mkdtemp(prefix="kernyard-")
        try:
            os.mkdir(inner := os.path.join(outer, os.urandom(12).hex()))
            for folder in (outer, inner):
                os.chmod(folder, 0o711)
            yield inner
        finally:
            if self._is_any_left and os.geteuid() == 0:  # its children would complain of missing libraries
                shutil.rmtree(self._path("doubts"), ignore_errors=True)
                for name in ("ledger", "events", "settings", "ranges"):
                    with suppress(OSError):
                        os.unlink(self._path(name))
            else:
                shutil.rmtree(outer, ignore_errors=True)

    def _fill_directory(self) -> dict[str, str]:
        """Returns the program's environment."""
        request = self._request
        rtol, atol = struct.unpack("2Q", struct.pack("2d", *request.tolerance.for_c))
        settings: dict[str, Any] = {"mode": _MODES.index(request.mode), "kernel": request.matcher.patterns}
        settings |= {"directory": self._directory, "timeline": int(request.timeline is not None)}
        settings |= {"capture": self._capture or "", **vars(self._limits)}
        if self._doubts:  # which are judged and removed as they come
            settings |= {"capture": self._doubts.directory, **dict.fromkeys(vars(self._limits), 1 << 62)}
        settings |= {"verify": int(request.verify), "rtol": rtol, "atol": atol}
        ours, settings["libraries"] = {processes.RUN_VARIABLE: self._directory}, []
        for each in self._hooks:
            settings.update(each.settings)
            placed = {variable: self._place(library) for variable, library in each.libraries.items()}
            settings["libraries"] += placed.values()
            settings |= placed
            for variable, entry in {**placed, **each.entries}.items():
                ours[variable] = _before(entry, ours.get(variable))
        settings["inherited"] = [f"{variable}={value}" for variable, value in ours.items()]
        settings["own_programs"] = os.path.join(cache.root(), "")
        lines = (
            os.fsencode(f"{'' if number else key}={item}\0")
            for key, value in settings.items()
            for number, item in enumerate(value if isinstance(value, list | tuple) else [value])
        )
        for name, content in {"settings": b"".join(lines), "ranges": request.matcher.ranges}.items():
            files.write_whole(self._path(name), content, is_durable=False)
            os.chmod(self._path(name), 0o644)
        os.close(ledger.create_sparse(self._path("events"), self._max_events * timeline.EVENT.size))
        for name in ("ledger", "events"):
            os.chmod(self._path(name), 0o666)
        return os.environ | {name: _before(value, os.environ.get(name)) for name, value in ours.items()}

    def _place(self, library: str) -> str:
        """A path without a colon. Root's child may become a user who cannot read the cache."""
        own = self._path(os.path.basename(library))
        if os.geteuid() == 0 and ":" not in own and not os.statvfs(self._directory).f_flag & os.ST_NOEXEC:
            with suppress(OSError), open(library, "rb") as file:  # the hooks also work from where they are
                files.write_whole(own, file.read(), is_durable=False)
                os.chmod(own, 0o755)
                return own
        if ":" not in library:
            return library
        if ":" in own:
            raise ArgumentError("the loader cannot take a path with a colon; set TMPDIR to one without")
        os.symlink(library, own)
        return own

    def run(self) -> RunSummary:
        request, summary = self._request, self.summary
        facts = {"command": store.shareable_command(request.command)}
        if request.capture is not None:
            store.create(request.capture, facts, request.overwrite, _inputs(request))
        started = time.monotonic_ns()
        try:
            ending = processes.supervise(
                request.command, self._environment, self._listen, self._is_any_hooked
            )
        except ArgumentError:
            if self._capture:
                store.close(self._capture, facts)
            raise
        self._is_any_left = ending.is_any_left
        self._ledger.stop_listening()
        self._listen()
        self._sum_up(ending)
        if request.timeline is not None:
            self._write_timeline(request.timeline, started)
        if self._capture:
            names = store.list_folder(self._capture, store.LAUNCHES)
            summary.captured = sum(name.endswith(".safetensors") for name in names)
            seen = {"status": summary.status, "notices": summary.notices, "cut_short": summary.cut_short}
            if shared := namesakes((x.name, x.library) for x in summary.kernels):
                seen["namesakes"] = shared
            store.close(self._capture, {**facts, **seen})
        self._tell_news()
        return summary

    def _is_any_hooked(self) -> bool:
        is_mapped = self._ledger.is_mapped
        return is_mapped() or processes.is_any_marked(self._directory) or is_mapped()

    def _tell_news(self) -> None:
        for kind, messages in (("notice", self.summary.notices), ("error", self.summary.errors)):
            for message in (x for x in messages if x not in self._told):
                self._told.add(message)
                with suppress(OSError):  # the program is seen to its end even if nobody reads this
                    self._tell(kind, message)

    def _listen(self) -> None:
        summary = self.summary
        for key, body in self._ledger.new_entries():
            kind = key["kind"]
            if kind == "tally":
                self._tallies[body] = key
            elif kind == "sizes":
                self._sizes[key["tally"]].append((key["sizes"], body))
            elif kind == "unhooked":
                self._unhooked.append(key)
            elif kind == "finding":
                self._findings.append(key)
            elif kind == "question":
                self._ledger.answer(body, self._answer(key))
            elif kind == "doubts" and self._doubts:
                self._doubts.judge_all()
                is_wrong = self._doubts.is_wrong(key["kernel"], key["runtime"], key.get("library"))
                self._ledger.answer(body, [is_wrong])
            elif "message" in key:
                shown = {"notice": summary.notices, "error": summary.errors}.get(kind)
                if shown is None:
                    summary.notes[kind][key["message"]] = None
                elif key["message"] not in shown:
                    shown.append(key["message"])
        stop = self._ledger.head().stop
        if stop in (ledger.AT_MAX_LAUNCHES, ledger.AT_MAX_BYTES):
            what = "launches" if stop == ledger.AT_MAX_LAUNCHES else "bytes"
            limit = getattr(self._limits, f"max_{what}")
            notice = f"capturing stopped at the limit of {limit:,} {what}; see --max-{what}"
            if notice not in summary.notices:
                summary.notices.append(notice)
        self._tell_news()

    def _answer(self, question: Mapping[str, Any]) -> Sequence[int]:
        hooks = next(each for each in self._hooks if question["runtime"] in each.runtimes)
        try:
            return hooks.answer(question, self._directory)
        except (Error, OSError) as error:
            if "symbols" in question:
                what = f"only the exported functions of {question['path']} are watched"
            elif self._request.mode == "swap":
                what = "the replacement cannot be prepared, so the original runs"
            else:
                what = f"{question['kernel']} cannot be captured"
            self.summary.errors.append(f"{what}: {error}")
            return [-1]

    def _sum_up(self, ending: processes.Ending) -> None:
        request, summary, head = self._request, self.summary, self._ledger.head()
        read = self._ledger.read
        counted = [
            (key, read(body, ledger.Counters), [(x, read(at, SizeCounters)) for x, at in self._sizes[body]])
            for body, key in self._tallies.items()
        ]
        summary.kernels = accounts.add_up(request.matcher, counted, self._hooks)
        summary.first_wrong = accounts.first_wrong_launch(self._findings)
        if self._doubts:
            self._doubts.judge_all()
            self._doubts.add_to(summary)
        summary.status = ending.status
        if request.mode != "trace":
            cap = request.max_launches if head.stop == ledger.AT_MAX_LAUNCHES else request.max_bytes
            accounts.account(request, self._hooks, summary, cap is not None)
        summary.notices += ending.notices
        summary.cut_short += ending.notices
        is_entered = os.path.realpath(request.program) in summary.notes["program"]
        own = None if is_entered or os.uname().machine != "x86_64" else report_of_program(request.program)
        reports = [own | {"words": request.command}] if own else []
        judge_unhooked([*reports, *self._unhooked], self._hooks, summary)
        for lines in (summary.errors, summary.cut_short) if head.lost else ():
            lines.append("some launches were not counted, for want of memory or of room in TMPDIR")
        if self._is_any_left:
            self._report_lingering()
        accounts.explain_unmatched(request, self._hooks, summary)

    def _report_lingering(self) -> None:
        summary, after = self.summary, f"{processes.LINGER_SECONDS:g} s after the program ended"
        launching = {key["process"]: key["kernel"] for key in self._tallies.values()}
        if left := [process for process in launching if processes.is_running(process)]:
            summary.errors.append(
                f"process {left[0]}, which launches {launching[left[0]]}, still ran {after}, so its later "
                "launches are not seen; make the program wait for it"
            )
            summary.cut_short.append("a process that launches outlived the program")
        else:
            summary.notices.append(
                f"a process still ran {after}; it had launched nothing, and is watched no more"
            )

    def _write_timeline(self, path: str, started: int) -> None:
        summary, count = self.summary, min(self._ledger.head().event_count, self._max_events)
        summary.left_off_timeline = sum(tally.timed for tally in summary.kernels)
        try:
            files.require_output(path, summary.notes["library"])
            labels = {(x.name, x.library): x.label for x in summary.kernels}
            tallies = {
                body: {**key, "kernel": label}
                for body, key in self._tallies.items()
                if (label := labels.get((key["kernel"], key.get("library"))))
            }
            with open(self._path("events"), "rb") as events:
                written = timeline.write_timeline(path, events, count, tallies, started)
        except (OSError, ArgumentError) as error:
            is_ours = isinstance(error, ArgumentError)
            summary.errors.append(str(error) if is_ours else f"cannot write {path}: {error.args[-1]}")
            return
        summary.has_timeline = True
        summary.left_off_timeline = max(summary.left_off_timeline - written, 0)
        if summary.left_off_timeline:
            is_at_limit = written == self._max_events
            why = "its limit is --max-launches" if is_at_limit else "there was no room for them in TMPDIR"
            line = f"the timeline lacks {accounts.show_launches(summary.left_off_timeline)}; {why}"
            (summary.notices if is_at_limit and self._request.max_launches else summary.errors).append(line)
