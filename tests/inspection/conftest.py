"""One small store, with a report of each kind."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

import kcnn
from tests.tuning.doubles import RATE, InlineWorkers, Outcome, make_recipe

MARKUP = "<img src=x onerror=alert(1)>"
CLASSES = [MARKUP, "$\\frac{1$ & 猫", "_</text><script>"]


def _script(recipe, epoch):
    if recipe.training.learning_rate > 0.05:
        raise Outcome("diverged")
    return 0.9 - 0.1 * abs(np.log10(recipe.training.learning_rate) + 2) - 0.1 / epoch


@pytest.fixture(scope="package")
def _project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    y = np.arange(150) % 3
    x = np.random.default_rng(0).integers(0, 150, (150, 8, 8), dtype="uint8")
    x[np.arange(150), 1 + 2 * y] += 40
    np.savez(folder / "rows.npz", x=x, y=np.array(CLASSES)[y])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(
            "kcnn.tuning.searches.open_workers", lambda *_: closing(InlineWorkers(_script))
        )
        patch.setattr("kcnn.tuning.studies.open_workers", lambda *_: closing(InlineWorkers()))
        images = make_recipe(name="images").override({"data": kcnn.data.Files("rows.npz")})
        run = kcnn.train(images, name=f"../{MARKUP}")
        space = {RATE: kcnn.LogRange(1e-3, 1e-1), "training.momentum": [0.8, 0.9]}
        search = kcnn.search(make_recipe(name="search"), vary=space, trials=9, confirm=0)
        study = kcnn.study(make_recipe(name="study"), vary={RATE: [1e-4, 0.03]}, seeds=2, tune=0)
        kcnn.train(make_recipe(name="study"))
        reports = {
            "run": kcnn.report(run, convolution="block1_conv1"),
            "search": kcnn.report(search),
            "study": kcnn.report(study),
            "experiment": kcnn.report("study"),
        }
    return SimpleNamespace(folder=folder, run=run, search=search, study=study, reports=reports)


@pytest.fixture
def project(_project, monkeypatch):
    monkeypatch.chdir(_project.folder)
    return _project
