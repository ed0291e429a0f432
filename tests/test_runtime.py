import gc

import pytest

from kcnn import runtime


def test_garbage_collection_pauses_for_an_import_and_then_goes_on(tmp_path, monkeypatch):
    (tmp_path / "large.py").write_text("import gc\ncollecting = gc.isenabled()\n")
    monkeypatch.syspath_prepend(tmp_path)
    frozen = gc.get_freeze_count()
    assert runtime.load("large").collecting is False
    with pytest.raises(ModuleNotFoundError):
        runtime.load("absent_module")
    assert gc.isenabled() and gc.get_freeze_count() <= frozen


def test_a_broken_library_is_not_taken_for_a_missing_name(tmp_path, monkeypatch):
    (tmp_path / "broken.py").write_text("import os\nos.absent\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="broken cannot be imported: module 'os'"):
        runtime.load("broken")
