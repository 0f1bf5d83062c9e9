"""What a kind of target must implement. The runtime does everything else, once.

docs/plugins.md says which members are public, and targets/plugin.py is where others import them from.
"""

from __future__ import annotations

import codecs
import errno
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernyard._native import Port, RawLaunch
from kernyard.build.image import Image
from kernyard.build.request import Request
from kernyard.errors import KernelError, TargetError

Bytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]

# Runs import number N on a copy of its frame and of the memory behind each pointer rule (None
# for NULL), changing them in place. It checks their sizes itself, so they may be untrusted.
Importer: TypeAlias = Callable[[int, bytearray, Sequence[bytearray | None]], None]


@dataclass(frozen=True)
class Capabilities:
    """What an open target can do."""

    survives_crash: bool = False  # and enforces time limits
    threads: bool = False
    shared_libraries: bool = False  # and the C++ runtime
    raw_pointers: bool = True  # pointers without an extent, Pointer, globals
    counts_instructions: bool = False
    confines: bool = False  # a kernel can reach none of the user's files, processes or networks
    ranks: bool = True  # it has a real processor's speed, or counts instructions


@dataclass(frozen=True)
class Traits:
    """What is known of a kind of target before any is opened. Its provider has them as TRAITS."""

    in_this_process: bool = False  # a crash there ends the caller
    is_one_device: bool = False  # every connection reaches the same memory, so one may be open at a time
    is_this_machine: bool = False  # it runs this machine's own objects, and takes the images of all that do
    language: str = "c"  # of its kernels
    suffixes: tuple[str, ...] = ()  # of the files in that language, unless it is C
    isolating: Mapping[str, object] = field(default_factory=dict)  # options that make it survive a crash
    place: str = ""  # where code in its language runs, for messages
    mark: bytes = b""  # a pattern that tells a source in its language which has no name
    work_sizes: tuple[str, ...] = ()  # the options of `connect` and of a launch that may be expressions
    image_kind: str = ""  # if it takes the saved images of other specs: what they all call them
    timeout: float | None = None  # unless `connect` is given one


@dataclass(frozen=True)
class Cost:
    """What one call returned and cost. A figure is None where the target cannot tell."""

    result: Any = None
    seconds: float | None = None
    instructions: int | None = None
    stack_bytes: int | None = None
    cycles: int | None = None
    # Bytes of a bare-metal target's RAM: code, constants, variables, buffers, arguments, heap and
    # stack, beside its capacity. If it has flash: flash_code, flash_constants and flash_capacity.
    # What a firmware has in other memories is `elsewhere`.
    memory: Mapping[str, int] | None = None
    # The most first: instructions by function; or for a model, instructions or else seconds by operator.
    profile: Mapping[str, float] | None = None
    counters: Mapping[str, int] | None = None  # all that the target counts, by name


class Settings(NamedTuple):
    """The arguments of `connect` that every target takes, checked. None is the default."""

    spec: str
    timeout: float | None
    threads: int | None
    memory: int | None
    traits: Traits = Traits()

    @property
    def image_kind(self) -> str:
        """Targets that agree in this take each other's saved images. It is stored in them."""
        if self.traits.is_this_machine:
            return f"host ({os.uname().machine})"
        return self.traits.image_kind or self.spec


class Allocation(NamedTuple):
    address: int
    view: Bytes | None = None  # the same memory, if this process can reach it


class DeviceArray(NamedTuple):
    """Another library's array that is on an accelerator, in C order."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_writable: bool
    owner: object  # keeps it there
    options: Mapping[str, Any]  # what it asks of a launch, such as a stream
    # If kernels cannot use it where it lies: copies its bytes to the device, or else from there.
    move: Callable[[Bytes, bool], None] | None = None


class Instance(ABC):
    """An image, loaded on a target."""

    port: Port | None = None  # lets calls skip `launch`, and Python altogether

    def identify(self, run: Callable[[RawLaunch], object]) -> object:
        """Gives Module.identity, which may later use `run` to launch on this module."""
        return None

    def sizes_of(self, launch: RawLaunch) -> dict[str, Any]:
        """The work sizes that its options give, as numbers. Raises ArgumentError."""
        return {}

    def specialize(self, launch: RawLaunch) -> tuple[Image, dict[str, Any]]:
        """Of a generic image: the one that would run this launch, and its launch options there."""
        raise NotImplementedError

    @abstractmethod
    def launch(self, launch: RawLaunch) -> Cost | None:
        """Runs it, sets `launch.addresses`, and on success updates the regions marked WRITES.

        Returns the cost if `launch.is_measured`. Raises KernelError with the kernel's name in
        front of its message, or the exception of an import.
        """

    @abstractmethod
    def symbol(self, number: int) -> int:
        """The address of a symbol of the image's table."""

    @abstractmethod
    def unload(self) -> None:
        """Runs ky_fini and frees the image. Not called once the backend has been down."""


