"""The packet layer of the GDB remote protocol. Nothing that the server sends is trusted."""

from __future__ import annotations

import re
import socket
import time
from contextlib import suppress

from kernyard.errors import TargetError

REPLY_SECONDS = 10.0
_HANG_UP_SECONDS = 1.0
_LARGEST_PACKET = 1 << 20
_GLANCE_SECONDS = 0.001
_ATTEMPTS = 3
_PACKET = re.compile(rb"([$%])([^#]*)#(..)", re.DOTALL)
_CONSOLE = re.compile(rb"O((?:[0-9a-fA-F]{2})*)")
_REPEAT = re.compile(rb"\*(.)", re.DOTALL)
_ESCAPE = re.compile(rb"}(.)", re.DOTALL)


def expand(body: bytes) -> bytes:
    """Undoes the run-length encoding, then the escapes."""
    if b"*" in body:
        expanded = bytearray()
        for number, piece in enumerate(_REPEAT.split(body)):
            expanded += expanded[-1:] * (piece[0] - 29) if number % 2 else piece
        body = bytes(expanded)
    return _ESCAPE.sub(lambda match: bytes([match[1][0] ^ 0x20]), body) if b"}" in body else body


class Connection:
    """It closes itself at the first failure, since replies could no longer be matched to requests."""

    def __init__(self, channel: socket.socket, name: str) -> None:
        self._channel, self.name = channel, name
        self._received = b""
        self._last_sent = b""
        self.is_open = True
        self.acknowledges = True
        self.console = bytearray()  # the end of what the server has printed

    def close(self) -> None:
        self.is_open = False
        self._channel.close()

    def hang_up(self) -> None:
        """Waits a moment for the server to close too. Until then, OpenOCD turns the next client away."""
        deadline = time.monotonic() + _HANG_UP_SECONDS
        try:
            with suppress(OSError, TargetError):  # which is how its closing shows
                self._channel.shutdown(socket.SHUT_WR)
                while self._read_more(deadline):
                    self._received = b""
        finally:
            self.close()

    def fail(self, problem: str) -> TargetError:
        self.close()
        return TargetError(f"{self.name} {problem}")

    def garbage(self, data: bytes) -> TargetError:
        return self.fail(f"does not speak the GDB remote protocol; it sent {data[:40]!r}")

    def ask(self, request: bytes) -> bytes:
        self.send(request)
        return self.reply()

    def reply(self) -> bytes:
        if (packet := self.receive(REPLY_SECONDS)) is None:
            raise self.fail(f"did not answer within {REPLY_SECONDS:g} s; is another debugger attached?")
        return packet

    def send(self, request: bytes) -> None:
        self._last_sent = b"$%s#%02x" % (request, sum(request) & 0xFF)
        self._write(self._last_sent)

    def interrupt(self) -> None:
        self._write(b"\x03")

    def was_interrupted(self) -> bool:
        """For a server whose CPU is running: whether its client has asked for a halt, or has gone."""
        with suppress(TargetError):
            self._read_more(time.monotonic() + _GLANCE_SECONDS)
            return b"\x03" in self._received
        return True

    def abandon(self) -> None:
        """From another thread: halts the CPU, and makes whoever waits for a reply fail."""
        with suppress(OSError):
            self._channel.send(b"\x03", socket.MSG_DONTWAIT)
            self._channel.shutdown(socket.SHUT_RDWR)

    def _write(self, data: bytes) -> None:
        try:
            self._channel.settimeout(REPLY_SECONDS)
            self._channel.sendall(data)
        except OSError as error:
            raise self.fail(f"dropped the connection: {error}") from None

    def receive(self, seconds: float | None) -> bytes | None:
        """The next packet that is not console output, or None after that long."""
        try:
            return self._receive(None if seconds is None else time.monotonic() + seconds)
        except BaseException:
            if self.is_open:  # Ctrl-C: do not leave the CPU running
                with suppress(TargetError):
                    self.interrupt()
            self.close()
            raise

    def _receive(self, deadline: float | None) -> bytes | None:
        damaged = 0
        while damaged <= _ATTEMPTS:
            self._received = received = self._received.lstrip(b"+\x03")
            if received.startswith(b"-"):
                self._received, damaged = received[1:], damaged + 1
                self._write(self._last_sent)
            elif match := _PACKET.match(received):
                self._received = received[match.end() :]
                kind, body, checksum = match.groups()
                is_intact = checksum.lower() == b"%02x" % (sum(body) & 0xFF)
                if kind == b"%":  # a notification, which nobody acknowledges
                    continue
                if self.acknowledges:
                    self._write(b"+" if is_intact else b"-")
                elif not is_intact:
                    break
                if not is_intact:
                    damaged += 1
                elif output := _CONSOLE.fullmatch(body := expand(body)):
                    self.console = (self.console + bytes.fromhex(output[1].decode()))[-4096:]
                else:
                    return body
            elif received[:1] not in (b"", b"$", b"%") or len(received) > _LARGEST_PACKET:
                raise self.garbage(received)
            elif not self._read_more(deadline):
                return None
        raise self.fail("keeps damaging packets")

    def _read_more(self, deadline: float | None) -> bool:
        seconds = None if deadline is None else deadline - time.monotonic()
        if seconds is not None and seconds <= 0:
            return False
        try:
            self._channel.settimeout(seconds)
            data = self._channel.recv(65536)
        except OSError as error:
            if isinstance(error, TimeoutError) and error.errno is None:  # ours, not TCP's
                return False
            raise self.fail(f"dropped the connection: {error}") from None
        if not data:
            raise self.fail("closed the connection")
        self._received += data
        return True
