import csv
import json
import shutil
import tracemalloc
from collections import deque

import keras
import numpy as np
import pandas as pd
import pytest

import kcnn
from kcnn.errors import DataError
from kcnn.serving import TrainedModel, engine, prediction
from kcnn.serving.printing import PRINTERS
from tests.serving.forms import long_table, rows_with_two_targets
from tests.serving.projects import PETS, draw_pets, save_untrained, write_images


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(engine, "_LARGEST_BATCH", 2)
    monkeypatch.setattr(prediction, "_BATCHES_AT_ONCE", 2)


class Doubling(keras.Layer):
    def call(self, x):
        return 2 * x


def test_files_folders_and_arrays_give_the_answers_of_keras(pets, tmp_path):
    x, y = draw_pets(11, 1)
    write_images(files := [tmp_path / f"{n}.png" for n in range(11)], x)
    wanted, model = np.asarray(kcnn.load_model(pets)(x)), TrainedModel("pets")
    for inputs, rows in [
        (x[3], [3]),
        (files[3], [3]),
        ([str(files[4]), files[2]], [4, 2]),
        (tmp_path, range(11)),
        (x.tolist(), range(11)),
        (x.astype("float64"), range(11)),
    ]:
        np.testing.assert_allclose(model.predict(inputs).outputs, wanted[rows], atol=1e-5)
    found = kcnn.predict("pets", tmp_path)
    assert found.inputs == list(map(str, files))
    assert found.labels == [PETS[label] for label in y] == found.as_frame().label.tolist()
    assert "and 10 more" in repr(model.predict(draw_pets(60, 1)[0]))


def test_bad_input_says_what_the_model_expects(pets, tmp_path):
    x, model = draw_pets(2, 1)[0], TrainedModel(pets)
    (tmp_path / "rows.csv").write_text("1,2,3\n")
    (tmp_path / "empty").mkdir()
    for inputs in x[:, :5], x[:0], [], [x[0], x[1, :5]], tmp_path / "rows.csv", tmp_path / "empty":
        with pytest.raises(DataError, match="images of 12 × 10 with 3 channels"):
            model.predict(inputs)
    with pytest.raises(DataError, match="0 to 255"):
        model.predict(x / 255)
    with pytest.raises(DataError, match="no file or folder"):
        model.predict(tmp_path / "gone.png")


def test_command_prints_each_layout_and_text_stays_text(
    pets, command, small_batches, tmp_path, monkeypatch
):
    x, y = draw_pets(9, 1)
    names = ["=1+1.png", '@a,"b".png', "c\x1b[2J\n.png", *(f"{n}.png" for n in range(6))]
    write_images([tmp_path / name for name in names], x)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", pets.backend.uri)
    monkeypatch.chdir(tmp_path)
    labels = [PETS[label] for label in y]

    answers = json.loads(command("predict", "pets", *names, "--json").out)["predictions"]
    assert [(each["input"], each["label"]) for each in answers] == [
        *zip(names, labels, strict=True)
    ]
    assert list(answers[0]["probabilities"]) == PETS

    printed = command("predict", "pets", *names, "--format", "csv")
    header, *rows = csv.reader(printed.out.splitlines())
    assert (printed.code, printed.err) == (0, "")
    assert header == ["input", "label", *(f"p({name})" for name in PETS)]
    assert [row[:2] for row in rows[:2]] == [["'=1+1.png", "'=cat()"], [f"'{names[1]}", PETS[1]]]
    assert [list(map(float, row[2:])) for row in rows] == [
        list(each["probabilities"].values()) for each in answers
    ]

    table = command("predict", "pets", *names).out
    assert len(table.splitlines()) == 10 and PETS[1] in table and "\x1b" not in table


