"""A table from any format, as named columns of text that can also be read as numbers."""

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kcnn.data.grids import HEAD_ROWS, MISSING, Row, find_header, read_sheet_rows, read_text_rows
from kcnn.data.limits import MAX_TABLE_BYTES, check_size
from kcnn.data.options import FileOptions
from kcnn.data.pool import list_some
from kcnn.errors import DataError, RecipeError, suggest

if TYPE_CHECKING:
    import pandas as pd

FRAME_NAME = "DataFrame"

_PLAIN_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_DAMAGE = (OSError, ValueError, KeyError, csv.Error, pa.ArrowException, BadZipFile, ParseError)


@dataclass(eq=False)
class Table:
    files: list[Path]
    columns: dict[str, pa.ChunkedArray]  # without a header, they are called 1, 2, 3...
    lines: np.ndarray  # each row's line in its file
    origins: np.ndarray  # each row's file
    headed: bool = True
    notes: list[str] = field(default_factory=list)
    parsed: dict[str, np.ndarray] = field(default_factory=dict)  # NaN where there is no number

    def __len__(self) -> int:
        return len(self.lines)

    def locate(self, row: int) -> str:
        return f"{self.files[self.origins[row]].name} line {self.lines[row]}"

    def find(self, name: str) -> str:
        """The column that a user means."""
        wanted = name.strip("[]() ").casefold()  # a list of names loses its outer brackets
        found = [each for each in self.columns if each.strip("[]() ").casefold() == wanted]
        if name in self.columns or found:
            return name if name in self.columns else found[0]
        hint = suggest(name, list(self.columns)[:200]) if self.headed else "They count from 1."
        raise RecipeError(f"{self.files[0].name} has no column {name!r}. {hint}")

    def text(self, name: str) -> np.ndarray:
        return self.columns[name].to_numpy()

    def missing(self, name: str) -> np.ndarray:
        return pc.is_in(pc.utf8_lower(self.columns[name]), pa.array(MISSING)).to_numpy()

    def is_numeric(self, name: str) -> bool:
        """A few bad cells do not make it text: they are reported by line."""
        numbers = np.count_nonzero(~np.isnan(self.parsed[name]))
        return bool(numbers == len(self) or numbers > np.count_nonzero(~self.missing(name)) / 2)

    def explain(self, row: int, name: str) -> str:
        cell = self.columns[name][row].as_py()
        found = f"{cell!r:.40}, not a finite number," if cell else "no value"
        return f"{self.locate(row)} has {found} in column {name!r}"


def read_table(file: Path, options: FileOptions) -> Table:
    suffix, delimiter = file.suffix.lower(), None
    if options.sheet and suffix != ".xlsx":
        raise RecipeError(f"data.sheet does not apply to {file.name}.")
    try:
        check_size(file, file.stat().st_size, MAX_TABLE_BYTES)
        if suffix == ".parquet":
            table = _read_parquet(file)
        elif suffix == ".xlsx":
            table = _collect(file, read_sheet_rows(file, options.sheet))
        else:
            rows, delimiter = read_text_rows(file)
            table = _collect(file, rows)
    except UnicodeDecodeError:
        raise DataError(f"{file.name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except _DAMAGE as error:
        raise DataError(f"Cannot read {file} as a table: {error}.") from None
    return _parse_columns(table, options, delimiter)


def read_frame(frame: "pd.DataFrame", options: FileOptions) -> Table:
    return _parse_columns(_from_arrow(Path(FRAME_NAME), convert_frame(frame)), options, None)


def convert_frame(frame: "pd.DataFrame") -> pa.Table:
    """An index of times, or one with a name, is a column too."""
    if any(frame.index.names) or frame.index.inferred_type in ("datetime64", "period", "date"):
        frame = frame.reset_index(allow_duplicates=True)
    names = list(map(str, frame.columns))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"The {FRAME_NAME} has two columns called {repeated[0]!r}.")
    # Arrow takes no column that mixes numbers and text, as a spreadsheet's may.
    plain = (
        each if each.dtype.kind in "biuf" else each.astype("string") for _, each in frame.items()
    )
    return pa.table([pa.array(each, from_pandas=True) for each in plain], names)


def _parse_columns(table: Table, options: FileOptions, delimiter: str | None) -> Table:
    if not len(table):
        raise DataError(f"{table.files[0].name} holds no rows of data.")
    decimal = options.decimal or _find_decimal_mark(table, delimiter)
    table.parsed = {name: _parse_numbers(cells, decimal) for name, cells in table.columns.items()}
    return table


def join_tables(tables: list[Table]) -> Table:
    first = tables[0]
    if len(tables) == 1:
        return first
    names = list(dict.fromkeys(name for table in tables for name in table.columns))
    for table in tables:
        absent = [name for name in names if name not in table.columns]
        if absent and any(each.headed for each in tables):
            raise DataError(f"{table.files[0].name} lacks the columns {list_some(absent)}.")
        for name in absent:  # its series are shorter
            table.columns[name] = pa.chunked_array([[""] * len(table)])
            table.parsed[name] = np.full(len(table), np.nan)
    return Table(
        [table.files[0] for table in tables],
        {n: pa.chunked_array([c for t in tables for c in t.columns[n].chunks]) for n in names},
        np.concatenate([table.lines for table in tables]),
        np.repeat(np.arange(len(tables)), [len(table) for table in tables]),
        first.headed,
        [note for table in tables for note in table.notes],
        {name: np.concatenate([table.parsed[name] for table in tables]) for name in names},
    )


