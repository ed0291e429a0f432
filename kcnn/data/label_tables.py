"""Labels from a table of file names, joined by name and never by order."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from kcnn.data.columns import find_parts, find_targets, read_fields, read_labels
from kcnn.data.labels import name_value
from kcnn.data.layouts import Folders, Layout
from kcnn.data.options import FileOptions
from kcnn.data.pool import find_part, list_some
from kcnn.data.tables import Table, join_tables, read_table
from kcnn.errors import DataError

OPTIONS = {"labels", "target", "decimal", "sheet"}


class FileIndex:
    """Finds a file by any ending of its path, with or without its extension."""

    def __init__(self, names: list[str]) -> None:
        self.rows: dict[str, list[int]] = defaultdict(list)
        self.parts = Folders(names).find_parts()
        for row, name in enumerate(names):
            for ending in _list_endings(name):
                for key in {ending, ending.rpartition(".")[0]}:
                    self.rows[key].append(row)

    def find(self, text: str, part: int | None = None) -> list[int]:
        endings = _list_endings(text.replace("\\", "/"))
        rows = next((self.rows[ending] for ending in endings if ending in self.rows), [])
        if len(rows) > 1 and part is not None and self.parts is not None:
            return [row for row in rows if self.parts[row] == part]
        return rows

    def find_column(self, table: Table) -> str | None:
        def count_files(column: str) -> int:
            return sum(bool(text and self.find(text)) for text in set(table.text(column)[:200]))

        best = max(table.columns, key=count_files)
        return best if count_files(best) >= min(len(table), 200) / 2 else None


def join_labels(names: list[str], files: list[Path], options: FileOptions) -> Layout | None:
    """None if no table names these files."""
    index = FileIndex(names)
    tables = [table for file in files if index.find_column(table := read_table(file, options))]
    if len(tables) > 1:
        # A list of files to predict, or a sample of how to submit them, holds no labels.
        tables = [t for t in tables if len(t.columns) > 1 and "submission" not in t.files[0].name]
    if not tables:
        return None
    if len(tables) > 1 and any(find_part(table.files[0].name) is None for table in tables):
        raise DataError(
            f"Several tables name these files: {list_some(t.files[0].name for t in tables)}. "
            "Choose one with data.labels."
        )
    table = join_tables(tables)
    column = index.find_column(table) or ""
    targets = find_targets(table, options, besides={column})
    labels, unlabelled = read_labels(table, targets)
    parts = find_parts(table)
    problems: list[str] = []
    line_of: dict[int, int] = {}
    for line, text in enumerate(table.text(column)):
        rows = index.find(text, None if parts is None else parts[line]) if text else []
        if len(rows) != 1:
            count = f"could be {list_some(names[row] for row in rows)}" if rows else "has no file"
            problems.append(f"{table.locate(line)}: {text!r} {count}")
        elif unlabelled[line]:
            line_of.setdefault(rows[0], line)
        elif (labels[line_of.setdefault(rows[0], line)] != labels[line]).any():
            problems.append(f"{table.locate(line)}: {text!r} already has another label")
            unlabelled[line_of[rows[0]]] = True
    rows = sorted(line_of)
    lines = np.array([line_of[row] for row in rows], np.intp)
    layout = Layout([names[row] for row in rows], labels[lines], targets=targets, problems=problems)
    layout.parts = None if parts is None else parts[lines]
    layout.fields = {name: values[lines] for name, values in read_fields(table, options).items()}
    layout.faults = dict.fromkeys(np.flatnonzero(unlabelled[lines]).tolist(), "has no usable label")
    source = list_some(file.name for file in table.files)
    layout.notes += [*table.notes, f"Labels are {list_some(map(repr, targets))} in {source}."]
    _report_unlisted(layout, [name for row, name in enumerate(names) if row not in line_of], source)
    return layout


def _report_unlisted(layout: Layout, unlisted: list[str], source: str) -> None:
    """A folder that the table never mentions is another set; a file among labelled ones is not."""
    used = {name.rpartition("/")[0] for name in layout.names}
    elsewhere = [name for name in unlisted if name.rpartition("/")[0] not in used]
    layout.problems += [f"{name} is not in {source}" for name in sorted({*unlisted} - {*elsewhere})]
    if elsewhere:
        layout.notes.append(
            f"Passed over {len(elsewhere):,} files in folders that {source} does not mention: "
            f"{list_some(elsewhere, 3)}."
        )


def _list_endings(path: str) -> list[str]:
    pieces = name_value(path).split("/")
    return ["/".join(pieces[start:]) for start in range(len(pieces))]
