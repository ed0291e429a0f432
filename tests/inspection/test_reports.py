"""Whole reports, from a real store."""

import json

import numpy as np
import pytest
from scipy import stats

import kcnn
from kcnn.cli import run as run_command
from kcnn.errors import DivergedError, StoreError
from kcnn.runs import Store
from tests.inspection.conftest import CLASSES
from tests.inspection.legibility import read_texts
from tests.tuning.doubles import make_arrays, make_recipe


def find_table(report, heading):
    return next(t for part in report.page.sections for t in part.tables if t.heading == heading)


def test_a_runs_report_has_every_figure_and_is_stored_with_it(project):
    report = project.reports["run"]
    assert list(report.figures) == [
        *("Confusion matrix", "Scores by class", "Calibration", "Worst mistakes"),
        *("Learning curves", "Gradient norms by depth"),
        *("Grad-CAM", "Feature maps", "First-layer filters", "Receptive fields"),
        *("Invariance", "The changes", "The convolution as a matrix", "Frequency response"),
    ]
    assert f"test accuracy is {project.run.metrics['test_accuracy']:.1%} on 30" in report.answer
    assert "33.3% for the majority class" in report.answer
    assert sorted(row[0] for row in find_table(report, "All 3 classes").rows) == sorted(CLASSES)
    assert len(report.figures["Learning curves"].axes[0].lines[1].get_ydata()) == 3
    stored = Store.open().find(project.run.run_id)
    assert stored.status == "FINISHED"
    assert (
        stored.file("report.html").read_bytes() == report.path.read_bytes() == report.html.encode()
    )
    assert report.path.parent == project.folder / "mlruns" / "reports"
    for heading in "Calibration", "Learning curves", "Gradient norms by depth", "Invariance":
        assert read_texts(report.figures[heading])


def test_a_searchs_report_names_its_winner(project):
    report, best = project.reports["search"], project.search.best
    assert f"training.learning_rate={best.params['training.learning_rate']:.4g}" in report.answer
    assert f"final model's test accuracy is {best.metrics['test_accuracy']:.1%}" in report.answer
    assert {"Best score against time", "Importance", "Why trials ended"} < set(report.figures)
    rows = find_table(report, "The best trials").rows
    trials = {trial["run_id"][:8]: trial for trial in project.search.as_dict()["trials"]}
    assert {row[0]: row[3] for row in rows} == {k: trial["epochs"] for k, trial in trials.items()}
    assert [row[1] for row in rows].count("winner") == 1


def test_a_studys_report_gives_its_verdict_and_intervals(project):
    report, study = project.reports["study"], project.study.as_dict()
    assert report.answer == study["verdict"]
    dots = [line.get_xdata()[0] for line in report.figures["Scores"].axes[0].lines[1::2]]
    assert dots == [row["mean"] for row in study["rows"]]
    (band,) = report.figures["Paired differences"].axes[0].collections
    expected = 100 * np.array(study["differences"][0]["interval"])
    np.testing.assert_allclose(band.get_segments()[0][:, 0], expected)
    assert len(report.figures["Validation accuracy by epoch"].axes[0].lines) == 2


def test_an_experiments_recipes_are_paired_by_seed(project):
    report, store = project.reports["experiment"], Store.open()
    scores = [
        [store.find(run_id).metrics["val_accuracy"] for run_id in row["run_ids"]]
        for row in project.study.as_dict()["rows"]
    ]
    (band,) = report.figures["Paired differences"].axes[0].collections
    expected = stats.ttest_rel(*scores).confidence_interval()
    np.testing.assert_allclose(band.get_segments()[0][:, 0], 100 * np.array(expected))
    assert report.answer.startswith("The best of 3 recipes is training.learning_rate=")
    assert (
        "training.learning_rate" in find_table(report, "The recipes' differences and scores").header
    )


def test_arrays_are_asked_for_again_and_a_model_without_gradients_gets_a_report(project):
    run = kcnn.train(make_recipe(name="neighbours").override({"model": "knn"}))
    without = kcnn.report("neighbours")  # an experiment of one run stands for it
    assert (without.run_id, without.figures) == (run.run_id, {})
    assert "Pass the data again" in without.page.notes[0]
    report = kcnn.report(run, data=make_arrays())
    assert f"{run.metrics['test_accuracy']:.1%} on 24 samples" in report.answer
    assert {"Confusion matrix", "Invariance"} < set(report.figures)


def test_a_forecast_from_the_command_line(project, capsys):
    months = np.arange("2000-01", "2015-01", dtype="datetime64[M]")
    rows = (
        f"{month},{100 + 10 * np.sin(n * np.pi / 6) + n / 9:.2f}" for n, month in enumerate(months)
    )
    (project.folder / "sales.csv").write_text("\n".join(["month,sales", *rows]))
    source = kcnn.data.Files("sales.csv", horizon=3, look_back=True)
    run = kcnn.train(make_recipe(name="sales").override({"data": source, "model": "linear"}))
    capsys.readouterr()
    run_command(["report", run.run_id[:8], "-o", "new földer/sales.html", "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["path"] == str(project.folder / "new földer" / "sales.html")
    assert f"MAE is {run.metrics['test_mae']:.4g}" in printed["answer"]
    assert f"{run.metrics['seasonal_test_mae']:.4g} for the last season" in printed["answer"]
    assert {"Forecasts", "Error by steps ahead", "Predicted against actual"} < set(
        printed["figures"]
    )
    assert "Invariance" not in printed["figures"]


def test_a_run_that_diverged_shows_its_curves_and_the_cause(project):
    active = Store.open().start("broken")
    active.log_steps({1: {"loss": 2.0, "val_loss": 2.1}, 2: {"loss": np.inf, "val_loss": np.nan}})
    active.end(DivergedError("The loss is not finite."))
    report = kcnn.report(active.id)
    assert report.answer.endswith("diverged. DivergedError: The loss is not finite.")
    assert list(report.figures) == ["Learning curves"]
    assert Store.open().find(active.id).status == "FAILED"


def test_mistakes_are_refused_and_nothing_is_lost(project):
    data = project.folder / "rows.npz"
    before = data.read_bytes()
    for message, arguments, options in [
        ("Did you mean 'images'", ["imagse"], {}),
        ("ends in .html", [project.run, data], {}),
        ("cannot be written", [project.study, data / "inside.html"], {}),
        ("Did you mean 'block1_conv1'", [project.run], {"convolution": "block1_conv"}),
        ("many models", [project.study], {"convolution": "block1_conv1"}),
    ]:
        with pytest.raises(kcnn.KcnnError, match=message):
            kcnn.report(*arguments, **options)
    assert data.read_bytes() == before


def test_a_store_that_cannot_be_written_still_gives_the_file(project, monkeypatch, capsys):
    def refuse(*_):
        raise StoreError("It is read-only.")

    monkeypatch.setattr(Store, "amend", refuse)
    assert kcnn.report(project.study, "kept.html").path.stat().st_size
    assert "not stored with its run" in capsys.readouterr().err
