import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn

from kcnn import data
from kcnn.training.metrics import Baselines, objective_of, score


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_class_scores_equal_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    y = np.concatenate([np.arange(classes), rng.integers(classes, size=30)])
    predicted = rng.integers(1, 5, (len(y), classes)).astype(float)  # with many ties
    predicted /= predicted.sum(axis=1, keepdims=True)
    guesses, ranked = predicted.argmax(axis=1), predicted[:, 1] if classes == 2 else predicted
    assert score(predicted, y) == pytest.approx(
        {
            "loss": sklearn.log_loss(y, predicted),
            "accuracy": sklearn.accuracy_score(y, guesses),
            "balanced_accuracy": sklearn.balanced_accuracy_score(y, guesses),
            "macro_f1": sklearn.f1_score(y, guesses, average="macro"),
            "auc": sklearn.roc_auc_score(y, ranked, multi_class="ovr"),
        }
    )


def test_value_scores_equal_scikit_learns():
    y, predicted = np.random.default_rng(0).standard_normal((2, 40, 1))
    expected = (
        sklearn.mean_absolute_error(y, predicted),
        sklearn.root_mean_squared_error(y, predicted),
    )
    assert tuple(score(predicted, y).values()) == pytest.approx(expected)


def test_always_saying_no_does_not_win_on_imbalanced_data():
    x = np.random.default_rng(0).random((100, 8))
    dataset = data.Arrays(x, np.arange(100) < 10).load()
    scores = Baselines.of(dataset).score(dataset.test, "test")
    assert objective_of(dataset) == "val_balanced_accuracy"
    assert scores["baseline_test_accuracy"] == 0.9
    assert scores["baseline_test_balanced_accuracy"] == 0.5


def test_a_forecasts_baselines_repeat_the_last_value_and_the_last_season(tmp_path):
    months = np.arange("2000-01", "2020-01", dtype="datetime64[M]")
    rows = [f"{month}-01,{2.5 * number}" for number, month in enumerate(months)]
    (tmp_path / "sales.csv").write_text("\n".join(["month,sales", *rows]))
    dataset = data.Files(tmp_path / "sales.csv", horizon=2).load()
    scores = Baselines.of(dataset).score(dataset.test, "test")
    assert scores["baseline_test_mae"] == pytest.approx(2.5 * 1.5)
    assert scores["seasonal_test_mae"] == pytest.approx(2.5 * 12)
