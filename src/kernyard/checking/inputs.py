"""Makes the inputs of a check from a seed: many for each size, of every family."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernyard.checking import families
from kernyard.checking.argument_texts import (
    Generated,
    fill_arguments,
    generated_bytes,
    limits_of,
    make_array,
    merged,
    random_numbers,
    read_arguments,
)
from kernyard.checking.families import CORE, LEAST, PLAIN, POSITIVE, VARIANTS
from kernyard.checking.functions import InputsFunction
from kernyard.checking.ranges import bounds_of, evaluate
from kernyard.errors import ArgumentError
from kernyard.runtime.arguments import Arguments, Pixels
from kernyard.runtime.handles import bytes_of
from kernyard.runtime.scalars import dtype_of
from kernyard.runtime.walking import is_within, leaves
from kernyard.signature.formulas import names_in
from kernyard.signature.model import PointerType, Scalar, Signature
from kernyard.verdicts.comparison import is_float, members
from kernyard.verdicts.judge import GIVEN, Case, out_arrays
from kernyard.verdicts.poison import extent_bytes, poison
from kernyard.verdicts.work_sizes import sizes_for

MAX_SIZES = 1000
MAX_INPUT_BYTES = 4 << 30  # of all inputs together
USUAL_INPUTS, MOST_PER_SIZE, FEWEST_PER_SIZE = 144, 64, 3
# What lies around the arrays, in turn: the target's own guards, and then bytes that read as NaN or -1,
# as very high, as very low floats, and as very low integers.
SURROUNDINGS = (None, 0xFF, 0x7B, 0xFB, 0x8F)

_CHEAP_BYTES = 4 << 20  # of the inputs of one size, past which it gets only the CORE
_LARGE_BYTES = 16 << 20  # of one input, past which its size gets only the LEAST
_NUMPY_ALIGNMENT = 16  # all that NumPy and malloc promise, and all that the first input has


class InputSize(NamedTuple):
    label: str  # such as "n=17"
    given: Mapping[str, Any]
    nbytes: int = 0  # of one input
    inputs: int = 0  # how many it gets
    place: int = 0  # among the sizes
    is_thin: bool = False  # whether it has too few inputs for all families, and so takes turns with others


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


def swept_names(key: str) -> list[str]:
    """A key of a sweep such as "m,n" gives its value to each of those."""
    return [name.strip() for name in key.split(",")]


def points_of(sweep: Mapping[str, Iterable[Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each combination: its label, and its values by name."""
    for values in itertools.product(*sweep.values()):
        point = dict(zip(sweep, values, strict=True))
        label = " ".join(f"{key}={value}" for key, value in point.items())[:200]
        yield label, {name: value for key, value in point.items() for name in swept_names(key)}


def swept_sizes(
    signature: Signature, arguments: Mapping[str, Any], sweep: Mapping[str, Any]
) -> Iterator[InputSize]:
    if (count := math.prod(map(len, sweep.values()))) > MAX_SIZES:
        raise ArgumentError(f"the sweep has {count} combinations, over the limit of {MAX_SIZES}")
    swept = [name for key in sweep for name in swept_names(key)]
    if twice := [name for name in swept if name in arguments or swept.count(name) > 1]:
        raise ArgumentError(f"{twice[0]} is swept, so it cannot be given again")
    fixed = read_arguments(signature, arguments)
    for label, values in points_of(sweep):
        yield InputSize(label, merged(fixed, read_arguments(signature, values)))


