"""Capture and Launch: what `read_capture` returns. Opening a capture runs none of its code."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from kernyard.build.request import Files, PathLike
from kernyard.captures import launchfile, store
from kernyard.captures.launchfile import AFTER, BEFORE, LaunchFile
from kernyard.captures.signatures import decode_signature
from kernyard.captures.store import expect, reading
from kernyard.captures.values import decode_value
from kernyard.errors import CaptureError

if TYPE_CHECKING:
    from kernyard.runtime.target import Target
    from kernyard.signature.model import Signature
    from kernyard.verdicts.verdict import Verdict

UNFINISHED = "it never returned: its process ended during the launch"


class StoredFile(NamedTuple):
    """A source or binary of a launch."""

    name: str  # a relative path
    role: str
    sha256: str


class Launch:
    """One captured call of a kernel. Its arrays are read when they are first asked for."""

    __module__ = "kernyard"

    kernel: str
    id: int  # its position among its process's launches of that kernel
    process: int
    thread: int
    sequence: int  # its position among its process's captured launches
    device: str
    kind: str  # the runtime that launched it: "c", "tvm", "opencl"
    prototype: str
    result: Any
    error: str | None  # how it failed, if it did; it then has no outputs
    seconds: float | None
    incomplete: tuple[str, ...]  # why it cannot be replayed, if it cannot

    def __init__(self, path: str) -> None:
        self._file = LaunchFile(path)
        self._directory = os.path.dirname(os.path.dirname(path))
        record = self._file.record
        with reading(path):
            for key in ("kernel", "device", "kind", "prototype"):
                setattr(self, key, expect(record[key], str, key))
            for key in ("id", "process", "thread", "sequence"):
                setattr(self, key, expect(record[key], int, key))
            self.result = decode_value(record.get("result"), {})
            self.error = expect(record.get("error", ""), str, "error") or None
            if launchfile.is_unfinished(path):
                self.error = UNFINISHED
            self.seconds = expect(record.get("nanoseconds", 0), int, "nanoseconds") / 1e9 or None
            reasons = expect(record["incomplete"], list, "incomplete")
            self.incomplete = tuple(expect(reason, str, "incomplete") for reason in reasons)
            self._details: dict[str, Any] = expect(record["details"], dict, "details")
            self._files = tuple(map(_stored_file, expect(record["files"], list, "files")))
            # With a StoredArray for each array.
            self._input_outline = self._decode("inputs", self._file.arrays)
            self._output_outline = {} if self.error else self._decode("outputs", self._file.arrays)

    def _decode(self, key: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
        values = expect(self._file.record[key], dict, key)
        return {name: decode_value(value, arrays) for name, value in values.items()}

    @cached_property
    def inputs(self) -> dict[str, Any]:
        """Every argument as it was before the call, by parameter, in order."""
        return self.arguments()

    def arguments(self) -> dict[str, Any]:
        """A fresh copy of `inputs`, to call a kernel with. Arrays overlap as they did."""
        return self._decode("inputs", self._file.read_before())

    @cached_property
    def outputs(self) -> dict[str, Any]:
        """The arguments that the kernel may write, as they were after the call."""
        return {} if self.error else self._decode("outputs", _ArraysAfter(self._file))

    @property
    def overlaps(self) -> list[tuple[str, ...]]:
        """The names of the arrays that shared memory, in groups."""
        groups = launchfile.overlapping(self._file.arrays.values())
        return [tuple(array.name for array in group) for group in groups if len(group) > 1]

    @cached_property
    def _signature(self) -> Signature | None:
        """None unless it is of the kind "c"."""
        with reading(self._file.path):
            signature = decode_signature(self._details, self.kernel) if self.kind == "c" else None
            if signature and signature.labels != tuple(self._input_outline):
                raise ValueError("its inputs are not those of its signature")
        return signature

    def _read_file(self, file: StoredFile) -> bytes:
        return store.read_file(self._directory, file.sha256)

    def extract(self, directory: PathLike) -> list[str]:
        """Writes its sources and binaries there, and returns their paths. It overwrites nothing."""
        paths = []
        for file in self._files:
            data, path = self._read_file(file), os.path.join(directory, file.name)
            try:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                if not _has_content(path, data):
                    with open(path, "xb") as output:
                        output.write(data)
            except OSError as error:
                raise CaptureError(f"cannot extract {path}: {error.strerror}") from None
            paths.append(path)
        return paths

    def replay(
        self,
        target: str | Target | None = None,
        replacement: Files | None = None,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        **options: Any,
    ) -> Verdict:
        """Runs the launch again, and compares its outputs with the captured ones.

        target: a spec or a Target; by default one that survives a crash, which is `sandbox` for C.
        replacement: other files to run instead of the launch's own; `FILE:NAME` picks the kernel.
        options: those of `connect`, and of `Target.load` for the replacement.
        """
        from kernyard.captures.replay import Replay, make_settings

        with Replay(make_settings(target, replacement, rtol, atol, options)) as replay:
            return replay.run(self)

    @property
    def _label(self) -> str:
        return f"launch {self.id} of {self.kernel}"

    def __repr__(self) -> str:
        return f"<Launch {self.id} of {self.kernel} in process {self.process}>"


def _has_content(path: str, data: bytes) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read() == data


def _stored_file(data: Mapping[str, Any]) -> StoredFile:
    if not store.HASH.fullmatch(digest := expect(data["sha256"], str, "a hash")):
        raise ValueError(f"the hash {digest[:80]!r} points outside the directory")
    return StoredFile(store.checked_name(data["name"]), expect(data["role"], str, "a role"), digest)


class _ArraysAfter(dict[str, Any]):
    def __init__(self, file: LaunchFile) -> None:
        self._file = file

    def __missing__(self, name: str) -> Any:
        self[name] = self._file.read_array(name, AFTER if self._file.is_written(name) else BEFORE)
        return self[name]


class Capture(Sequence[Launch]):
    """The launches of a capture, in the order in which they started. It holds none in memory."""

    __module__ = "kernyard"

    def __init__(self, path: PathLike) -> None:
        manifest = store.read_manifest(os.fspath(path))
        self.path = os.path.abspath(path)
        self.command: list[str] = manifest["command"]  # of the program
        self.notices: list[str] = manifest["notices"]  # such as that a limit was reached
        matches = filter(None, map(launchfile.NAME.fullmatch, store.list_folder(self.path, store.LAUNCHES)))
        numbered = sorted((int(match[1]), match[0]) for match in matches)
        self._names = [name for _, name in numbered if self._is_whole(name)]
        for digest in filter(store.HASH.fullmatch, store.list_folder(self.path, store.FILES)):
            store.read_file(self.path, digest)

    def _path_of(self, name: str) -> str:
        return os.path.join(self.path, store.LAUNCHES, name)

    def _is_whole(self, name: str) -> bool:
        try:
            launchfile.read_header(self._path_of(name))
        except CaptureError:
            if not launchfile.is_unfinished(name):
                raise
            return False  # a kill came just as it was being finished, or it has been since
        return True

    def __len__(self) -> int:
        return len(self._names)

    @overload
    def __getitem__(self, index: int) -> Launch: ...
    @overload
    def __getitem__(self, index: slice) -> list[Launch]: ...
    def __getitem__(self, index: int | slice) -> Launch | list[Launch]:
        if isinstance(index, slice):
            return [Launch(self._path_of(name)) for name in self._names[index]]
        return Launch(self._path_of(self._names[index]))

    def __iter__(self) -> Iterator[Launch]:
        return (Launch(self._path_of(name)) for name in self._names)

    def __repr__(self) -> str:
        return f"<Capture of {len(self)} launches at {self.path}>"


def read_capture(path: PathLike) -> Capture:
    """Opens a capture, as a sequence of Launch. Raises CaptureError if it is damaged.

    Headers, sizes, sources and binaries are checked now, and each array when it is read.
    """
    return Capture(path)
