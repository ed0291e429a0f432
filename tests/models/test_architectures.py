import keras
import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from kcnn import data, layers, models
from kcnn.errors import RecipeError
from kcnn.models import build_model
from kcnn.models.anatomy import dissect
from kcnn.models.catalogue import ARCHITECTURES
from tests.models.samples import SHAPES, build, cells_seen, fit_on, noise, up_to, without_gradient

SMALL = [
    models.Linear(),
    models.MLP(units=6, depth=2, skip=True, batchnorm=True),
    models.DBN(units=6),
    models.LSTM(units=(3, 4)),
    models.GRU(units=3, bidirectional=True),
    models.LeNet(),
    models.AlexNet(width=0.05),
    models.ZFNet(width=0.05),
    models.VGG(layers=11, width=0.05),
    models.NetworkInNetwork(width=0.05),
    models.GoogLeNet(width=0.1),
    models.ResNet(layers=8, width=0.25),
    models.TCN(channels=4),
    models.FCN(width=0.05),
    models.InceptionTime(modules=3, branch_filters=3),
]
CONVOLUTIONAL = [each for each in SMALL if isinstance(each, models.Convolutional)]


def name_of(architecture):
    return architecture.word


def test_every_name_is_tested():
    assert {*map(name_of, SMALL), "convnet", "knn", "pretrained"} == set(ARCHITECTURES)


@pytest.mark.parametrize("architecture", SMALL, ids=name_of)
def test_every_weight_gets_a_gradient_in_every_rank(architecture):
    if hasattr(architecture, "activation") and architecture.activation == "relu":
        architecture = architecture.override({"activation": "elu"})  # so few units can all be off
    for rank in [3] if architecture.word == "googlenet" else SHAPES:  # it is slow to build
        assert without_gradient(build(architecture, SHAPES[rank])) == []


@pytest.mark.parametrize("architecture", CONVOLUTIONAL, ids=name_of)
def test_slots_and_penalties_plug_into_each(architecture):
    changes = {"conv": "tiled", "activation": "prelu", "batchnorm": False, "l2": 0.5}
    if architecture.word != "tcn":
        changes |= {"pooling": "mixed", "padding": "valid"}
    model = build(architecture.override(changes), (20, 1))
    kinds = {type(layer) for layer in model.layers}
    assert {layers.TiledConv, keras.layers.PReLU} <= kinds
    assert (layers.MixedPooling in kinds) == ("pooling" in changes)
    assert not kinds & {keras.layers.ReLU, keras.layers.BatchNormalization}
    squares = sum(np.square(it.numpy()).sum() for it in model.weights if "kernel" in it.name)
    assert float(sum(model.losses)) == pytest.approx(0.5 * squares, rel=1e-4)


@pytest.mark.parametrize("architecture", CONVOLUTIONAL, ids=name_of)
def test_causal_networks_see_the_last_step_at_the_last_position_only(architecture):
    model = build(architecture.override({"padding": "causal", "activation": "elu"}), (58, 1))
    maps = [layer for layer in model.layers if len(layer.output.shape) == 3]
    features = up_to(model, [layer for layer in maps if layer.name != "last_step"][-1].name)
    x = noise((58, 1)).train.x
    moved = x + 50 * (np.arange(58) == 57)[:, None] * np.resize([1, -1], (len(x), 1, 1))
    changed = np.abs(features(moved) - features(x)).max(axis=(0, 2)) > 0
    assert changed.tolist() == [False] * (len(changed) - 1) + [True]


@pytest.mark.parametrize("length", [2, 5, 6, 29, 30, 100])
def test_a_tcn_is_deep_enough_to_see_every_step(length):
    model = build(models.TCN(channels=2, activation="linear"), (length, 1))
    assert cells_seen(up_to(model, "head"), lambda y: y).all()


IMAGENET = (224, 224, 3), 1000


