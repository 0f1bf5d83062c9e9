"""Replays launches of the kind `opencl`, which native/intercept/opencl/capture.c writes."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from kernyard.build.request import make_request
from kernyard.captures.launchfile import BEFORE, StoredArray
from kernyard.captures.reader import Launch
from kernyard.captures.replay import ReplaySettings, UnrelatedLaunchError, fitting, judge
from kernyard.captures.store import expect, reading
from kernyard.errors import ArgumentError, BuildError, KernelError, LoadError
from kernyard.runtime.backend import Cost
from kernyard.runtime.handles import bytes_of
from kernyard.runtime.scalars import dtype_of
from kernyard.runtime.target import Target
from kernyard.signature.model import ArrayType, PointerType, Scalar
from kernyard.targets.opencl.backend import OpenclBackend, work_sizes
from kernyard.targets.opencl.images import read_unit
from kernyard.targets.opencl.model import (
    Argument,
    Block,
    Dispatch,
    KernelInfo,
    Local,
    ParameterInfo,
    Picture,
    Program,
    Sampler,
    Unit,
    UnitKind,
    View,
)
from kernyard.targets.opencl.signatures import from_driver, number_type, padded, with_typedefs_resolved
from kernyard.targets.registry import connect
from kernyard.verdicts.verdict import Verdict, verdict_of_error

_Built: TypeAlias = tuple[int, dict[str, KernelInfo]]  # as from Driver.build


def open_replayer(settings: ReplaySettings) -> OpenclReplayer:
    return OpenclReplayer(settings)


class OpenclReplayer:
    def __init__(self, settings: ReplaySettings) -> None:
        self._settings = settings
        self._opened = ExitStack()
        self._targets: dict[str, Target] = {}
        self._built: dict[tuple[Target, int, Program], _Built | Verdict] = {}
        self._programs: dict[object, Program] = {}
        self._unit = None
        if replacement := settings.replacement:
            self._request = make_request(replacement.files, **replacement.options)
            self._unit = read_unit(self._request)

    def _connect(self, spec: str) -> Target:
        if spec.partition(":")[0] != "opencl":
            raise UnrelatedLaunchError(f"an OpenCL launch is replayed on an OpenCL device, not on {spec}")
        if spec not in self._targets:
            options = {"isolate": True, **self._settings.connect_options}
            self._targets[spec] = self._opened.enter_context(connect(spec, **options))
        return self._targets[spec]

    def _target_for(self, launch: Launch) -> Target:
        """By default a device like the one that ran it, or else the first."""
        if (chosen := self._settings.target) is not None:
            return chosen if isinstance(chosen, Target) else self._connect(chosen)
        with self._connect("opencl:0")._session as backend:
            assert isinstance(backend, OpenclBackend)
            names = backend.call("list_names")
        return self._connect(f"opencl:{names.index(launch.device) if launch.device in names else 0}")

    def replay(self, launch: Launch) -> Verdict:
        with reading(launch._file.path):
            program, dispatch = self._program_of(launch), _dispatch_of(launch)
        target = self._target_for(launch)
        with target._session as backend:
            if not isinstance(backend, OpenclBackend):
                raise UnrelatedLaunchError(
                    f"an OpenCL launch is replayed on an OpenCL device, not on {target.spec}"
                )
            if (key := (target, target.generation, program)) not in self._built:
                self._built[key] = self._build(backend, program, launch._details["home"])
            if isinstance(built := self._built[key], Verdict):
                return built
            number, kernels = built
            with fitting(launch, self._settings.replacement, kernels):
                name = self._pick(launch, kernels)
                if self._unit:
                    _require_fit(launch, dispatch, name, kernels[name])
            try:
                outcome = backend.call("run", number, replace(dispatch, kernel=name), timeout=target.timeout)
            except KernelError as error:
                return verdict_of_error(error)
        arrays = launch._file.arrays
        after = {name: a.view(outcome.written[a.memory][a.address :]) for name, a in arrays.items()}
        typed = _with_types(launch, after, kernels[name])
        return judge(typed, after, Cost(seconds=outcome.seconds), self._settings.tolerance)

    def _build(self, backend: OpenclBackend, program: Program, home: int) -> _Built | Verdict:
        try:
            number, kernels = backend.call("build", program)
        except (BuildError, LoadError) as error:
            return verdict_of_error(error)
        if self._unit and self._unit.kind == "source":
            kernels = with_typedefs_resolved(program.units[home], backend.device, kernels)
        return number, kernels

    def _program_of(self, launch: Launch) -> Program:
        details = launch._details
        key = launch._files, repr([details.get(name) for name in ("units", "home", "link_options")])
        if key not in self._programs:
            self._programs[key] = self._read_program(launch)
        return self._programs[key]

    def _read_program(self, launch: Launch) -> Program:
        details, units = launch._details, []
        for file, unit in zip(launch._files, details["units"], strict=True):
            if file.role not in get_args(UnitKind):
                raise ValueError(f"there is no kind of program {file.role[:40]}")
            constants = tuple(
                (expect(id_, int, "an id"), expect(value, int, "a constant").to_bytes(min(size, 8), "little"))
                for id_, size, value in unit["constants"]
            )
            kind: Any = file.role
            units.append(
                Unit(kind, launch._read_file(file), expect(unit["options"], str, "options"), constants)
            )
        linking = expect(details["link_options"], str, "link_options") if "link_options" in details else None
        home = expect(details["home"], int, "home")
        old = units[home]
        if self._unit is None:
            return Program(tuple(units), linking)
        constants = old.constants if self._unit.kind == "il" else ()
        units[home] = replace(self._unit, options=f"{old.options} {self._unit.options}", constants=constants)
        return Program((units[home],)) if self._unit.kind == "binary" else Program(tuple(units), linking)

    def _pick(self, launch: Launch, kernels: Mapping[str, KernelInfo]) -> str:
        replacement = self._settings.replacement
        chosen = replacement.name if replacement else None
        if (chosen or launch.kernel) in kernels:
            return chosen or launch.kernel
        if replacement and not chosen and len(kernels) == 1:
            return next(iter(kernels))
        label = self._request.label if replacement else "the captured program"
        raise ArgumentError(
            f"{label} has no kernel {chosen or launch.kernel}; "
            f"pick one with --with FILE:NAME, from: {', '.join(kernels) or 'none'}"
        )

    def close(self) -> None:
        for (target, generation, _), built in self._built.items():
            is_loaded = not isinstance(built, Verdict) and generation == target.generation
            if is_loaded and target is self._settings.target and not target._session.is_closed:
                with target._session as backend:
                    assert isinstance(backend, OpenclBackend) and not isinstance(built, Verdict)
                    backend.call("release", built[0])
        self._opened.close()


def _read_blocks(launch: Launch) -> list[NDArray[np.uint8]]:
    """Each memory of the launch, whole. Its arrays cover it."""
    groups: dict[int, list[StoredArray]] = {}
    for array in launch._file.arrays.values():
        groups.setdefault(array.memory, []).append(array)
    blocks = []
    for arrays in (groups[number] for number in range(len(groups))):
        size = max(array.address + array.nbytes for array in arrays)
        if size > sum(array.nbytes for array in arrays):
            raise ValueError(f"the memory of {arrays[0].name[:80]} has gaps")
        if len(arrays) == 1:
            blocks.append(bytes_of(launch._file.read_array(arrays[0].name, BEFORE)))
            continue
        blocks.append(block := np.zeros(size, np.uint8))
        for array in arrays:
            block[array.address :][: array.nbytes] = bytes_of(launch._file.read_array(array.name, BEFORE))
    return blocks


def _dispatch_of(launch: Launch) -> Dispatch:
    arguments: list[Argument] = []
    in_svm = set()
    inputs = launch._file.record["inputs"]
    for (name, value), parameter in zip(
        launch._input_outline.items(), launch._details["parameters"], strict=True
    ):
        match parameter["kind"], value:
            case "value", _:
                arguments.append(bytes.fromhex(inputs[name]["hex"]))
            case "null", None:
                arguments.append(None)
            case "local", int():
                arguments.append(Local(expect(value, int, name)))
            case "sampler", {
                "normalized": bool(normalized),
                "addressing": int(addressing),
                "filter": int(filter_),
            }:
                arguments.append(Sampler(normalized, addressing, filter_))
            case "buffer" | "svm" as kind, StoredArray():
                arguments.append(View(value.memory, value.address, value.nbytes))
                in_svm |= {value.memory} if kind == "svm" else set()
            case "image", StoredArray(shape=(depth, height, width, _)):
                type_, order, channel = (expect(x, int, "an image's format") for x in parameter["image"])
                arguments.append(Picture(value.memory, type_, order, channel, (width, height, depth)))
            case _:
                raise ValueError(f"{name[:80]} is not of its kind")
    # All are read back, to see whether a kernel changes what it should only read.
    blocks = tuple(Block(data, True, number in in_svm) for number, data in enumerate(_read_blocks(launch)))
    return Dispatch(launch.kernel, tuple(arguments), blocks, *work_sizes(launch.kernel, launch._details))


def _require_fit(launch: Launch, dispatch: Dispatch, name: str, kernel: KernelInfo) -> None:
    problem = None
    if kernel.parameter_count != len(dispatch.arguments):
        problem = f"it has {kernel.parameter_count} parameters, not {len(dispatch.arguments)}"
    for argument, old, new in zip(
        dispatch.arguments, launch._details["parameters"], kernel.parameters or (), strict=False
    ):
        if not problem and not _takes(new, argument, str(old.get("item"))):
            problem = f"its parameter {new.name} differs"
    if problem:
        raise ArgumentError(
            f"the replacement does not fit {launch.kernel}: {problem}\n"
            f"  original:    {launch.prototype}\n  replacement: {from_driver(name, kernel).text}"
        )


def _item_of(parameter: ParameterInfo) -> Scalar | None:
    type_ = number_type(parameter.type_name.rstrip("* "))
    item = type_.of if isinstance(type_, ArrayType) else type_
    return item if isinstance(item, Scalar) else None


def _takes(parameter: ParameterInfo, argument: Argument, old_item: str) -> bool:
    """A pointer may go from scalars to vectors of them. The driver checks the size of a struct."""
    is_pointer, is_local = parameter.type_name.endswith("*"), parameter.space == "local"
    items = _item_of(parameter), number_type(old_item)
    if not is_local and None not in items and items[0] != items[1]:
        return False
    match argument:
        case Picture():
            return parameter.type_name.startswith("image")
        case Sampler():
            return parameter.type_name == "sampler_t"
        case Local(size):  # without parameters to go by, the layer takes a null pointer for this
            return is_local or (is_pointer and size == 8)
        case bytes() if not is_pointer:
            type_ = number_type(parameter.type_name)
            size = (padded(type_) if isinstance(type_, ArrayType) else type_).size if type_ else len(argument)
            return (
                parameter.space == "private" and parameter.type_name != "sampler_t" and size == len(argument)
            )
        case bytes():
            return argument == bytes(8) and items[1] is None and not is_local
    return is_pointer and not is_local


def _with_types(launch: Launch, after: dict[str, Any], kernel: KernelInfo) -> Launch:
    """Bytes whose type the program's binary did not tell are compared as the replacement declares them."""
    typed = copy.copy(launch)
    typed.inputs, typed.outputs = dict(launch.inputs), dict(launch.outputs)
    parameters = from_driver(launch.kernel, kernel).parameters
    for name, old, new in zip(launch.inputs, launch._details["parameters"], parameters, strict=False):
        dtype = dtype_of(new.type.to) if isinstance(new.type, PointerType) else None
        if (
            name in after
            and "item" not in old
            and dtype is not None
            and after[name].nbytes % dtype.itemsize == 0
        ):
            for values in (typed.inputs, typed.outputs, after):
                if name in values:
                    values[name] = values[name].view(dtype)
    return typed
