"""The one judge of a launch against what is expected of it, for any runtime and any target."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from kernyard.errors import listed
from kernyard.runtime.access import backend_of, kernel_as
from kernyard.runtime.allocator import round_up
from kernyard.runtime.arguments import GUARD_BYTES, JUDGED, SURROUNDINGS, Arguments, View
from kernyard.runtime.arrays import VECTOR_ALIGNMENT
from kernyard.runtime.backend import Cost
from kernyard.runtime.kernel import Kernel
from kernyard.runtime.module import Module
from kernyard.runtime.scalars import dtype_of, integer_of
from kernyard.runtime.walking import RESULT, Location, walk
from kernyard.signature.model import (
    MAX_PARAMETERS,
    ArrayType,
    Parameter,
    PointerType,
    Scalar,
    Signature,
    Void,
    flatten_array,
)
from kernyard.verdicts.comparison import (
    Difference,
    Slack,
    Tolerance,
    compare_values,
    is_float,
    is_like,
    marked,
    same_elements,
    sketch,
)
from kernyard.verdicts.fitting import Size, arguments_for, as_original, pair_parameters
from kernyard.verdicts.uses import as_compared, longest_step, masks_of, written_gaps, zeros_for_nulls
from kernyard.verdicts.verdict import Reason, Verdict

ADDRESS = "an address"  # stands for a pointer among the outputs, of which only "not NULL" can be compared
POISON_HINT = ". {} starts as NaN, in case it is read before it is written"
OVERRUNS = {
    "before": "wrote before the start of {}",
    "past": "wrote past the end of {}",
    "gap": "wrote {}, which lies in a gap between the elements that it may touch",
}
ORDINARY, GIVEN = "ordinary", "given"  # two families of a check's inputs; of the second, the user made all
_WIDE_SURROUNDINGS, _AMPLE_MEMORY = 1024, 16 << 20  # bytes; a smaller target gets narrower ones
_COMPARED_AS_BYTES = 1 << 16  # below this, two copies are quicker than a mask
_NUMBERS = (int, float, np.number)  # which are passed by value


class Sides(NamedTuple):
    """A launch's values by path. Numbers keep their C type, which decides how closely they must agree."""

    outputs: dict[str, Any]  # the result, and all that the kernel may write
    inputs: dict[str, Any]  # the arrays and members that it may only read


def sides_of(signature: Signature, values: Mapping[str, Any], result: Any = None) -> Sides:
    sides, root = Sides({}, {}), Location(type=signature)
    parameters = signature.by_label
    if not isinstance(signature.result, Void):
        _sort_into(sides, result, root.within(RESULT))
    for label, value in values.items():
        type_ = parameters[label].type if label in parameters else None
        if isinstance(value, np.ndarray) and isinstance(type_, PointerType):  # most are, and need no walk
            (sides.inputs if type_.const else sides.outputs)[label] = value
        elif not isinstance(value, _NUMBERS):
            _sort_into(sides, value, root.within(label))
    return sides


def _sort_into(sides: Sides, whole: Any, start: Location) -> None:
    for place, value in walk(whole, start, _joined):
        is_array, type_ = isinstance(value, np.ndarray), place.type
        is_output = place.holds_writable if is_array else place.is_writable
        if isinstance(type_, PointerType) and not is_array:
            if is_output:
                sides.outputs[place.path] = value if isinstance(value, str | None) else ADDRESS
        elif value is not None and (is_output or place.depth > 1 or isinstance(type_, PointerType)):
            side = sides.outputs if is_output else sides.inputs
            side[place.path] = _typed(type_, value) if isinstance(type_, Scalar) else value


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


