"""Applies the rule of verdicts/replacements.py to a program's functions, and hands the hooks its result.

A function's signature comes from --signature or is built in. Otherwise the hooks ask at its first launch,
and it comes from its library's debug information; or, for an entry of TVM, from the launch's arguments.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from kernyard.build import cache
from kernyard.build.elf import read_elf
from kernyard.build.image import Image
from kernyard.build.shared import MAIN
from kernyard.captures.signatures import signature_from_values
from kernyard.captures.values import decode_dtype
from kernyard.errors import ArgumentError, LoadError
from kernyard.intercept import registers
from kernyard.intercept.hook_table import KnownFunction, StandIn, generate_tables, shapes_of
from kernyard.intercept.library import build_library
from kernyard.intercept.model import Refusal, Substitution, is_named, substitution_for
from kernyard.runtime.access import backend_of
from kernyard.runtime.arguments import View
from kernyard.signature import tvm
from kernyard.signature.model import PointerType, Signature, StructType
from kernyard.targets.registry import DEFAULT_SPEC, connect
from kernyard.verdicts import replacements
from kernyard.verdicts.replacements import Size, names_of


class StandIns:
    """Builds the replacements, and refuses at once what is already known not to fit."""

    def __init__(
        self,
        substitutions: Sequence[Substitution],
        declared: Mapping[str, Signature],
        built_in: Mapping[str, Signature],
        verify: bool,
        refusals: dict[str, Refusal],
    ) -> None:
        self._substitutions, self._declared, self._verify = substitutions, declared, verify
        self._refusals, self._library_count = refusals, 0
        self._signatures = {**built_in, **declared}
        self._images = {each: self._build(each, self._signatures) for each in substitutions}
        self.found: set[str] = set()  # the functions that debug information has made replaceable
        self.symbols: dict[str, KnownFunction | None] = {}
        for each, image in self._images.items():
            if not each.matcher.patterns:
                self.symbols |= dict.fromkeys(image.interface.names)
            paired = {
                x: self._pair(each, image, x, it) for x, it in self._share(each, self._signatures).items()
            }
            self.symbols |= paired
            self._require_a_fit(each, paired)
        self.for_tvm = [
            _stand_in(image, signature)
            for image in self._images.values()
            for signature in map(image.interface.signature, image.interface.export_numbers)
            if signature
        ]

    def _share(self, substitution: Substitution, originals: Mapping[str, Signature]) -> dict[str, Signature]:
        return {
            x: it for x, it in originals.items() if substitution_for(x, self._substitutions) is substitution
        }

    def _build(self, substitution: Substitution, originals: Mapping[str, Signature]) -> Image:
        usable = {x: it for x, it in self._share(substitution, originals).items() if not it.problem}
        with connect(DEFAULT_SPEC, threads=1) as this_machine:
            return replacements.build_replacement(backend_of(this_machine), substitution.replacement, usable)

    def _has_name(self, substitution: Substitution, kernel: str) -> bool:
        return not set(names_of(kernel)).isdisjoint(self._images[substitution].interface.names)

    def is_meant(self, kernel: str) -> bool:
        """Whether --kernel matches it, and a replacement has a kernel of its name."""
        substitution = substitution_for(kernel, self._substitutions)
        return bool(substitution and substitution.matcher.patterns and self._has_name(substitution, kernel))

    def _choose(
        self, substitution: Substitution, image: Image, kernel: str, original: Signature
    ) -> Signature:
        asked, matcher = substitution.replacement.name, substitution.matcher
        if not (matcher.patterns or asked or self._has_name(substitution, kernel)):
            raise ArgumentError(f"{image.request.label} has no kernel of that name")
        like = original if is_named(matcher, kernel) else None
        return replacements.choose_replacement(image, asked, kernel, like)

    def _pair(
        self, substitution: Substitution, image: Image, symbol: str, original: Signature
    ) -> KnownFunction | None:
        """A pattern may also match functions of other libraries, for which the replacement has nothing."""
        matcher, chosen = substitution.matcher, None
        try:
            chosen = self._choose(substitution, image, symbol, original)
            if problem := registers.problem_of(original):
                raise ArgumentError(f"{symbol} cannot be replaced: {problem}")
            replacements.require_match(original, chosen)
            if self._verify:
                _require_copyable(original)
        except ArgumentError as error:
            is_meant = bool(chosen) or symbol in self._declared or self._has_name(substitution, symbol)
            is_chosen = is_named(matcher, symbol) or (is_meant and bool(matcher.patterns))
            is_guess = symbol not in self._declared and symbol != names_of(symbol)[-1] in matcher.patterns
            hint = f"\nif {names_of(symbol)[-1]} is not CBLAS's, declare it with --signature" * is_guess
            self._refusals[symbol] = Refusal(f"{error}{hint}", is_chosen)
            return None
        return KnownFunction(original, _stand_in(image, chosen))

    def _require_a_fit(self, substitution: Substitution, paired: Mapping[str, KnownFunction | None]) -> None:
        """The program is not started for a replacement that fits nothing, or not a declared function."""
        matcher, names = substitution.matcher, self._images[substitution].interface.names
        misfits = [symbol for symbol, known in paired.items() if not known]
        fatal = [x for x in misfits if x in self._declared and is_named(matcher, x)]
        others = set(filter(matcher.matches, names)).difference(*map(names_of, paired))  # for TVM, perhaps
        if len(misfits) == len(paired) and not others:
            fatal += sorted(misfits, key=lambda symbol: not self._has_name(substitution, symbol))
        if fatal:
            raise ArgumentError(self._refusals[fatal[0]].reason)
        if asked := substitution.replacement.name:
            replacements.choose_name(names, asked, asked, self._images[substitution].request.label)

    def answer_for_library(self, question: Mapping[str, Any], directory: str) -> Sequence[int]:
        """All its functions are dealt with together, so that they share one load of a replacement."""
        originals, symbols = (
            self._debugged(question["library"], question["inode"]),
            dict[str, KnownFunction](),
        )
        for each in self._substitutions:
            if share := self._share(each, originals):
                is_complete = not any(
                    map(self._images[each].interface.is_undeclared, self._images[each].interface.names)
                )
                image = (
                    self._images[each] if is_complete else self._build(each, {**self._signatures, **share})
                )
                symbols |= {x: known for x, it in share.items() if (known := self._pair(each, image, x, it))}
        if not symbols:
            return [0]
        self.found |= symbols.keys()
        self._library_count += 1
        library = build_library("tables", [cache.store(generate_tables(symbols).encode(), ".c")])
        os.symlink(library, os.path.join(directory, f"tables-{self._library_count}.so"))
        return [self._library_count]

    def _debugged(self, path: str, inode: int) -> dict[str, Signature]:
        """Of the functions in a library that a replacement could be for, and that nothing else declares."""
        from kernyard.build.declarations import read_debug_information  # brings in the parsers
        from kernyard.build.exports import MAX_DEBUG_BYTES

        with suppress(OSError, LoadError):
            if os.stat(path).st_ino == inode:  # or else it is no longer the file that was loaded
                library = read_elf(path)
                wanted = (
                    set(filter(self._could_replace, library.symbols().functions)) - self._signatures.keys()
                )
                return read_debug_information(library, wanted, (), MAX_DEBUG_BYTES if wanted else 0).functions
        return {}

    def _could_replace(self, symbol: str) -> bool:
        if (substitution := substitution_for(symbol, self._substitutions)) is None:
            return False
        is_for_any = substitution.replacement.name or len(self._images[substitution].interface.names) == 1
        return bool(
            is_for_any or is_named(substitution.matcher, symbol) or self._has_name(substitution, symbol)
        )

    def answer_for_entry(self, question: Mapping[str, Any]) -> Sequence[int]:
        """As `pair` in native/intercept/swap.c reads it."""
        kernel = question["kernel"]
        substitution = substitution_for(tvm.PREFIX + kernel, self._substitutions)
        if substitution is None:
            return [0]
        image = self._images[substitution]
        try:
            values = {label: _value_like(label, *rest) for label, *rest in question["arguments"]}
            original = signature_from_values(kernel, question["prototype"], values)
            chosen = self._choose(substitution, image, kernel, original)
            sources = replacements.pair_parameters(original, chosen)
        except ArgumentError as error:
            self._refusals.setdefault(kernel, Refusal(str(error), bool(substitution.matcher.patterns)))
            return [0]
        places = [(x.image, x.signature.name) for x in self.for_tvm]
        place = places.index((image.path(MAIN), chosen.name))
        return [1 + place, *(~x.value if isinstance(x, Size) else x for x in sources)]


def _stand_in(image: Image, signature: Signature) -> StandIn:
    return StandIn(signature, image.path(MAIN), image.interface.export_numbers[signature.name])


def _value_like(label: str, kind: str, shape: Sequence[int] | None) -> object:
    if kind == "object":
        raise ArgumentError(f"{label} is no number, and no compact tensor in the CPU's memory")
    if kind == "handle":
        return None
    return np.dtype(kind).type(0).item() if shape is None else View(0, 0, decode_dtype(kind), tuple(shape))


def _require_copyable(signature: Signature) -> None:
    for label, parameter, shape in zip(
        signature.labels, signature.parameters, shapes_of(signature), strict=True
    ):
        type_ = parameter.type
        if not isinstance(type_, PointerType) or type_.const or isinstance(type_.to, Signature):
            continue
        if None in shape or not (shape or isinstance(type_.to, StructType)):
            raise ArgumentError(
                f"--verify cannot copy {label}, which has no extent; declare it in --signature, as in "
                f"`float {label}[n]`\n  {signature.text}"
            )
