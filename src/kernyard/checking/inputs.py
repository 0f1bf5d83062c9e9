"""Makes the inputs of a check from a seed: several for each size, and each with other data."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kernyard.checking.argument_texts import Generated, fill_arguments, read_arguments
from kernyard.checking.cases import Input, digest, is_float, poison_like
from kernyard.errors import ArgumentError
from kernyard.runtime.arrays import as_array
from kernyard.runtime.binder import keywords_of
from kernyard.runtime.scalars import dtype_of
from kernyard.signature.model import PointerType, Scalar, Signature

INPUTS_PER_SIZE = 6
MAX_SIZES = 1000
MAX_INPUT_BYTES = 4 << 30  # of all inputs together

_FEWER_ABOVE_BYTES = 64 << 20  # of one input
_WIDE = 8  # every second input has floats this many times as large
_NUMPY_ALIGNMENT = 16  # all that NumPy and malloc promise, and all that the first input has


class Drawn(NamedTuple):
    size: str  # such as "n=17"
    number: int
    input: Input

    @property
    def label(self) -> str:
        return f"{self.size}{', ' if self.size else ''}input {self.number + 1}"

    @property
    def is_wide(self) -> bool:
        return self.number % 2 == 1


def value_lists(lists: object, what: str) -> dict[str, list[Any]]:
    """Checks a dict such as `sweep` or `vary`."""
    if not isinstance(lists, Mapping):
        raise ArgumentError(f"{what} must be a dict of lists, such as {{'n': [1, 17]}}")
    checked = {}
    for name, values in lists.items():
        is_list = isinstance(values, Iterable) and not isinstance(values, str | bytes)
        checked[name] = list(itertools.islice(values, 1 << 20)) if is_list else []
        if not checked[name] or not isinstance(name, str):
            raise ArgumentError(f"{what}: {name} needs a list of one or more values")
    return checked


def draw_inputs(
    signature: Signature, arguments: Mapping[str, Any], sweep: Mapping[str, Iterable[Any]], seed: int
) -> list[Drawn]:
    """A key of `sweep` such as "m,n" gives its value to each of those."""
    lists = value_lists(sweep, "sweep")
    if (count := math.prod(map(len, lists.values()))) > MAX_SIZES:
        raise ArgumentError(f"the sweep has {count} combinations, over the limit of {MAX_SIZES}")
    swept = [name.strip() for names in lists for name in names.split(",")]
    if twice := [name for name in swept if name in arguments or swept.count(name) > 1]:
        raise ArgumentError(f"{twice[0]} is swept, so it cannot be given again")
    fixed = _read(signature, arguments)
    drawn: list[Drawn] = []
    total = 0
    for place, values in enumerate(itertools.product(*lists.values())):
        point = dict(zip(lists, values, strict=True))
        size = " ".join(f"{names}={value}" for names, value in point.items())[:200]
        each = {name.strip(): value for names, value in point.items() for name in names.split(",")}
        given = _merged(fixed, _read(signature, each))
        seen = set()
        for number in range(INPUTS_PER_SIZE):
            filled = _fill(signature, given, np.random.default_rng([seed, place, number]), number)
            if (key := digest(filled)) in seen:
                continue
            seen.add(key)
            made = Input(_poisoned(signature, filled, number), 0 if number else _NUMPY_ALIGNMENT)
            drawn.append(Drawn(size, number, made))
            if (total := total + made.nbytes) > MAX_INPUT_BYTES:
                raise ArgumentError(
                    f"the inputs take over {MAX_INPUT_BYTES >> 30} GiB; use fewer or smaller sizes"
                )
            if number == 2 and made.nbytes > _FEWER_ABOVE_BYTES:
                break
    return drawn


def _read(signature: Signature, given: Mapping[str, Any]) -> dict[str, Any]:
    """Text means what it does on the command line."""
    texts = {name: value for name, value in given.items() if isinstance(value, str)}
    values = read_arguments(signature, texts)
    labels = dict(zip(keywords_of(signature), signature.labels, strict=True))
    for name, value in given.items():
        if name not in texts:
            first, *members = name.split(".")
            value = value if (array := as_array(value, name)) is None else array
            for member in reversed(members):
                value = {member: value}
            values = _merged(values, {labels.get(first, first): value})
    return values


def _merged(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, Any]:
    shared = [name for name in a if isinstance(a[name], Mapping) and isinstance(b.get(name), Mapping)]
    return {**a, **b, **{name: _merged(a[name], b[name]) for name in shared}}


def _fill(
    signature: Signature, given: Mapping[str, Any], generator: np.random.Generator, number: int
) -> dict[str, Any]:
    parameters = dict(zip(signature.labels, signature.parameters, strict=True))
    factors = {
        label: float(np.array(generator.uniform(0.5, 2) * generator.choice([-1, 1]), dtype_of(p.type)).real)
        for label, p in parameters.items()
        if isinstance(p.type, Scalar) and not p.type.is_integer
    }
    filled = fill_arguments(signature, {**factors, **given}, int(generator.integers(1 << 62)))
    for label, value in filled.items():
        if not isinstance(value, np.ndarray):
            continue
        source = given.get(label, Generated("random"))
        if number % 2 and is_float(value) and isinstance(source, Generated) and source.kind == "random":
            value *= value.dtype.type(_WIDE)
        if len(parameters[label].extents) > 1:  # or each timed call would reorder it
            filled[label] = np.ascontiguousarray(value)
    return filled


def _poisoned(signature: Signature, arguments: dict[str, Any], number: int) -> dict[str, Any]:
    for label, parameter in zip(signature.labels, signature.parameters, strict=True):
        if (
            parameter.out
            and isinstance(parameter.type, PointerType)
            and isinstance(arguments[label], np.ndarray)
        ):
            arguments[label] = poison_like(arguments[label], number)
    return arguments
