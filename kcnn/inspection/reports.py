"""`report`: finds what was named, describes it, and keeps the page."""

import html
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from kcnn import runs
from kcnn.console import Result, note, open_progress
from kcnn.errors import KcnnError, StoreError
from kcnn.inspection.charts import Chart
from kcnn.inspection.experiment_page import describe_experiment
from kcnn.inspection.page import Page
from kcnn.inspection.run_page import describe_run
from kcnn.inspection.search_page import describe_search
from kcnn.inspection.study_page import describe_study
from kcnn.runs import Run, Store
from kcnn.runs.sheets import show_cell

REPORT_FILE = "report.html"


@dataclass(frozen=True, repr=False)
class Report(Result):
    page: Page
    html: str
    path: Path
    run_id: str | None  # an experiment has none

    @property
    def answer(self) -> str:
        return self.page.answer

    @property
    def figures(self) -> dict[str, Chart]:
        """By heading, to save as PDF or PNG. A heading that comes again is numbered."""
        figures: dict[str, Chart] = {}
        for chart in (chart for section in self.page.sections for chart in section.charts):
            turn = 1 + sum(other.heading == chart.heading for other in figures.values())
            figures[chart.heading + f" {turn}" * (turn > 1)] = chart
        return figures

    def as_dict(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "kind": self.page.kind,
            "path": str(self.path),
            "answer": self.answer,
            "notes": self.page.notes,
            "figures": {heading: chart.caption for heading, chart in self.figures.items()},
        }

    def __rich__(self) -> RenderableType:
        lines = [self.answer, *self.page.notes, f"Report: {self.path}"]
        return Text("\n".join(map(show_cell, lines)))

    def _repr_html_(self) -> str:
        """In a frame, so that the page's style and the notebook's leave each other alone."""
        return (
            f'<iframe sandbox title="kcnn report" srcdoc="{html.escape(self.html)}" '
            'style="width: 100%; height: 50rem; border: 0; resize: vertical"></iframe>'
        )


def report(
    target: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    data: Any = None,
    convolution: str | None = None,
) -> Report:
    """Writes one self-contained HTML page, and stores it with the run as `report.html`.

    Args:
        target: A run, search or study (its id, name or result), or an experiment's name.
        output: The file to write. By default one in `mlruns/reports`.
        data: Labelled data to show the model on, in place of what the run held out.
        convolution: A layer's name, to add its sparse matrix and frequency response.
    """
    store = Store.open()
    found = _find(store, target)
    run = found if isinstance(found, Run) else None
    kind = run.tags.get(runs.ROLE_TAG, "run") if run else "experiment"
    if kind in ("study", "experiment") and (data is not None or convolution):
        raise KcnnError(f"This {kind} has many models. For data or a convolution, name one run.")
    stem = f"{run.name[:80]}-{run.id[:8]}" if run else str(found)[:80]
    usual = Path("mlruns", "reports", re.sub(r"[^\w-]+", "_", stem) + ".html")
    path = _check_output(Path(output).expanduser() if output else usual)
    with open_progress() as progress:
        progress.add_task("Drawing the report", total=None)
        if run is None:
            page = describe_experiment(str(found), store.runs(str(found)))
        elif kind == "study":
            page = describe_study(run)
        else:
            page = (describe_search if kind == "search" else describe_run)(run, data, convolution)
        text = page.render()
    _write(path, text)
    if run:
        try:
            store.amend(run).log_bytes(REPORT_FILE, text.encode())
        except StoreError as error:
            note(f"The report is written, but not stored with its run. {error}")
    return Report(page, text, path.resolve(), run.id if run else None)


def _find(store: Store, target: Any) -> Run | str:
    """A run, or an experiment's name. An experiment of one run, search or study stands for it."""
    found = store.find_run_or_experiment(target)
    roots = [run for run in store.runs(found) if not run.parent] if isinstance(found, str) else []
    return store.find(roots[0]) if len(roots) == 1 else found


def _check_output(path: Path) -> Path:
    if path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        raise KcnnError(f"A report is an HTML page: name a file that ends in .html, not {path}.")
    return path


def _write(path: Path, text: str) -> None:
    """An earlier report is replaced whole or not at all."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".kcnn-", dir=path.parent) as folder:
            Path(folder, REPORT_FILE).write_text(text, "utf-8")
            Path(folder, REPORT_FILE).replace(path)
    except OSError as error:
        raise KcnnError(f"The report cannot be written to {path}: {error.strerror}.") from None
