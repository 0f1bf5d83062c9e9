"""A Backend over an agent's worker. Subclasses say how to reach the agent.

Whatever the worker sends is untrusted: it is looked up or compared, never followed.
"""

from __future__ import annotations

import os
import shutil
import struct
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple, NoReturn

from kernyard._native import RawLaunch
from kernyard.build import cache
from kernyard.build.image import Image
from kernyard.build.lines import CalledKernel, find_place
from kernyard.build.shared import MAIN, duplicate, loader_error
from kernyard.errors import ArgumentError, KernelError, KernelTimeout, Place, StackFrame, TargetError
from kernyard.runtime.allocator import Allocator, round_up
from kernyard.runtime.backend import (
    FLOAT_MODE,
    Allocation,
    Backend,
    Capabilities,
    Importer,
    Instance,
    PortInstance,
    Printer,
    Settings,
)
from kernyard.runtime.scalars import shown
from kernyard.signature.model import SLOT_BYTES, PointerType
from kernyard.signature.rules import WRITES, pointer_rules
from kernyard.targets.agent import protocol
from kernyard.targets.agent.endings import Argument, Scene, ending_error, overrun_error
from kernyard.targets.agent.protocol import LastWords, Started, Stopped

DEFAULT_OUTPUT_BYTES = 1 << 20
_LAST_WORDS_BYTES = 1024
_GRACE_SECONDS = 2.0  # loading a large library may take longer than any of its calls
_UNLOAD_SECONDS = 5.0  # closing must end even where calls have no limit


class FailedRequest(NamedTuple):
    """As a channel tells of it."""

    outcome: int  # the reply's status, or the reason for none
    value: int = 0
    payload: bytes | None = None
    timeout: float = 0.0
    raised: BaseException | None = None  # by an import
    number: int = 0  # of the module
    launch: RawLaunch | None = None


class AgentInstance(PortInstance):
    def __init__(self, backend: AgentBackend, number: int, image: Image, importer: Importer) -> None:
        self.backend, self.number, self.image, self.importer = backend, number, image, importer
        self.files: dict[str, str] = {}  # by the name that the worker knows
        self.directory = ""  # where it believes them to be
        self.symbols = b""
        self.copy: str | None = None

    def symbol(self, number: int) -> int:
        return int.from_bytes(self.symbols[8 * number : 8 * number + 8], "little")

    def unload(self) -> None:
        self.backend.unload(self)

    def remove_copy(self) -> None:
        if self.copy:
            shutil.rmtree(self.copy, ignore_errors=True)


