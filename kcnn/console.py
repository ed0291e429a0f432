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
    Task,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)
from rich.table import Column, Table

_LEAST_SILENT_SECONDS, _MOST_SILENT_SECONDS = 20.0, 300.0
_DRAWINGS_A_SECOND = 4
_BLANK = {"text/plain": ""}


def open_console(*, stderr: bool = False) -> Console:
    # Class and file names are the user's text: brackets and colons in them are not markup.
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not (console.is_terminal or console.is_jupyter):
        console.width = 200  # a pipe has no width of its own to fold tables to
    return console


def note(message: str) -> None:
    console = open_console(stderr=True)
    console.print(message, soft_wrap=not console.is_jupyter)  # a notebook would scroll sideways


class _StepwiseProgress(Progress):
    """Shown as the work advances, where rich's live bar cannot be."""

    due = 0.0  # in seconds from the task's start

    def show(self, task: Task, seconds: float) -> float:
        """Returns the seconds until it should be called again."""
        raise NotImplementedError

    def refresh(self) -> None:
        if (seconds := (task := self.tasks[-1]).elapsed or 0) >= self.due:
            self.due = seconds + self.show(task, seconds)

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        self.update(task_id, advance=advance)

    def update(self, task_id: TaskID, **changes: Any) -> None:
        super().update(task_id, **changes)
        self.refresh()


class _LogProgress(_StepwiseProgress):
    """Long work gets a line now and then."""

    due = _LEAST_SILENT_SECONDS

    def show(self, task: Task, seconds: float) -> float:
        total = f" of {task.total:,.0f}" if task.total else ""
        elapsed = timedelta(seconds=round(seconds))
        note(f"{task.description}: {task.completed:,.0f}{total} after {elapsed}")
        return min(max(seconds / 2, _LEAST_SILENT_SECONDS), _MOST_SILENT_SECONDS)


class _NotebookProgress(_StepwiseProgress):
    """One output that is drawn anew. rich's own needs ipywidgets, which many kernels lack."""

    def start(self) -> None:
        from IPython.display import display

        self._output = display(_BLANK, raw=True, display_id=True)

    def show(self, task: Task, seconds: float) -> float:
        self._output.update(self.make_tasks_table(self.tasks))
        return 1 / _DRAWINGS_A_SECOND

    def stop(self) -> None:
        self._output.update(_BLANK, raw=True)


def open_progress() -> Progress:
    """A bar that vanishes when done. `disable` is set where there are only lines, as in a log."""
    console = open_console(stderr=True)
    kind = Progress if console.is_terminal else _LogProgress
    if console.is_jupyter:
        kind = _NotebookProgress
    return kind(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        auto_refresh=kind is Progress,
        refresh_per_second=_DRAWINGS_A_SECOND,
        disable=kind is _LogProgress,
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
