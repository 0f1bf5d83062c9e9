"""A program that a device's driver compiles from units, as a capture of another process holds it."""

from __future__ import annotations

import re
from dataclasses import dataclass, fields, replace
from typing import Literal, TypeAlias

from kernyard.build.request import Request

UnitKind: TypeAlias = Literal["source", "binary", "il", "built-in"]


@dataclass(frozen=True)
class Unit:
    """What a program was created from, and the options that it was compiled with."""

    kind: UnitKind
    code: bytes
    options: str = ""
    constants: tuple[tuple[int, bytes], ...] = ()  # specialization constants of IL

    @property
    def preprocessing_flags(self) -> tuple[str, ...]:
        """Those of its options that the reader of signatures needs. Only the driver gets the others."""
        return tuple(map("".join, re.findall(r"(?<!\S)(-[DI]|-cl-std=)\s*(\S+)", self.options)))


@dataclass(frozen=True)
class DeviceProgram:
    units: tuple[Unit, ...]
    link_options: str | None = None  # None: its one unit is built, not compiled and linked


@dataclass(frozen=True, kw_only=True)
class UnitsRequest(Request):
    """Its files, if it has any, take the place of the unit that defines the kernel."""

    program: DeviceProgram
    home: int  # the index of that unit
    seen: str  # the kernel's Signature as far as its launch showed it, from dump_signatures

    def around(self, replacement: Request) -> UnitsRequest:
        flags = self.program.units[self.home].preprocessing_flags
        own = {each.name: getattr(replacement, each.name) for each in fields(Request)}
        return replace(self, **{**own, "flags": (*flags, *replacement.flags)})

    def program_with(self, unit: Unit) -> DeviceProgram:
        """The new unit has the old one's options before its own."""
        units, old = list(self.program.units), self.program.units[self.home]
        constants = old.constants if unit.kind == "il" else ()
        units[self.home] = new = replace(unit, options=f"{old.options} {unit.options}", constants=constants)
        return DeviceProgram((new,)) if unit.kind == "binary" else replace(self.program, units=tuple(units))