class AgentBackend(Backend):
    capabilities = Capabilities(survives_crash=True, threads=True, shared_libraries=True, confines=True)
    launch_options = frozenset([FLOAT_MODE])
    page_size = protocol.GUARD_BYTES  # a multiple of the worker's
    timing_flags = 0  # for the next worker's start

    def __init__(self, settings: Settings, threads: int, memory: int, max_output: int) -> None:
        if isinstance(max_output, bool) or not isinstance(max_output, int) or not 0 <= max_output < 1 << 63:
            raise ArgumentError(f"max_output is {shown(max_output)}, but must be a number of bytes")
        self.settings, self.threads, self.memory = settings, threads, memory
        self._max_output = max_output
        self._printers = {1: Printer("stdout"), 2: Printer("stderr")}
        self._printed = (0, 0)  # in which outer request, and how much
        self._last_words = b""  # the end of what this worker wrote to stderr
        self._numbers = count(1)
        self._instances: dict[int, AgentInstance] = {}
        self._subject = ""  # of the latest request that was not a launch
        self._buffers: dict[int, tuple[int, int]] = {}  # by address: the range's start, and the size

    @abstractmethod
    def start_worker(self) -> Started:
        """Raises TargetError if there can be none."""

    @abstractmethod
    def stop_worker(self) -> tuple[Stopped | None, LastWords | None]:
        """How it ended, or None if the agent has gone; and its last words, if any."""

    @abstractmethod
    def offer(self, files: Mapping[str, str]) -> None:
        """Lets the worker open these files of this machine, by name, and no earlier ones."""

    @abstractmethod
    def exchange(self, kind: int, a: int, b: int, payload: bytes, timeout: float) -> tuple[int, bytes]:
        """Gives a request's status and payload, using `on_event` and `on_failure` on the way."""

    @abstractmethod
    def make_instance(self, number: int, image: Image, importer: Importer) -> AgentInstance: ...

    def restart(self) -> None:
        self.forget_worker()
        self.started = self.start_worker()
        self._ranges = Allocator(self.page_size, self.started.zone_size)
        self._allocated = 0
        self.is_down = False

    def forget_worker(self) -> None:
        for instance in self._instances.values():
            instance.remove_copy()
        self._instances.clear()
        self._buffers.clear()
        self._last_words = b""

    @contextmanager
    def timing_from_outside(self, images: Sequence[Image]) -> Iterator[bool]:
        """A worker that is not confined could have another process wake it."""
        if self.capabilities.confines:
            needs_cpus = self.threads > 1 and any(image.details.get("has_threads", True) for image in images)
            self.timing_flags = protocol.STEPPED | (0 if needs_cpus else protocol.ON_ONE_CPU)
        try:
            yield self.capabilities.confines
        finally:
            self.timing_flags = 0

    def request(
        self,
        subject: str,
        kind: int,
        a: int,
        b: int = 0,
        payload: bytes = b"",
        limit: float = 0.0,
        allowance: float = 0.0,
    ) -> tuple[int, bytes]:
        """`limit` holds where calls have none. Where they have one, `allowance` is added to it."""
        timeout = self.settings.timeout
        seconds = limit if timeout is None else timeout + _GRACE_SECONDS + allowance
        outer, self._subject = self._subject, subject
        try:
            return self.exchange(kind, a, b, payload, seconds)
        finally:
            self._subject = outer

    # Modules

    def load(self, image: Image, importer: Importer) -> Instance:
        number = next(self._numbers)
        instance = self._instances[number] = self.make_instance(number, image, importer)
        try:
            own = [library["name"] for library in image.details["libraries"] if library["is_own"]]
            status, payload = self._open(instance, image.directory, own)
            if status == protocol.IS_LOADED:  # the loader would hand out the same copy, with its state
                instance.copy = cache.make_work_directory()
                status, payload = self._open(instance, instance.copy, duplicate(image, instance.copy))
            if status == protocol.FAILED:
                raise KernelError(f"ky_init: {protocol.printable(payload)}")
            if status != protocol.OK:
                raise loader_error(image, protocol.printable(payload))
        except BaseException:
            self._instances.pop(number, None)
            instance.remove_copy()
            raise
        instance.symbols = payload
        return instance

    def _open(self, instance: AgentInstance, directory: str, own: Sequence[str]) -> tuple[int, bytes]:
        image = instance.image
        lasting = [library for library in image.details["libraries"] if not library["is_own"]]
        files = {x["name"]: x["path"] or image.path(x["name"]) for x in lasting}
        loaded = {name: x for each in self._instances.values() for name, x in each.files.items()}
        # The libraries of earlier modules may still look up their own files.
        self.offer({**loaded, **files, **{name: os.path.join(directory, name) for name in (MAIN, *own)}})
        # A copy differs only in names, and is gone by the time that a crash is looked into.
        originals = [MAIN, *(library["name"] for library in image.details["libraries"] if library["is_own"])]
        instance.files = {**files, **dict(zip((MAIN, *own), map(image.path, originals), strict=True))}
        instance.directory = self.offered_directory()
        paths = b"".join(os.fsencode(f"{instance.directory}/{name}\0") for name in (MAIN, *own))
        return self.request(
            f"loading {image.request.label}", protocol.LOAD, instance.number, 0, paths + b"\0"
        )

    def offered_directory(self) -> str:
        """Where the worker is to look for what was just offered. Its loader remembers every path."""
        return f"/modules/{next(self._numbers)}"

    def unload(self, instance: AgentInstance) -> None:
        subject, stays = f"closing {instance.image.request.label}", instance.image.details["stays_mapped"]
        try:
            self.request(subject, protocol.UNLOAD, instance.number, stays, limit=_UNLOAD_SECONDS)
        finally:
            self._instances.pop(instance.number, None)
            instance.remove_copy()

    # Memory

    def allocate(self, size: int) -> Allocation:
        """Each buffer has pages of its own, and ends just before a guard page."""
        pages = self.pages_for(size)
        fits = self._allocated + size <= self.memory
        if not fits or (start := self._ranges.take(pages + self.page_size, self.page_size)) is None:
            raise TargetError(
                f"there is no room for {size} bytes beside the {self._allocated} in {len(self._buffers)} "
                f"Buffers (memory={self.memory}); drop some, or connect with more"
            )
        offset = start + pages - round_up(size, protocol.CANARY_BYTES)
        address = self.started.buffers_address + offset
        self._buffers[address] = start, size
        self._allocated += size
        allocation = self.back_buffer(address, start, pages, size)
        status, message = self.request("making a Buffer", protocol.ALLOCATE, offset, size)
        if status != protocol.OK:
            self.free(address)
            raise TargetError(f"cannot make a Buffer: {protocol.printable(message)}")
        return allocation

    def pages_for(self, size: int) -> int:
        """In bytes; with room for the canaries."""
        return round_up(size + 2 * protocol.CANARY_BYTES, self.page_size)

    @abstractmethod
    def back_buffer(self, address: int, start: int, length: int, size: int) -> Allocation:
        """Makes a range of the buffer zone exist, for `size` bytes at `address`."""

    @abstractmethod
    def discard_buffer(self, start: int, length: int) -> None:
        """Frees a range of the buffer zone, which then reads as zeros."""

    def free(self, address: int) -> None:
        start, size = self._buffers.pop(address)
        self._allocated -= size
        self.request("dropping a Buffer", protocol.FREE, address - self.started.buffers_address, size)
        self.discard_buffer(start, self.pages_for(size))
        self._ranges.release(start)

    def read(self, address: int, size: int) -> bytes:
        subject = f"reading the target's memory at {address:#x}"
        if size > self.memory:
            raise ArgumentError(f"cannot read {size} bytes from a target with memory={self.memory}")
        _, data = self.request(subject, protocol.READ, address, size)
        if len(data) != size:
            self._subject = subject
            self.on_failure(protocol.BROKEN)
        return data

    def write(self, address: int, data: bytes) -> None:
        self.request(f"writing the target's memory at {address:#x}", protocol.WRITE, address, 0, data)

    # What the worker says

    def on_event(self, kind: int, a: int, b: int, payload: bytes | None, request: int) -> bytes | bool | None:
        """The answer's payload; False to answer FAILED; None if the event is malformed.

        `request` changes with each request that is not nested in another.
        """
        if kind == protocol.PRINT and a in self._printers:
            if a == 2:
                self._last_words = (self._last_words + (payload or b""))[-_LAST_WORDS_BYTES:]
            return self._print(self._printers[a], payload or b"", request)
        if kind == protocol.IMPORT and a >> 32 in self._instances:
            return _run_import(
                self._instances[a >> 32], a & 0xFFFFFFFF, b & 0xFFFFFFFF, b >> 32, payload or b""
            )
        return None

    def _print(self, printer: Printer, text: bytes, request: int) -> bytes | bool:
        before = self._printed[1] if self._printed[0] == request else 0
        self._printed = request, before + len(text)
        printer(text[: max(self._max_output - before, 0)])
        if before <= self._max_output < before + len(text):
            printer(
                f"\n[output cut after {self._max_output} bytes; connect with more max_output=]\n".encode()
            )
        return before + len(text) <= self._max_output and b""

    def on_failure(self, *facts: Any) -> NoReturn:
        failure = FailedRequest(*facts)
        self.raise_for(failure.launch.name if failure.launch else self._subject, failure)

    def raise_for(self, subject: str, failure: FailedRequest) -> NoReturn:
        outcome, value, payload, timeout, raised, number, launch = failure
        if outcome == protocol.TOO_LARGE:
            raise ArgumentError(f"{subject}: its arguments take {value} bytes, but memory={self.memory}")
        if outcome == protocol.TOO_DEEP:
            raise KernelError(f"{subject}: calls and imports are nested over {protocol.MAX_DEPTH} deep")
        if outcome in (protocol.OK, protocol.FAILED):
            raise raised or KernelError(f"{subject}: {protocol.printable(payload or b'')}")
        if self.is_down:  # a call nested in this one has ended the worker
            raise raised or TargetError(f"{subject}: the target went down under this call")
        self.is_down = True
        scene = self._scene(subject, self._instances.get(number), launch)
        stopped, report = self.stop_worker()
        if outcome == protocol.INTERRUPTED and raised is not None:
            raise raised
        if outcome == protocol.TIMED_OUT and report is None:
            raise KernelTimeout(f"{subject}: did not return within {timeout:g} s; see timeout=") from raised
        if outcome == protocol.OVERRUN:
            raise overrun_error(scene, value, lambda: Place(StackFrame(subject))) from raised
        raise ending_error(scene, stopped, report) from raised

    def _scene(self, subject: str, instance: AgentInstance | None, launch: RawLaunch | None) -> Scene:
        files, sources = {}, set[str]()
        for each in self._instances.values():
            files.update(each.files)
            files[f"{each.directory}/{MAIN}"] = each.files.get(MAIN, "")
            sources.update(each.image.sources)

        entry = None
        if instance and launch:
            symbol = instance.image.interface.symbols.get(launch.name, launch.name)
            entry = CalledKernel(instance.files.get(MAIN, ""), symbol)

        def locate(frames: Sequence[tuple[str, int]]) -> Place:
            paths = (
                (files.get(name if name.endswith(MAIN) else os.path.basename(name)), at)
                for name, at in frames
            )
            return find_place([(path, address) for path, address in paths if path], sources, entry)

        arguments = self._arguments(instance, launch) if instance and launch else []
        return Scene(subject, arguments, self.memory, self.threads, locate, self._last_words)

    def _arguments(self, instance: AgentInstance, launch: RawLaunch) -> list[Argument]:
        signature = instance.image.interface.signature(launch.name)
        assert signature is not None
        arguments = [
            Argument(signature.labels[parameter], address, data.size)
            for (data, _, _, parameter), address in zip(launch.regions[1:], launch.addresses[1:], strict=True)
            if parameter < len(signature.labels)  # a judge passes what surrounds the arrays too
        ]
        frame = launch.frame.view("<u8")
        for label, parameter, slot in zip(
            signature.labels, signature.parameters, signature.slots, strict=False
        ):
            if isinstance(parameter.type, PointerType) and (address := int(frame[slot])) in self._buffers:
                arguments.append(Argument(label, address, self._buffers[address][1]))
        return arguments


def _run_import(
    instance: AgentInstance, number: int, slots: int, blocks: int, payload: bytes
) -> bytes | None:
    imports = instance.image.interface.imports
    rules = pointer_rules(imports[number]) if number < len(imports) else None
    position = (slots + blocks) * SLOT_BYTES
    if rules is None or blocks != len(rules) or position > len(payload):
        return None
    sizes = struct.unpack_from(f"<{blocks}Q", payload, slots * SLOT_BYTES)
    if position + sum(size for size in sizes if size != protocol.NULL_BLOCK) != len(payload):
        return None
    whole = memoryview(payload)
    frame, copies = bytearray(whole[: slots * SLOT_BYTES]), list[bytearray | None]()
    for size in sizes:
        copies.append(None if size == protocol.NULL_BLOCK else bytearray(whole[position : position + size]))
        position += len(copies[-1] or b"")
    instance.importer(number, frame, copies)
    written = (copy for rule, copy in zip(rules, copies, strict=True) if copy and rule.flags & WRITES)
    return b"".join([frame, *written])
