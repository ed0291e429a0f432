import json
import re
import shutil
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from importlib import metadata
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import keras
import numpy as np
import psutil
import pytest

import kcnn
from kcnn.errors import RecipeError, StoreError
from kcnn.experiment import stored
from kcnn.runs import Store
from kcnn.runs.backend import import_mlflow
from tests.runs.stores import KCNN, running
from tests.serving.forms import long_table
from tests.serving.projects import PETS, draw_pets, run_python, save_untrained

X, Y = draw_pets(12, 1)

IN_A_FRESH_PROCESS = """
import sys, mlflow, numpy as np
mlflow.set_tracking_uri("sqlite:///mlruns/mlflow.db")
for address in sys.argv[1:]:
    print(mlflow.pyfunc.load_model(address).predict(np.load("x.npy")).to_json(orient="split"))
"""


def load_pyfunc(run):
    return import_mlflow().pyfunc.load_model(str(stored.find_run(run).file("model")))


def test_a_registered_model_loads_in_a_fresh_process_after_a_move(pets, tmp_path, monkeypatch):
    wanted = np.asarray(kcnn.load_model(pets)(X))
    shutil.copytree("mlruns", tmp_path / "first" / "mlruns")
    monkeypatch.chdir(tmp_path / "first")
    Store.open().find("pets")
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", Store.open().backend.uri)
        import_mlflow().register_model(f"runs:/{pets.id}/model", "pets")
    monkeypatch.chdir((tmp_path / "first").rename(tmp_path / "moved here"))
    kcnn.compare()  # any command tells the store where it now is
    np.save("x.npy", X.astype("float32"))
    done = run_python(IN_A_FRESH_PROCESS, f"runs:/{pets.id}/model", "models:/pets/1")
    for table in map(json.loads, done.stdout.splitlines()):
        assert table["columns"] == PETS
        np.testing.assert_allclose(table["data"], wanted, atol=1e-5)
    assert len(done.stdout.splitlines()) == 2 and "mismatch" not in done.stderr


def test_signature_and_requirements_are_as_mlflow_would_write_them(pets):
    mlflow, folder = import_mlflow(), pets.file("model")
    model, x = load_pyfunc(pets), X.astype("float32")
    assert model.metadata.signature == mlflow.models.infer_signature(x, model.predict(x))
    assert model.metadata.run_id == pets.id
    pins = Path(mlflow.pyfunc.get_model_dependencies(str(folder))).read_text().splitlines()
    needed = "keras", "mlflow", "numpy", "pandas", "tensorflow"
    assert {f"{name}=={metadata.version(name)}" for name in needed} <= set(pins)
    assert sum(pin.startswith("kcnn @ ") for pin in pins) == 1
    assert json.loads((folder / "conda.yaml").read_text())["dependencies"][-1] == {"pip": pins}
    assert not [file for file in folder.rglob("*") if file.suffix in (".pkl", ".py")]


def test_a_forecast_answers_with_an_array(store):
    long_table(np.random.default_rng(0)).to_csv("load.csv", index=False)
    run = save_untrained("load.csv", {"data.target": "load", "data.window": 8, "data.horizon": 3})
    model, x = load_pyfunc(run), run.dataset.test.x.astype("float32")
    np.testing.assert_allclose(model.predict(x), run.model(x), rtol=1e-4)
    assert model.metadata.get_output_schema().inputs[0].shape == (-1, 3, 1)


