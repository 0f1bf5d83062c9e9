"""`kernyard check`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from kernyard.checking.api import run_check
from kernyard.cli import checks, options, output

complete_words = checks.complete_words


Words = Annotated[
    list[str],
    Argument(
        metavar="CANDIDATE... [NAME=VALUE...]", help="Files or directories, and the kernel's arguments."
    ),
]


def command(
    words: Words,
    rank: Annotated[bool, Option("--rank/--no-rank", help="Time the correct candidates.")] = True,
    as_json: options.Json = False,
    *,
    checking: checks.Checking,
    launching: options.Launching,
    building: options.Building,
) -> int:
    """Find out which kernels are right, and which is fastest.

    Arrays and floats that are left out are drawn afresh for each input. The status is 0 only if
    every candidate is correct, and no chosen launch of a capture was left out.

    Example: `kernyard check candidates/ --against reference.c --sweep n=1,17,1000`
    """
    files, keywords = checks.read_command(words, checking, launching, building)
    with checks.watching() as progress:
        found = run_check(files, rank=rank, progress=progress, **keywords)
    is_ok = all(found.verdicts) and not found.left_out
    with checks.beside(checking.report):
        if as_json:
            output.print_json(checks.as_json(found, found.verdicts, is_ok))
        else:
            checks.print_results(found, "candidate", checking)
    return output.OK if is_ok else output.FAILED
