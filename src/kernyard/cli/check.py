"""`kernyard check`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from kernyard.checking.api import run_check
from kernyard.cli import contest, options, output

complete_words = contest.complete_words


def command(
    words: Annotated[
        list[str],
        Argument(
            metavar="CANDIDATE... [NAME=VALUE...]", help="Files or directories, and the kernel's arguments."
        ),
    ],
    against: contest.Against,
    kernel: options.KernelName = None,
    rank: Annotated[bool, Option("--rank/--no-rank", help="Time the correct candidates.")] = True,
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
    """Find out which kernels are right, and which is fastest.

    Arrays and floats that are left out are drawn afresh for each input. The status is 0 only if
    every candidate is correct.

    Example: `kernyard check candidates/ --against reference.c --sweep n=1,17,1000`
    """
    files, texts = options.split_assignments(words)
    shared = contest.shared_options(locals(), texts)
    contest.require_files(files)
    with contest.watching() as progress:
        found = run_check(files, rank=rank, progress=progress, **shared)
    if as_json:
        output.print_json(contest.as_json(found, found.verdicts))
    else:
        contest.print_results(found, "candidate", report)
    return output.OK if all(found.verdicts) else output.FAILED
