"""Reads a CSV file of numbers, as programs and spreadsheets save them.

Where a file can be read in several ways, each is tried. The parameter's type and shape must leave one.
"""

from __future__ import annotations

import math
import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernyard.checking.numerals import is_number, parse_array
from kernyard.checking.table_layout import (
    ONE_COLUMN,
    Layout,
    Row,
    counts_from_zero,
    find_layout,
    guess_separator,
    is_one_name,
    read_rows,
    sample_rows,
)
from kernyard.errors import ArgumentError
from kernyard.files import decode_text

MAX_BYTES = 256 << 20
EVERYTHING = "all"  # in place of a column: every row is data, and every comma a separator

_CELLS_AT_ONCE = 1 << 12
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"? *\n', re.IGNORECASE)  # a first line that Excel obeys
_TOTAL = re.compile(
    r"\W*(?:(?:grand|sub|overall)[ -]?)?(?:totals?|totale|totaal|sum|summe|suma|somme"
    r"|gesamt(?:summe|ergebnis)?|итого|合計|合计|总计|합계|σ)\W*(?:\(.*\)\W*)?",  # noqa: RUF001
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Reading:
    array: NDArray[Any]
    doubt: str = ""  # why there is another, and how to choose


def read_table(
    path: str, dtype: np.dtype[Any], column: str | None = None, shape: Sequence[int | None] = ()
) -> NDArray[Any]:
    """Rows by columns; or, flat, the column that has this heading or this number from 1.

    `shape` is the parameter's, with None for each extent that is not known.
    """
    text = _read_text(path)
    try:
        readings = list(_readings(text, dtype, column, path))
        fitting = [each for each in readings if _fits(each.array, shape)]
        doubt = next((each.doubt for each in readings if each.doubt), None)
        if doubt is None:
            return readings[0].array
        if len(fitting) == 1 and (len(readings) > 1 or any(shape)):
            return fitting[0].array
        raise ArgumentError(doubt)
    except ArgumentError as error:
        if "\0" in text:
            raise ArgumentError(f"{path} is not text; save it as CSV, or name raw data .bin") from None
        raise ArgumentError(f"{path}: {error}") from None


def _read_text(path: str) -> str:
    """Each of its lines ends in a line feed."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size  # 0 for a pipe
        data = file.read(size or MAX_BYTES + 1) if size <= MAX_BYTES else b""
    if max(size, len(data)) > MAX_BYTES:
        raise ArgumentError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for text; save it as .npy")
    text = decode_text(data).rstrip("\x1a")
    del data
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"


def _fits(array: NDArray[Any], shape: Sequence[int | None]) -> bool:
    if len(shape) == array.ndim:
        return all(length in (None, found) for length, found in zip(shape, array.shape, strict=True))
    known = math.prod(length for length in shape if length is not None)
    return not shape or (array.size % max(known, 1) == 0 if None in shape else array.size == known)


def _readings(text: str, dtype: np.dtype[Any], column: str | None, path: str) -> Iterator[_Reading]:
    if hint := _SEPARATOR_HINT.match(text):
        text = "\n" + text[hint.end() :]
    separator = hint[1] if hint else guess_separator(text, column is not None)
    if column == EVERYTHING and (layout := _layout_of_everything(text, separator)):
        yield _Reading(_by_decimal_mark(text, layout, dtype, False))
        return

    is_flat = column is not None
    whole = None if hint else _as_one_column(text, separator, column)
    if whole is not None:
        separator = "," if any("," in row.text for row in _first_rows(text, whole)) else " "
        is_named = column is not None and whole.heading is not None and not column.isdecimal()
        if is_named or (separator == "," and is_one_name(whole.heading, whole.first)):
            yield _Reading(_by_decimal_mark(text, whole, dtype, is_flat))
            return
    try:
        layout = find_layout(text, separator, column)
        array = _by_decimal_mark(text, layout, dtype, is_flat, path)
    except ArgumentError as error:
        if whole is None:
            raise
        yield from _joined_readings(text, whole, dtype, is_flat, f"{error}. If", error)
        return
    yield _Reading(array)
    as_is = "add a heading" if is_flat else f"add a heading, or write {path}:{EVERYTHING}"
    if layout.heading is None and _may_be_made_up_headings(text, layout):
        doubt = (
            f"line {layout.first.line}, {_shown(layout.first)}, may be data or the headings that pandas "
            f"makes up; remove it if they are. To read it as data, {as_is}"
        )
        yield _Reading(array[1:], doubt)
    if whole is not None and layout.heading is None and (layout.width == 2 or whole.heading):
        row = next(row for row in _first_rows(text, whole) if separator in row.text.strip())
        doubt = f"line {row.line}, {_shown(row)}, may be several numbers or one. For several, {as_is}. If"
        if separator == "," or whole.heading:
            yield from _joined_readings(text, whole, dtype, is_flat, doubt, None)


def _joined_readings(
    text: str, layout: Layout, dtype: np.dtype[Any], is_flat: bool, doubt: str, failure: Exception | None
) -> list[_Reading]:
    """With each line as one number. Without a heading to say so, only the parameter's shape can."""
    advice = "each line is one number, as with a decimal comma, add a heading and write FILE:HEADING"
    try:
        return [_Reading(_by_decimal_mark(text, layout, dtype, is_flat), f"{doubt} {advice}")]
    except ArgumentError:
        if failure:
            raise failure from None
        return []


def _shown(row: Row) -> str:
    return repr(row.text.strip()[:40])


def _layout_of_everything(text: str, separator: str) -> Layout | None:
    """None if a column has that name."""
    separator = "," if "," in text else separator
    rows = sample_rows(text, separator, False)
    if not rows or any(EVERYTHING in map(str.lower, row.cells) for row in rows):
        return None
    return Layout(separator, rows[0], rows[0].width, range(rows[0].width))


def _as_one_column(text: str, separator: str, column: str | None) -> Layout | None:
    """The layout in which each line is one number, if the commas or spaces of its lines allow that."""
    if separator not in (",", " ", ONE_COLUMN) or not ("," in text or " " in text):
        return None
    try:
        layout = find_layout(text, ONE_COLUMN, column)
        rows = _first_rows(text, layout)
    except ArgumentError:
        return None
    if not any(re.search("[, ]", row.cells[0]) and '"' not in row.text for row in rows):
        return None
    return layout if all(is_number(row.cells[0]) for row in rows) else None


def _first_rows(text: str, layout: Layout) -> list[Row]:
    return [row for row in sample_rows(text, layout.separator, False) if row.line >= layout.first.line]


def _may_be_made_up_headings(text: str, layout: Layout) -> bool:
    """A lone 0 starts many a column, so it is doubted only above floats as pandas writes them."""
    if not counts_from_zero(layout.first.cells) or not (below := _first_rows(text, layout)[1:]):
        return False
    return layout.width > 1 or all("." in row.cells[0] for row in below)


def _by_decimal_mark(
    text: str, layout: Layout, dtype: np.dtype[Any], is_flat: bool, path: str | None = None
) -> NDArray[Any]:
    """With decimal points, and with decimal commas where the cells allow that too."""
    _refuse_total(text, layout)
    doubtful = _grouped_by_points(text, layout, dtype)
    arrays, errors = [], []
    for mark in ".,":
        reader = _CellReader(layout, dtype, mark)
        try:
            plain = _load_plain(text, layout, dtype) if mark == "." else None
            arrays.append(reader.read(text) if plain is None else plain)
        except ArgumentError as error:
            errors.append((reader.read_cells, error))
        doubtful = doubtful or reader.with_comma
        if arrays and not doubtful:
            break
    if not arrays:
        failure = max(errors, key=lambda pair: pair[0])[1]  # of the mark that suits more of the file
        can_choose = path and layout.heading and len(layout.columns) > 1
        raise ArgumentError(f"{failure}; to read one column, write {path}:HEADING") if can_choose else failure
    if len(arrays) == 2 and arrays[0].tobytes() != arrays[1].tobytes():
        raise ArgumentError(
            f"{doubtful}, whose mark may be for decimals or thousands; "
            "save the numbers with decimal points and without thousands separators"
        )
    return arrays[0].reshape(-1) if is_flat else arrays[0].reshape(-1, len(layout.columns))


def _grouped_by_points(text: str, layout: Layout, dtype: np.dtype[Any]) -> str:
    """A cell such as 1.300 beside others such as 950, where semicolons suggest decimal commas."""
    rows = _first_rows(text, layout) if layout.separator == ";" else []
    for index in layout.columns[:32]:
        pointed = [row for row in rows if "." in row.cell(index)]
        is_hinted = len(pointed) < len(rows) or dtype.kind in "iu"
        if pointed and (is_hinted or any(re.search(r";\s*-?\d+,\d+\s*[;\n]", f";{x.text}") for x in rows)):
            return _described(pointed[0], index)
    return ""


def _described(row: Row, index: int) -> str:
    return f"line {row.line}, column {index + 1} is {row.cell(index)[:40]!r}"


def _refuse_total(text: str, layout: Layout) -> None:
    if len(layout.columns) == layout.width:
        return
    start = text.rfind("\n", 0, max(len(text) - 4096, 0)) + 1
    lines = [line for line in text[start:].split("\n") if line.count('"') % 2 == 0]
    rows = list(read_rows("\n".join(lines), layout.separator, False))
    for label in [cell for row in rows[-1:] for cell in row.cells if cell and not is_number(cell)][:1]:
        if _TOTAL.fullmatch(label) and not any(label in row.cells for row in rows[1:-1]):
            line = text.count("\n", 0, text.rindex(rows[-1].text)) + 1
            raise ArgumentError(
                f"line {line} is labelled {label!r}; remove it if it is a total, or else change its label"
            )


def _offset(text: str, line: int) -> int:
    offset = 0
    for _ in range(line - 1):
        offset = text.index("\n", offset) + 1
    return offset


def _load_plain(text: str, layout: Layout, dtype: np.dtype[Any]) -> NDArray[Any] | None:
    """By NumPy, which is many times quicker. None unless each line is a full row of plain numbers."""
    columns, first = layout.columns, layout.first
    has_text = len(columns) < layout.width
    if dtype.kind in "bc" or (
        has_text and "#" in text and re.search(r"\n\s*#", text[_offset(text, first.line) - 1 :])
    ):
        return None
    spare = layout.separator != " " and first.text.rstrip(" \n").endswith(layout.separator)
    wide = dtype if dtype.kind in "iuf" and dtype.itemsize <= 8 else np.dtype(np.float64)
    fields: list[Any] = [
        ("before", "U1", (columns.start,)),
        ("values", wide, (len(columns),)),
        ("after", "U1", (layout.width - columns.stop,)),
        ("spare", "U1", (int(spare),)),
    ]
    try:
        # It reads a path in blocks, and anything else line by line.
        with tempfile.NamedTemporaryFile() as file, warnings.catch_warnings():
            warnings.simplefilter("error")  # before NumPy 2.3, 1.5 is read as an integer with a warning
            file.write(text.encode())
            file.flush()
            table = np.loadtxt(
                file.name,
                np.dtype(fields) if has_text or spare else wide,
                comments=None,
                delimiter={" ": None, ONE_COLUMN: ","}.get(layout.separator, layout.separator),
                skiprows=first.line - 1,
                quotechar='"',
                encoding="utf-8",
                ndmin=1 if has_text or spare else 2,
            )
            values = (table["values"] if table.dtype.names else table).astype(dtype, "C", copy=False)
    except (ValueError, TypeError, OSError, Warning):
        return None
    has_joined_lines = '"' in text and len(table) != text.rstrip().count("\n") + 2 - first.line
    if has_joined_lines or values.shape[1] != len(columns) or (spare and (table["spare"] != "").any()):
        return None
    return None if np.isinf(values).any() else values  # which may have been too large


class _CellReader:
    """Reads what NumPy does not, and names the cell that is wrong."""

    def __init__(self, layout: Layout, dtype: np.dtype[Any], mark: str) -> None:
        self._layout, self._dtype, self._mark = layout, dtype, mark
        self.read_cells = 0
        self.with_comma = ""  # the first cell that has one

    def read(self, text: str) -> NDArray[Any]:
        layout, line = self._layout, self._layout.first.line
        rows = read_rows(text, layout.separator, layout.has_labels, start=_offset(text, line), line=line)
        data = (row for row in rows if row.width == layout.width or self._is_odd_data(row))
        parts = []
        while batch := list(islice(data, _CELLS_AT_ONCE // len(layout.columns) + 1)):
            parts.append(self._parse(batch))
        return np.concatenate(parts)

    def _is_odd_data(self, row: Row) -> bool:
        """Of a row of another width. Raises if its cells may have been shifted."""
        layout = self._layout
        if re.match(r"\s*#", row.text) and layout.has_labels:
            return row.has_width(layout.width)
        if row.width > layout.width:
            is_harmless = len(layout.columns) == 1 < layout.width
            is_harmless &= not any(map(is_number, row.cells[layout.columns.stop :]))
        else:  # its last cells are empty, which is an error only where they are read
            is_harmless = layout.ends_in_text or row.has_width(layout.width)
        if is_harmless:
            return True
        model = layout.heading if layout.heading and layout.heading.width == layout.width else layout.first
        if model.width != layout.width:
            raise ArgumentError(f"line {row.line} has {row.width} values, but most lines have {layout.width}")
        raise ArgumentError(
            f"line {model.line} has {layout.width} values, but line {row.line} has {row.width}"
        )

    def _parse(self, rows: Sequence[Row]) -> NDArray[Any]:
        columns, done = self._layout.columns, self.read_cells

        def place(index: int) -> tuple[Row, int]:
            return rows[index // len(columns)], columns[index % len(columns)]

        def where(index: int) -> str:
            self.read_cells = done + index
            return f"line {place(index)[0].line}, column {place(index)[1] + 1}"

        cells = [row.cell(i) for row in rows for i in columns]
        if not self.with_comma:
            self.with_comma = next((_described(*place(i)) for i, x in enumerate(cells) if "," in x), "")
        array = parse_array(cells, self._dtype, where, self._mark)
        self.read_cells += len(cells)
        return array
