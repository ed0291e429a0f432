"""Tables for the terminal and as CSV and Markdown, in which the user's text stays text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text

from kcnn.console import format_value, make_table


def show_cell(value: object) -> str:
    """On one line, and without the control characters that a terminal would obey."""
    text = json.dumps(value) if isinstance(value, list | dict) else format_value(value)
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else " " for letter in text)


def draw_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    return make_table(list(map(show_cell, header)), (list(map(show_cell, row)) for row in rows))


def draw_lines(lines: Iterable[str]) -> list[Text]:
    return [Text(show_cell(line)) for line in lines]


def write_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in [header, *rows])
    return text.getvalue()


def _csv_cell(value: object) -> object:
    if isinstance(value, int | float):
        return value
    text = show_cell(value)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula and not re.fullmatch(r"-[0-9]+(\.[0-9]+)?", text) else text


def write_markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    head, *body = ([_markdown_cell(value) for value in row] for row in [header, *rows])
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *body])


def _markdown_cell(value: object) -> str:
    # An underscore inside a word is no emphasis, so `val_loss` may stay readable.
    special = r"[\\`*\[\]<>|&~$!:@]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\."
    return re.sub(special, r"\\\g<0>", show_cell(value))
