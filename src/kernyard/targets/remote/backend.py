"""The Backend of a remote target. A crash costs a new worker; only a lost link costs a new login."""

from __future__ import annotations

import os
import struct
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import NoReturn

from kernyard._native import StreamChannel, StreamPort
from kernyard.build import cache
from kernyard.build.entries import progress
from kernyard.build.image import Image
from kernyard.build.pipeline import build
from kernyard.build.processor import NATIVE_FLAGS, flags_for_features, with_flags
from kernyard.build.request import Request, as_project
from kernyard.build.shared import MAIN, SharedLinker
from kernyard.errors import KernelCrash, LoadError, TargetError
from kernyard.runtime.backend import Allocation, Importer, Settings
from kernyard.targets.agent import protocol
from kernyard.targets.agent.backend import DEFAULT_OUTPUT_BYTES, AgentBackend, AgentInstance, FailedRequest
from kernyard.targets.agent.protocol import LastWords, Started, Stopped
from kernyard.targets.registry import MAX_THREADS
from kernyard.targets.remote import packets
from kernyard.targets.remote.bootstrap import start_agent
from kernyard.targets.remote.link import Link
from kernyard.targets.remote.options import Options
from kernyard.targets.remote.packets import RemoteMachine

_MOST_DEFAULT_MEMORY = 4 << 30
_MOST_32_BIT_MEMORY = 448 << 20  # its two zones and its heap share 3 GiB of addresses
_LINK_FAULTS = {
    packets.CUT: "the connection was lost",
    packets.STALLED: "the connection stalled, and the agent gave no sign of life (see link_timeout=)",
    packets.MALFORMED: "a malformed reply came, so something else writes to the agent's output",
}


