"""`capture`: records the launches that this process makes, on any target."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernyard import _native
from kernyard.build.request import PathLike
from kernyard.captures import store
from kernyard.captures.code import Code, store_code
from kernyard.captures.launchfile import AFTER, BEFORE
from kernyard.captures.live import LiveValues
from kernyard.captures.matcher import Launches
from kernyard.captures.store import Limits
from kernyard.captures.values import encode_value, encode_values
from kernyard.captures.watch import Watch, notify, was_swapped
from kernyard.captures.writing import write_launch
from kernyard.errors import Error, KernelTimeout, shortened
from kernyard.runtime import access
from kernyard.runtime.backend import FLOAT_MODE, Cost
from kernyard.runtime.binder import Binding
from kernyard.runtime.kernel import Kernel
from kernyard.runtime.loaded import LoadedModule
from kernyard.runtime.walking import RESULT, Location, mapped
from kernyard.signature.model import PointerType, Signature
from kernyard.signature.untrusted import decode_signature, encode_signature
from kernyard.verdicts.comparison import members, same_elements
from kernyard.verdicts.judge import out_arrays
from kernyard.verdicts.poison import extent_bytes

_USUAL_HEADER_BYTES = 4096
_MAX_ERROR_CHARACTERS = 4000


class Recording:
    """A capture that is being made: its `path`, its `count` of launches so far, and its `notices`.

    `cut_short` says why chosen launches were left out, if any were.
    """

    def __init__(self, path: str, watch: Watch, limits: Limits) -> None:
        self.path, self.count = path, 0
        self.notices: list[str] = []
        self.cut_short: list[str] = []
        self._watch, self._limits = watch, limits
        self._started = self._bytes = 0
        self._sequences: dict[int, int] = {}  # by process
        self._is_stopped = False
        self._code: weakref.WeakKeyDictionary[LoadedModule, dict[str, Code]] = weakref.WeakKeyDictionary()
        self._signatures: dict[Signature, dict[str, Any]] = {}

    def _notice(self, message: str, is_loss: bool = True) -> None:
        if message not in self.notices:
            self.notices.append(message)
            self.cut_short += [message] * is_loss
            notify(message)

    def _stop(self, why: str) -> None:
        self._is_stopped = True
        self._notice(f"capturing stopped {why}")

    def handle(self, kernel: Kernel, binding: Binding, run: Callable[[], Cost], launch_id: int) -> Cost:
        pending = None
        with self._harmless(kernel):
            pending = None if self._is_stopped else self._start(kernel, binding, launch_id)
        if pending is None:
            return run()
        was_swapped.set(False)
        try:
            cost = run()
        except BaseException as error:
            with self._harmless(kernel):
                self._finish(pending, None, error)
            raise
        with self._harmless(kernel):
            self._finish(pending, cost, None)
        return cost

    @contextmanager
    def _harmless(self, kernel: Kernel) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._stop(f"as a file could not be written: {error.strerror}")
        except (Error, MemoryError, RecursionError, TypeError, ValueError) as error:
            self._notice(f"a launch of {kernel.name} could not be captured: {str(error) or 'out of memory'}")

    def _reserve(self, size: int) -> tuple[int, int] | None:
        """The launch's number in the capture, and in this process."""
        with self._watch.lock:
            if self._started == self._limits.max_launches:
                self._stop(f"at the limit of {self._limits.max_launches} launches; see max_launches")
            elif self._bytes + size > self._limits.max_bytes:
                self._stop(f"at the limit of {self._limits.max_bytes} bytes; see max_bytes")
            if self._is_stopped:
                return None
            sequence = self._sequences.get(os.getpid(), 0)
            self._sequences[os.getpid()] = sequence + 1
            self._started, self._bytes = self._started + 1, self._bytes + size
            return self._started - 1, sequence

    def _start(self, kernel: Kernel, binding: Binding, launch_id: int) -> _Pending | None:
        loaded, signature = access.loaded_of(kernel), access.signature_of(kernel)
        settings = loaded.session.settings
        if (image := loaded.image).is_generic:
            image, options = loaded.instance.specialize(binding.launch)
        else:
            options = access.launch_options_of(kernel, binding.launch)
        if signature not in self._signatures:
            encoded = encode_signature(signature)
            decode_signature(encoded, kernel.name)  # one that the reader would refuse is not written
            self._signatures[signature] = encoded
        pending = _Pending(kernel, binding)
        if (numbers := self._reserve(pending.size)) is None:
            return None
        if image.identity not in (known := self._code.setdefault(loaded, {})):
            known[image.identity] = store_code(self.path, image, loaded.session.backend)
        code = known[image.identity]
        inherited = _native.float_mode() if settings.traits.in_this_process else 0
        pending.record |= {
            "kind": settings.traits.language,
            "kernel": kernel.name,
            "prototype": kernel.prototype,
            "device": settings.spec,
            "id": launch_id,
            "sequence": numbers[1],
            "process": os.getpid(),
            "thread": threading.get_native_id(),
            "float_mode": options.pop(FLOAT_MODE, inherited),
            "files": code.files,
            "details": {**self._signatures[signature], **code.details, "options": options},
        }
        pending.start(_native.LaunchWriter(os.fsencode(self.path), numbers[0]))
        return pending

    def _finish(self, pending: _Pending, cost: Cost | None, error: BaseException | None) -> None:
        size = pending.finish(cost, error)
        with self._watch.lock:
            self.count, self._bytes = self.count + 1, self._bytes + size - pending.size
        if gaps := pending.record["incomplete"]:
            self._notice(f"{pending.record['kernel']} is captured incompletely: {gaps[0]}", is_loss=False)


