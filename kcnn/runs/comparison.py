"""Runs side by side: one row for each configuration, one table for each data set."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from kcnn.console import Result
from kcnn.errors import StoreError
from kcnn.runs import names
from kcnn.runs.filters import check_column, is_number, parse_filter
from kcnn.runs.record import Run
from kcnn.runs.sheets import draw_table, show_cell, write_csv, write_markdown
from kcnn.runs.store import Store

SHOWN_ROWS = 40
_OUTCOMES = ("finished", "stopped", "running")  # best first; any other comes last


@dataclass
class Row:
    """Runs that differ by seed alone. Of a seed that was run twice, the later run counts."""

    runs: list[Run]
    params: dict[str, Any]
    metrics: dict[str, float] = field(default_factory=dict)
    deviations: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.counted = list({str(run.params.get("seed")): run for run in self.runs}.values())
        self.latest = self.runs[-1]
        for name in self.latest.metrics:
            values = [run.metrics.get(name, math.nan) for run in self.counted]
            mean = sum(values) / len(values)
            if math.isfinite(mean):
                self.metrics[name] = mean
                if len(values) > 1:
                    spread = math.dist(values, [mean] * len(values))
                    self.deviations[name] = spread / math.sqrt(len(values) - 1)

    @property
    def epochs(self) -> int:
        """How far a trial that was cut short came."""
        cut_short = self.latest.outcome != "finished"
        return int(self.latest.tags.get(names.EPOCHS_TAG, 0)) if cut_short else 0

    @property
    def state(self) -> str:
        return self.latest.outcome + (f" at epoch {self.epochs}" if self.epochs else "")

    def standing(self, objective: str) -> tuple[float, ...]:
        """Lower is better. A score after two epochs is not ranked against one after twenty."""
        outcome = self.latest.outcome
        sign = -names.direction_of(objective, self.latest.tags)
        return (
            _OUTCOMES.index(outcome) if outcome in _OUTCOMES else len(_OUTCOMES),
            -self.epochs,
            sign * self.metrics.get(objective, sign * math.inf),
            self.metrics.get("val_loss", math.inf),
        )

    def cell(self, column: str, *, exact: bool) -> object:
        if column not in self.metrics:
            value = self.params.get(column)
            return "none" if value is None and column in self.params else value
        mean = self.metrics[column]
        if column in ("parameters", "flops"):
            return round(mean)
        if exact:
            return mean
        deviation = self.deviations.get(column)
        spread = (
            ""
            if deviation is None or column in ("train_seconds", "latency_ms")
            else f" ± {deviation:.2g}"
        )
        return show_cell(mean) + spread


@dataclass
class Section:
    """Rows that were scored on the same data by the same objective, and so can be ranked."""

    data: str
    fingerprint: str
    objective: str
    rows: list[Row]
    extra_columns: Sequence[str] = ()

    def __post_init__(self) -> None:
        params = [row.params for row in self.rows]
        keys = dict.fromkeys(key for found in params for key in found)
        self.differing = sorted(
            key for key in keys if any(found.get(key) != params[0].get(key) for found in params)
        )
        test = names.on_test(self.objective)
        wanted = [self.objective, test, "parameters", "latency_ms", "train_seconds"]
        self.columns = [
            column
            for column in dict.fromkeys([*self.differing, *wanted, *self.extra_columns])
            if any(column in row.metrics or column in row.params for row in self.rows)
        ]

    @property
    def title(self) -> str:
        return show_cell(f"{self.data} (data {self.fingerprint[:8] or 'unknown'})")

    def table(self, limit: int | None = None) -> tuple[list[str], list[list[object]]]:
        """Leaves out the two columns that would say the same on each row."""
        rows = self.rows[:limit]
        cells: dict[str, list[object]] = {"run": [row.latest.id[:8] for row in rows]}
        cells["name"] = [row.latest.name for row in rows]
        cells |= {name: [row.cell(name, exact=False) for row in rows] for name in self.columns}
        if any(len(row.counted) > 1 for row in rows):
            cells["seeds"] = [len(row.counted) for row in rows]
        if any(row.state != "finished" for row in rows):
            cells["status"] = [row.state for row in rows]
        return list(cells), [list(row) for row in zip(*cells.values(), strict=True)]


@dataclass(repr=False)
class Comparison(Result):
    sections: list[Section]

    def as_dict(self) -> dict[str, Any]:
        rows = [
            {
                "run_id": row.latest.id,
                "run_ids": [run.id for run in row.runs],
                "name": row.latest.name,
                "experiment": row.latest.experiment,
                "data": section.data,
                "fingerprint": section.fingerprint,
                "objective": section.objective,
                "status": row.latest.status,
                "outcome": row.latest.outcome,
                "seeds": [run.params.get("seed") for run in row.counted],
                "params": {key: row.params.get(key) for key in section.differing},
                "metrics": row.metrics,
                "deviations": row.deviations,
            }
            for section in self.sections
            for row in section.rows
        ]
        return {"rows": rows}

    def as_csv(self) -> str:
        """Every row, unrounded, with a `_std` column for each score that has several seeds."""
        rows = [(section, row) for section in self.sections for row in section.rows]
        columns = list(dict.fromkeys(name for part in self.sections for name in part.columns))
        spread = [name for name in columns if any(name in row.deviations for _, row in rows)]
        header = ["data", "fingerprint", "run_id", "name", "status", "seeds", *columns]
        return write_csv(
            [*header, *(f"{name}_std" for name in spread)],
            (
                [
                    *(section.data, section.fingerprint, row.latest.id, row.latest.name),
                    *(row.state, len(row.counted)),
                    *(row.cell(name, exact=True) for name in columns),
                    *map(row.deviations.get, spread),
                ]
                for section, row in rows
            ),
        )

    def as_markdown(self) -> str:
        tables = []
        for section in self.sections:
            header, rows = section.table()
            tables.append(write_markdown(["data", *header], ([section.title, *r] for r in rows)))
        return "\n".join(tables)

    def __rich__(self) -> RenderableType:
        parts: list[RenderableType] = []
        for section in self.sections:
            header, rows = section.table(SHOWN_ROWS)
            parts += [
                Text(section.title, style="bold"),
                draw_table(header, rows),
            ]
            if (hidden := len(section.rows) - SHOWN_ROWS) > 0:
                parts.append(Text(f"{hidden} more rows: narrow with --where, or use --format csv."))
            parts.append(Text())
        if len(self.sections) > 1:
            parts.append(Text("Each table has its own data or objective: rank within one only."))
            return Group(*parts)
        return Group(*parts[:-1]) if parts else Text("No runs to compare.")


def compare(
    *references: Any, where: str | Iterable[str] = (), sort: str | None = None
) -> Comparison:
    """Compares experiments, searches or runs; with none named, every run in the store.

    Each is a name, an id, or what `train`, `search` or `study` returned.
    `where` keeps the runs that meet each filter, such as `model.pooling=max,mixed` or
    `val_accuracy>0.9`. `sort` is a column, best or smallest first; `column:desc` or
    `column:asc` chooses the direction.
    """
    runs = _gather(Store.open(), references)
    return compare_runs(runs, where=[where] if isinstance(where, str) else where, sort=sort)


def _gather(store: Store, references: Sequence[Any]) -> list[Run]:
    found = [] if references else store.runs()
    for reference in references:
        for each in getattr(reference, "runs", None) or [reference]:  # a training's several seeds
            named = store.find_run_or_experiment(each)
            if isinstance(named, Run):
                found += [named, *store.children(named.id)]
            else:
                found += store.runs(named)
    unique = {
        run.id: run for run in found if run.tags.get(names.ROLE_TAG) not in names.PARENT_ROLES
    }
    return sorted(unique.values(), key=lambda run: run.started)


def compare_runs(
    runs: Sequence[Run], *, where: Iterable[str] = (), sort: str | None = None
) -> Comparison:
    """`runs` are oldest first."""
    cells = [{**run.params, **run.metrics, "status": run.outcome, "name": run.name} for run in runs]
    columns = {column for found in cells for column in found}
    filters = [parse_filter(text, columns) for text in where] if runs else []
    kept = [run for run, found in zip(runs, cells, strict=True) if all(f(found) for f in filters)]
    column, _, direction = (sort or "").partition(":")
    if column and runs:
        check_column(column, columns)
    if direction not in ("", "asc", "desc"):
        raise StoreError(f"Sort by {column}, {column}:asc or {column}:desc; got {sort!r}.")

    by_data: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in kept:
        # Runs of other tools do not say what they ran on: their experiment stands for it.
        data = run.tags.get(names.DATA_TAG) or f"experiment {run.experiment}"
        by_data[data, run.tags.get(names.OBJECTIVE_TAG, "val_loss")].append(run)
    sections = []
    for (_, objective), members in by_data.items():
        rows = sorted(_group_seeds(members), key=lambda row: row.standing(objective))
        if column:
            own = members[-1].tags if column == objective else {}
            descending = direction == "desc" if direction else names.direction_of(column, own) > 0
            rows = _sort(rows, column, descending)
        tags = members[-1].tags
        name = tags.get(names.DATA_NAME_TAG, members[-1].experiment)
        sections.append(Section(name, tags.get(names.DATA_TAG, ""), objective, rows, [column]))
    return Comparison(sections)


def _group_seeds(runs: Sequence[Run]) -> list[Row]:
    groups: dict[object, tuple[list[Run], dict[str, Any]]] = {}
    for run in runs:
        params = {key: value for key, value in run.params.items() if key != "seed"}
        key = (
            json.dumps(params, sort_keys=True) if "seed" in run.params else run.id,
            run.outcome,
            run.outcome != "finished" and run.tags.get(names.EPOCHS_TAG),
            any(metric.startswith("test_") for metric in run.metrics),
        )
        groups.setdefault(key, ([], params))[0].append(run)
    return [Row(*group) for group in groups.values()]


def _sort(rows: list[Row], column: str, descending: bool) -> list[Row]:
    """Rows without the column come last."""

    def value(row: Row) -> Any:
        named = {
            "status": row.state,
            "name": row.latest.name,
            "seed": row.latest.params.get("seed"),
        }
        return (named | row.params | row.metrics).get(column)

    def order(row: Row) -> tuple[list[float], str]:
        found = value(row)
        items = found if isinstance(found, list) else [found]
        return list(filter(is_number, items)), str(found)

    present = sorted((row for row in rows if value(row) is not None), key=order, reverse=descending)
    return present + [row for row in rows if value(row) is None]
