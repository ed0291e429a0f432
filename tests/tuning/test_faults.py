"""Searches in real processes that are killed, interrupted, doubled or left without a disk."""

import itertools
import os
import random
import shutil
import signal
import sqlite3
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import kcnn
from kcnn.runs import ROLE_TAG, ActiveRun, Store
from kcnn.tuning import processes
from tests.runs.stores import is_alive, wait_for
from tests.tuning.commands import (
    SEARCH,
    Process,
    run_kcnn,
    run_kcnn_alone,
    run_script,
    wait_until_gone,
    wait_until_held,
    write_project,
)
from tests.tuning.doubles import RATE, make_arrays

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and uses Linux's limits")

PLAIN = "search", "bumps.npz", "model.filters=4", "training.epochs=3", "--json"
RATES = "--vary", f"{RATE}=log:1e-3..1e-1"


def select(query):
    """Straight from MLflow's tables: kcnn itself would show a dead run as KILLED."""
    with closing(sqlite3.connect("mlruns/mlflow.db", timeout=60)) as database:
        return database.execute(query).fetchall()


def read_finished():
    """Changes if a finished run is lost, reopened or written to."""
    metrics = "SELECT count(*) FROM metrics WHERE run_uuid = r.run_uuid"
    query = f"SELECT run_uuid, end_time, ({metrics}) FROM runs r"
    return set(select(f"{query} WHERE status = 'FINISHED' AND name LIKE '%-trial-%'"))


def check_whole(store, result, trials):
    """One parent, each trial once and with each of its epochs once, and nothing left open."""
    roles = Counter(run.tags[ROLE_TAG] for run in store.runs())
    assert (roles["search"], roles["trial"]) == (1, trials)
    assert len({trial["params"][RATE] for trial in result["trials"]}) == trials
    assert {trial["status"] for trial in result["trials"]} == {"FINISHED"}
    for trial in result["trials"]:
        query = f"SELECT step FROM metrics WHERE run_uuid = '{trial['run_id']}'"
        steps = [step for (step,) in select(f"{query} AND key = 'val_loss' ORDER BY step")]
        assert steps == list(range(1, trial["epochs"] + 1 + (trial["outcome"] == "finished")))
    assert not select("SELECT name FROM runs WHERE status = 'RUNNING'")
    assert not list(Path("mlruns").rglob("checkpoint.npz"))
    assert "test_accuracy" in result["best"]["metrics"]


def die_after(writes, *arguments):
    """Scripted trials leave little but the store's writes, so a kill can follow any one of them."""
    counter = itertools.count(1)

    def fatal(write):
        def wrapped(*given, **options):
            write(*given, **options)
            if next(counter) == writes:
                os.kill(os.getpid(), signal.SIGKILL)

        return wrapped

    for name in "__init__", "_log", "set_status", "log_file", "remove_file":
        setattr(ActiveRun, name, fatal(getattr(ActiveRun, name)))
    run_kcnn_alone(*arguments, script=lambda recipe, epoch: recipe.training.learning_rate * epoch)


def test_kills_between_any_two_writes_lose_and_repeat_nothing(store):
    write_project()
    chance, finished = random.Random(0), set()
    for kills in range(60):
        writes = chance.randint(1, 12 + 3 * kills)
        with Process(die_after, writes, *PLAIN, *RATES, "--trials", 7) as search:
            if search.wait() != -signal.SIGKILL:
                result = search.result()
                break
        assert finished <= (finished := read_finished())
    assert kills > 5 and finished <= read_finished()
    check_whole(store, result, 7)
    assert result["best"]["params"][RATE] == max(t["params"][RATE] for t in result["trials"])


