"""`kernyard tune`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from kernyard.checking.api import run_tune
from kernyard.checking.candidates import make_candidate
from kernyard.checking.tuning import default_output
from kernyard.cli import contest, options, output
from kernyard.errors import ArgumentError

complete_words = contest.complete_words


def command(
    words: Annotated[
        list[str], Argument(metavar="FILE [NAME=VALUE...]", help="The source, and the kernel's arguments.")
    ],
    against: contest.Against,
    vary: Annotated[
        list[str],
        Option(metavar="MACRO=V1,V2...", help="A macro's values; or flags=-O2,-O3 for the compiler."),
    ],
    budget: Annotated[
        str | None, Option(metavar="N|TIME", help="Sample so many variants, or for a time such as 90s.")
    ] = None,
    winner: Annotated[
        str | None,
        Option("-o", "--output", metavar="FILE", help="The winner's file; by default NAME.tuned.c or .o."),
    ] = None,
    kernel: options.KernelName = None,
    sweep: contest.Sweep = None,
    on: options.On = None,
    seed: contest.Seed = None,
    rtol: contest.Rtol = None,
    atol: contest.Atol = None,
    timeout: options.Timeout = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    global_size: options.GlobalSize = None,
    local_size: options.LocalSize = None,
    report: contest.Report = None,
    as_json: options.Json = False,
    results: contest.Kept = None,
    jobs: contest.Jobs = None,
    ray: contest.Ray = None,
    build_timeout: contest.BuildTimeout = None,
    trusted: contest.Trusted = False,
    include: options.Include = None,
    define: options.Define = None,
    export: options.Export = None,
    signature: options.Signatures = None,
    library: options.Library = None,
    flags: options.Flags = None,
) -> int:
    """Find the fastest correct variant of a kernel, and write it as a file that `swap` takes.

    Example: `kernyard tune matmul.c --vary TILE=8,16,32 --against reference.c m=256 n=256 k=256`
    """
    files, texts = options.split_assignments(words)
    shared = contest.shared_options(locals(), texts)
    if not files:
        raise ArgumentError("name a source to tune")
    contest.require_files(files)
    varied = contest.value_lists(vary, "--vary")
    winner = winner or default_output(make_candidate(files, shared), varied, shared["target"] == "sandbox")
    with contest.watching() as progress:
        found = run_tune(files, varied, budget, winner, progress=progress, **shared)
    best = found.ranked[0]
    if as_json:
        written = winner if best.ok else None
        output.print_json({**contest.as_json(found, found.ranked), "ok": best.ok, "output": written})
    else:
        contest.print_results(found, "variant", report)
        if best.ok and winner:
            output.console().print(output.printable(f"wrote {winner}, with {best.name}"), soft_wrap=True)
    return output.OK if best.ok else output.FAILED
