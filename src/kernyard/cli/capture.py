"""`kernyard capture`."""

from __future__ import annotations

import re
from typing import Annotated, Any

from typer import Option

from kernyard.captures.matcher import make_matcher
from kernyard.captures.store import Limits
from kernyard.cli import hooked, options
from kernyard.errors import ArgumentError
from kernyard.intercept.program import Plan, Report

RUNS_PROGRAM = True


def command(
    program: hooked.Program,
    directory: Annotated[str, Option("-o", "--output", metavar="DIR", help="Where the capture goes.")],
    kernel: hooked.Pattern = None,
    launches: hooked.Launches = None,
    max_launches: Annotated[
        int, Option(min=1, metavar="N", help="Stop capturing after so many launches.")
    ] = Limits.max_launches,
    max_bytes: Annotated[
        str, Option(metavar="SIZE", help="Stop capturing at this size, such as 500M.")
    ] = f"{Limits.max_bytes >> 30}G",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a capture that is in DIR.")] = False,
    as_json: options.Json = False,
    signature: options.Signatures = None,
    include: options.Include = None,
    define: options.Define = None,
) -> int:
    """Run a program, and save launches with their data and code, for `kernyard replay`.

    CBLAS routines, TVM's entries and OpenCL kernels need no --signature.

    Example: `kernyard capture --kernel dgemm --launches 0 -o gemm.capture -- python model.py`
    """
    plan = Plan(
        "capture",
        program,
        make_matcher(kernel, launches),
        options.load_options(include, define, signature=signature),
        capture=directory,
        limits=Limits(max_launches, _parse_size(max_bytes)),
        overwrite=overwrite,
    )

    def show(report: Report) -> None:
        each = ", ".join(f"{x.name}: {x.handled:,} of {x.launches:,}" for x in report.kernels if x.handled)
        hooked.say(
            f"captured {hooked.launches(report.captured)} in {directory}{f' ({each})' if each else ''}"
        )

    def describe(report: Report) -> dict[str, Any]:
        kernels = [{"name": x.name, "calls": x.launches, "captured": x.handled} for x in report.kernels]
        return {"capture": directory, "captured": report.captured, "kernels": kernels}

    return hooked.run(plan, as_json, show, describe)


def _parse_size(text: str) -> int:
    if not (
        match := re.fullmatch(
            r"\s*([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*([KMGT]?)(?:i?B)?\s*", text, re.IGNORECASE
        )
    ):
        raise ArgumentError(f"--max-bytes is {text!r}, but must be a size such as 1000000, 500M or 2G")
    return int(float(match[1]) * (1 << 10 * " KMGT".index(match[2].upper() or " ")))
