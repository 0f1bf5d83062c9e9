"""Turns the events of native/intercept/run.c into the JSON that Perfetto opens."""

from __future__ import annotations

import json
import os
import struct
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from kernyard import files

DEFAULT_MAX_LAUNCHES = 1 << 22
EVENT = struct.Struct("3Q2I")  # ky_event
FIRST_QUEUE = 1 << 30  # KY_FIRST_QUEUE

_START = b'{"displayTimeUnit": "ns", "traceEvents": ['
_EVENTS_AT_ONCE = 4096


def is_timeline(path: str) -> bool:
    """Whether an earlier `trace` wrote it."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(len(_START)) == _START


def write_timeline(
    path: str, events: BinaryIO, count: int, tallies: Mapping[int, Mapping[str, Any]], origin: int
) -> int:
    """`tallies` are the keys of the ledger's, by offset. Times are from `origin`. Returns the launches."""
    written, separator = 0, b"\n"
    with files.writing(path) as file:
        file.write(_START)
        for text in _events(events, count, tallies, origin):
            file.write(separator + text.encode())
            separator = b",\n"
            written += text.startswith('{"ph": "X"')
        file.write(b"\n]}\n")
    return written


def _events(
    events: BinaryIO, count: int, tallies: Mapping[int, Mapping[str, Any]], origin: int
) -> Iterator[str]:
    heads = {
        offset: json.dumps({"ph": "X", "name": x["kernel"], "cat": x["runtime"], "pid": x["process"]})[:-1]
        for offset, x in tallies.items()
    }
    queues = set()
    for _ in range(0, count, _EVENTS_AT_ONCE):
        data = events.read(_EVENTS_AT_ONCE * EVENT.size)
        for start, end, launch_id, tally, track in EVENT.iter_unpack(
            data[: len(data) - len(data) % EVENT.size]
        ):
            if not track or tally not in heads:  # a place that was never filled
                continue
            if track >= FIRST_QUEUE:
                queues.add((tallies[tally]["process"], track))
            times = f'"ts": {max(start - origin, 0) / 1e3:.3f}, "dur": {(end - start) / 1e3:.3f}'
            yield f'{heads[tally]}, "tid": {track}, {times}, "args": {{"id": {launch_id}}}}}'
    for process, track in sorted(queues):
        name = {"name": f"queue {track - FIRST_QUEUE}"}
        yield json.dumps({"ph": "M", "name": "thread_name", "pid": process, "tid": track, "args": name})
