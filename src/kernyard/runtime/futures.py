"""Futures that cost next to nothing until somebody watches one, and that survive a Ctrl-C.

A plain Future makes a Condition and takes it three times, which is more than a pipelined launch
costs; and an interrupt can leave that Condition locked. These wait through their queue, and make a
lock only for callbacks and the like. Until then the queue changes their state directly.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from concurrent.futures._base import CANCELLED, CANCELLED_AND_NOTIFIED, FINISHED, PENDING, RUNNING
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NoReturn, Protocol

from kernyard.errors import TargetError
from kernyard.runtime.tensors import untraced
from kernyard.runtime.waits import SafeLock, process_lock

_lock = process_lock()  # a future becomes watched either before a direct change, or after it


class _Queue(Protocol):
    def until(self, is_over: Callable[[], bool], timeout: float | None = None) -> bool: ...
    def wake_sleepers(self) -> None: ...
    def is_held_up(self) -> bool: ...


class Bell(SimpleQueue[None]):
    """Wakes the queue's idle thread. Unlike an Event, a Ctrl-C cannot leave it locked."""

    def ring(self) -> None:
        self.put(None)

    def wait(self, seconds: float) -> bool:
        try:
            self.get(timeout=seconds)
        except Empty:
            return False
        return True


def _refuse_to_wait() -> NoReturn:
    raise TargetError(
        "this wait for a submitted call could never end: its target is waiting for this thread, which is in "
        "an import or a future's callback, or it was submitted before a fork; call the kernel instead"
    )


class _Guard(SafeLock):
    """What Future needs of a Condition."""

    notify_all: Callable[[], None]

    def wait(self, timeout: float | None) -> None:
        """LaunchFuture has waited already."""


class _Waiters(list[object]):
    """`concurrent.futures.wait` and `as_completed` add to it before they sleep."""

    is_hopeless: Callable[[], bool]

    def append(self, waiter: object) -> None:
        if self.is_hopeless():
            _refuse_to_wait()
        super().append(waiter)


class _MadeOnUse:
    def __get__(self, future: LaunchFuture | None, owner: type) -> Any:
        if future is None:
            return self
        with _lock:
            if not future._is_watched:
                guard, waiters, queue, weak = _Guard(), _Waiters(), future.queue, weakref.ref(future)
                guard.notify_all = queue.wake_sleepers
                waiters.is_hopeless = lambda: queue.is_held_up() and getattr(weak(), "_state", "") is PENDING
                vars(future).update(_condition=guard, _waiters=waiters, _done_callbacks=[], _is_watched=True)
        return future._condition


class LaunchFuture(Future[Any]):
    _state, _result, _exception, _is_watched = PENDING, None, None, False
    _condition: Any = _MadeOnUse()  # Future takes it before it looks at anything else
    __slots__ = ("bytes_before", "is_awaited", "job", "queue")  # which its queue sets
    queue: _Queue
    job: Any  # until it is done
    bytes_before: int  # borrowed by all that were submitted earlier
    is_awaited: bool  # by the interpreter's exit

    __init__ = object.__init__

    @untraced
    def done(self) -> bool:
        return self._state in (FINISHED, CANCELLED, CANCELLED_AND_NOTIFIED)

    def _wait(self, timeout: float | None) -> None:
        if not self.queue.until(self.done, timeout) and timeout is None:
            _refuse_to_wait()

    @untraced
    def result(self, timeout: float | None = None) -> Any:
        if self._state is not FINISHED:
            self._wait(timeout)
        if self._state is FINISHED and self._exception is None:
            return self._result
        try:
            return super().result(0)
        finally:
            del self  # or its exception's traceback would hold it

    @untraced
    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception(0)


def start(futures: Iterable[LaunchFuture]) -> list[LaunchFuture]:
    """Marks them as running, and returns those that were cancelled instead."""
    watched = []
    with _lock:
        for future in futures:
            if future._is_watched:
                watched.append(future)
            else:
                future._state = RUNNING
    cancelled = [future for future in watched if not future.set_running_or_notify_cancel()]
    for future in cancelled:
        future.job = None
    return cancelled


def finish(futures: Sequence[LaunchFuture], results: Sequence[Any]) -> None:
    """In order, so callbacks find all earlier ones done. A result that is an exception is raised."""
    pairs = zip(futures, results, strict=True)
    while True:
        with _lock:
            for future, result in pairs:
                future.job = None
                if future._is_watched or isinstance(result, BaseException):
                    break
                future._result = result
                future._state = FINISHED
            else:
                return
        with suppress(SystemExit, KeyboardInterrupt):  # from a callback; Future logs what else they raise
            if isinstance(result, BaseException):
                future.set_exception(result)
            else:
                future.set_result(result)
