"""Reads the counters and the timeline that native/intercept/run.c leaves in a run's directory."""

from __future__ import annotations

import glob
import json
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

MAX_EVENTS = 1 << 20  # per process

_MAX_KERNELS = 8191
_FIRST_QUEUE = 1 << 30
_TALLY = struct.Struct("<6Q16s448s")
_EVENT = struct.Struct("<3Q2I")
_EVENTS_AT = (1 + _MAX_KERNELS) * _TALLY.size


@dataclass
class Tally:
    """One kernel's launches, in all processes together."""

    name: str
    runtime: str
    launches: int = 0
    timed: int = 0
    nanoseconds: int = 0
    handled: int = 0  # captured, or replaced
    verified: int = 0
    differing: int = 0

    @property
    def seconds(self) -> float | None:
        return self.nanoseconds / 1e9 if self.timed else None

    @property
    def mean_seconds(self) -> float | None:
        return self.nanoseconds / 1e9 / self.timed if self.timed else None


def _process_files(directory: str) -> list[str]:
    return sorted(glob.glob(os.path.join(glob.escape(directory), "process-*")))


def _read_tallies(path: str) -> list[Tally]:
    with open(path, "rb") as file:
        count = int.from_bytes(file.read(_TALLY.size)[:8], "little")
        data = file.read(min(count, _MAX_KERNELS) * _TALLY.size)
    return [
        Tally(os.fsdecode(name.rstrip(b"\0")), os.fsdecode(runtime.rstrip(b"\0")), *counters)
        for *counters, runtime, name in _TALLY.iter_unpack(data)
    ]


def read_tallies(directory: str) -> list[Tally]:
    """Of the kernels that were launched; those that took longest come first."""
    totals: dict[tuple[str, str], Tally] = {}
    for tally in (x for path in _process_files(directory) for x in _read_tallies(path) if x.launches):
        total = totals.setdefault((tally.name, tally.runtime), Tally(tally.name, tally.runtime))
        for counter, value in vars(tally).items():
            if isinstance(value, int):
                setattr(total, counter, getattr(total, counter) + value)
    return sorted(totals.values(), key=lambda tally: (-tally.nanoseconds, -tally.launches, tally.name))


def _events(path: str, origin: int) -> Iterator[str]:
    process = int(os.path.basename(path).split("-")[1])
    heads = [json.dumps({"name": x.name, "cat": x.runtime, "ph": "X"})[:-1] for x in _read_tallies(path)]
    queues = set()
    with open(path, "rb") as file:
        file.seek(_EVENTS_AT)
        while data := file.read(4096 * _EVENT.size):
            for start, end, launch_id, kernel, track in _EVENT.iter_unpack(data):
                if not track or kernel >= len(heads):  # room that was never used
                    continue
                if track >= _FIRST_QUEUE:
                    queues.add(track)
                times = f'"ts": {max(start - origin, 0) / 1e3:.3f}, "dur": {(end - start) / 1e3:.3f}'
                place = f'"pid": {process}, "tid": {track}'
                yield f'{heads[kernel]}, {times}, {place}, "args": {{"id": {launch_id}}}}}'
    for track in sorted(queues):
        name = {"name": f"queue {track - _FIRST_QUEUE}"}
        yield json.dumps({"name": "thread_name", "ph": "M", "pid": process, "tid": track, "args": name})


def write_timeline(directory: str, output: TextIO, origin: int) -> int:
    """In the JSON that Perfetto opens, with times from `origin`. Returns the number of launches."""
    count = 0
    separator = "\n"
    output.write('{"displayTimeUnit": "ns", "traceEvents": [')
    for event in (x for path in _process_files(directory) for x in _events(path, origin)):
        output.write(separator + event)
        separator = ",\n"
        count += '"ph": "X"' in event
    output.write("\n]}\n")
    return count
