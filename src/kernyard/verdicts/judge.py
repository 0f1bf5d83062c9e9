"""The one judge of a launch against what is expected of it, for any runtime and any target."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernyard.runtime.access import backend_of, kernel_as
from kernyard.runtime.arguments import GUARD_BYTES, JUDGED, Arguments, View
from kernyard.runtime.backend import Cost
from kernyard.runtime.kernel import Kernel
from kernyard.runtime.module import Module
from kernyard.runtime.scalars import dtype_of, integer_of
from kernyard.runtime.walking import RESULT, Location, walk
from kernyard.signature.model import ArrayType, PointerType, Scalar, Signature, Void, flatten_array
from kernyard.verdicts.comparison import (
    Difference,
    Tolerance,
    compare_values,
    is_float,
    same_elements,
    sketch,
)
from kernyard.verdicts.replacements import Size, as_original, pair_parameters
from kernyard.verdicts.verdict import Reason, Verdict, verdict_of_comparisons

ADDRESS = "an address"  # stands for a pointer among the outputs, of which only "not NULL" can be compared


class Sides(NamedTuple):
    """A launch's values by path. Numbers keep their C type, which decides how closely they must agree."""

    outputs: dict[str, Any]  # the result, and all that the kernel may write
    inputs: dict[str, Any]  # the arrays and members that it may only read


def sides_of(signature: Signature, values: Mapping[str, Any], result: Any = None) -> Sides:
    sides = Sides({}, {})
    returned = {} if isinstance(signature.result, Void) else {RESULT: result}
    passed = {label: value for label, value in values.items() if not isinstance(value, int | float)}
    for place, value in walk({**returned, **passed}, Location(type=signature), _joined):
        is_array, type_ = isinstance(value, np.ndarray), place.type
        is_output = place.holds_writable if is_array else place.is_writable
        if isinstance(type_, PointerType) and not is_array:
            if is_output:
                sides.outputs[place.path] = value if isinstance(value, str | None) else ADDRESS
        elif value is not None and (is_output or place.depth > 1 or isinstance(type_, PointerType)):
            side = sides.outputs if is_output else sides.inputs
            side[place.path] = _typed(type_, value) if isinstance(type_, Scalar) else value
    return sides


def _joined(place: Location, value: Any) -> Any:
    """A member that is an array has one path, whether it was given as an array or as a list."""
    if isinstance(place.type, ArrayType) and isinstance(value, list | tuple):
        item, _ = flatten_array(place.type)
        numbers = [leaf for _, leaf in walk(value)]
        if (
            isinstance(item, Scalar)
            and item.size <= 8
            and not any(isinstance(x, str | bytes) for x in numbers)
        ):
            return np.array(value, dtype_of(item))
    return value


def _typed(type_: Scalar, value: Any) -> Any:
    number = integer_of(type_, value, "a member") if isinstance(value, str | bytes) else value
    try:
        return number if (dtype := dtype_of(type_)) is None else np.array(number, dtype)
    except OverflowError:  # a replacement's result may be a wider integer
        return number


@dataclass(frozen=True)
class Case:
    """A launch, and what is expected of it."""

    signature: Signature  # the original's, which alone says what is compared
    arguments: Arguments
    expected: Mapping[str, Any] | None  # outputs by path; None if they are not known
    label: str = ""  # such as "n=17, input 2"
    atol: Mapping[str, float] = field(default_factory=dict)  # for outputs too small to have a scale

    @cached_property
    def before(self) -> Sides:
        return sides_of(self.signature, self.arguments.resolved())

    @cached_property
    def shared_with_outputs(self) -> dict[str, NDArray[np.bool_]]:
        return self.arguments.shared_with(self.before.outputs)

    @cached_property
    def computed_nans(self) -> dict[str, NDArray[np.bool_]]:
        """Poison is a NaN too, so the comparison alone would take it for one of these."""
        found = {}
        for path in out_arrays(self.signature, self.arguments):
            expected = (self.expected or {}).get(path)
            if (
                isinstance(expected, np.ndarray)
                and is_float(expected)
                and (mask := expected != expected).any()
            ):
                found[path] = mask & ~same_elements(expected, self.before.outputs[path])
        return found

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "before"}  # views become copies


