"""How kcnn talks: progress and notes go to standard error, and results know how to show."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Column, Table

_FIRST_LINE_SECONDS, _MOST_SILENT_SECONDS = 20.0, 300.0


def open_console(*, stderr: bool = False) -> Console:
    # Class and file names are the user's text: brackets and colons in them are not markup.
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not (console.is_terminal or console.is_jupyter):
        console.width = 200  # a pipe has no width of its own to fold tables to
    return console


def note(message: str) -> None:
    open_console(stderr=True).print(message, soft_wrap=True)


class _Progress(Progress):
    """Where no bar can be drawn, as in a log file, long work gets a line now and then."""

    _due = _FIRST_LINE_SECONDS

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        self._tell()

    def update(self, task_id: TaskID, **changes: Any) -> None:
        super().update(task_id, **changes)
        self._tell()

    def _tell(self) -> None:
        if self.disable and (seconds := (task := self.tasks[-1]).elapsed or 0) >= self._due:
            self._due = seconds + min(max(seconds / 2, _FIRST_LINE_SECONDS), _MOST_SILENT_SECONDS)
            total = f" of {task.total:,.0f}" if task.total else ""
            elapsed = timedelta(seconds=round(seconds))
            note(f"{task.description}: {task.completed:,.0f}{total} after {elapsed}")


def open_progress() -> Progress:
    """A bar that vanishes when done."""
    console = open_console(stderr=True)
    return _Progress(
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