def test_kills_at_random_moments_leave_no_worker_and_the_same_command_goes_on(store):
    write_project()
    command = run_kcnn, *PLAIN, *RATES, "--trials", 30, "--workers", 2
    chance, finished = random.Random(0), set()
    for _ in range(2):
        known = len(store.runs())
        with Process(*command) as search:
            wait_for(lambda: len(store.runs()) > known + 2 or not search.family())  # noqa: B023
            time.sleep(chance.uniform(0, 0.3))
            family = search.family()
            search.kill()
            wait_until_gone(family)
        assert finished <= (finished := read_finished())
    with Process(*command) as search:
        result = search.result()
    assert finished <= read_finished()
    check_whole(store, result, 30)
    # However often it was paused and killed, the winner is what one plain training gives.
    plain = kcnn.train(result["recipe_file"])
    assert plain.metrics["test_loss"] == pytest.approx(result["best"]["metrics"]["test_loss"], 0.02)


def run_without_forking(*arguments):
    """As on macOS and Windows."""
    processes.CAN_FORK = False
    run_kcnn(*arguments)


def test_a_second_search_is_refused_and_ctrl_c_leaves_nothing_behind(store, tmp_path, monkeypatch):
    write_project()
    with Process(run_kcnn, *SEARCH, "--workers", 1) as first:
        wait_until_held()
        wait_for(lambda: len(read_finished()) == 2)
        with Process(run_kcnn, *SEARCH) as second:
            assert second.wait() == 2
            assert "running in another process" in second.errors
        family = first.family()
        assert len(family) > 1 and not any(each.net_connections("inet") for each in family)
        os.killpg(first.pid, signal.SIGINT)
        assert first.wait() == 130
        assert not any(map(is_alive, family))
        assert "Traceback" not in first.errors
    assert sorted(select("SELECT status FROM runs")) == [("FINISHED",), ("FINISHED",), ("KILLED",)]

    Path("hold").unlink()
    finished = read_finished()
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "copy"))
    shutil.rmtree(tmp_path / "project" / "mlruns")
    with Process(run_without_forking, *SEARCH, "--workers", 1) as again:
        result = again.result()
    assert finished <= read_finished()
    check_whole(Store.open(), result, 3)


def test_a_script_with_its_own_layers_outlives_killed_and_starved_workers(store):
    write_project('"model.activation": Choice(Halved, Killed, Greedy)')
    command = "bumps.py", "search", f"{RATE}=0.04", *SEARCH[2:], "--workers", 1
    with Process(run_script, *command) as search:
        worker = wait_until_held()
        worker.kill()
        assert wait_until_held() != worker
        Path("hold").unlink()
        trials = search.result()["trials"]
    assert [trial["status"] for trial in trials] == ["FINISHED", "FAILED", "FAILED"]
    assert "out of memory" in trials[1]["reason"] and "MemoryError" in trials[2]["reason"]


def test_a_full_disk_is_one_message_and_loses_no_finished_trial(store):
    write_project()
    with Process(run_kcnn_alone, *SEARCH) as search:
        wait_until_held().rlimit(psutil.RLIMIT_FSIZE, (4096, 4096))  # no file can grow
        finished = read_finished()
        Path("hold").unlink()
        assert search.wait() == 2
        assert "disk has room" in search.errors and "Traceback" not in search.errors
    with Process(run_kcnn_alone, *SEARCH) as search:
        result = search.result()
    assert finished and finished <= read_finished()
    check_whole(store, result, 3)


def test_a_moved_folder_opens_its_searchs_model(use_workers, tmp_path, monkeypatch):
    write_project()
    use_workers()
    options = {"model.filters": 4, "training.epochs": 1}
    first = kcnn.search("bumps.npz", options, vary={RATE: [0.01]})
    before = kcnn.load_model(first.run_id)(make_arrays()[0])
    monkeypatch.chdir(shutil.move(tmp_path / "project", tmp_path / "moved"))
    assert (kcnn.load_model(first.run_id)(make_arrays()[0]).numpy() == before.numpy()).all()
    assert kcnn.search("bumps.npz", options, vary={RATE: [0.01]}).run_id == first.run_id
