"""`gdb://HOST:PORT`: a board behind a GDB server, such as OpenOCD or J-Link's."""

from __future__ import annotations

import re
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from urllib.parse import parse_qsl, urlsplit

from kernyard.errors import ArgumentError, TargetError
from kernyard.runtime.backend import Backend, Settings, Traits
from kernyard.targets.micro.backend import DeviceBackend, ram_of
from kernyard.targets.micro.causes import BAD_ACCESS, BREAKPOINT, OVERFLOW, PUSH_BYTES, UNDEFINED
from kernyard.targets.micro.cpus import CPUS, Cpu, find_cpu
from kernyard.targets.micro.debugged import EXCEPTION_NUMBER, DebuggedDevice, checked_address, fits_comparator
from kernyard.targets.micro.device import TIMED_OUT, WATCHED, Bank, Stop, overlap
from kernyard.targets.micro.packets import REPLY_SECONDS, Connection
from kernyard.targets.registry import Offer

DEFAULT_MEMORY = 64 << 10  # servers do not say reliably how much there is
USUAL_RAM = {"arm": 0x20000000, "riscv32": 0x80000000}

CODE, CODE_IN_FLASH, WRITE, ACCESS = 0, 1, 2, 4  # kinds of breakpoint
_REGISTERS = {  # by name, unless the server says otherwise
    "arm": {**{f"r{i}": i for i in range(13)}, "fp": 7, "sp": 13, "lr": 14, "pc": 15, "xpsr": 25},
    "riscv32": {**{f"x{i}": i for i in range(32)}, "lr": 1, "sp": 2, "fp": 8, "pc": 32},
}
# How pyOCD, QEMU and J-Link say that a command has failed. Only OpenOCD uses the protocol for it.
_FAILURE = re.compile(
    rb"(?im)^(\w+: )?(error\b|transfer failed|unexpected error|unknown command|invalid |extraneous )"
)
_MEMORY = re.compile(rb"<memory\s([^<>]*)>")
_FIRST_NUDGE, _LAST_NUDGE = 0.001, 0.05  # seconds between them
_DFSR, _DFSR_WATCHED = 0xE000ED30, 4
_SIGNALS = {2: "halt by the debugger", 4: UNDEFINED, 5: BREAKPOINT, 10: BAD_ACCESS, 11: BAD_ACCESS}
_STOP_REPLY = re.compile(rb"[ST]([0-9a-fA-F]{2})(.*)", re.DOTALL)
_WATCH = re.compile(rb"(?:^|;)[ra]?watch:([0-9a-fA-F]+)")
_TAG = re.compile(rb"<(reg|xi:include)\s([^<>]*)>")
_FENCE_BELOW = 1 << 28
_MOST_DESCRIPTION_REQUESTS = 2000

TRAITS = Traits(is_one_device=True)


def open_backend(
    settings: Settings,
    *,
    cpu: str | None = None,
    address: int | None = None,
    commands: Sequence[str] = (),
    stack: int | None = None,
    compiler: str | None = None,
    constructors: bool = True,
    gdb: bool | int = False,
) -> Backend:
    host, port, query = _parse(settings.spec)
    if isinstance(commands, str) or not all(isinstance(command, str) for command in commands):
        raise ArgumentError(
            "commands must be a list of the server's monitor commands, such as ['reset halt']"
        )
    commands = [*(value for name, value in query if name == "command"), *commands]
    cpu = dict(query).get("cpu") if cpu is None else cpu
    if address is None and (text := dict(query).get("address")):
        address = int(text, 0) if re.fullmatch("0[xX][0-9a-fA-F]{1,8}", text) else checked_address(text)
    start = None if address is None else checked_address(address)
    size = len(ram_of(0, settings, DEFAULT_MEMORY, (1 << 32) - (start or max(USUAL_RAM.values()))))
    device = GdbDevice(partial(_dial, host, port), None if cpu is None else find_cpu(cpu), commands)
    start = USUAL_RAM[device.cpu.machine] if start is None else start
    device.ram = range(start, start + size)
    return DeviceBackend(device, settings, stack=stack, compiler=compiler, constructors=constructors, gdb=gdb)


def offers() -> list[Offer]:
    return [Offer("gdb://HOST:PORT", "a board behind a GDB server")]


def _parse(spec: str) -> tuple[str, int, list[tuple[str, str]]]:
    with suppress(ValueError):
        url = urlsplit(spec)
        query = parse_qsl(url.query, strict_parsing=bool(url.query))
        is_known = all(name in ("cpu", "address", "command") for name, _ in query)
        if url.hostname and url.port and url.path in ("", "/") and is_known:
            return url.hostname, url.port, query
    raise ArgumentError(f"{spec} is not of the form gdb://HOST:PORT[?cpu=NAME&address=0xRAM&command=TEXT]")


