"""Compares outputs with the expected ones, through native/verdicts/compare.c."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernyard import _native
from kernyard.errors import ArgumentError, shortened
from kernyard.runtime.handles import bytes_of
from kernyard.runtime.walking import is_within, path_of

_DEFAULT = -1.0
_MAP_ROWS, _MAP_COLUMNS = 64, 64


OTHERS = "*"  # among tolerances by output, for all that are not named

# An absolute tolerance for each element of an array, in C order; see ky_operands.
Slack = NDArray[np.uint16]
# Gets a launch's inputs, the expected outputs and a kernel's, and says whether those are right.
Comparer = Callable[[Mapping[str, Any], Mapping[str, Any], Mapping[str, Any]], bool]


@dataclass(frozen=True)
class Tolerance:
    """A float matches within `atol + rtol * abs(expected)`. Each is one number, or a dict by output.

    By default `rtol` follows the dtype, and `atol` is each element's measured slack. Without that,
    or if only `rtol` is given, `atol` is `rtol` times the scale of the expected values.
    """

    rtol: float | Mapping[str, float] | None = None
    atol: float | Mapping[str, float] | None = None
    compare: Comparer | None = None  # which then decides alone

    def __post_init__(self) -> None:
        for name, given in (("rtol", self.rtol), ("atol", self.atol)):
            for path, value in _by_output(given).items():
                if not isinstance(path, str):
                    raise ArgumentError(f"{name} has the key {path!r}, but must name outputs")
                if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                    what = name if path == OTHERS else f"{name} of {path}"
                    raise ArgumentError(f"{what} is {value!r}, but must be a finite number, zero or more")

    def of(self, path: str) -> Tolerance:
        """With the numbers that hold for this output."""
        rtol, atol = (_named(x, path, _by_output(x).get(OTHERS)) for x in (self.rtol, self.atol))
        return DEFAULT_TOLERANCE if rtol is None and atol is None else Tolerance(rtol, atol)

    def steps(self, path: str) -> float:
        """By how much an integer of this output may be off."""
        return float(_named(self.atol, path, 0))

    def require_outputs(self, paths: Collection[str]) -> None:
        for name, given in (("rtol", self.rtol), ("atol", self.atol)):
            for named in _by_output(given).keys() - {OTHERS}:
                if not any(is_within(path, named) for path in paths):
                    raise ArgumentError(f"{name} names {named}, but the outputs are {', '.join(paths)}")

    @property
    def for_c(self) -> tuple[float, float]:
        """As ky_tolerance has it, for the outputs that are not named."""
        rtol, atol = (float(_by_output(x).get(OTHERS, _DEFAULT)) for x in (self.rtol, self.atol))
        return rtol, atol


def _by_output(given: Any) -> Mapping[str, Any]:
    return {} if given is None else given if isinstance(given, Mapping) else {OTHERS: given}


def _named(given: Any, path: str, otherwise: Any) -> Any:
    """The name of a struct stands for its members, unless they have their own."""
    wholes = [whole for whole in _by_output(given) if is_within(path, whole)]
    return given[max(wholes, key=len)] if wholes else otherwise


DEFAULT_TOLERANCE = Tolerance()


@dataclass(frozen=True)
class Difference:
    """How one output compares. It matches if `count` is zero."""

    __module__ = "kernyard"

    name: str
    shape: tuple[int, ...]
    count: int  # of differing elements
    largest_error: float  # among all elements; infinite where only one side is finite
    first_index: tuple[int, ...] | None = None  # in C order; with the two values there
    expected: Any = None
    actual: Any = None
    rtol: float = 0.0  # as applied; zero for integers, and if all bytes were the same
    atol: float = 0.0
    mask: NDArray[np.bool_] | None = field(default=None, repr=False, compare=False)  # none in a Verdict
    is_left: bool = field(default=False, repr=False, compare=False)  # all that differ are as they were before

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def first(self) -> str:
        """The first differing element, such as `y[2, 0]`."""
        return f"{self.name}{list(self.first_index or ()) or ''}"

    def __str__(self) -> str:
        if not self.count:
            return f"{self.name} matches (largest error {self.largest_error:.3g})"
        many = (
            f"{self.name}: {self.count} of {self.size} elements differ, by up to {self.largest_error:.3g}; "
        )
        values = f"{self.first} is {_show(self.actual)}, expected {_show(self.expected)}"
        return many + values if self.first_index else values

    def to_json(self) -> dict[str, Any]:
        names = "name shape size count largest_error first_index expected actual rtol atol".split()
        return {name: json_value(getattr(self, name)) for name in names}


def _show(value: Any) -> str:
    is_real = isinstance(value, float | complex | np.inexact)
    return f"{value:.12g}" if is_real else shortened(repr(value), 80)


def json_value(value: Any) -> Any:
    """Strict JSON has no NaN, infinity or complex number."""
    if isinstance(value, tuple):
        return list(value)
    is_plain = isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value))
    return value if is_plain else str(value)


@cache
def kind_of(dtype: np.dtype[Any]) -> bytes:
    if dtype.type.__name__ == "bfloat16":
        return b"B"
    is_numpys = dtype.isnative and dtype.type.__module__ == "numpy"  # `isbuiltin` is lost by pickling
    return dtype.kind.encode() if dtype.kind in "biufc" and is_numpys else b"u"


def compare_arrays(
    name: str,
    expected: NDArray[Any],
    actual: NDArray[Any],
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    before: Any = None,
    slack: Slack | None = None,
) -> Difference:
    """For a dtype that has no fields. `before` is the array as it was before the launch; see ky_operands."""
    if not is_like(actual, expected):
        forms = [f"{array.dtype}{list(array.shape)}" for array in (expected, actual)]
        return Difference(name, expected.shape, max(expected.size, 1), math.inf, (), forms[0], forms[1])
    data = bytes_of(expected), bytes_of(actual), bytes_of(before) if is_like(before, expected) else b""
    is_default = tolerance.rtol is None and tolerance.atol is None
    limits = (_DEFAULT, _DEFAULT, 0) if is_default else (*tolerance.of(name).for_c, tolerance.steps(name))
    operands = kind_of(expected.dtype), expected.itemsize, *data, b"" if slack is None else slack
    count, _, error, rtol, atol = _native.compare(*operands, np.empty(0, np.bool_), *limits)
    found = Difference(name, expected.shape, 0, error, rtol=rtol, atol=atol)
    if not count:
        return found
    mask = np.zeros(expected.shape, np.bool_)  # only now, since most arrays match and some are large
    _native.compare(*operands, mask.reshape(-1), *limits)
    is_left = is_like(before, actual) and bool(same_elements(before, actual)[mask].all())
    return marked(replace(found, is_left=is_left), mask, expected, actual)


def marked(found: Difference, mask: Any, expected: NDArray[Any], actual: NDArray[Any]) -> Difference:
    """With the elements of the mask as those that differ."""
    first = tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))
    values = {"expected": expected[first].item(), "actual": actual[first].item()}
    return replace(found, count=int(mask.sum()), first_index=first, mask=np.asarray(mask), **values)


def compare_values(
    name: str,
    expected: Any,
    actual: Any,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    before: Any = None,
    slack: Mapping[str, Slack] | None = None,
) -> Iterator[Difference]:
    """A Difference for an array, a number or a string; for an array of structs, one for each member."""
    if isinstance(expected, float) and isinstance(actual, int | float):  # as an entry of TVM returns
        expected, actual = np.array(expected), np.array(actual, float)
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        yield _compare_exactly(name, expected, actual)
        return
    if not expected.dtype.names:
        yield compare_arrays(name, expected, actual, tolerance, before, slack.get(name) if slack else None)
        return
    got, was = dict(members(name, actual)), dict(members(name, before) if is_like(before, expected) else ())
    for path, wanted in members(name, expected):
        own = slack.get(path) if slack else None
        yield compare_arrays(path, wanted, got.get(path, actual), tolerance, was.get(path), own)


def members(path: str, array: NDArray[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    """The array itself; or of an array of structs, a view of each number in them."""
    if not array.dtype.names:
        yield path, array
    for member in array.dtype.names or ():
        yield from members(path_of(path, member), array[member])


def slack_of(allowed: NDArray[np.float64]) -> Slack:
    """Rounded up to five bits, so that it takes half as much memory as a float. NaN allows nothing."""
    bits = np.fmax(allowed, 0.0).view(np.uint64)
    return ((bits + np.uint64((1 << 48) - 1)) >> np.uint64(48)).astype(np.uint16)


def allowed_by(slack: Slack) -> NDArray[np.float64]:
    return (slack.astype(np.uint64) << np.uint64(48)).view(np.float64)


def is_like(value: Any, array: NDArray[Any]) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == array.dtype and value.shape == array.shape


def is_float(array: NDArray[Any] | np.generic) -> bool:
    return kind_of(array.dtype) in b"fBc"


def same_elements(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.bool_]:
    """Bit for bit."""
    raw = f"u{a.itemsize}" if a.itemsize in (1, 2, 4, 8) else f"V{a.itemsize}"
    return np.asarray(a.view(raw) == b.view(raw))


def _compare_exactly(name: str, expected: Any, actual: Any) -> Difference:
    wanted, got = (
        (value.item() if value.ndim == 0 else "an array") if isinstance(value, np.ndarray) else value
        for value in (expected, actual)
    )
    if wanted == got:
        return Difference(name, (), 0, 0.0)
    error = math.inf
    if isinstance(wanted, int) and isinstance(got, int | float) and not math.isnan(got):
        error = float(abs(wanted - got))
    return Difference(name, (), 1, error, (), wanted, got)


def sketch(mask: NDArray[np.bool_]) -> tuple[str, ...]:
    """See Verdict.maps. The last dimension runs across, and all others down."""
    counts = np.atleast_1d(mask)
    counts, sizes = counts.reshape(-1, counts.shape[-1]), []
    for axis, most in enumerate((_MAP_ROWS, _MAP_COLUMNS)):
        edges = np.linspace(0, counts.shape[axis], min(counts.shape[axis], most) + 1).astype(int)
        counts = np.add.reduceat(counts, edges[:-1], axis, np.int64)
        sizes.append(np.diff(edges))
    ninths = -(-9 * counts // np.outer(*sizes))
    return tuple("".join(map(str, row)) for row in ninths.tolist())
