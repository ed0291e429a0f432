"""The rows of a CSV or Excel file as text, and where its header is."""

import csv
import re
from collections.abc import Iterator
from datetime import datetime, time
from itertools import chain, islice
from pathlib import Path
from statistics import median_low
from zipfile import ZipFile

from kcnn.data.limits import MAX_TABLE_BYTES, check_size
from kcnn.errors import DataError, RecipeError, suggest

Row = tuple[int, list[str]]  # a line's number and its cells

LABEL_NAMES = {"label", "labels", "class", "class_label", "target", "category", "y"}
MISSING = ["", "na", "n/a", "nan", "null", "#n/a", "?", "-"]
HEAD_ROWS = 60

_NUMBER = re.compile(r"[-+−]?[$€£]?[.,]?\d[\d.,' \u00a0\u202f]*(e[-+]?\d+)?[ $€£]*", re.IGNORECASE)


def read_text_rows(file: Path) -> tuple[Iterator[Row], str]:
    """The rows, and the delimiter."""
    lines = _read_lines(file)
    head = list(islice(lines, HEAD_ROWS))
    filled = [line for line in head if line.strip()]
    body = filled[len(filled) // 2 :]  # past any title

    def divides(delimiter: str) -> bool:
        return sum(len(row) > 1 for row in csv.reader(body, delimiter=delimiter)) > len(body) / 2

    # The comma comes last, since files with the other delimiters use it for decimals.
    delimiter = next(filter(divides, "\t;|,"), None)
    if delimiter is None and all(map(_NUMBER.fullmatch, " ".join(body).split())):
        return enumerate(map(str.split, chain(head, lines)), 1), " "
    reader = csv.reader(chain(head, lines), delimiter=delimiter or ",", skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader), delimiter or ","


def read_sheet_rows(file: Path, sheet: str | None) -> Iterator[Row]:
    from openpyxl import load_workbook

    with ZipFile(file) as archive:
        check_size(file, sum(member.file_size for member in archive.infolist()), MAX_TABLE_BYTES)
    book = load_workbook(file, read_only=True, data_only=True)
    try:
        sheets = {each.title: each for each in book.worksheets}
        for each in sheets.values():
            each.reset_dimensions()  # some programs record them wrongly
        if sheet is None:
            filled = [name for name, each in sheets.items() if any(map(any, each.values))]
            if len(filled) > 1:
                raise DataError(f"{file.name} has the sheets {filled}. Choose with data.sheet.")
            sheet = (filled or list(sheets))[0]
        if sheet not in sheets:
            raise RecipeError(f"{file.name} has no sheet {sheet!r}. {suggest(sheet, sheets)}")
        for number, values in enumerate(sheets[sheet].values, 1):
            yield number, [_write_cell(value) for value in values]
    finally:
        book.close()


def find_header(head: list[list[str]]) -> tuple[int | None, int]:
    """Among the first rows that are not blank: which is the header, and where data starts."""
    rows = [[cell.strip() for cell in row] for row in head]
    extents = [max(at for at, cell in enumerate(row, 1) if cell) for row in rows]
    body = rows[len(rows) // 2 :]
    width = median_low(extents[len(rows) // 2 :])
    numeric = [
        at
        for at in range(width)
        if sum(at < len(row) and _is_number(row[at]) for row in body) > len(body) / 2
    ]

    def is_title(at: int) -> bool:
        return extents[at] <= width / 2 and sum(map(_is_number, rows[at])) < 2

    def is_wordy(row: list[str]) -> bool:
        cells = [row[at] for at in numeric if at < len(row) and row[at].lower() not in MISSING]
        numbers = [cell for cell in cells if _is_number(cell)]
        return len(numbers) <= len(cells) / 2 and len(numbers) < len(cells)

    def is_named(row: list[str]) -> bool:
        """Steps may be called 0, 1, 2..., or by their times, beside a column called `label`."""
        others = {cell for each in body for cell in each}
        numbers = [cell for cell in row if cell.isdecimal()]
        counting = [str(int(numbers[0]) + at) for at in range(len(numbers))] if numbers else []
        known = any(cell.lower() in LABEL_NAMES and cell not in others for cell in row)
        return known or (len(numbers) > 3 and numbers == counting and numbers[0] in "01")

    header, start = None, 0
    while start < len(rows) - 1:
        if not is_title(start):
            if is_named(rows[start]) and (header is None or extents[header] < extents[start]):
                return start, start + 1
            if not is_wordy(rows[start]):
                break
            header = start
        elif header is not None and extents[header] >= width:
            break
        start += 1
    names_a_file = any(re.search(r"\.[a-z]\w{1,3}$", cell, re.IGNORECASE) for cell in rows[start])
    if header is None and not numeric and not names_a_file:
        return start, start + 1
    return header, start


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _read_lines(file: Path) -> Iterator[str]:
    with file.open(encoding="utf-8-sig", newline="") as lines:
        yield from lines


def _write_cell(value: object) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)
