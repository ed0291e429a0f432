"""The fast step against Keras's own layers, optimizers and `fit`."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from kcnn import Training, models
from kcnn.training import tangents
from kcnn.training.batches import Batches
from kcnn.training.kernels import forward
from tests.training.samples import blobs, fitted, flat_weights, start

STOCK = {
    "adam": keras.optimizers.Adam,
    "sgd": lambda rate, **clipping: keras.optimizers.SGD(rate, 0.9, **clipping),
    "rmsprop": keras.optimizers.RMSprop,
}


@pytest.mark.parametrize(
    ("shape", "optimizer", "clipping"),
    [
        ((8, 8, 2), "adam", {"clipnorm": 0.1}),
        ((12, 2), "sgd", {"global_clipnorm": 0.5}),
        ((4, 4, 4, 1), "rmsprop", {"clipvalue": 0.05}),
    ],
)
def test_reaches_the_weights_that_keras_fit_reaches(shape, optimizer, clipping):
    dataset = blobs(shape)
    network = models.ConvNet(filters=(4, 6), batchnorm=True, l1=1e-3, l2=1e-2)
    options = {"epochs": 3, "batch_size": 12, "optimizer": optimizer, "learning_rate": 0.01}
    options |= {"warmup": 0, "schedule": "cosine", "label_smoothing": 0.1, **clipping}
    fit = start(dataset, network, **options)
    peer, before = fit.model, flat_weights(fit)
    fit.run()

    batches = Batches(dataset, Training(**options), seed=0)
    order = [batch for epoch in range(3) for batch in batches.epoch(epoch)]
    rate = keras.optimizers.schedules.CosineDecay(0.01, len(order))
    peer.compile(STOCK[optimizer](rate, **clipping), "categorical_crossentropy")
    x, y = (np.concatenate([getattr(batch, name) for batch in order]) for name in "xy")
    peer.fit(x, y, batch_size=12, shuffle=False, verbose=0)

    expected = np.concatenate([weight.ravel() for weight in peer.get_weights()])
    assert np.abs(expected - before).max() > 0.03
    np.testing.assert_allclose(flat_weights(fit), expected, atol=2e-4)


def outputs_and_gradients(call, model, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.cast(call(x), "float32")
        loss = tf.reduce_sum(y * np.random.default_rng(1).standard_normal(y.shape))
    return [y, *tape.gradient(loss, [x, *(weight.value for weight in model.trainable_weights)])]


@pytest.mark.parametrize(
    ("make", "shape", "tolerance"),
    [
        (lambda: keras.layers.Activation("gelu"), (8, 32, 32, 32), 1e-5),
        (lambda: keras.layers.PReLU("ones", shared_axes=[1, 2]), (8, 32, 32, 32), 1e-4),
        (lambda: keras.layers.BatchNormalization(axis=1), (8, 3, 5, 4), 1e-4),
        (
            lambda: keras.layers.Conv2D(8, 3, padding="same", dtype="mixed_bfloat16"),
            (4, 7, 5, 32),
            2e-2,
        ),
        (
            lambda: keras.layers.Conv2D(8, (2, 4), padding="same", dtype="mixed_bfloat16"),
            (4, 7, 5, 32),
            2e-2,
        ),
    ],
)
def test_fast_operations_equal_the_layers_that_they_stand_for(make, shape, tolerance):
    inputs = keras.Input(shape[1:])
    model = keras.Model(inputs, make()(inputs))
    x = tf.constant(np.random.default_rng(0).standard_normal(shape, "float32"))
    fast = outputs_and_gradients(lambda x: forward(model, x, training=True), model, x)
    stock = outputs_and_gradients(lambda x: model(x, training=True), model, x)
    for ours, theirs in zip(fast, stock, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max())


@pytest.mark.parametrize("shape", [(4, 5000), (64, 5000)])
def test_dropout_drops_its_share_anew_each_step_and_its_gradient_follows(shape):
    inputs = keras.Input(shape[1:])
    model = keras.Model(inputs, keras.layers.Dropout(0.5, name="drop")(inputs))
    x, rates = tf.ones(shape), {"drop": tf.constant(0.2)}
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = forward(model, x, True, rates)
    assert set(np.unique(y)) == {0, 1.25}
    assert np.mean(y == 0) == pytest.approx(0.2, abs=0.01)
    np.testing.assert_array_equal(tape.gradient(y, x), y)
    assert np.mean(forward(model, x, True, rates) != y) > 0.25
    np.testing.assert_array_equal(forward(model, x, False, rates), x)


def test_bfloat16_training_gives_a_float32_model_close_to_the_exact_one():
    dataset = blobs()
    exact, quick = (fitted(dataset, precision=name) for name in ("float32", "bfloat16"))
    assert {layer.compute_dtype for layer in quick.model.layers} == {"float32"}
    assert 0 < np.abs(flat_weights(exact) - flat_weights(quick)).max() < 0.03


@pytest.mark.parametrize(("shape", "strides"), [((2, 2, 2, 16), 1), ((1, 1, 16), 2)])
def test_maps_smaller_than_the_kernel_get_right_gradients_in_bfloat16(shape, strides):
    dataset = blobs(shape, channels_first=False)
    network = models.ConvNet(filters=(24,), strides=strides, pooling=None)
    exact, quick = (
        flat_weights(fitted(dataset, network, optimizer="sgd", learning_rate=0.1, precision=name))
        for name in ("float32", "bfloat16")
    )
    np.testing.assert_allclose(quick, exact, atol=0.02)


def test_the_tangent_of_a_ramp_is_the_speed_along_it():
    rows, columns = np.indices((9, 9), "float32")
    x = tf.constant((2 * rows + 3 * columns)[None, ..., None])
    shift = [[[0, 0], [0, 0], [1, 0.5]]]
    turn = [[[0, 1], [-1, 0], [0, 0]]]
    inner = np.s_[0, 1:-1, 1:-1, 0]
    np.testing.assert_allclose(tangents.tangent(x, np.float32(shift))[inner], 3.5)
    expected = (3 * (rows - 4) - 2 * (columns - 4))[1:-1, 1:-1] / 4.5
    np.testing.assert_allclose(tangents.tangent(x, np.float32(turn))[inner], expected, atol=1e-5)


def test_tangent_propagation_steadies_the_output_and_ignores_the_noise_of_dropout():
    dataset, network = blobs((16, 1)), models.ConvNet(filters=(8,), dropout=0.3)
    x = tf.constant(dataset.train.x)
    moved = x + 0.5 * tangents.tangent(x, np.tile(np.float32([[0], [1]]), (len(x), 1, 1)))

    def sensitivity(strength):
        model = fitted(
            dataset, network, epochs=20, learning_rate=0.02, tangent_propagation=strength
        ).model
        return np.square(model(moved) - model(x)).mean()

    assert sensitivity(10) < sensitivity(0) / 2
    # Flat inputs have no tangent, so any penalty would come from the two passes' draws.
    dataset.train.samples[:] = dataset.train.samples[:, :1]
    losses = [
        fitted(dataset, network, epochs=1, tangent_propagation=strength).history[0]["loss"]
        for strength in (0, 10)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
