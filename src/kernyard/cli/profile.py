"""`kernyard profile`."""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import asdict

from rich.text import Text

from kernyard.cli import hooked, options, output
from kernyard.errors import shortened
from kernyard.intercept.profile.charging import HotFunction, Reach
from kernyard.intercept.profile.run import Profile, profile_program
from kernyard.intercept.sizes import takes_queries
from kernyard.signature.blas.declarations import outline_of
from kernyard.signature.blas.routines import entry_of
from kernyard.signature.cxx import demangle
from kernyard.verdicts.replacements import names_of

_MOST_ROWS, _LONGEST_NAME = 12, 70
_STYLES = {Reach.NOW: "green", Reach.WITH_SIGNATURE: "yellow", Reach.NEVER: "dim"}


def command(
    program: hooked.CommandLine, as_json: options.Json = False, *, declaring: options.Declaring
) -> int:
    """Run a program, and list the functions that its time goes to, with what can be captured.

    Example: `kernyard profile -- python model.py`
    """
    found = profile_program(program, declaring.keywords())
    best = next((each for each in found.functions if each.reach is not Reach.NEVER), None)
    steps = _next_steps(best, found.functions, declaring, program) if best else []
    if as_json:
        functions = [{"name": _name(x), "library": _library(x), **asdict(x)} for x in found.functions]
        output.print_json(
            {**asdict(found), "functions": functions, "next": steps[-1:] and steps[-1]}, stderr=True
        )
        return found.status
    for notice in found.notices:
        output.print_warning(notice)
    _show(found)
    if found.status:
        hooked.say(f"the program ended with status {found.status}")
    if best is None:
        hooked.say("nothing that takes its time can be captured")
        return found.status
    hooked.say(f"\nto see the sizes of {_name(best)}'s launches, and choose one:\n  {shlex.join(steps[0])}")
    header = f"declare it in {_stem(best)}.h, with the extents of its arrays, and " * (
        best.reach is not Reach.NOW
    )
    hooked.say(f"then {header}capture it:\n  {shlex.join(steps[1])}")
    return found.status


def _name(function: HotFunction) -> str:
    is_cxx = (name := demangle(function.symbol)) != function.symbol
    return name if is_cxx else names_of(function.symbol)[-1]


def _library(function: HotFunction) -> str:
    return os.path.basename(function.path) if re.match("/[^/]", function.path) else "-"


def _stem(function: HotFunction) -> str:
    """For the names of files."""
    return re.sub(r"\W+", "_", re.split("[(<]", _name(function))[0]).strip("_")[:60] or "kernel"


def _next_steps(
    best: HotFunction, functions: Sequence[HotFunction], declaring: options.Declaring, program: Sequence[str]
) -> list[list[str]]:
    is_plain = best.reach is Reach.NOW and not best.symbol.startswith("_Z")
    choice = ["-k", glob.escape(_name(best) if is_plain else best.symbol)]
    if best.path and (not is_plain or sum(_name(x) == _name(best) for x in functions) > 1):
        choice += ["--in", glob.escape(_library(best))]
    for flag, values in {
        "-I": declaring.include,
        "-D": declaring.define,
        "--signature": declaring.signature,
    }.items():
        choice += [word for value in values or () for word in (flag, value)]
    header = ["--signature", f"{_stem(best)}.h"] * (best.reach is not Reach.NOW)
    may_ask_first = (entry := entry_of(best.symbol)) and takes_queries(outline_of(entry))
    capturing = [*header, "--launches", "0-1" if may_ask_first else "0", "-o", f"{_stem(best)}.capture"]
    return [
        ["kernyard", "trace", *choice, "--", *program],
        ["kernyard", "capture", *choice, *capturing, "--", *program],
    ]


def _short(name: str) -> str:
    return output.printable(shortened(name, _LONGEST_NAME))


def _show(found: Profile) -> None:
    table = output.table(">share", "function", "library", "")
    for each in found.functions[:_MOST_ROWS]:
        name, reach = Text(_short(_name(each))), Text(each.reach, _STYLES[each.reach])
        for line in filter(None, (each.hottest and f"mostly {_short(demangle(each.hottest))}", each.reason)):
            name.append(f"\n  {output.printable(line)}", "dim")
        table.add_row(f"{each.share:.1%}", name, output.printable(_library(each)), reach)
    if table.row_count:
        output.console(stderr=True).print(table)
    if more := found.functions[_MOST_ROWS:]:
        hooked.say(f"and {len(more)} more with {sum(x.share for x in more):.1%}; --json has them all")
    ran = f"it ran for {output.show_seconds(found.seconds)}"
    if found.user_seconds is None:
        hooked.say(f"{ran}, which the shares are of", "dim")
    else:
        user, system = map(output.show_seconds, (found.user_seconds, found.system_seconds))
        hooked.say(f"{ran}; the shares are of {user} in its own code, beside {system} in the system's", "dim")