@dataclass(frozen=True, eq=False)
class Case:
    """A launch, and what is expected of it."""

    signature: Signature  # the original's, which alone says what is compared
    arguments: Arguments
    expected: Mapping[str, Any] | None  # outputs by path; None if they are not known
    label: str = ""  # such as "n=17, input 2"
    slack: Mapping[str, Slack] | None = field(default=None, repr=False)  # by path, once it is measured
    size: str = ""  # in a check: such as "n=17"
    family: str = ""  # and the kind of input, such as "sparse"

    @cached_property
    def before(self) -> Sides:
        return sides_of(self.signature, self.arguments.resolved())

    @property
    def is_usual(self) -> bool:
        """Whether its numbers are not of a kind that was chosen to be hard."""
        return self.family in ("", ORDINARY, GIVEN)

    def surrounded(self, byte: int | None) -> Case:
        """The same launch with that byte around its arrays."""
        options = {name: value for name, value in self.arguments.options.items() if name != SURROUNDINGS}
        options |= {} if byte is None else {SURROUNDINGS: byte}
        return replace(self, arguments=replace(self.arguments, options=options))

    def with_options(self, options: Mapping[str, Any]) -> Case:
        if not options:
            return self
        return replace(self, arguments=replace(self.arguments, options={**self.arguments.options, **options}))

    def bare(self) -> Case:
        """With nothing around its arrays but the target's own guards."""
        return self.surrounded(None) if SURROUNDINGS in self.arguments.options else self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "before"}  # views become copies


def out_arrays(signature: Signature, arguments: Arguments) -> list[str]:
    """The labels of the KY_OUT parameters that are given an array."""
    pairs = signature.by_label.items()
    return [
        label for label, parameter in pairs if parameter.out and isinstance(arguments.values.get(label), View)
    ]


class Answer(NamedTuple):
    """A copy of a launch's arguments after a kernel ran on it."""

    arguments: Arguments
    values: dict[str, Any]  # on those memories
    cost: Cost = Cost()


class JudgedKernel:
    """A kernel that is called so that all it does shows, whatever it declares of its parameters."""

    def __init__(
        self, module: Module, own: Signature, timeout: float | None, is_original: bool = False
    ) -> None:
        """The original itself always fits, though its types may be those of another machine."""
        self.module, self.own, self.timeout, self._is_original = module, own, timeout, is_original
        backend, capabilities = backend_of(module.target), module.target.capabilities
        self._known = backend.launch_options
        self._margin = 0 if capabilities.survives_crash else GUARD_BYTES  # those have their own
        pointers = [each.type.size for each in own.parameters if isinstance(each.type, PointerType)]
        self._address = Parameter(None, PointerType(Void(), False, max(pointers, default=0)))
        wide = _WIDE_SURROUNDINGS if backend.memory >= _AMPLE_MEMORY else VECTOR_ALIGNMENT
        self._surroundings = wide if capabilities.raw_pointers and pointers else 0
        self._original: Signature | None = None  # of the forms; it is slow to hash
        self._forms: dict[object, tuple[list[int | Size], Kernel]] = {}

    def _around(self, case: Case) -> int:
        """How many bytes on each side of its memories a launch takes along.

        A target copies only what is passed. So the whole memories, with what surrounds their arrays, are
        passed as further arguments, which the kernel never sees.
        """
        original, arguments = case.signature, case.arguments
        # OpenBLAS loads up to a step past an array's end, and does not use it.
        may_overshoot = self._is_original and self._surroundings >= _WIDE_SURROUNDINGS and original.uses
        if not may_overshoot and SURROUNDINGS not in arguments.options:
            return 0
        has_room = len(self.own.parameters) + len(arguments.memories) <= MAX_PARAMETERS
        # An array that is copied, to be reordered or aligned, has no surroundings.
        if self.own.passing or original.passing:
            orders = [
                [x.is_fortran for x in each.parameters if x.extents[1:]] for each in (self.own, original)
            ]
            has_room &= orders[0] == orders[1] or not any(map(any, orders))
        views, phases = arguments.views.values(), arguments.phases
        if not has_room or any((phases[x.memory] + x.offset) % x.dtype.alignment for x in views):
            return 0
        step = longest_step(original, arguments) if may_overshoot else 0
        return self._surroundings + round_up(step, VECTOR_ALIGNMENT)

    def prepare(self, case: Case) -> tuple[Callable[..., Any], Answer]:
        """A call on a fresh copy of the arguments, and that copy. Raises ArgumentError if it does not fit."""
        original, arguments = case.signature, case.arguments
        around = self._around(case)
        copy = arguments.for_call(self._margin or around)
        values, wholes = copy.resolved(), copy.memories if around else ()
        if original is not self._original and original != self._original:
            self._forms.clear()
        self._original = original
        texts = frozenset(label for label, value in values.items() if isinstance(value, str | bytes))
        given = values | zeros_for_nulls(original, values) if self._is_original else values
        nulls = frozenset(label for label, value in given.items() if value is None)
        if (form := self._forms.get(key := (texts, nulls, len(wholes), self.timeout))) is None:
            sources = pair_parameters(original, self.own, self._is_original)
            signature = as_original(self.own, original, sources, texts)
            # A kernel need not read all that it declares, as under a factor of zero.
            sized = (
                replace(x, extents=(0,)) if x.name in nulls and x.extents else x for x in signature.parameters
            )
            signature = replace(signature, parameters=(*sized, *(self._address,) * len(wholes)))
            form = self._forms[key] = sources, kernel_as(self.module, signature, {"timeout": self.timeout})
        sources, kernel = form
        options = {name: value for name, value in copy.options.items() if name in self._known}
        if JUDGED in self._known:
            views = (pair for pair in enumerate(copy.values.values()) if isinstance(pair[1], View))
            options[JUDGED] = {i: (view, copy.memories[view.memory]) for i, view in views}
        passed = arguments_for(original, sources, given)
        return partial(_call, kernel.options(**options) if options else kernel, [*passed, *wholes]), Answer(
            copy, values
        )

    def run(self, case: Case, is_measured: bool = False) -> Answer:
        call, answer = self.prepare(case)
        return Answer(answer.arguments, answer.values, call(is_measured))


