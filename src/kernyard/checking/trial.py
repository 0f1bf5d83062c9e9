"""Runs one kernel on the same arguments on several targets, as `kernyard run` does."""

from __future__ import annotations

import io
import os
import re
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernyard.build.pipeline import progress
from kernyard.checking.argument_texts import copy_arguments, fill_arguments, flatten, read_arguments
from kernyard.checking.array_files import write_array
from kernyard.errors import ArgumentError, Error
from kernyard.runtime.backend import Cost
from kernyard.runtime.forked import IN_THIS_PROCESS, Calling, run_apart
from kernyard.runtime.handles import Handle
from kernyard.runtime.kernel import Kernel
from kernyard.runtime.module import Module
from kernyard.runtime.scalars import dtype_of
from kernyard.signature.model import PointerType, Scalar, Signature, StructType, Type
from kernyard.targets.registry import connect
from kernyard.verdicts.comparison import Difference, Tolerance, compare_values

RESULT = "return"  # the C result's name among the outputs, which no parameter can have

_TIMING_SECONDS, _TIMING_CALLS = 0.1, 25


@dataclass(frozen=True)
class Trial:
    """What to run. `texts` are the NAME=VALUE arguments."""

    files: Sequence[str]
    kernel: str | None
    texts: Mapping[str, str]
    load_options: Mapping[str, Any] = field(default_factory=dict)
    connect_options: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    repeat: int | None = None  # calls to time; by default as many as fit in a moment


@dataclass(frozen=True)
class Outcome:
    """What happened on one target. With an error, it has only what was known by then."""

    target: str
    signature: Signature | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)  # before the call
    outputs: Mapping[str, Any] = field(default_factory=dict)  # of the first call, flattened
    cost: Cost = field(default_factory=Cost)  # `seconds` is the median of all calls
    calls: int = 0
    error: Error | None = None


class Agreement(NamedTuple):
    """How one target's outputs compare with the first one's."""

    largest: float  # the largest absolute difference of any element
    differing: tuple[Difference, ...]


def choose_kernel(module: Module, name: str | None) -> Kernel:
    """By its name, or else the module's only one."""
    names = list(module.kernels)
    if name is None and len(names) != 1:
        shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
        raise ArgumentError(
            f"choose a kernel with --kernel: {shown}"
            if names
            else 'there is no kernel to run; static functions and C++ without extern "C" are not exported'
        )
    try:
        return module[names[0] if name is None else name]
    except KeyError as error:
        raise ArgumentError(error.args[0]) from None


def run_on(trial: Trial, spec: str) -> Outcome:
    """Errors are part of the outcome, so that one target's failure does not hide the others."""
    known: dict[str, Any] = {}
    steps = _run(trial, spec)
    try:
        for step in run_apart(steps) if spec in IN_THIS_PROCESS else steps:
            if not isinstance(step, Calling):
                known |= step
    except Error as error:
        str(error)  # a crash finds its source line while the image is at hand
        known["error"] = error
    return Outcome(spec, **known)


def _run(trial: Trial, spec: str) -> Iterator[dict[str, Any] | Calling]:
    """Yields the fields of the Outcome as they become known."""
    with progress.get()(f"connecting to {spec}"):
        target = connect(spec, **trial.connect_options)
    with target:
        kernel = choose_kernel(target.load(trial.files, **trial.load_options), trial.kernel)
        signature = kernel._signature
        arguments = fill_arguments(signature, read_arguments(signature, trial.texts), trial.seed)
        yield {"signature": signature, "arguments": arguments}

        deadline = time.monotonic() + _TIMING_SECONDS
        written = copy_arguments(arguments)
        yield Calling(kernel.name, target.timeout)
        cost = kernel.measure(*written.values())
        yield {"calls": 1}
        outputs = dict(outputs_of(signature, written, cost.result))
        if cost.seconds is not None and cost.instructions is None:  # a count needs no second look
            times = [cost.seconds]
            while len(times) < (trial.repeat or _TIMING_CALLS) and (
                trial.repeat or time.monotonic() < deadline
            ):
                written = copy_arguments(arguments)
                yield Calling(kernel.name, target.timeout)
                with redirect_stdout(io.StringIO()):
                    times.append(kernel.measure(*written.values()).seconds or 0.0)
                yield {"calls": len(times)}
            cost = replace(cost, seconds=statistics.median(times))
        yield {"outputs": outputs, "cost": replace(cost, result=None)}


def compare_outcomes(outcome: Outcome, first: Outcome, tolerance: Tolerance) -> Agreement:
    before = dict(pair for entry in first.arguments.items() for pair in flatten(*entry))
    differences: list[Difference] = []
    for name in {**first.outputs, **outcome.outputs}:
        expected, actual = first.outputs.get(name), outcome.outputs.get(name)
        if isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray):
            expected, actual = _in_one_dtype(expected, actual)
        differences += compare_values(name, expected, actual, tolerance, before.get(name))
    largest = max((difference.largest_error for difference in differences), default=0.0)
    return Agreement(largest, tuple(difference for difference in differences if difference.count))


def _in_one_dtype(a: NDArray[Any], b: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The width of `long` and `long double`, and the sign of `char`, differ between targets."""
    if a.dtype == b.dtype or a.dtype.names or b.dtype.names:
        return a, b
    if a.itemsize == b.itemsize:
        return a, b.view(a.dtype)
    narrow, wide = sorted((a.dtype, b.dtype), key=lambda dtype: dtype.itemsize)
    dtype = wide if wide.kind in "iu" else narrow
    return a.astype(dtype), b.astype(dtype)


def outputs_of(signature: Signature, arguments: Mapping[str, Any], result: Any) -> Iterator[tuple[str, Any]]:
    """The result and what the kernel may have written, as arrays and strings. Addresses are left out."""
    yield from _written(RESULT, signature.result, result, is_writable=True)
    for label, parameter in zip(signature.labels, signature.parameters, strict=True):
        yield from _written(label, parameter.type, arguments[label], is_writable=False)


def _written(name: str, type_: Type, value: Any, is_writable: bool) -> Iterator[tuple[str, Any]]:
    """Scalars keep their C type, which decides how closely they must agree."""
    if isinstance(type_, PointerType):
        is_writable = not type_.const or (is_writable and isinstance(value, str))
        type_ = type_.to
    if isinstance(value, Mapping) and isinstance(type_, StructType):
        for member in type_.fields:
            yield from _written(f"{name}.{member.name}", member.type, value.get(member.name), is_writable)
    elif isinstance(value, list):
        for i, item in enumerate(value):
            yield from _written(f"{name}.{i}", getattr(type_, "of", type_), item, is_writable)
    elif is_writable and isinstance(value, np.ndarray | str):
        yield name, value
    elif is_writable and isinstance(type_, Scalar) and value is not None and not isinstance(value, Handle):
        dtype = dtype_of(type_)
        yield name, str(value) if dtype is None else np.array(value, dtype)


def save_outputs(outcomes: Sequence[Outcome], directory: str) -> list[str]:
    """Writes NAME.npy for the first target, and TARGET/NAME.npy for the others. Returns the paths."""
    paths, folders = [], [""]
    for outcome in outcomes[1:]:
        folder = re.sub(r"[^\w-]+", "_", outcome.target)[:80]
        folders.append(f"{folder}-{len(folders) + 1}" if folder in folders else folder)
    for outcome, folder in zip(outcomes, folders, strict=True):
        for name, value in outcome.outputs.items():
            paths.append(os.path.join(directory, folder, f"{name}.npy"))
            write_array(paths[-1], np.asarray(value))
    return paths
