"""One word chooses the model: in a recipe, an override, a space and a stored run."""

import json
import sys

import pytest

import kcnn
from kcnn import Choice, LogRange, Recipe, models
from kcnn.errors import RecipeError
from kcnn.experiment import resolve
from kcnn.models.catalogue import ARCHITECTURES
from kcnn.tuning.space import SearchSpace
from tests.models.samples import SHAPES, build


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_name_gives_its_defaults_and_survives_json(name):
    recipe = Recipe(model=models.MLP(dropout=0.3)).override({"model": "lenet"})
    recipe = recipe.override({"model": name})
    assert recipe.model == ARCHITECTURES[name]()
    assert recipe.model == getattr(models, type(recipe.model).__name__)()
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe == Recipe(model=name)
    assert Recipe(**recipe.model_dump()) == recipe
    assert recipe.flatten()["model"] == name


def test_options_follow_the_name_in_any_order():
    recipe = Recipe().override({"model.layers": "19", "model": "vgg", "model.pooling": "mixed"})
    assert recipe.model == models.VGG(layers=19, pooling="mixed")
    assert str(recipe.model) == "vgg pooling=mixed layers=19"


def test_a_name_stands_for_the_recipes_own_model_of_that_kind():
    own, other = models.ConvNet(filters=7), models.ResNet(layers=8)
    recipe = Recipe(model=own, space={"model": Choice("linear", other)})
    assert recipe.override({"model": "convnet"}).model == own
    assert recipe.override({"model": "resnet"}).model == other


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "resnett"}, "Did you mean 'resnet'"),
        ({"model": "none"}, "unknown model"),
        ({"model": 3}, "expected a name"),
        ({"model": "linear", "model.pooling": "max"}, "Unknown option 'model.pooling'"),
        ({"model": "resnet", "model.layers": "9"}, r"model\.layers: expected 18"),
        ({"model": {"kind": "vgg", "layers": 3}}, r"model\.layers"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(RecipeError, match=message):
        Recipe().override(changes)


def test_the_space_loses_what_the_new_model_lacks():
    rate = {"training.learning_rate": LogRange(1e-3, 1e-2)}
    recipe = Recipe(space={"model.pooling": Choice("max", "spectral"), **rate})
    assert recipe.override({"model": "vgg"}).space == recipe.space
    assert recipe.override({"model": "linear"}).space == rate
    assert recipe.override({"model": "inception_time"}).space["model.pooling"] == Choice("max")


def test_a_space_holds_models_and_their_own_options():
    space = {
        "model": Choice("linear", "resnet"),
        "model.layers": Choice(8, 20, when={"model": "resnet"}),
    }
    recipe = Recipe(model="linear", space=space)
    searched = SearchSpace(recipe, recipe.space)
    searched.check()
    found = [str(searched.apply(point).model) for point in searched.grid()]
    assert found == ["linear", "resnet layers=8", "resnet layers=20"]
    with pytest.raises(RecipeError, match=r"unknown option 'model\.layers'"):
        Recipe(space=space | {"model": Choice("linear", "mlp")})


def test_transfer_on_bare_data_gets_a_training_that_computes_features_once():
    recipe, _ = resolve("digits", {"model": "pretrained", "training.batch_size": "16"})
    assert recipe.training.augmentation == kcnn.Augmentation()
    assert (recipe.training.epochs, recipe.training.batch_size) == (20, 16)


@pytest.mark.parametrize(
    "stored",
    [
        {"kind": "custom", "function": "trap:build", "options": {}},
        {"kind": "trap:Network", "depth": 3},
        {"kind": "custom", "function": "subprocess:call", "options": {}},  # imported, but a library
    ],
)
def test_reading_a_recipe_runs_no_code(stored, tmp_path, monkeypatch):
    (tmp_path / "trap.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    recipe = Recipe.model_validate_json(json.dumps({"model": stored}))
    assert recipe.model_dump(mode="json")["model"] == stored
    assert recipe.flatten()["model"] == stored.get("function", stored["kind"])
    with pytest.raises(RecipeError, match="runs no code that you did not name"):
        build(recipe.model, SHAPES[1])
    assert "trap" not in sys.modules
