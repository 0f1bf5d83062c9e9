"""What a reader of Signatures finds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from kernyard.signature.model import Signature, StructType, Variable


@dataclass(frozen=True)
class Origin:
    """Where debug information says that a function is defined."""

    line: int
    constants: Mapping[str, int]  # the integers among its template's arguments
    is_optimised_by_clang: bool = False


@dataclass
class Declarations:
    """What was read from one source, header or binary."""

    functions: dict[str, Signature] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    structs: dict[str, StructType] = field(default_factory=dict)  # by tag and by typedef
    origins: dict[str, Origin] = field(default_factory=dict)

    def add_missing(self, other: Declarations) -> None:
        for name, signature in other.functions.items():
            self.functions.setdefault(name, signature)
        for name, variable in other.variables.items():
            self.variables.setdefault(name, variable)
        for name, struct in other.structs.items():
            self.structs.setdefault(name, struct)
