"""How much a model's answers change when its input is moved, turned, bent or lit otherwise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from kcnn.data.dataset import Kind
from kcnn.errors import KcnnError, suggest
from kcnn.inspection.charts import COLOURS, Chart, shorten, show_percent, styled
from kcnn.inspection.gallery import Gallery, aspect_of, infer_kind
from kcnn.inspection.outputs import as_probabilities, holds_classes, read_classes, read_values
from kcnn.inspection.probe import NotApplicableError, read_samples
from kcnn.models.scales import Scale
from kcnn.training import Augmentation
from kcnn.training.augmentation import augment
from kcnn.training.prediction import Predictor

_USUAL = {
    "rotation": (5, 15, 30, 45),
    "scale": (0.05, 0.1, 0.2, 0.3),
    "elastic": (0.02, 0.05, 0.1),
    "lighting": (0.25, 0.5, 1),
}
_UNITS = {
    "shift": "cells",
    "rotation": "degrees",
    "scale": "share",
    "elastic": "share of size",
    "lighting": "deviations",
}
_BATCH_VALUES = 2**22


@dataclass(frozen=True)
class Response:
    change: str
    strength: float
    accuracy: float | None  # of a classifier, given labels
    consistency: float | None  # the share of samples whose predicted class stays the same
    error: float | None  # the mean absolute error, where the targets are quantities


class _Extremes(np.random.Generator):
    """Draws one end of each range, so that an augmentation's greatest strength is its only one."""

    def uniform(self, low: Any, high: Any, size: Any) -> np.ndarray:  # type: ignore[override]
        return np.where(self.random(size) < 0.5, low, high)

    def integers(self, low: Any, high: Any, size: Any) -> np.ndarray:  # type: ignore[override]
        return self.uniform(low, high - 1, size)


