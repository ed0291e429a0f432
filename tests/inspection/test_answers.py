"""The figures that need only a model's answers or its history."""

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics

from kcnn import KcnnError, inspection
from kcnn.inspection.charts import abbreviate
from tests.inspection.legibility import read_texts


def make_answers(classes, count, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=count)
    return y, rng.normal(size=(count, classes)) + 2 * np.eye(classes)[y]


@given(st.integers(2, 9), st.integers(1, 60), st.integers(0, 99), st.booleans(), st.booleans())
def test_class_scores_are_scikit_learns(classes, count, seed, as_logits, one_hot):
    y, logits = make_answers(classes, count, seed)
    answers = np.eye(classes)[y] if one_hot else y, logits if as_logits else softmax(logits, 1)
    known = {"y_true": y, "y_pred": logits.argmax(axis=1), "labels": range(classes)}
    np.testing.assert_array_equal(
        inspection.count_confusions(*answers), metrics.confusion_matrix(**known)
    )
    found = inspection.score_classes(*answers)
    np.testing.assert_allclose(
        [found.precision, found.recall, found.f1, found.samples],
        metrics.precision_recall_fscore_support(**known, zero_division=np.nan),
    )


def test_the_interval_of_balanced_accuracy_holds_its_share():
    rng, y, hits = np.random.default_rng(0), np.repeat([0, 1], [150, 15]), 0
    for _ in range(200):
        right = rng.random(len(y)) < np.where(y, 0.6, 0.9)
        found = inspection.score_classes(y, np.where(right, y, 1 - y))
        low, high = found.bound_balanced_accuracy()
        hits += low < 0.75 < high
    assert 182 <= hits <= 198


def test_calibration_of_a_sigmoid_output():
    found = inspection.measure_calibration([1, 1, 0, 1, 0, 0], [0.95, 1, 0.05, 0.1, 0.65, 0.35])
    assert found.samples.tolist() == [2, 4]
    assert found.accuracy.tolist() == [0.5, 0.75]
    assert found.error == pytest.approx((2 * 0.15 + 4 * 0.2) / 6)


@pytest.mark.parametrize(("sharpness", "leaning"), [(6, "over-"), (0.5, "under-"), (2, None)])
def test_calibration_says_which_way_a_model_leans(sharpness, leaning):
    y, logits = make_answers(4, 3000)  # twice these logits are the true log odds
    caption = inspection.plot_calibration(y, sharpness * logits).caption
    assert f"{leaning}confident" in caption if leaning else "confident" not in caption


def test_mistakes_come_worst_first():
    predicted = [[0.4, 0.6], [0.9, 0.1], [0.01, 0.99], [0.8, 0.2]]
    assert inspection.rank_mistakes([0, 0, 0, 1], predicted).tolist() == [2, 3, 0]
    y = np.array([[0.0, 0], [1000, 1], [2000, 2]])
    errors = np.array([[50, 0], [0, 1], [0, 0]])  # 1 is much in the second target's units
    assert inspection.rank_mistakes(y, y + errors).tolist() == [1, 0, 2]
    with pytest.raises(inspection.NotApplicableError):
        inspection.plot_mistakes(np.zeros((2, 4, 4, 1)), [0, 1], np.eye(2))


def test_a_hundred_classes_with_long_names_stay_readable():
    y, logits = make_answers(100, 2000)
    logits[y == 71, 13] += 20
    names = [f"$\\Wide$ name of the species {number}" for number in range(100)]
    confusion = inspection.plot_confusion(y, logits, names)
    assert f"“{names[71]}” for “{names[13]}”" in confusion.caption
    assert read_texts(confusion).count("…71") == 2
    assert "81 more" in read_texts(inspection.plot_class_scores(y, logits, names))
    x = np.zeros((2000, 6, 6, 3), "uint8")
    assert len(read_texts(inspection.plot_mistakes(x, y, logits, names))) == 24


