import sys

import keras
import numpy as np
import pytest

import kcnn
from kcnn import Recipe, models
from kcnn.errors import RecipeError
from kcnn.models.anatomy import dissect
from kcnn.models.scales import survey
from tests.models.samples import SHAPES, build, fit_on, noise

made = []


def sequential(shape, outputs, units=16, last="softmax"):
    stack = [keras.layers.Flatten(), keras.layers.Dense(units, "relu"), keras.layers.Dropout(0.1)]
    made.append(keras.Sequential([*stack, keras.layers.Dense(outputs, last, name="output")]))
    return made[-1]


def branching(shape, outputs):
    x = keras.Input(shape)
    twice = keras.layers.Conv1D(shape[-1], 3, padding="same")
    adapted = keras.layers.Normalization()
    adapted.adapt(noise(shape).train.x)
    y = keras.ops.tanh(adapted(twice(x))) * 2 + twice(twice(x))
    made.append(keras.Model(x, sequential(shape, outputs, last=None)(y)))
    return made[-1]


class Subclassed(keras.Model):
    def __init__(self, units, **kwargs):
        super().__init__(**kwargs)
        self.dense = keras.layers.Dense(units, "softmax")

    def call(self, x):
        return self.dense(keras.ops.mean(x, axis=1))

    def get_config(self):
        return {"units": self.dense.units}


def subclassed(shape, outputs):
    made.append(Subclassed(outputs))
    return made[-1]


@pytest.mark.parametrize("function", [sequential, branching, subclassed])
def test_the_model_is_the_users_own_on_normalised_input(function):
    dataset = noise(SHAPES[1])
    model = build(models.Custom(function), SHAPES[1])
    own = made[-1](survey(dataset.train).inputs.standardise(dataset.train.x))
    expected = keras.ops.softmax(own) if function is branching else own  # never a softmax twice
    np.testing.assert_allclose(model(dataset.train.x), expected, atol=1e-5)
    assert sum(facts.parameters for facts in dissect(model)) == made[-1].count_params()
    again = build(models.Custom(function), SHAPES[1])
    assert [layer.name for layer in again.layers] == [layer.name for layer in model.layers]
    assert np.isfinite(fit_on(dataset, function, epochs=1).history[0]["val_loss"])


def test_a_function_in_a_file_trains_and_loads_without_its_code(folder):
    (folder / "my_network.py").write_text(
        "import keras\n"
        "def build(shape, outputs, units=1):\n"
        "    hidden = [keras.layers.Flatten(), keras.layers.Dense(units, 'relu')]\n"
        "    return keras.Sequential([*hidden, keras.layers.Dense(outputs, 'softmax')])\n"
    )
    changes = {"model": "my_network.py:build", "model.options.units": "32", "training.epochs": 4}
    result = kcnn.train(Recipe(), changes)
    del sys.modules["my_network"]
    assert result.metrics["test_accuracy"] > 0.8
    assert kcnn.load_model(result).get_layer("dense").units == 32
    assert kcnn.evaluate(result).metrics["test_accuracy"] == result.metrics["test_accuracy"]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda shape: None, r"\(\(16, 2\), 3\).*takes 1 positional"),
        (lambda shape, outputs: None, r"must return a keras\.Model"),
        (lambda shape, outputs: sequential(shape, 7), r"\(None, 3\); got \(None, 7\)"),
        (lambda shape, outputs: sequential(shape, outputs, last="sigmoid"), "ends in a sigmoid"),
        (
            lambda *sizes: keras.Sequential([keras.layers.Lambda(lambda x: x), sequential(*sizes)]),
            "could not be loaded after training",
        ),
    ],
)
def test_a_model_that_would_go_wrong_is_refused_before_training(function, message):
    with pytest.raises(RecipeError, match=message):
        build(models.Custom(function), SHAPES[1])


def test_a_model_in_place_of_its_function_is_refused():
    with pytest.raises(RecipeError, match="Give a function"):
        Recipe(model=sequential(SHAPES[1], 3))


class OneBlock(models.Convolutional):
    filters: int = 4

    def extract(self, x, examples):
        return self.pool(self.activate(self.convolve(x, "conv", self.filters, 3), "act"), "pool", 2)

    def stages(self):
        def start_from_ones(model, dataset, seed):
            kernel = model.get_layer("conv").kernel
            kernel.assign(np.ones(kernel.shape))
            return {"samples": len(dataset.train)}

        return [start_from_ones]


def test_a_subclass_has_options_slots_and_stages():
    recipe = Recipe().override({"model": OneBlock, "model.filters": "5", "model.pooling": "mixed"})
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe
    assert recipe.flatten()["model"] == f"{__name__}:OneBlock"
    fit = fit_on(noise(SHAPES[1]), recipe.model, epochs=2, learning_rate=1e-6)
    np.testing.assert_allclose(fit.model.get_layer("conv").kernel, np.ones((3, 2, 5)), atol=1e-4)
    assert [logs.get("pretraining/samples") for logs in fit.history] == [8, None]
