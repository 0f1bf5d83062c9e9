"""A Python process that calls functions for its owner, and whose crash or hang costs only that call.

The standard library's workers import the user's script again, or fork a process that has threads.
"""

from __future__ import annotations

import os
import pickle
import select
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from typing import IO, Any, Self

import numpy as np

from kernyard.errors import ArgumentError, Error, TargetError

_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"
_EXIT_SECONDS = 2.0  # for a function to close what it has opened
_STDERR = 2


class WorkerLostError(TargetError):
    """The process ended in a call. `cause` is the name of a signal, or words for its exit status."""

    cause = ""


class WorkerTimeoutError(TargetError):
    pass


class Worker:
    """Holds one object, which each function gets as its first argument. One thread at a time may call.

    What the process prints goes to `stdout`, by default our stderr. It ends when its owner does.
    """

    def __init__(self, stdout: IO[bytes] | None = None, environment: Mapping[str, str] | None = None) -> None:
        ours, theirs = socket.socketpair()
        self._channel = _Channel(ours)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=stdout or _STDERR,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **(environment or {})},
                process_group=0,  # Ctrl-C is for the owner
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def has_ended(self) -> bool:
        return self._process.returncode is not None

    def hold(self, make: Callable[..., object], *arguments: Any) -> None:
        """The worker's object becomes what `make(*arguments)` returns there."""
        self._ask((True, make, arguments), None)

    def call(self, function: Callable[..., Any], *arguments: Any, timeout: float | None = None) -> Any:
        """Raises what the function raised. A time-out or an interrupt ends the process."""
        return self._ask((False, function, arguments), timeout)

    def _ask(self, request: object, timeout: float | None) -> Any:
        try:
            pieces = _pickled(request)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise ArgumentError(
                f"the arguments must be plain data, to be sent to a worker: {error}"
            ) from None
        try:
            self._channel.send(pieces)
            if timeout and not self._channel.poll(timeout):
                raise WorkerTimeoutError(f"the worker gave no answer within {timeout:g} s")
            result, raised = _unpickled(self._channel.receive())
        except (EOFError, OSError):
            raise self._lost() from None
        except BaseException:
            self.kill()
            raise
        if raised is not None:
            raise raised
        return result

    def _lost(self) -> WorkerLostError:
        status = self._wait()
        cause = signal.Signals(-status).name if -status in set(signal.Signals) else f"exit status {status}"
        error = WorkerLostError(f"the worker's process ended ({cause})")
        error.cause = cause
        return error

    def _wait(self) -> int:
        try:
            return self._process.wait(_EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()

    def interrupt(self) -> None:
        """Asks the process to end, and does not wait. Any thread may do so."""
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.interrupt()
        self._wait()
        self._channel.close()


def _pickled(message: object) -> list[memoryview]:
    """Arrays go beside the pickle, straight from and into their own memory."""
    arrays: list[pickle.PickleBuffer] = []
    data = pickle.dumps(message, 5, buffer_callback=arrays.append)
    return [memoryview(data), *(array.raw() for array in arrays)]


def _unpickled(pieces: list[memoryview]) -> Any:
    return pickle.loads(pieces[0], buffers=pieces[1:])


class _Channel:
    """The sides take turns, so nothing is left in the buffer between messages."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(True)  # whatever socket.setdefaulttimeout says
        self._socket = connected
        self._reader = open(connected.fileno(), "rb", closefd=False)  # noqa: SIM115
        self._poller = select.poll()
        self._poller.register(connected, select.POLLIN)

    def send(self, pieces: list[memoryview]) -> None:
        sizes = struct.pack(f"={len(pieces) + 1}Q", len(pieces), *(piece.nbytes for piece in pieces))
        self._socket.sendall(sizes + pieces[0], socket.MSG_NOSIGNAL)
        for piece in pieces[1:]:
            self._socket.sendall(piece, socket.MSG_NOSIGNAL)

    def poll(self, seconds: float) -> bool:
        return bool(self._poller.poll(min(seconds, 2e6) * 1000))

    def receive(self) -> list[memoryview]:
        (count,) = self._filled(bytearray(8)).cast("Q")
        first, *arrays = self._filled(bytearray(8 * count)).cast("Q")
        return [self._filled(bytearray(first)), *(self._filled(np.empty(x, np.uint8).data) for x in arrays)]

    def _filled(self, room: bytearray | memoryview) -> memoryview:
        if self._reader.readinto(room) != len(room):
            raise EOFError
        return memoryview(room)

    def close(self) -> None:
        self._socket.close()


def serve(descriptor: int) -> None:
    """The worker's side. SIGTERM unwinds the function that runs, so that it closes what it has opened."""
    os.set_inheritable(descriptor, False)  # a child that held it would hide this process's end
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    channel, held = _Channel(socket.socket(fileno=descriptor)), list[object]([None])
    threading.Thread(target=_end_with_owner, args=[descriptor], daemon=True).start()
    try:
        while True:
            channel.send(_answer(channel.receive(), held))
    except (EOFError, OSError, SystemExit):
        os._exit(1)


def _answer(request: list[memoryview], held: list[object]) -> list[memoryview]:
    try:
        is_to_hold, function, arguments = _unpickled(request)
        if not is_to_hold:
            return _pickled((function(held[0], *arguments), None))
        held[0] = function(*arguments)
        return _pickled((None, None))
    except Exception as error:
        if not isinstance(error, Error):
            error.add_note(traceback.format_exc())
        return _pickled((None, error))
    finally:
        sys.stdout.flush()


def _end_with_owner(descriptor: int) -> None:
    poller = select.poll()
    poller.register(descriptor, select.POLLRDHUP)
    poller.poll()
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    time.sleep(_EXIT_SECONDS)
    os._exit(1)  # in the middle of C code that never ends
