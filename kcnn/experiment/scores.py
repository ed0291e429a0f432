"""Scores as people read them: each beside its trivial baseline."""

from collections.abc import Mapping

from rich.console import Group, RenderableType
from rich.text import Text

from kcnn.console import make_table
from kcnn.data import Split
from kcnn.training.metrics import accuracy_interval

_METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "auc", "loss", "mae", "rmse")
BASELINES = {"classification": "majority class", "regression": "mean", "forecast": "last value"}


def count_samples(split: Split | None) -> tuple[int, int]:
    """All of them, and those that do not overlap."""
    return (len(split), split.independent) if split else (0, 0)


def tabulate_scores(
    metrics: Mapping[str, float], task: str, test_size: int
) -> tuple[list[str], list[list[str]]]:
    """A header, and a row for each metric. Without held-out data there are no rows."""
    last = "test" if test_size else "val"
    titles = {
        "val": "validation",
        "test": "test",
        f"baseline_{last}": BASELINES[task],
        f"seasonal_{last}": "last season",
    }
    names = [name for name in _METRICS if f"{last}_{name}" in metrics]
    columns = [at for at in titles if any(f"{at}_{name}" in metrics for name in names)]
    rows = [[name, *(_spell(metrics.get(f"{at}_{name}")) for at in columns)] for name in names]
    return ["", *(titles[at] for at in columns)], rows


def render_scores(metrics: Mapping[str, float], task: str, test_size: int) -> RenderableType:
    header, rows = tabulate_scores(metrics, task, test_size)
    if not rows:
        return Text("There is no validation or test split to score.")
    table = make_table(header, rows)
    if "test_accuracy" not in metrics:
        return table
    low, high = accuracy_interval(metrics["test_accuracy"], test_size)
    basis = f"95% interval over {test_size:,} separate samples"
    return Group(table, Text(f"Test accuracy, {basis}: {low:.1%} to {high:.1%}."))


def _spell(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.4f}" if 1e-3 <= value < 10 or not value else f"{value:.5g}"
