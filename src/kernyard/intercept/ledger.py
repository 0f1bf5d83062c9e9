"""The command's side of native/intercept/ledger.h: the file through which a run's processes report."""

from __future__ import annotations

import ctypes
import fcntl
import itertools
import json
import os
import resource
import struct
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Self, TypeVar

from kernyard.signature.model import MAX_PARAMETERS

RUNNING, AT_MAX_LAUNCHES, AT_MAX_BYTES, OUT_OF_ROOM = range(4)  # as ky_stop

_MAX_BYTES = 256 << 20  # of which only the part in use takes room on disk
_RESERVED_BYTES = 128 << 10  # taken beforehand, so that a disk which fills up later can be reported
_HEARTBEAT_SECONDS = 0.5
_Struct = TypeVar("_Struct", bound=ctypes.Structure)


def _counters(names: str) -> list[tuple[str, Any]]:
    return [(name, ctypes.c_uint64) for name in names.split()]


class LedgerHead(ctypes.Structure):
    """ky_ledger, up to its buckets."""

    _fields_ = _counters(
        "heartbeat is_closed lost stop launches bytes doubted_bytes errors notices notes event_count "
        "event_room searched"
    )


class EntryHead(ctypes.Structure):
    """ky_entry."""

    _fields_ = [(name, ctypes.c_uint32) for name in ("size", "next", "body_size", "key_size")]


class Counters(ctypes.Structure):
    """ky_tally."""

    _fields_ = _counters(
        "launches timed nanoseconds original_timed original_nanoseconds size_count handled verified "
        "differing doubted refuted capped unrun held"
    )


ENTRIES_AT = 16512  # offsetof(ky_ledger, entries)
ANSWER = struct.Struct(f"{2 + MAX_PARAMETERS}q")  # ky_answer


def create_sparse(path: str, size: int) -> int:
    """Returns its descriptor. It is as large as this process may make a file, up to `size`."""
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.ftruncate(descriptor, size if limit == resource.RLIM_INFINITY else min(size, limit))
    return descriptor


class Ledger:
    """It is read and written through a descriptor: on a full disk, a mapping would raise SIGBUS."""

    def __init__(self, path: str) -> None:
        self._file = create_sparse(path, _MAX_BYTES)
        try:
            os.posix_fallocate(self._file, 0, max(ENTRIES_AT, min(_RESERVED_BYTES, os.stat(path).st_size)))
        except OSError:
            os.close(self._file)
            raise
        self._end = ENTRIES_AT
        self._unread: list[int] = []
        self._is_closed = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="kernyard-heartbeat", daemon=True)
        self._heart.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop_listening()
        os.close(self._file)

    def stop_listening(self) -> None:
        """From now on no process waits for an answer, or adds a launch to the capture."""
        self._is_closed.set()
        self._heart.join()
        os.pwrite(self._file, struct.pack("Q", 1), LedgerHead.is_closed.offset)

    def _beat(self) -> None:
        for count in itertools.count(1):
            if self._is_closed.wait(_HEARTBEAT_SECONDS):
                return
            os.pwrite(self._file, struct.pack("Q", count), LedgerHead.heartbeat.offset)

    def _bytes(self, size: int, offset: int) -> bytes:
        return os.pread(self._file, size, offset).ljust(size, b"\0")

    def head(self) -> LedgerHead:
        return self.read(0, LedgerHead)

    def read(self, offset: int, kind: type[_Struct]) -> _Struct:
        return kind.from_buffer_copy(self._bytes(ctypes.sizeof(kind), offset))

    def new_entries(self) -> Iterator[tuple[dict[str, Any], int]]:
        """The key of each that was finished since the last call, with the offset of its body."""
        while size := self.read(self._end, EntryHead).size:
            self._unread.append(self._end)
            self._end += size
        waiting, self._unread = self._unread, []
        for offset in waiting:
            entry, body = self.read(offset, EntryHead), offset + ctypes.sizeof(EntryHead)
            if not entry.key_size:
                self._unread.append(offset)
                continue
            try:
                key = json.loads(self._bytes(min(entry.key_size, entry.size), body + entry.body_size))
            except ValueError:
                key = {
                    "kind": "error",
                    "message": "the program has overwritten the memory of kernyard's hooks",
                }
            yield key, body

    def answer(self, body: int, numbers: Sequence[int]) -> None:
        os.pwrite(self._file, ANSWER.pack(0, *numbers, *[0] * (1 + MAX_PARAMETERS - len(numbers))), body)
        os.pwrite(self._file, b"\1", body)

    def is_mapped(self) -> bool:
        """Whether any process of the run is left. Each holds a shared lock through its mapping."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self._file, fcntl.LOCK_UN)
        return False