def allotted(sizes: Iterable[InputSize], is_optional: bool = False) -> list[InputSize]:
    """The smallest first, each with its number of inputs. Small ones get many, since they are cheap."""
    ordered = sorted(sizes, key=lambda size: size.nbytes)
    total = sum(size.nbytes for size in ordered)
    require_room(0 if is_optional else FEWEST_PER_SIZE * total)
    share, fitting = USUAL_INPUTS // max(len(ordered), 1), MAX_INPUT_BYTES // max(total, 1)
    for place, size in enumerate(ordered):
        cheap = LEAST if size.nbytes > _LARGE_BYTES else max(_CHEAP_BYTES // max(size.nbytes, 1), CORE)
        wanted = max(share, CORE if size is ordered[-1] else FEWEST_PER_SIZE + 1)
        count = min(cheap, wanted, MOST_PER_SIZE, fitting)
        ordered[place] = size._replace(inputs=count, place=place, is_thin=count < LEAST and len(ordered) > 1)
    return ordered


def require_room(size: int) -> None:
    if size > MAX_INPUT_BYTES:
        raise ArgumentError(f"the inputs take over {MAX_INPUT_BYTES >> 30} GiB; use fewer or smaller ones")


@dataclass(frozen=True)
class InputMaker:
    """All that decides a check's inputs, but for its sizes."""

    signature: Signature
    seed: int
    ranges: Mapping[str, tuple[Any, Any]]
    function: InputsFunction | None
    formulas: Mapping[str, str]  # launch options, as expressions over the parameters
    macros: frozenset[str] = frozenset()  # the names in those whose values each candidate has for itself
    used_ranges: set[str] = field(default_factory=set)

    def weighed(self, size: InputSize) -> InputSize:
        """With its `nbytes`, found without drawing anything."""
        given = _Draw(self, size, 0).given()
        arrays = [value for value in leaves(given).values() if isinstance(value, np.ndarray)]
        return size._replace(nbytes=generated_bytes(self.signature, given) + sum(x.nbytes for x in arrays))

    def draw(self, size: InputSize, number: int, launch: Case | None = None) -> Case:
        """Of which nothing is expected yet. With a captured `launch`, all stays as in that but its floats."""
        draw = _Draw(self, size, number)
        arguments = draw.fresh(draw.given()) if launch is None else draw.varied(launch.arguments)
        poison(self.signature, arguments, number)
        if not draw.words:
            family, kind = GIVEN, ""
        else:
            family = draw.variant.family
            kind = f" ({family}{': ' * bool(draw.words[-1])}{draw.words[-1]})"
        label = f"{size.label}{', ' if size.label else ''}input {number + 1}{kind}"
        case = Case(self.signature, arguments, None, label, size=size.label, family=family)
        return case.surrounded(SURROUNDINGS[number % len(SURROUNDINGS)])

    def require_ranges_used(self) -> None:
        for name in self.ranges.keys() - self.used_ranges:
            raise ArgumentError(
                f"{name} has a range, but is nothing that is drawn: it is given, or KY_OUT, or no parameter\n"
                f"  {self.signature.text}"
            )


class _Draw:
    """Makes one input."""

    def __init__(self, inputs: InputMaker, size: InputSize, number: int) -> None:
        self._inputs, self._signature, self._size, self._number = inputs, inputs.signature, size, number
        self._generator = np.random.default_rng([inputs.seed, size.place, number])
        self._places = int(self._generator.integers(1 << 62))
        turn = number + size.place * (size.inputs - 1) if size.is_thin and number else number
        self.variant = VARIANTS[turn % len(VARIANTS)]
        self._is_mixed = number >= len(VARIANTS)  # then only some arrays are of its family
        self._values: Mapping[str, Any] = size.given  # which the ends of ranges may name
        self.words: list[str] = []  # for what is of its family; those of floats last

    def given(self) -> dict[str, Any]:
        """The size's values, those of the user's function, and the numbers that are drawn."""
        given = dict(self._size.given)
        for label, value in self._returned().items():
            if label in given and not isinstance(value, Mapping) and not np.array_equal(value, given[label]):
                raise ArgumentError(f"inputs returned {label}, which is given or swept already")
            given = merged(given, {label: value})
        self._values = given
        return self._numbers(given.keys(), may_be_unranged=True) | given

    def _returned(self) -> dict[str, Any]:
        function = self._inputs.function
        if function is None:
            return {}
        generator = np.random.default_rng(self._generator.integers(1 << 62))
        return read_arguments(self._signature, function.draw(self._signature, generator, self._size.given))

    def _numbers(self, known: Iterable[str], may_be_unranged: bool) -> dict[str, Any]:
        """Floats, and the integers that have a range."""
        signature, numbers = self._signature, {}
        has_arrays = any(isinstance(x.type, PointerType) and not x.out for x in signature.parameters)
        for label, parameter in signature.by_label.items():
            type_, is_ranged = parameter.type, label in self._inputs.ranges
            if label in known or not isinstance(type_, Scalar) or (dtype := dtype_of(type_)) is None:
                continue
            if is_ranged and label in signature.sizes:
                raise ArgumentError(f"{label} is a size, so it has no range; give it a value, or sweep it")
            number = np.zeros((), dtype)
            if is_ranged or (may_be_unranged and not type_.is_integer and not has_arrays):
                self._fill(label, type_, number, is_named=not has_arrays)
            elif may_be_unranged and not type_.is_integer:
                number[()] = self._factor()
            else:
                continue
            numbers[label] = (
                int(number)
                if type_.is_integer
                else number.astype(complex if dtype.kind == "c" else float).item()
            )
        return numbers

    def _factor(self) -> float:
        """A float beside arrays is most often a factor, for which a kernel may have shortcuts."""
        if self.variant.factor:
            return self.variant.factor
        if self._is_mixed and self._generator.random() < 0.4:
            return float(self._generator.choice([0, 1, 1, -1, 1e-3]))
        is_positive = self.variant.floats.low >= 0 or self._generator.random() < 0.5
        return self._generator.uniform(0.5, 2) * (1 if is_positive else -1)

    def _ranged(self, path: str) -> list[str]:
        """The names of the ranges that hold for it: its own, and those of what it is a part of."""
        return [name for name in self._inputs.ranges if is_within(path, name)]

    def _fill(self, path: str, item: Scalar, array: NDArray[Any], is_named: bool = True) -> None:
        limits, bounds = limits_of(item) if item.is_integer else None, None
        if wholes := self._ranged(path):
            self._inputs.used_ranges.update(wholes)
            name = max(wholes, key=len)
            bounds = bounds_of(name, self._inputs.ranges[name], self._values, limits) if array.size else None
        if item.members and not bounds:
            random_numbers(self._generator, path, item, array)
            return
        variant = self.variant.second if self.variant.second and len(self.words) % 2 else self.variant
        if self._is_mixed and self._generator.random() < 0.4:
            variant = PLAIN if self._generator.random() < 0.5 else POSITIVE
        if is_named:
            words = (self.variant.integers if limits else self.variant.floats).words
            words += ", in some arrays" * bool(self._is_mixed and words)
            self.words.insert(0 if limits else len(self.words), words)
        families.fill(array, variant, self._generator, self._places, limits, bounds)

    def fresh(self, given: Mapping[str, Any], options: Mapping[str, Any] | None = None) -> Arguments:
        signature = self._signature
        if self._inputs.ranges:  # an end may name an integer that only the arrays show
            self._values = fill_arguments(signature, given, 0, lambda kind, path, item, blank, seed: blank)
        filled = fill_arguments(signature, given, 0, partial(make_array, fill=self._fill))
        for label, parameter in signature.by_label.items():
            if isinstance(value := filled[label], np.ndarray):
                self._require_extent(
                    filled, label, is_returned=label in given and label not in self._size.given
                )
                if len(parameter.extents) > 1:  # or each timed call would reorder it
                    filled[label] = np.asarray(value, order="F" if parameter.is_fortran else "C")
        borrowed = Arguments.of(signature, filled)
        options, formulas = dict(options or {}), self._inputs.formulas
        for name, text in sizes_for(formulas, filled).items():
            is_for_target = names_in(text) & self._inputs.macros
            options[name] = text if is_for_target else tuple(evaluate(formulas[name], filled, name))
        phases = [0 if self._number else _NUMPY_ALIGNMENT] * len(borrowed.phases)
        return replace(borrowed, phases=phases, options=options).copy()

    def _require_extent(self, values: Mapping[str, Any], label: str, is_returned: bool) -> None:
        """No candidate is to be blamed for that."""
        array, needed = values[label], extent_bytes(self._signature, values, label)
        if needed is not None and (array.nbytes != needed if is_returned else array.nbytes < needed):
            source, count = "inputs returned" if is_returned else "you gave", needed // array.itemsize
            raise ArgumentError(
                f"{source} {label} with the shape {array.shape}, but at this size it has {count} elements\n"
                f"  {self._signature.text}"
            )

    def varied(self, captured: Arguments) -> Arguments:
        """In a copy of its memories, so that arrays overlap as they did; unless a size is changed."""
        signature, returned = self._signature, self._returned()
        self._values = merged(captured.values, returned)
        changed = self._numbers(returned.keys(), may_be_unranged=False) | returned
        arrays = {label: x for label, x in changed.items() if isinstance(x, np.ndarray)}
        was = captured.resolved()
        if any(label in signature.sizes and x != was[label] for label, x in changed.items()) or not all(
            isinstance(was[label], np.ndarray) and x.size == was[label].size for label, x in arrays.items()
        ):
            return self.fresh(merged(self._kept(was), changed), captured.options)
        copy = captured.copy()
        written = out_arrays(signature, copy)
        for whole, view in copy.views.items():
            array = copy.array(view)
            if whole in arrays:
                array[...] = arrays[whole].reshape(array.shape)
            elif whole not in written and view.shape and not isinstance(view, Pixels):
                self._vary(whole, array)
        others = {label: value for label, value in changed.items() if label not in arrays}
        return replace(copy, values=merged(copy.values, others))

    def _vary(self, whole: str, array: NDArray[Any]) -> None:
        for path, part in members(whole, array):
            if is_float(part) or (self._ranged(path) and part.dtype.kind in "biu"):
                kinds: Any = {"b": "bool", "i": "int", "u": "uint"}
                drawn = part if part.flags.c_contiguous else np.empty(part.shape, part.dtype)
                self._fill(path, Scalar(kinds.get(part.dtype.kind, "float"), part.itemsize), drawn)
                if drawn is not part:
                    part[...] = drawn

    def _kept(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """What stays of a captured launch at another size."""
        kept = {}
        for label, parameter in self._signature.by_label.items():
            value = values[label]
            if not isinstance(value, np.ndarray) or not (
                parameter.out or is_float(value) or label in self._inputs.ranges
            ):
                kept[label] = value
            elif not parameter.extents or None in parameter.extents:
                kept[label] = Generated("zeros" if parameter.out else "random", value.shape)
        return kept


def digest(values: Any) -> str:
    hasher = hashlib.sha256()
    for path, value in leaves(values).items():
        is_array = isinstance(value, np.ndarray | np.generic)
        hasher.update(ascii((path, (value.shape, value.dtype) if is_array else value)).encode())
        hasher.update(bytes_of(np.asarray(value)).data if is_array else b"")
    return hasher.hexdigest()


def digest_of(case: Case) -> str:
    """The same for inputs that differ only in their poison."""
    written, values = out_arrays(case.signature, case.arguments), case.arguments.resolved()
    kept = {label: value.shape if label in written else value for label, value in values.items()}
    return digest([kept, case.bare().arguments.options])


def disturbed(case: Case, seed: int) -> Case | None:
    """An input of the same form and range, which tells a kernel nothing about the outputs of this one."""
    generator, arguments = np.random.default_rng(seed), case.arguments.copy()
    with np.errstate(all="ignore"):
        for view in arguments.views.values():
            if (array := arguments.array(view)).size:
                drawn = generator.choice(array.reshape(-1), array.shape)
                array[...] = drawn * generator.uniform(0.5, 1, array.shape) if is_float(array) else drawn
    is_same = all(map(np.array_equal, arguments.memories, case.arguments.memories))
    return None if is_same else Case(case.signature, arguments, None)
