"""Numbers as people type them, read as values of one dtype."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernyard.errors import ArgumentError

_WORDS = {"true": 1, "false": 0}
_C_SUFFIX = re.compile(r"(?<=[\d.])(?:[fF]|[uUlL]{1,3})$")
_MAX_CHARACTERS = 1100  # the exact decimal form of any double is shorter
_PLAIN = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]{1,30})?(?:e[+-]?[0-9]{1,3})?")  # for speed, as is the next
_NEVER = re.compile(r"^[^\W\dinft]|[;|]|,.{0,2},|\..*\..*,.*\.", re.IGNORECASE)
_GAP = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}]"
_GROUPED = {  # by decimal mark
    mark: re.compile(
        rf"[+\-\N{{MINUS SIGN}}]?[1-9]\d{{0,2}}"
        rf"(?P<gap>[{other}]|{_GAP})\d{{3}}(?:(?P=gap)\d{{3}})*(?:[{mark}]\d+)?"
    )
    for mark, other in (".,", ",.")
}


def is_number(text: str) -> bool:
    """With either decimal mark, and with or without thousands separators."""
    if _PLAIN.fullmatch(text):
        return True
    if len(text) > _MAX_CHARACTERS or _NEVER.search(text):
        return False
    return any(_parse_marked(text, mark) is not None for mark in ".,")


def _parse_marked(text: str, mark: str) -> int | float | complex | None:
    if grouped := _GROUPED[mark].fullmatch(text):
        text = text.replace(grouped["gap"], "")
    if mark == "," and ("." in text or text.endswith(",")):
        return None
    return parse_number(text.replace(mark, "."))


def parse_number(text: str) -> int | float | complex | None:
    """None if it is no number. An integer is exact, also when it is written as 1e18 or 3.0."""
    text = text.strip().replace("\N{MINUS SIGN}", "-").replace("\N{FULLWIDTH FULL STOP}", ".")
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if len(text) > _MAX_CHARACTERS:
        return None
    if re.match("[+-]?0[xXbB]", text):
        with suppress(ValueError, OverflowError):
            return float.fromhex(text) if "p" in text.lower() else int(text, 0)
        return None
    text = _C_SUFFIX.sub("", text)
    with suppress(ValueError):
        value = float(text)
        if value and math.isfinite(value) and value.is_integer() and (exact := Decimal(text)) == int(exact):
            return int(exact)
        if math.isinf(value) and "inf" not in text.lower():
            return 1 << 1100  # too large for every type, and refused as such
        return 0 if value == 0 and text[0] != "-" else value
    with suppress(ValueError):
        if re.search(r"[\d.][ij]", text):  # Python also takes a lone j, and the (2) that means -2 in accounts
            return complex(re.sub(r"i(?=\)?$)", "j", text.replace(" ", "")))
    return None


def parse_array(
    cells: Sequence[str], dtype: np.dtype[Any], where: Callable[[int], str], mark: str | None = None
) -> NDArray[Any]:
    """A flat array. Floats are rounded to the dtype; all other loss is an error at `where(index)`.

    With a decimal `mark`, thousands may be separated.
    """
    if dtype.kind == "f" and mark != ",":
        with suppress(ValueError), np.errstate(over="ignore"):  # the common case, many times faster
            plain = np.array([float(cell) for cell in cells]).astype(dtype)
            if np.isfinite(plain).all():
                return plain
    convert = _converter(dtype)
    values = []
    for index, cell in enumerate(cells):
        try:
            values.append(convert(_parse_marked(cell, mark) if mark else parse_number(cell)))
        except ValueError as error:
            found = f"is {cell.strip()[:40]!r}, {error}" if cell.strip() else "is empty"
            raise ArgumentError(f"{where(index)} {found}") from None
    return np.array(values, dtype)


def _converter(dtype: np.dtype[Any]) -> Callable[[int | float | complex | None], Any]:
    is_integer = dtype.kind in "iub"
    low, high = (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) if dtype.kind in "iu" else (0, 1)

    def convert(value: int | float | complex | None) -> Any:
        if value is None:
            raise ValueError("which is not a number")
        if is_integer:
            if not isinstance(value, int) and value != 0:
                raise ValueError(f"but must be an integer ({dtype})")
            if not low <= (whole := int(value.real)) <= high:
                raise ValueError(f"outside the range of {dtype}: {low} to {high}")
            return whole
        if isinstance(value, complex) and dtype.kind != "c":
            raise ValueError(f"but must be a real number ({dtype})")
        with suppress(OverflowError), np.errstate(over="ignore"):
            wide = np.array(float(value) if isinstance(value, int) else value)
            if np.isfinite(narrow := wide.astype(dtype)) or not np.isfinite(wide):
                return narrow[()]
        raise ValueError(f"too large for {dtype}")

    return convert
