import pytest

from tests.runs.stores import store  # noqa: F401
from tests.tuning.doubles import InlineWorkers


@pytest.fixture
def use_workers(store, monkeypatch):  # noqa: F811
    """Has searches and studies run their jobs in this process, for real or from a script."""
    from contextlib import closing

    def use(script=None, count=1):
        workers = InlineWorkers(script, count)
        for module in "searches", "studies":
            monkeypatch.setattr(f"kcnn.tuning.{module}.open_workers", lambda *_: closing(workers))
        return workers

    return use


@pytest.fixture
def no_collection(monkeypatch):
    """KerasTuner collects garbage twice a trial, which takes seconds after many other tests."""
    monkeypatch.setattr("gc.collect", lambda *_: 0)
