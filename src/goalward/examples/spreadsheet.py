"""Reads CSV files as spreadsheets save them, for the data-pipeline example."""

import csv
import io
import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path

from goalward import GoalwardError
from goalward.core.files import read_text

_LIMIT = 8 * 2**20
_HAS_DIGITS = re.compile(r"[^eE]*\d")
_FORMS = {
    ".": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([, ']\d{3})+)(\.\d+)?([eE][-+]?\d\d?)?"),
    ",": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}([. ']\d{3})+)(,\d+)?([eE][-+]?\d\d?)?"),
}


def read_rows(path: Path, columns: Sequence[str]) -> dict[int, dict[str, str]]:
    """Return the rows under the header by line number, each as a mapping from lower-case column name to cell.

    The header is the first row that names all of `columns`, so a title may stand above it. The separator may be a
    comma, a semicolon, a tab or a bar. Empty rows and repeats of the header are skipped.

    Raises:
        GoalwardError: The file cannot be read, it has no such header, or a row lacks a value or has too many.
    """
    text = unicodedata.normalize("NFC", read_text(path, _LIMIT)).rstrip("\x1a")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [" ".join(cell.split()) for cell in row]) for row in reader]
        except csv.Error as error:
            raise GoalwardError(f"{path.name}, line {reader.line_num}: {error}") from None
        for position, (_, cells) in enumerate(lines):
            header = [cell.casefold() for cell in cells]
            if set(columns) <= set(header):
                body = [(n, row) for n, row in lines[position + 1 :] if any(row) and row != cells]
                return {n: _record(f"{path.name}, line {n}", header, row, columns) for n, row in body}
    raise GoalwardError(f"{path.name} has no header row with the columns {', '.join(columns)}")


def read_amounts(cells: Mapping[int, str]) -> dict[int, Decimal]:
    """Parse a column of amounts, keyed by line number, in which the decimal mark is a point or a comma.

    The same mark must fit the whole column, since "1,234" alone can be read two ways.

    Raises:
        GoalwardError: Neither mark fits every cell, or both do and they give different amounts.
    """
    tidy = {line: cell.replace("−", "-").replace("’", "'") for line, cell in cells.items()}
    readings = []
    for mark, form in _FORMS.items():
        if all(form.fullmatch(cell) and _HAS_DIGITS.match(cell) for cell in tidy.values()):
            readings.append({n: Decimal(re.sub(rf"[^-\deE{mark}]", "", c).replace(",", ".")) for n, c in tidy.items()})
    if not readings:
        line = next(n for n, cell in tidy.items() if not (_FORMS["."].fullmatch(cell) and _HAS_DIGITS.match(cell)))
        raise GoalwardError(f'line {line}: the amount "{cells[line]}" is not a number like the others; write 1234.50')
    for line, amount in readings[0].items():
        if amount != readings[-1][line]:
            raise GoalwardError(f'line {line}: the amount "{cells[line]}" can be read two ways; write two decimals')
    return readings[0]


def _record(place: str, header: list[str], cells: list[str], columns: Sequence[str]) -> dict[str, str]:
    """Return a row's cells by column name, after checking that each of `columns` has exactly one value."""
    if any(cell for position, cell in enumerate(cells) if position >= len(header) or not any(header[position:])):
        raise GoalwardError(f"{place} has more cells than the header; quote a value that holds the separator")
    record = dict(zip(header, cells, strict=False))
    for column in columns:
        if header.count(column) > 1:
            raise GoalwardError(f'the header names "{column}" twice; keep one')
        if not record.get(column):
            raise GoalwardError(f'{place} has no "{column}"; fill it in or remove the row')
    return record
