"""`kernyard replay`."""

from __future__ import annotations

import sys
from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, redirect_stdout
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, TypeAlias

from rich.text import Text
from typer import Argument, Option

from kernyard.captures.matcher import Matcher, make_matcher
from kernyard.captures.reader import Capture, Launch, read_capture
from kernyard.captures.replay import Replay, ReplaySettings, UnrelatedLaunchError, make_settings
from kernyard.cli import hooked, options, output
from kernyard.cli.listing import explain_no_match, selected
from kernyard.errors import ArgumentError, KernelError
from kernyard.runtime.forked import IN_THIS_PROCESS, Calling, run_apart
from kernyard.verdicts.verdict import Verdict, verdict_of_error

_SHOWN_KERNELS = 5
_SHOWN_LAUNCHES = 40  # of those that are correct, and again of those that are not


def command(
    path: Annotated[str, Argument(metavar="CAPTURE", help="The capture's directory.")],
    on: options.On = None,
    files: Annotated[
        list[str] | None,
        Option(
            "--with", metavar="FILE[:NAME]", help="Run this source or binary instead of the captured one."
        ),
    ] = None,
    kernel: hooked.Pattern = None,
    launches: hooked.Launches = None,
    rtol: hooked.Rtol = None,
    atol: hooked.Atol = None,
    timeout: options.Timeout = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
    include: options.Include = None,
    define: options.Define = None,
    export: options.Export = None,
    signature: options.Signatures = None,
    library: options.Library = None,
    flags: options.Flags = None,
) -> int:
    """Run captured launches again, and compare their outputs with the captured ones.

    They run in the sandbox, unless --on says otherwise.

    Example: `kernyard replay gemm.capture --with gemm.c --on host,cortex-m4`
    """
    capture, matcher = read_capture(path), make_matcher(kernel, launches)
    given = options.load_options(include, define, export, signature, library, flags)
    given |= {
        name: value for name, value in (("timeout", timeout), ("threads", threads)) if value is not None
    }
    specs: list[str | None] = [*options.target_specs(on)] if on else [None]
    results, counts = [], Counter[bool]()
    for spec in specs:
        settings = make_settings(spec, files or None, rtol, atol, given)
        replays = (
            _replayed_apart(settings, capture, matcher, as_json)
            if spec in IN_THIS_PROCESS
            else _replayed(settings, selected(capture, matcher), as_json)
        )
        with closing(replays):
            for launch, verdict in _related(replays):
                counts[verdict.ok] += 1
                if as_json:
                    results.append(_describe(launch, spec, verdict))
                elif counts[verdict.ok] <= _SHOWN_LAUNCHES:
                    _show(launch, spec, verdict)
    if as_json:
        output.print_json({"ok": bool(counts) and not counts[False], "replays": results})
    elif counts.total() > 1:
        output.console().print(f"{counts[True]:,} of {counts.total():,} replays were correct")
    if not counts:
        output.print_error(explain_no_match(capture))
    return output.OK if counts and not counts[False] else output.FAILED


class _Unrelated(NamedTuple):
    why: str


_Replayed: TypeAlias = tuple[Launch, Verdict | _Unrelated]


def _related(replays: Iterable[_Replayed]) -> Iterator[tuple[Launch, Verdict]]:
    """A capture often holds more than was wanted, such as the `sdot` that importing NumPy launches."""
    left: dict[str, str] = {}
    is_any_replayed = False
    for launch, outcome in replays:
        if isinstance(outcome, _Unrelated):
            left.setdefault(launch.kernel, outcome.why)
        else:
            is_any_replayed = True
            yield launch, outcome
    if left and not is_any_replayed:
        raise ArgumentError("\n".join(list(dict.fromkeys(left.values()))[:_SHOWN_KERNELS]))
    for kernel, why in left.items():
        output.print_warning(f"{kernel} is left out: {why.splitlines()[0]}")


def _replayed(
    settings: ReplaySettings, launches: Iterable[Launch], as_json: bool
) -> Generator[_Replayed, None, None]:
    with Replay(settings) as replay:
        for launch in launches:
            outcome: Verdict | _Unrelated
            try:
                with redirect_stdout(sys.stderr if as_json else sys.stdout):  # for what kernels print
                    outcome = replay.run(launch)
            except UnrelatedLaunchError as error:
                outcome = _Unrelated(str(error))
            yield launch, outcome


def _replayed_apart(
    settings: ReplaySettings, capture: Capture, matcher: Matcher, as_json: bool
) -> Generator[_Replayed, None, None]:
    """In a forked copy of the command. After a crash or a time-out, a new one takes the other launches."""
    waiting = deque(n for n, x in enumerate(capture) if matcher.chooses(x.id) and matcher.matches(x.kernel))

    def outcomes(numbers: list[int]) -> Iterator[Verdict | _Unrelated]:
        for _, outcome in _replayed(settings, (capture[number] for number in numbers), as_json):
            sys.stdout.flush()
            if isinstance(outcome, Verdict) and outcome.cost:  # a Pointer cannot leave its process
                outcome = replace(outcome, cost=replace(outcome.cost, result=None))
            yield outcome

    while waiting:
        try:
            for item in run_apart(outcomes(list(waiting))):
                if not isinstance(item, Calling):
                    yield capture[waiting.popleft()], item
        except KernelError as error:
            if not waiting:  # as in ky_fini
                raise
            yield capture[waiting.popleft()], verdict_of_error(error)


def _describe(launch: Launch, spec: str | None, verdict: Verdict) -> dict[str, Any]:
    return {
        "kernel": launch.kernel,
        "id": launch.id,
        "process": launch.process,
        "target": spec,
        **verdict.to_json(),
    }


def _show(launch: Launch, spec: str | None, verdict: Verdict) -> None:
    console, cost = output.console(), verdict.cost
    figure = ""
    if cost and cost.instructions is not None:
        figure = f" ({output.show_count(cost.instructions)} instructions)"
    elif cost and cost.seconds is not None:
        figure = f" ({output.show_seconds(cost.seconds)})"
    heading = output.printable(f"{launch._label}{f' on {spec}' if spec else ''}: ")
    console.print(
        Text.assemble(heading, (verdict.reason.value, "green" if verdict.ok else "bold red"), figure)
    )
    for line in [*map(str, verdict.comparisons)] or verdict.message.splitlines():
        console.print(f"  {output.printable(line)}", soft_wrap=True)
    if launch.error and not verdict.ok:
        console.print(f"  when captured, {output.printable(launch.error.splitlines()[0])}", soft_wrap=True)
