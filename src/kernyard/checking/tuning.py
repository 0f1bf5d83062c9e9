"""The variants of one file that `tune` tries."""

from __future__ import annotations

import math
import operator
import random
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from kernyard.checking.candidates import Candidate, pack
from kernyard.checking.inputs import points_of, swept_names
from kernyard.errors import ArgumentError
from kernyard.signature import extent as extents
from kernyard.signature.extent import Extent
from kernyard.signature.formulas import parse_formulas

FLAGS = "flags"  # the key of `vary` that is no macro
MAX_VARIANTS = 100_000

_MOST_CONSIDERED = 1_000_000  # by where=
_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(s|m|min|h)")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}


def read_budget(budget: object) -> tuple[int | None, float | None]:
    """The most variants, or the most seconds."""
    if budget is None:
        return None, None
    text = str(budget).strip()
    if re.fullmatch(r"[0-9]{1,9}", text) and int(text):
        return int(text), None
    if match := _DURATION.fullmatch(text):
        return None, float(match[1]) * _SECONDS[match[2]]
    raise ArgumentError(
        f"budget is {budget!r}, but must be a number of variants, or a time such as '90s' or '5m'"
    )


def flag_sets(lists: Mapping[str, Sequence[Any]]) -> list[list[str]]:
    return [_words(flags) for flags in lists.get(FLAGS, ())]


def make_variants(
    base: Candidate,
    lists: Mapping[str, Sequence[Any]],
    budget: object,
    seed: int,
    is_wanted: Callable[[Mapping[str, Any]], bool] | None = None,
) -> list[Candidate]:
    """The whole grid; or with a budget, a random sample in random order."""
    if not lists:
        raise ArgumentError(
            "there is nothing to vary; give a macro and its values, as in --vary TILE=8,16,32"
        )
    _check_macros(base, [name for name in lists if name != FLAGS])
    count, seconds = read_budget(budget)
    total = math.prod(map(len, lists.values()))
    is_sampled = seconds is not None or (count or total) < total
    most = count or (MAX_VARIANTS if is_sampled else total)
    if min(most, total) > (_MOST_CONSIDERED if is_wanted and not is_sampled else MAX_VARIANTS):
        raise _too_many(f"{total:,} variants")
    strides = {name: math.prod(map(len, [*lists.values()][place:])) for place, name in enumerate(lists, 1)}
    variants = (
        {name: values[number // strides[name] % len(values)] for name, values in lists.items()}
        for number in islice(_shuffled(total, seed) if is_sampled else range(total), _MOST_CONSIDERED)
    )
    chosen = list(islice(filter(is_wanted, variants), min(most, MAX_VARIANTS + 1)))
    if len(chosen) > MAX_VARIANTS:
        raise _too_many("too many variants")
    if not chosen:
        considered = f"{total:,}" if total <= _MOST_CONSIDERED else f"{_MOST_CONSIDERED:,} sampled"
        raise ArgumentError(f"where is true for none of the {considered} variants")
    return [with_variant(base, variant) for variant in chosen]


def _too_many(what: str) -> ArgumentError:
    return ArgumentError(f"there are {what}, over the limit of {MAX_VARIANTS:,}; give a budget")


def _shuffled(total: int, seed: int) -> Iterator[int]:
    """Fisher and Yates's shuffle, of a range that may be too long to list."""
    generator, moved = random.Random(seed), dict[int, int]()
    for place in range(total):
        other = generator.randrange(place, total)
        yield moved.get(other, other)
        moved[other] = moved.pop(place, place)


def read_condition(
    where: object, lists: Mapping[str, Sequence[Any]], given: Mapping[str, Any], sweep: Mapping[str, Any]
) -> Callable[[Mapping[str, Any]], bool] | None:
    """It may use the macros, and the arguments that are `given` or swept. It must hold at every size."""
    if where is None:
        return None
    if not isinstance(where, str):
        raise ArgumentError(
            f"where is {where!r:.80}, but must be a C expression, such as 'ROWS * COLUMNS <= 64'"
        )
    known = [*(name for name in lists if name != FLAGS), *given, *chain(*map(swept_names, sweep))]
    conditions = parse_formulas(where, list(dict.fromkeys(known)), "where")
    used = {extents.root_of(x) for condition in conditions for x in extents.references(condition)}
    swept = {key: values for key, values in sweep.items() if used.intersection(swept_names(key))}
    sizes = [values for _, values in points_of(swept)]

    def holds(values: Mapping[str, Any]) -> bool:
        try:
            return all(extents.evaluate(each, partial(_integer, values)) for each in conditions)
        except ArithmeticError as error:
            shown = ", ".join(f"{name}={values[name]}" for name in sorted(used))
            raise ArgumentError(f"where: {where} {error} for {shown}") from None

    return lambda variant: all(holds({**given, **size, **variant}) for size in sizes)


def _integer(values: Mapping[str, Any], reference: Extent) -> int:
    """A macro without a value is 1. Text is read as C reads it."""
    value = values[name := extents.root_of(reference)]
    with suppress(TypeError, ArgumentError):
        if not isinstance(value, str):
            return 1 if value is None else operator.index(value)
        if isinstance(number := parse_formulas(value, (), name)[0], int):
            return number
    raise ArgumentError(f"where uses {name}, but its value {value!r:.80} is no integer")


def with_variant(base: Candidate, variant: Mapping[str, Any]) -> Candidate:
    macros = {name: value for name, value in variant.items() if name != FLAGS}
    flags = _words(variant.get(FLAGS, ()))
    options = {
        **base.code.options,
        "define": {**(base.code.options.get("define") or {}), **macros},
        "flags": [*(base.code.options.get("flags") or ()), *flags],
    }
    name = " ".join([*(f"{name}={value}" for name, value in macros.items()), *flags])
    return Candidate(name or "no flags", replace(base.code, options=options), variant)


def _words(flags: Any) -> list[str]:
    try:
        return shlex.split(flags) if isinstance(flags, str) else list(flags)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"vary: {flags!r} is not a set of flags: {error}") from None


def _check_macros(base: Candidate, names: Sequence[str]) -> None:
    """Either mistake would give variants that are all the same."""
    bundle = pack(base.code, is_trusted=True)
    texts = [*bundle.contents.values(), *(file for file in bundle.request.files if isinstance(file, bytes))]
    text = b"\n".join(texts).decode("latin-1")
    for name in names:
        if name in ("num_warps", "num_stages") and "triton" in text:
            continue
        word = re.escape(name)
        if not re.search(rf"\b{word}\b", text):
            raise ArgumentError(f"{base.name} does not use the macro {name}")
        is_tested = re.search(rf"#\s*ifn?def\s+{word}\b|\bdefined\s*\(?\s*{word}\b", text)
        if re.search(rf"(?m)^\s*#\s*define\s+{word}\b", text) and not is_tested:
            raise ArgumentError(
                f"{base.name} defines {name} itself; put that between #ifndef {name} and #endif"
            )
