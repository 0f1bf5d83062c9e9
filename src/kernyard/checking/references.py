"""What candidates are held to. A C file, a Python function and a capture each come to a list of cases."""

from __future__ import annotations

import importlib.util
import inspect
import math
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernyard.captures.matcher import Launches, make_matcher
from kernyard.captures.reader import Capture, Launch, read_capture
from kernyard.checking.inputs import Drawn, digest, require_room
from kernyard.errors import ArgumentError
from kernyard.runtime.binder import keywords_of
from kernyard.runtime.walking import RESULT
from kernyard.signature.model import PointerType, Scalar, Signature, Void
from kernyard.verdicts.comparison import Tolerance, compare_arrays, is_float, same_elements
from kernyard.verdicts.judge import Case, out_arrays, sides_of
from kernyard.verdicts.poison import poison

# Of a capture that has more launches or bytes than this, only some are used, but at least the last number.
MAX_LAUNCHES, MAX_CAPTURED_BYTES, _LEAST_LAUNCHES = 2000, 512 << 20, 64
_TOO_FEW_FOR_A_SCALE = 16


@dataclass(frozen=True)
class Reference:
    """One of `files`, `function` and `launches` is set."""

    name: str
    paths: tuple[str, ...] = ()  # what candidates must not read
    files: Any = None
    function: Callable[..., Any] | None = None
    launches: Sequence[Launch] = field(default=(), repr=False)
    notices: tuple[str, ...] = ()
    left_out: int = 0  # chosen launches that no candidate is judged on


def find_reference(against: Any, kernel: str | None, launches: Launches = None) -> Reference:
    listed = list(against) if isinstance(against, list | tuple) else [against]
    if isinstance(against, str | os.PathLike) and os.path.isdir(against):
        return _captured(read_capture(against), kernel, launches, os.fspath(against))
    if isinstance(against, Capture):
        return _captured(against, kernel, launches, against.path)
    if listed and all(isinstance(item, Launch) for item in listed):
        return _captured(listed, kernel, launches, listed[0].directory)
    if launches is not None:
        raise ArgumentError("launches are chosen from a capture, but the reference is none")
    if isinstance(against, str | os.PathLike):
        text = os.fspath(against)
        if match := re.fullmatch(r"(.+\.py)(?::(\w+))?", text, re.DOTALL):
            function = _import_function(match[1], match[2] or kernel)
            return Reference(text, (os.path.realpath(match[1]),), function=function)
    if callable(against):
        return Reference(getattr(against, "__name__", "the function"), function=against)
    if not listed or not all(isinstance(item, str | bytes | os.PathLike) for item in listed):
        raise ArgumentError(f"against must be a C file, a Python function or a capture; not {against!r:.80}")
    names = [os.fspath(item) for item in listed if not isinstance(item, bytes)]
    paths = [name if os.path.exists(name) else name.rpartition(":")[0] or name for name in names]
    return Reference(" + ".join(names) or "the reference", tuple(map(os.path.realpath, paths)), files=listed)


# Python functions