class _Pending:
    """A launch that is being written. Of a KY_OUT array it writes only the extent, after the call."""

    def __init__(self, kernel: Kernel, binding: Binding) -> None:
        self._kernel, self._binding, self._signature = kernel, binding, access.signature_of(kernel)
        self._import_calls = access.loaded_of(kernel).import_calls
        self._values = values = LiveValues(kernel, binding.arguments)
        self._views = dict(values.before.views)
        self._outs = out_arrays(self._signature, values.before)
        self._written = list(values.written_arrays())
        self._earlier: dict[str, NDArray[Any]] = {}  # of the KY_OUT arrays; never written
        for label in self._outs:
            self._cut(label, extent_bytes(self._signature, binding.arguments, label))
        self._read = [path for path in self._views if path not in self._outs]
        self.size = (
            sum(self._views[path].nbytes for path in (*self._read, *self._written)) + _USUAL_HEADER_BYTES
        )
        pairs = self._signature.by_label.items()
        inputs = {
            label: mapped(values.before.values[label], _blank, Location(label, p.type))
            if p.out
            else values.before.values[label]
            for label, p in pairs
        }
        self.record: dict[str, Any] = {
            "inputs": encode_values(inputs),
            "outputs": {},
            "incomplete": values.gaps,
        }

    def _cut(self, label: str, size: int | None) -> None:
        view = self._views[label]
        if size is not None and size < view.nbytes:
            dtype = np.dtype(np.uint8) if size % view.dtype.itemsize else view.dtype
            self._views[label] = replace(view, dtype=dtype, shape=(size // dtype.itemsize,), is_fortran=False)

    def _held(self, path: str, contents: NDArray[Any]) -> NDArray[Any]:
        return replace(self._views[path], offset=0).on(contents.ravel("K").view(np.uint8))

    def start(self, writer: _native.LaunchWriter) -> None:
        self._writer = writer
        arrays = {path: self._values.before.array(view) for path, view in self._views.items()}
        self._earlier = {label: arrays[label].copy("K") for label in self._outs}
        self._write({BEFORE + path: arrays[path] for path in self._read}, is_finished=False)

    def finish(self, cost: Cost | None, error: BaseException | None) -> int:
        """Returns the file's size."""
        kernel, record = self._kernel, self.record
        if access.loaded_of(kernel).import_calls != self._import_calls:
            record["incomplete"].append("it called back into Python")
        if cost is None:
            record["error"] = shortened(f"{type(error).__name__}: {error}", _MAX_ERROR_CHARACTERS)
            if isinstance(error, KernelTimeout):
                record["details"]["options"]["timeout"] = access.timeout_of(kernel)
            return self._write({}, is_finished=True)
        outputs, result = self._values.after(access.result_of(kernel, self._binding.launch))
        arrays = {path: self._held(path, self._values.contents(path)) for path in self._written}
        record["unchanged"] = {}
        for label, earlier in self._earlier.items():
            is_same = same_elements(earlier, arrays[label]).ravel("K")
            parameter = self._signature.by_label[label]
            one = getattr(parameter.type, "to", parameter.type).size
            if not parameter.extents and one and is_same[1:].all():  # it is one value, as declared
                self._cut(label, one)
                arrays[label], is_same = self._held(label, arrays[label]), is_same[:1]
            record["unchanged"][label] = int(np.count_nonzero(is_same))
            if earlier.dtype.names:  # the kernel may leave some members of every struct
                sides = members(label, self._held(label, earlier)), members(label, arrays[label])
                for (path, was), (_, now) in zip(*sides, strict=True):
                    record["unchanged"][path] = int(np.count_nonzero(same_elements(was, now)))
        record |= {"outputs": encode_values(outputs), "result": encode_value(result, RESULT)}
        record["details"] |= {"is_swapped": True} if was_swapped.get() else {}
        record["nanoseconds"] = round((cost.seconds or 0) * 1e9)
        return self._write({AFTER + path: array for path, array in arrays.items()}, is_finished=True)

    def _write(self, arrays: dict[str, NDArray[Any]], is_finished: bool) -> int:
        phases = self._values.before.phases
        return write_launch(self._writer, self.record, self._views, phases, arrays, is_finished)


def _blank(place: Location, value: Any) -> Any:
    """What a KY_OUT struct held before the call is left out, but for its pointers."""
    if isinstance(place.type, PointerType) or not isinstance(value, int | str | np.generic | np.ndarray):
        return value
    return np.zeros_like(value) if isinstance(value, np.ndarray | np.generic) else type(value)()


@contextmanager
def capture(
    dir: PathLike,
    kernel: str | Kernel | None = None,
    launches: Launches = None,
    *,
    max_launches: int = Limits.max_launches,
    max_bytes: int = Limits.max_bytes,
    overwrite: bool = False,
) -> Iterator[Recording]:
    """Captures the launches that are called or submitted within the block, on any thread.

    kernel: a name, a shell pattern or a Kernel; by default all.
    launches: ids such as `3`, `range(5)` or `"0,5-9"`. They count from 0 at the start of the block.

    At a limit, or if the disk is full, capturing stops with a warning and the program runs on.
    """
    watch, limits = Watch(kernel, launches), Limits(max_launches, max_bytes)
    facts = {"command": store.shareable_command(sys.orig_argv)}
    recording = Recording(store.create(dir, facts, overwrite), watch, limits)
    try:
        with watch.handling(recording.handle, "captured", is_observer=True):
            yield recording
    finally:
        store.close(recording.path, {**facts, "notices": recording.notices, "cut_short": recording.cut_short})
