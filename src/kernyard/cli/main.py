"""Finds the command, runs it, and turns what it raises into a message and an exit status.

A command is a module of this package, named in COMMANDS. Its function `command` takes typer
options and groups of them, has its help as its docstring, and returns the exit status. With a parameter
`program`, it runs the user's program: options then end where that starts, and stdout is left alone.
Its function `complete_words`, if it has one, sees the command line before typer does.
"""

from __future__ import annotations

import inspect
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Annotated, Any, TextIO, get_type_hints

import typer

from kernyard import __version__
from kernyard.build.entries import progress
from kernyard.cli import output
from kernyard.cli.options import Group
from kernyard.errors import Error, KernelError

# In the order of the help.
COMMANDS = (
    "run",
    "check",
    "tune",
    "build",
    "inspect",
    "targets",
    "profile",
    "trace",
    "capture",
    "replay",
    "swap",
    "diff",
    "export",
)

# Messages name the options of the Python interface.
_OPTION_NAMES = {"signatures": "--signature", "libraries": "--library", "exports": "--export"}
_OPTION_NAMES["build_timeout"] = "--build-timeout"
_OPTION = re.compile(rf"\b({'|'.join(_OPTION_NAMES)})(?:=(?![\w\"'[])|(?=: ))")


def main() -> None:
    _open_closed_streams()
    try:
        try:
            execute(sys.argv[1:])
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        sys.exit(_leave_closed_pipe())
    except OSError as error:  # as when the output goes to a full disk
        _discard(sys.stdout)
        try:
            output.print_error(f"cannot write the output: {error.strerror}")
        except OSError:
            _discard(sys.stderr)
        sys.exit(output.BAD_INPUT)


def _open_closed_streams() -> None:
    """Otherwise the next file to be opened would get the descriptor, and all that is printed."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            null = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(null, True)
            setattr(sys, name, os.fdopen(null, "w" if descriptor else "r"))


def execute(arguments: Sequence[str]) -> None:
    """Ends by raising SystemExit. Only the command that is asked for is imported."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown")
    app.callback(no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]})(_root)
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        module = import_module(f"kernyard.cli.{name}")
        settings = {"allow_interspersed_args": "program" not in module.command.__annotations__}
        app.command(name, context_settings=settings)(_for_typer(module.command))
        if name in arguments[:1]:
            arguments = getattr(module, "complete_words", list)(arguments)
    app(list(arguments), prog_name="kernyard")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"kernyard {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Call a compiled kernel on any target. Capture, replay or swap any launch."""


def _for_typer(command: Callable[..., int]) -> Callable[..., None]:
    """The command with a parameter for each option of its groups. It exits, and raises no error of ours."""
    parameters, groups = [], {}
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        kind = parameter.annotation
        if isinstance(kind, type) and issubclass(kind, Group):
            hints = get_type_hints(kind, include_extras=True)
            groups[name] = kind, hints
            members = inspect.signature(kind).parameters.values()
            parameters += [member.replace(annotation=hints[member.name]) for member in members]
        else:
            parameters.append(parameter)

    def run(**given: Any) -> None:
        made = {name: kind(**{x: given.pop(x) for x in hints}) for name, (kind, hints) in groups.items()}
        token = progress.set(output.working)
        try:
            status = command(**given, **made)
        except BrokenPipeError:
            status = _leave_closed_pipe()
        except (Error, OSError, MemoryError) as error:
            if os.environ.get("KERNYARD_TRACEBACK"):
                raise
            if isinstance(error, OSError):
                sys.stdout.flush()  # if it was that which failed, `main` says so
            message = _explain(error)
            output.print_error(message)
            if given.get("as_json") and "program" not in given:
                output.print_json({"error": {"type": type(error).__name__, "message": message}})
            status = output.FAILED if isinstance(error, KernelError) else output.BAD_INPUT
        finally:
            progress.reset(token)
        raise typer.Exit(status)

    run.__doc__ = command.__doc__
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(run)["__signature__"] = inspect.Signature([x.replace(kind=x.KEYWORD_ONLY) for x in parameters])
    return run


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    return _OPTION.sub(lambda match: _OPTION_NAMES[match[1]], str(error))


def _leave_closed_pipe() -> int:
    """The reader has gone, as after `| head`."""
    _discard(sys.stdout)
    return 128 + signal.SIGPIPE


def _discard(stream: TextIO) -> None:
    """Python must not try to flush to its file again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
