"""Which kernels, and which of their launches. native/captures/matcher.h does the matching."""

from __future__ import annotations

import itertools
import operator
import os
import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TypeAlias

from kernyard import _native
from kernyard.errors import ArgumentError
from kernyard.runtime.overlaps import overlapping
from kernyard.verdicts.replacements import names_of

Launches: TypeAlias = str | int | Iterable[int] | None

_LAST_ID = (1 << 64) - 1
_MAX_RANGES = 1_000_000
_RANGE = re.compile(r"\s*([0-9]{1,19})\s*(-\s*([0-9]{1,19})?\s*)?")


def near_names(pattern: str, symbols: Iterable[str]) -> list[str]:
    wanted = pattern.strip("*?").lower()
    spelled = {name.lower(): symbol for symbol in symbols for name in names_of(symbol)}
    close = get_close_matches(wanted, [x for x in spelled if abs(len(x) - len(wanted)) < 5], 5, 0.7)
    containing = sorted((x for x in spelled if wanted and wanted in x), key=len)[:5]
    return list(dict.fromkeys(spelled[name] for name in (*close, *containing)))


@dataclass(frozen=True)
class Matcher:
    patterns: tuple[str, ...]  # shell globs, which add up; none for every kernel
    ranges: bytes  # sorted and disjoint, as an array of ky_id_range

    def matches(self, name: str) -> bool:
        pairs = itertools.product(map(os.fsencode, self.patterns), map(os.fsencode, names_of(name)))
        return not self.patterns or any(itertools.starmap(_native.match_name, pairs))

    def chooses(self, launch_id: int) -> bool:
        return _native.match_id(self.ranges, launch_id)


def make_matcher(kernel: str | list[str] | None = None, launches: Launches = None) -> Matcher:
    """`launches` is an id, several, or text such as `0,5-9,100-`. Raises ArgumentError."""
    patterns = () if kernel is None else tuple(kernel) if isinstance(kernel, list | tuple) else (kernel,)
    for each in patterns:
        if not isinstance(each, str) or not each or "\0" in each:
            raise ArgumentError(f"kernel is {each!r}, but must be a name, or a pattern such as 'conv*'")
    groups = overlapping(_ranges(launches), lambda ids: (ids[0], ids[1] + 2))  # neighbours join too
    if not (merged := [struct.pack("<2Q", group[0][0], max(last for _, last in group)) for group in groups]):
        raise ArgumentError("launches is empty, so nothing would match; leave it out for all")
    return Matcher(patterns, b"".join(merged))


def _ranges(launches: Launches) -> list[tuple[int, int]]:
    if launches is None:
        return [(0, _LAST_ID)]
    if isinstance(launches, str):
        return [_parse_range(text) for text in launches.split(",")]
    if isinstance(launches, range) and launches.step == 1 and launches:
        return [(_checked_id(launches.start), _checked_id(launches.stop - 1))]
    ranges = []
    for each in launches if isinstance(launches, Iterable) else [launches]:
        ranges.append((_checked_id(each),) * 2)
        if len(ranges) > _MAX_RANGES:
            raise ArgumentError(f"launches has over {_MAX_RANGES} ids; give ranges, such as '0-99,500-'")
    return ranges


def _checked_id(value: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= value <= _LAST_ID:
        raise ArgumentError(f"launches has {value!r}, but an id is an integer from 0")
    return operator.index(value)


def _parse_range(text: str) -> tuple[int, int]:
    if not (match := _RANGE.fullmatch(text)):
        raise ArgumentError(f"launches has {text[:40]!r}, but takes ids and ranges, such as 0,5-9,100-")
    first = int(match[1])
    last = int(match[3]) if match[3] else _LAST_ID if match[2] else first
    if last < first:
        raise ArgumentError(f"launches has the range {text.strip()}, which ends before it starts")
    return first, last
