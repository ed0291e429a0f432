import keras
import numpy as np
from keras import layers as stock

from kcnn import layers
from kcnn.internals import list_layers
from kcnn.serving import engine
from kcnn.serving.blocks import fuse_blocks
from kcnn.serving.folding import fold
from tests.serving.projects import scramble


def test_compiled_and_plain_batches_give_the_answers_of_keras(monkeypatch):
    inputs = keras.Input((15, 12, 1))
    x = stock.ReLU()(stock.BatchNormalization()(stock.Conv2D(64, 3, padding="same")(inputs)))
    x = stock.MaxPooling2D()(
        x
    )  # directly; then by Winograd, with a branch that needs the whole map
    whole = stock.Conv2D(5, 3, padding="same", use_bias=False)(x)
    others = [
        stock.MaxPooling2D()(whole),
        stock.MaxPooling2D(2, padding="same")(whole),
        stock.MaxPooling2D()(stock.Conv2D(5, 3)(x)),
        layers.MixedPooling()(whole),
    ]
    model = scramble(keras.Model(inputs, stock.Concatenate()([stock.Flatten()(y) for y in others])))
    names = [layer.name for layer in list_layers(fuse_blocks(fold(model)))]
    assert sum(name.endswith("_pooled") for name in names) == 2

    samples = np.random.default_rng(0).normal(size=(19, 15, 12, 1)).astype("float32")
    monkeypatch.setattr(engine, "_LARGEST_BATCH", 4)
    monkeypatch.setattr(engine, "_VALUES_WORTH_COMPILING", 2 * samples.size)
    running, wanted = engine.Engine(model), model(samples)
    for compiled in False, True:
        np.testing.assert_allclose(running.run(samples), wanted, atol=1e-5)
        assert ("_compiled" in vars(running)) == compiled
