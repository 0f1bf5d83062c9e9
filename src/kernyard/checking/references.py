"""What candidates are held to. A C file, a Python function and a capture each come to a list of cases."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kernyard.build.request import is_triton_function
from kernyard.captures.matcher import Launches, Matcher, make_matcher
from kernyard.captures.places import namesakes, shown_kernel
from kernyard.captures.reader import Capture, Launch, read_capture
from kernyard.checking.functions import ReferenceFunction, names_function
from kernyard.errors import ArgumentError, listed
from kernyard.verdicts.replacements import Replacement, make_replacement

# Of a capture that has more launches or bytes than this, only some are used, but at least the last number.
MAX_LAUNCHES, MAX_CAPTURED_BYTES, _LEAST_LAUNCHES = 2000, 512 << 20, 64


@dataclass(frozen=True)
class Reference:
    """One of `code`, `function` and `launches` is set."""

    name: str
    paths: tuple[str, ...] = ()  # what candidates must not read
    code: Replacement | None = None
    function: ReferenceFunction | None = None
    launches: Sequence[Launch] = field(default=(), repr=False)
    notices: tuple[str, ...] = ()
    left_out: int = 0  # chosen launches that no candidate is judged on

    @property
    def labelled_launches(self) -> dict[str, Launch]:
        """No two have the same label, though each process counts its launches from 0."""
        ids, labels, found = Counter(launch.id for launch in self.launches), Counter[str](), {}
        for launch in self.launches:
            label = f"launch {launch.id}" + f" of process {launch.process}" * (ids[launch.id] > 1)
            labels[label] += 1  # a process counts anew after exec
            found[label + f" ({labels[label]})" * (labels[label] > 1)] = launch
        return found


def find_reference(
    against: Any,
    kernel: str | None,
    launches: Launches,
    libraries: Sequence[str],
    load_options: Mapping[str, Any],
) -> Reference:
    choice = partial(make_matcher, kernel, launches, libraries)
    listed = list(against) if isinstance(against, list | tuple) else [against]
    if isinstance(against, str | os.PathLike) and os.path.isdir(against):
        return _captured(read_capture(against), choice(), os.fspath(against))
    if isinstance(against, Capture):
        return _captured(against, choice(), against.path)
    if listed and all(isinstance(item, Launch) for item in listed):
        return _captured(listed, choice(), listed[0].directory)
    if launches is not None or libraries:
        raise ArgumentError("launches are chosen from a capture, but the reference is none")
    if is_triton_function(against):
        raise ArgumentError(
            "a function of Triton has no types to draw inputs by; check against a capture of it"
        )
    if callable(against) or (isinstance(against, str | os.PathLike) and names_function(os.fspath(against))):
        function = ReferenceFunction.find(against, "against", kernel)
        return Reference(function.name, (function.path,) if function.path else (), function=function)
    if not listed or not all(isinstance(item, str | bytes | os.PathLike) for item in listed):
        raise ArgumentError(f"against must be a C file, a Python function or a capture; not {against!r:.80}")
    name = " + ".join(os.fspath(item) for item in listed if not isinstance(item, bytes))
    code = make_replacement(listed, load_options)
    paths = tuple(os.path.realpath(file) for file in code.files if not isinstance(file, bytes))
    return Reference(name or "the reference", paths, code)


# Captures


def _captured(launches: Sequence[Launch], matcher: Matcher, path: str) -> Reference:
    # By name and library: the bytes of each launch that has outputs to expect.
    kernels, counts = dict[tuple[str, str | None], dict[int, int]](), Counter[object]()
    within = {}
    for number, launch in enumerate(launches):
        usable = kernels.setdefault(key := (launch.kernel, launch.library), {})
        within[key] = launch.lies_in(matcher)
        if matcher.chooses(launch.id):
            counts[key] += 1
            usable |= {} if launch.error or launch.incomplete else {number: launch.nbytes}
    shared, keys = namesakes(kernels), [key for key in kernels if within[key]]
    labels = {key: shown_kernel(*key, shared.get(key[0], ())) for key in kernels}
    keys = [key for key in keys if matcher.matches(key[0])] or keys  # the name is then the candidates'
    if len(keys) != 1:
        how = "--kernel and --in (within=)" if shared or matcher.libraries else "--kernel"
        raise ArgumentError(
            f"choose one of the capture's kernels with {how}: {listed(labels.values(), 20)}"
            if kernels
            else f"{path} has no launches"
        )
    sizes, name, count = kernels[keys[0]], labels[keys[0]], counts[keys[0]]
    if not (numbers := list(sizes)):
        raise ArgumentError(f"{path} has no chosen launch of {name} that is complete and returned")
    first = launches[numbers[0]]
    if first.is_of_driver:  # a candidate is built once, into one program
        numbers = [number for number in numbers if launches[number].code_key == first.code_key]
    why = ["failed, are incomplete or are of another program"] * (len(numbers) < count)
    fitting = len(numbers) * MAX_CAPTURED_BYTES // max(sum(map(sizes.__getitem__, numbers)), 1)
    if len(numbers) > (most := min(MAX_LAUNCHES, max(fitting, _LEAST_LAUNCHES))):
        why.append("are too many or too large to be held at once")
        numbers = [numbers[i * (len(numbers) - 1) // (most - 1)] for i in range(most)]
    notices = [f"the capture was cut short: {reason}" for reason in getattr(launches, "cut_short", ())]
    if left := count - len(numbers):
        notices.append(
            f"{left:,} of the {count:,} launches of {name} are left out, as they {', or '.join(why)}; "
            "choose others with --launches (launches=)"
        )
    chosen = [launches[number] for number in numbers]
    return Reference(path, (os.path.realpath(path),), launches=chosen, notices=tuple(notices), left_out=left)
