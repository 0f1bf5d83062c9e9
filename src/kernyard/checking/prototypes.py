"""The prototype that a Python function is the reference for."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from kernyard.checking.candidates import Candidate, pack
from kernyard.checking.dispatch import dispatch
from kernyard.checking.examine import CANDIDATES_FAULT, describe, verdict_of_fault
from kernyard.checking.faults import verdict_of_lost
from kernyard.checking.target import Setup
from kernyard.errors import ArgumentError, LoadError
from kernyard.intercept.declared import read_signatures
from kernyard.signature import extent as extents
from kernyard.signature.encoding import dump_signatures
from kernyard.signature.extent import Extent
from kernyard.signature.model import PointerType, Scalar, Signature
from kernyard.verdicts.verdict import Verdict

_ADVICE = "a Python reference has no prototype of its own, so give one with --signature (signatures=)"


class NothingBuildsError(Exception):
    """So there is no prototype for a Python reference. It has each candidate's verdict, by number."""

    def __init__(self, verdicts: dict[int, Verdict]) -> None:
        self.verdicts = verdicts


def declared_signature(options: Mapping[str, Any], name: str | None) -> Signature:
    reading = {key: options.get(key) for key in ("signatures", "include", "define")}
    declared = read_signatures(reading, lambda _: True)
    if name in declared:
        return declared[name]
    declared = {key: each for key, each in declared.items() if not key.startswith(("ky_", "__"))}
    if len(declared) != 1:
        raise ArgumentError(
            f"choose one of the declared functions with --kernel: {', '.join(declared) or 'none'}"
        )
    return next(iter(declared.values()))


def undisputed_signature(
    setup: Setup, candidates: Sequence[Candidate], executor: Executor, is_sampled: bool
) -> Signature:
    """That which all candidates declare, if it leaves them no say in how much is checked.

    One that declares no extents says nothing against those of the others. Under a budget of time
    (`is_sampled`) most variants are never built, so the first that build speak for their source.
    """
    found: dict[int, Signature] = {}
    faults: dict[int, Verdict] = {}

    def tasks() -> Iterator[tuple[int, tuple[Any, ...]]]:
        for number, candidate in enumerate(candidates):
            if is_sampled and found:
                return
            try:
                yield number, (setup, pack(candidate.code, setup.hidden))
            except LoadError as error:
                faults[number] = verdict_of_fault(error)

    for number, result in dispatch(executor, describe, tasks()):
        if isinstance(result, CANDIDATES_FAULT):
            faults[number] = verdict_of_fault(result)
        elif isinstance(result, Exception):
            faults[number] = verdict_of_lost(result)
        else:
            found[number] = result[0]
    if not found:
        raise NothingBuildsError(faults)
    first, *others = [n for n in sorted(found) if _has_extents(found[n])] or sorted(found)
    for number in others:
        if _form(found[number]) != _form(found[first]):
            listed = "".join(f"\n  {candidates[n].name}: {found[n].text}" for n in (first, number))
            raise ArgumentError(f"the candidates declare different prototypes; {_ADVICE}{listed}")
    if not _spans_its_sizes(found[first]):
        raise ArgumentError(
            f"a candidate's prototype would decide how much is checked; {_ADVICE}\n  {found[first].text}"
        )
    return found[first]


def _has_extents(signature: Signature) -> bool:
    return any(parameter.extents for parameter in signature.parameters)


def _form(signature: Signature) -> object:
    return dump_signatures([Signature("", signature.result, signature.parameters, "")])


def _spans_its_sizes(signature: Signature) -> bool:
    """Whether its inputs' extents only grow with the integers that the user gives, and use them all."""
    read = [x for each in signature.parameters if not each.out for x in each.extents]
    pairs = signature.by_label.items()
    integers = {label for label, x in pairs if isinstance(x.type, Scalar) and x.type.is_integer}
    if not any(isinstance(each.type, PointerType) and each.extents for each in signature.parameters):
        return True  # the user then says how long each array is
    return all(map(_only_grows, read)) and integers <= signature.sizes


def _only_grows(extent: Extent | None) -> bool:
    if isinstance(extent, tuple) and not extents.is_reference(extent):
        return extent[0] in ("+", "*") and all(map(_only_grows, extent[1:]))
    return not isinstance(extent, int) or extent > 0