def test_forecasts_are_drawn_at_the_time_that_they_are_for():
    series = np.sin(np.arange(40) / 3)
    y = np.lib.stride_tricks.sliding_window_view(series, 4)[..., None]
    predicted = y + np.arange(1, 5)[:, None] / 10
    chart = inspection.plot_forecast(y, predicted, ["load"])
    actual, near, far = chart.axes[0].lines
    np.testing.assert_allclose(actual.get_ydata(), series)
    np.testing.assert_allclose(near.get_ydata(), series[:-3] + 0.1)
    np.testing.assert_allclose(far.get_ydata(), series[far.get_xdata()] + 0.4)
    assert "4 steps ahead" in read_texts(chart)
    horizon = inspection.plot_horizon(y, predicted, {"last value": y + 0.25})
    np.testing.assert_allclose(horizon.axes[0].lines[0].get_ydata(), [0.1, 0.2, 0.3, 0.4])
    assert "at 2 of 4 steps" in horizon.caption


def test_regression_reports_each_target():
    y = np.random.default_rng(0).normal(size=(50, 5))
    chart = inspection.plot_predictions(y, 0.8 * y, list("abcde"))
    assert f"{metrics.r2_score(y[:, 1], 0.8 * y[:, 1]):.3f}" in chart.caption
    assert {"a", "d"} < set(read_texts(chart))


FALLING = [1.0, 0.6, 0.4, 0.3, 0.25, 0.22, 0.21, 0.21]


@pytest.mark.parametrize(
    ("val_loss", "accuracy", "val_accuracy", "size", "fit"),
    [
        (FALLING[:6] + [0.22] * 2, 0.95, 0.93, None, "good"),
        (FALLING, 0.99, 0.80, None, "over"),
        (FALLING, 1.00, 0.90, 10, "unknown"),  # one sample
        ([1.0, 0.6, 0.4, 0.35, 0.4, 0.45, 0.5, 0.6], 0.95, 0.92, None, "over"),
        ([2.0, 1.8, 1.6, 1.4, 1.2, 1.0, 0.9, 0.8], 0.75, 0.74, None, "under"),
        ([2.3] * 8, 0.12, 0.11, None, "under"),
        ([1.5] * 8, 0.40, 0.39, None, "under"),
        ([1.0] + [np.nan] * 7, 0.1, 0.1, None, "unknown"),
    ],
)
def test_verdicts(val_loss, accuracy, val_accuracy, size, fit):
    history = {"loss": FALLING, "val_loss": val_loss}
    final = {"accuracy": accuracy, "val_accuracy": val_accuracy, "baseline_val_accuracy": 0.1}
    assert inspection.judge_fit(history, final, size).fit == fit


def test_a_trend_is_not_taken_for_over_fitting():
    history, final = {"loss": FALLING, "val_mae": [30] * 8}, {"mae": 10, "baseline_val_mae": 90}
    assert inspection.judge_fit(history, final | {"baseline_mae": 90}).fit == "over"
    assert inspection.judge_fit(history, final | {"baseline_mae": 30}).fit == "good"
    assert inspection.judge_fit({"loss": FALLING}).fit == "unknown"


def test_curves_leave_matplotlibs_settings_alone_and_save_as_pdf(tmp_path):
    before = dict(matplotlib.rcParams)
    chart = inspection.plot_learning_curves({"loss": FALLING, "val_loss": FALLING[::-1]})
    chart.savefig(tmp_path / "curves.pdf")
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")
    assert chart.caption.startswith("Over-fitting")
    assert chart.axes[0].lines[0].get_ydata().tolist() == FALLING
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize(
    ("y", "predicted", "names"),
    [
        ([0, 5], np.eye(2), None),
        ([0], np.eye(2), None),
        (["a", "b"], np.eye(2), None),
        ([0, 1], np.full((2, 2), np.nan), None),
        ([0, 1], np.eye(2), ["one"]),
        ([], np.zeros((0, 2)), None),
    ],
)
def test_answers_that_do_not_fit_are_refused(y, predicted, names):
    with pytest.raises(KcnnError):
        inspection.plot_confusion(y, predicted, names)


@given(st.lists(st.text("ab_1 ", max_size=40), min_size=1, max_size=30, unique=True))
def test_shortened_names_stay_apart(names):
    short = abbreviate(names, 12)
    assert len(set(short)) == len(names)
    assert max(map(len, short)) <= 12
