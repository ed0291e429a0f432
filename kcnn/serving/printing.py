"""Predictions as text, written batch by batch so that no folder is too large."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping

from rich.cells import cell_len

from kcnn.errors import DataError
from kcnn.runs.sheets import show_cell
from kcnn.serving.prediction import Predictions


def _print_table(batches: Iterable[Predictions]) -> Iterator[str]:
    """Columns widen as longer cells come: the rows above them are out already."""
    widths: list[int] = []
    for batch in batches:
        header, rows = batch.tabulate(brief=True)
        cells = [list(map(show_cell, row)) for row in (rows if widths else [header, *rows])]
        needed = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        widths = list(map(max, needed, widths or needed))
        for row in cells:
            padded = (c + " " * (w - cell_len(c)) for c, w in zip(row, widths, strict=True))
            yield "   ".join(padded).rstrip() + "\n"


def _print_csv(batches: Iterable[Predictions]) -> Iterator[str]:
    for index, batch in enumerate(batches):
        yield batch.as_csv().partition("\n")[2] if index else batch.as_csv()


def _print_json(batches: Iterable[Predictions]) -> Iterator[str]:
    """One object, which is closed even if a later input turns out to be bad."""
    started = False
    try:
        for batch in batches:
            yield ", " if started else '{"predictions": ['
            yield json.dumps(batch.as_dict()["predictions"])[1:-1]
            started = True
    except DataError as error:
        if started:
            yield f'], "error": {json.dumps(str(error))}}}\n'
        raise
    yield "]}\n"


PRINTERS: Mapping[str, Callable[[Iterable[Predictions]], Iterator[str]]] = {
    "table": _print_table,
    "csv": _print_csv,
    "json": _print_json,
}
