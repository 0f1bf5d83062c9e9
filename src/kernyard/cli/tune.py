"""`kernyard tune`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument

from kernyard.checking.api import run_tune
from kernyard.cli import checks, options, output
from kernyard.cli.options import Word, Words, option
from kernyard.errors import ArgumentError

complete_words = checks.complete_words


def command(
    words: Annotated[
        list[str], Argument(metavar="FILE [NAME=VALUE...]", help="The source, and the kernel's arguments.")
    ],
    vary: Annotated[
        list[str], option("--vary MACRO=V1,V2...", "A macro's values; or flags=-O2,-O3 for the compiler.")
    ],
    budget: Annotated[
        Word, option("--budget N|TIME", "Sample so many variants, or for a time such as 90s.")
    ] = None,
    where: Annotated[
        Words,
        option("--where EXPRESSION", "Try only the variants for which it holds, such as 'ROWS*COLS<=64'."),
    ] = None,
    winner: Annotated[
        Word, option("-o --output FILE", "The winner's file; by default NAME.tuned.c or .o.")
    ] = None,
    as_json: options.Json = False,
    *,
    checking: checks.Checking,
    launching: options.Launching,
    building: options.Building,
) -> int:
    """Find the fastest correct variant of a kernel, and write it as a file that `swap` takes.

    Example: `kernyard tune matmul.c --vary TILE=8,16,32 --against reference.c m=256 n=256 k=256`
    """
    files, keywords = checks.read_command(words, checking, launching, building)
    if not files:
        raise ArgumentError("name a source to tune")
    varied, condition = checks.value_lists(vary, "--vary"), ", ".join(where) if where else None
    with checks.watching() as progress:
        found = run_tune(
            files,
            varied,
            budget,
            winner or None,
            condition,
            has_default_output=True,
            progress=progress,
            **keywords,
        )
    best = found.ranked[0]
    is_ok = best.ok and not found.left_out
    with checks.beside(checking.report, winner):
        if as_json:
            output.print_json({**checks.as_json(found, found.ranked, is_ok), "output": found.written})
        else:
            checks.print_results(found, "variant", checking)
            if found.written:
                said = f"wrote {found.written}, with {best.name}"
            else:
                said = f"wrote no file, since no one file can hold the winner, {best.name}"
            if best.ok:
                output.say(said)
    return output.OK if is_ok else output.FAILED
