"""What `trace`, `capture` and `swap` share: their options, and how they run the program and report."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from typer import Argument, Option

from kernyard.cli import output
from kernyard.intercept.program import Plan, Report, run_program

Program = Annotated[list[str], Argument(metavar="-- PROGRAM [ARGUMENT...]", help="The program to run.")]
Pattern = Annotated[
    str | None, Option("--kernel", "-k", metavar="PATTERN", help="The kernels: a name or a shell pattern.")
]
Launches = Annotated[
    str | None, Option("--launches", metavar="0,5-9", help="Only these launches of each kernel, from 0.")
]
Rtol = Annotated[float | None, Option(min=0, metavar="X", help="Relative tolerance for floats.")]
Atol = Annotated[float | None, Option(min=0, metavar="X", help="Absolute tolerance for floats.")]


def say(message: str) -> None:
    output.console(stderr=True).print(output.printable(message), soft_wrap=True)


def launches(count: int) -> str:
    return f"{count:,} launch{'' if count == 1 else 'es'}"


def run(
    plan: Plan, as_json: bool, show: Callable[[Report], None], describe: Callable[[Report], Mapping[str, Any]]
) -> int:
    """Everything goes to stderr. With --json that is one document, once the program has ended."""

    def tell(kind: str, message: str) -> None:
        if not as_json:
            (output.print_error if kind == "error" else output.print_warning)(message)

    report = run_program(plan, tell)
    if as_json:
        facts = {
            "status": report.status,
            "notices": report.notices,
            "errors": [*report.errors, *report.unmatched],
        }
        output.print_json({**describe(report), **facts}, sys.stderr)
    elif report.unmatched:
        output.print_error("\n  ".join(report.unmatched))
    else:
        show(report)
    has_failed = report.unmatched or report.errors or any(kernel.differing for kernel in report.kernels)
    return report.status or (output.FAILED if has_failed else output.OK)
