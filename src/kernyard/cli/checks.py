"""What `check` and `tune` share: options, progress bars and the ranked table."""

from __future__ import annotations

import os
import re
import shlex
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from kernyard.checking import wording
from kernyard.checking.examine import CheckWarning
from kernyard.checking.run import Results
from kernyard.cli import options, output
from kernyard.cli.options import Word, Words, option
from kernyard.errors import ArgumentError
from kernyard.verdicts.comparison import OTHERS
from kernyard.verdicts.replacements import make_replacement
from kernyard.verdicts.verdict import Verdict

_ADDRESS = re.compile(r"auto|local|(\w+://)?[\w.\[\]:-]+:\d+")
_LINE_SECONDS = 10.0  # between lines of progress, where there is no terminal
_MESSAGE_LINES = 3

_running = partial(option, panel="Running")


def complete_words(words: Sequence[str]) -> list[str]:
    """Gives a bare --ray its value, since typer has no options whose value may be left out."""
    pairs = zip(words, (*words[1:], ""), strict=True)
    return [
        "--ray=auto" if word == "--ray" and not _ADDRESS.fullmatch(after) else word for word, after in pairs
    ]


def value_lists(texts: Sequence[str] | None, option: str) -> dict[str, list[str]]:
    """A comma that belongs to a value is written `\\,`."""
    lists = {}
    for text in texts or ():
        name, equals, values = text.partition("=")
        if not (name and equals and values):
            raise ArgumentError(f"{option} takes NAME=V1,V2..., not {text!r}")
        if name in lists:
            raise ArgumentError(f"{option} names {name} twice")
        lists[name] = [value.replace("\\,", ",").strip() for value in re.split(r"(?<!\\),", values)]
    return lists


@dataclass(frozen=True)
class Checking(options.Group):
    """The options of both commands. Each has the name of its keyword of `check`."""

    against: Annotated[str, option("--against REFERENCE", "A source, FILE.py:FUNCTION, or a capture.")]
    kernel: options.KernelName = None
    launches: options.Launches = None
    within: options.Libraries = None
    setup: options.Setup = None
    sweep: Annotated[Words, option("--sweep NAME=V1,V2...", "Try each value; m,n=1,17 sets both.")] = None
    target: options.On = None
    seed: Annotated[
        int | None, option("--seed N", "The seed of the inputs; by default a new one.", min=0)
    ] = None
    ranges: Annotated[
        Words, option("--range NAME=LOW:HIGH", "Keep what is drawn within these, as in index=0:n-1.")
    ] = None
    inputs: Annotated[
        Word, option("--inputs FILE.py:NAME", "A function f(rng, **sizes) that gives some arguments.")
    ] = None
    rtol: Annotated[
        Words, option("--rtol [OUTPUT=]X", "Relative tolerance for floats; by default it is measured.")
    ] = None
    atol: Annotated[
        Words, option("--atol [OUTPUT=]X", "Absolute tolerance for floats, and for integers that it names.")
    ] = None
    compare: Annotated[
        Word, option("--compare FILE.py:NAME", "A function f(inputs, expected, got) that judges.")
    ] = None
    failures: Annotated[
        Word, option("--failures DIR", "Write the inputs that fail as a capture, for replay.")
    ] = None
    sanitize: Annotated[bool, option("--sanitize", "Also catch stray reads and undefined behaviour.")] = False
    rounds: Annotated[
        int | None, option("--rounds N", "Rounds of timing; more tell smaller differences.", min=1)
    ] = None
    flops: Annotated[
        Word, option("--flops EXPRESSION", "A call's operations, such as 2*m*n*k, to show GFLOP/s.")
    ] = None
    report: Annotated[Word, option("--report FILE.html", "Write the results as one page.")] = None
    results: Annotated[Word, _running("--results FILE", "Keep results there, and use them again.")] = None
    jobs: Annotated[
        int | None, _running("--jobs -j N", "Candidates at a time; by default one per CPU.", min=1)
    ] = None
    ray: Annotated[Word, _running("--ray [ADDRESS]", "Spread the work over a Ray cluster.")] = None
    build_timeout: Annotated[
        float | None, _running("--build-timeout SECONDS", "The compiler's time limit; by default 60.")
    ] = None
    trusted: Annotated[
        bool,
        _running(
            "--trusted", "Trust the candidates: build them unconfined, and run them on any isolated target."
        ),
    ] = False


def read_command(
    words: Sequence[str], checking: Checking, launching: options.Launching, building: options.Building
) -> tuple[list[str], dict[str, Any]]:
    """The files, and the keywords of `check`."""
    files, arguments = options.split_assignments(words)
    target = options.one_target(checking.target) if checking.target else None
    keywords = {
        **vars(checking),
        "arguments": arguments,
        "target": target,
        "rtol": _by_output(checking.rtol, "--rtol"),
        "atol": _by_output(checking.atol, "--atol"),
        "sweep": value_lists(checking.sweep, "--sweep"),
        "ranges": dict(map(_range, checking.ranges or ())),
        **launching.keywords(target),
        **building.keywords(),
    }
    for file in files:  # a misspelt name is the user's mistake, and no verdict on a candidate
        if not all(map(os.path.exists, make_replacement(file, {}).files)):
            raise ArgumentError(f"{file}: no such file")
    return files, keywords


