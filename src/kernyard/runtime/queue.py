"""The queue behind `submit`: one thread that runs a target's launches in order.

On a target behind a byte stream it keeps many under way at once; see native/runtime/pipeline.c.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from kernyard._native import Gate, RawLaunch
from kernyard.errors import KernelError

if TYPE_CHECKING:
    from concurrent.futures import Future

    from kernyard.runtime.futures import LaunchFuture
    from kernyard.runtime.kernel import Kernel
    from kernyard.runtime.session import Lifetime, Session

# A launch that may be pipelined, with the lifetime of the target when it was submitted.
Pipelined: TypeAlias = "tuple[Kernel, RawLaunch, Lifetime]"
Job: TypeAlias = "Callable[[], Any] | Pipelined"
_Entry: TypeAlias = "tuple[LaunchFuture, Any, int]"  # with its Job and size

# Past either, submit waits. The first is also the room in native/runtime/pipeline.c.
MAX_QUEUED = 4096
MAX_QUEUED_BYTES = 256 << 20
_LINGER_SECONDS = 0.05  # then the thread ends, so that it never holds up the interpreter's exit


class _Nesting(threading.local):
    depth = 0


# Nonzero on a thread that a launch is waiting for, which must never wait for launches itself.
nesting = _Nesting()


class LaunchQueue:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._entries: deque[_Entry] = deque()
        self._submitted = self._finished = self._bytes = 0
        self._has_thread = False
        self._wake: Callable[[], None] | None = None  # tells a waiting pipeline of new entries

    @cached_property
    def _futures(self) -> ModuleType:
        from kernyard.runtime import futures  # slow to import

        return futures

    def submit(self, job: Job, size: int = 0) -> Future[Any]:
        """`size` is that of the arrays which the job borrows."""
        future: LaunchFuture = self._futures.LaunchFuture()
        with self._lock:
            while self._submitted - self._finished >= MAX_QUEUED or self._bytes > MAX_QUEUED_BYTES:
                if nesting.depth:
                    break
                self._changed.wait()
            if not self._has_thread:
                threading.Thread(target=self._work, name="kernyard-submit", daemon=False).start()
                self._has_thread = True
            if self._submitted == self._finished:
                self._gate.detour(True)  # direct calls must now wait their turn
                self._changed.notify_all()
            self._submitted += 1
            self._bytes += size
            self._entries.append((future, job, size))
            if wake := self._wake:
                self._wake = None
                wake()
        return future

    def wait(self) -> None:
        """Until all that was submitted so far has finished."""
        if self._submitted != self._finished and not nesting.depth:
            with self._changed:
                last = self._submitted
                self._changed.wait_for(lambda: self._finished >= last)

    def abandon(self) -> None:
        """In the child of a fork, where the thread is gone."""
        if self._submitted != self._finished:
            self._gate.detour(False)

    def _work(self) -> None:
        nesting.depth = 1
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._entries, _LINGER_SECONDS):
                    self._has_thread = False
                    return
            if self._is_next_pipelined():
                self._run_pipeline(self._entries[0][1][0]._loaded.session)
            else:
                self._run_one(self._entries.popleft())

    def _is_next_pipelined(self) -> bool:
        if not self._entries or type(job := self._entries[0][1]) is not tuple:
            return False
        kernel, _, lifetime = job
        return bool(lifetime.is_alive and kernel._loaded.is_open)

    def _run_one(self, entry: _Entry) -> None:
        job = entry[1]
        if self._start([entry]):
            try:
                result = job[0]._not_run(job[2]) if type(job) is tuple else job()
            except BaseException as error:
                self._deliver([entry], [error])
            else:
                self._deliver([entry], [result])

    def _start(self, entries: list[_Entry]) -> list[_Entry]:
        """Those that were not cancelled, and now cannot be."""
        if cancelled := set(self._futures.start([entry[0] for entry in entries])):
            self._count([entry for entry in entries if entry[0] in cancelled])
            return [entry for entry in entries if entry[0] not in cancelled]
        return entries

    def _deliver(self, entries: Sequence[_Entry], results: Sequence[Any]) -> None:
        self._futures.finish([entry[0] for entry in entries], results)
        self._count(entries)

    def _count(self, entries: Sequence[_Entry]) -> None:
        size = sum([entry[2] for entry in entries])
        with self._changed:
            self._finished += len(entries)
            self._bytes -= size
            if entries and self._finished == self._submitted:
                self._gate.detour(False)
            self._changed.notify_all()

    def _run_pipeline(self, session: Session) -> None:
        """Holds the target for as long as such launches keep coming, and nobody else wants it."""
        flying: list[_Entry] = []
        try:
            with session:
                results = self._fly(session, flying)
        except BaseException as error:
            if not flying:  # it came from entering the session, so the first launch met it
                flying = self._start([self._entries.popleft()])
            results = [error] * len(flying)
        self._deliver(flying, results)  # outside the session, so that a callback can restart the target

    def _fly(self, session: Session, flying: list[_Entry]) -> list[Any]:
        """Leaves the last entries to end in `flying`, and returns their results."""
        self._take_off(flying)
        if not flying:
            return []
        channel = flying[0][1][0]._loaded.port.channel
        while True:
            with self._lock:
                self._wake = channel.wake
            if not self._gate.waiters:
                self._take_off(flying)
            errors = channel.land()
            self._wake = None
            results = [
                job[0]._collect(job[1]) if error is None else error
                for (_, job, _), error in zip(flying, errors, strict=False)
            ]
            if session.backend.is_down:
                session.notice(next((e for e in errors if e and type(e) is not KernelError), None))
            if len(results) == len(flying):
                return results
            self._deliver(flying[: len(results)], results)
            del flying[: len(results)]

    def _take_off(self, flying: list[_Entry]) -> None:
        """Hands the next launches to the pipeline."""
        batch: list[_Entry] = []
        entries = self._entries
        for _ in range(min(len(entries), MAX_QUEUED - len(flying))):
            job = entries[0][1]  # as _is_next_pipelined, without the cost of a call
            if type(job) is not tuple or not (job[2].is_alive and job[0]._loaded.is_open):
                break
            batch.append(entries.popleft())
        batch = self._start(batch)
        flying += batch
        for _, (kernel, launch, _), _ in batch:
            kernel._loaded.port.queue(launch)