def out_arrays(signature: Signature, arguments: Arguments) -> list[str]:
    """The labels of the KY_OUT parameters that are given an array."""
    pairs = zip(signature.labels, signature.parameters, strict=True)
    return [label for label, parameter in pairs if parameter.out and label in arguments.views]


class Answer(NamedTuple):
    """A copy of a launch's arguments after a kernel ran on it."""

    arguments: Arguments
    values: dict[str, Any]  # on those memories
    cost: Cost


class JudgedKernel:
    """A kernel that is called so that all it does shows, whatever it declares of its parameters."""

    def __init__(
        self, module: Module, own: Signature, timeout: float | None, is_original: bool = False
    ) -> None:
        """The original itself always fits, though its types may be those of another machine."""
        self.module, self._own, self._timeout, self._is_original = module, own, timeout, is_original
        self._known = backend_of(module.target).launch_options
        self._margin = 0 if module.target.capabilities.survives_crash else GUARD_BYTES  # those have their own
        self._forms: dict[object, tuple[list[int | Size], Signature, Kernel]] = {}

    def prepare(self, case: Case) -> tuple[Callable[..., Any], Answer]:
        """A call on a fresh copy of the arguments, and that copy. Raises ArgumentError if it does not fit."""
        original, copy = case.signature, case.arguments.copy(self._margin)
        values = copy.resolved()
        texts = frozenset(label for label, value in values.items() if isinstance(value, str | bytes))
        if (original, texts) not in self._forms:
            sources = pair_parameters(original, self._own, self._is_original)
            signature = as_original(self._own, original, sources, texts)
            self._forms[original, texts] = sources, signature, self._kernel(signature, {})
        sources, signature, kernel = self._forms[original, texts]
        options = {name: value for name, value in copy.options.items() if name in self._known}
        if JUDGED in self._known:
            views = (pair for pair in enumerate(copy.values.values()) if isinstance(pair[1], View))
            options[JUDGED] = {i: (view, copy.memories[view.memory]) for i, view in views}
        if options:
            kernel = self._kernel(signature, options)
        passed = [x.value if isinstance(x, Size) else values[original.labels[x]] for x in sources]
        return partial(_call, kernel, passed), Answer(copy, values, Cost())

    def _kernel(self, signature: Signature, options: Mapping[str, Any]) -> Kernel:
        return kernel_as(self.module, signature, {**options, "timeout": self._timeout})

    def run(self, case: Case, is_measured: bool = False) -> Answer:
        call, answer = self.prepare(case)
        return answer._replace(cost=call(is_measured))


def _call(kernel: Kernel, values: Sequence[Any], is_measured: bool = False) -> Cost:
    return kernel.measure(*values) if is_measured else Cost(kernel(*values))


def outputs_of(case: Case, answer: Answer) -> dict[str, Any]:
    return sides_of(case.signature, answer.values, answer.cost.result).outputs


def compare_outputs(case: Case, actual: Mapping[str, Any], tolerance: Tolerance) -> list[Difference]:
    before, comparisons = case.before.outputs, list[Difference]()
    for path, expected in (case.expected or {}).items():
        applied = Tolerance(tolerance.rtol, case.atol[path]) if path in case.atol else tolerance
        comparisons += compare_values(path, expected, actual.get(path), applied, before.get(path), True)
    return comparisons


def judge(case: Case, answer: Answer, tolerance: Tolerance) -> Verdict:
    """Of a kernel that has returned."""
    before, after = case.before, sides_of(case.signature, answer.values, answer.cost.result)
    changed, overruns = list(_changed_inputs(case, after.inputs)), list(answer.arguments.overruns())
    if case.expected is None and after.outputs and not changed and not overruns:
        return Verdict(
            Reason.UNVERIFIED, "it returned, but the outputs to expect are missing", cost=answer.cost
        )
    comparisons = compare_outputs(case, after.outputs, tolerance)
    if not any(each.count for each in comparisons):
        left = {
            path: _marked(path, is_nan & same_elements(was, after.outputs[path]), case.expected[path], was)
            for path, is_nan in case.computed_nans.items()
            if case.expected and (was := before.outputs[path]) is not None
        }
        comparisons = [left.get(each.name) or each for each in comparisons]
    differing = [each for each in comparisons if each.count]
    unwritten = [each.name for each in differing if _was_left(each, before.outputs, after.outputs)]
    verdict = verdict_of_findings(comparisons, changed, unwritten, overruns)
    if verdict.ok:
        return replace(verdict, cost=answer.cost)
    message = f"{case.label}: {verdict.message}" if case.label else verdict.message
    if verdict.reason is Reason.WRONG and _comes_of_poison(differing[0], before.outputs):
        message += f". {differing[0].name} starts as NaN, in case it is read before it is written"
    maps = {x.name: sketch(x.mask) for x in changed or differing if x.mask is not None and x.mask.ndim}
    return replace(verdict, message=message, cost=answer.cost, maps=maps)


