"""Whether an exported file gives the model's answers, and what int8 costs."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import keras
import numpy as np

from kcnn.data import Split, read_labelled
from kcnn.errors import DataError, KcnnError
from kcnn.experiment import stored
from kcnn.experiment.evaluation import list_held_out
from kcnn.internals import list_layers
from kcnn.layers import plain_ops
from kcnn.models.saved import ModelCard
from kcnn.runs import Run
from kcnn.serving.formats import Runner
from kcnn.serving.tracing import ExportError
from kcnn.training.metrics import Scores, score
from kcnn.training.prediction import Predictor

_COMPARED = 16
_CALIBRATING = 256
_VALUES_AT_ONCE = 2**18
_TOLERANCE = 1e-3  # of a probability, or of the spread of a target


@dataclass(frozen=True)
class Samples:
    """Real data: some to calibrate on, and others to score."""

    calibration: Split
    held_out: Split | None

    @classmethod
    def find(cls, run: Run, card: ModelCard, data: Any) -> Self:
        if data is None:
            dataset = stored.load_dataset(run)
            return cls(dataset.train, [None, *list_held_out(dataset).values()][-1])
        split = read_labelled(data, card.reading, card.class_names)
        first, rest = np.split(_shuffle(split), [min(-(-len(split) // 4), _CALIBRATING)])
        return cls(_select(split, first), _select(split, rest) or None)


def draw(split: Split, count: int = _CALIBRATING) -> np.ndarray:
    return split.take(_shuffle(split)[:count]).astype("float32")


def _shuffle(split: Split) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(split))


def _select(split: Split, positions: np.ndarray) -> Split:
    return replace(split, rows=split.rows[positions], y=split.y[positions], groups=None)


def find_samples(run: Run, card: ModelCard, data: Any, needed: bool) -> Samples | None:
    if data is not None:
        return Samples.find(run, card, data)
    with suppress(KcnnError):  # a model can be exported where its data is not
        return Samples.find(run, card, None)
    if needed:
        raise DataError(
            f"int8 needs labelled samples, and the data of run {run.name} is gone, has changed or "
            "was given as arrays. Name some with --data."
        )
    return None


def compare(model: keras.Model, runner: Runner, card: ModelCard, real: Samples | None) -> float:
    """The largest difference in the answers, for a batch and for one sample; or an error."""
    x = draw(real.held_out or real.calibration, _COMPARED) if real else _make_noise(model)
    with plain_ops():
        wanted = np.asarray(model(x, training=False))
    allowed = _TOLERANCE
    if not card.class_names:  # float32 itself rounds values far from zero
        allowed = _TOLERANCE * wanted.std(axis=0) + 1e-5 * np.abs(wanted).max(axis=0)
    largest = 0.0
    for count in len(x), 1:
        found = runner(x[:count])
        if found.shape != wanted[:count].shape:
            raise ExportError(
                f"the file answers in shape {found.shape}, not {wanted[:count].shape}"
            )
        gaps = np.abs(found - wanted[:count])
        if not (gaps <= allowed).all():
            raise ExportError(f"the file's answers differ from the model's by {gaps.max():.3g}")
        largest = max(largest, float(gaps.max()))
    return largest


def _make_noise(model: keras.Model) -> np.ndarray:
    """With the mean and the spread of the training data, which the normalisation holds."""
    noise = np.random.default_rng(0).normal(size=(_COMPARED, *model.input_shape[1:]))
    for layer in list_layers(model):
        if isinstance(layer, keras.layers.Rescaling):
            return ((noise - layer.offset) / layer.scale).astype("float32")
    return noise.astype("float32")


@dataclass(frozen=True)
class Int8Cost:
    samples: int
    float32: Scores
    int8: Scores
    changed: float | None  # the share of samples whose class changes

    @classmethod
    def measure(cls, model: keras.Model, runner: Runner, split: Split, trivial: Scores) -> Self:
        """`trivial` holds the baseline's scores, as `Baselines.score` names them for "test"."""
        size = max(1, _VALUES_AT_ONCE // split.samples[0].size)
        batches = (split.take(slice(at, at + size)) for at in range(0, len(split), size))
        found = np.concatenate([runner(batch.astype("float32")) for batch in batches])
        wanted = Predictor(model).predict_split(split)
        before, after = score(wanted, split.y), score(found, split.y)
        name = "balanced_accuracy" if split.y.ndim == 1 else "mae"
        lead = [scores[name] - trivial[f"baseline_test_{name}"] for scores in (before, after)]
        had, has = (each > 0 if split.y.ndim == 1 else each < 0 for each in lead)
        if not np.isfinite(found).all() or (had and not has):
            raise ExportError(
                f"int8 takes {name} from {before[name]:.4g} to {after[name]:.4g}, which is no "
                "better than the trivial baseline"
            )
        changed = float(np.mean(found.argmax(1) != wanted.argmax(1)))
        return cls(len(split), before, after, changed if split.y.ndim == 1 else None)
