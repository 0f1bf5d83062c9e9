"""Finds out how a library has built its BLAS: above all, how wide its integers are.

Debug information tells first, then OpenBLAS's configuration, then a trial in another process, and only then
the symbol's suffix.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from kernyard.intercept.declared import debug_signatures
from kernyard.intercept.linked import LinkedFile
from kernyard.runtime.scalars import dtype_of
from kernyard.signature.blas.declarations import Dialect, is_option, labels_of, signature_of
from kernyard.signature.blas.routines import BlasEntry
from kernyard.signature.model import Parameter, PointerType, Scalar, Signature

_PROBE = os.path.join(os.path.dirname(__file__), "probe.py")
_PROBE_SECONDS = 60
_ELEMENTS = 512  # of each array of a trial
_NEGATIVE_IF_WIDE = 0xFFFFFFFF << 32
_LETTERS = {"uplo": "U", "side": "L", "range": "A", "norm": "1"}  # all others are N
_CODES = {"order": 102, "uplo": 121, "diag": 131, "side": 141}  # and 111 for the others


class _Returned(NamedTuple):
    result: float
    memories: list[str | None]


class Dialects:
    """Of one file. It remembers what it has found out."""

    def __init__(self, path: str, environment: Sequence[str]) -> None:
        """`environment` has the program's variables that bear on it, as NAME=VALUE."""
        self._path, self._environment = path, os.environ | dict(x.split("=", 1) for x in environment)
        self._widths: dict[object, int] = {}  # by the way in which entries are spelt
        self.guesses: dict[str, int] = {}  # by symbol: the widths that only the name tells
        self.namesakes: dict[str, str] = {}  # by symbol: the prototypes of those that are not BLAS's

    def signatures(
        self, file: LinkedFile | None, entries: Mapping[str, BlasEntry]
    ) -> Iterator[tuple[str, Signature]]:
        """By symbol. `file` is None if it cannot be read any more."""
        described = debug_signatures(file.elf, entries) if file else {}
        for symbol, entry in entries.items():
            defined = found if (found := described.get(symbol)) and not found.problem else None
            if defined and not _may_be(entry, defined):
                self.namesakes[symbol] = defined.text
            elif defined and (dialect := _dialect_in(entry, defined)):
                yield symbol, signature_of(entry, dialect)
            else:
                can_try = bool(file and not file.is_program)
                width = self._width(file, symbol, entry, can_try)
                yield (
                    symbol,
                    signature_of(entry, self._returning(symbol, entry, width) if can_try else Dialect(width)),
                )

    def _width(self, file: LinkedFile | None, symbol: str, entry: BlasEntry, can_try: bool) -> int:
        if "n" not in labels_of(entry.routine):
            return 4
        if (spelling := (entry.is_cblas, entry.prefix, entry.suffix)) not in self._widths:
            found = (file and _configured(file, entry)) or (can_try and self._tried(symbol, entry))
            if not found:
                return self.guesses.setdefault(symbol, 8 if entry.sounds_wide else 4)
            self._widths[spelling] = found
        return self._widths[spelling]

    def _tried(self, symbol: str, entry: BlasEntry) -> int | None:
        """With `n` as it is, and with its upper half set. Only integers of 64 bits tell the two apart."""
        signature = signature_of(entry, self._returning(symbol, entry, 8))
        calls = [_trial(signature, entry, 0), _trial(signature, entry, _NEGATIVE_IF_WIDE)]
        plain, marked = self._try(symbol, calls)
        written = [i for i, x in enumerate(signature.parameters) if not getattr(x.type, "const", True)]

        def effect(result: float, memories: Sequence[Any]) -> list[Any]:
            return [str(float(result) if signature.result.size else 0.0), *(memories[i] for i in written)]

        if plain is None or effect(*plain) == effect(0, [value for _, value in calls[0][1]]):
            return None
        return 4 if marked and effect(*marked) == effect(*plain) else 8

    def _returning(self, symbol: str, entry: BlasEntry, width: int) -> Dialect:
        """A trial's small integers mean the same at both widths."""
        usual = Dialect(width)
        if entry.is_cblas:
            return usual
        if entry.routine.returns_complex:  # any other library takes the zeros of that pointer for `n`
            other = Dialect(width, has_result_pointer=True)
            result, (_, *rest) = _trial(signature_of(entry, other), entry, 0)
            (returned,) = self._try(symbol, [(result, [("memory", "00" * 16), *rest])])
            return other if returned and returned.memories[0] != "00" * 16 else usual
        if signature_of(entry, usual).result == Scalar(
            "float", 4
        ):  # or else that is no double of a usual size
            other = Dialect(width, widens_floats=True)
            (returned,) = self._try(symbol, [_trial(signature_of(entry, other), entry, 0)])
            is_double = (
                returned
                and 0.5 < returned.result < 100
                and returned.result == float(np.float32(returned.result))
            )
            return other if is_double else usual
        return usual

    def _try(self, symbol: str, calls: Sequence[Any]) -> list[_Returned | None]:
        lines: list[bytes] = []
        folders = filter(None, (self._environment.get("LD_LIBRARY_PATH"), os.path.dirname(self._path)))
        with suppress(OSError, subprocess.TimeoutExpired):
            lines = subprocess.run(
                [sys.executable, "-I", "-S", _PROBE],
                input=json.dumps([self._path, symbol, calls]).encode(),
                env=self._environment | {"LD_LIBRARY_PATH": ":".join(folders)},
                capture_output=True,
                timeout=_PROBE_SECONDS,
            ).stdout.splitlines()
        if len(lines) != len(calls):
            return [None] * len(calls)
        return [_Returned(*json.loads(line)) if line else None for line in lines]


