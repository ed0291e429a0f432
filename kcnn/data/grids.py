"""The rows of a CSV or Excel file as text, and where its header is."""

import csv
import re
from collections.abc import Iterator
from datetime import datetime, time
from itertools import chain, islice, zip_longest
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
_UNIT = re.compile(
    r"\[.*\]|\(.*\)|%|°[CF]?|.{1,4}/[sh](\^?2|²)?|[kMhcmµun]?(s|g|m|V|A|W|N|T|K|Hz|Pa|bar)"
    r"|sec|min|h|deg|rad|rpm|dB|ppm|lux|bpm"
)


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
            # A sheet of notes has one cell a row.
            widths = {
                name: max(
                    sum(cell is not None for cell in row)
                    for row in [(), *islice(each.values, HEAD_ROWS)]
                )
                for name, each in sheets.items()
            }
            filled = [name for name in sheets if widths[name] > (max(widths.values()) > 1)]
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
    header, start = _find_names(rows)
    if header is None:
        return header, start
    named_above = header and _measure_width(rows[header - 1]) >= _measure_width(rows[header])
    if named_above and _holds_units(rows[header]):
        return header - 1, start
    return header, start + (start < len(rows) and _holds_units(rows[start]))


def _holds_units(row: list[str]) -> bool:
    """Loggers write a row of them under the names."""
    cells = [cell for cell in row if cell]
    units = [cell for cell in cells if _UNIT.fullmatch(cell)]
    return len(units) > max(1, len(cells) / 2) and not any(map(_is_number, cells))


def _find_names(rows: list[list[str]]) -> tuple[int | None, int]:
    body = _Body(rows[len(rows) // 2 :])
    header, start = None, 0
    while start < len(rows) - 1:
        row = rows[start]
        # A title of two cells may have passed for the header; a later row must be as full.
        fuller = header is None or sum(map(bool, row)) >= sum(map(bool, rows[header]))
        if _measure_width(row) <= body.width / 2 and sum(map(_is_number, row)) < 2:
            if header is not None and _measure_width(rows[header]) >= body.width:
                break
        elif fuller and body.is_named_by(row):
            return start, start + 1
        elif fuller and body.is_unlike(row):
            header = start
        else:
            break
        start += 1
    names_a_file = any(re.search(r"\.[a-z]\w{1,3}$", cell, re.IGNORECASE) for cell in rows[start])
    if header is None and not body.numeric and not names_a_file:
        return start, start + 1
    return header, start


class _Body:
    """What rows of data look like, learnt from some that lie well below any header."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.width = median_low(map(_measure_width, rows))
        columns = list(zip_longest(*rows, fillvalue=""))[: self.width]
        self.numeric = {
            at for at, cells in enumerate(columns) if sum(map(_is_number, cells)) > len(rows) / 2
        }
        self.texts = {
            (at, _blur(cell)) for at, cells in enumerate(columns) for cell in cells
            if cell and at not in self.numeric
        }  # fmt: skip

    def is_unlike(self, row: list[str]) -> bool:
        """Words where the data has numbers. One bad cell beside a date is still data."""
        cells = [cell for at, cell in enumerate(row) if at in self.numeric and cell]
        words = [cell for cell in cells if not (_is_number(cell) or _is_failed_number(cell))]
        return bool(words) and len(words) >= len(cells) / 2 and not self._shares_text(row)

    def is_named_by(self, row: list[str]) -> bool:
        """Steps may be called 0, 1, 2..., or by their times, beside a column called `label`."""
        numbers = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 10]
        counts = len(numbers) > 3 and any(
            numbers == list(range(first, first + len(numbers))) for first in (0, 1)
        )
        named = any(cell.lower() in LABEL_NAMES for cell in row)
        return (counts or named) and not self._shares_text(row)

    def _shares_text(self, row: list[str]) -> bool:
        return any((at, _blur(cell)) in self.texts for at, cell in enumerate(row))


def _measure_width(row: list[str]) -> int:
    return max(at for at, cell in enumerate(row, 1) if cell)


def _blur(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _is_failed_number(cell: str) -> bool:
    return cell.lower().lstrip("+-") in (*MISSING, "inf", "infinity") or cell.endswith("!")


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _read_lines(file: Path) -> Iterator[str]:
    with file.open(encoding="utf-8-sig", newline="") as lines:
        yield from lines


def _write_cell(value: object) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)
