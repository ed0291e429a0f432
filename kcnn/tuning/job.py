"""A stretch of one trial's training: all that a worker is asked to do. It writes nothing."""

import pickle
import statistics
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from kcnn.data.dataset import Dataset, Split
from kcnn.errors import DivergedError, KcnnError, RecipeError, StoreError, trace_own_code
from kcnn.tuning.mapping import MappedData

if TYPE_CHECKING:
    from kcnn.experiment import Recipe
    from kcnn.training import Fit

_MOST_BLOCKS = 20


@dataclass(frozen=True)
class Job:
    search: str
    trial: str
    recipe: bytes  # pickled with the user's own classes
    start: int  # epochs done
    until: int
    seconds: float  # report after the epoch that passes this, even short of `until`
    checkpoint: bytes | None
    limits: dict[str, float | None]
    time_latency: bool
    objective: str
    keep: bool  # whether to report a checkpoint after the last epoch too


@dataclass
class Report:
    outcome: str = ""  # as a trial's
    reason: str = ""
    history: list[dict[str, float]] = field(default_factory=list)  # from the first epoch
    metrics: dict[str, float] = field(default_factory=dict)
    blocks: list[float] = field(default_factory=list)
    checkpoint: bytes | None = None
    seconds: float = 0.0


_alone = threading.Lock()  # a Dask worker may have many threads, but TensorFlow has one state
_paused: dict[tuple[str, str, int], "Fit"] = {}  # the last fit: its trial may come straight back
_costs: dict[object, dict[str, float]] = {}


def work(job: Job, data: Dataset | MappedData) -> Report:
    """Never raises: whatever goes wrong is one trial's outcome, and ends nothing else."""
    with _alone:
        report, started = Report(), time.perf_counter()
        try:
            _train(job, data.open() if isinstance(data, MappedData) else data, report)
        except DivergedError as error:
            report.outcome, report.reason = "diverged", str(error)
        except RecipeError as error:
            report.outcome, report.reason = "rejected", _explain(error)
        except Exception as error:
            report.outcome, report.reason = "failed", _explain(error)
        report.seconds = time.perf_counter() - started
        return report


def _explain(error: Exception) -> str:
    kind = "" if isinstance(error, KcnnError) else f"{type(error).__name__}: "
    return f"{kind}{error!s:.2000}\n{trace_own_code(error)[-2000:]}".rstrip()


def _train(job: Job, dataset: Dataset, report: Report) -> None:
    from kcnn.experiment import start_fit

    fit = _paused.pop((job.search, job.trial, job.start), None)
    _paused.clear()
    recipe = pickle.loads(job.recipe)
    if fit is None:
        if not job.checkpoint:
            report.metrics = _measure(job, recipe, dataset)
        fit = start_fit(recipe, dataset)
        if job.checkpoint:
            with suppress(StoreError):  # damaged by a power cut, say: the trial starts again
                fit.restore(job.checkpoint)
    report.history = fit.history
    deadline = time.perf_counter() + job.seconds
    while len(fit.history) < job.until and not fit.stopped:
        fit.run(len(fit.history) + 1)
        if time.perf_counter() > deadline:
            break
    if job.keep or not fit.done:
        report.checkpoint = fit.checkpoint()
    if not fit.done:
        _paused[job.search, job.trial, len(fit.history)] = fit
        return
    fit.finish()
    report.metrics["train_samples"] = fit.samples
    for prefix, split in ("val", dataset.validation), ("test", dataset.test):
        if split:
            report.metrics |= {f"{prefix}_{k}": v for k, v in fit.score(split).items()}
    if dataset.test:
        metric = job.objective.removeprefix("val_")
        scores = map(fit.score, cut_blocks(dataset.test))
        report.blocks = [each[metric] for each in scores if metric in each]  # one class has no AUC
    report.outcome = "finished"


def _measure(job: Job, recipe: "Recipe", dataset: Dataset) -> dict[str, float]:
    """The network's costs. Raises RecipeError if it is impossible, or over a limit."""
    from kcnn.experiment import measure, structure_of
    from kcnn.models import build_model

    key = (job.search, structure_of(recipe), dataset.fingerprint)
    costs = _costs.setdefault(key, {})
    if not costs:
        costs |= asdict(measure(recipe, dataset))
    _check_limit(job, costs, "parameters")
    if job.time_latency and "latency_ms" not in costs:
        costs["latency_ms"] = _time_latency(build_model(recipe.model, dataset), dataset)
    _check_limit(job, costs, "latency_ms")
    return dict(costs)


def _check_limit(job: Job, costs: dict[str, float], name: str) -> None:
    if (limit := job.limits.get(f"max_{name}")) and costs[name] > limit:
        raise RecipeError(f"{name} is {costs[name]:,.6g}, over the limit of {limit:,.6g}.")


def _time_latency(model: Any, dataset: Dataset) -> float:
    """The median milliseconds for one sample, traced, on this worker."""
    import tensorflow as tf

    predict = tf.function(lambda x: model(x, training=False), autograph=False)
    sample = tf.constant(dataset.train.take(slice(1)), tf.float32)
    predict(sample)
    times: list[float] = []
    while len(times) < 5 or (len(times) < 100 and sum(times) < 0.1):
        start = time.perf_counter()
        predict(sample).numpy()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def cut_blocks(split: Split) -> list[Split]:
    """Even parts of a split, each with its share of every class.

    Samples that resemble each other, a group's or neighbours in time, stay in one part.
    """
    if split.groups is not None and len(names := np.unique(split.groups)) > 1:
        block = np.searchsorted(names, split.groups) % _MOST_BLOCKS
    else:
        strata = split.y if split.y.ndim == 1 else np.zeros(len(split), int)
        sizes = np.bincount(strata)
        # Parts shorter than a window would share their steps, and so agree too well.
        count = min(_MOST_BLOCKS, max(5, sizes[sizes > 0].min()), max(2, split.independent))
        block = np.empty(len(split), int)
        for stratum in np.flatnonzero(sizes):
            block[strata == stratum] = np.arange(sizes[stratum]) * count // sizes[stratum]
    parts = (block == number for number in np.unique(block))
    return [Split(split.samples, split.rows[part], split.y[part]) for part in parts]
