"""The default executor: a process for each CPU.

The standard library's pool imports the user's script again in each process, and fails all tasks
when one process dies. Here a task that loses its process fails alone.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from kernyard.errors import ArgumentError, TargetError

_START = "import sys; sys.path[:] = sys.argv[1:]; from kernyard.checking.pool import serve; serve()"
_EXIT_SECONDS = 2.0


class _Process:
    def __init__(self) -> None:
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # NumPy's threads would spin at its start
        self.child = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
        )
        self._shared: object = None

    def call(self, function: Callable[..., Any], shared: object, *arguments: Any) -> Any:
        """The first argument is sent only when it changes."""
        assert self.child.stdin and self.child.stdout
        try:
            task = pickle.dumps((function, [] if shared is self._shared else [shared], arguments))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise ArgumentError(
                f"the arguments must be plain data, to be sent to a worker: {error}"
            ) from None
        self._shared = shared
        try:
            self.child.stdin.write(task)
            self.child.stdin.flush()
            result, raised = pickle.load(self.child.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.close()
            raise TargetError(f"the process that did it ended with status {self.child.returncode}") from None
        if raised is not None:
            raise raised
        return result

    def close(self) -> None:
        self.child.terminate()
        try:
            self.child.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.child.kill()
            self.child.wait()
        for pipe in filter(None, (self.child.stdin, self.child.stdout)):
            with suppress(OSError):
                pipe.close()


class ProcessPool(ThreadPoolExecutor):
    """Each thread has a process. Shutting down ends the tasks that are running."""

    def __init__(self, size: int) -> None:
        super().__init__(size, "kernyard-check")
        self._processes: dict[int, _Process] = {}
        self._starting = threading.Lock()
        self._is_closed = False

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        return super().submit(lambda: self._own_process().call(function, *arguments))

    def _own_process(self) -> _Process:
        with self._starting:
            if self._is_closed:
                raise TargetError("the run has ended")
            process = self._processes.get(threading.get_ident())
            if process is None or process.child.returncode is not None:
                process = self._processes[threading.get_ident()] = _Process()
            return process

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._starting:
            self._is_closed = True
        for process in self._processes.values():
            process.child.terminate()
        for process in self._processes.values():
            process.close()
        super().shutdown(wait, cancel_futures=True)


def serve() -> None:
    """Ctrl-C is for the parent, who then sends SIGTERM."""
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    tasks, answers = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    shared: list[Any] = []
    try:
        while True:
            function, changed, arguments = pickle.load(tasks)
            shared = changed or shared
            try:
                answer = pickle.dumps((function(*shared, *arguments), None))
            except Exception as error:
                error.add_note(traceback.format_exc())
                answer = pickle.dumps((None, error))
            answers.write(answer)
            answers.flush()
    except (EOFError, BrokenPipeError, SystemExit, pickle.UnpicklingError):
        os._exit(0)  # all that a task opened is closed by now
