import pytest

from kcnn import data


@pytest.fixture(scope="session")
def digits():
    return data.Builtin("digits", train_size=400).load()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder, and so an empty store."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
