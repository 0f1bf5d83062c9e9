"""How large a type may be for kernyard to walk through its members."""

from __future__ import annotations

from weakref import WeakKeyDictionary

from kernyard.signature.model import MAX_NESTING, StructType, Type, flatten_array

_MOST_MEMBERS = 1 << 16
_measures: WeakKeyDictionary[StructType, tuple[int, int]] = WeakKeyDictionary()


def excess_of(type_: Type) -> str | None:
    """Why a value of this type is too much to walk through. Ask before anything recurses into it."""
    depth, members = _measure(type_, MAX_NESTING + 1)
    if depth > MAX_NESTING:
        return f"nested over {MAX_NESTING} levels deep"
    return f"made of over {_MOST_MEMBERS} members" if members > _MOST_MEMBERS else None


def _measure(type_: Type, room: int) -> tuple[int, int]:
    """Its depth, which is exact if below `room`, and how many members it has at all depths."""
    type_, shape = flatten_array(type_)
    extra = len(shape) // 4  # dimensions recurse too, but cost less than structs
    if not isinstance(type_, StructType):
        return extra, 0
    if (known := _measures.get(type_)) is None:
        depth = members = 0
        for member in type_.fields:
            if depth + 1 >= room:
                break
            inner = _measure(member.type, room - 1)
            depth, members = max(depth, inner[0]), members + inner[1] + 1
        known = depth + 1, members
        if depth + 1 < room:
            _measures[type_] = known
    return known[0] + extra, known[1]
