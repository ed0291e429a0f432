"""Every recipe trains on a little data of its kind, and every option that it compares is valid."""

import ast
from pathlib import Path

import numpy as np
import pytest
from kcnn.recipes import recipe_files

import kcnn
from kcnn import Recipe, models
from kcnn.config.code import import_file
from kcnn.experiment import measure, resolve
from kcnn.tuning.space import SearchSpace

SHAPES = {"padding": (100, 1), "spoken_digits": (32, 16, 1), "volumes": (8, 8, 8, 1)}
QUICK = {"training.epochs": 1, "training.batch_size": 8}


@pytest.fixture(scope="module", autouse=True)
def _one_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("store"))
        yield


def write_data(shape):
    x = np.random.default_rng(0).integers(256, size=(30, *shape)).astype("float32")
    np.savez("data.npz", x=x[..., 0] if len(shape) == 2 else x, y=np.arange(30) % 2)
    return "data.npz"


@pytest.mark.parametrize("name", recipe_files())
def test_a_recipe_trains_on_other_data(name):
    data = write_data(SHAPES.get(name, (28, 28, 1)))
    offline = {"model": "convnet"} if name == "transfer" else {}
    recipe, dataset = resolve(name, QUICK | offline, data)
    result = kcnn.train(recipe)
    assert np.isfinite(result.metrics["test_loss"])
    space = SearchSpace(recipe, recipe.space)
    space.check()
    for path, at in space.choices():
        model = (option := space.apply(space.own_with({path: at}))).model
        if model != recipe.model and not isinstance(model, models.GoogLeNet):  # slow to build
            assert measure(option, dataset).parameters > 0


@pytest.mark.parametrize("name", recipe_files())
def test_a_recipe_asks_a_question_and_is_listed(name):
    question = ast.get_docstring(ast.parse(recipe_files()[name].read_text("utf-8"))).splitlines()[0]
    assert "?" in question
    assert f"`{name}`" in (Path(__file__).parents[2] / "docs/recipes.md").read_text("utf-8")
    stored = import_file(recipe_files()[name]).recipe.model_dump_json()
    assert Recipe.model_validate_json(stored).model_dump_json() == stored


def test_zeiler_and_ferguss_network_pools_overlapping_windows():
    recipe = import_file(recipe_files()["pooling"]).zeiler_fergus
    layers = kcnn.describe(recipe, data=write_data((32, 32, 3))).layers
    pooled = [layer.output_shape for layer in layers if layer.type == "StochasticPooling"]
    assert pooled == [(15, 15, 64), (7, 7, 64), (3, 3, 64)]


def test_invariance_scores_a_method_under_each_change(monkeypatch):
    module = import_file(recipe_files()["invariance"])
    for changes in module.METHODS.values():
        assert isinstance(module.recipe.override(changes), Recipe)
    monkeypatch.setattr(module, "METHODS", {"fixed": module.METHODS["fixed features"]})
    table = module.measure(data="digits", seeds=1)
    _, as_is, *changed = (next(iter(column.cells)) for column in table.columns)
    assert len(changed) == len(module.CHANGES)
    assert float(as_is) > max(50, float(changed[0]))  # 3 cells is far, on 8 × 8
