"""Runs a generator in a forked copy of this process, for targets that do not survive a crash."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import NamedTuple, NoReturn, TypeVar

from kernyard.errors import KernelCrash, KernelTimeout

Item = TypeVar("Item")

_to_parent: ContextVar[Connection | None] = ContextVar("to_parent", default=None)


class _Calling(NamedTuple):
    """Sent just before a call, which must end within the timeout."""

    kernel: str
    timeout: float | None


@contextmanager
def calling(kernel: str, timeout: float | None) -> Iterator[None]:
    """Puts a call that lies within a step under the time limit, if the step runs forked."""
    if parent := _to_parent.get():
        parent.send(_Calling(kernel, timeout))
    yield
    if parent:
        parent.send(_Calling(kernel, None))


def run_forked(steps: Iterator[Item]) -> Generator[Item, None, None]:
    """The same items and exception, or KernelCrash or KernelTimeout. `steps` must not have been started.

    Under a debugger it runs in this process, where the breakpoints are.
    """
    if _is_traced():
        yield from steps
        return
    sys.stdout.flush()
    sys.stderr.flush()
    ours, theirs = Pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # NumPy's threads are idle, and cope with it
        child = os.fork()
    if child == 0:
        ours.close()
        _serve(steps, theirs)
    theirs.close()
    last, timeout = _Calling("loading the module", None), None
    try:
        with suppress(EOFError):
            while ours.poll(timeout):
                if isinstance(item := ours.recv(), StopIteration):
                    return
                if isinstance(item, Exception):
                    raise item
                if isinstance(item, _Calling):
                    last, timeout = item, item.timeout
                else:
                    yield item
            raise KernelTimeout(f"{last.kernel} ran past its limit of {timeout:g} s")
    finally:
        os.kill(child, signal.SIGKILL)  # one that is ending already keeps its status
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        ours.close()
    cause = (signal.strsignal(-status) or "a signal").lower() if status < 0 else f"it called exit({status})"
    raise KernelCrash(f"{last.kernel} crashed: {cause}; --on sandbox tells where", cause=cause)


def _serve(steps: Iterator[object], parent: Connection) -> NoReturn:
    def end_with_parent() -> None:
        parent.poll(None)  # it sends nothing, so this waits for its end
        os._exit(1)

    try:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        faulthandler.disable()
        _to_parent.set(parent)
        threading.Thread(target=end_with_parent, daemon=True).start()
        ending: Exception = StopIteration()
        try:
            for item in steps:
                sys.stdout.flush()
                parent.send(item)
        except Exception as error:
            error.add_note(traceback.format_exc())
            ending = error
        with suppress(OSError):
            sys.stdout.flush()
        parent.send(ending)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _is_traced() -> bool:
    with suppress(OSError), open("/proc/self/status", encoding="latin-1") as status:
        return any(line.startswith("TracerPid:") and line.split()[1] != "0" for line in status)
    return False
