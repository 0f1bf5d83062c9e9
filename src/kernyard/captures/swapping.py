"""`swap`: runs a replacement in place of launches that this process makes, on any target.

The replacement gets the original's launch with another frame, so layouts, overlaps, Buffers and
what the call returns are all as the original's signature has them.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernyard._native import RawLaunch
from kernyard.build.request import Files, make_request
from kernyard.captures.matcher import Launches
from kernyard.captures.replay import Replacement, make_replacement
from kernyard.captures.watch import Watch
from kernyard.errors import ArgumentError, KernelError
from kernyard.runtime.arrays import aligned_zeros
from kernyard.runtime.backend import Bytes, Cost
from kernyard.runtime.binder import Binding
from kernyard.runtime.handles import Buffer
from kernyard.runtime.kernel import Kernel
from kernyard.runtime.marshal import read_reference
from kernyard.runtime.operands import measure
from kernyard.runtime.scalars import decode_scalar, encode_scalar
from kernyard.signature.model import SLOT_BYTES, PointerType, Scalar, Signature, Type
from kernyard.verdicts import replacements


@dataclass
class Swap:
    """A swap that is in force."""

    count: int = 0  # of the launches that were replaced so far


class _Swapper:
    def __init__(self, replacement: Replacement, watch: Watch) -> None:
        self._replacement, self._watch = replacement, watch
        self.modules = replacements.LoadedReplacements()
        self._kernels: weakref.WeakKeyDictionary[object, dict[str, Kernel]] = weakref.WeakKeyDictionary()
        self.swap = Swap()

    def stand_in_for(self, original: Kernel) -> Kernel:
        """Builds and loads the replacement once per target."""
        target, wanted = original.module.target, self._replacement
        with original._loaded.session, self._watch.lock:
            known = self._kernels.setdefault(original._loaded, {})
            if original.name not in known:
                module = self.modules.load(target, wanted, {original.name: original._signature})
                signature = replacements.choose_replacement(
                    module._ky_loaded.image, wanted.name, original.name
                )
                replacements.require_match(original._signature, signature)
                known[original.name] = module[signature.name]
            return known[original.name]

    def handle(self, original: Kernel, binding: Binding, run: Callable[[], Cost], launch_id: int) -> Cost:
        try:
            stand_in = self.stand_in_for(original)
            old, new = original._signature, stand_in._signature
            launch = _redirected(binding, old, new, stand_in._loaded.interface.export_numbers[new.name])
            with self._watch.lock:
                self.swap.count += 1

            def finish() -> Any:
                try:
                    _convert(new.result, launch.frame, old.result, binding.marshal.data, "its result")
                except ArgumentError as error:
                    raise KernelError(f"{new.name}: {error}") from None
                binding.launch.addresses = launch.addresses
                return binding.finish()

            return stand_in._run(launch, binding.marshal.holders, finish)
        finally:
            binding.marshal.holders.clear()


def _convert(from_type: Type, source: Bytes, to_type: Type, destination: Bytes, path: str) -> None:
    data = source[: from_type.size].tobytes()
    if isinstance(from_type, Scalar) and isinstance(to_type, Scalar) and from_type != to_type:
        data = encode_scalar(to_type, decode_scalar(from_type, data), path)
    destination[: len(data)] = np.frombuffer(data, np.uint8)


def _redirected(binding: Binding, old: Signature, new: Signature, number: int) -> RawLaunch:
    frame = aligned_zeros(new.slots[-1] * SLOT_BYTES, SLOT_BYTES)
    starts = [(a * SLOT_BYTES, b * SLOT_BYTES) for a, b in zip(old.slots, new.slots, strict=True)]
    try:
        for (source, place), given, wanted, label in zip(
            starts, old.parameters, new.parameters, new.labels, strict=False
        ):
            _convert(given.type, binding.marshal.data[source:], wanted.type, frame[place:], label)
        _check_extents(binding, new)
    except ArgumentError as error:
        raise ArgumentError(f"{new.name}, which replaces {old.name}: {error}\n  {new.text}") from None

    def moved(offset: int) -> int:
        source, place = max(start for start in starts if start[0] <= offset)
        return offset - source + place

    original = binding.launch
    first, *others = ((r.data, r.flags, r.alignment, r.parameter) for r in binding.marshal.regions)
    links = tuple((holder, at if holder else moved(at), to) for holder, at, to in binding.marshal.links)
    launch = RawLaunch(new.name, number, ((frame, *first[1:]), *others), links)
    for name in ("timeout", "keeps_gil", "is_measured", "options"):
        setattr(launch, name, getattr(original, name))
    return launch


def _check_extents(binding: Binding, new: Signature) -> None:
    values = dict(zip(new.labels, binding.arguments.values(), strict=True))
    for label, parameter in zip(new.labels, new.parameters, strict=True):
        value, type_ = values[label], parameter.type
        if parameter.extents and isinstance(type_, PointerType) and isinstance(value, np.ndarray | Buffer):
            lengths = measure(parameter.extents, lambda reference: read_reference(values, reference), label)
            needed, has = math.prod(length or 0 for length in lengths), value.nbytes // (type_.to.size or 1)
            if needed > has:
                raise ArgumentError(f"{label} has {has} elements, but needs {needed}")


@contextmanager
def swap(kernel: str | Kernel, files: Files, launches: Launches = None, **options: Any) -> Iterator[Swap]:
    """Runs a replacement for the launches that are called or submitted within the block.

    kernel: a name, a shell pattern or a Kernel. For a Kernel the replacement is built and checked
        at once, and otherwise at the first launch.
    files: the replacement, loaded on the original's target. `FILE:NAME` picks its kernel; by default
        that of the same name, else the only one.
    launches: ids such as `3`, `range(5)` or `"0,5-9"`. They count from 0 at the start of the block.
    options: those of `Target.load`.
    """
    replacement, watch = make_replacement(files, options), Watch(kernel, launches)
    make_request(replacement.files, **options)  # so that a missing file is reported here
    swapper = _Swapper(replacement, watch)
    try:
        if isinstance(kernel, Kernel):
            swapper.stand_in_for(kernel)
        with watch.handling(swapper.handle, "replaced"):
            yield swapper.swap
    finally:
        swapper.modules.close()
