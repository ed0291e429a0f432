"""Scores as people read them: each beside its trivial baseline."""

from collections.abc import Mapping

from rich.console import Group, RenderableType
from rich.text import Text

from kcnn.console import make_table
from kcnn.training.metrics import accuracy_interval

_METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "auc", "loss", "mae", "rmse")
_BASELINES = {"classification": "majority class", "regression": "mean", "forecast": "last value"}


def render_scores(metrics: Mapping[str, float], task: str, test_size: int) -> RenderableType:
    last = "test" if test_size else "val"
    titles = {
        "val": "validation",
        "test": "test",
        f"baseline_{last}": _BASELINES[task],
        f"seasonal_{last}": "last season",
    }
    names = [name for name in _METRICS if f"{last}_{name}" in metrics]
    if not names:
        return Text("There is no validation or test split to score.")
    columns = [prefix for prefix in titles if f"{prefix}_{names[0]}" in metrics]
    rows = [[name, *(_spell(metrics.get(f"{at}_{name}")) for at in columns)] for name in names]
    table = make_table(["", *(titles[prefix] for prefix in columns)], rows)
    if "test_accuracy" not in metrics:
        return table
    low, high = accuracy_interval(metrics["test_accuracy"], test_size)
    interval = f"Test accuracy, 95% interval over {test_size:,} samples: {low:.1%} to {high:.1%}."
    return Group(table, Text(interval))


def _spell(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}" if 0.01 < value < 10 else f"{value:.5g}"
