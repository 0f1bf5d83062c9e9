"""What `trace`, `capture` and `swap` share: how they run the program and report."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from typer import Argument

from kernyard.cli import output
from kernyard.intercept.model import Interception, RunSummary
from kernyard.intercept.program import run_program

CommandLine = Annotated[list[str], Argument(metavar="-- PROGRAM [ARGUMENT...]", help="The program to run.")]


def say(message: str) -> None:
    output.console(stderr=True).print(output.printable(message), soft_wrap=True)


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
        facts = {
            "status": summary.status,
            "notices": summary.notices,
            "errors": [*summary.errors, *summary.unmatched],
        }
        output.print_json({**describe(summary), **facts}, sys.stderr)
    elif summary.unmatched:
        output.print_error("\n  ".join(summary.unmatched))
    else:
        show(summary)
    return summary.status or (output.FAILED if summary.has_failed else output.OK)
