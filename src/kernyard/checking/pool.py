"""The default executor: a Worker for each CPU.

The standard library's pool fails all tasks when one process dies. Here a task that loses its process
fails alone.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from kernyard.errors import TargetError
from kernyard.runtime.worker import Worker

_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}  # NumPy's threads would spin at a worker's start


class ProcessPool(ThreadPoolExecutor):
    """Each thread has a Worker. Shutting down ends the tasks that are running."""

    def __init__(self, size: int) -> None:
        super().__init__(size, "kernyard-check")
        self._workers: dict[int, Worker] = {}
        self._held: dict[Worker, object] = {}
        self._starting = threading.Lock()
        self._is_closed = False

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        """The first argument is sent to each worker only when it changes."""
        return super().submit(self._call, function, *arguments)

    def _call(self, function: Callable[..., Any], shared: object, *arguments: Any) -> Any:
        worker = self._own_worker()
        if self._held.get(worker, self) is not shared:
            worker.hold(_same, shared)
            self._held[worker] = shared
        return worker.call(function, *arguments)

    def _own_worker(self) -> Worker:
        with self._starting:
            if self._is_closed:
                raise TargetError("the run has ended")
            worker = self._workers.get(threading.get_ident())
            if worker is not None and worker.has_ended:
                worker.close()
                self._held.pop(worker, None)
            if worker is None or worker.has_ended:
                worker = self._workers[threading.get_ident()] = Worker(environment=_ENVIRONMENT)
            return worker

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._starting:
            self._is_closed = True
        for worker in self._workers.values():
            worker.interrupt()
        for worker in self._workers.values():
            worker.close()
        super().shutdown(wait, cancel_futures=True)


def _same(value: object) -> object:
    return value
