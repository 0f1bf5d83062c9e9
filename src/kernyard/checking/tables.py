"""Reads a CSV file of numbers, as programs and spreadsheets save them."""

from __future__ import annotations

import codecs
import csv
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernyard.checking.numerals import parse_array, parse_number
from kernyard.errors import ArgumentError

MAX_BYTES = 256 << 20

_SAMPLE_LINES = 200
_DECIMAL_COMMA = re.compile(r"[+\-\N{MINUS SIGN}]?\d*,\d+(?:[eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+\-\N{MINUS SIGN}]?[1-9]\d{0,2},\d{3}")  # a thousand, or about one
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?', re.IGNORECASE)  # a first line that Excel obeys
_SPREADSHEET_ERROR = r"#(?:N/A\b|[A-Z/0]+[!?])"
_COMMENT = re.compile(rf"\s*(?!{_SPREADSHEET_ERROR})(?:#|```)")
_MISSING = re.compile(rf"|-|na|n/a|null|none|{_SPREADSHEET_ERROR}", re.IGNORECASE)
_MISTYPED = re.compile(r"[\W\d]*\d[\W\d]*|(?:\w+ )?-?\d+\.\d+\s*\w*")  # such as 1..5, or 1.5 V


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(path: str, dtype: np.dtype[Any], column: str | None = None) -> NDArray[Any]:
    """Rows by columns; or, flat, the column that has this heading or this number from 1."""
    rows = _split(_read_text(path), path)
    start = next((i for i, row in enumerate(rows) if _is_data(row, rows[i + 1 : i + 3])), None)
    if start is None:
        raise ArgumentError(f"{path} has no row of numbers")
    header, rows = rows[start - 1].cells if start else [], rows[start:]
    width = max(len(row.cells) for row in rows)
    if len(header) == 1 and width == 2 and _may_be_one_column(rows):
        raise ArgumentError(
            f"{path}, line {rows[0].line}: {','.join(rows[0].cells)} may be two numbers, or one with a "
            "decimal comma; save the file with decimal points, or give each column a heading"
        )
    has_headings = len(header) > 1 and not any(" " in heading for heading in header)  # or it may be a title
    if column is not None:
        columns = [_find_column(column, header, width, path)]
    else:
        _require_rectangle(rows, path)
        has_index = len(header) == width > 1 and not header[0]  # as pandas and R write it
        columns = [i for i in range(has_index, width) if any(row.cells[i] for row in rows)] or [0]
        if has_headings and len(header) > width and header[0]:
            raise ArgumentError(f"{path}: the column {header[width]} has no values")

    def where(index: int) -> str:
        row, place = divmod(index, len(columns))
        return f"{path}, line {rows[row].line}, column {columns[place] + 1}"

    cells = [row.cells[i] if i < len(row.cells) else "" for row in rows for i in columns]
    if any("," in cell for cell in cells):
        _refuse_ambiguous_commas(cells, next(where(i) for i, cell in enumerate(cells) if "," in cell))
        cells = [cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell for cell in cells]
    try:
        array = parse_array(cells, dtype, where)
    except ArgumentError as error:
        if len(columns) > 1 and len(header) == width:
            raise ArgumentError(f"{error}; to read one column, write {path}:HEADING") from None
        raise
    return array if column is not None else array.reshape(len(rows), len(columns))


def _read_text(path: str) -> str:
    with open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ArgumentError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for text; save it as .npy")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    if "\0" in text:
        raise ArgumentError(f"{path} is not text; save it as CSV, or name raw data .bin")
    return text.rstrip("\x1a")


def _split(text: str, path: str) -> list[_Row]:
    """The rows that are neither empty nor comments, without empty cells at their ends."""
    lines = ["" if _COMMENT.match(line) else line for line in re.split("\r\n|\r|\n", text)]
    if hint := _SEPARATOR_HINT.fullmatch(lines[0].strip(" ")):
        separator, lines[0] = hint[1], ""
    else:
        separator = _guess_separator([line for line in lines if line.strip()][-_SAMPLE_LINES:])
    if separator == " ":
        lines = [line.strip() for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells or lines[reader.line_num - 1] == '""':  # how a lone empty cell is written
                rows.append(_Row(reader.line_num, cells or [""]))
    except csv.Error as error:
        raise ArgumentError(f"{path}, line {reader.line_num}: {error}") from None
    return rows


def _guess_separator(lines: Sequence[str]) -> str:
    """From the lines of numbers, since titles and headings may contain anything."""
    bare = [re.sub(r'"[^"]*"', "0", line).strip() for line in lines]
    numeric = [line for line in bare if not re.search(r"[^\W\deE]{2}", line)] or bare
    for separator in ";|\t":
        if any(separator in line for line in numeric) and not any(",\t" in line for line in numeric):
            return separator
    return "," if any("," in line for line in numeric) or not any(" " in x for x in numeric) else " "


def _is_number(cell: str) -> bool:
    return parse_number(cell) is not None or bool(_DECIMAL_COMMA.fullmatch(cell))


def _is_data(row: _Row, following: Sequence[_Row]) -> bool:
    """Whether the numbers start here. A first row with a mistake in it must not pass for a heading."""
    cells = row.cells
    if len(cells) > 1 and cells == ["", *map(str, range(len(cells) - 1))]:
        return False  # the headings that pandas makes up
    if not any(_is_number(cell) or _MISTYPED.fullmatch(cell) for cell in cells):
        return all(map(_MISSING.fullmatch, cells))
    is_caption = not _is_number(cells[0]) and any(len(other.cells) != len(cells) for other in following)
    return not is_caption


def _may_be_one_column(rows: Sequence[_Row]) -> bool:
    return all(len(row.cells) == 1 or _DECIMAL_COMMA.fullmatch(",".join(row.cells)) for row in rows)


def _require_rectangle(rows: Sequence[_Row], path: str) -> None:
    for row in rows:
        if len(row.cells) != len(rows[0].cells):
            raise ArgumentError(
                f"{path}: line {rows[0].line} has {len(rows[0].cells)} values, "
                f"but line {row.line} has {len(row.cells)}"
            )


def _find_column(column: str, header: Sequence[str], width: int, path: str) -> int:
    for names, wanted in ((header, column), ([name.lower() for name in header], column.lower())):
        if names.count(wanted) > 1:
            raise ArgumentError(f"{path} has several columns named {column}; give the number of one")
        if wanted in names:
            return names.index(wanted)
    if column.isdecimal() and len(column) < 10 and 1 <= int(column) <= width:
        return int(column) - 1
    known = ", ".join(filter(None, header)) or f"columns 1 to {width}"
    raise ArgumentError(f"{path} has no column {column}; it has {known}")


def _refuse_ambiguous_commas(cells: Sequence[str], where: str) -> None:
    with_comma = [cell for cell in cells if "," in cell]
    if any("." in cell for cell in cells) or all(map(_GROUPED.fullmatch, with_comma)):
        raise ArgumentError(
            f"{where} is {with_comma[0][:40]!r}, whose comma may mark decimals or thousands; "
            "save the numbers with decimal points and without thousands separators"
        )