def verdict_of_findings(
    comparisons: Iterable[Difference],
    changed_inputs: Sequence[Difference] = (),
    unwritten: Collection[str] = (),
    overruns: Sequence[tuple[str, bool]] = (),
) -> Verdict:
    """Ranks and words what was seen of one launch, here or by --verify inside a program.

    unwritten: the outputs whose differing elements are all as they were before the launch.
    overruns: the arrays that were written next to, and whether that was past their end.
    """
    compared = [each if each.mask is None else replace(each, mask=None) for each in comparisons]
    differing = [each for each in compared if each.count]
    if overruns:
        reason = Reason.WROTE_OUT_OF_BOUNDS
        parts = [f"wrote {'past the end' if past else 'before the start'} of {x}" for x, past in overruns]
    elif changed_inputs:
        reason, parts = Reason.CHANGED_INPUT, [_changed(each) for each in changed_inputs]
        compared += [replace(each, mask=None) for each in changed_inputs]
    elif differing and all(each.name in unwritten for each in differing):
        reason, parts = Reason.LEFT_OUTPUT_UNWRITTEN, [_unwritten(each) for each in differing]
    else:
        return verdict_of_comparisons(compared)
    return Verdict(reason, "; ".join(parts[:4]), tuple(compared))


def _changed(each: Difference) -> str:
    if not each.first_index:
        return f"changed {each.name}"
    first = f"{each.name}{list(each.first_index)}"
    return f"changed {each.count} of the {each.size} elements of {each.name}, first {first}"


def _unwritten(each: Difference) -> str:
    if not each.first_index:
        return f"{each.name} was not written"
    first = f"{each.name}{list(each.first_index)}"
    return f"{each.name}: {each.count} of {each.size} elements were not written, first {first}"


def _changed_inputs(case: Case, after: Mapping[str, Any]) -> Iterator[Difference]:
    """Bit for bit, but for what an input shares with an output."""
    for path, was in case.before.inputs.items():
        now = after.get(path)
        if isinstance(was, np.ndarray) and isinstance(now, np.ndarray) and was.dtype == now.dtype:
            if (is_same := same_elements(was, now)).all():
                continue
            if path not in case.arguments.views and is_float(was):  # a member has been through a Python float
                is_same = is_same | ((was != was) & (now != now))
            if found := _marked(path, ~(is_same | case.shared_with_outputs.get(path, False)), was, now):
                yield found
        elif isinstance(was, str | int) and type(was) is type(now) and was != now:
            yield from compare_values(path, was, now)


def _marked(path: str, mask: Any, expected: NDArray[Any], actual: NDArray[Any]) -> Difference | None:
    """The elements of the mask as a Difference, if there are any."""
    if not (count := int(mask.sum())):
        return None
    first = tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))
    error = max(each.largest_error for each in compare_values(path, expected, actual, Tolerance(0, 0)))
    values = expected[first].item(), actual[first].item()
    return Difference(path, mask.shape, count, error, first, *values, mask=np.asarray(mask))


def _was_left(difference: Difference, before: Mapping[str, Any], after: Mapping[str, Any]) -> bool:
    was, now = before.get(difference.name), after.get(difference.name)
    if difference.mask is None or not isinstance(was, np.ndarray) or not isinstance(now, np.ndarray):
        return False
    return bool(same_elements(was, now)[difference.mask].all())


def _comes_of_poison(difference: Difference, before: Mapping[str, Any]) -> bool:
    was = before.get(difference.name)
    if not isinstance(was, np.ndarray) or not is_float(was) or difference.mask is None:
        return False
    return all(value != value for value in (difference.actual, was[difference.first_index].item()))
