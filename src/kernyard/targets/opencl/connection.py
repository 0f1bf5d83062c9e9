"""Reaches a Driver: in this process, or in a Worker that a kernel may crash."""

from __future__ import annotations

import ctypes
import os
import tempfile
from importlib import import_module
from types import ModuleType
from typing import Any

from kernyard.errors import BuildError, Error, KernelCrash, KernelTimeout, TargetError
from kernyard.runtime.backend import Printer
from kernyard.runtime.worker import Worker, WorkerLostError, WorkerTimeoutError

_LIBC = ctypes.CDLL(None)


def import_driver() -> ModuleType:
    try:
        return import_module("kernyard.targets.opencl.driver")
    except ImportError as error:
        raise TargetError(f"OpenCL needs pyopencl ({error}); pip install 'kernyard[opencl]'") from error


class LocalDriver:
    """Calls the methods of a Driver by name, in this process."""

    is_down = False  # whether the device's state is lost

    def __init__(self, number: int) -> None:
        self._driver = import_driver().Driver(number)

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        try:
            return getattr(self._driver, method)(*arguments)
        except KernelCrash:
            self.is_down = True
            raise

    def close(self) -> None:
        self._driver = None


class IsolatedDriver:
    """The same in a Worker, which contains crashes and hangs. It is not confined, as drivers need devices."""

    def __init__(self, number: int) -> None:
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115  (drivers write printf to descriptor 1)
        self._printed_size, self._printer = 0, Printer()
        self._worker = Worker(self._printed)
        try:
            self._worker.hold(LocalDriver, number)
        except BaseException as error:
            self.close()
            if isinstance(error, WorkerLostError):
                raise _explain_end(error.cause, "", ()) from None
            raise

    @property
    def is_down(self) -> bool:
        return self._worker.has_ended

    def call(self, method: str, *arguments: Any, timeout: float | None = None) -> Any:
        try:
            return self._worker.call(_call_and_flush, method, *arguments, timeout=timeout)
        except WorkerTimeoutError:
            raise KernelTimeout(f"{arguments[1]} ran past its limit of {timeout:g} s") from None
        except WorkerLostError as error:
            raise _explain_end(error.cause, method, arguments) from None
        except KernelCrash:
            self._worker.kill()  # a GPU's context is of no use after a fault
            raise
        finally:
            while data := os.pread(self._printed.fileno(), 1 << 16, self._printed_size):
                self._printed_size += len(data)
                self._printer(data)

    def close(self) -> None:
        self._worker.kill()
        self._worker.close()
        self._printed.close()


def connect_driver(number: int, is_isolated: bool) -> LocalDriver | IsolatedDriver:
    return IsolatedDriver(number) if is_isolated else LocalDriver(number)


def _call_and_flush(driver: LocalDriver, method: str, *arguments: Any) -> Any:
    try:
        return driver.call(method, *arguments)
    finally:
        _LIBC.fflush(None)


def _explain_end(cause: str, method: str, arguments: tuple[Any, ...]) -> Error:
    if method == "run":
        return KernelCrash(f"{arguments[1]} crashed the OpenCL driver ({cause})", cause=cause)
    if method == "build":
        return BuildError(f"the program crashed the OpenCL driver's compiler ({cause})")
    return TargetError(f"the process of the OpenCL driver ended ({cause})")
