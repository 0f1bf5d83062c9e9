"""`capture`: records the launches that this process makes, on any target."""

from __future__ import annotations

import json
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kernyard._native import LaunchWriter
from kernyard.build.request import PathLike
from kernyard.captures import store
from kernyard.captures.code import Code, store_code
from kernyard.captures.matcher import Launches
from kernyard.captures.signatures import encode_signature
from kernyard.captures.snapshot import Snapshot
from kernyard.captures.store import Limits
from kernyard.captures.watch import Watch, notify
from kernyard.errors import Error, KernelTimeout
from kernyard.runtime.backend import Cost
from kernyard.runtime.binder import Binding
from kernyard.runtime.kernel import Kernel
from kernyard.runtime.loaded import LoadedModule

_USUAL_HEADER_BYTES = 4096
_MAX_ERROR_CHARACTERS = 4000


class Recording:
    """A capture that is being made: its `path`, its `count` of launches so far, and its `notices`."""

    def __init__(self, path: str, watch: Watch, limits: Limits) -> None:
        self.path, self.count = path, 0
        self.notices: list[str] = []
        self._watch, self._limits = watch, limits
        self._started = self._bytes = 0
        self._sequences: dict[int, int] = {}  # by process
        self._is_stopped = False
        self._code: weakref.WeakKeyDictionary[LoadedModule, Code] = weakref.WeakKeyDictionary()

    def _notice(self, message: str) -> None:
        if message not in self.notices:
            self.notices.append(message)
            notify(message)

    def _stop(self, why: str) -> None:
        self._is_stopped = True
        self._notice(f"capturing stopped {why}")

    def _handle(self, kernel: Kernel, binding: Binding, run: Callable[[], Cost], launch_id: int) -> Cost:
        pending = None
        with self._harmless(kernel):
            pending = None if self._is_stopped else self._start(kernel, binding, launch_id)
        if pending is None:
            return run()
        try:
            cost = run()
        except BaseException as error:
            with self._harmless(kernel):
                self._finish(pending, None, error)
            raise
        with self._harmless(kernel):
            self._finish(pending, cost, None)
        return cost

    @contextmanager
    def _harmless(self, kernel: Kernel) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._stop(f"as a file could not be written: {error.strerror}")
        except (Error, MemoryError, RecursionError, TypeError, ValueError) as error:
            self._notice(f"a launch of {kernel.name} could not be captured: {error or 'out of memory'}")

    def _reserve(self, size: int) -> tuple[int, int] | None:
        """The launch's number in the capture, and in this process."""
        with self._watch.lock:
            if self._started == self._limits.max_launches:
                self._stop(f"at the limit of {self._limits.max_launches} launches; see max_launches")
            elif self._bytes + size > self._limits.max_bytes:
                self._stop(f"at the limit of {self._limits.max_bytes} bytes; see max_bytes")
            if self._is_stopped:
                return None
            sequence = self._sequences.get(os.getpid(), 0)
            self._sequences[os.getpid()] = sequence + 1
            self._started, self._bytes = self._started + 1, self._bytes + size
            return self._started - 1, sequence

    def _start(self, kernel: Kernel, binding: Binding, launch_id: int) -> _Pending | None:
        loaded, backend = kernel._loaded, kernel._loaded.session.backend
        snapshot = Snapshot(kernel._signature, binding.arguments)
        if (numbers := self._reserve(size := snapshot.size + _USUAL_HEADER_BYTES)) is None:
            return None
        if loaded not in self._code:
            self._code[loaded] = store_code(self.path, loaded.image, backend)
        given = {**backend.launch_defaults, **kernel._options}
        options = {name: given[name] for name in backend.launch_options if given.get(name) is not None}
        record = {
            "kind": "c",
            "kernel": kernel.name,
            "prototype": kernel.prototype,
            "device": loaded.session.settings.spec,
            "id": launch_id,
            "sequence": numbers[1],
            "process": os.getpid(),
            "thread": threading.get_native_id(),
            "inputs": snapshot.inputs,
            "outputs": {},
            "arrays": snapshot.arrays,
            "incomplete": snapshot.incomplete,
            "files": self._code[loaded].files,
            "details": {
                **encode_signature(kernel._signature),
                **self._code[loaded].details,
                "options": options,
            },
        }
        pending = _Pending(
            kernel, binding, snapshot, record, LaunchWriter(os.fsencode(self.path), numbers[0]), size
        )
        pending.write(is_finished=False)
        return pending

    def _finish(self, pending: _Pending, cost: Cost | None, error: BaseException | None) -> None:
        kernel, snapshot, record = pending.kernel, pending.snapshot, pending.record
        if kernel._loaded.import_calls != pending.import_calls:
            snapshot.incomplete.append("it called back into Python")
        if cost is None:
            snapshot.tensors = []
            record["error"] = f"{type(error).__name__}: {error}"[:_MAX_ERROR_CHARACTERS]
            if isinstance(error, KernelTimeout):
                record["details"]["options"]["timeout"] = kernel._timeout or None
        else:
            record["outputs"] = snapshot.outputs()
            record["result"] = snapshot.encode_result(kernel._read_result(pending.binding.launch))
            record["nanoseconds"] = round((cost.seconds or 0) * 1e9)
        size = pending.write(is_finished=True)
        with self._watch.lock:
            self.count, self._bytes = self.count + 1, self._bytes + size - pending.reserved
        if snapshot.incomplete:
            self._notice(f"{kernel.name} is captured incompletely: {snapshot.incomplete[0]}")


class _Pending:
    """A launch whose inputs have been written."""

    def __init__(
        self,
        kernel: Kernel,
        binding: Binding,
        snapshot: Snapshot,
        record: dict[str, Any],
        writer: LaunchWriter,
        reserved: int,
    ) -> None:
        self.kernel, self.binding, self.snapshot, self.record = kernel, binding, snapshot, record
        self.reserved, self._writer = reserved, writer
        self.import_calls = kernel._loaded.import_calls

    def write(self, is_finished: bool) -> int:
        text = json.dumps(self.record, separators=(",", ":"), default=int)  # NumPy's integers
        return self._writer.write(text, tuple(self.snapshot.tensors), is_finished)


@contextmanager
def capture(
    dir: PathLike,
    kernel: str | Kernel | None = None,
    launches: Launches = None,
    *,
    max_launches: int = Limits.max_launches,
    max_bytes: int = Limits.max_bytes,
    overwrite: bool = False,
) -> Iterator[Recording]:
    """Captures the launches that are called or submitted within the block, on any thread.

    kernel: a name, a shell pattern or a Kernel; by default all.
    launches: ids such as `3`, `range(5)` or `"0,5-9"`. They count from 0 at the start of the block.

    At a limit, or if the disk is full, capturing stops with a warning and the program runs on.
    """
    watch, limits = Watch(kernel, launches), Limits(max_launches, max_bytes)
    facts = {"command": sys.orig_argv}
    recording = Recording(store.create(dir, facts, overwrite), watch, limits)
    try:
        with watch.handling(recording._handle, "captured", is_observer=True):
            yield recording
    finally:
        store.close(recording.path, {**facts, "notices": recording.notices})
