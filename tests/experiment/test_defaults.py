import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kcnn
from kcnn import data
from kcnn.errors import RecipeError
from kcnn.experiment import resolve, start_fit
from kcnn.models.slots import ACTIVATIONS, CONVOLUTIONS, POOLINGS
from kcnn.training.metrics import score

KINDS = {2: "series", 3: "image", 4: "volume"}


def arrays(shape, y, **options):
    x = np.random.default_rng(0).random((len(y), *shape), "float32")
    return data.Arrays(x, y, **{"modality": KINDS[len(shape)]} | options)


@pytest.mark.parametrize("y", [np.arange(20) % 2, np.arange(20) / 7], ids=["classes", "values"])
@pytest.mark.parametrize(
    "shape",
    [
        (2, 1),
        (24, 3),
        (48_000, 1),
        (2, 3, 1),
        (9, 200, 3),
        (224, 224, 3),
        (28, 28, 13),
        (3, 40, 40, 1),
    ],
    ids=str,
)
def test_any_shape_gets_a_network_that_can_take_a_custom_pooling(shape, y):
    described = kcnn.describe(arrays(shape, y), {"model.pooling": "mixed"})
    assert "MixedPooling" in [layer.type for layer in described.layers]
    assert described.as_dict()["parameters"] < 1_000_000
    augmentation = described.recipe.training.augmentation
    assert not (augmentation.flip or augmentation.rotation)
    assert y.dtype == int or augmentation == kcnn.Augmentation()


def test_the_default_search_covers_the_four_custom_layers():
    space = resolve("digits")[0].space
    assert {"mixed", "stochastic", "spectral"} <= set(space["model.pooling"].values)
    assert "tiled" in space["model.conv"].values


def test_rare_classes_are_weighted_up():
    weights = [
        resolve(arrays((16, 1), np.arange(100) < count))[0].training.class_weights
        for count in (10, 50)
    ]
    assert weights == ["balanced", None]


def test_fifty_digits_are_enough_to_learn_most(store):
    assert kcnn.train("digits", {"data.train_size": 50}).metrics["test_accuracy"] > 0.8


CHANGES = {
    "model.conv": sorted(CONVOLUTIONS),
    "model.pooling": sorted(POOLINGS),
    "model.activation": sorted(ACTIVATIONS),
    "model.padding": ["same", "valid", "causal"],
    "model.head": ["flatten", "average", "max", "last"],
    "model.strides": [1, 2],
    "model.dilation": [1, 2],
    "model.batchnorm": [True, False],
    "model.l1": [0, 1e-3],
    "model.block_dropout": [0, 0.2],
    "training.optimizer": ["muon", "adam", "sgd"],
    "training.precision": ["float32", "bfloat16"],
    "training.augmentation.elastic": [0, 0.1],
    "training.tangent_propagation": [0, 1],
}


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_a_random_recipe_is_refused_up_front_or_trains_and_reloads_alike(tmp_path_factory, seed):

    rng = np.random.default_rng(seed)
    changes = {path: values[rng.integers(len(values))] for path, values in CHANGES.items()}
    shape = [(30, 2), (12, 11, 3), (9, 8, 7, 1)][rng.integers(3)]
    y = [np.arange(24) % 3, np.arange(24) / 7][rng.integers(2)]
    try:
        small = {"model.filters": "4,6", "training.epochs": 1}
        recipe, dataset = resolve(arrays(shape, y), changes | small)
        fit = start_fit(recipe, dataset)
    except RecipeError as error:
        assert "shrinks its input" in str(error) or "causal" in str(error)
        return
    fit.run()
    fit.finish()
    file = tmp_path_factory.mktemp("model") / "model.keras"
    fit.model.save(file)
    outputs = keras.saving.load_model(file)(dataset.test.x).numpy()
    scores = score(outputs, dataset.test.y)
    name = "loss" if dataset.class_names else "mae"
    assert scores[name] == pytest.approx(fit.score(dataset.test)[name], rel=1e-3)
