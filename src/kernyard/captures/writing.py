"""Writes launch files: for `capture`, and for a check's cases, with their outputs and their tolerance."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernyard import _native
from kernyard.captures import store
from kernyard.captures.launchfile import AFTER, BEFORE, LaunchFile
from kernyard.captures.stored import StoredLaunch
from kernyard.captures.values import encode_dtype, encode_value, encode_values
from kernyard.runtime.arguments import View
from kernyard.runtime.backend import FLOAT_MODE
from kernyard.runtime.scalars import dtype_of
from kernyard.runtime.walking import RESULT, Location, mapped
from kernyard.signature.model import Scalar, Signature
from kernyard.signature.untrusted import encode_signature
from kernyard.verdicts.judge import Case, out_arrays


def record_for(
    signature: Signature, kind: str, device: str, files: Any, details: Mapping[str, Any]
) -> dict[str, Any]:
    """What all launches of a kernel have in their records. `files` and `details` are those of its code."""
    facts = {"kind": kind, "kernel": signature.name, "prototype": signature.text, "device": device}
    return {**facts, "files": files, "details": {**encode_signature(signature), **details}}


def write_launch(
    writer: _native.LaunchWriter,
    record: Mapping[str, Any],
    views: Mapping[str, View],
    phases: Sequence[int],
    arrays: Mapping[str, NDArray[Any]],
    is_finished: bool = True,
) -> int:
    """Writes the record with these views, and adds the arrays by tensor's name. Returns the file's size."""
    described = {path: _described(view, phases[view.memory]) for path, view in views.items()}
    text = json.dumps({**record, "arrays": described}, separators=(",", ":"), default=int)  # NumPy's integers
    tensors = []
    for name, array in arrays.items():
        as_in_memory = array.T if views[name.partition("/")[2]].is_fortran else array
        tensors.append((name, str(encode_dtype(array.dtype)), np.asarray(as_in_memory, order="C")))
    return writer.write(text, tuple(tensors), is_finished)


def _described(view: View, phase: int) -> dict[str, Any]:
    form = {"dtype": encode_dtype(view.dtype), "shape": view.shape}
    order = {"order": "F"} if view.is_fortran else {}
    return {**form, **order, "memory": view.memory, "address": phase + view.offset}


def record_like(directory: str, launch: StoredLaunch) -> dict[str, Any]:
    """For launches that are like one of another capture, whose code is copied. Raises OSError."""
    for file in launch.files:
        store.store_file(directory, store.read_file(launch.directory, file.sha256))
    record = LaunchFile(launch.path).record
    return {key: value for key, value in record.items() if key not in ("unchanged", "nanoseconds", "packed")}


def write_case(directory: str, record: Mapping[str, Any], case: Case, number: int) -> str:
    """As the launch of that id. Returns its file's path. Raises OSError."""
    arguments, expected = case.arguments, case.expected or {}
    views, written = arguments.views, out_arrays(case.signature, arguments)
    typed = mapped(arguments.values, _typed, Location(type=case.signature))
    outputs = _tree({path: views.get(path, value) for path, value in expected.items()})
    options = dict(arguments.options)
    slack = {path: store.store_file(directory, codes.tobytes()) for path, codes in (case.slack or {}).items()}
    record = {
        **record,
        "id": number,
        "sequence": number,
        "process": os.getpid(),
        "thread": 0,
        "incomplete": [],
        "float_mode": options.pop(FLOAT_MODE, 0),
        "details": {**record["details"], "options": options, "slack": None if case.slack is None else slack},
        "inputs": encode_values({label: typed[label] for label in case.signature.labels}),
        "result": encode_value(outputs.pop(RESULT, None), RESULT),
        "outputs": encode_values(outputs),
    }
    arrays = {BEFORE + path: arguments.array(view) for path, view in views.items() if path not in written}
    arrays |= {AFTER + path: expected[path] for path in views if path in expected}
    write_launch(
        _native.LaunchWriter(os.fsencode(directory), number), record, views, arguments.phases, arrays
    )
    folder = os.path.join(directory, store.LAUNCHES)
    return next(os.path.join(folder, x) for x in os.listdir(folder) if re.match(f"0*{number}-", x))


def _typed(place: Location, value: Any) -> Any:
    """A record holds every number with its type."""
    if isinstance(place.type, Scalar) and isinstance(value, int | float | complex):
        return value if (dtype := dtype_of(place.type)) is None else np.array(value).astype(dtype)
    return value


def _tree(values: Mapping[str, Any]) -> dict[str, Any]:
    """The dicts and lists whose paths these are."""
    tree: dict[Any, Any] = {}
    for path, value in values.items():
        *outer, last = [name or int(index) for index, name in re.findall(r"\[(\d+)\]|([^.\[]+)", path)]
        branch = tree
        for key in outer:
            branch = branch.setdefault(key, {})
        branch[last] = np.array(value) if isinstance(value, float) else value

    def listed(_: Location, value: Any) -> Any:
        is_list = isinstance(value, dict) and value and all(isinstance(key, int) for key in value)
        return [value.get(index) for index in range(max(value) + 1)] if is_list else value

    return mapped(tree, listed)  # type: ignore[no-any-return]
