"""Each zip here is a project that a version of kcnn wrote. This version must open it whole."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import kcnn
from kcnn.errors import StoreError
from kcnn.experiment import stored
from kcnn.runs import Store, names
from kcnn.runs.backend import import_mlflow
from kcnn.serving.prediction import TrainedModel
from kcnn.training import checkpoints
from kcnn.tuning.journal import REVISION
from tests.stored.project import (
    RATE,
    SEARCH,
    SMALL_SEARCH,
    STUDY,
    finish_run,
    finish_search,
    working_inline,
)

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda archive: archive.stem)
def _unpacked(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(request.param, folder)
    import_mlflow()
    from mlflow.db import commands

    # As kcnn tells a user to, once MLflow's own tables have changed.
    commands(["upgrade", f"sqlite:///{folder}/mlruns/mlflow.db"], standalone_mode=False)
    return folder


@pytest.fixture
def project(_unpacked, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_unpacked, tmp_path / "a projéct"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    with working_inline() as workers:
        expected = json.loads(Path("expected.json").read_text())
        yield SimpleNamespace(**expected, jobs=workers.jobs, store=Store.open())
    for name in [name for name in sys.modules if name.rstrip("_") == "recipe"]:
        del sys.modules[name]  # it holds this copy's path to the data


@pytest.fixture
def resumable(project):
    if project.revision != REVISION:
        pytest.skip("Recipes score differently since, so searches start anew")
    return project


def test_this_version_has_stored_a_project():
    assert metadata.version("kcnn") in [archive.stem for archive in ARCHIVES]


def test_the_runs_compare_as_they_did(project):
    rows = kcnn.compare().as_dict()["rows"]
    for row, old in zip(rows, project.comparison, strict=True):
        for key in "run_ids", "outcome", "seeds", "metrics":
            assert row[key] == old[key]


def test_every_recipe_reads_as_its_runs_parameters(project):
    for run in project.store.runs():
        flat = stored.read_recipe(run).flatten()
        if run.tags.get(names.ROLE_TAG) not in names.PARENT_ROLES:
            moved = {"data.path": str(Path("bars").resolve())}
            assert {path: flat[path] for path in run.params} == run.params | moved


def test_the_model_of_every_layer_gives_its_answers(project):
    old = [list(each["probabilities"].values()) for each in project.predictions]
    files = [each["input"] for each in project.predictions]
    found = kcnn.predict("finished", files).as_dict()["predictions"]
    assert [each["label"] for each in found] == [each["label"] for each in project.predictions]
    np.testing.assert_allclose([list(f["probabilities"].values()) for f in found], old, atol=1e-5)
    pixels = np.array([Image.open(file) for file in files], "float32")[..., None]
    np.testing.assert_allclose(kcnn.load_model("finished")(pixels), old, atol=1e-5)
    scores = kcnn.evaluate("finished").metrics
    assert scores["test_loss"] == pytest.approx(
        project.store.find("finished").metrics["test_loss"], 1e-4
    )


def test_the_interrupted_run_goes_on_from_its_checkpoint(project):
    before = project.store.find("interrupted").history()
    losses = finish_run()
    assert before.items() <= project.store.find("interrupted").history().items()
    assert len(losses) == 3
    if project.revision == REVISION:
        assert losses == pytest.approx(project.finished["run"], 1e-3)


def test_the_interrupted_search_goes_on_from_its_state(resumable):
    found, old = finish_search(), resumable.finished["search"]
    assert (found["name"], found["best"]) == ("interrupted-search", old["best"])
    assert found["trials"] == [pytest.approx(trial, 1e-3) for trial in old["trials"]]
    starts = [job.start for *_, job, _ in resumable.jobs]
    assert len(starts) < len(found["trials"]) + 2 and any(starts)


def test_a_finished_search_and_study_are_found_again_without_training(resumable):
    assert kcnn.search("recipe.py", **SMALL_SEARCH).best.id == resumable.search["best"]
    study = kcnn.study("recipe.py", **STUDY).as_dict()
    assert study["run_id"] == resumable.study["run_id"]
    for row, old in zip(study["rows"], resumable.study["rows"], strict=True):
        assert row["interval"] == pytest.approx(old["interval"])
    assert not resumable.jobs


def test_the_winners_recipe_file_runs(project):
    file = project.store.find("search").file("best_recipe.py")
    recipe = kcnn.describe(file, data="bars").recipe
    assert recipe.value_at(RATE) == project.search[RATE] and recipe.model.pooling == "mixed"


@pytest.mark.parametrize(
    ("name", "figure"),
    [
        ("finished", "Receptive fields"),
        ("interrupted-search", "Why trials ended"),
        ("study", "Paired differences"),
    ],
)
def test_reports_are_drawn(project, name, figure):
    assert figure in kcnn.report(name).figures


def raise_version(file, *keys):
    whole = owner = json.loads(file.read_text())
    for key in keys:
        owner = owner[key]
    owner["version"] += 1
    file.write_text(json.dumps(whole))


def test_a_model_or_a_reading_from_a_newer_version_is_refused(project):
    card = project.store.find("finished").file("model") / "model.json"
    raise_version(card, "reading")
    with pytest.raises(kcnn.KcnnError, match="version of kcnn"):
        TrainedModel("finished").predict("bars/top")
    raise_version(card)
    with pytest.raises(kcnn.KcnnError, match="version of kcnn"):
        kcnn.load_model("finished")


def test_a_checkpoint_from_a_newer_version_is_refused_and_kept(project, monkeypatch):
    file = project.store.find("interrupted").file("checkpoint.npz")
    with monkeypatch.context() as newer:
        newer.setattr(checkpoints, "FORMAT", checkpoints.FORMAT + 1)
        content = checkpoints.pack(*checkpoints.unpack(file.read_bytes()))
    file.write_bytes(content)
    with pytest.raises(StoreError, match="newer kcnn"):
        finish_run()
    assert file.read_bytes() == content


def change_database(statement, *values):
    with closing(sqlite3.connect("mlruns/mlflow.db")) as database, database:
        database.execute(statement, values)


def test_runs_from_a_newer_version_are_refused_and_left_alone(resumable):
    change_database("UPDATE tags SET value = ? WHERE key = ?", names.FORMAT + 1, names.FORMAT_TAG)
    before = resumable.store.runs()
    for command in (
        finish_run,
        lambda: kcnn.load_model("finished"),
        lambda: kcnn.report("study"),
        lambda: kcnn.search("recipe.py", **SEARCH),
        lambda: kcnn.study("recipe.py", **STUDY),
    ):
        with pytest.raises(StoreError, match="newer kcnn"):
            command()
    assert resumable.store.runs() == before and not resumable.jobs


def test_tables_from_another_mlflow_are_read_and_the_way_to_write_is_given(project):
    change_database("UPDATE alembic_version SET version_num = 'another'")
    assert len(kcnn.compare().as_dict()["rows"]) == len(project.comparison)
    with pytest.raises(StoreError, match=r"run: mlflow db upgrade 'sqlite:.*mlflow\.db'"):
        finish_run()
