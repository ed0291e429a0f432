"""The figures of searches and studies, on trials whose truth is known."""

from itertools import accumulate

import numpy as np
import pytest

from kcnn import inspection
from kcnn.inspection.search_page import describe_trials
from kcnn.inspection.trials import Trial, Trials
from tests.inspection.legibility import read_texts

RATE, POOLING, IDLE = "training.learning_rate", "model.pooling", "training.augmentation.translation"


def make_trials(count, objective="val_accuracy"):
    """The rate matters most, and the pooling a little. Trials with a high `IDLE` are stopped."""
    rng, trials = np.random.default_rng(0), []
    for number in range(count):
        params = {
            RATE: 10 ** rng.uniform(-4, -1),
            POOLING: f"kind {number % 30}",
            IDLE: rng.random(),
        }
        merit = 0.9 - 0.05 * (np.log10(params[RATE]) + 2.5) ** 2 - 0.001 * (number % 30)
        curve = [merit - 0.3 / epoch for epoch in range(1, 4 if params[IDLE] > 0.4 else 10)]
        curve = curve if objective == "val_accuracy" else [1 - score for score in curve]
        outcome = "stopped" if len(curve) < 9 else "finished"
        metrics = {objective: curve[-1], "parameters": 10 ** rng.uniform(3, 6)}
        trials.append(Trial(f"{number:08}", params, outcome, "", 3.0 * number, curve, metrics))
    return Trials(objective, [RATE, POOLING, IDLE], trials)


def test_importance_finds_what_matters_and_is_not_fooled_by_early_stopping():
    importance = inspection.measure_importance(make_trials(120))
    assert next(iter(importance.shares)) == RATE
    assert importance.shares[IDLE] < 0.03
    assert sum(importance.shares.values()) == pytest.approx(1)
    assert importance.explained > 0.7
    with pytest.raises(inspection.NotApplicableError):
        inspection.measure_importance(make_trials(4))


@pytest.mark.parametrize(("objective", "best"), [("val_accuracy", max), ("val_mae", min)])
def test_progress_and_front_follow_the_objective(objective, best):
    found = make_trials(40, objective)
    done = [trial.metrics for trial in found.trials if trial.outcome == "finished"]
    lines = {line.get_label(): line for line in inspection.plot_progress(found).axes[0].lines}
    records = list(accumulate((trial.metrics[objective] for trial in found.trials), best))
    assert lines["best so far"].get_ydata()[:-1].tolist() == records
    unbeaten = [
        each["parameters"]
        for each in done
        if each[objective]
        == best(o[objective] for o in done if o["parameters"] <= each["parameters"])
    ]
    assert inspection.plot_front(found).axes[0].lines[1].get_xdata().tolist() == sorted(unbeaten)


def test_five_hundred_trials_stay_readable():
    page = describe_trials(make_trials(500), ["too large"] * 3)
    charts = [chart for section in page.sections for chart in section.charts]
    assert len(charts) == 7
    assert "stopped after epoch 3" in {text for chart in charts for text in read_texts(chart)}
    best, every, wrong = page.sections[-1].tables
    assert (len(best.rows), len(every.rows), every.folded) == (10, 500, True)
    assert wrong.rows == [[3, "skipped", "too large"]]
    assert "luckiest" in page.answer


def test_a_search_in_which_nothing_finished_says_why():
    trial = Trial("0" * 32, {RATE: 9.0}, "diverged", "The loss is not finite.", 1, [], {})
    page = describe_trials(Trials("val_accuracy", [RATE], [trial]), [])
    assert page.answer == "Of 1 trial, none has finished."
    assert "The loss is not finite." in page.render()


def test_a_study_of_many_options_stays_readable():
    params = [
        {"model.pooling": f"my_layers:VeryLongPooling{n}", "model.l2": 1e-4} for n in range(30)
    ]
    rows = [
        {"params": each, "mean": 0.9 - n / 99, "interval": [0.5, 1.1], "scores": [0.8, 0.9]}
        for n, each in enumerate(params)
    ]
    pair = {"first": params[0], "difference": 0.01, "interval": [-0.02, 0.04], "is_real": False}
    study = {
        "metric": "test_accuracy",
        "rows": rows,
        "differences": [pair | {"second": each} for each in params[1:]],
    }
    for plot in inspection.plot_options, inspection.plot_differences:
        chart = plot(study)
        assert len({text for text in read_texts(chart) if "…" in text}) == 20
        assert "the first 20 of" in chart.caption


@pytest.mark.filterwarnings("error::UserWarning")
def test_trials_that_tie_are_drawn_whole():
    trials = [
        Trial(str(n), {RATE: n}, "finished", "", n, [1], {"val_accuracy": 1 if n > 1 else 0.5})
        for n in range(10)
    ]
    found = Trials("val_accuracy", [RATE], trials)
    low, high = inspection.plot_progress(found).axes[0].get_ylim()
    assert low < 0.5 and high > 1
