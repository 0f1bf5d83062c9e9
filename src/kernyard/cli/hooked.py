"""What `trace`, `capture` and `swap` share: how they run the program and report."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

from typer import Argument

from kernyard.captures.places import shown_kernel
from kernyard.cli import output
from kernyard.intercept.model import Interception, RunSummary
from kernyard.intercept.program import run_program

CommandLine = Annotated[list[str], Argument(metavar="-- PROGRAM [ARGUMENT...]", help="The program to run.")]

SHOWN_KERNELS = 50  # --json has them all

say = partial(output.say, stderr=True)


def describe_kernels(summary: RunSummary, *members: str, **renamed: str) -> list[dict[str, Any]]:
    """For --json: those members of each Tally, some of them under another key."""
    keys = {"library": "library", "calls": "launches", **renamed, **{name: name for name in members}}
    return [
        {**_describe_name(tally.name), **{key: getattr(tally, name) for key, name in keys.items()}}
        for tally in summary.kernels
    ]


def _describe_name(kernel: str) -> dict[str, str]:
    """A function of C++ has its symbol too."""
    name = shown_kernel(kernel, None, ())
    return {"name": name} if name == kernel else {"name": name, "symbol": kernel}


def run(
    request: Interception,
    as_json: bool,
    show: Callable[[RunSummary], None],
    describe: Callable[[RunSummary], Mapping[str, Any]],
) -> int:
    """Everything goes to stderr. With --json that is one document, once the program has ended."""

    def tell(kind: str, message: str) -> None:
        if not as_json:
            (output.print_error if kind == "error" else output.print_warning)(message)

    summary = run_program(request, tell)
    if as_json:
        errors = [*summary.errors, *summary.unmatched]
        facts = {"status": summary.status, "notices": summary.notices, "errors": errors}
        output.print_json({**describe(summary), **facts}, stderr=True)
    elif summary.unmatched:
        output.print_error("\n  ".join(summary.unmatched))
    else:
        show(summary)
    return summary.status or (output.FAILED if summary.has_failed else output.OK)
