"""Runs the program, passes signals on to it, and finds the processes that it leaves behind."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kernyard.errors import ArgumentError

RUN_VARIABLE = "KERNYARD_RUN"
LINGER_SECONDS = 5.0

_POLL_SECONDS = 0.005  # the longest that a process waits before its question is seen


class Ending(NamedTuple):
    status: int  # as a shell has it
    notices: list[str]  # one if a signal ended the program
    is_any_left: bool  # whether any of its processes still runs


def supervise(
    command: Sequence[str],
    environment: Mapping[str, str],
    listen: Callable[[], None],
    is_any_left: Callable[[], bool],
) -> Ending:
    """Processes that outlive the program get LINGER_SECONDS to end, or until a signal comes.

    `listen` is called all the while.
    """
    with _collecting_signals() as signals:
        try:
            process = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise ArgumentError(f"the program {command[0]} cannot be run: {error.strerror}") from None
        waiter = threading.Thread(target=process.wait)
        waiter.start()
        while waiter.is_alive():
            waiter.join(_POLL_SECONDS)
            while signals:
                number = signals.pop(0)
                if number not in (signal.SIGINT, signal.SIGQUIT) or not _is_in_foreground():
                    process.send_signal(number)
            listen()
        deadline = time.monotonic() + LINGER_SECONDS
        while (is_left := is_any_left()) and not signals and time.monotonic() <= deadline:
            time.sleep(4 * _POLL_SECONDS)
            listen()
    if (code := process.returncode) < 0:
        return Ending(128 - code, [f"the program was ended by a signal: {signal.strsignal(-code)}"], is_left)
    return Ending(code, [], is_left)


def is_running(process: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{process}/stat").read_bytes().rpartition(b") ")[2][:1] not in b"ZX"
    return False


def is_any_marked(directory: str) -> bool:
    """A process has no hooks between an exec and its loader's work, but it has the run's environment."""
    mark = os.fsencode(f"{RUN_VARIABLE}={directory}\0")
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            (folder / "exe").readlink()  # which a zombie lacks
            environment = (folder / "environ").read_bytes()
            is_in_exec = not environment and not (folder / "cmdline").read_bytes()
            if mark in environment or is_in_exec:
                return True
    return False


@contextmanager
def _collecting_signals() -> Iterator[list[int]]:
    """The program decides whether to end, and is then reported on as usual."""
    received: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP) if is_main else ()
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    before = {number: signal.signal(number, lambda got, _: received.append(got)) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    """If so, the terminal has sent Ctrl-C to the program as well."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
