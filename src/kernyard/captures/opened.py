"""The targets and modules that stored launches run on, kept from one launch to the next."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, TypeVar, cast

from kernyard.errors import Error
from kernyard.runtime.module import Module
from kernyard.runtime.target import Target
from kernyard.targets.registry import connect, traits_of

_T = TypeVar("_T")


class OpenTargets(ExitStack[None]):
    """With their modules. It closes them all at its end."""

    def __init__(self) -> None:
        super().__init__()
        self._made: dict[object, Any] = {}

    def once(self, key: object, make: Callable[[], _T]) -> _T:
        """What could not be made is not tried again: its error is raised each time."""
        if key not in self._made:
            try:
                self._made[key] = make()
            except Error as error:
                self._made[key] = error
        if isinstance(found := self._made[key], Error):
            raise found.with_traceback(None)
        return cast(_T, found)

    def module(self, key: object, load: Callable[[], Module]) -> Module:
        return self.once(key, lambda: self.enter_context(load()))

    def target(self, spec: str, options: Mapping[str, Any]) -> Target:
        """Isolated, unless the options say otherwise. There is one for each device that they prefer."""
        return self.once(
            (spec, options.get("prefer")),
            lambda: self.enter_context(connect(spec, **{**traits_of(spec).isolating, **options})),
        )