def apply_change(x: np.ndarray, change: str, strength: float, seed: int = 0) -> np.ndarray:
    """Each sample changed by this strength, in a random direction, as augmentation changes it."""
    rank, scale = x.ndim - 2, Scale.of(x[:: max(1, x.size // 2**18)])
    options = _check(change, strength, x.shape[1:-1])
    rng = _Extremes(np.random.PCG64(seed))
    size = min(len(x), max(1, _BATCH_VALUES // x[0].size))
    changed = []
    for rows in np.resize(np.arange(len(x)), (-(-len(x) // size), size)):
        draws = options.draw(rng, (size, *x.shape[1:]), scale.deviation)
        if change == "shift":  # the same number of cells along every axis, whatever its size
            draws["move"][:, 1] = rng.uniform(-strength, strength, (size, rank))
        changed.append(augment(x[rows].astype("float32"), draws, scale.mean).numpy())
    return np.concatenate(changed)[: len(x)]


def _check(change: str, strength: float, sizes: tuple[int, ...]) -> Augmentation:
    if change not in _UNITS:
        raise KcnnError(f"There is no change {change!r}. {suggest(change, _UNITS)}")
    if change == "rotation" and len(sizes) == 1:
        raise KcnnError("Rotation needs two or three spatial axes.")
    limit = {"shift": max(sizes), "rotation": 181, "lighting": 2}.get(change, 1)
    if not 0 < strength < limit or (change == "shift" and strength % 1):
        whole = "a whole number " if change == "shift" else ""
        raise KcnnError(f"{change} must be {whole}above 0 and below {limit}; got {strength}.")
    if change == "shift":
        return Augmentation(translation=strength / limit)
    if change == "lighting":
        return Augmentation(brightness=strength, contrast=strength / 2)
    return Augmentation(**{change: strength})  # type: ignore[arg-type]


def choose_changes(sizes: tuple[int, ...]) -> dict[str, Sequence[float]]:
    if max(sizes) < 2:
        raise NotApplicableError("The samples have no extent to shift or bend.")
    reach = min(max(sizes) - 1, max(2, min(sizes) // 7))
    shifts = sorted({1, *np.linspace(0, reach, 5)[1:].round().astype(int).tolist()} - {0})
    changes: dict[str, Sequence[float]] = {"shift": shifts, **_USUAL}
    return {name: each for name, each in changes.items() if name != "rotation" or len(sizes) > 1}


def measure_invariance(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    changes: Mapping[str, Sequence[float]] | None = None,
    seed: int = 0,
) -> list[Response]:
    """Scores the model on `x` under each change, at strength 0 and then at each given strength.

    Args:
        y: Class indices, one-hot rows or quantities. Without it the model counts as a classifier.
        changes: Strengths by name: `shift` in cells along each axis, `rotation` in degrees,
            `scale` as a share, `elastic` as a share of the size, and `lighting` as an offset in
            standard deviations, with a change of contrast of half as much.
        seed: Decides the directions. Two models meet the same samples under one seed.
    """
    x = read_samples(model, x)
    if x.ndim < 3:
        raise NotApplicableError("The samples have no spatial axis.")
    changes = choose_changes(x.shape[1:-1]) if changes is None else changes
    inputs = keras.Input(x.shape[1:])  # gives any model a graph and a known size
    predictor = Predictor(keras.Model(inputs, model(inputs)))
    original = predictor.predict(x.astype("float32"))

    def judge(change: str, strength: float) -> Response:
        predicted = (
            predictor.predict(apply_change(x, change, strength, seed)) if strength else original
        )
        if y is not None and not holds_classes(y):
            actual, guessed = read_values(y, predicted)
            return Response(change, strength, None, None, float(np.abs(actual - guessed).mean()))
        before, after = (as_probabilities(each).argmax(axis=1) for each in (original, predicted))
        accuracy = None if y is None else float(np.mean(after == read_classes(y, predicted)[0]))
        return Response(change, strength, accuracy, float(np.mean(after == before)), None)

    return [
        judge(change, strength)
        for change, strengths in changes.items()
        for strength in dict.fromkeys([0, *strengths])
    ]


@styled()
def plot_invariance(responses: Sequence[Response] | Mapping[str, Sequence[Response]]) -> Chart:
    """One panel for each change. Give several models' responses by name to overlay them."""
    models = responses if isinstance(responses, Mapping) else {"": responses}
    first = next(iter(models.values()), ())
    if not first:
        raise KcnnError("There are no responses to plot.")
    changes = list(dict.fromkeys(each.change for each in first))
    measures = [m for m in ("accuracy", "consistency", "error") if getattr(first[0], m) is not None]
    columns = 2 if len(changes) in (2, 4) else min(3, len(changes))
    rows = -(-len(changes) // columns)
    chart = Chart("Invariance", 0.3 + 1.25 * rows + 0.15 * (len(models) - 1))
    panels = chart.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, change in zip(panels, changes, strict=False):
        for number, (name, found) in enumerate(models.items()):
            found = [each for each in found if each.change == change]
            for place, measure in enumerate(measures):
                axes.plot(
                    [each.strength for each in found],
                    [getattr(each, measure) for each in found],
                    "o--" if place else "o-",
                    markersize=2.5,
                    color=COLOURS[(number if len(models) > 1 else place) % len(COLOURS)],
                    label=f"{shorten(name)} {measure.replace('error', 'MAE')}",
                )
        axes.set(title=change, xlabel=_UNITS[change])
        axes.locator_params(axis="x", nbins=4 if columns < 3 else 3, integer=change == "shift")
        axes.xaxis.set_major_formatter("{x:.0%}" if "share" in _UNITS[change] else "{x:g}")
        axes.grid(axis="y")
    for axes in panels[len(changes) :]:
        axes.remove()
    panels[0].set_ylim(0, None if "error" in measures else 1.04)
    if "error" not in measures:
        show_percent(panels[0].yaxis)
    chart.add_key(panels[0], 2)
    chart.caption = "Each sample is changed by exactly the strength, in a random direction."
    if "consistency" in measures:
        chart.caption += " Consistency is the share of samples whose predicted class stays."
        nudged = [each for each in first if (each.change, each.strength) == ("shift", 1)]
        if nudged and len(models) == 1:
            changed = 1 - (nudged[0].consistency or 0)
            chart.caption += f" A shift of one cell changes {changed:.1%} of the answers."
    return chart


@styled()
def plot_changes(
    x: Any, changes: Mapping[str, Sequence[float]] | None = None, *, kind: Kind | None = None
) -> Chart:
    """The first samples of `x` under the last strength of each change."""
    x = np.asarray(x)
    changes = choose_changes(x.shape[1:-1]) if changes is None else changes
    kind, shown = infer_kind(x, kind), {"original": x[:3]}
    for change, strengths in changes.items():
        changed = apply_change(x, change, strengths[-1])[:3]
        shown[change] = changed.clip(0, 255).astype("uint8") if x.dtype == np.uint8 else changed
    gallery, rows = Gallery("The changes"), len(x[:3])
    for row in range(rows):
        aspect = max(aspect_of(x.shape[1:-1], kind), 0.7)
        boxes = gallery.add_tiles(len(shown), len(shown), aspect, lines=int(row == rows - 1))
        for box, samples in zip(boxes, shown.values(), strict=True):
            gallery.show(box, samples[row], kind, among=[each[row] for each in shown.values()])
    for box, name in zip(boxes, shown, strict=True):
        gallery.write(box, name)
    return gallery.finish("Each change at its greatest strength. The edge's values fill any gap.")