def _counts(entry: BlasEntry, dialect: Dialect) -> tuple[int, int]:
    parameters = signature_of(entry, dialect).parameters
    return len(parameters), sum(not each.is_hidden for each in parameters)


def _may_be(entry: BlasEntry, defined: Signature) -> bool:
    return any(
        len(defined.parameters) in _counts(entry, Dialect(has_result_pointer=x)) for x in (False, True)
    )


def _dialect_in(entry: BlasEntry, defined: Signature) -> Dialect | None:
    dialect = Dialect(
        4, len(defined.parameters) not in _counts(entry, Dialect()), defined.result == Scalar("float", 8)
    )
    labels = signature_of(entry, dialect).labels
    if "n" not in labels:
        return dialect
    type_ = defined.parameters[labels.index("n")].type
    type_ = type_.to if isinstance(type_, PointerType) else type_
    is_telling = isinstance(type_, Scalar) and type_.is_integer and type_.size in (4, 8)
    return dialect._replace(integer_bytes=type_.size) if is_telling else None


def _configured(file: LinkedFile, entry: BlasEntry) -> int | None:
    """What openblas_get_config would return is a string in the file."""
    names = (
        f"{entry.prefix}openblas_get_config{suffix}"
        for suffix in (("64_", "_64") if entry.sounds_wide else ("",))
    )
    if not any(map(file.functions, names)):
        return None
    return 8 if b"USE64BITINT" in file.elf.data else 4


def _trial(signature: Signature, entry: BlasEntry, upper_half: int) -> tuple[str, list[tuple[str, Any]]]:
    """A small call that is valid whichever width the library has, as probe.py takes it."""
    size = 1 if entry.routine.is_lapack else 2  # no second pivot lies at the same place in both

    def argument(parameter: Parameter) -> tuple[str, Any]:
        label, type_ = str(parameter.name), parameter.type
        item = type_.to if isinstance(type_, PointerType) else type_
        assert isinstance(item, Scalar)
        number = size + upper_half if label == "n" else size if label in ("m", "k") else 1
        number = _ELEMENTS if label.endswith("work") else 4 if label.startswith("ld") else number
        if is_option(label):
            number = _CODES.get(label, 111) if entry.is_cblas else ord(_LETTERS.get(label, "N"))
        if item is type_:
            return ("c_uint64", number) if item.is_integer else (_real(item), 1.5)
        if item.is_integer:
            return "memory", np.full(_ELEMENTS, number, np.uint64).tobytes().hex()
        return "memory", (1.5 + np.arange(_ELEMENTS) % 7 + len(label)).astype(dtype_of(item)).tobytes().hex()

    result = signature.result
    is_real = isinstance(result, Scalar) and not result.is_integer
    return _real(result) if is_real else "c_uint32", list(map(argument, signature.parameters))


def _real(type_: Any) -> str:
    return "c_float" if type_.size == 4 else "c_double"
