"""`swap`: runs a replacement in place of launches that this process makes, on any target.

The replacement gets the original's launch with another frame, so layouts, overlaps, Buffers and
what the call returns are all as the original's signature has them.
"""

from __future__ import annotations

import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernyard._native import RawLaunch
from kernyard.build.request import Files
from kernyard.captures.live import LiveValues
from kernyard.captures.matcher import Launches
from kernyard.captures.originals import Originals
from kernyard.captures.watch import Watch, was_swapped
from kernyard.errors import ArgumentError, KernelError
from kernyard.runtime import access
from kernyard.runtime.arrays import aligned_zeros
from kernyard.runtime.backend import Bytes, Cost
from kernyard.runtime.binder import Binding
from kernyard.runtime.handles import Buffer
from kernyard.runtime.hooks import is_unwatched
from kernyard.runtime.kernel import Kernel
from kernyard.runtime.module import Module
from kernyard.runtime.scalars import decode_scalar, encode_scalar, put_bytes
from kernyard.signature.model import SLOT_BYTES, PointerType, Scalar, Signature, Type
from kernyard.targets.registry import all_traits
from kernyard.verdicts import replacements
from kernyard.verdicts.comparison import Tolerance
from kernyard.verdicts.fitting import Size, pair_in_place
from kernyard.verdicts.judge import Case, JudgedKernel, outputs_of
from kernyard.verdicts.poison import extent_bytes, poison
from kernyard.verdicts.second_look import judge_launch
from kernyard.verdicts.verdict import Reason, Verdict
from kernyard.verdicts.work_sizes import sizes_for

_KEPT_VERDICTS = 100


@dataclass
class Swap:
    """A swap that is in force."""

    count: int = 0  # of the launches that were replaced so far
    verified: int = 0  # of those that `verify` found correct
    failures: list[Verdict] = field(default_factory=list)  # of the first that it did not


class _Swapper:
    def __init__(
        self,
        replacement: replacements.Replacement,
        watch: Watch,
        tolerance: Tolerance | None,
        sizes: Mapping[str, Any],
    ) -> None:
        self._sizes = sizes
        self._replacement, self._watch, self._tolerance = replacement, watch, tolerance
        self.modules: dict[object, Module] = {}  # by target and image
        self._kernels: weakref.WeakKeyDictionary[object, dict[object, Kernel]] = weakref.WeakKeyDictionary()
        self.swap, self.originals = Swap(), Originals(is_trusted=True)

    def stand_in_for(self, original: Kernel) -> Kernel:
        """Builds and loads the replacement once per target."""
        target, wanted, old = original.module.target, self._replacement, access.signature_of(original)
        with access.session_of(target) as backend, self._watch.lock:
            for name in self._sizes.keys() - backend.launch_options:
                raise ArgumentError(f"{name} is no work size on {target.spec}")
            known = self._kernels.setdefault(access.loaded_of(original), {})
            if (form := (old.name, old.text)) not in known:  # a generic kernel has many
                image = replacements.build_replacement(
                    backend, wanted.request(), wanted.name, {old.name: old}
                )
                new = replacements.choose_overload(image, wanted.name, old)
                pair_in_place(old, new)
                if (key := (target, image.identity)) not in self.modules:
                    self.modules[key] = access.load_image(target, image, wanted.options.get("imports") or {})
                known[form] = self.modules[key][new.name]
            return known[form]

    def handle(self, original: Kernel, binding: Binding, run: Callable[[], Cost], launch_id: int) -> Cost:
        try:
            stand_in = self.stand_in_for(original)
            old, new = access.signature_of(original), access.signature_of(stand_in)
            launch = _redirected(
                binding, old, new, access.image_of(stand_in).interface.export_numbers[new.name]
            )
            # The replacement may have other names than those in the original's expressions.
            sizes = access.loaded_of(original).instance.sizes_of(binding.launch)
            sizes |= sizes_for(self._sizes, binding.arguments)
            launch.options = {**launch.options, **sizes} if sizes else launch.options
            verdict = self._tolerance and _verify(
                original, stand_in, binding, launch_id, self._tolerance, self.originals, sizes
            )
            with self._watch.lock:
                self.swap.count += 1
                self.swap.verified += bool(verdict)
                if isinstance(verdict, Verdict) and not verdict and len(self.swap.failures) < _KEPT_VERDICTS:
                    self.swap.failures.append(verdict)
            if isinstance(verdict, Verdict) and verdict.reason is Reason.WROTE_OUT_OF_BOUNDS:
                raise KernelError(str(verdict))  # on the caller's arrays it would write to other memory

            def finish() -> Any:
                try:
                    _convert(new.result, launch.frame, old.result, binding.marshal.data, "its result")
                except ArgumentError as error:
                    raise KernelError(f"{new.name}: {error}") from None
                binding.launch.addresses = launch.addresses
                return binding.finish()

            was_swapped.set(True)
            return access.run_launch(stand_in, launch, binding.marshal.holders, finish)
        finally:
            binding.marshal.holders.clear()


