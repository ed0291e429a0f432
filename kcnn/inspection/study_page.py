"""The report of a study."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from kcnn import runs
from kcnn.inspection import comparisons
from kcnn.inspection.charts import count, shorten, spell_metric, spell_score
from kcnn.inspection.curves import plot_overlaid_curves
from kcnn.inspection.experiment_page import describe_experiment
from kcnn.inspection.page import Page, Section, Table
from kcnn.inspection.run_page import draw
from kcnn.runs import Run, Store
from kcnn.tuning.study_result import STUDY_FILE, label_option


def describe_study(run: Run) -> Page:
    children = {child.id: child for child in Store.open().children(run.id)}
    about = [run.tags.get(runs.DATA_NAME_TAG, run.experiment), run.id[:8]]
    if run.outcome != "finished" or not run.has_file(STUDY_FILE):
        page = describe_experiment(run.name, list(children.values()))
        page.kind, page.about = "study", about
        page.answer = (
            f"This study is {run.outcome}, so it has no verdict yet. Run it again to go on."
        )
        return page
    study = run.json(STUDY_FILE)
    metric, options, differences = comparisons.read_study(study)
    rows = [row for row in study["rows"] if "mean" in row]
    charts = draw(
        partial(comparisons.draw_options, options, metric),
        partial(comparisons.draw_differences, differences, metric),
    )
    histories = {
        option.label: [children[run_id] for run_id in row["run_ids"] if run_id in children]
        for option, row in zip(options, rows, strict=True)
    }
    metrics = run.tags[runs.OBJECTIVE_TAG], "loss"
    curves = draw(*(partial(plot_overlaid_curves, histories, name) for name in metrics))
    level = f"{100 - 100 * study['alpha']:g}%"
    design = count(study["seeds"], "seed") + f" × {study['folds']} folds" * bool(study["folds"])
    tables = [_tabulate_options(study, rows, level), _tabulate_differences(study, level)]
    return Page(
        "study",
        run.name,
        [*about, ", ".join(rows[0]["params"])],
        _abridge(study["verdict"]),
        [
            Section("Options", charts, [table for table in tables if table.rows]),
            Section("Training", curves),
            Section("Recipes", tables=[_tabulate_recipes(rows)]),
        ],
        [
            ("best", shorten(options[0].label, 30)),
            (spell_metric(metric), spell_score(metric, options[0].mean)),
            ("each option", design),
        ],
        [
            f"{label_option(row['params'])} has no score. {row['reason']}"
            for row in study["rows"]
            if "mean" not in row
        ],
    )


def _abridge(verdict: str) -> str:
    """The verdict goes through every pair. The page opens with the best, and the simplest."""
    first, *others = verdict.split(". ")
    return ". ".join([shorten(first, 300), *others[-1:]])


def _spell_interval(interval: Sequence[float], sign: str = "") -> str:
    return " to ".join(f"{end:{sign}.4g}" for end in interval)


def _tabulate_options(study: dict[str, Any], rows: list[dict[str, Any]], level: str) -> Table:
    varied = "/".join(rows[0]["params"])
    header = [varied, study["metric"], f"{level} interval", "parameters", "train s", "latency ms"]
    cells = [
        [
            label_option(row["params"]),
            row["mean"],
            _spell_interval(row["interval"]),
            round(row["metrics"]["parameters"]),
            f"{row['metrics']['train_seconds']:.1f}",
            f"{row['metrics']['latency_ms']:.2f}",
        ]
        for row in rows
    ]
    return Table(
        "Scores and costs", header, cells, "The intervals cover seeds and held-out samples."
    )


def _tabulate_differences(study: dict[str, Any], level: str) -> Table:
    cells = [
        [
            *map(label_option, (each["first"], each["second"])),
            f"{each['difference']:+.3g}",
            _spell_interval(each["interval"], "+"),
            f"{each['p_value']:.2g}",
        ]
        for each in study["differences"]
    ]
    header = ["option", "less", "difference", f"{level} interval", "corrected p"]
    return Table("Every pair", header, cells, study["verdict"], folded=True)


def _tabulate_recipes(rows: list[dict[str, Any]]) -> Table:
    varied, tuned = list(rows[0]["params"]), list(rows[0]["tuned"][0])
    cells = [
        [
            *(shorten(row["params"].get(path), 200) for path in varied),
            *(", ".join(shorten(fold.get(path), 60) for fold in row["tuned"]) for path in tuned),
        ]
        for row in rows
    ]
    header = [*varied, *(f"{path} (tuned)" for path in tuned)]
    return Table("What differs", header, cells, "Every other option is the same in all.")
