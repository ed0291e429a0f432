"""How kcnn talks: progress and notes go to standard error, and results know how to show."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table


def open_console(*, stderr: bool = False) -> Console:
    # Class and file names are the user's text: brackets and colons in them are not markup.
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not (console.is_terminal or console.is_jupyter):
        console.width = 200  # a pipe has no width of its own to fold tables to
    return console


def note(message: str) -> None:
    open_console(stderr=True).print(message, soft_wrap=True)


def open_progress() -> Progress:
    """A bar that vanishes when done, and stays silent where nobody watches."""
    console = open_console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not (console.is_terminal or console.is_jupyter),
    )


def make_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    columns = (Column(name, overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(format_value, row))
    return table


def format_value(value: object) -> str:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


class Result(ABC):
    """What a command returns: a table for people, and plain values for `--json`."""

    @abstractmethod
    def as_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def __rich__(self) -> RenderableType: ...

    def __repr__(self) -> str:
        console = Console(
            width=120, markup=False, emoji=False, color_system=None, force_jupyter=False
        )
        with console.capture() as captured:
            console.print(self)
        return "\n".join(line.rstrip() for line in captured.get().splitlines())
