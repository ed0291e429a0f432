"""A real Dask scheduler, two workers and a real MLflow server, all on 127.0.0.1."""

import os
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

import kcnn
from kcnn.errors import KcnnError
from kcnn.runs import ROLE_TAG, Store, names
from tests.runs.stores import find_free_port, is_listening, wait_for
from tests.tuning.commands import (
    SEARCH,
    Process,
    run_kcnn,
    run_kcnn_alone,
    wait_until_held,
    write_project,
)
from tests.tuning.doubles import RATE, make_recipe

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks")

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


def serve_mlflow(folder, port):
    """The app that `mlflow server` runs, without its supervisor and job processes."""
    import uvicorn
    from mlflow import server

    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    os.environ[server.BACKEND_STORE_URI_ENV_VAR] = f"sqlite:///{folder}/mlflow.db"
    os.environ[server.ARTIFACT_ROOT_ENV_VAR] = "mlflow-artifacts:/"
    os.environ[server.ARTIFACTS_DESTINATION_ENV_VAR] = f"{folder}/artifacts"
    os.environ[server.SERVE_ARTIFACTS_ENV_VAR] = "true"
    uvicorn.run("mlflow.server.fastapi_app:app", host="127.0.0.1", port=port, log_level="error")


def run_dask(folder, *arguments):
    """In a folder of its own, and with no word of the MLflow server."""
    from dask.__main__ import main

    os.chdir(folder)
    del os.environ["MLFLOW_TRACKING_URI"]
    sys.argv = ["dask", *map(str, arguments), *LOOPBACK]
    main()


def run_with_a_lost_upload(*arguments):
    """The first sending of the data fails, as it does when a worker leaves just then."""
    from distributed import Client

    scatter = Client.scatter

    def fail_once(*_, **__):
        Client.scatter = scatter
        raise KeyError("tcp://127.0.0.1:1")

    Client.scatter = fail_once
    run_kcnn(*arguments)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_server(store, tmp_path, monkeypatch, stack):
    folder, port = Path("mlruns").rename(tmp_path / "server"), find_free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def start():
        server = stack.enter_context(Process(serve_mlflow, folder, port))
        wait_for(lambda: is_listening(port))
        return server

    return start


def test_a_search_outlives_a_cluster_worker_and_a_restart_of_the_server(
    start_server, stack, tmp_path
):
    pytest.importorskip("distributed")
    write_project()
    server, port = start_server(), find_free_port()
    (elsewhere := tmp_path / "node").mkdir()
    dask, address = partial(Process, run_dask, elsewhere), f"tcp://127.0.0.1:{port}"
    stack.enter_context(dask("scheduler", "--port", port))
    wait_for(lambda: is_listening(port))
    worker = "worker", address, "--nthreads", 1, "--no-nanny", "--memory-limit", 0
    workers = [stack.enter_context(dask(*worker, "--local-directory", elsewhere)) for _ in "12"]
    wait_for(lambda: all("Registered to" in each.errors for each in workers))

    search = stack.enter_context(Process(run_with_a_lost_upload, *SEARCH, "--scheduler", address))
    store = Store.open()
    first = wait_until_held()
    wait_for(lambda: sum(run.status == "FINISHED" for run in store.runs()) == 2)
    first.kill()
    assert {first.pid, wait_until_held().pid} == {each.pid for each in workers}
    server.kill()
    Path("hold").unlink()
    wait_for(lambda: "Waiting for the MLflow server" in search.errors)
    start_server()

    result = search.result()
    assert [trial["params"][RATE] for trial in result["trials"]] == [0.01, 0.02, 0.04]
    assert [run.status for run in store.runs()] == ["FINISHED"] * 5
    assert [len(store.find(t["run_id"]).history()) for t in result["trials"]] == [3, 3, 3]
    assert not list((tmp_path / "server").rglob("checkpoint.npz"))
    assert not Path("mlruns/mlflow.db").exists()


def test_a_long_outage_is_one_message_and_another_machine_can_go_on(start_server, monkeypatch):
    write_project()
    server, store = start_server(), Store.open()
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with Process(run_kcnn_alone, *SEARCH) as search:
        wait_until_held()
        finished = [run for run in store.runs() if run.status == "FINISHED"]
        server.kill()
        Path("hold").unlink()
        assert search.wait() == 2
        assert "Check the server" in search.errors and "Traceback" not in search.errors

    start_server()
    (parent,) = store.runs(tags={ROLE_TAG: "search"})
    elsewhere = store.amend(parent)
    elsewhere.set_tags({names.OWNER_TAG: "token elsewhere", names.PULSE_TAG: 1e12})
    elsewhere.set_status("RUNNING")
    with Process(run_kcnn_alone, *SEARCH) as search:
        assert search.wait() == 2 and "running on another machine" in search.errors
    elsewhere.set_tags({names.PULSE_TAG: parent.started // 1000 - 60})
    with Process(run_kcnn_alone, *SEARCH) as search:
        assert search.result()["run_id"] == parent.id
    assert names.PULSE_TAG in parent.tags
    assert [run.status for run in store.runs()] == ["FINISHED"] * 5
    assert finished and all(run in store.runs() for run in finished)


def test_a_scheduler_that_is_not_there_is_explained(store):
    dask = pytest.importorskip("dask")
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
        pytest.raises(KcnnError, match="cannot be used"),
    ):
        kcnn.search(make_recipe(), scheduler=f"tcp://127.0.0.1:{find_free_port()}")
    assert not store.runs()