def _import_function(path: str, name: str | None) -> Callable[..., Any]:
    if not os.path.isfile(path):
        raise ArgumentError(f"{path}: no such file")
    spec = importlib.util.spec_from_file_location("kernyard_reference", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := os.path.dirname(os.path.abspath(path)))  # as for a script
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise ArgumentError(f"{path} cannot be imported: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    own = [n for n, f in vars(module).items() if inspect.isfunction(f) and f.__module__ == spec.name]
    own = [each for each in own if not each.startswith("_")]
    function = getattr(module, name or (own[0] if len(own) == 1 else ""), None)
    if not callable(function):
        problem = f"has no function {name}" if name else f"needs a name, as in {path}:NAME"
        raise ArgumentError(f"{path} {problem}; it has {', '.join(own) or 'none'}")
    return function  # type: ignore[no-any-return]


def run_function(reference: Reference, case: Case) -> tuple[dict[str, Any], float]:
    """Its outputs, and the seconds that it took."""
    assert reference.function is not None
    signature, arguments = case.signature, case.arguments.copy().resolved()
    positional, keywords = _passed(reference, signature, arguments)
    start = time.monotonic()
    try:
        returned = reference.function(*positional, **keywords)
    except (Exception, SystemExit) as error:  # an exit with 0 would say that every candidate is correct
        raise ArgumentError(
            f"{reference.name} raised {type(error).__name__} on {case.label}: {error}"
        ) from error
    seconds = time.monotonic() - start
    values = _named(reference, signature, returned)
    result = values.pop(RESULT, None)
    if isinstance(signature.result, Scalar):
        result = _numbers(reference, "its result", result, ()).item()
    for label, value in values.items():
        target = arguments[label]
        if isinstance(target, np.ndarray):
            target[...] = _numbers(reference, label, value, target.shape)
        else:
            arguments[label] = value
    return sides_of(signature, arguments, result).outputs, seconds


def _numbers(reference: Reference, what: str, value: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    """A mistake in what the reference returns must not be held against the candidates."""
    try:
        array = np.asarray(value)
    except ValueError:  # ragged
        array = np.asarray(None)
    if array.dtype.kind in "OSU":
        raise ArgumentError(f"{reference.name} returned {what} as {value!r:.60}, not as numbers")
    if array.shape != shape and (array.size != math.prod(shape) or min(array.ndim, len(shape)) > 1):
        raise ArgumentError(f"{reference.name} returned {what} with shape {array.shape}, not {shape}")
    return array.reshape(shape)


def require_answers(reference: Reference, signature: Signature, cases: Sequence[Case]) -> None:
    """A function that forgets to return would have every idle kernel pass, and every right one fail."""
    for label, parameter in zip(signature.labels, signature.parameters, strict=True):
        pairs = [(case.before.outputs.get(label), (case.expected or {}).get(label)) for case in cases]
        is_left = [
            same_elements(a, b).all()
            for a, b in pairs
            if a is not None and isinstance(b, np.ndarray) and b.size
        ]
        if parameter.out and is_left and all(is_left):
            raise ArgumentError(f"{reference.name} neither returned nor wrote {label}\n  {signature.text}")


def _passed(
    reference: Reference, signature: Signature, arguments: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """By name, if it names only parameters of the kernel; else in order, all or the input arrays."""
    assert reference.function is not None
    pairs = zip(keywords_of(signature), arguments.items(), strict=True)
    by_name = {keyword or label: value for keyword, (label, value) in pairs}
    pairs_of_inputs = zip(signature.parameters, arguments.values(), strict=True)
    arrays = [value for p, value in pairs_of_inputs if isinstance(p.type, PointerType) and not p.out]
    try:
        parameters = list(inspect.signature(reference.function).parameters.values())
    except (TypeError, ValueError):
        return arrays, {}
    kinds = {p.kind for p in parameters}
    required = [
        p for p in parameters if p.default is p.empty and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]
    if all(p.name in by_name and p.kind is not p.POSITIONAL_ONLY for p in required):
        takes_all = inspect.Parameter.VAR_KEYWORD in kinds
        keywords = {n: v for n, v in by_name.items() if takes_all or any(p.name == n for p in parameters)}
        if keywords or not parameters:
            return [], keywords
    if len(required) == len(arguments) or (not required and inspect.Parameter.VAR_POSITIONAL in kinds):
        return list(arguments.values()), {}
    if len(required) == len(arrays):
        return arrays, {}
    names = ", ".join(p.name for p in required)
    raise ArgumentError(
        f"{reference.name} takes ({names}); name its parameters as the kernel's\n  {signature.text}"
    )


def _named(reference: Reference, signature: Signature, returned: Any) -> dict[str, Any]:
    """As a call returns them: the C result, and then the arrays."""
    pairs = list(zip(signature.labels, signature.parameters, strict=True))
    first = [] if isinstance(signature.result, Void) else [RESULT]
    written = [label for label, p in pairs if isinstance(p.type, PointerType) and not p.type.const]
    if isinstance(returned, Mapping) and set(first) <= set(returned) <= {*first, *written}:
        return dict(returned)
    values = [] if returned is None else list(returned) if isinstance(returned, tuple) else [returned]
    for names in (first, first + [label for label, p in pairs if p.out], first + written):
        if len(names) == len(values):
            return dict(zip(names, values, strict=True))
    raise ArgumentError(
        f"{reference.name} returned {len(values)} values, but the kernel's outputs are "
        f"{', '.join(first + written) or 'none'}; return those, or a dict of some by name\n  {signature.text}"
    )


def drawn_cases(
    drawn: Sequence[Drawn], expected: Sequence[Mapping[str, Any]], tolerance: Tolerance
) -> list[Case]:
    """A sum that happens to cancel is only as exact as those of like inputs are large."""
    cases = []
    for each, values in zip(drawn, expected, strict=True):
        peers = [
            e
            for d, e in zip(drawn, expected, strict=True)
            if (d.size, d.is_wide) == (each.size, each.is_wide)
        ]
        atol = {}
        for name, value in values.items():
            is_small = isinstance(value, np.ndarray) and is_float(value) and value.size < _TOO_FEW_FOR_A_SCALE
            if is_small and tolerance.atol is None:
                like = [peer[name] for peer in peers if name in peer]
                nothing = np.zeros_like(value)
                atol[name] = max(compare_arrays(name, peer, nothing, tolerance).atol for peer in like)
        cases.append(replace(each.case, expected=values, atol={name: x for name, x in atol.items() if x}))
    return cases


# Captures


def _captured(launches: Sequence[Launch], pattern: str | None, ids: Launches, path: str) -> Reference:
    kernels: dict[str, dict[int, int]] = {}  # the bytes of each launch that has outputs to expect
    counts, matcher = Counter[str](), make_matcher(pattern, ids)
    for number, launch in enumerate(launches):
        usable = kernels.setdefault(launch.kernel, {})
        if matcher.chooses(launch.id):
            counts[launch.kernel] += 1
            usable |= {} if launch.error or launch.incomplete else {number: launch.nbytes}
    names = list(filter(matcher.matches, kernels))
    names = names or (list(kernels) if len(kernels) == 1 else [])  # the name is then the candidates'
    if len(names) != 1:
        listed = ", ".join(list(kernels)[:20])
        raise ArgumentError(
            f"choose one of the capture's kernels with --kernel: {listed}"
            if kernels
            else f"{path} has no launches"
        )
    sizes = kernels[name := names[0]]
    if not (numbers := list(sizes)):
        raise ArgumentError(f"{path} has no chosen launch of {name} that is complete and returned")
    first = launches[numbers[0]]
    if "units" in first.details:  # a candidate is built once, into one program
        numbers = [number for number in numbers if launches[number].code_key == first.code_key]
    why = ["failed, are incomplete or are of another program"] * (len(numbers) < counts[name])
    fitting = len(numbers) * MAX_CAPTURED_BYTES // max(sum(map(sizes.__getitem__, numbers)), 1)
    if len(numbers) > (most := min(MAX_LAUNCHES, max(fitting, _LEAST_LAUNCHES))):
        why.append("are too many or too large to be held at once")
        numbers = [numbers[i * (len(numbers) - 1) // (most - 1)] for i in range(most)]
    notices = [f"the capture was cut short: {reason}" for reason in getattr(launches, "cut_short", ())]
    if left := counts[name] - len(numbers):
        notices.append(
            f"{left:,} of the {counts[name]:,} launches of {name} are left out, as they {', or '.join(why)}; "
            "choose others with --launches (launches=)"
        )
    chosen = [launches[number] for number in numbers]
    return Reference(path, (os.path.realpath(path),), launches=chosen, notices=tuple(notices), left_out=left)


def captured_cases(launches: Sequence[Launch]) -> list[tuple[Case, dict[str, int]]]:
    """Each distinct launch, with how many elements of its KY_OUT arrays it may have left."""
    cases: dict[str, tuple[Case, dict[str, int]]] = {}
    total = 0
    for launch in launches:
        require_room(total + launch.nbytes)
        case = replace(launch.case(), label=f"launch {launch.id}")
        if (key := digest([case.arguments.resolved(), case.arguments.options])) not in cases:
            poison(case.signature, case.arguments, len(cases))
            cases[key], total = (case, launch.unchanged()), total + launch.nbytes
    return list(cases.values())


def with_other_poison(case: Case) -> Iterator[Case]:
    """The same launch again, if an integer that it expects is the poison that it starts as."""
    for label in out_arrays(case.signature, case.arguments):
        array, expected = case.before.outputs[label], (case.expected or {}).get(label)
        if expected is not None and not is_float(array) and same_elements(array, expected).any():
            poison(case.signature, arguments := case.arguments.copy(), 1)
            yield replace(case, arguments=arguments)
            return
