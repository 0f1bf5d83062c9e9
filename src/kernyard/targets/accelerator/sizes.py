"""A launch's work sizes: numbers, or expressions over the kernel's integers and macros."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from kernyard.errors import ArgumentError
from kernyard.runtime.backend import Bytes
from kernyard.runtime.operands import measure
from kernyard.runtime.scalars import decode_scalar
from kernyard.signature import extent as extents
from kernyard.signature.extent import Extent
from kernyard.signature.formulas import names_in, parse_formulas
from kernyard.signature.model import SLOT_BYTES, Scalar, Signature
from kernyard.targets.accelerator.macros import expanded

Formulas: TypeAlias = tuple[Extent, ...]  # one for each dimension

MAX_ITEMS = 1 << 48


class WorkSize(NamedTuple):
    """A launch option that a driver declares."""

    name: str
    least: int = 0
    dimensions: int = 3  # at most

    def checked(self, kernel: str, value: Any) -> tuple[int | str, ...] | None:
        """As far as it can be checked without a kernel. A text may stand for several dimensions."""
        if value is None:
            return None
        parts = value if isinstance(value, tuple | list) else (value,)
        try:
            size = tuple(part if isinstance(part, str) else operator.index(part) for part in parts)
        except TypeError:
            size = ()
        is_in_range = all(isinstance(x, str) or self.least <= x < MAX_ITEMS for x in size)
        if not 1 <= len(size) <= self.dimensions or not is_in_range:
            form = "one to three integers" if self.dimensions > 1 else "an integer"
            raise ArgumentError(
                f"{kernel}: {self.name} is {value!r}, but must be {form} from {self.least} up or "
                + ("expressions" if self.dimensions > 1 else "an expression")
            )
        return size

    def formulas(
        self, signature: Signature, value: Any, macros: Callable[[], Mapping[str, str]]
    ) -> Formulas | None:
        if (size := self.checked(signature.name, value)) is None:
            return None
        what, found = f"{signature.name}: {self.name}", list[Extent]()
        for part in size:
            if not isinstance(part, str):
                found.append(part)
                continue
            names = _integers(signature)
            text = part if names_in(part) <= names.keys() else expanded(part, macros(), names)
            found += parse_formulas(text, names, what)
        is_plain = all(isinstance(x, str) for each in found for x in extents.references(each))
        if len(found) > self.dimensions or not is_plain:
            form = "up to three expressions" if self.dimensions > 1 else "one expression"
            raise ArgumentError(f"{what} is {value!r}, but must be {form} over its integer parameters")
        return tuple(found)

    def evaluated(self, signature: Signature, formulas: Formulas | None, frame: Bytes) -> Any:
        """For one launch: a tuple of integers, or None."""

        def read(name: Extent) -> int:
            type_, at = _integers(signature)[str(name)]
            return int(decode_scalar(type_, frame[at : at + type_.size].tobytes()))

        if formulas is None or all(type(x) is int and self.least <= x < MAX_ITEMS for x in formulas):
            return formulas
        return self.checked(signature.name, tuple(measure(formulas, read, f"{signature.name}'s {self.name}")))


def _integers(signature: Signature) -> dict[str, tuple[Scalar, int]]:
    """The type of each integer parameter, and its place in the frame."""
    return {
        p.name: (p.type, slot * SLOT_BYTES)
        for p, slot in zip(signature.parameters, signature.slots, strict=False)
        if p.name and isinstance(p.type, Scalar) and p.type.is_integer
    }
