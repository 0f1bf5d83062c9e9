"""Applies the rule of verdicts/replacements.py to a program's functions, and hands the hooks its result.

A function's signature comes from --signature. Otherwise the hooks ask at its first launch, and it is built
in or comes from its library's debug information; or, for an entry of TVM, from the launch's arguments.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernyard.build.image import Image
from kernyard.build.shared import MAIN
from kernyard.captures.signatures import signature_from_values
from kernyard.captures.values import decode_dtype
from kernyard.errors import ArgumentError
from kernyard.intercept import registers
from kernyard.intercept.functions import FunctionHooks
from kernyard.intercept.hook_table import KnownFunction, StandIn, generate_tables, shapes_of
from kernyard.intercept.library import build_library
from kernyard.intercept.model import Refusal, Substitution, Tally, is_named, substitution_for
from kernyard.intercept.reach import Way
from kernyard.runtime.access import backend_of
from kernyard.runtime.arguments import View
from kernyard.signature import tvm
from kernyard.signature.blas.declarations import Dialect, signature_of, signatures_of
from kernyard.signature.model import PointerType, Signature, StructType
from kernyard.targets.registry import DEFAULT_SPEC, connect, usable_cpus
from kernyard.verdicts import replacements
from kernyard.verdicts.fitting import Size, pair_in_place, pair_parameters
from kernyard.verdicts.replacements import has_own_name, names_of

_GUEST_SOURCES = ["intercept/guest.c", "core/core.c", "core/group.c", "hosted/loader.c", "hosted/threads.c"]


@dataclass(frozen=True, eq=False)
class _Built(Substitution):
    image: Image

    def is_for(self, kernel: str) -> bool:
        """Whether a name says so: that of a --kernel, or that of one of its own kernels."""
        return is_named(self.matcher, kernel) or has_own_name(self.image, kernel)

    def choose(self, kernel: str, original: Signature) -> Signature:
        asked = self.name_for(kernel, self.image.interface.names)
        like = original if self.is_for(kernel) else None
        return replacements.choose_replacement(self.image, asked, kernel, like)

    def stand_in(self, signature: Signature, sources: Sequence[int | Size] = ()) -> StandIn:
        number = self.image.interface.export_numbers[signature.name]
        return StandIn(signature, self.image.path(MAIN), number, sources)


class SwapHooks(FunctionHooks):
    def _make_tables(self) -> str:
        """Builds the replacements, and refuses at once what is already known not to fit."""
        self._built = [self._build(each, self._declared) for each in self.substitutions]
        meant = {it.name: x for x, it in reversed(self._built_in.items()) if self._is_meant_for(x)}
        usual = {x: signature_of(self._built_in[x], Dialect()) for x in reversed(meant.values())}
        self._built = [self._rebuilt(each, self._share(each, usual)) for each in self._built]
        self._for_tvm: list[StandIn] = []
        for each in self._built:
            interface = each.image.interface
            if not each.matcher.patterns:
                self._symbols |= dict.fromkeys(interface.names)
                self._unnamed.update(interface.names)
            paired = {x: self._pair(each, x, it) for x, it in self._share(each, self._declared).items()}
            self._symbols |= paired
            paired |= {x: self._pair_any_dialect(each, x) for x in self._share(each, usual)}
            self._require_a_fit(each, paired)
            self._for_tvm += map(
                each.stand_in, filter(None, map(interface.signature, interface.export_numbers))
            )
        guest = build_library("guest", _GUEST_SOURCES, ["-ftls-model=initial-exec"])
        self.settings |= {"guest": guest, "threads": str(usable_cpus())}
        return generate_tables(self._symbols, self._for_tvm, built_in=self._built_in)

    def _share(self, of: Substitution, originals: Mapping[str, Signature]) -> dict[str, Signature]:
        chosen = {symbol: substitution_for(symbol, self.substitutions) for symbol in originals}
        return {x: originals[x] for x, it in chosen.items() if it and it.replacement is of.replacement}

    def _build(self, substitution: Substitution, originals: Mapping[str, Signature]) -> _Built:
        wanted = substitution.replacement
        usable = {x: it for x, it in self._share(substitution, originals).items() if not it.problem}
        with connect(DEFAULT_SPEC, threads=1) as here:
            image = replacements.build_replacement(backend_of(here), wanted.request(), wanted.name, usable)
        return _Built(substitution.matcher, wanted, image)

    def _rebuilt(self, built: _Built, originals: Mapping[str, Signature]) -> _Built:
        """A binary without debug information has the signatures of what it replaces."""
        image = built.image
        is_assumed = image.request.declared or any(map(image.interface.is_undeclared, image.interface.names))
        return self._build(built, {**self._declared, **originals}) if originals and is_assumed else built

    def _is_meant_for(self, symbol: str) -> bool:
        built = substitution_for(symbol, self._built)
        return bool(built and built.matcher.patterns) or self._needs_signature(symbol)

    def refusal_of(self, tally: Tally) -> Refusal | None:
        refusal, built = super().refusal_of(tally), substitution_for(tally.name, self._built)
        if refusal and refusal.reason is None and built and tally.name in self._built_in:
            self._pair_any_dialect(built, tally.name)  # which says why it was never asked about
            return super().refusal_of(tally)
        return refusal

    def _is_chosen(self, kernel: str) -> bool:
        """So is one that --kernel only matches, if a replacement has a kernel of its name."""
        built = substitution_for(kernel, self._built)
        is_meant = bool(built and built.matcher.patterns and has_own_name(built.image, kernel))
        return is_meant or super()._is_chosen(kernel)

    def _why_left_alone(self, way: Way, declared: str, is_own: bool) -> str | None:
        """A function that an installed file keeps to itself may well be a mere namesake."""
        if not (is_own or declared in self._built_in or way.function.is_exported):
            return "it is private to an installed file; if it is meant, choose that file with --in"
        return super()._why_left_alone(way, declared, is_own)

    def _pair(self, built: _Built, symbol: str, original: Signature) -> KnownFunction | None:
        """A pattern may also match functions of other libraries, for which the replacement has nothing."""
        matcher, chosen = built.matcher, None
        try:
            chosen = built.choose(symbol, original)
            if problem := registers.problem_of(original):
                raise ArgumentError(f"{symbol} cannot be replaced: {problem}")
            sources = pair_in_place(original, chosen)
            if self._request.verify:
                _require_copyable(original)
        except ArgumentError as error:
            is_meant = bool(chosen) or symbol in self._declared or built.is_for(symbol)
            is_chosen = is_meant and bool(matcher.patterns)
            is_plain = is_chosen and replacements.own_names(symbol).isdisjoint(matcher.patterns)
            if is_plain and (
                other := replacements.other_entry_for(built.image, built.replacement.name, symbol)
            ):
                self.refusals[symbol] = Refusal(f"{replacements.FOR_OTHER_ENTRY} {other}", is_chosen=False)
                return None
            is_guess = symbol not in self._declared and symbol != names_of(symbol)[-1] in matcher.patterns
            hint = f"\nif {names_of(symbol)[-1]} is not BLAS's, declare it with --signature" * is_guess
            self.refusals[symbol] = Refusal(f"{error}{hint}", is_chosen)
            return None
        return KnownFunction(original, built.stand_in(chosen, sources))

    def _pair_any_dialect(self, built: _Built, symbol: str) -> KnownFunction | None:
        """Which one a library has is not known yet. A refusal is for the usual one."""
        for signature in reversed(signatures_of(self._built_in[symbol])):
            if known := self._pair(built, symbol, signature):
                self.refusals.pop(symbol, None)
                return known
        return None

    def _require_a_fit(self, built: _Built, paired: Mapping[str, KnownFunction | None]) -> None:
        """The program is not started for a replacement that fits nothing, or not a declared function."""
        matcher, names = built.matcher, built.image.interface.names
        misfits = [symbol for symbol, known in paired.items() if not known]
        fatal = [x for x in misfits if x in self._declared and is_named(matcher, x)]
        others = set(filter(matcher.matches, names)).difference(*map(names_of, paired))  # for TVM, perhaps
        if len(misfits) == len(paired) and not others:
            fatal += sorted(misfits, key=lambda symbol: not has_own_name(built.image, symbol))
        if fatal:
            raise ArgumentError(self.refusals[fatal[0]].reason)
        if asked := built.replacement.name:
            replacements.choose_name(names, asked, asked, built.image.request.label)

    def answer(self, question: Mapping[str, Any], directory: str) -> Sequence[int]:
        is_entry = question.get("runtime") == "tvm"
        return self._answer_for_entry(question) if is_entry else super().answer(question, directory)

    def _known_of(self, originals: Mapping[str, Signature]) -> dict[str, KnownFunction]:
        """All are dealt with together, so that they share one load of a replacement."""
        symbols: dict[str, KnownFunction] = {}
        for each in self._built:
            built = self._rebuilt(each, share := self._share(each, originals))
            symbols |= {x: known for x, it in share.items() if (known := self._pair(built, x, it))}
        return symbols

    def _needs_signature(self, symbol: str) -> bool:
        """Whether a replacement could be for it."""
        if (built := substitution_for(symbol, self._built)) is None:
            return False
        is_alone = len(built.image.interface.names) == 1 and bool(built.matcher.patterns)
        return bool(built.replacement.name) or is_alone or built.is_for(symbol)

    def _answer_for_entry(self, question: Mapping[str, Any]) -> Sequence[int]:
        """As `pair` in native/intercept/swap.c reads it."""
        kernel = question["kernel"]
        if (built := substitution_for(tvm.PREFIX + kernel, self._built)) is None:
            return [0]
        try:
            values = {label: _value_like(label, *rest) for label, *rest in question["arguments"]}
            original = signature_from_values(kernel, question["prototype"], values)
            chosen = built.choose(kernel, original)
            sources = pair_parameters(original, chosen)
        except ArgumentError as error:
            self.refusals.setdefault(kernel, Refusal(str(error), bool(built.matcher.patterns)))
            return [0]
        place = [(x.image, x.signature.name) for x in self._for_tvm].index(
            (built.image.path(MAIN), chosen.name)
        )
        return [1 + place, *(~x.value if isinstance(x, Size) else x for x in sources)]


def _value_like(label: str, kind: str, shape: Sequence[int] | None) -> object:
    if kind == "object":
        raise ArgumentError(f"{label} is no number, and no compact tensor in the CPU's memory")
    if kind == "handle":
        return None
    return np.dtype(kind).type(0).item() if shape is None else View(0, 0, decode_dtype(kind), tuple(shape))


def _require_copyable(signature: Signature) -> None:
    for label, each, shape in zip(signature.labels, signature.parameters, shapes_of(signature), strict=True):
        type_ = each.type
        if not isinstance(type_, PointerType) or type_.const or isinstance(type_.to, Signature):
            continue
        if None in shape or not (shape or isinstance(type_.to, StructType)):
            raise ArgumentError(
                f"--verify cannot copy {label}, which has no extent; declare it in --signature, as in "
                f"`float {label}[n]`\n  {signature.text}"
            )
