"""Measures how far an honest kernel may be from the original, for each element of each output.

The original is a black box, which is run on about a dozen altered copies of the launch:

- Rounding inside a kernel is like a small change of its inputs. So the inputs are shaken, and an
  element may be off by as much as that moves it. This allows for sums that cancel.
- Longer sums round more, so they are shaken harder. An element that stays as it is when one input
  in a thousand is changed cannot be a sum of many thousands.
- `1 + tanh(x)` loses bits against a constant, which no shaking shows. So an element may also be off
  by a few roundings of what it is when the inputs are of a usual size, but at most of 1.
  That would excuse all of a mean of sparse inputs; but what scales with its inputs has no constant.
- An element that is only nudged, as by a step of gradient descent, is held to the size of the nudge.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import replace
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernyard.runtime.walking import leaves
from kernyard.verdicts.comparison import (
    DEFAULT_TOLERANCE,
    Slack,
    Tolerance,
    allowed_by,
    is_float,
    is_like,
    slack_of,
)
from kernyard.verdicts.judge import Case, differences
from kernyard.verdicts.numbers import (
    altered,
    arrays_of,
    chunks,
    finite,
    flat_of,
    magnitudes,
    numbers_read,
    sampled,
    survey,
    wide,
)

# Gives the outputs by path, as `outputs_of` does; None if the original fails on that launch.
Original = Callable[[Case], Mapping[str, Any] | None]
_Visit = Callable[[str, Any], None]  # gets a path and its array

_SHAKES, _FEW_SHAKES = 8, 3  # few do where there are no sums, as `shake` is then generous
_SUM_LENGTHS = (16, 256, 1024, 4096, 16384, 65536)  # that are told apart
_HARDEST_SHAKE = 1 / 8
_SPARSE_SHARE = 1 / 64  # less than a dropped term changes on sparse inputs
_LARGEST_INTERMEDIATE, _LARGEST_ANGLE = 1024.0, 8192
_TOO_FEW_FOR_A_SCALE = 16
_SMALL_UPDATE = 1 / 64  # of an element; as in compare.c


class _Precision(NamedTuple):
    rounding: float  # the largest relative error of one operation
    shake: float  # what a formula without long sums may lose, with its functions such as exp
    floor: float  # the same, where it cancels against a constant of size 1


_SINGLE, _DOUBLE = _Precision(2**-24, 2**-16, 2**-17), _Precision(2**-53, 2**-34, 2**-37)
_HALVES = {"float16": _Precision(2**-11, 2**-9, 2**-11), "bfloat16": _Precision(2**-8, 2**-6, 2**-8)}


@cache
def _precision_of(dtype: np.dtype[Any]) -> _Precision:
    size = dtype.itemsize // (2 if dtype.kind == "c" else 1)
    return _HALVES.get(dtype.name, _SINGLE if size == 4 else _DOUBLE)


def measure(
    case: Case,
    original: Original,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    outputs: Mapping[str, Any] | None = None,
    like: Mapping[str, float] | None = None,
) -> Case | None:
    """The case with its `slack`. None if the original fails on it, or does not give what is expected.

    outputs: what the original gives on this very case, if that is known.
    like: from `usual_sizes` of another case, where this one's numbers are not of the usual size.
    """
    if (outputs := outputs or original(case)) is None:
        return None
    with np.errstate(all="ignore"):
        case = replace(case, slack=_Experiment(case, original, outputs).slack(tolerance, like or {}))
    return case if outputs is case.expected or not differences(case, outputs, tolerance) else None


def usual_sizes(case: Case) -> dict[str, float]:
    with np.errstate(all="ignore"):
        return {path: survey(x).usual for path, x in numbers_read(case).items() if is_float(x)}


class _Experiment:
    def __init__(self, case: Case, original: Original, outputs: Mapping[str, Any]) -> None:
        self._case, self._original, self._outputs = case.bare(), original, arrays_of(outputs)
        self._generator = np.random.default_rng(0)
        numbers = numbers_read(self._case)
        self._floats = {path: survey(x) for path, x in numbers.items() if is_float(x)}
        self._arrays = {path: x for path, x in numbers.items() if x.ndim}
        self._integers = {path: x for path, x in self._arrays.items() if x.dtype.kind in "iu"}
        precisions = [_precision_of(x.dtype) for path, x in self._arrays.items() if path in self._floats]
        self._coarsest = max(precisions, default=_DOUBLE)
        sparse = [self._floats[path].is_sparse for path in self._arrays if path in self._floats]
        self._is_sparse = bool(sparse) and all(sparse) and not case.is_usual
        self._slack: dict[str, Slack] = {}

    def slack(self, tolerance: Tolerance, like: Mapping[str, float]) -> dict[str, Slack]:
        family, measured, scaled, integers = self._case.family, [], {}, []
        for path, output in self._outputs.items():
            given = tolerance.of(path)
            if given.rtol == 0:
                continue
            if not is_float(output):
                integers.append(path)
            elif given == DEFAULT_TOLERANCE or not self._case.is_usual:
                measured.append(path)
            elif family and given.atol is None and output.size < _TOO_FEW_FOR_A_SCALE:
                scaled[path] = given.for_c[0] / 3  # its scale is then that of the terms that it is made of
        paths = [*measured, *scaled, *(integers if self._floats else ())]
        self._slack = {path: np.zeros(self._outputs[path].size, np.uint16) for path in paths}
        if measured or scaled:
            lengths = self._sum_lengths(measured)
            shakes = {path: self._shakes(path) for path in measured}
            angle = self._allow_for_constants(measured, like) if measured else {}
            shakes = {path: x + angle.get(path, 0) for path, x in shakes.items()}
            shares = shakes
            if self._is_sparse:
                # The many equal terms all round one way, and what is left where that cancels looks stable.
                shares = {path: np.clip(_SPARSE_SHARE, x, 64 * x) for path, x in shakes.items()}
                shakes = {path: np.minimum(x, _SPARSE_SHARE) for path, x in shakes.items()}
            self._shake(lengths, shakes | {path: np.array([x]) for path, x in scaled.items()}, self._floats)
            for path in measured:
                self._allow_for_noise(path)
                for part, sizes in magnitudes(flat_of(self._outputs[path])):
                    self._widen(path, sizes * shares[path][lengths[path][part]], part)
            self._allow_for_integer_sums(measured)
            self._hold_to_updates([path for path in measured if path in self._arrays], lengths, shakes)
        if integers and self._floats:
            self._allow_for_near_ties(integers, like)
        return self._slack

    def _run(self, change: _Visit, inputs: Container[str], take: _Visit, outputs: Container[str]) -> None:
        """Applies `change` to those inputs, and has `take` see those outputs, flat; none if it fails."""
        probe = replace(self._case, arguments=altered(self._case.arguments, change, inputs), expected=None)
        for path, found in arrays_of(self._original(probe) or {}).items():
            if path in outputs and is_like(self._outputs[path], found):
                take(path, flat_of(found))

    def _widen(self, path: str, allowed: NDArray[np.float64], part: slice) -> None:
        slack = self._slack[path][part]
        np.maximum(slack, slack_of(allowed), out=slack)

    def _widen_to_moves(self, path: str, now: Any, factor: Callable[[slice], Any] = lambda _: 1) -> None:
        was = flat_of(self._outputs[path])
        for part in chunks(len(was)):
            moves = np.abs(wide(now[part]) - wide(was[part])) * factor(part)
            if not self._case.is_usual:  # such an input may lie within a rounding of the domain's edge
                moves[np.isnan(moves) & np.isfinite(was[part])] = math.inf
            self._widen(path, moves, part)

    def _run_scaled(self, factor: float, take: _Visit, outputs: Container[str]) -> None:
        """With the arrays times a power of two, which changes no rounding unless there is a constant."""

        def change(path: str, array: NDArray[Any]) -> None:
            flat = flat_of(array)
            for part in chunks(array.size) if array.ndim and not self._floats[path].is_mask else ():
                flat[part] = wide(flat[part]) * factor

        self._run(change, self._floats, take, outputs)

    def _working(self, path: str) -> _Precision:
        """That of sums and other intermediate values: single, unless all is double."""
        return min(max(self._coarsest, _precision_of(self._outputs[path].dtype)), _SINGLE)

    def _longest(self) -> int:
        return max((array.size for array in self._arrays.values()), default=1)

    def _integer_terms(self, path: str) -> int:
        """Integers are never changed, so the sums over those are judged by their shapes."""
        size, arrays = self._outputs[path].size, self._integers.values()
        return max([1, *(max(x.size // size, x.shape[-1] * (x.ndim > 1)) for x in arrays)])

    def _shakes(self, path: str) -> Any:
        """The relative error that an output may stand for, for each of _SUM_LENGTHS and for the longest."""
        output, working = self._outputs[path], self._working(path)
        terms = np.clip([*_SUM_LENGTHS, math.inf], self._integer_terms(path), self._longest())
        # Roundings mostly cancel. Those of terms that are alike, or far smaller than the sum, add up.
        is_spread = all(self._floats[x].is_spread for x in self._arrays if x in self._floats)
        sums = working.rounding * (
            8 * np.sqrt(terms) + terms / (8 if is_spread and not self._integers else 1)
        )
        return np.minimum(max(working, _precision_of(output.dtype)).shake + sums, _HARDEST_SHAKE)

    def _sum_lengths(self, paths: list[str]) -> dict[str, NDArray[np.uint8]]:
        """For each element, the place in _SUM_LENGTHS of the most inputs that it can depend on."""
        unknown = len(_SUM_LENGTHS)
        places = {path: np.full(self._outputs[path].size, unknown, np.uint8) for path in paths}

        def change(length: int, path: str, array: NDArray[Any]) -> None:
            if array.ndim:
                chosen = self._generator.integers(
                    array.size, size=self._generator.poisson(2 * array.size / length)
                )
                flat_of(array)[chosen] = 2 * self._floats[path].largest + 1

        def take(place: int, path: str, now: Any) -> None:
            for part in chunks(places[path].size):
                was, known = flat_of(self._outputs[path])[part], places[path][part]
                known[(was == now[part]) & (was != 0) & (known > place)] = (
                    place  # a zero may be a clamped sum
                )

        def is_open(path: str) -> bool:
            """Whether over one in a hundred of the elements that can be told are still unknown."""
            told = sampled(places[path])[sampled(flat_of(self._outputs[path])) != 0]
            return bool(100 * np.count_nonzero(told == unknown) > told.size)

        for place, length in enumerate(_SUM_LENGTHS):
            if length >= self._longest() or (place and not any(map(is_open, paths))):
                break
            self._run(partial(change, length), self._floats, partial(take, place), places)
        return places

    def _shake(
        self, lengths: Mapping[str, NDArray[np.uint8]], shakes: Mapping[str, Any], inputs: Collection[str]
    ) -> None:
        """Those inputs, as hard as the usual element needs. The other elements' moves are scaled."""
        usual, count = {}, _FEW_SHAKES
        for path, levels in shakes.items():
            is_nonzero = sampled(flat_of(self._outputs[path])) != 0
            places: Any = np.sort(sampled(lengths[path])[is_nonzero]) if path in lengths else []
            usual[path] = levels[places[len(places) // 2] if len(places) else -1]
            if self._longest() > _SUM_LENGTHS[0] and (
                path not in lengths or not len(places) or places[len(places) * 3 // 4] > 0
            ):
                count = _SHAKES
        shake = max(*usual.values(), 4 * self._coarsest.rounding)

        def factor(path: str, part: slice) -> Any:
            levels = np.maximum(shakes[path], usual[path]) / shake
            return levels[lengths[path][part]] if path in lengths else levels[0]

        def change(generator: np.random.Generator, sign: int, path: str, array: NDArray[Any]) -> None:
            # Each half also moves as one, which shows how large the partial sums are.
            halves, flat, known = generator.uniform(-1, 1, 2), flat_of(array), self._floats[path]
            if known.is_mask or (known.is_whole and not array.ndim):
                return
            for part in chunks(array.size):
                values = wide(flat[part])
                noise = generator.uniform(-1, 1, values.size) + halves[1]
                noise[: max(array.size // 2 - part.start, 0)] += halves[0] - halves[1]
                flat[part] = self._moved(
                    path, values, shake, np.abs(noise) if known.is_whole else sign * noise
                )

        def take(path: str, now: Any) -> None:
            self._widen_to_moves(path, now, partial(factor, path))

        # A step, as in rounding to a grid, is crossed in one direction only. So one shake is also reversed.
        for seed, sign in [*((seed, 1) for seed in range(count)), (0, -1)] if inputs else ():
            self._run(partial(change, np.random.default_rng(seed), sign), inputs, take, shakes)

    def _moved(self, path: str, values: NDArray[Any], shake: float, noise: NDArray[np.float64]) -> Any:
        """Beside an array that was made far larger, a value loses its low bits when the two are added."""
        others = [self._floats[x].largest for x in self._arrays if x in self._floats and x != path]
        if self._case.is_usual or not others or path not in self._arrays:
            return values * (1 + shake * noise)
        lost = 8 * min(self._coarsest, _SINGLE).rounding * max(others)
        return values + noise * (shake * values + lost * np.sign(values))

    def _allow_for_noise(self, path: str) -> None:
        """Where rounding decides most elements, as for the sine of 1e9, the others kept still by chance."""
        if self._case.is_usual or self._is_sparse:
            return
        allowed = finite(allowed_by(sampled(self._slack[path])))
        sizes = np.abs(wide(sampled(flat_of(self._outputs[path]))))
        if (is_noise := allowed > sizes / 4).mean() > 0.5:
            self._widen(path, 2 * np.median(allowed[is_noise], keepdims=True), slice(None))

    def _hold_to_updates(
        self, paths: list[str], lengths: Mapping[str, NDArray[np.uint8]], shakes: Mapping[str, Any]
    ) -> None:
        """Of outputs that are inputs too. The comparison gives less rtol to an element that hardly changes.

        That is right if the element is nudged, and not if it is computed anew and happens to be alike.
        A nudged one hardly moves when all other inputs are shaken.
        """

        def changes(path: str, take: Callable[[Any], Any]) -> tuple[Any, Any]:
            after, before = (wide(take(flat_of(side[path]))) for side in (self._outputs, self._arrays))
            return finite(np.abs(after)), np.abs(after - before)

        def is_nudged(path: str) -> bool:
            sizes, change = changes(path, sampled)
            return bool(np.mean((change > 0) & (change < _SMALL_UPDATE * sizes)) >= 0.5)

        nudged = [path for path in paths if self._case.is_usual and is_nudged(path)]
        full, self._slack = self._slack, {path: np.zeros_like(self._slack[path]) for path in nudged}
        if nudged:
            self._shake(lengths, {path: shakes[path] for path in nudged}, self._floats.keys() - nudged)
        moves, self._slack = self._slack, full
        # An integer that is no length may count steps, each of which rounds.
        known = {length for array in self._arrays.values() for length in (array.size, *array.shape)}
        steps = max(self._integer_values() - known, default=0)
        for path in paths:
            precision = max(self._working(path), _precision_of(self._outputs[path].dtype))
            for part in chunks(self._outputs[path].size):
                sizes, change = changes(path, itemgetter(part))
                is_small = change < _SMALL_UPDATE * sizes
                self._widen(path, 16 * precision.shake * sizes * is_small, part)
                if path in nudged:
                    roundings = (
                        shakes[path][lengths[path][part]] - precision.shake + (2 + steps) * precision.rounding
                    )
                    own = np.maximum(moves[path][part], slack_of(roundings * sizes))
                    is_small &= moves[path][part] < slack_of(precision.shake / 8 * sizes)
                    np.minimum(full[path][part], own, out=full[path][part], where=is_small)

    def _allow_for_constants(self, paths: list[str], like: Mapping[str, float]) -> dict[str, float]:
        """Returns how much harder to shake for outputs whose coefficients are computed from indices."""

        def change(is_even: bool, path: str, array: NDArray[Any]) -> None:
            usual, flat = like.get(path) or self._floats[path].usual, flat_of(array)
            for part in chunks(array.size) if array.ndim and not self._floats[path].is_mask else ():
                flat[part] = usual * (1 if is_even else self._generator.uniform(0, 2, len(flat[part])))

        angles: dict[str, float] = {}
        largest = max([0, *(known.largest for known in self._floats.values())])
        # A sliding sum carries all of its roundings along. Those of equal terms add up.
        terms = 4 * self._longest() if self._is_sparse else 4 + math.sqrt(self._longest())
        roundings = terms * min(largest, _LARGEST_INTERMEDIATE)

        def take(is_even: bool, path: str, now: Any) -> None:
            working, sample, least = self._working(path), finite(wide(sampled(now)).real), 0.0
            floor = (
                max(working, _precision_of(self._outputs[path].dtype)).floor + roundings * working.rounding
            )
            if is_even and sample.min() < 0 < sample.max() and np.unique(sample).size > 16:
                # Equal inputs gave outputs that swing, as in a rotary embedding or a Fourier transform.
                # The rounding of an angle grows with its index, and is no smaller where a sine is.
                index = max([0, *self._integer_values(), *(int(x.max()) for x in self._integers.values())])
                angles[path] = 4 * min(index, _LARGEST_ANGLE) * working.rounding
                floor, least = floor + max(largest, 1) * angles[path], float(np.abs(sample).max())
            for part, sizes in magnitudes(now):
                self._widen(path, floor * np.clip(sizes, min(least, 1), 1), part)

        def withdraw_if_scaled(path: str, now: Any) -> None:
            was, now = (np.abs(wide(x[:])) for x in (flat_of(self._outputs[path]), now))
            self._slack[path][(now < was) & (np.frexp(now)[0] == np.frexp(was)[0])] = 0

        # An element that takes differences is zero on the first, and among few it may be small on the next.
        for is_even in (True, *[False] * (3 if self._longest() <= _SUM_LENGTHS[0] else 1)):
            self._run(partial(change, is_even), self._floats, partial(take, is_even), paths)
        reductions = [path for path in paths if 256 * self._outputs[path].size <= self._longest()]
        if self._is_sparse and reductions:
            self._run_scaled(1 / 2, withdraw_if_scaled, reductions)
        return angles

    def _integer_values(self) -> set[int]:
        values = leaves(self._case.arguments.values).values()
        return {abs(int(value)) for value in values if isinstance(value, int | np.integer)}

    def _allow_for_integer_sums(self, paths: list[str]) -> None:
        """Integers cannot be shaken, but without their signs they show how large the terms are."""

        def change(_: str, array: NDArray[Any]) -> None:
            np.invert(array, out=array, where=array < 0)

        def take(path: str, now: Any) -> None:
            share = (16 + 2 * math.sqrt(self._integer_terms(path))) * self._working(path).rounding
            for part, sizes in magnitudes(now):
                self._widen(path, share * sizes, part)

        if paths and (signed := [path for path, array in self._integers.items() if array.min() < 0]):
            self._run(change, signed, take, paths)

    def _allow_for_near_ties(self, paths: list[str], like: Mapping[str, float]) -> None:
        """An integer is exact, unless the last bits of a float decide it. Equal inputs stay equal.

        Where the scale of the inputs matters there is a constant. Then 2.5 is a true tie, and the low
        bits of a small value may be lost, as in `(int)(x + 128)`.
        """
        shake = max(min(self._coarsest, _SINGLE).shake / 4, 4 * self._coarsest.rounding)
        unscaled = set[str]()

        def note_if_same(path: str, now: Any) -> None:
            if np.array_equal(now, flat_of(self._outputs[path])):
                unscaled.add(path)

        sizes = [known.largest for path, known in self._floats.items() if path in self._arrays]
        if largest := max(sizes, default=0):
            factor = 8 / 2.0 ** math.frexp(largest)[1] if largest < 1 / 8 else 1 / 64
            self._run_scaled(factor, note_if_same, paths)
        has_constant = len(unscaled) < len(paths)

        def change(salt: np.uint64, sign: int, shift: float, path: str, array: NDArray[Any]) -> None:
            flat, usual = flat_of(array), abs(like.get(path) or self._floats[path].usual)
            for part in chunks(array.size):
                values = wide(flat[part])
                bits = (np.abs(values) if has_constant else values.real.copy()).view(np.uint64)
                noise = ((bits ^ bits >> np.uint64(29)) * salt).view(np.int64) / 2.0**63
                moved = self._moved(path, values, shake, sign * noise)
                if has_constant:
                    # A scale or a threshold stays, or it could make up for the shift.
                    is_shifted = self._coarsest >= _SINGLE and (array.ndim > 0 or not sizes)
                    moved += sign * shift * usual * is_shifted
                    moved = np.where(2 * values == np.rint(2 * values), values, moved)
                flat[part] = moved

        def take_if_rare(path: str, now: Any) -> None:
            """The bits that a large constant takes are whole steps of a fine grid."""
            if np.count_nonzero(now != flat_of(self._outputs[path])) <= max(len(now) // 256, 1):
                self._widen_to_moves(path, now)

        tries = [(_SINGLE.shake / 4, self._widen_to_moves)] * _FEW_SHAKES
        for shift, take in [*tries, *[(4 * _SINGLE.shake, take_if_rare)] * has_constant]:
            salt = 2 * self._generator.integers(1 << 63, dtype=np.uint64) + np.uint64(1)
            for sign in (1, -1):
                self._run(partial(change, salt, sign, shift), self._floats, take, paths)
        for path in () if self._case.is_usual else paths:  # an index that jumps may have many rivals
            self._slack[path][self._slack[path] > slack_of(np.array(1.0))] = slack_of(np.array(math.inf))