def _range(text: str) -> tuple[str, list[str]]:
    name, _, ends = text.partition("=")
    if not name or ends.count(":") != 1:
        raise ArgumentError(f"--range takes NAME=LOW:HIGH, such as x=0:1, not {text!r}")
    return name, ends.split(":")


def _by_output(texts: Sequence[str] | None, flag: str) -> dict[str, float] | None:
    found = {}
    for text in texts or ():
        name, _, number = text.rpartition("=")
        try:
            found[name or OTHERS] = float(number)
        except ValueError:
            raise ArgumentError(f"{flag} takes a number, or OUTPUT=NUMBER, not {text!r}") from None
    return found or None


@contextmanager
def watching() -> Iterator[Callable[[str, int, int], None]]:
    """Shows progress and warnings on stderr, where what a Python reference prints goes too."""
    errors = output.console(stderr=True)
    columns = TextColumn("{task.description:9}"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    is_live = errors.is_terminal and not errors.is_dumb_terminal
    bars = Progress(*columns, console=errors, transient=True, auto_refresh=False, disable=not is_live)
    tasks: dict[str, Any] = {}
    shown = time.monotonic()

    # Drawn only when a task ends: a thread that kept drawing would disturb the timing.
    def show(stage: str, done: int, total: int) -> None:
        nonlocal shown
        is_new = stage not in tasks
        if is_new:
            tasks[stage] = bars.add_task(stage, total=total)
        bars.update(tasks[stage], completed=done, total=total)
        if time.monotonic() - shown > (0.1 if is_live else _LINE_SECONDS) or (is_live and done in (0, total)):
            shown = time.monotonic()
            bars.refresh() if is_live else errors.print(f"{stage}: {done:,} of {total:,}")

    with warnings.catch_warnings(), redirect_stdout(sys.stderr):
        warnings.simplefilter("always", CheckWarning)
        warnings.showwarning = lambda message, *_, **__: output.print_warning(str(message))
        if is_live:
            bars.start()
        try:
            yield show
        except KeyboardInterrupt:
            output.print_error("run the same command again to resume", "interrupted", "bold yellow")
            raise
        finally:
            if is_live:
                bars.stop()


def beside(*paths: str | None) -> AbstractContextManager[object]:
    """Around what the command prints: if one of its files is stdout, that goes to stderr."""
    return redirect_stdout(sys.stderr if any(map(output.is_stdout, filter(None, paths))) else sys.stdout)


def as_json(results: Results, verdicts: Sequence[Verdict], is_ok: bool) -> dict[str, Any]:
    names = (
        "prototype reference target seed inputs timed_on unit reference_value resumed left_out notes".split()
    )
    return {
        "ok": is_ok,
        **{name: getattr(results, name) for name in names},
        "verdicts": [verdict.to_json() for verdict in verdicts],
    }


def print_results(results: Results, heading: str, checking: Checking) -> None:
    console = output.console()
    console.print(output.prototype(results.prototype, console.width))
    for line in (wording.conditions(results), *results.notes):
        output.say(line, "dim")
    if correct := [verdict for verdict in results.ranked if verdict.ok]:
        console.print("", _ranking(results, correct, heading))
        if any(verdict.standing for verdict in correct):
            output.say(wording.ranking_note(results), "dim")
    console.print()
    if rejected := [verdict for verdict in results.verdicts if not verdict.ok]:
        console.print(*(_rejection(x, checking.failures) for x in rejected), sep="", soft_wrap=True)
    counts = [f"{count:,} {reason}" for reason, count in wording.tally(results).items()]
    resumed = f" ({results.resumed:,} from an earlier run)" if results.resumed else ""
    output.say(", ".join(counts) + resumed, "bold")
    if checking.report:
        output.say(f"wrote {checking.report}")


def _ranking(results: Results, correct: Sequence[Verdict], heading: str) -> Table:
    columns = wording.columns(results)
    table = output.table(">#", heading, *(f">{name}" for name in columns), ">largest error")
    for verdict in correct:
        standing = verdict.standing
        style = "bold green" if standing and standing.rank == 1 else ""
        name = Text(output.printable(str(verdict.name)), style)
        error = max((each.largest_error for each in verdict.comparisons), default=0)
        figures = [show(standing) if standing else "-" for show in columns.values()]
        table.add_row(wording.show_rank(standing) if standing else "-", name, *figures, f"{error:.2g}")
    return table


def _rejection(verdict: Verdict, failures: str | None) -> Text:
    lines = [line.strip() for line in output.printable(verdict.message).splitlines()]
    if len(lines) > _MESSAGE_LINES:  # a compiler's: its first error, and any advice at the end
        first = next((line for line in lines if "error:" in line.lower()), lines[0])
        lines = [first, *lines[-1:] * ("a candidate" in lines[-1].lower())]
    if failures and (launch := verdict.counterexample):
        words = ["kernyard", "replay", failures, "--launches", str(launch.id), "--with", str(verdict.name)]
        again = f"launch {launch.id} of {failures}" if verdict.variant else shlex.join(words)
        lines.append(output.printable(f"that input: {again}"))
    message = "".join(f"  {line}\n" for line in lines).replace(os.getcwd() + os.sep, "")
    name = output.printable(str(verdict.name))
    return Text.assemble((name, "bold"), ": ", (verdict.reason.value, "red"), "\n", message)
