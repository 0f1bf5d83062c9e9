"""The queue behind `submit`: one thread that runs a target's launches in order.

On a target behind a byte stream it keeps many under way at once; see native/runtime/pipeline.c.

Signals are never handled on that thread. The others change the queue by one append, and wait on
locks of their own, so a Ctrl-C leaves nothing half done; threading's Condition and Thread.start
do not promise that.
"""

from __future__ import annotations

import _thread
import atexit
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from kernyard._native import Caller, Gate, Lifetime, Port, RawLaunch
from kernyard.errors import KernelError, TargetError
from kernyard.runtime import waits
from kernyard.runtime.waits import SafeLock

if TYPE_CHECKING:
    from concurrent.futures import Future

    from kernyard.runtime.futures import LaunchFuture

# A launch that may be pipelined, with the lifetime and the port that its module had when it was submitted.
Pipelined: TypeAlias = tuple[Caller, RawLaunch, Lifetime, Port]
Job: TypeAlias = Callable[[], Any] | Pipelined

# Past either, submit waits. The first is also the room in native/runtime/pipeline.c.
MAX_QUEUED = 4096
MAX_QUEUED_BYTES = 256 << 20
_LINGER_SECONDS = 0.05  # then an idle thread ends
_STUCK_SECONDS = 1.0  # at exit, behind a daemon thread's call


class _ThisThread(threading.local):
    is_awaited: bool | None = None  # whether the interpreter's exit waits for it


_this_thread = _ThisThread()


@cache
def _futures() -> ModuleType:
    from kernyard.runtime import futures  # slow to import

    return futures


