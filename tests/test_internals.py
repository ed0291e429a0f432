"""The libraries' private names: each still does what kcnn needs, and stands in one place.

`tests/runs/test_store.py` holds the reading of MLflow's tables against MLflow's own client, and
`tests/serving/test_mlflow.py` sends requests to the scoring app.
"""

import ast
import importlib
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from werkzeug.test import Client

import kcnn
from kcnn import internals
from kcnn.runs import internals as mlflow_internals
from kcnn.runs.backend import import_mlflow
from tests.runs.stores import store  # noqa: F401
from tests.tuning.commands import Process


@pytest.fixture
def shared():
    """2 * 2 * x + x, through a layer that is used twice."""
    x = keras.Input((3,))
    double = keras.layers.Rescaling(2, name="double")
    return keras.Model(x, keras.layers.Add(name="add")([double(double(x)), x]))


def test_nodes_come_in_order_and_fill_in_their_arguments(shared):
    values, names = {id(shared.inputs[0]): np.ones((1, 3), "float32")}, []
    for node in internals.list_nodes(shared):
        arguments, options = node.fill_in({id(t): values[id(t)] for t in node.input_tensors})
        values[id(node.outputs[0])] = node.operation(*arguments, **options)
        names.append(node.operation.name)
    assert names == ["double", "double", "add"]
    assert values[id(shared.outputs[0])].numpy().tolist() == [[5, 5, 5]]


def test_a_graph_runs_with_other_operations(shared):
    def triple(operation):
        return (lambda x: 3 * x) if operation.name == "double" else operation

    assert internals.run_graph(shared, tf.ones((1, 3)), triple).numpy().tolist() == [[10, 10, 10]]


def test_a_sequential_model_holds_a_graph(shared):
    layer = keras.layers.Dense(1)
    graph = internals.unwrap_sequential(keras.Sequential([keras.Input((3,)), layer]))
    assert isinstance(graph, keras.Function) and layer in graph.operations
    assert [internals.unwrap_sequential(each) for each in (shared, layer)] == [shared, layer]


def test_layers_are_found_inside_layers():
    inner = keras.layers.Dense(1)
    wrapper = keras.layers.TimeDistributed(inner)
    model = keras.Sequential([wrapper])
    assert internals.list_layers(model) == [model, wrapper, inner]


def test_a_tape_is_seen_only_while_it_watches():
    x, other = tf.ones(1), tf.zeros(1)
    with tf.GradientTape() as tape:
        tape.watch(x)
        assert internals.is_taped([other, x]) and not internals.is_taped([other])
    assert not internals.is_taped([x])


def test_keras_callbacks_are_named_by_their_public_module():
    for code in keras.callbacks.EarlyStopping, keras.callbacks.CSVLogger, Process:
        module = internals.name_public_module(code)
        assert ".src" not in module
        assert getattr(importlib.import_module(module), code.__name__) is code


@pytest.mark.filterwarnings("ignore::DeprecationWarning:keras_tuner")
def test_a_tuner_runs_without_tensorboard(tmp_path, monkeypatch):
    import keras_tuner

    class Constant(keras_tuner.HyperModel):
        def build(self, hp):
            return keras.Sequential()

        def fit(self, hp, model, **options):
            return 1.0

    monkeypatch.setattr("gc.collect", lambda *_: 0)  # or each trial takes seconds
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    tuner = keras_tuner.RandomSearch(Constant(), max_trials=1, directory=tmp_path)
    internals.spare_tensorboard(tuner)
    tuner.search(verbose=0)
    assert tuner.oracle.get_best_trials()[0].score == 1


def test_artifacts_are_written_listed_and_deleted(store, tmp_path):  # noqa: F811
    import_mlflow()
    (tmp_path / "file").write_text("content")
    artifacts = mlflow_internals.open_artifacts((tmp_path / "run").as_uri(), store.backend.uri)
    artifacts.log_artifact(str(tmp_path / "file"))
    assert [each.path for each in artifacts.list_artifacts()] == ["file"]
    artifacts.delete_artifacts("file")
    assert not artifacts.list_artifacts()


def ask_both_apps(uri):
    """In a process of its own, since either app tells MLflow that the process is a server."""
    mlflow = import_mlflow()
    tracking = Client(mlflow_internals.load_tracking_app(uri))
    path = "/api/2.0/mlflow/experiments/get-by-name?experiment_name=mine"
    assert tracking.get(path).json["experiment"]["name"] == "mine"
    assert tracking.get(path, headers={"Host": "elsewhere.invalid"}).status_code == 403
    scoring = mlflow_internals.make_scoring_app(mlflow.models.Model(), SimpleNamespace(predict=abs))
    assert {"/invocations", "/ping"} <= {route.path for route in scoring.routes}


def test_the_tracking_and_scoring_apps_are_made(store):  # noqa: F811
    store.start("mine").end()
    with Process(ask_both_apps, store.backend.uri) as process:
        assert process.wait() == 0


UNDOCUMENTED = re.compile(
    r"(keras|keras_tuner)\.src|tensorflow\.python|tf\.(python|__internal__)"
    r"|mlflow\.(store|server|utils|protos|pyfunc\.scoring_server)|sqlite3"
    r"|(keras|keras_tuner|tensorflow|mlflow|dask|distributed)(\.\w+)*\._[^_]"
)


def list_suspects(file):
    """What ruff's SLF001 misses: private modules and imports, and names in `getattr`."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from filter(UNDOCUMENTED.match, (prefix + each.name for each in node.names))
        elif isinstance(node, ast.Attribute):
            yield from filter(UNDOCUMENTED.match, [ast.unparse(node)])
        elif isinstance(node, ast.Call):
            yield from re.findall(r"^(?:get|set|has)attr\(.+, '(_[^_']\w*)'", ast.unparse(node))


def test_no_other_file_uses_a_private_module():
    package = Path(kcnn.__file__).parent
    users = {
        file.relative_to(package).as_posix()
        for file in package.rglob("*.py")
        if set(list_suspects(file)) - {"sqlite3", "sqlite3.Error"}
    }
    assert users == {"internals.py", "runs/internals.py", "runs/local.py"}
