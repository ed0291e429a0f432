"""One training of one network, which can pause after any epoch and go on elsewhere."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import keras
import numpy as np

from kcnn.data import Dataset, Split
from kcnn.errors import DivergedError
from kcnn.models import Architecture, build_model
from kcnn.models.architecture import Stage
from kcnn.models.assembly import average_views
from kcnn.runs import higher_is_better
from kcnn.training import checkpoints, metrics
from kcnn.training.batches import Batches
from kcnn.training.callbacks import attach_callbacks
from kcnn.training.gradients import NORM_PREFIX, diagnose_gradients
from kcnn.training.metrics import Scores
from kcnn.training.options import Training
from kcnn.training.prediction import Predictor
from kcnn.training.reuse import borrow_step, build_seeded

STAGE_PREFIX = "pretraining/"  # of a stage's scores, which are logged with the first epoch

_STEPS_BETWEEN_CHECKS = 16  # reading the loss makes a GPU wait


class _NoStep:
    """Stands in for the step of a model with nothing to train, such as nearest neighbours."""

    variables = ()
    averaged = nullcontext

    def __init__(self, model: keras.Model) -> None:
        self.model, self.predictor = model, Predictor(model)


class Fit:
    """`run` for some or all of the epochs, `finish`, and then `score` or take the `model`."""

    def __init__(
        self,
        architecture: Architecture,
        training: Training,
        dataset: Dataset,
        seed: int,
        stages: Sequence[Stage] = (),
    ) -> None:
        self.history: list[Scores] = []
        self.seconds = 0.0  # spent building, tracing, training and validating
        self.samples = 0  # trained on, over all epochs
        self.stopped: str | None = None  # why the epochs ended early
        self._architecture, self._training, self._dataset = architecture, training, dataset
        self._objective = metrics.objective_of(dataset)
        self._best_epoch = 0
        self._best_weights: list[np.ndarray] = []
        self._progress = 0.0  # through the schedule, from 0 to 1
        with self._timed():
            training.check(dataset)
            self._batches = Batches(dataset, training, seed)
            start = build_seeded(architecture, training, dataset, seed)
            self._step: Any = (
                borrow_step(self, start, architecture, training, dataset)
                if start.trainable_weights
                else _NoStep(start)
            )
        self._stages, self._start, self._seed = stages, start if stages else None, seed
        self.steps = self._batches.steps  # in an epoch

    @property
    def done(self) -> bool:
        return bool(self.stopped) or len(self.history) == self._training.epochs

    @contextmanager
    def _timed(self) -> Iterator[None]:
        self._origin = time.perf_counter() - self.seconds
        try:
            yield
        finally:
            self.seconds = time.perf_counter() - self._origin

    @cached_property
    def _callbacks(self) -> keras.callbacks.CallbackList | None:
        if not self._training.callbacks:
            return None
        names = ["accuracy"] if self._dataset.class_names else []
        callbacks = attach_callbacks(self._step.model, self._training, self.steps, names)
        callbacks.on_train_begin()
        return callbacks

    def run(
        self,
        until_epoch: int | None = None,
        on_epoch: Callable[[int, Scores], object] | None = None,
        on_step: Callable[[], object] | None = None,
    ) -> None:
        """Trains until this many epochs are done. `on_epoch` gets their number and the logs."""
        last = min(until_epoch or self._training.epochs, self._training.epochs)
        with self._timed():
            while len(self.history) < last and not self.stopped:
                self._run_epoch(len(self.history), on_step)
                self.seconds = time.perf_counter() - self._origin
                if on_epoch:
                    on_epoch(len(self.history), self.history[-1])

    def _run_epoch(self, epoch: int, on_step: Callable[[], object] | None) -> None:
        logs = self._run_stages() if self._stages and not epoch else {}
        if self._callbacks:
            self._callbacks.on_epoch_begin(epoch)
        if isinstance(self._step, _NoStep):
            self.stopped = "the model has no weights to train"
        else:
            logs = self._train_epoch(epoch, on_step) | logs
        if validation := self._dataset.validation:
            with self._step.averaged():
                scores = self._score(validation, views=())
                logs |= {f"val_{name}": value for name, value in scores.items()}
                self._watch_for_plateau(epoch, logs)
        if self._callbacks:
            self._callbacks.on_epoch_end(epoch, logs)
            self._obey_callbacks()
        self.history.append({name: float(value) for name, value in logs.items()})

    def _run_stages(self) -> Scores:
        """They belong to the first epoch, so a fit that is restored does not run them again."""
        scores: Scores = {}
        for stage in self._stages:
            scores |= stage(self._start, self._dataset, self._seed)
        self._step.load(self._start, self._training)
        return {STAGE_PREFIX + name: value for name, value in scores.items()}

    def _train_epoch(self, epoch: int, on_step: Callable[[], object] | None) -> Scores:
        callbacks, peak = self._callbacks, self._training.learning_rate
        for index, batch in enumerate(self._batches.epoch(epoch)):
            if callbacks:
                callbacks.on_train_batch_begin(index)
                peak = float(self._step.model.optimizer.learning_rate)
            rate = peak * self._advance(epoch * self.steps + index)
            loss = self._step.train(batch, rate)
            self.samples += len(batch.x)
            if callbacks:
                callbacks.on_train_batch_end(index, {"loss": float(loss)})
                self._obey_callbacks()
            if on_step:
                on_step()
            if self.stopped or (index % _STEPS_BETWEEN_CHECKS == 0 and not math.isfinite(loss)):
                break
        loss, accuracy, *norms = self._step.take_totals() / (index + 1)
        self._require_finite([loss, *norms], "The loss or its gradient")
        logs = {"loss": loss, "accuracy": accuracy} if self._dataset.class_names else {"loss": loss}
        names = [NORM_PREFIX + name for name in self._step.layer_names]
        return logs | {"learning_rate": rate} | dict(zip(names, norms, strict=True))

    def _advance(self, step: int) -> float:
        """The rate's factor for this step. A time limit hurries the schedule along."""
        start, total = self._progress, self.steps * self._training.epochs
        self._progress = max(start, (step + 1) / total)
        if limit := self._training.time_limit:
            self._progress = max(self._progress, (time.perf_counter() - self._origin) / limit)
            if self._progress >= 1 and step + 1 < total:
                self.stopped = f"it reached the time limit of {limit:g} s"
        return self._training.rate_factor(start, self._progress)

    def _obey_callbacks(self) -> None:
        if self._step.model.stop_training:
            self.stopped = "a callback stopped it"

    def _watch_for_plateau(self, epoch: int, logs: Scores) -> None:
        if not (patience := self._training.early_stopping):
            return
        if not self.history or self._merit(logs) > self._merit(self.history[self._best_epoch]):
            self._best_epoch, self._best_weights = epoch, self._step.model.get_weights()
        elif epoch - self._best_epoch >= patience:
            self.stopped = f"{self._objective} was best in epoch {self._best_epoch + 1}"

    def _merit(self, logs: Scores) -> tuple[float, float]:
        """Accuracies tie often on a small split; the loss then decides."""
        sign = 1 if higher_is_better(self._objective) else -1
        return sign * logs[self._objective], -logs.get("val_loss", 0.0)

    def _require_finite(self, values: object, subject: str) -> None:
        if not np.isfinite(values).all():  # type: ignore[call-overload]
            advice = diagnose_gradients(self.history) or [
                "Try a lower training.learning_rate, training.clipnorm=1 or model.batchnorm=true."
            ]
            raise DivergedError(
                f"Training diverged in epoch {len(self.history) + 1}. {subject} is not finite. "
                + " ".join(advice)
            )

    def finish(self) -> None:
        """Gives the model its final weights: the best epoch's, the averaged ones or the last."""
        with self._timed():
            with self._step.averaged():
                weights = self._best_weights or self._step.model.get_weights()
            self._step.model.set_weights(weights)
            if self._callbacks:
                self._callbacks.on_train_end(self.history[-1])

    def score(self, split: Split) -> Scores:
        """Scores as the saved model would get them."""
        return self._score(split, self._training.test_time_augmentation)

    def _score(self, split: Split, views: tuple[str, ...]) -> Scores:
        predicted = self._step.predictor.predict_split(split, views)
        self._require_finite(predicted, "A prediction")
        return metrics.score(predicted, split.y)

    @property
    def model(self) -> keras.Model:
        """A plain float32 Keras model with the present weights, which no later fit touches."""
        model = build_model(self._architecture, self._dataset)
        model.set_weights(self._step.model.get_weights())
        if not (views := self._training.test_time_augmentation):
            return model
        inputs = keras.Input(self._dataset.shape, name="input")
        return keras.Model(inputs, average_views(model, inputs, views), name="views")

    _RECORDED = ("history", "seconds", "samples", "stopped", "_best_epoch", "_progress")

    def checkpoint(self) -> bytes:
        record = {name.lstrip("_"): getattr(self, name) for name in self._RECORDED}
        if self._callbacks:
            record["peak_rate"] = float(self._step.model.optimizer.learning_rate)
        variables = [np.asarray(variable.numpy()) for variable in self._step.variables]
        return checkpoints.pack(record, {"variables": variables, "best": self._best_weights})

    def restore(self, checkpoint: bytes) -> None:
        record, arrays = checkpoints.unpack(checkpoint)
        record["seconds"] += self.seconds
        for name in self._RECORDED:
            setattr(self, name, record[name.lstrip("_")])
        for variable, value in zip(self._step.variables, arrays["variables"], strict=True):
            variable.assign(value)
        self._best_weights = arrays["best"]
        if self._callbacks:
            self._step.model.optimizer.learning_rate = record["peak_rate"]
