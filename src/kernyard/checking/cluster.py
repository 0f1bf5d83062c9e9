"""An executor over a Ray cluster."""

from __future__ import annotations

import logging
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any

from kernyard.checking.target import Setup
from kernyard.errors import TargetError


class RayExecutor(Executor):
    """Joins a cluster that is running, and never starts one.

    A node that has a resource named like the target's spec is taken to have that board.
    """

    def __init__(self, address: str, setup: Setup) -> None:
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
        self._running: dict[Future[Any], Any] = {}

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        """The first argument is sent to each node only once."""
        if arguments[0] is not self._shared[0]:
            self._shared = arguments[0], self._ray.put(arguments[0])
        reference = self._remote.remote(function, self._shared[1], *arguments[1:])
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._running[future] = reference

        def settle(done: Future[Any]) -> None:
            self._running.pop(future, None)
            result, error = (None, done.exception()) if done.exception() else done.result()
            if error is None:
                future.set_result(result)
            else:
                future.set_exception(error)

        reference.future().add_done_callback(settle)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for reference in list(getattr(self, "_running", {}).values()):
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
