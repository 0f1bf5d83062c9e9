"""An executor over a Ray cluster."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, InvalidStateError
from contextlib import suppress
from typing import Any

from kernyard.checking.target import Setup
from kernyard.errors import TargetError

_WATCH_SECONDS = 1.0


class RayExecutor(Executor):
    """Joins a cluster that is running, and never starts one.

    A node that has a resource named like the target's spec is taken to have that board.
    """

    def __init__(self, address: str, setup: Setup) -> None:
        self._running: dict[Future[Any], Any] = {}
        self._is_closed = threading.Event()
        self._watcher: threading.Thread | None = None
        self._gone: str | None = None  # what the tasks need, once no node has it
        try:
            import ray
        except ImportError:
            raise TargetError("--ray needs Ray; install kernyard with the extra [ray]") from None
        self._ray, self._is_own = ray, not ray.is_initialized()
        if self._is_own:
            if address == "local":
                raise TargetError("kernyard starts no cluster; start one with `ray start --head`")
            try:
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, ValueError, RuntimeError) as error:
                raise TargetError(
                    f"cannot join the Ray cluster at {address}: {error}; start one with `ray start --head`"
                ) from None
        resources = ray.cluster_resources()
        needed = {setup.spec: 1.0} if setup.spec in resources else {}
        if setup.is_one_device and not needed:
            self.shutdown()
            raise TargetError(
                f"no node has the board {setup.spec}; start its node with "
                f"""`ray start --resources='{{"{setup.spec}": 1}}'`"""
            )
        self._max_workers = max(int(resources[setup.spec] if needed else resources.get("CPU", 1)), 1)
        # Tasks that are lost are sent again by the caller, as with any executor.
        self._remote = ray.remote(num_cpus=1, resources=needed, max_retries=0)(_call)
        self._shared: tuple[object, Any] = None, None
        self._watcher = threading.Thread(target=self._watch, args=[next(iter(needed), "CPU")], daemon=True)
        self._watcher.start()

    def _watch(self, resource: str) -> None:
        """Ray keeps a task waiting for ever, in case a node with its resource joins."""
        while not self._is_closed.wait(_WATCH_SECONDS) and self._ray.is_initialized():
            with suppress(Exception):  # if the cluster itself has gone, its tasks fail
                if not self._ray.cluster_resources().get(resource):
                    self._gone = f"the last node with {resource} has left the Ray cluster"
            for future in list(self._running) if self._gone else ():
                with suppress(InvalidStateError):
                    future.set_exception(TargetError(self._gone))

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        """The first argument is sent to each node only once."""
        if self._gone:
            raise BrokenExecutor(self._gone)
        if arguments[0] is not self._shared[0]:
            self._shared = arguments[0], self._ray.put(arguments[0])
        reference = self._remote.remote(function, self._shared[1], *arguments[1:])
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._running[future] = reference

        def settle(done: Future[Any]) -> None:
            self._running.pop(future, None)
            result, error = (None, done.exception()) if done.exception() else done.result()
            with suppress(InvalidStateError):  # it has been given up
                future.set_result(result) if error is None else future.set_exception(error)

        reference.future().add_done_callback(settle)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._is_closed.set()
        if self._watcher:  # a call of Ray's after its shutdown would start a cluster
            self._watcher.join()
        for reference in list(self._running.values()):
            with suppress(Exception):  # the cluster may have gone
                self._ray.cancel(reference)
        if self._is_own:
            self._ray.shutdown()


def _call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Exception | None]:
    """Ray would wrap an exception in its own, with a traceback for a message."""
    try:
        return function(*arguments), None
    except Exception as error:
        return None, error
