"""The one merge of overlapping ranges in Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")


def overlapping(items: Iterable[Item], bounds: Callable[[Item], tuple[Any, Any]]) -> Iterator[list[Item]]:
    """The items in groups whose ranges meet, directly or through others. It takes one sort.

    `bounds` gives a range's start and end, as anything that can be ordered. A group is in the order
    of its starts, and an empty range is a group of its own.
    """
    group: list[Item] = []
    reach: Any = None
    for (start, end), item in sorted(((bounds(item), item) for item in items), key=lambda pair: pair[0][0]):
        if start == end:
            yield [item]
            continue
        if group and start >= reach:
            yield group
            group = []
        reach = max(reach, end) if group else end
        group.append(item)
    if group:
        yield group
