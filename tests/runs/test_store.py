import math
import os
import shutil
import sys
from pathlib import Path
from subprocess import PIPE

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcnn.errors import DivergedError, StoreError
from kcnn.runs import FINAL_TAG, REASON_TAG, ROLE_TAG, Store, higher_is_better, names
from kcnn.runs.backend import Backend
from tests.runs.stores import find_free_port, running

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


@given(json_values | st.sampled_from(["1", "null", '"max"', "[1]", "NaN", ""]))
def test_a_parameter_keeps_its_type(value):
    found = names.read_value(names.spell_value(value))
    assert (found, type(found)) == (value, type(value))


@given(st.text(min_size=1) | st.sampled_from(["a[0]", "../x", "a//b", "/a", "a:b", "x" * 300]))
def test_any_key_is_one_that_mlflow_takes(key):
    from kcnn.runs.backend import import_mlflow

    import_mlflow()
    from mlflow.utils.validation import _validate_param_name

    assert _validate_param_name(names.spell_key(key)) is None


def test_scores_rise_and_errors_fall():
    assert all(map(higher_is_better, ["val_accuracy", "test_macro_f1", "val_auc"]))
    assert not any(map(higher_is_better, ["val_loss", "val_mae", "parameters", "latency_ms"]))


def test_reading_the_tables_gives_what_mlflows_client_gives(store):
    params = {"model.filters": [8, 16], "model.pooling": "max", "text": "1", "a[0]": None}
    with store.start("first", name="one", params=params, tags={"note": "é"}) as run:
        run.log_metrics({"loss": 2.0, "gradient_norm/conv": 1 / 3}, step=1)
        run.log_metrics({"loss": 1.0}, step=2)
        run.log_json("value.json", {"a": 1})
    store.start("second", parent=run).end()
    deleted = store.start("second")
    store.connect().delete_run(deleted.id)

    through_client = Store(Backend(store.backend.uri))
    assert store.runs() == through_client.runs()
    assert store.children(run.id) == through_client.children(run.id) == store.runs("second")
    for each in store, through_client:
        found = each.find("one")
        assert found == each.find(run.id) == each.find(run.id[:12])
        assert found.params["model.filters"] == [8, 16] and found.params["text"] == "1"
        assert found.history() == {1: {"loss": 2.0, "gradient_norm/conv": 1 / 3}, 2: {"loss": 1.0}}
        assert found.json("value.json") == {"a": 1}
        assert found.tags["version.mlflow"] == sys.modules["mlflow"].__version__


def test_long_values_stay_distinct_and_nan_stays_nan(store):
    with store.start("e", params={"a": "x" * 9000 + "1", "b": "x" * 9000 + "2"}) as run:
        run.log_metrics({"loss": math.nan})
    found = store.find(run.id)
    assert found.params["a"] != found.params["b"]
    assert math.isnan(found.metrics["loss"])


@pytest.mark.parametrize(
    ("error", "status", "outcome"),
    [
        (DivergedError("not finite"), "FAILED", "diverged"),
        (ValueError("not finite"), "FAILED", "failed"),
        (KeyboardInterrupt(), "KILLED", "killed"),
    ],
)
def test_a_run_says_how_it_ended_and_can_be_reopened(store, error, status, outcome):
    with pytest.raises(type(error)), store.start("e") as run:
        raise error
    found = store.find(run.id)
    assert (found.status, found.outcome) == (status, outcome)
    assert str(error) in found.tags.get(REASON_TAG, "")
    with store.reopen(found):
        assert store.find(run.id).status == "RUNNING"
    assert store.find(run.id).outcome == "finished"


def test_a_file_is_replaced_and_removed(store):
    with store.start("e") as run:
        run.log_bytes("checkpoint.npz", b"old")
        run.log_bytes("checkpoint.npz", b"new")
        assert store.find(run.id).file("checkpoint.npz").read_bytes() == b"new"
        run.remove_file("checkpoint.npz")
    with pytest.raises(StoreError, match="has no checkpoint"):
        store.find(run.id).file("checkpoint.npz")


def test_references_that_fit_no_run_or_several(store):
    for name in "twin", "twin", "baseline":
        store.start("e", name=name).end()
    with pytest.raises(StoreError, match="fits 2 runs"):
        store.find("twin")
    with pytest.raises(StoreError, match="Did you mean 'baseline'"):
        store.find("basline")
    for reference in "", "%", "' OR 1=1 --":
        with pytest.raises(StoreError, match="There is no run"):
            store.find(reference)