FLOAT_MODE = "float_mode"  # the launch option that backends with Ports have


class PortInstance(Instance):
    """One that C launches on."""

    port: Port

    def launch(self, launch: RawLaunch) -> Cost | None:
        if launch.options and (mode := launch.options.get(FLOAT_MODE)) is not None:
            launch.set_float_mode(mode)
        self.port.launch(launch)
        return Cost(seconds=launch.seconds) if launch.is_measured else None


class Backend(ABC):
    """A connection to a target.

    Unless `is_exclusive` is false, one thread at a time calls its methods and those of its
    instances, `build` aside; but an import may call them again from within `launch`.
    """

    capabilities: Capabilities
    threads: int = 1
    memory: int = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")  # larger arguments are refused
    is_exclusive = True
    has_pipeline = False  # whether its ports are StreamPorts, so that `submit` need not wait for replies
    launch_options: frozenset[str] = frozenset()  # further keywords of Kernel.options
    launch_defaults: Mapping[str, object] = {}  # their values for a kernel that has none
    takes_device_arrays = False  # whether it has `device_array`

    # Set it before raising from any method if all that was on the target is lost. The runtime
    # then calls `restart`, which clears it, and loads each module again.
    is_down = False

    @property
    def address_space(self) -> object:
        """Buffers and pointers are good on all targets that return the same object."""
        return self

    @abstractmethod
    def build(self, request: Request) -> Image:
        """Usually build.pipeline.build with this target's toolchain and linker."""

    def needs_exports(self, request: Request) -> bool:
        """Whether `build` would refuse it for not naming its exports."""
        return False

    def kernel_class(self, image: Image) -> Any:
        """The subclass of Kernel for its kernels, if they are not called as in C."""
        return None

    @abstractmethod
    def load(self, image: Image, importer: Importer) -> Instance:
        """Loads a fresh copy of the image, and runs its ky_init."""

    @abstractmethod
    def allocate(self, size: int) -> Allocation:
        """Zeroed memory that never moves, aligned for any vector type."""

    @abstractmethod
    def free(self, address: int) -> None: ...

    @abstractmethod
    def read(self, address: int, size: int) -> bytes: ...

    @abstractmethod
    def write(self, address: int, data: bytes) -> None: ...

    def device_array(self, value: Any, path: str) -> DeviceArray | None:
        """None unless it is one. Any thread may ask. Raises ArgumentError."""
        return None

    def read_string(self, address: int, limit: int) -> bytes:
        """The bytes before the next NUL, or about `limit` of them."""
        text = bytearray()
        while len(text) < limit:
            at = address + len(text)
            piece, nul, _ = self.read(at, 256 - at % 256).partition(b"\0")  # never into another page
            text += piece
            if nul:
                break
        return bytes(text)

    def restart(self) -> None:
        self.is_down = False

    def wipe(self) -> None:  # noqa: B027
        """Erases what a restart would leave of earlier kernels' data. A restart follows."""

    @contextmanager
    def timing_from_outside(self, images: Sequence[Image]) -> Iterator[bool]:
        """Yields whether, from the next restart, `measure` has a clock that those images cannot reach."""
        yield False

    @abstractmethod
    def close(self) -> None: ...

    def interrupt(self) -> None:  # noqa: B027
        """Makes the launch that another thread is running fail soon, if that can be done."""

    def disown(self) -> None:  # noqa: B027
        """In the child of a fork: lets go of what is inherited, and leaves the target alone."""


@contextmanager
def starting(spec: str) -> Iterator[None]:
    """Around opening or restarting a backend, for which this machine may lack files, memory or processes."""
    try:
        yield
    except MemoryError as error:
        raise TargetError(f"cannot start {spec}: this process has run out of memory") from error
    except OSError as error:
        if error.errno is None:  # not the system's, but a signal handler's TimeoutError or the like
            raise
        is_limit = error.errno in (errno.EMFILE, errno.ENOMEM, errno.EAGAIN)
        raise TargetError(f"cannot start {spec}: {error}{'; see `ulimit -a`' * is_limit}") from error


is_muted: ContextVar[bool] = ContextVar("is_muted", default=False)  # drops what kernels print


class Printer:
    """Writes what kernels print to a stream of `sys`. A character may come in several pieces."""

    def __init__(self, stream: str = "stdout") -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def __call__(self, data: bytes) -> None:
        if is_muted.get() or (stream := getattr(sys, self._stream)) is None:
            return
        text = self._decoder.decode(data)
        try:
            try:
                stream.write(text)
            except UnicodeEncodeError:
                stream.write(text.encode("ascii", "backslashreplace").decode())
            if b"\n" in data:  # the next thing that the kernel does may be to crash
                stream.flush()
        except (OSError, ValueError) as error:
            raise KernelError(
                f"what the kernel prints cannot be written to {self._stream}: {error}"
            ) from error