class LaunchQueue:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._entries: list[LaunchFuture] = (
            gate.queued
        )  # each until it has finished; direct calls wait meanwhile
        self._lock = SafeLock()
        self._ring: Callable[[], None] | None = None  # tells it of new entries, while it waits
        self._sleepers: dict[_thread.LockType, Callable[[], bool]] = {}
        self._total = 0  # the bytes that all entries so far have borrowed, and one more for each
        self._is_abandoned = False
        self.thread = 0

    def submit(self, job: Job, size: int = 0) -> Future[Any]:
        """`size` is that of the arrays which the job borrows."""
        future: LaunchFuture = _futures().LaunchFuture()
        future.queue, future.job = self, job
        if self._entries and not self._has_room() and not self.is_inside():
            self.until(self._has_room)
        if (is_awaited := _this_thread.is_awaited) is None:
            is_awaited = self._is_awaited()
        future.is_awaited = is_awaited
        with self._lock:
            if not self.thread:
                self._start_thread()
            future.bytes_before = total = self._total
            self._total = total + size + 1
            self._entries.append(future)
            if ring := self._ring:
                ring()
                self._ring = None
        return future

    def _is_awaited(self) -> bool:
        if threading.get_ident() == self.thread:  # it inherits from the launch that it is seeing to
            return any(entry.is_awaited for entry in self._entries[:1])
        _this_thread.is_awaited = not threading.current_thread().daemon
        return _this_thread.is_awaited

    def _start_thread(self) -> None:
        try:
            self.thread = _thread.start_new_thread(self._work, ())
        except RuntimeError as error:
            raise TargetError(f"submit cannot start its thread ({error}); call the kernel instead") from None

    def _has_room(self) -> bool:
        try:
            return (
                len(self._entries) < MAX_QUEUED
                and self._total - self._entries[0].bytes_before <= MAX_QUEUED_BYTES
            )
        except IndexError:
            return True

    # Waiting

    def is_inside(self) -> bool:
        """Whether a launch may be waiting for this thread, which then must not wait for launches."""
        return threading.get_ident() in (self.thread, self._gate.owner) or self._gate.serving is not None

    def is_held_up(self) -> bool:
        """Whether no further launch can start before this thread goes on."""
        return threading.get_ident() in (self.thread, self._gate.owner) or self._is_abandoned

    def wait(self) -> None:
        """Until all that was submitted so far has finished, unless that is waiting for this thread."""
        if self._entries and not self.is_inside():
            total = self._total
            self.until(lambda: not (first := self._entries[:1]) or first[0].bytes_before >= total)

    def drain(self) -> None:
        """At exit: waits for what was submitted by threads that are not daemons."""

        def is_drained() -> bool:
            return not any(entry.is_awaited for entry in self._entries[:])

        while not self.is_inside() and not self.until(is_drained, _STUCK_SECONDS):
            if self._is_abandoned or self._gate.owner not in (0, self.thread):
                return

    def until(self, is_over: Callable[[], bool], timeout: float | None = None) -> bool:
        """Waits for something that finishing launches brings about. False if it does not, or never can."""
        if is_over() or self._is_abandoned:
            return is_over()
        alarm = _thread.allocate_lock()
        alarm.acquire()

        def attempt(seconds: float) -> bool:
            self._sleepers[alarm] = is_over
            return is_over() or alarm.acquire(timeout=seconds)

        # Whose call a kernel's own thread works for is not known, so it is taken to be the queue's.
        me = threading.get_ident() if self._gate.serving else 0
        try:
            if timeout is not None:
                return attempt(min(max(timeout, 0), _thread.TIMEOUT_MAX))
            return waits.wait(attempt, lambda: 0 if is_over() else me or self.thread)
        finally:
            self._sleepers.pop(alarm, None)

    def wake_sleepers(self) -> None:
        for alarm, is_over in self._sleepers.copy().items():
            if is_over() and self._sleepers.pop(alarm, None) is not None and alarm.locked():
                alarm.release()

    def abandon(self) -> None:
        """In the child of a fork, where the thread is gone."""
        self._is_abandoned = True

    # The thread

    def _work(self) -> None:
        me, drain = threading.get_ident(), partial(self.drain)  # unlike the method, it equals no other
        with self._lock:
            if self.thread not in (0, me):  # the submit that started this one was interrupted
                return
            self.thread = me
        atexit.register(drain)  # later than what closes targets, so it runs sooner
        while self._await_entries():
            self._run_next()
        atexit.unregister(drain)

    def _await_entries(self) -> bool:
        if self._entries:
            return True
        bell = _futures().Bell()
        self._ring = bell.ring
        while not self._entries:
            if not bell.wait(_LINGER_SECONDS):
                with self._lock:
                    if not self._entries:
                        self.thread = 0
                        return False
        self._ring = None
        return True

    def _run_next(self) -> None:
        """The last results are delivered outside the target, so that their callbacks can restart it."""
        started: list[LaunchFuture] = []
        try:
            results = self._gate.hold(self._run_held, started)
        except BaseException as error:
            if not started:  # it came from restarting the target, so the first launch met it
                self._start(self._entries[:1], started)
            results = [error] * len(started)
        self._deliver(started, results)

    def _run_held(self, started: list[LaunchFuture]) -> list[Any]:
        """Leaves the last entries to end in `started`, and returns their results."""
        job = self._entries[0].job
        if type(job) is tuple and job[2].is_alive:
            with self._gate:
                return self._run_pipeline(started)
        if not self._start(self._entries[:1], started):
            return []
        return [job[0]._not_run(job[2]) if type(job) is tuple else job()]

    def _start(self, entries: list[LaunchFuture], started: list[LaunchFuture]) -> list[LaunchFuture]:
        """Gives those that were not cancelled, and now cannot be. They join `started`."""
        if cancelled := set(_futures().start(entries)):
            places = slice(len(started), len(started) + len(entries))
            self._entries[places] = entries = [entry for entry in entries if entry not in cancelled]
            self.wake_sleepers()
        started += entries
        return entries

    def _deliver(self, entries: Sequence[LaunchFuture], results: Sequence[Any]) -> None:
        _futures().finish(entries, results)
        del self._entries[: len(entries)]
        self.wake_sleepers()

    def _run_pipeline(self, started: list[LaunchFuture]) -> list[Any]:
        """Holds the target for as long as such launches keep coming, and nobody else wants it."""
        gate = self._gate
        self._send_more(started)
        if not started:
            return []
        channel = started[0].job[3].channel
        while True:
            with self._lock:
                self._ring = channel.wake
            if not gate.waiters:
                self._send_more(started)
            errors = gate.run(channel.land)
            self._ring = None
            results = [
                entry.job[0]._collect(entry.job[1]) if error is None else error
                for entry, error in zip(started, errors, strict=False)
            ]
            if any(errors):
                gate.notice(next((e for e in errors if e and type(e) is not KernelError), None))
            if len(results) == len(started):
                return results
            self._deliver(started[: len(results)], results)
            del started[: len(results)]

    def _send_more(self, started: list[LaunchFuture]) -> None:
        """Hands the next launches to the pipeline."""
        batch: list[LaunchFuture] = []
        for entry in self._entries[len(started) : MAX_QUEUED]:
            if type(job := entry.job) is not tuple or not job[2].is_alive:
                break
            batch.append(entry)
        for entry in self._start(batch, started):
            _, launch, _, port = entry.job
            port.queue(launch)
