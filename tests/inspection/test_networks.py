"""The figures that look inside a network, on plain Keras models."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers as stock
from scipy import ndimage, signal

from kcnn import KcnnError, inspection, layers
from kcnn.inspection.filters import read_kernel
from kcnn.inspection.invariance import apply_change
from tests.inspection.legibility import read_texts


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def make_layers(rank=2, head=None, outputs=3, activation="softmax"):
    convolution = getattr(stock, f"Conv{rank}D")
    return [
        convolution(4, 3, padding="same", activation="tanh", name="first"),
        convolution(5, 3, padding="same", name="second"),
        stock.Activation("tanh", name="features"),
        head or getattr(stock, f"GlobalAveragePooling{rank}D")(),
        stock.Dense(outputs, activation=activation, name="out"),
    ]


def make_model(shape=(9, 9, 1), **options):
    return keras.Sequential([keras.Input(shape), *make_layers(len(shape) - 1, **options)])


def read_features(model, x):
    return keras.Model(model.inputs[0], model.get_layer("features").output)(x).numpy()


def scale(maps):
    maps = np.maximum(maps, 0)
    return maps / maps.max(axis=tuple(range(1, maps.ndim)), keepdims=True)


@pytest.mark.parametrize("shape", [(12, 2), (9, 7, 3), (5, 5, 5, 1)])
def test_under_an_average_grad_cam_is_the_class_activation_map(shape):
    model, x = make_model(shape), noise(4, *shape)
    weights = model.get_layer("out").kernel.numpy().T[model(x).numpy().argmax(axis=1)]
    expected = scale(np.einsum("n...c,nc->n...", read_features(model, x), weights))
    for pooled in False, True:
        found = inspection.compute_grad_cam(model, x, pooled=pooled)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_grad_cam_under_a_dense_head_and_a_single_sigmoid():
    model, x = make_model(head=stock.Flatten(), outputs=1, activation="sigmoid"), noise(2, 9, 9, 1)
    signs = np.array([1, -1]).reshape(2, 1, 1)
    weights, features = (
        model.get_layer("out").kernel.numpy().reshape(9, 9, 5),
        read_features(model, x),
    )
    for pooled, used in (False, weights), (True, weights.mean(axis=(0, 1))):
        found = inspection.compute_grad_cam(model, x, [1, 0], pooled=pooled)
        np.testing.assert_allclose(found, scale(signs * (features * used).sum(-1)), atol=1e-4)


class Subclassed(keras.Model):
    def __init__(self, parts):
        super().__init__()
        self.parts = parts

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


@pytest.mark.parametrize("form", ["nested", "subclassed", "any size"])
def test_every_form_of_model_gives_the_same_findings(form):
    plain, x, y = make_model(), noise(4, 9, 9, 1), np.array([0, 1, 2, 0])
    if form == "subclassed":
        model = Subclassed(plain.layers)
    else:
        inputs = keras.Input((9, 9, 1) if form == "nested" else (None, None, 1))
        body, head = keras.Sequential(plain.layers[:3]), keras.Sequential(plain.layers[3:])
        model = keras.Model(inputs, head(body(inputs)))
    before = [dict(vars(layer)).keys() for layer in plain.layers]
    maps = inspection.compute_feature_maps(model, x)
    assert list(maps) == ["first", "second"]
    np.testing.assert_allclose(maps["second"], read_features(plain, x), atol=1e-6)
    np.testing.assert_allclose(
        *(inspection.compute_grad_cam(m, x) for m in (model, plain)), atol=1e-5
    )
    norms = [inspection.measure_gradient_norms(each, x, y) for each in (model, plain)]
    assert norms[0] == pytest.approx(norms[1])
    field = inspection.measure_receptive_fields(model, x)[-1]
    assert field.measured == (5, 5)
    assert field.theoretical == (None if form == "subclassed" else (5, 5))
    assert len(inspection.measure_invariance(model, x, y, changes={"shift": [1]})) == 2
    assert [vars(layer).keys() for layer in plain.layers] == before
    assert plain.get_layer("out").activation is keras.activations.softmax


def test_the_measured_field_is_what_the_weights_use():
    inputs = keras.Input((40, 1))
    wide = stock.Conv1D(2, 3, dilation_rate=4, padding="causal", name="wide")
    x = stock.Conv1D(2, 3, padding="causal", name="narrow")(inputs)
    model = keras.Model(inputs, x + wide(x))
    wide.kernel.assign(wide.kernel * np.array([0, 0, 1]).reshape(3, 1, 1))  # only the newest step
    _, field = inspection.measure_receptive_fields(model, noise(8, 40, 1))
    assert (field.theoretical, field.measured) == ((11,), (3,))
    assert np.flatnonzero(field.influence).tolist() == [37, 38, 39]


@pytest.mark.parametrize("activation", ["softmax", None])
def test_gradient_norms_are_those_of_keras_losses(activation):
    model, x = make_model(activation=activation), noise(6, 9, 9, 1)
    y = np.arange(6) % 3 if activation else noise(6, 3)
    measure = (
        keras.losses.SparseCategoricalCrossentropy if activation else keras.losses.MeanSquaredError
    )
    with tf.GradientTape() as tape:
        loss = measure()(y, model(x))
    weights = {name: model.get_layer(name).trainable_weights for name in ("first", "second", "out")}
    expected = {k: float(tf.linalg.global_norm(v)) for k, v in tape.gradient(loss, weights).items()}
    assert inspection.measure_gradient_norms(model, x, y) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("shape", [(400, 3), (9, 7, 3), (5, 5, 5, 1)])
def test_figures_of_each_rank_are_legible(shape):
    model, x, names = make_model(shape), noise(8, *shape), ["a wide class name " * 3] * 3
    assert sum("…" in text for text in read_texts(inspection.plot_grad_cam(model, x, names))) == 8
    sizes = "×".join(map(str, shape[:-1]))
    assert f"second, {sizes}×5" in read_texts(inspection.plot_feature_maps(model, x))
    assert "theoretical" in read_texts(inspection.plot_receptive_fields(model, x))
    assert "4 filters of first" in inspection.plot_filters(model, x).caption
    assert "4 filters of first" in inspection.plot_frequency_response(model.layers[0]).caption


def test_a_linear_model_shows_its_class_templates():
    model = keras.Sequential([keras.Input((4, 5, 1)), stock.Flatten(), stock.Dense(2)])
    chart = inspection.plot_filters(model, noise(1, 4, 5), ["cat", "dog"])
    assert (chart.heading, read_texts(chart)) == ("Class templates", ["cat", "dog"])
    template = model.layers[-1].kernel.numpy()[:, 1].reshape(4, 5)
    drawn = chart.axes[0].images[1].get_array()
    np.testing.assert_allclose(drawn, template / np.abs(template).max(), atol=1e-6)
    with pytest.raises(inspection.NotApplicableError):
        inspection.plot_feature_maps(model, noise(1, 4, 5))


CONVOLUTIONS = [stock.Conv2D, stock.SeparableConv2D, layers.TiledConv, layers.SpectralConv]


@settings(max_examples=12)
@given(
    st.sampled_from(CONVOLUTIONS),
    st.integers(1, 3),
    st.sampled_from([{}, {"strides": 2}, {"dilation_rate": 2}]),
    st.sampled_from(["valid", "same"]),
)
def test_the_matrix_does_what_the_layer_does(kind, size, options, padding):
    layer = kind(2, size, padding=padding, activation="tanh", bias_initializer="ones", **options)
    x = noise(1, 6, 7, 2) * np.array([0, 0.3], "float32")
    expected = layer(x).numpy()[..., 1].ravel()
    matrix = inspection.compute_matrix(layer, (6, 7), channel=1, output=1)
    np.testing.assert_allclose(np.tanh(matrix @ x[..., 1].ravel() + 1), expected, atol=1e-5)


def test_a_convolutions_matrix_is_sparse_and_tied():
    layer = stock.Conv2D(1, 2)
    layer.build((None, 3, 4, 1))
    matrix = inspection.compute_matrix(layer, (3, 4))
    assert (matrix.shape, matrix.nnz, len(set(matrix.data))) == ((6, 12), 24, 4)
    assert "24 are not zero" in inspection.plot_matrix(layer, (3, 4)).caption
    for sizes, options in ((100, 100), {}), ((5,), {}), ((3, 4), {"output": 1}), ((1, 1), {}):
        with pytest.raises(KcnnError):
            inspection.compute_matrix(layer, sizes, **options)


def test_frequency_response_is_scipys():
    layer = stock.Conv1D(3, 4, dilation_rate=2)
    layer.build((None, 20, 1))
    taps = np.kron(layer.kernel.numpy()[:, 0, 2], [1, 0])
    _, expected = signal.freqz(taps, worN=np.arange(-16, 16) / 32, fs=1)
    found = inspection.compute_frequency_response(layer, 32)
    np.testing.assert_allclose(found[2], np.abs(expected), atol=1e-5)


def test_a_separable_kernel_is_shown_as_the_one_that_it_amounts_to():
    layer, x = stock.SeparableConv2D(3, 2, depth_multiplier=2), noise(1, 2, 2, 2)
    expected = layer(x).numpy().ravel()
    np.testing.assert_allclose(np.tensordot(x[0], read_kernel(layer), 3), expected, atol=1e-5)


@pytest.mark.parametrize("change", ["shift", "rotation", "scale", "lighting"])
def test_each_change_has_exactly_its_strength(change):
    image = ndimage.gaussian_filter(noise(9, 9), 1)
    options = {"order": 1, "mode": "nearest"}
    strength, either = {
        "shift": (2, [ndimage.shift(image, (a, b), **options) for a in (-2, 2) for b in (-2, 2)]),
        "rotation": (20, [ndimage.rotate(image, a, reshape=False, **options) for a in (-20, 20)]),
        "scale": (
            0.25,
            [
                ndimage.affine_transform(image, np.eye(2) / z, 4 - 4 / z, **options)
                for z in (0.75, 1.25)
            ],
        ),
        "lighting": (
            0.5,
            [
                image.mean() + gain * (image - image.mean()) + offset * image.std()
                for gain in (0.75, 1.25)
                for offset in (-0.5, 0.5)
            ],
        ),
    }[change]
    changed = apply_change(np.tile(image[..., None], (24, 1, 1, 1)), change, strength)
    distances = np.abs(changed[:, None, ..., 0] - np.array(either)).max(axis=(2, 3))
    assert distances.min(axis=1).max() < 1e-4
    assert len(set(distances.argmin(axis=1))) == len(either)


def test_a_global_maximum_ignores_shifts_and_a_fixed_place_does_not():
    y = np.arange(24) % 2
    x = np.zeros((24, 9, 9, 2), "float32")
    x[np.arange(24), 4, 4, y] = 1
    heads = {
        "anywhere": [stock.GlobalMaxPooling2D()],
        "middle": [stock.Cropping2D(4), stock.Flatten()],
    }
    found = {
        name: inspection.measure_invariance(
            keras.Sequential([keras.Input((9, 9, 2)), *head]), x, y, changes={"shift": [2]}
        )
        for name, head in heads.items()
    }
    assert [(r.strength, r.accuracy, r.consistency) for r in found["anywhere"]] == [
        (0, 1, 1),
        (2, 1, 1),
    ]
    assert [(r.accuracy, r.consistency) for r in found["middle"]] == [(1, 1), (0.5, 0.5)]
    assert "middle consistency" in read_texts(inspection.plot_invariance(found))


def test_bad_input_is_refused_clearly():
    model, x = make_model(), noise(2, 9, 9, 1)
    first = keras.Sequential(
        [keras.Input((1, 9, 9)), stock.Conv2D(2, 3, data_format="channels_first")]
    )
    for message, call in {
        r"shape \(None, 9, 9, 1\)": lambda: inspection.plot_grad_cam(model, noise(2, 8, 8, 1)),
        "Did you mean 'second'": lambda: inspection.plot_grad_cam(model, x, layer="secnod"),
        "below 3": lambda: inspection.compute_grad_cam(model, x, 3),
        "channels-last": lambda: inspection.plot_filters(first, noise(1, 1, 9, 9)),
        "Did you mean 'shift'": lambda: inspection.measure_invariance(
            model, x, changes={"shfit": [1]}
        ),
        "whole number": lambda: inspection.measure_invariance(model, x, changes={"shift": [0.5]}),
    }.items():
        with pytest.raises(KcnnError, match=message):
            call()


class OwnConvolution(keras.Layer):
    kernel_size = 3

    def build(self, shape):
        self.kernel = self.add_weight((3, 3, shape[-1], 2), name="kernel")

    def call(self, x):
        return keras.ops.conv(x, self.kernel)


class WrappedConvolution(keras.Layer):
    def __init__(self, after=keras.activations.linear):
        super().__init__()
        self.kernel_size, self.after = 3, after
        self.inner = stock.Conv2D(2, 3, activation="tanh", bias_initializer="ones")

    def build(self, shape):
        self.inner.build(shape)

    def call(self, x):
        return self.after(self.inner(x))


@pytest.mark.parametrize("kind", [OwnConvolution, WrappedConvolution])
def test_a_users_own_convolution_shows_its_filters_and_its_matrix(kind):
    layer, x = kind(), noise(1, 5, 6, 1)
    model = keras.Sequential([keras.Input(x.shape[1:]), layer, stock.Flatten()])
    assert "2 filters" in inspection.plot_filters(model, x).caption
    expected = signal.correlate2d(x[0, ..., 0], layer.weights[0].numpy()[..., 0, 0], "valid")
    found = inspection.compute_matrix(layer, (5, 6)) @ x.ravel()
    np.testing.assert_allclose(found, expected.ravel(), atol=1e-5)


def test_a_layer_that_is_not_linear_has_no_matrix():
    layer = WrappedConvolution(after=keras.ops.abs)
    layer(noise(1, 5, 6, 1))
    with pytest.raises(inspection.NotApplicableError, match="not linear"):
        inspection.compute_matrix(layer, (5, 6))


@pytest.mark.parametrize("kind", ["sound", "image"])
def test_a_series_network_on_a_spectrogram_shows_its_bands_as_channels(kind):
    model = keras.Sequential([keras.Input((9, 4, 1)), stock.Reshape((9, 4)), *make_layers(1)])
    chart = inspection.plot_filters(model, noise(1, 9, 4, 1), kind=kind)
    assert "Each row is a channel" in chart.caption


def test_a_backbone_of_blocks_shows_its_own_filters_and_no_guessed_field():
    block = WrappedConvolution()
    del block.kernel_size
    parts = [stock.Conv2D(3, 1, trainable=False), stock.Conv2D(4, 3), block, stock.Conv2D(1, 3)]
    model, x = keras.Sequential([keras.Input((9, 9, 1)), *parts]), noise(2, 9, 9, 1)
    assert "The 4 filters" in inspection.plot_filters(model, x).caption
    fields = inspection.measure_receptive_fields(model, x)
    assert [field.theoretical for field in fields] == [(1, 1), (3, 3), None, None]