def _call(kernel: Kernel, values: Sequence[Any], is_measured: bool = False) -> Cost:
    return kernel.measure(*values) if is_measured else Cost(kernel(*values))


def outputs_of(case: Case, answer: Answer) -> dict[str, Any]:
    return sides_of(case.signature, answer.values, answer.cost.result).outputs


def compare_outputs(case: Case, actual: Mapping[str, Any], tolerance: Tolerance) -> list[Difference]:
    before, comparisons = case.before.outputs, list[Difference]()
    kept = masks_of(case.signature, case.arguments, "kept", case.expected)
    for path, expected in (case.expected or {}).items():
        found: Any = actual.get(path)
        if path in kept and is_like(found, expected) and found.shape == kept[path].shape:
            if not kept[path].any():
                continue
            found = as_compared(case.signature.uses[path], kept[path], expected, found)
        comparisons += compare_values(path, expected, found, tolerance, before.get(path), case.slack)
    return comparisons


def differences(case: Case, actual: Mapping[str, Any], tolerance: Tolerance) -> list[Difference]:
    """Only of the outputs that differ."""
    return [each for each in compare_outputs(case, actual, tolerance) if each.count]


def judge(case: Case, answer: Answer, tolerance: Tolerance) -> Verdict:
    """Of a kernel that has returned."""
    before, after = case.before.outputs, sides_of(case.signature, answer.values, answer.cost.result)
    changed, overruns = (
        list(_changed_inputs(case, after.inputs)),
        [(x, "past" if past else "before") for x, past in answer.arguments.overruns()],
    )
    overruns += [(place, "gap") for place in written_gaps(case.signature, case.arguments, answer.values)]
    if case.expected is None and after.outputs and not changed and not overruns:
        message = "it returned, but the outputs to expect are missing"
        return Verdict(Reason.UNVERIFIED, message, cost=answer.cost)
    comparisons = compare_outputs(case, after.outputs, tolerance)
    is_right = None
    if tolerance.compare and case.expected and not changed and not overruns:
        is_right = tolerance.compare(case.arguments.resolved(), case.expected, after.outputs)
    if is_right:
        comparisons = [Difference(each.name, each.shape, 0, each.largest_error) for each in comparisons]
    differing = [each for each in comparisons if each.count]
    unwritten = [each.name for each in differing if each.is_left]
    verdict = verdict_of_findings(comparisons, changed, unwritten, overruns)
    if is_right is False:
        reason = Reason.WRONG if verdict.ok else verdict.reason
        verdict = replace(verdict, reason=reason, message=f"the comparer rejects it; {verdict.message}")
    message = f"{case.label}: {verdict.message}" if case.label and not verdict.ok else verdict.message
    if (
        verdict.reason is Reason.WRONG
        and differing
        and case.is_usual
        and _comes_of_poison(differing[0], before.get(differing[0].name))
    ):
        message += POISON_HINT.format(differing[0].name)
    maps = {x.name: sketch(x.mask) for x in changed or differing if x.mask is not None and x.mask.ndim}
    return Verdict(verdict.reason, message, verdict.comparisons, answer.cost, maps=maps)


