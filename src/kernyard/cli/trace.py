"""`kernyard trace`."""

from __future__ import annotations

from typing import Annotated, Any

from typer import Option

from kernyard.captures.matcher import make_matcher
from kernyard.cli import hooked, options, output
from kernyard.intercept.program import Plan, Report

RUNS_PROGRAM = True


def command(
    program: hooked.Program,
    kernel: hooked.Pattern = None,
    timeline: Annotated[
        str | None,
        Option("-o", "--output", metavar="TRACE.json", help="Write a timeline that Perfetto opens."),
    ] = None,
    as_json: options.Json = False,
    signature: options.Signatures = None,
    include: options.Include = None,
    define: options.Define = None,
) -> int:
    """Run a program, and count and time the kernels that it launches.

    Without --kernel these are CBLAS routines, TVM's entries, OpenCL kernels, the functions of
    --signature, and all functions of the libraries that are not installed ones.

    Example: `kernyard trace -o trace.json -- python model.py`
    """
    declared = options.load_options(include, define, signature=signature)

    def show(report: Report) -> None:
        table = output.table("kernel", ">calls", ">total", ">mean")
        for x in report.kernels:
            times = map(output.show_seconds, (x.seconds, x.mean_seconds))
            table.add_row(output.printable(x.name), output.show_count(x.launches), *times)
        output.console(stderr=True).print(table)
        if timeline:
            hooked.say(f"wrote {timeline}; open it in Perfetto")

    def describe(report: Report) -> dict[str, Any]:
        kernels = [
            {
                "name": x.name,
                "runtime": x.runtime,
                "calls": x.launches,
                "seconds": x.seconds,
                "mean_seconds": x.mean_seconds,
            }
            for x in report.kernels
        ]
        return {"kernels": kernels, "timeline": timeline}

    return hooked.run(
        Plan("trace", program, make_matcher(kernel), declared, timeline), as_json, show, describe
    )
