"""The samples that a model gets most wrong."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kcnn.data.dataset import Kind, Split
from kcnn.errors import DataError
from kcnn.inspection.charts import INK, RED, Chart, abbreviate, styled
from kcnn.inspection.gallery import Gallery, aspect_of, infer_kind, stretch
from kcnn.inspection.outputs import holds_classes, name_all, read_classes, read_values
from kcnn.inspection.probe import NotApplicableError


def rank_mistakes(y: Any, predicted: Any) -> np.ndarray:
    """Positions, worst first: by the probability of the right class, or by the error."""
    if holds_classes(y):
        y, probabilities = read_classes(y, predicted)
        order = np.argsort(probabilities[np.arange(len(y)), y], kind="stable")
        return order[(probabilities.argmax(axis=1) != y)[order]]
    return np.argsort(-_relative_errors(*read_values(y, predicted)).max(axis=(1, 2)), kind="stable")


def _relative_errors(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """In each target's own deviations, so that the one with large units does not always win."""
    deviations = y.std(axis=(0, 1))
    return np.abs(predicted - y) / np.where(deviations > 0, deviations, 1)


@styled()
def plot_mistakes(
    x: Any,
    y: Any,
    predicted: Any,
    names: Sequence[str] | None = None,
    *,
    kind: Kind | None = None,
    target_channels: Sequence[int] = (),
    count: int = 12,
) -> Chart:
    """`x` is an array or a `Split`, and `names` are of the classes or targets.

    For a forecast, `target_channels` are the input channels that the targets continue.
    """
    if len(x) != len(y):
        raise DataError(f"There are {len(x):,} samples and {len(y):,} targets.")
    worst = rank_mistakes(y, predicted)[:count]
    if not len(worst):
        raise NotApplicableError("The model makes no mistake on these samples.")
    x = x.take(worst) if isinstance(x, Split) else np.asarray(x)[worst]
    x = x[..., None] if x.ndim == 2 else x
    kind, futures = infer_kind(x, kind), []
    aspect = aspect_of(x.shape[1:-1], kind)
    columns = 3 if aspect < 0.7 else 4
    if holds_classes(y):
        y, probabilities = read_classes(y, predicted)
        names = abbreviate(name_all(names, probabilities.shape[1]), 16)
        texts = [
            ((names[actual], ""), (names[row.argmax()], f", {row.max():.0%}"))
            for actual, row in zip(y[worst], probabilities[worst], strict=True)
        ]
        caption = (
            "The samples whose own class got the least probability. Beneath each are its label "
            "and, in red, the model's answer with its probability. Wrong labels tend to turn up "
            "here."
        )
    else:
        y, predicted = read_values(y, predicted)
        errors, names = _relative_errors(y, predicted), name_all(names, y.shape[2], "target")
        texts = []
        for index, sample in zip(worst, x, strict=True):
            step, target = np.unravel_index(errors[index].argmax(), errors.shape[1:])
            name = f"{names[target]}: " * (len(names) > 1)
            at = index, step, target
            texts.append(((name, f"{y[at]:.4g}"), (name, f"{predicted[at]:.4g}")))
            if target_channels:
                past = sample[:, target_channels[target]]
                futures.append(_continue(past, y[index, :, target], predicted[index, :, target]))
        caption = (
            "The inputs with the largest errors. Beneath each are the actual value that was "
            "missed most and, in red, the model's answer."
        )
    gallery = Gallery("Worst mistakes")
    boxes = gallery.add_tiles(len(worst), columns, aspect, lines=2)
    for place, (box, (actual, answer)) in enumerate(zip(boxes, texts, strict=True)):
        if futures:
            gallery.trace(box, futures[place], (INK, RED))
        else:
            gallery.show(box, x[place], kind)
        gallery.write(box, *actual)
        gallery.write(box, *answer, line=1, colour=RED)
    return gallery.finish(caption)


def _continue(past: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Two lines that part at the last known step."""
    lines = stretch(np.column_stack([np.concatenate([past, each]) for each in (actual, predicted)]))
    lines[: len(past) - 1, 1] = np.nan
    return lines