def verdict_of_findings(
    compared: Sequence[Difference],
    changed_inputs: Sequence[Difference] = (),
    unwritten: Collection[str] = (),
    overruns: Sequence[tuple[str, str]] = (),
) -> Verdict:
    """Ranks and words what was seen of one launch, here or by --verify inside a program.

    unwritten: the outputs whose differing elements are all as they were before the launch.
    overruns: the arrays that were written next to, each with a key of OVERRUNS.
    """
    differing = [each for each in compared if each.count]
    if overruns:
        reason = Reason.WROTE_OUT_OF_BOUNDS
        parts = [OVERRUNS[where].format(name) for name, where in overruns]
    elif changed_inputs:
        reason, parts = Reason.CHANGED_INPUT, [_changed(each) for each in changed_inputs]
        compared = [*compared, *changed_inputs]
    elif differing and all(each.name in unwritten for each in differing):
        reason, parts = Reason.LEFT_OUTPUT_UNWRITTEN, [_unwritten(each) for each in differing]
    else:
        reason, parts = Reason.WRONG if differing else Reason.CORRECT, list(map(str, differing or compared))
    kept = tuple(each if each.mask is None else replace(each, mask=None) for each in compared)
    return Verdict(reason, listed(parts, 4, "; ") or "it has no outputs to compare", kept)


def _changed(each: Difference) -> str:
    many = f"changed {each.count} of the {each.size} elements of {each.name}, first {each.first}"
    return many if each.first_index else f"changed {each.name}"


def _unwritten(each: Difference) -> str:
    many = f"{each.name}: {each.count} of {each.size} elements were not written, first {each.first}"
    return many if each.first_index else f"{each.name} was not written"


def _changed_inputs(case: Case, after: Mapping[str, Any]) -> Iterator[Difference]:
    """Bit for bit, but for what an input shares with an output."""
    for path, was in case.before.inputs.items():
        now: Any = after.get(path)
        if isinstance(was, np.ndarray) and is_like(now, was):
            if was.nbytes < _COMPARED_AS_BYTES and was.tobytes() == now.tobytes():
                continue
            if (is_same := same_elements(was, now)).all():
                continue
            if path not in case.arguments.views and is_float(was):  # a member has been through a Python float
                is_same |= (was != was) & (now != now)
            touched = masks_of(case.signature, case.arguments, "touched")
            is_same |= case.arguments.shared_with(case.before.outputs, touched).get(path, False)
            if not is_same.all():
                error = max(each.largest_error for each in compare_values(path, was, now))
                yield marked(Difference(path, was.shape, 0, error), ~is_same, was, now)
        elif isinstance(was, str | int) and type(was) is type(now) and was != now:
            yield from compare_values(path, was, now)


def _comes_of_poison(difference: Difference, was: Any) -> bool:
    if difference.mask is None or not isinstance(was, np.ndarray) or not is_float(was):
        return False
    return all(value != value for value in (difference.actual, was[difference.first_index].item()))
