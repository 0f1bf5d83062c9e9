"""A program on an accelerator: turns the runtime's launches into Arguments for its Driver."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache as remember
from functools import partial
from typing import Any

import numpy as np

from kernyard._native import RawLaunch
from kernyard.build.image import Image
from kernyard.errors import ArgumentError, KernelCrash
from kernyard.runtime.arguments import (
    GUARD_BYTES,
    JUDGED,
    SURROUNDINGS,
    Arguments,
    Pixels,
    SharedPointer,
    View,
)
from kernyard.runtime.arrays import address_of
from kernyard.runtime.backend import Bytes, Cost, Instance
from kernyard.signature.extent import Extent
from kernyard.signature.model import SLOT_BYTES, PointerType, Signature
from kernyard.signature.rules import WRITES, extent_program
from kernyard.targets.accelerator.backend import AcceleratorBackend
from kernyard.targets.accelerator.driver import DeviceLaunch, DeviceResult, InnerPointer, Resident
from kernyard.targets.accelerator.macros import macros_of
from kernyard.targets.accelerator.sizes import Formulas

_BYTE = np.dtype(np.uint8)
_FACTS = 5


class AcceleratorInstance(Instance):
    def __init__(self, backend: AcceleratorBackend, image: Image, program: int) -> None:
        self.backend, self.image, self.program = backend, image, program
        self.signature: Callable[[str], Any] = remember(image.interface.signature)
        self._macros = remember(partial(macros_of, image))
        self._formulas: dict[str, tuple[list[Any], list[Formulas | None]]] = {}  # by kernel: the last

    def formulas_of(self, name: str, options: Mapping[str, Any]) -> list[Formulas | None]:
        """For each of the backend's work sizes."""
        sizes, defaults = self.backend.work_sizes, self.backend.launch_defaults
        given = [options.get(size.name, defaults.get(size.name)) for size in sizes]
        if (known := self._formulas.get(name)) is None or not all(map(operator.is_, given, known[0])):
            pairs = zip(sizes, given, strict=True)
            found = [size.formulas(self.signature(name), value, self._macros) for size, value in pairs]
            known = self._formulas[name] = given, found
        return known[1]

    def sizes_of(self, launch: RawLaunch) -> dict[str, Any]:
        signature, frame = self.signature(launch.name), launch.frame
        pairs = zip(self.backend.work_sizes, self.formulas_of(launch.name, launch.options or {}), strict=True)
        return {size.name: size.evaluated(signature, formulas, frame) for size, formulas in pairs if formulas}

    @abstractmethod
    def options_for(self, launch: RawLaunch, given: Mapping[str, Any]) -> dict[str, Any] | None:
        """What the driver needs of the launch options, worked out. None if there is no work to launch."""

    def value_of(self, signature: Signature, index: int, data: bytes) -> Any:
        """What the driver gets for a parameter that is no pointer."""
        return data

    def launch(self, launch: RawLaunch) -> Cost | None:
        given = launch.options or {}
        options = self.options_for(launch, given)
        surroundings = {name: given[name] for name in given.keys() & {SURROUNDINGS}}
        plain, places = self._as_plain_data(launch, {**(options or {}), **surroundings})
        if options is None:
            result = self.idle_result()
        else:
            result = self._run(plain, is_judged=JUDGED in given)
            launch.frame.data[: len(result.returned)] = result.returned
            if result.addresses:
                launch.addresses = [0, *(result.addresses[x.memory] + x.offset for x in places)]
        if not launch.is_measured:
            return None
        instructions = (
            result.counters["instructions"] if result.counters and not result.is_count_partial else None
        )
        return Cost(seconds=result.seconds, instructions=instructions, counters=result.counters)

    def pack_recipe(
        self,
        name: str,
        facts: Sequence[int],
        parameters: Sequence[tuple[int, int]],
        sizes: Sequence[tuple[Extent, int, int]],
    ) -> bytes:
        """For native/accelerator/port.h. `facts` start with the kernel's handle. Each parameter is its
        kind and its padded size, and each work size has its least and greatest value."""
        signature = self.signature(name)
        words = [*facts, *[0] * (_FACTS - len(facts)), len(sizes), len(parameters)]
        for (kind, padded), each, slot in zip(
            parameters, signature.parameters, signature.slots, strict=False
        ):
            words += [kind, slot * SLOT_BYTES, each.type.size, padded]
        for formula, least, greatest in sizes:
            program = extent_program(signature, formula)
            words += [least, greatest, len(program), *program]
        return np.array(words, np.int64).tobytes()

    def fail(self, name: str, status: int) -> None:
        """Raises the crash of a launch that the port made."""
        self.backend.call("fail", name, status)

    def idle_result(self) -> DeviceResult:
        """Of a launch that has no work."""
        return DeviceResult(seconds=0.0)

    def _run(self, launch: DeviceLaunch, is_judged: bool) -> DeviceResult:
        """A GPU protects no array. Where faults are expected, what may be written lies between guards."""
        backend, arguments, written = self.backend, launch.arguments, launch.written
        guarded = set(range(len(arguments.memories)) if SURROUNDINGS in arguments.options else written)
        if guarded and not backend.checks_bounds and (backend.is_isolated or is_judged):
            guarded -= {view.memory for view in arguments.views.values() if isinstance(view, Pixels)}
            if launch.pointers:
                guarded &= {view.memory for view in arguments.views.values()}
                guarded -= {x for each in launch.pointers for x in (each.holder, each.to.memory)}
            launch = launch._replace(arguments=arguments.copy(max(GUARD_BYTES, backend.alignment), guarded))
        result: DeviceResult = backend.call("run", launch, timeout=launch.timeout)
        sent, after = launch.arguments, dict(zip(written, result.contents, strict=True))
        if sent.margins:
            now = replace(sent, memories=[after.get(*x) for x in enumerate(sent.memories)])
            for label, is_past in now.overruns():
                cause = f"write {'past' if is_past else 'before'} an array"
                side = "past the end" if is_past else "before the start"
                raise KernelCrash(f"{launch.name} wrote {side} of {label}", cause=cause, argument=label)
            moved = [address + sent.margins.get(i, 0) for i, address in enumerate(result.addresses)]
            result = result._replace(addresses=moved)
        for number, data in after.items():
            if (memory := arguments.memories[number]) is not data:
                memory[:] = data[sent.margins.get(number, 0) :][: memory.size]
        return result

    def _as_plain_data(self, launch: RawLaunch, options: dict[str, Any]) -> tuple[DeviceLaunch, list[View]]:
        """With the place of each region but the frame. Overlaps that are written lie in one memory."""
        signature, frame = self.signature(launch.name), launch.frame
        values = {label: self._value(signature, i, frame) for i, label in enumerate(signature.labels)}
        memories, phases, written, places = self._memories(launch, signature)
        pointers, regions = [], launch.regions
        for holder, at, region in launch.links:
            parameter, view = regions[region][3], places[region - 1]
            if holder:
                outer = places[holder - 1]
                pointers.append(InnerPointer(outer.memory, outer.offset + at, view))
            else:
                parameter = max(i for i, slot in enumerate(signature.slots) if slot * SLOT_BYTES <= at)
                label, start = signature.labels[parameter], signature.slots[parameter] * SLOT_BYTES
                if isinstance(signature.parameters[parameter].type, PointerType):
                    values[label] = view
                else:
                    pointers.append(InnerPointer(label, at - start, view))
            if pointers and not self.backend.follows_pointers:
                label = signature.labels[parameter]
                raise ArgumentError(f"{launch.name}: {label} holds a pointer, which a device cannot follow")
        arguments = Arguments(values, memories, phases, options)
        plain = DeviceLaunch(
            self.program, launch.name, arguments, written, pointers, launch.timeout, launch.is_measured
        )
        return plain, places

    def _memories(
        self, launch: RawLaunch, signature: Signature
    ) -> tuple[list[Bytes], list[int], list[int], list[View]]:
        """With their phases, the numbers of those to read back, and the place of each region."""
        memories, phases, written, views = list[Bytes](), list[int](), dict[int, None](), list[View]()
        if len(regions := launch.regions) == 1:
            return memories, phases, [], views
        (spans, places), judged = launch.spans(), (launch.options or {}).get(JUDGED, {})
        shared = {places[i][0] for i, (*_, at) in enumerate(regions) if i and _is_written(signature, at)}
        numbers: dict[object, int] = {}
        for region, (memory, flags, _, parameter) in enumerate(regions[1:], 1):
            (span, offset), phase = places[region], 0
            view, key = View(0, 0, _BYTE, (memory.size,)), ("alone", region)
            kind, whole = judged.get(parameter, (None, None))
            if isinstance(kind, SharedPointer):
                view, key, memory = kind, ("whole", kind.memory), whole
            elif isinstance(kind, Pixels):
                view = replace(kind, offset=0)
            elif span in shared and memory.size:
                if offset % (alignment := self.backend.alignment):
                    label = signature.labels[parameter]
                    raise ArgumentError(
                        f"{launch.name}: {label} starts {offset} bytes into an array that it overlaps, but "
                        f"this device needs a multiple of {alignment}; pass the whole array and an index"
                    )
                view, key, (memory, flags, needed) = replace(view, offset=offset), ("span", span), spans[span]
                phase = address_of(memory) % needed
            if (number := numbers.setdefault(key, len(memories))) == len(memories):
                memories.append(memory)
                phases.append(phase)
            views.append(replace(view, memory=number) if number != view.memory else view)
            written |= {number: None} if flags & WRITES else {}
        return memories, phases, list(written), views

    def _value(self, signature: Signature, index: int, frame: Bytes) -> Any:
        """Of a parameter that is given no array."""
        type_, at = signature.parameters[index].type, signature.slots[index] * SLOT_BYTES
        data = frame[at : at + type_.size].tobytes()
        if isinstance(type_, PointerType):
            address = int.from_bytes(data, "little")
            return Resident(address) if address else None
        return self.value_of(signature, index, data)

    def unload(self) -> None:
        self.backend.call("release", self.program)


def _is_written(signature: Signature, index: int) -> bool:
    return not getattr(signature.parameters[index].type, "const", False)
