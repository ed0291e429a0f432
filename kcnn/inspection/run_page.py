"""The report of one trained model."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import keras
import numpy as np

from kcnn.data import Split, read_labelled
from kcnn.errors import KcnnError, suggest
from kcnn.experiment import stored
from kcnn.experiment.scores import BASELINES, tabulate_scores
from kcnn.inspection import classes, curves, invariance, operators, values
from kcnn.inspection.answers import answer_for_run, highlight_run
from kcnn.inspection.charts import Chart
from kcnn.inspection.evidence import plot_grad_cam
from kcnn.inspection.features import plot_feature_maps
from kcnn.inspection.fields import plot_receptive_fields
from kcnn.inspection.filters import plot_filters
from kcnn.inspection.gradients import plot_gradient_norms
from kcnn.inspection.mistakes import plot_mistakes
from kcnn.inspection.page import Page, Section, Table
from kcnn.inspection.probe import NotApplicableError, list_leaves
from kcnn.runs import DATA_NAME_TAG, Run
from kcnn.runs.names import spell_value
from kcnn.training.metrics import score
from kcnn.training.prediction import Predictor

# Samples for each measurement. A large network gets fewer, so that its report stays quick.
_TRAINING_SAMPLES = 2000
_CHANGED_SAMPLES = 500
_FIELD_SAMPLES = 16
_FLOPS_A_SAMPLE = 2e7
_VALUES_A_SAMPLE = 2**13


def draw(*plots: Callable[[], Chart]) -> list[Chart]:
    """Leaves out the figures that have nothing to show."""
    charts = []
    for plot in plots:
        with suppress(NotApplicableError):
            charts.append(plot())
    return charts


def describe_run(run: Run, data: Any = None, convolution: str | None = None) -> Page:
    """Shows what it can: a run whose model or data is gone still has its curves and scores."""
    subject = _Subject(run)
    try:
        subject.load_model()
    except KcnnError as error:
        if data is not None or convolution:
            raise
        subject.notes.append(f"The figures that need the model are left out. {error}")
    requested = [_show_convolution(subject.model, convolution)] if convolution else []
    if subject.model:
        subject.load_data(data)
    verdict = subject.judge()
    training = draw(lambda: curves.plot_learning_curves(subject.curves, verdict))
    if subject.model:
        training += draw(lambda: plot_gradient_norms(subject.network, history=subject.curves))
    sections = [
        subject.show_answers(),
        Section("Training", training),
        Section("Inside the model", subject.show_insides() if subject.model else []),
        Section("Changed inputs", subject.show_invariance()),
        *requested,
    ]
    options = [[path, spell_value(value)] for path, value in sorted(run.params.items())]
    recipe = Table("All options", ["option", "value"], options, folded=True)
    sections.append(Section("Recipe", tables=[recipe] if options else []))
    answers = (subject.split, subject.predicted) if subject.split else None
    return Page(
        "run",
        run.name,
        [run.tags.get(DATA_NAME_TAG, run.experiment), run.id[:8]],
        answer_for_run(run, subject.metrics, subject.task, verdict, answers),
        sections,
        highlight_run(run, subject.metrics),
        subject.notes,
    )


def _show_convolution(model: keras.Model, name: str) -> Section:
    found = {layer.name: layer for layer in list_leaves(model) if hasattr(layer, "kernel_size")}
    if name not in found:
        raise KcnnError(
            f"The model has no convolution {name!r}. {suggest(name, found) if found else ''}"
        )
    plots = operators.plot_matrix, operators.plot_frequency_response
    return Section(f"The convolution {name}", [plot(found[name]) for plot in plots])


class _Subject:
    def __init__(self, run: Run) -> None:
        self.run, self.curves = run, curves.read_curves(run)
        self.metrics = {name: v for name, v in run.metrics.items() if math.isfinite(v)}
        self.record = stored.DataRecord.read(run) if run.has_file(stored.DATA_FILE) else None
        self.task = self.record.task if self.record else ""
        self.notes: list[str] = []
        self.model: Any = None
        self.split: Split | None = None  # held out
        self._final: dict[str, float] = {}
        self._validation_size: int | None = None

    def load_model(self) -> None:
        model = stored.load_model(self.run)
        record = stored.DataRecord.read(self.run)
        self.names = record.class_names or record.target_names
        self.kind, self.baselines = record.reading["kind"], record.baselines
        self.model, self._predictor = model, Predictor(model)
        # Under test-time augmentation the model is a wrapper that calls the network on each view.
        self.network = model.get_layer("network") if model.name == "views" else model

    def load_data(self, data: Any) -> None:
        assert self.record
        if data is not None:
            self.split = read_labelled(data, self.record.reading, self.record.class_names)
            self.predicted = self._predictor.predict_split(self.split)
            found = score(self.predicted, self.split.y)
            self.metrics = {name: v for name, v in self.metrics.items() if "test_" not in name}
            self.metrics |= {f"test_{name}": value for name, value in found.items()}
            self.metrics |= self.baselines.score(self.split, "test")
            self.notes.append("The test scores and the figures are of the data that was named.")
            return
        try:
            dataset = stored.load_dataset(self.run)
        except KcnnError as error:
            self.notes.append(f"The figures that need the data are left out. {error}")
            return
        self.split = dataset.test or dataset.validation
        if self.split:
            self.predicted = self._predictor.predict_split(self.split)
        else:
            self.notes.append("The run held out no data, so the figures that need it are left out.")
        if dataset.validation:
            train, chosen = dataset.train, self._choose(dataset.train, _TRAINING_SAMPLES)
            some = Split(train.samples, train.rows[chosen], train.y[chosen])
            found = score(self._predictor.predict_split(some), some.y)
            trivial = score(self.baselines.guess(some)["baseline"], some.y)
            found |= {f"baseline_{name}": value for name, value in trivial.items()}
            held = ("val_", "baseline_val_")
            self._final = found | {k: v for k, v in self.metrics.items() if k.startswith(held)}
            self._validation_size = dataset.validation.independent

    def _choose(self, split: Split, most: int) -> np.ndarray:
        flops, size = self.metrics.get("flops", 0), math.prod(split.samples.shape[1:])
        burden = max(1, flops / _FLOPS_A_SAMPLE, size / _VALUES_A_SAMPLE)
        count = max(most // 16, 2, int(most / burden))
        return np.sort(np.random.default_rng(0).permutation(len(split))[:count])

    def judge(self) -> curves.Verdict:
        if self.run.outcome != "finished":
            return curves.Verdict("unknown", "The run did not finish, so its fit is not judged.")
        return curves.judge_fit(self.curves, self._final, self._validation_size)

    def show_answers(self) -> Section:
        section = Section("Answers")
        if self.task:
            tested = any(name.startswith("test_") for name in self.metrics)
            header, rows = tabulate_scores(self.metrics, self.task, tested)
            section.tables += [Table("Scores", header, rows)] if rows else []
        if not (split := self.split):
            return section
        answers = split.y, self.predicted, self.names
        if self.task == "classification":
            section.charts += [
                classes.plot_confusion(*answers),
                classes.plot_class_scores(*answers),
                classes.plot_calibration(split.y, self.predicted),
            ]
            section.tables.append(self._tabulate_classes(split))
            if split.independent < len(split):
                self.notes.append(
                    f"The windows overlap, so the interval above rests on {split.independent:,} "
                    "of them. The figures' bands count every window, and are too narrow."
                )
        else:
            section.charts += self._show_forecasts(split) if self.task == "forecast" else []
            section.charts.append(values.plot_predictions(*answers))
        channels = self.baselines.target_channels
        section.charts += draw(
            lambda: plot_mistakes(split, *answers, kind=self.kind, target_channels=channels)
        )
        return section

    def _tabulate_classes(self, split: Split) -> Table:
        found = classes.score_classes(split.y, self.predicted)
        majority = classes.score_classes(split.y, self.baselines.guess(split)["baseline"])
        shares = np.column_stack([found.recall, found.precision, found.f1, majority.f1])
        rows = [
            [name, int(samples), *("" if np.isnan(each) else f"{each:.3f}" for each in row)]
            for name, samples, row in zip(self.names, found.samples, shares, strict=True)
        ]
        header = ["class", "samples", "recall", "precision", "F1", "F1 of the majority class"]
        return Table(f"All {len(rows):,} classes", header, rows, folded=True)

    def _show_forecasts(self, split: Split) -> list[Chart]:
        one = slice(None) if split.groups is None else split.groups == split.groups[-1]
        charts = [values.plot_forecast(split.y[one], self.predicted[one], self.names)]
        if split.y.shape[1] > 1:
            titles = {"baseline": BASELINES["forecast"], "seasonal": "last season"}
            rivals = {titles[rule]: each for rule, each in self.baselines.guess(split).items()}
            charts.append(values.plot_horizon(split.y, self.predicted, rivals))
        return charts

    def show_insides(self) -> list[Chart]:
        network, kind = self.network, self.kind
        blank = np.zeros((1, *network.input_shape[1:]), "float32")
        filters = draw(lambda: plot_filters(network, blank, self.names, kind=kind))
        if not (split := self.split):
            return filters
        x = split.take(self._choose_varied(split))
        quantities = self.task != "classification"
        return [
            *draw(lambda: plot_grad_cam(network, x, self.names, values=quantities, kind=kind)),
            *draw(lambda: plot_feature_maps(network, x, kind=kind)),
            *filters,
            *draw(lambda: plot_receptive_fields(network, x, kind=kind)),
        ]

    def _choose_varied(self, split: Split) -> np.ndarray:
        """At random, but every class comes once before any comes again."""
        order = np.random.default_rng(0).permutation(len(split))
        if split.y.ndim == 1:
            turns = np.zeros(len(order), int)
            for label in np.unique(split.y):
                members = split.y[order] == label
                turns[members] = np.arange(members.sum())
            order = order[np.argsort(turns, kind="stable")]
        return order[: max(8, len(self._choose(split, _FIELD_SAMPLES)))]

    def show_invariance(self) -> list[Chart]:
        # Moving a window would change what its forecast should be.
        if not self.split or self.task == "forecast" or max(self.split.samples.shape[1:-1]) < 2:
            return []
        chosen = self._choose(self.split, _CHANGED_SAMPLES)
        changes = invariance.choose_changes(self.split.samples.shape[1:-1])
        if self.kind == "sound":  # a spectrogram's axes have different units
            changes.pop("rotation", None)
        x, y = self.split.take(chosen), self.split.y[chosen]
        responses = invariance.measure_invariance(self.model, x, y, changes=changes)
        chart = invariance.plot_invariance(responses)
        chart.caption = f"On {len(chosen):,} held-out samples. {chart.caption}"
        return [chart, invariance.plot_changes(x, changes, kind=self.kind)]
