"""Results on disk as they come, one JSON line each, so that an interrupted run resumes.

A result's key is a hash of all that it depends on, the expected outputs included. So a result
is never used for a candidate that was edited, or under other settings.
"""

from __future__ import annotations

import fcntl
import json
import os
from contextlib import AbstractContextManager, suppress
from dataclasses import fields
from typing import Any

from kernyard.build import cache
from kernyard.build.request import PathLike
from kernyard.errors import ArgumentError, TargetError
from kernyard.runtime.backend import Cost
from kernyard.verdicts.comparison import Difference
from kernyard.verdicts.verdict import Reason, Verdict

_FORMAT = {"format": "kernyard results", "version": 1}


class Journal(AbstractContextManager["Journal"]):
    def __init__(self, path: PathLike | None, run: str) -> None:
        """Without a path it lies in the cache under the name of the `run`, until that is finished."""
        self.is_kept = path is not None
        self._path = os.fspath(path or "") or cache.entry("files", f"{run}.jsonl")
        self._file = self._open()
        self._places: dict[str, int] = {}
        self._has_put = False
        self.seeds: list[int] = []  # of the runs so far
        self.candidates: set[str] = set()  # the digests of those that have had a verdict
        try:
            self._index()
        except BaseException:
            self._file.close()
            raise

    def begin(self, seed: int) -> None:
        if self.seeds[-1:] != [seed]:
            self._append({**_FORMAT, "seed": seed})

    def _open(self) -> Any:
        if not self.is_kept and not os.path.exists(self._path):
            cache.write(self._path, b"")
        try:
            file = open(self._path, "a+b")  # noqa: SIM115
        except OSError as error:
            raise ArgumentError(f"cannot keep results in {self._path}: {error.strerror}") from None
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            if self.is_kept:
                raise ArgumentError(f"another run is keeping its results in {self._path}") from None
            self._path = cache.entry("files", f"{os.urandom(8).hex()}.jsonl")
            return self._open()
        return file

    def _index(self) -> None:
        """A line that an interruption cut short is passed over."""
        self._file.seek(0)
        place, line = 0, b"\n"
        for line in self._file:
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                record = json.loads(line)
                if record.get("format") == _FORMAT["format"]:
                    self.seeds.append(int(record["seed"]))
                else:
                    self._places[record["key"]] = place
                    self.candidates.add(record["candidate"])
            if not self.seeds and self.is_kept:
                raise ArgumentError(f"{self._path} holds something else than results; name a new file")
            place += len(line)
        self._is_mid_line = not line.endswith(b"\n")

    def _append(self, record: dict[str, Any]) -> None:
        """A run that keeps no results goes on without room for them."""
        data = b"\n" * self._is_mid_line + json.dumps(record, default=_encode).encode() + b"\n"
        self._is_mid_line = True
        try:
            while data:
                data = data[os.write(self._file.fileno(), data) :]
            self._is_mid_line = False
        except OSError as error:
            if self.is_kept:
                message = f"cannot keep results in {self._path}: {error.strerror}; run again to resume"
                raise TargetError(message) from None

    def get(self, key: str) -> Any:
        """What an earlier run stored, or None."""
        if key not in self._places:
            return None
        self._file.seek(self._places[key])
        return json.loads(self._file.readline(), object_hook=_decode).get("result")

    def put(self, key: str, name: str, result: Any, candidate: str | None = None) -> None:
        """`result` is a Verdict, or plain data that may hold some. `candidate` is the digest of its files."""
        self._has_put = True
        self._append({"key": key, "name": name, "candidate": candidate, "result": result})

    def finish(self) -> None:
        if not self.is_kept:
            with suppress(OSError):
                os.unlink(self._path)

    def __exit__(self, *exception: object) -> None:
        if not self._places and not self._has_put:
            self.finish()
        self._file.close()


def _encode(value: object) -> object:
    if not isinstance(value, Verdict):
        return str(value)
    names = [field.name for field in fields(Difference) if field.name != "mask"]
    cost = value.cost
    return {
        "reason": value.reason.value,
        "message": value.message,
        "comparisons": [{name: getattr(each, name) for name in names} for each in value.comparisons],
        "cost": cost
        and {name: getattr(cost, name) for name in ("instructions", "stack_bytes", "cycles", "counters")},
        "maps": value.maps,
        "coverage": value.coverage,
        "input": value.input,
        "seed": value.seed,
    }


def _decode(data: dict[str, Any]) -> object:
    if "comparisons" not in data or not isinstance(data.get("reason"), str):
        return data
    data["reason"], data["coverage"] = Reason(data["reason"]), tuple(map(tuple, data["coverage"]))
    data["comparisons"] = tuple(Difference(**_with_tuples(each)) for each in data["comparisons"])
    data["cost"] = data["cost"] and Cost(**data["cost"])
    return Verdict(**data)


def _with_tuples(data: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in data.items()}
