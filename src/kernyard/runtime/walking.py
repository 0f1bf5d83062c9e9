"""The one walk over a launch's values, and with it the one way to write a path."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kernyard.signature.model import ArrayType, PointerType, Signature, StructType, Type

RESULT = "return"  # the path of the C result, which no parameter can have
_NESTED = (Mapping, list, tuple)
_LEAVES = (np.ndarray, int, float, np.generic)  # the usual ones, which are quicker to tell than a Mapping


def path_of(whole: str, key: str | int) -> str:
    """Such as `rows[0]` or `state.taps`."""
    return f"{whole}[{key}]" if isinstance(key, int) else f"{whole}.{key}" if whole else key


def is_within(path: str, whole: str) -> bool:
    """Whether it is that value's path, or that of a part of it."""
    return path == whole or path.startswith((f"{whole}.", f"{whole}["))


class Location(NamedTuple):
    """Where a value lies. A walk over a launch's values starts at `Location(type=signature)`."""

    path: str = ""
    type: Type | None = None  # as declared, if that is known
    is_writable: bool = False  # whether the kernel may change the value itself
    depth: int = 0

    @property
    def holds_writable(self) -> bool:
        """Whether the kernel may change what the value points to, or consists of."""
        return not self.type.const if isinstance(self.type, PointerType) else self.is_writable

    def within(self, key: str | int) -> Location:
        outer, inner, is_writable = self.type, None, self.holds_writable
        whole = outer.to if isinstance(outer, PointerType) else outer
        if isinstance(whole, Signature) and key in whole.labels:
            inner = whole.by_label[key].type
        elif isinstance(key, int):
            inner = outer.of if isinstance(outer, ArrayType) else whole
        elif isinstance(whole, StructType):
            inner = next((member.type for member in whole.fields if member.name == key), None)
        elif isinstance(whole, Signature):  # the result, or memory that no parameter points to
            inner, is_writable = whole.result if key == RESULT else None, True
        return Location(path_of(self.path, key), inner, is_writable, self.depth + 1)


_ANYWHERE = Location()


def mapped(value: Any, change: Callable[[Location, Any], Any], place: Location = _ANYWHERE) -> Any:
    """A copy of a tree of dicts and lists. `change` gets each value, before those within it."""
    value = change(place, value)
    if isinstance(value, _LEAVES):
        return value
    if isinstance(value, Mapping):
        return {key: mapped(item, change, place.within(key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mapped(item, change, place.within(i)) for i, item in enumerate(value)]
    return value


def each_changed(values: Mapping[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """`mapped` for a launch's values, where places do not matter. That is far quicker, as most are flat."""
    return {
        label: mapped(value, lambda _, x: change(x))
        if not isinstance(value, _LEAVES) and isinstance(value, _NESTED)
        else change(value)
        for label, value in values.items()
    }


def walk(
    value: Any, place: Location = _ANYWHERE, change: Callable[[Location, Any], Any] = lambda _, value: value
) -> list[tuple[Location, Any]]:
    """Each value within a tree that is no dict or list, once `change` has been applied."""
    value = change(place, value)
    if isinstance(value, _LEAVES) or not isinstance(value, Mapping | list | tuple):
        return [(place, value)]
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    return [found for key, item in items for found in walk(item, place.within(key), change)]


def leaves(value: Any) -> dict[str, Any]:
    """By path."""
    return {place.path: leaf for place, leaf in walk(value)}