def test_a_damaged_file_costs_no_other_answer(pets, command, tmp_path):
    write_images([tmp_path / "a.png", tmp_path / "c.png"], draw_pets(2, 1)[0])
    (tmp_path / "b.png").write_text("not an image")
    printed = command("predict", "pets", tmp_path, "--json")
    found = json.loads(printed.out)
    assert [each["label"] for each in found["predictions"]] == PETS[:2]
    assert printed.code == 2 and "b.png" in printed.err and "b.png" in found["error"]
    printed = command("predict", "pets", tmp_path / "b.png", "--json")
    assert (printed.code, printed.out) == (2, "")


def test_a_large_folder_streams(pets, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "_LARGEST_BATCH", 8)
    write_images([first := tmp_path / "0.png"], draw_pets(1, 1)[0])
    model, peaks = TrainedModel(pets), []
    for count in 1, 600, 1800:
        for n in range(len(list(tmp_path.iterdir())), count):
            shutil.copy(first, tmp_path / f"{n}.png")
        tracemalloc.start()
        assert deque(PRINTERS["json"](model.stream(tmp_path)), maxlen=1)[0] == "]}\n"
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Only the list of names grows. The answers as JSON's objects would take 800 bytes more.
    assert (peaks[2] - peaks[1]) / 1200 < 600


def test_regression_gives_values_in_their_own_units(store, tmp_path, command):
    file, _ = rows_with_two_targets(tmp_path, np.random.default_rng(0))
    run = save_untrained(file, {"data.target": ("fat", "water")})
    table = pd.read_csv(file).drop(columns=["fat", "water"])
    table[table.columns[::-1]].to_csv("new.csv", index=False)  # columns go by name
    found = kcnn.predict(run, "new.csv")
    wanted = np.asarray(run.model(table.to_numpy("float32")[..., None]))
    np.testing.assert_allclose(found.as_frame()[["fat", "water"]], wanted, rtol=1e-4)
    assert found.as_dict()["predictions"][0]["value"] == pytest.approx(wanted[0], rel=1e-4)
    assert command("predict", run.id, "new.csv").out.split()[:3] == ["input", "fat", "water"]
    with pytest.raises(DataError, match="values, not classes"):
        assert found.labels
    table.drop(columns="t3").to_csv("new.csv", index=False)
    with pytest.raises(DataError, match=r"10 steps.*t3"):
        kcnn.predict(run, "new.csv")


def test_a_forecast_goes_on_from_the_end_of_each_series(store):
    random = np.random.default_rng(0)
    sites = [long_table(random).assign(site=name) for name in "ab"]
    pd.concat(sites).sample(frac=1, random_state=0).to_csv("load.csv", index=False)
    options = {
        "target": "load",
        "window": 8,
        "horizon": 3,
        "group": "site",
        "test": 0,
        "validation": 0,
    }
    run = save_untrained("load.csv", {f"data.{name}": value for name, value in options.items()})
    last = np.stack([site[["load", "heat"]].to_numpy("float32")[-8:] for site in sites])
    found = kcnn.predict(run, "load.csv")
    frame, wanted = found.as_frame(), np.asarray(run.model(last))
    assert frame["steps ahead"].tolist() == [1, 2, 3, 1, 2, 3]
    np.testing.assert_allclose(sorted(frame.load), sorted(wanted.ravel()), rtol=1e-4)
    assert np.shape(found.as_dict()["predictions"][0]["value"]) == (3,)


def test_calls_in_a_row_load_a_model_once(store, monkeypatch):
    opened, open_model = [], prediction.open_model
    monkeypatch.setattr(prediction, "open_model", lambda run: opened.append(run) or open_model(run))
    first, second = (save_untrained("digits", {"model.filters": width}) for width in (2, 3))
    own = save_untrained("digits", {"model.activation": Doubling})
    x = first.dataset.test.x[:2]
    for run in first, first, second, second, own, own:
        np.testing.assert_allclose(kcnn.predict(run, x).outputs, run.model(x), atol=1e-5)
    assert [run.id for run in opened] == [first.id, second.id, own.id, own.id]
