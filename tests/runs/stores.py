"""Fixtures and helpers for tests that need a store or a process."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import cache

import psutil
import pytest

from kcnn.runs import Store
from kcnn.runs.local import LocalBackend

KCNN = [sys.executable, "-c", "from kcnn.cli import run; run()"]


@cache
def _empty_database(folder):
    Store(LocalBackend(folder / "empty" / "mlflow.db")).connect()
    return folder / "empty" / "mlflow.db"


@pytest.fixture
def store(tmp_path, tmp_path_factory, monkeypatch):
    """The store of a new working folder. Copying an empty one saves a second a test."""
    (tmp_path / "project" / "mlruns").mkdir(parents=True)
    shutil.copy(_empty_database(tmp_path_factory.getbasetemp()), tmp_path / "project" / "mlruns")
    monkeypatch.chdir(tmp_path / "project")
    return Store.open()


def wait_for(condition):
    for _ in range(3000):  # five minutes, and longer on a slow machine
        if found := condition():
            return found
        time.sleep(0.1)
    pytest.fail("waited in vain")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def running(*command, **options):
    """A process that ends with the block, as do its descendants."""
    with subprocess.Popen([*map(str, command)], text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                parent = psutil.Process(process.pid)
                for member in [parent, *parent.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