class RemoteBackend(AgentBackend):
    has_pipeline = True
    instance_type = AgentInstance

    def __init__(self, settings: Settings, options: Options, max_output: int | None) -> None:
        super().__init__(settings, 1, 0, DEFAULT_OUTPUT_BYTES if max_output is None else max_output)
        self._options = options
        self.capabilities = replace(self.capabilities, confines=options.confine is not False)
        self._link: Link | None = None
        self._channel: StreamChannel | None = None
        self._is_stopped = False  # whether the agent has said that the worker has ended
        self._transfer = ExitStack()
        self._show_transfer: object = None
        self._is_transferring = False
        try:
            self.restart()
        except BaseException:
            self.close()
            raise

    # The link

    def _connect(self) -> None:
        options, settings = self._options, self.settings
        link = self._link = Link(options.spec, options.command)
        try:
            self._site = start_agent(link, options)
            self._channel = StreamChannel(
                link.reader,
                link.writer,
                options.link_seconds,
                self.on_event,
                self.on_failure,
                self._on_transfer,
            )
            self._machine = RemoteMachine(*self._ask_for("connecting", packets.MACHINE, packets.DESCRIBE))
        except BaseException:
            self._disconnect(patience=0.1)
            raise
        self.threads = settings.threads or min(max(self._machine.cpus, 1), MAX_THREADS)
        self.memory = settings.memory or min(self._machine.memory // 2, _MOST_DEFAULT_MEMORY)
        if self._site.platform.pointer_size == 4:
            self.memory = min(self.memory, _MOST_32_BIT_MEMORY)
        if self._machine.page_size in (1 << bits for bits in range(12, 17)):
            self.page_size = self._machine.page_size

    def _disconnect(self, patience: float = 2.0) -> None:
        if self._channel is not None:
            self._channel.close()
        link, self._link, self._channel = self._link, None, None
        if link is not None:
            link.close(patience)

    def _ask(
        self, subject: str, kind: int, a: int = 0, b: int = 0, payload: bytes = b""
    ) -> tuple[int, bytes]:
        """A request to the agent itself, which no call's time limit applies to."""
        outer, self._subject = self._subject, subject
        try:
            return self.exchange(kind, a, b, payload, 0.0)
        finally:
            self._subject = outer

    def _ask_for(
        self, subject: str, layout: struct.Struct, kind: int, a: int = 0, b: int = 0, payload: bytes = b""
    ) -> tuple[int, ...]:
        _, answer = self._ask(subject, kind, a, b, payload)
        if len(answer) != layout.size:
            self._lose_link(subject, packets.MALFORMED, False)
        return layout.unpack(answer)

    def exchange(self, kind: int, a: int, b: int, payload: bytes, timeout: float) -> tuple[int, bytes]:
        if self._channel is None:
            raise TargetError(f"{self.settings.spec} went down under the call that this is part of")
        return self._channel.request(kind, a, b, payload, timeout)

    def _on_transfer(self, is_outgoing: bool, moved: int, whole: int) -> None:
        """`whole` is 0 once it is over."""
        if not whole:
            self._is_transferring = False
            return self._transfer.close()
        verb, side = ("sending", "to") if is_outgoing else ("receiving", "from")
        what = f"{verb} {whole / 1e6:.1f} MB {side} {self.settings.spec}"
        if not self._is_transferring:
            self._is_transferring = True
            self._show_transfer = self._transfer.enter_context(progress.get()(what))
        if callable(self._show_transfer):
            self._show_transfer(f"{what}: {min(moved / whole, 1):.0%}")

    def _lose_link(self, subject: str, fault: int, is_launch: bool) -> NoReturn:
        self.is_down = True
        if self._channel is not None and self._channel.is_cancelled:
            self._disconnect(patience=0.1)
            raise KernelCrash(f"{subject}: it was interrupted", cause="interrupted")
        why = self._link.explain(is_cut=fault == packets.CUT) if self._link else ""
        self._disconnect(patience=0.1)
        fate = "; the call may or may not have run, and is not repeated" if is_launch else ""
        raise TargetError(f"{subject}: on {self.settings.spec} {_LINK_FAULTS[fault]}{fate}{why}")

    def raise_for(self, subject: str, failure: FailedRequest) -> NoReturn:
        outcome, value, *_, number, launch = failure
        if outcome in _LINK_FAULTS:
            self._lose_link(subject, outcome, launch is not None)
        if outcome == packets.ABANDONED and value and self._link is None:
            raise TargetError(f"{subject} may or may not have run: the connection was lost after it was sent")
        if outcome == packets.ABANDONED:
            raise TargetError(
                f"{subject} was not run: its place in the queue was lost when the target restarted"
            )
        if outcome == protocol.REFUSED and number not in self._instances:
            raise TargetError(f"{subject} was not run: its module was closed")
        super().raise_for(subject, failure)

    def interrupt(self) -> None:
        if (channel := self._channel) is not None:
            channel.is_cancelled = True

    def close(self) -> None:
        self.is_down = True
        self.forget_worker()
        self._disconnect()

    def disown(self) -> None:
        if self._channel is not None:
            self._channel.close()
        if self._link is not None:
            self._link.disown()
        self._link = self._channel = None

    # The worker

    def start_worker(self) -> Started:
        self.is_down = True
        channel, is_stopped, self._is_stopped = self._channel, self._is_stopped, False
        if channel is None or channel.is_cancelled or not (channel.is_running or is_stopped):
            self._disconnect(patience=0.1)  # a reply that is still to come would be taken for the next one
            self._connect()
        flags = protocol.CONFINE | self.timing_flags if self.capabilities.confines else 0
        request = (
            packets.START,
            self.memory,
            flags << 32 | self.threads,
            self._max_output.to_bytes(8, "little"),
        )
        started = Started(*self._ask_for("starting a worker", protocol.STARTED, *request))
        if started.error:
            raise TargetError(
                f"{self.settings.spec}: cannot start a worker with memory={self.memory}: "
                + os.strerror(started.error)
            )
        if flags and not started.confinement & protocol.HAS_SECCOMP:
            raise TargetError(
                f"{self.settings.spec} cannot confine kernels: seccomp filters fail there "
                f"({os.strerror(started.seccomp_error)}); run trusted kernels with confine=False"
            )
        assert self._channel is not None
        self._channel.begin(
            started.arena_address, started.zone_size, self.memory, self._site.platform.pointer_size
        )
        return started

    def stop_worker(self) -> tuple[Stopped | None, LastWords | None]:
        answer = None
        try:
            answer = self._channel.stop() if self._channel else None
        finally:
            if answer is None or len(answer) < protocol.STOPPED.size:
                answer = None
                self._disconnect(patience=0.1)
        if answer is None:
            return None, None
        self._is_stopped = True
        return Stopped(*protocol.STOPPED.unpack_from(answer)), protocol.read_report(
            answer[protocol.STOPPED.size :]
        )

    # Modules

    def build(self, request: Request) -> Image:
        toolchain = self._site.platform.toolchain()
        flags = tuple(
            flag for flag in request.flags if flag not in NATIVE_FLAGS
        )  # they would mean this machine
        if self._options.is_cpu_native or len(flags) != len(request.flags):
            extra = flags_for_features(
                toolchain, self._site.cpu_flags, self._machine.hwcap, self._machine.hwcap2
            )
            toolchain = with_flags(toolchain, extra)
        return build(as_project(replace(request, flags=flags)), toolchain, SharedLinker())

    def make_instance(self, number: int, image: Image, importer: Importer) -> AgentInstance:
        assert self._channel is not None
        instance = self.instance_type(self, number, image, importer)
        instance.port = StreamPort(self._channel, number)
        return instance

    def offer(self, files: Mapping[str, str]) -> None:
        try:
            digests = {name: cache.digest(files[name]) for name in (MAIN, *files)}
        except OSError as error:
            raise LoadError(f"cannot read {error.filename}: {error.strerror}") from error
        is_copy = any(each.copy == os.path.dirname(files[MAIN]) for each in self._instances.values())
        self._offered = f"load-{os.urandom(8).hex()}"
        listing = "".join(f"{name}\0{digest}\0" for name, digest in digests.items())
        request = "offering a module", packets.OFFER, is_copy, 0, os.fsencode(f"{self._offered}\0{listing}")
        errno, missing = self._ask(*request)
        if missing:
            paths = {digest: files[name] for name, digest in digests.items() if digest.encode() in missing}
            for digest, path in paths.items():
                self._store(digest, path)
            errno, missing = self._ask(*request)
        self._check_storage(errno)
        if missing:
            raise TargetError(f"{self.settings.spec}: files vanish from {self._site.directory} once written")

    def _store(self, digest: str, path: str) -> None:
        with open(path, "rb") as file:
            data = file.read()
        errno, _ = self._ask("sending a module", packets.STORE, 0, 0, b"%s\0%s" % (digest.encode(), data))
        self._check_storage(errno)

    def _check_storage(self, errno: int) -> None:
        if errno:
            raise TargetError(
                f"{self.settings.spec}: cannot keep the module in {self._site.directory}: "
                f"{os.strerror(errno & 0xFFFF)}; make room there, or connect with another directory="
            )

    def offered_directory(self) -> str:
        """An unconfined worker opens files by itself, so they must really be there."""
        return super().offered_directory() if self.capabilities.confines else f"./{self._offered}"

    # Memory

    def back_buffer(self, address: int, start: int, length: int, size: int) -> Allocation:
        """The agent does it, as the request for the buffer passes."""
        return Allocation(address)

    def discard_buffer(self, start: int, length: int) -> None:
        """The agent does it, as the request to free the buffer passes."""