def _verify(
    original: Kernel,
    stand_in: Kernel,
    binding: Binding,
    launch_id: int,
    tolerance: Tolerance,
    originals: Originals,
    sizes: Mapping[str, Any],
) -> Verdict:
    """Runs both on copies of the arguments. What either raises is the call's error.

    `sizes` are the replacement's work sizes.
    """
    signature, label = access.signature_of(original), f"launch {launch_id} of {original.name}"
    values = LiveValues(original, binding.arguments)
    if values.gaps:
        return Verdict(Reason.UNVERIFIED, f"{label}: {values.gaps[0]}")
    arguments = replace(values.before, options=access.launch_options_of(original, binding.launch)).copy()
    poison(signature, arguments, launch_id)
    case = Case(signature, arguments, None, label)
    token = is_unwatched.set(True)
    try:
        expected, answer = (
            JudgedKernel(x.module, access.signature_of(x), access.timeout_of(original)).run(each)
            for x, each in ((original, case), (stand_in, case.with_options(sizes)))
        )
    finally:
        is_unwatched.reset(token)
    case, loaded = replace(case, expected=outputs_of(case, expected)), access.loaded_of(original)
    image, language = loaded.image, loaded.session.settings.traits.language
    run = originals.runner_of(image.identity, lambda: image.request, original.name, language, {})
    return judge_launch(case, answer, tolerance, run)


def _convert(from_type: Type, source: Bytes, to_type: Type, destination: Bytes, path: str) -> None:
    data = source[: from_type.size].tobytes()
    if isinstance(from_type, Scalar) and isinstance(to_type, Scalar) and from_type != to_type:
        data = encode_scalar(to_type, decode_scalar(from_type, data), path)
    destination[: len(data)] = np.frombuffer(data, np.uint8)


def _redirected(binding: Binding, old: Signature, new: Signature, number: int) -> RawLaunch:
    frame = aligned_zeros(new.slots[-1] * SLOT_BYTES, SLOT_BYTES)
    sources, values = pair_in_place(old, new), {}
    places = {source: place for place, source in enumerate(sources)}
    try:
        for source, wanted, slot, label in zip(sources, new.parameters, new.slots, new.labels, strict=False):
            if isinstance(source, Size):
                values[label] = source.of(binding.arguments)
                assert isinstance(wanted.type, Scalar)
                put_bytes(
                    wanted.type, frame, slot * SLOT_BYTES, encode_scalar(wanted.type, values[label], label)
                )
            else:
                values[label], data = binding.arguments[old.labels[source]], binding.marshal.data
                given = old.parameters[source].type
                _convert(
                    given,
                    data[old.slots[source] * SLOT_BYTES :],
                    wanted.type,
                    frame[slot * SLOT_BYTES :],
                    label,
                )
        _check_extents(values, new)
    except ArgumentError as error:
        raise ArgumentError(f"{new.name}, which replaces {old.name}: {error}\n  {new.text}") from None

    def moved(offset: int) -> int:
        source = bisect_right(old.slots, offset // SLOT_BYTES) - 1
        return offset + (new.slots[places[source]] - old.slots[source]) * SLOT_BYTES

    original, regions = binding.launch, binding.marshal.regions
    first, *others = ((r.data, r.flags, r.alignment, places.get(r.parameter, -1)) for r in regions)
    links = tuple((holder, at if holder else moved(at), to) for holder, at, to in binding.marshal.links)
    launch = RawLaunch(new.name, number, ((frame, *first[1:]), *others), links)
    for name in ("timeout", "keeps_gil", "is_measured", "options"):
        setattr(launch, name, getattr(original, name))
    return launch


def _check_extents(values: Mapping[str, Any], new: Signature) -> None:
    for label, parameter in new.by_label.items():
        value, type_ = values[label], parameter.type
        if isinstance(type_, PointerType) and isinstance(value, np.ndarray | Buffer):
            item = type_.to.size or 1
            if (needed := (extent_bytes(new, values, label) or 0) // item) > (has := value.nbytes // item):
                raise ArgumentError(f"{label} has {has} elements, but needs {needed}")


@contextmanager
def swap(
    kernel: str | Kernel,
    files: Files,
    launches: Launches = None,
    *,
    verify: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Any,
) -> Iterator[Swap]:
    """Runs a replacement for the launches that are called or submitted within the block.

    kernel: a name, a shell pattern or a Kernel. For a Kernel the replacement is built and checked
        at once, and otherwise at the first launch.
    files: the replacement, loaded on the original's target. `FILE:NAME` picks its kernel; by default
        that of the same name, else the only one.
    launches: ids such as `3`, `range(5)` or `"0,5-9"`. They count from 0 at the start of the block.
    verify: first run both on copies of each launch, and judge the replacement by the original. The
        end of the block then raises KernelError unless all were correct.
    options: those of `Target.load`; and work sizes such as `grid`, if it needs others than the original.
    """
    names = {name for traits in all_traits() for name in traits.work_sizes} if options else set()
    sizes = {name: options.pop(name) for name in names & options.keys()}
    replacement, watch = replacements.make_replacement(files, options), Watch(kernel, launches)
    replacement.request()  # so that a missing file is reported here
    if not verify and (rtol, atol) != (None, None):
        raise ArgumentError("rtol and atol are for verify=True")
    swapper = _Swapper(replacement, watch, Tolerance(rtol, atol) if verify else None, sizes)
    try:
        if isinstance(kernel, Kernel) and not access.image_of(kernel).is_generic:
            swapper.stand_in_for(kernel)
        with swapper.originals, watch.handling(swapper.handle, "replaced"):
            yield swapper.swap
    finally:
        for module in swapper.modules.values():
            module.close()
    if failures := swapper.swap.failures:
        count = swapper.swap.count
        raise KernelError(
            f"{count - swapper.swap.verified} of {count} launches were not correct; {failures[0]}"
        )