def _dial(host: str, port: int) -> Connection:
    name = f"the GDB server at {host}:{port}"
    try:
        channel = socket.create_connection((host, port), REPLY_SECONDS)
    except (OSError, UnicodeError) as error:
        raise TargetError(f"cannot reach {name}: {error}; start it, and check its port") from None
    channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    channel.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # a call without a time limit is silent
    for option, value in ((socket.TCP_KEEPIDLE, 5), (socket.TCP_KEEPINTVL, 2), (socket.TCP_KEEPCNT, 5)):
        channel.setsockopt(socket.IPPROTO_TCP, option, value)
    return Connection(channel, name)


def _attributes(tag: bytes) -> dict[bytes, bytes]:
    return dict(re.findall(rb"""(\w+)\s*=\s*["']([\w.-]{1,80})["']""", tag))


class _RefusedError(TargetError):
    """The connection is as good as before."""


class GdbDevice(DebuggedDevice):
    """Whoever makes one sets `ram`."""

    running_seconds: float | None = 0.0
    _banks: Sequence[Bank] = ()
    _given_fence = range(0)

    def __init__(self, dial: Callable[[], Connection], cpu: Cpu | None, commands: Sequence[str] = ()) -> None:
        if cpu and cpu.machine not in _REGISTERS:
            raise ArgumentError(f"cpu is {cpu.name}, but a GDB server must lead to a microcontroller")
        self._dial, self._chosen_cpu, self._commands = dial, cpu, commands
        self.watch_hit: int | None = None  # as the server reported it
        self._attach()

    def _attach(self) -> None:
        self._link = self._dial()
        self._points: set[tuple[int, int, int]] = set()
        self._is_at_stop = False
        try:
            self._negotiate()
            for command in self._commands:
                self.monitor(command)
            self._identify()
        except BaseException:
            self._link.hang_up()
            raise

    def _negotiate(self) -> None:
        link = self._link
        features = link.ask(b"qSupported:xmlRegisters=arm,riscv")
        if _STOP_REPLY.fullmatch(features):  # from a server that halted its CPU when we came
            features = link.reply()
        size = re.search(rb"PacketSize=([0-9a-fA-F]{1,8})", features)
        self._chunk = max((min(int(size[1], 16) if size else 256, 16384) - 32) // 8 * 4, 16)
        if b"QStartNoAckMode+" in features and link.ask(b"QStartNoAckMode") == b"OK":
            link.acknowledges = False
        if not _STOP_REPLY.fullmatch(reply := link.ask(b"?")):
            raise link.garbage(reply)
        self.counts_cycles = not link.ask(b"qqemu.sstepbits").startswith(b"ENABLE")  # QEMU's are made up
        self._reads_one_register, self._needs_nudges = True, False
        self._offers_map = b"qXfer:memory-map:read+" in features
        if self.counts_cycles:
            with suppress(_RefusedError):
                self._needs_nudges = b"Open On-Chip Debugger" in self.monitor("version")

    def _identify(self) -> None:
        self._numbers: dict[str, int] = {}
        self._sizes: dict[int, int] = {}  # in bytes, by number
        self._requests_left = _MOST_DESCRIPTION_REQUESTS
        self._describe(b"target.xml", 0)
        self.read_only = list(self._read_only()) if self._offers_map else []
        if self._chosen_cpu:
            self.cpu = self._chosen_cpu
        elif "xpsr" in self._numbers:
            self.cpu = self.identify_cortex_m()
        elif self._numbers.get("pc") == _REGISTERS["riscv32"]["pc"]:
            self.cpu = CPUS["rv32imac"]
        else:
            raise TargetError(f"{self._link.name} describes neither a Cortex-M nor an RV32 core; see cpu=")
        self._registers = _REGISTERS[self.cpu.machine] | self._numbers
        if self.cpu.machine == "arm" and self.get_register("xpsr") & EXCEPTION_NUMBER:
            raise TargetError(
                f"{self._link.name} has a core that is in an exception handler; reset it, "
                "as with commands=['reset halt']"
            )

    def _read_only(self) -> Iterator[range]:
        for found in map(_attributes, _MEMORY.findall(self._fetch(b"memory-map", b""))):
            with suppress(KeyError, ValueError):
                if found[b"type"] == b"flash":
                    yield range(start := int(found[b"start"], 0), start + int(found[b"length"], 0))

    def _describe(self, name: bytes, number: int) -> int:
        """Notes the registers of a target description. Returns the next one's number."""
        for tag, text in _TAG.findall(self._fetch(b"features", name)):
            attributes = _attributes(text)
            if tag == b"reg":
                number = int(given) if (given := attributes.get(b"regnum", b"")).isdigit() else number
                register, bits = (
                    attributes.get(b"name", b"").decode().lower(),
                    attributes.get(b"bitsize", b""),
                )
                self._sizes[number] = int(bits) // 8 if bits.isdigit() else 0
                if bits == (b"64" if re.fullmatch(r"d\d+", register) else b"32"):
                    self._numbers.setdefault(register, number)
                number += 1
            elif name == b"target.xml" != attributes.get(b"href", name):
                number = self._describe(attributes[b"href"], number)
        return number

    def _fetch(self, kind: bytes, name: bytes) -> bytes:
        text = b""
        while True:
            reply = self._link.ask(b"qXfer:%s:read:%s:%x,%x" % (kind, name, len(text), self._chunk))
            self._requests_left -= 1
            if self._requests_left < 0 or len(reply) > 2 * self._chunk:
                raise self._link.fail("sends an endless description of its target")
            text += reply[1:] if reply[:1] in (b"m", b"l") else b""
            if not reply.startswith(b"m"):
                return text

    def monitor(self, command: str) -> bytes:
        """Runs one of the server's own commands, and returns what it printed."""
        self._link.console.clear()
        reply = self._link.ask(b"qRcmd," + command.encode().hex().encode())
        printed = bytes(self._link.console)
        with suppress(ValueError):  # the reply may be the last of it
            printed += bytes.fromhex(reply.decode())
        is_error = re.fullmatch(rb"E..|E\..*", reply) or (not self._needs_nudges and _FAILURE.search(printed))
        if not reply or is_error:
            said = (printed.strip() or reply or b"it takes none").decode(errors="replace")
            raise _RefusedError(f"{self._link.name} refused the command {command!r}: {said}")
        return printed

    def _refusal(self, reply: bytes, what: str) -> TargetError:
        if reply and not re.fullmatch(rb"E[0-9a-fA-F]{2}|E\..*", reply):
            return self._link.garbage(reply)
        return TargetError(f"{self._link.name} cannot {what}; check cpu=, address= and memory=")

    def _decoded(self, reply: bytes, most: int, what: str) -> bytes:
        with suppress(ValueError):
            if 0 < len(data := bytes.fromhex(reply.decode())) <= most:
                return data
        raise self._refusal(reply, what)

    def read(self, address: int, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:  # a server may send less than was asked for
            at, length = address + len(data), min(size - len(data), self._chunk)
            data += self._decoded(self._link.ask(b"m%x,%x" % (at, length)), length, f"read at {at:#x}")
        return bytes(data)

    def write(self, address: int, data: bytes | bytearray) -> None:
        self.require_writable(address, len(data))
        for offset in range(0, len(data), self._chunk):
            piece, at = data[offset : offset + self._chunk], address + offset
            if (reply := self._link.ask(b"M%x,%x:%s" % (at, len(piece), piece.hex().encode()))) != b"OK":
                raise self._refusal(reply, f"write at {at:#x}")

    def _register(self, name: str) -> tuple[int, int]:
        """Its number and size."""
        if (number := self._registers.get(name)) is None:
            raise TargetError(f"{self._link.name} has no register {name}")
        return number, self._sizes.get(number, 4)

    def get_register(self, name: str) -> int:
        number, size = self._register(name)
        reply = self._link.ask(b"p%x" % number) if self._reads_one_register else b""
        if not reply:  # as from pyOCD
            self._reads_one_register = False
            sizes = self._sizes or dict.fromkeys(range(number), 4)
            start = 2 * sum(size for other, size in sizes.items() if other < number)
            reply = self._link.ask(b"g")
            reply = reply[start : start + 2 * size] or reply[:40]
        return int.from_bytes(self._decoded(reply, size, f"read {name}"), "little")

    def set_register(self, name: str, value: int) -> None:
        number, size = self._register(name)
        request = b"P%x=%s" % (number, value.to_bytes(size, "little").hex().encode())
        if (reply := self._link.ask(request)) != b"OK":
            raise self._refusal(reply, f"set {name}")

    def insert(self, kind: int, address: int, size: int = 2) -> bool:
        """Sets a breakpoint or a watchpoint, and returns whether it could."""
        point = (kind, address, size)
        if point not in self._points and self._link.ask(b"Z%d,%x,%x" % point) == b"OK":
            self._points.add(point)
        return point in self._points

    def delete(self, kind: int, address: int, size: int = 2) -> None:
        if (kind, address, size) in self._points:
            self._points.remove((kind, address, size))
            self._link.ask(b"z%d,%x,%x" % (kind, address, size))

    def set_breakpoint(self, address: int, is_set: bool) -> bool:
        kind = CODE if address in self.ram or not self.counts_cycles else CODE_IN_FLASH
        if not is_set:
            self.delete(kind, address)
        return not is_set or self.insert(kind, address)

    def adopt(self, banks: Sequence[Bank], fence: range) -> None:
        self._banks, self._given_fence = banks, fence

    def forbid(self, span: range) -> None:
        """QEMU's boards ignore many stray accesses. A firmware may have memory there, though."""
        if not any(overlap(span, part) for bank in self._banks for part in bank.parts):
            self.insert(ACCESS, span.start, len(span))

    def jump(self, start: int, stop: int) -> None:
        if not self.counts_cycles:  # QEMU would take the instruction there for a fault
            self.insert(CODE, stop)
            self.forbid(self._fence)
        super().jump(start, stop)

    @property
    def _fence(self) -> range:
        return self._given_fence or range(max(self.ram.start - _FENCE_BELOW, 0), self.ram.start)

    def conclude(self, cause: str, stop: int) -> Stop | None:
        """QEMU reports which watchpoint was hit, but not at which of its addresses."""
        found = super().conclude(cause, stop)
        if found is None or found.cause != WATCHED or self.watch_hit != self._fence.start:
            return found
        is_overflow = found.stack_pointer is not None and found.stack_pointer < self._fence.stop + PUSH_BYTES
        return replace(found, cause=OVERFLOW if is_overflow else BAD_ACCESS)

    def _wait(self, timeout: float | None) -> tuple[bytes | None, float]:
        """The reply that says that the CPU has halted, if it does in time, and for how long it surely ran.

        OpenOCD looks only every 100 ms, and whenever it gets a command.
        """
        link, started, pause, ran = self._link, time.monotonic(), _FIRST_NUDGE, 0.0
        if not self._needs_nudges:
            return link.receive(timeout), time.monotonic() - started
        while (reply := link.receive(pause)) is None and (timeout is None or ran < timeout):
            asked = time.monotonic() - started
            if _STOP_REPLY.fullmatch(reply := link.ask(b"qRcmd," + b"version".hex().encode())):
                link.reply()
                break
            ran, pause = asked, min(2 * pause, _LAST_NUDGE)
        return reply, ran

    def resume(self, timeout: float | None, is_step: bool = False) -> str:
        link = self._link
        link.send(b"s" if is_step else b"c")
        reply, ran = self._wait(timeout)
        if self.running_seconds is not None:
            self.running_seconds += ran
        if is_late := reply is None:
            link.interrupt()
        reply = link.reply() if reply is None else reply
        if reply[:1] in (b"W", b"X"):
            raise link.fail("says that its target is gone")
        if not (match := _STOP_REPLY.fullmatch(reply)):
            raise self._refusal(reply, "resume")
        if watch := _WATCH.search(match[2]):
            self.watch_hit = int(watch[1], 16)
            return WATCHED
        is_watching = (
            self.counts_cycles and self.cpu.machine == "arm" and any(x[0] == WRITE for x in self._points)
        )
        if is_watching and self.read(_DFSR, 4)[0] & _DFSR_WATCHED:  # pyOCD does not say so
            return WATCHED
        signal = int(match[1], 16)
        return TIMED_OUT if is_late else _SIGNALS.get(signal, f"signal {signal}")

    def watch(self, address: int, size: int) -> bool:
        return (not self.counts_cycles or fits_comparator(address, size)) and self.insert(
            WRITE, address, size
        )

    def interrupt(self) -> None:
        self._link.abandon()

    def _delete_all(self) -> None:
        for point in list(self._points):
            self.delete(*point)

    def reset(self) -> None:
        with suppress(TargetError):  # which closes the connection
            if self._link.is_open:
                self._delete_all()
                self._link.ask(b"?")
        self._is_at_stop = False
        if not self._link.is_open:
            self._attach()

    def close(self) -> None:
        """It does not detach. If the server resumes the core anyway, it stays in the monitor."""
        try:
            if self._link.is_open:
                self._delete_all()
        finally:
            self._link.hang_up()