def _collect(file: Path, rows: Iterator[Row]) -> Table:
    filled = (row for row in rows if any(map(str.strip, row[1])))
    head = list(islice(filled, HEAD_ROWS))
    if not head:
        raise DataError(f"{file.name} is empty.")
    header, start = find_header([cells for _, cells in head])
    names = [] if header is None else [cell.strip() for cell in head[header][1]]
    data = chain(head[start:], filled)
    lines: list[int] = []
    chunks: list[list[pa.Array]] = []
    while batch := list(islice(data, 4096)):
        for at, cells in enumerate(zip_longest(*(cells for _, cells in batch), fillvalue="")):
            if at == len(chunks):
                chunks.append([pa.array([""] * len(lines), pa.string())])
            chunks[at].append(pc.utf8_trim_whitespace(pa.array(cells, pa.string())))
        lines += [line for line, _ in batch]
        for column in chunks[at + 1 :]:
            column.append(pa.array([""] * len(batch)))
    table = Table([file], {}, np.array(lines), np.zeros(len(lines), int), header is not None)
    for at, column in enumerate(map(pa.chunked_array, chunks)):
        used = pc.not_equal(column, "").to_numpy()
        if not (used.any() or any(names[at : at + 1])):
            continue
        if table.headed and at >= len(names):
            raise DataError(f"{table.locate(used.argmax())} has more cells than the header has.")
        name = "".join(names[at : at + 1]) or (f"Unnamed: {at}" if names else "")
        if name in table.columns:
            raise DataError(f"{file.name} has two columns called {name!r}.")
        table.columns[name or str(len(table.columns) + 1)] = column
    if titles := [line for at, (line, _) in enumerate(head[:start]) if at != header]:
        where = f"line{'s' * (len(titles) > 1)} {list_some(titles)}"
        table.notes.append(f"Passed over the title or units of {file.name}: {where}.")
    return table


def _read_parquet(file: Path) -> Table:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(file) as source:
        facts = source.metadata
        unpacked = sum(facts.row_group(at).total_byte_size for at in range(facts.num_row_groups))
        check_size(file, max(unpacked, 4 * facts.num_rows * facts.num_columns), MAX_TABLE_BYTES)
        return _from_arrow(file, source.read())


def _from_arrow(file: Path, stored: pa.Table) -> Table:
    columns = {}
    for name, values in zip(stored.column_names, stored.columns, strict=True):
        if pa.types.is_nested(values.type):
            raise DataError(f"Column {name!r} of {file.name} holds lists; use a column a step.")
        columns[name] = values.cast(pa.string()).fill_null("")
    return Table([file], columns, np.arange(1, len(stored) + 1), np.zeros(len(stored), int))


def _write_number(decimal: str) -> str:
    """A regular expression for numbers with this decimal mark, thousands grouped or not."""
    grouping = "," if decimal == "." else "."
    whole = rf"(\d*|[1-9]\d{{0,2}}([{grouping}' \x{{a0}}\x{{202f}}]\d{{3}})+)"
    return rf"^[-+−]?[$€£]?{whole}([{decimal}]\d*)?([eE][-+]?\d+)?[ \x{{a0}}]?[$€£]?$"


def _find_decimal_mark(table: Table, delimiter: str | None) -> str:
    """One cell such as 1,5 settles it for the file; 1,234 alone does not."""
    votes, doubtful = {".": 0, ",": 0}, None
    for name, cells in table.columns.items():
        if delimiter != ";" and not pc.any(pc.match_substring(cells, ",")).as_py():
            continue
        dot, comma = (pc.match_substring_regex(cells, _write_number(m)).to_numpy() for m in ".,")
        votes["."] += int((dot & ~comma).sum())
        votes[","] += int((comma & ~dot).sum())
        both = dot & comma & pc.match_substring_regex(cells, r"\d[.,]").to_numpy()
        if both.any() and doubtful is None:
            doubtful = int(both.argmax()), name
    if doubtful and not any(votes.values()):
        row, name = doubtful
        raise DataError(
            f"{table.locate(row)} has {table.text(name)[row]!r}, whose mark could be a decimal "
            "point or group thousands. Name the decimal mark: data.decimal=. or data.decimal=,"
        )
    return "," if votes[","] > max(votes["."], 0 if delimiter == ";" else len(table) // 20) else "."


def _parse_numbers(cells: pa.ChunkedArray, decimal: str) -> np.ndarray:
    if decimal == ".":
        try:
            return cells.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            pass
    valid = pc.match_substring_regex(cells, _write_number(decimal))
    bare = pc.replace_substring_regex(cells, rf"[^-+−\deE{decimal}]", "")
    plain = pc.replace_substring(pc.replace_substring(bare, ",", "."), "−", "-")
    valid = pc.and_(valid, pc.match_substring_regex(plain, _PLAIN_NUMBER))
    return pc.if_else(valid, plain, "nan").cast(pa.float64()).to_numpy()