def test_loading_runs_no_code_that_the_user_did_not_import(store, tmp_path, monkeypatch):
    def with_a_lambda(dataset):
        return keras.Sequential([keras.Input(dataset.shape), keras.layers.Lambda(lambda x: 2 * x)])

    with pytest.raises(StoreError, match="Lambda"):
        load_pyfunc(save_untrained("digits", make=with_a_lambda))

    source = "import keras\nclass Soft(keras.Layer):\n def call(self, x): return x / (1 + abs(x))\n"
    (tmp_path / "soft_layer.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    run = save_untrained("digits", {"model.activation": f"{tmp_path}/soft_layer.py:Soft"})
    x = run.dataset.test.x[:2].astype("float32")
    np.testing.assert_allclose(load_pyfunc(run).predict(x), run.model(x), atol=1e-5)
    monkeypatch.delitem(sys.modules, "soft_layer")
    with pytest.raises(RecipeError, match=r"soft_layer:Soft.*Import its module"):
        load_pyfunc(run)


def test_a_damaged_or_newer_model_is_explained(store):
    run = stored.find_run(save_untrained("digits"))
    card, network = (run.file("model") / name for name in ("model.json", "model.keras"))
    network.write_bytes(network.read_bytes()[:1000])
    with pytest.raises(StoreError, match="cannot be loaded"):
        kcnn.load_model(run)
    card.write_text(json.dumps(json.loads(card.read_text()) | {"version": 2}))
    with pytest.raises(StoreError, match="version of kcnn"):
        kcnn.load_model(run)


def test_a_taken_port_is_explained(pets):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(kcnn.KcnnError, match="Port"),
    ):
        kcnn.serve(pets, port=taken.getsockname()[1])


@pytest.fixture(scope="module")
def server(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    shutil.copytree(project / "mlruns", folder / "mlruns")
    next(folder.rglob("MLmodel")).write_text("it could name code to run, so it must go unread")
    with running(*KCNN, "serve", "pets", "--port", 0, stderr=PIPE, cwd=folder) as process:
        port = next(m for line in process.stderr if (m := re.search(r"127\.0\.0\.1:(\d+)", line)))
        yield SimpleNamespace(port=int(port[1]), process=psutil.Process(process.pid))
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0
        assert "Traceback" not in process.stderr.read()


def ask(server, body, headers=None, path="/invocations"):
    if isinstance(body, np.ndarray):
        body = json.dumps({"inputs": body.tolist()})
    headers = {"Content-Type": "application/json"} if headers is None else headers
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=300)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_concurrent_requests_each_get_their_own_answers(server, pets):
    wanted = np.asarray(kcnn.load_model(pets)(X))
    spans = [slice(start % 12, start % 12 + 1 + start % 5) for start in range(32)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda span: ask(server, X[span]), spans))
    for span, (status, text) in zip(spans, replies, strict=True):
        rows = json.loads(text)["predictions"]
        assert status == 200 and list(rows[0]) == PETS
        np.testing.assert_allclose([list(row.values()) for row in rows], wanted[span], atol=1e-5)


def test_malformed_requests_are_refused_and_the_server_goes_on(server):
    for body, message in [
        ("{", "valid JSON"),
        (b"\xff\xfe{", "valid JSON"),
        ("[1]", "JSON dictionary"),
        ('{"images": 1}', "inputs"),
        ('{"inputs": []}', "12, 10, 3"),
        ('{"inputs": [[1, 2], [3]]}', ""),
        ('{"inputs": "text"}', ""),
        ('{"inputs": ' + "[" * 100_000, "nested"),
        (X[:1, :5], "12, 10, 3"),
        (X[:1] / 255, "0 to 255"),
        (X[:1] * np.nan, "0 to 255"),
    ]:
        status, text = ask(server, body)
        assert status == 400 and message in json.loads(text)["message"], text
    for headers in {}, {"Content-Type": "text/plain"}:
        assert ask(server, X[:1], headers)[0] == 415
    assert ask(server, None, path="/health")[0] == ask(server, X[:1])[0] == 200


def test_oversized_requests_are_refused_unread(server):
    start = "POST /invocations HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    size = (16 << 20) + 1
    for rest in (
        "Content-Length: 99999999999\r\n\r\n{",
        f"Transfer-Encoding: chunked\r\n\r\n{size + 1:x}\r\n{' ' * size}",
    ):
        with socket.create_connection(("127.0.0.1", server.port), 300) as connection:
            connection.sendall((start + rest).encode())
            assert connection.recv(12) == b"HTTP/1.1 413"
    assert ask(server, X[:1])[0] == 200


def test_only_this_machine_is_served(server):
    listening = [each for each in server.process.net_connections() if each.status == "LISTEN"]
    assert [each.laddr.ip for each in listening] == ["127.0.0.1"]
    assert not server.process.children()
    headers = {"Content-Type": "application/json", "Host": "elsewhere.invalid"}
    assert ask(server, X[:1], headers) == (400, "Invalid host header")