@pytest.mark.parametrize(
    ("architecture", "data", "expected"),
    [
        # The paper's 60,000 has a sparse second convolution, pooling with weights, and no output.
        (models.LeNet(), ((32, 32, 1), 10), 60_000 + 900 - 44 + 850),
        # With two towers, convolutions 2, 4 and 5 see half of the channels.
        (
            models.AlexNet(batchnorm=False),
            ((227, 227, 3), 1000),
            60_965_224 + (25 * 96 * 256 + 9 * 384 * 384 + 9 * 384 * 256) // 2,
        ),
        (models.ZFNet(batchnorm=False), IMAGENET, 62_378_344 - (11**2 - 7**2) * 3 * 96),
        (models.VGG(layers=11, batchnorm=False), IMAGENET, 132_863_336),
        (models.VGG(batchnorm=False), IMAGENET, 138_357_544),
        (models.VGG(layers=19, batchnorm=False), IMAGENET, 143_667_240),
        (models.NetworkInNetwork(batchnorm=False), ((32, 32, 3), 10), 966_986),
        (models.GoogLeNet(batchnorm=False), IMAGENET, 6_998_552),
        (models.ResNet(), IMAGENET, 11_689_512),
        (models.ResNet(layers=50), IMAGENET, 25_557_032),
        # The paper's shortcuts for CIFAR-10 pad with zeros where these project.
        (models.ResNet(layers=20), ((32, 32, 3), 10), 269_722 + 18 * 32 + 34 * 64),
        # These two papers give the layers, and no total: kernels, normalisation and output.
        (models.FCN(), ((150, 1), 2), (8 + 5 * 256 + 3 * 256) * 128 + 2 * 512 + 258),
        (
            models.InceptionTime(),
            ((150, 1), 2),
            71 * 32 + 5 * (2 * 128 + 70 * 32) * 32 + 129 * 128 + 8 * 256 + 258,
        ),
    ],
    ids=lambda value: str(value).replace(" ", ","),
)
def test_parameters_are_as_published(architecture, data, expected):
    with keras.StatelessScope(initialize_variables=False):  # the shapes, without the memory
        model = build_model(architecture, noise(*data, count=2))
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == expected
    if architecture == models.ResNet():  # He et al.: 1.8 billion multiply-adds
        assert sum(facts.flops for facts in dissect(model)) == pytest.approx(3.6e9, rel=0.02)


@pytest.fixture(autouse=True)
def _forget_weights_that_were_never_drawn():
    yield
    keras.src.backend.common.global_state.set_global_attribute("uninitialized_variables", [])


@pytest.mark.parametrize("name", ["lenet", "alexnet", "zfnet", "vgg", "nin", "resnet"])
def test_published_networks_adapt_to_the_input(name):
    with keras.StatelessScope(initialize_variables=False):
        for shape in (1, 1), (3, 2, 1), (28, 28, 1), (64, 32, 1), (500, 3):
            model = build_model(ARCHITECTURES[name](), noise(shape))
            assert model.count_params() < 3e6


def test_a_plain_network_has_no_shortcuts():
    model = build(models.ResNet(layers=8, skip=False), SHAPES[1])
    assert not [layer for layer in model.layers if "shortcut" in layer.name or "add" in layer.name]


@pytest.mark.parametrize("neighbours", [1, 5])
def test_nearest_neighbours_agree_with_scikit_learn(neighbours):
    rng = np.random.default_rng(0)
    x, values = rng.normal(size=(90, 12)).astype("float32"), rng.normal(50, 9, 90)
    for y, peer in (values, KNeighborsRegressor), (np.arange(90) % 3, KNeighborsClassifier):
        dataset = data.Arrays(x, y).load()
        fit = fit_on(dataset, models.NearestNeighbours(neighbours=neighbours))
        peer = peer(neighbours).fit(dataset.train.x[..., 0], dataset.train.y)
        expected = getattr(peer, "predict_proba", peer.predict)(dataset.test.x[..., 0])
        np.testing.assert_allclose(fit.model(dataset.test.x), expected, atol=1e-4)
        assert (len(fit.history), fit.samples, fit.done) == (1, 0, True)


@pytest.mark.parametrize(
    "architecture",
    [
        models.Linear(),
        models.GRU(units=32, bidirectional=True),
        models.ResNet(layers=8, batchnorm_momentum=0.5),
        models.InceptionTime(modules=3, branch_filters=8, batchnorm_momentum=0.5),
    ],
    ids=name_of,
)
def test_it_learns_and_scores_as_its_keras_model_does(digits, architecture):
    fit = fit_on(digits, architecture, epochs=5, batch_size=32, learning_rate=0.02)
    predicted = fit.model(digits.test.x).numpy()
    loss = -np.log(predicted[np.arange(len(predicted)), digits.test.y].clip(1e-7)).mean()
    scores = fit.score(digits.test)
    assert scores["accuracy"] > 0.8
    assert scores["loss"] == pytest.approx(loss, rel=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: models.ResNet(layers=19), r"6n \+ 2"),
        (lambda: models.VGG(layers=12), "11, 13, 16 or 19"),
        (lambda: models.TCN(pooling="max"), "pooling"),
        (lambda: models.InceptionTime(pooling="spectral"), "without shrinking"),
        (lambda: models.MLP(units=(8, 4), skip=True), "equally wide"),
        (lambda: models.MLP(pretraining="rbm"), "activation=sigmoid"),
        (lambda: models.ConvNet(pretraining="tica", conv="mlp"), "conv=standard"),
        (lambda: models.ConvNet(pooling="mixed", pool_size=1), "no block pools"),
        (lambda: models.ConvNet(pretraining_epochs=3), "no effect"),
        (lambda: models.NearestNeighbours(dropout=0.1), "unknown option"),
        (lambda: build(models.NearestNeighbours(neighbours=9), SHAPES[1]), "8 training samples"),
    ],
)
def test_an_option_without_its_effect_is_refused(make, message):
    with pytest.raises(RecipeError, match=message):
        make()
