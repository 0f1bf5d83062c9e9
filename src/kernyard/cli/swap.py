"""`kernyard swap`."""

from __future__ import annotations

from typing import Annotated, Any

from typer import Option

from kernyard.captures.matcher import make_matcher
from kernyard.captures.replay import make_replacement
from kernyard.cli import hooked, options, output
from kernyard.intercept.program import Mismatch, Plan, Report
from kernyard.verdicts.comparison import Tolerance

RUNS_PROGRAM = True


def command(
    program: hooked.Program,
    kernel: Annotated[
        str,
        Option("--kernel", "-k", metavar="PATTERN", help="The kernel to replace: a name or a shell pattern."),
    ],
    files: Annotated[
        list[str], Option("--with", metavar="FILE[:NAME]", help="The replacement: a source or a binary.")
    ],
    launches: hooked.Launches = None,
    verify: Annotated[bool, Option("--verify", help="Run the original too, on copies, and compare.")] = False,
    rtol: hooked.Rtol = None,
    atol: hooked.Atol = None,
    as_json: options.Json = False,
    signature: options.Signatures = None,
    include: options.Include = None,
    define: options.Define = None,
    export: options.Export = None,
    library: options.Library = None,
    flags: options.Flags = None,
) -> int:
    """Run a program with one of its kernels replaced, without rebuilding it.

    --signature declares the original, and a replacement that is a binary without debug information.

    Example: `kernyard swap --kernel dgemm --with gemm.c --verify -- python model.py`
    """
    plan = Plan(
        "swap",
        program,
        make_matcher(kernel, launches),
        options.load_options(include, define, signature=signature),
        replacement=make_replacement(
            files, options.load_options(include, define, export, None, library, flags)
        ),
        verify=verify,
        tolerance=Tolerance(rtol, atol),
    )
    return hooked.run(plan, as_json, lambda report: _show(report, verify), _describe)


def _first_launch(report: Report) -> list[Mismatch]:
    """The outputs that differ in the first launch that has any."""
    launches = [(x.kernel, x.id, x.process) for x in report.mismatches]
    return [x for x, launch in zip(report.mismatches, launches, strict=True) if launch == launches[0]]


def _show(report: Report, verify: bool) -> None:
    for x in filter(lambda kernel: kernel.handled, report.kernels):
        line = f"replaced {x.handled:,} of {hooked.launches(x.launches)} of {x.name}"
        if verify and x.differing:
            line += f"; {x.differing:,} differed from the original"
        elif verify:
            line += f"; {'all' if x.verified == x.handled else f'{x.verified:,}'} matched the original"
        hooked.say(line)
    if first := _first_launch(report):
        where = f"launch {first[0].id} of {first[0].kernel} (process {first[0].process})"
        output.print_error(
            "\n  ".join([f"the first to differ was {where}", *(str(x.difference) for x in first)])
        )


def _describe(report: Report) -> dict[str, Any]:
    kernels = [
        {
            "name": x.name,
            "calls": x.launches,
            "replaced": x.handled,
            "verified": x.verified,
            "differing": x.differing,
        }
        for x in report.kernels
    ]
    found = None
    if first := _first_launch(report):
        outputs = [x.difference.to_json() for x in first]
        found = {
            "kernel": first[0].kernel,
            "id": first[0].id,
            "process": first[0].process,
            "outputs": outputs,
        }
    return {"replaced": sum(x.handled for x in report.kernels), "kernels": kernels, "first_difference": found}
