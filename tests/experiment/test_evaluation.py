import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

import kcnn
from kcnn.errors import DataError
from kcnn.runs import Store
from kcnn.serving import TrainedModel
from tests.serving.forms import FORMS, long_table
from tests.serving.projects import (  # noqa: F401
    PETS,
    command,
    draw_pets,
    pets,
    project,
    save_untrained,
    write_images,
)

# ruff: noqa: F811 (fixtures are imported by name)


def reference_scores(outputs, y, classes):
    if not classes:
        return {"test_mae": metrics.mean_absolute_error(np.ravel(y), outputs.ravel())}
    return {
        "test_accuracy": metrics.accuracy_score(y, outputs.argmax(axis=1)),
        "test_loss": metrics.log_loss(y, outputs, labels=range(len(classes))),
    }


def assert_scores(evaluation, wanted):
    assert {name: evaluation.metrics[name] for name in wanted} == pytest.approx(wanted, rel=1e-3)


@pytest.mark.parametrize(("write", "options"), FORMS.values(), ids=FORMS)
def test_each_form_is_read_as_training_read_it(store, write, options):
    def make(name, seed):
        Path(name).mkdir()
        return write(Path(name), np.random.default_rng(seed))

    (old, _), (new, labels) = make("old", 0), make("new", 1)
    run = save_untrained(old, options)
    test, classes = run.dataset.test, run.dataset.class_names
    outputs, model = np.asarray(run.model(test.x)), TrainedModel(run)

    gaps = np.abs(model.predict(old).outputs[:, None] - outputs) / np.abs(outputs).max(axis=0)
    assert gaps.max(axis=2).min(axis=0).max() < 1e-4  # each test sample is among the answers
    assert_scores(kcnn.evaluate(run, data=old), reference_scores(outputs, test.y, classes))

    y = [classes.index(str(label)) for label in labels] if classes else labels
    evaluation = kcnn.evaluate(run, data=new)
    assert evaluation.test_size == len(y)
    assert_scores(evaluation, reference_scores(model.predict(new).outputs, y, classes))


def test_a_forecast_is_scored_on_every_window_beside_the_last_value(store):
    for seed, name in enumerate(["old.csv", "new.csv"]):
        (table := long_table(np.random.default_rng(seed))).to_csv(name, index=False)
    run = save_untrained("old.csv", {"data.target": "load", "data.window": 8, "data.horizon": 3})
    values = table[["load", "heat"]].to_numpy("float32")
    spans = np.stack([values[start : start + 11] for start in range(190)])
    past, future = spans[:, :8], spans[:, 8:, :1]
    wanted = reference_scores(np.asarray(run.model(past)), future, ())
    wanted["baseline_test_mae"] = np.abs(future - past[:, -1:, :1]).mean()
    assert_scores(kcnn.evaluate(run, data="new.csv"), wanted)


def test_own_data_gives_the_scores_of_training_even_after_a_move(pets, tmp_path, monkeypatch):
    wanted = {k: v for k, v in pets.metrics.items() if "test_" in k or k.startswith("val_")}
    assert_scores(kcnn.evaluate("pets"), wanted)

    (first := tmp_path / "first").mkdir()
    shutil.copytree("pets", first / "data" / "pets")
    shutil.copytree("mlruns", first / "mlruns")
    monkeypatch.chdir(first)
    run = save_untrained("data/pets")
    before = kcnn.evaluate(run).metrics
    monkeypatch.chdir(first.rename(tmp_path / "second"))
    assert kcnn.evaluate(run).metrics == before

    next(Path("data/pets/fish").iterdir()).unlink()
    with pytest.raises(DataError, match=r"has changed.*--data"):
        kcnn.evaluate(run)
    shutil.rmtree("data")
    with pytest.raises(DataError, match=r"(?s)cannot be read.*--data"):
        kcnn.evaluate(run)


def test_new_data_may_lack_classes_and_only_its_test_split_counts(pets, tmp_path):
    x, _ = draw_pets(30, 1)
    write_images([tmp_path / "test" / "fish" / f"{n}.png" for n in range(10)], x[2::3])
    write_images([tmp_path / "train" / "fish" / f"{n}.png" for n in range(10)], x[::3])
    evaluation = kcnn.evaluate(pets, data=tmp_path)
    assert (evaluation.test_size, evaluation.metrics["test_accuracy"]) == (10, 1)


def test_unknown_classes_and_wrong_shapes_say_what_the_model_expects(pets):
    x, y = draw_pets(6, 1)
    with pytest.raises(DataError, match=r"does not know: 'wolf'.*It knows.*'fish'"):
        kcnn.evaluate(pets, data=(x, ["fish", "wolf"] * 3))
    for data in (x[:, :5], np.array(PETS)[y]), "digits":
        with pytest.raises(DataError, match="images of 12 × 10 with 3 channels"):
            kcnn.evaluate(pets, data=data)


def test_arrays_must_be_given_again_and_overflow_is_no_score(store):
    x, y = np.random.default_rng(0).normal(size=(40, 8)) / 1e6, np.arange(40) % 2
    run = save_untrained((x, y))
    with pytest.raises(kcnn.KcnnError, match="--data"):
        kcnn.evaluate(run)
    assert kcnn.evaluate(run, data=(x, y)).test_size == len(run.dataset.test)
    with pytest.raises(DataError, match="no finite answer"):
        kcnn.evaluate(run, data=(x * 1e43, y))


def test_nothing_to_score_is_an_error(store):
    run = save_untrained("digits", {"data.test": 0, "data.validation": 0})
    with pytest.raises(DataError, match="held no samples out"):
        kcnn.evaluate(run)
    with Store.open().start("empty", name="empty"), pytest.raises(kcnn.KcnnError, match="no model"):
        kcnn.evaluate("empty")


def test_command_prints_a_table_csv_or_json(pets, command):
    accuracy = pets.metrics["test_accuracy"]
    assert f"{accuracy:.4f}" in command("evaluate", "pets").out
    printed = json.loads(command("evaluate", pets.id[:6], "--json").out)
    assert (printed["run_id"], printed["metrics"]["test_accuracy"]) == (pets.id, accuracy)
    [row] = csv.DictReader(command("evaluate", "pets", "--format", "csv").out.splitlines())
    assert float(row["test_accuracy"]) == accuracy
    assert command("evaluate", "pets", "--format", "csv", "--json").code == 2