def test_a_search_stands_for_its_final_model(store):
    search = store.start("e", tags={ROLE_TAG: "search"})
    with pytest.raises(StoreError, match="no final model"):
        store.find_model(search.id)
    final = store.start("e", parent=search)
    search.set_tags({FINAL_TAG: final.id})
    assert store.find_model(search.id).id == final.id


def test_a_run_from_a_newer_format_is_refused(store):
    run = store.start("e")
    run.set_tags({names.FORMAT_TAG: names.FORMAT + 1})
    with pytest.raises(StoreError, match="newer kcnn"):
        store.find(run.id)


def test_an_experiment_deleted_in_the_interface_frees_its_name(store):
    store.start("e").end()
    client = store.connect()
    client.delete_experiment(client.get_experiment_by_name("e").experiment_id)
    run = Store.open().start("e")
    assert [found.id for found in store.runs("e")] == [run.id]


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_folder_keeps_to_its_own_files(store, tmp_path, monkeypatch, carry):
    with store.start("e") as run:
        run.log_bytes("model.keras", b"weights")
    here = tmp_path / "an odd %41 #name?"
    carry(tmp_path / "project", here)
    monkeypatch.chdir(here)
    moved = Store.open()
    assert moved.find(run.id).file("model.keras").is_relative_to(here)
    with moved.reopen(moved.find(run.id)) as again:
        again.log_bytes("more", b"")
        again.remove_file("model.keras")
    with moved.start("e") as new:
        new.log_bytes("newest", b"")
    assert {path.name for path in here.glob("mlruns/artifacts/*/*/*")} == {"more", "newest"}
    left = {path.name for path in tmp_path.glob("project/mlruns/artifacts/*/*/*")}
    assert left == ({"model.keras"} if carry is shutil.copytree else set())
    assert moved.connect().get_run(run.id).info.artifact_uri.startswith(here.as_uri())


def test_reading_creates_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Store.open().runs() == []
    with pytest.raises(StoreError, match="holds no runs yet"):
        Store.open().find("any")
    assert not list(tmp_path.iterdir())


def test_the_tracking_uri_wins_and_its_artifacts_stay_beside_it(store, tmp_path, monkeypatch):
    shutil.move("mlruns", tmp_path / "elsewhere")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/elsewhere/mlflow.db")
    with Store.open().start("e") as run:
        run.log_bytes("file", b"")
    assert Store.open().find(run.id).file("file").is_relative_to(tmp_path / "elsewhere")
    assert not list(Path().iterdir())


def test_unusable_stores_are_explained(store, monkeypatch):
    Path("mlruns/mlflow.db").write_bytes(b"not a database" * 100)
    with pytest.raises(StoreError, match="not a database"):
        store.runs()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "./folder")
    with pytest.raises(StoreError, match="plain folder"):
        Store.open()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{find_free_port()}")
    with pytest.raises(StoreError, match="unset MLFLOW_TRACKING_URI") as caught:
        Store.open().start("e")
    assert "secret" not in str(caught.value)


FIRST_COMMAND = """
import sys
from kcnn.runs import Store
from kcnn.runs.backend import import_mlflow

import_mlflow()
import mlflow.store.tracking.sqlalchemy_store, mlflow.telemetry
print("ready", flush=True)
input()
run = Store.open().start("same")
run.log_metrics({"loss": 1.0}, 1)
print(run.id, mlflow.telemetry.get_telemetry_client(), flush=True)
input()
"""


def test_two_first_commands_at_once_and_one_of_them_killed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # MLflow switches its telemetry off by itself under pytest and CI.
    plain = {key: os.environ[key] for key in ("PATH", "HOME") if key in os.environ}
    options = {"stdin": PIPE, "stdout": PIPE, "env": plain}
    command = sys.executable, "-c", FIRST_COMMAND
    with running(*command, **options) as one, running(*command, **options) as two:
        assert [each.stdout.readline() for each in (one, two)] == ["ready\n"] * 2
        for each in one, two:
            print(file=each.stdin, flush=True)
        (killed, telemetry), (alive, _) = (each.stdout.readline().split() for each in (one, two))
        assert telemetry == "None"
        one.kill()
        one.wait()
        store = Store.open()
        assert {run.id: run.status for run in store.runs()} == {killed: "KILLED", alive: "RUNNING"}
        assert store.find(killed).metrics == {"loss": 1.0}
        assert store.connect().get_run(killed).info.status == "KILLED"
        with pytest.raises(StoreError, match="still running"):
            store.reopen(store.find(alive))
