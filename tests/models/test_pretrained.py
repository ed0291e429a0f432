import sys

import keras
import numpy as np
import pytest

import kcnn
from kcnn import Recipe, Training, data, models
from kcnn.errors import RecipeError
from kcnn.experiment import start_fit
from kcnn.models import backbones, build_model
from kcnn.training.prediction import Predictor
from tests.models.samples import SHAPES, build, fit_on, up_to


@pytest.fixture(scope="module")
def vgg(tmp_path_factory):
    """VGG16 with random weights, and their file."""
    keras.utils.set_random_seed(0)
    model = keras.applications.VGG16(include_top=False, weights=None)
    file = tmp_path_factory.mktemp("weights") / "vgg16.weights.h5"
    model.save_weights(file)
    return model, file


def images(shape, dtype="uint8", top=255):
    x = np.random.default_rng(0).uniform(0, top, (12, *shape)).astype(dtype)
    return data.Arrays(x, np.arange(12) % 2, modality="image").load()


@pytest.mark.parametrize(
    ("shape", "dtype", "top"), [((32, 32, 3), "uint8", 255), ((16, 16, 1), "float32", 1)]
)
def test_the_backbones_own_preprocessing_is_inside(vgg, shape, dtype, top):
    dataset, (original, file) = images(shape, dtype, top), vgg
    model = build_model(models.Pretrained("vgg16", weights=file, size=32, levels=1), dataset)
    x = dataset.train.x[:2].astype("float32")
    colour = keras.ops.image.resize(np.broadcast_to(x, (*x.shape[:3], 3)) * 255 / top, (32, 32))
    expected = original(keras.applications.vgg16.preprocess_input(colour.numpy()))
    np.testing.assert_allclose(up_to(model, "head_level1")(x), expected[:, 0, 0], atol=1e-4)
    assert [weight.path for weight in model.trainable_weights] == ["output/kernel", "output/bias"]


def test_small_images_are_enlarged_and_three_levels_are_read(vgg):
    model = build_model(models.Pretrained("VGG16", weights=vgg[1]), images((8, 32, 1)))
    assert model.get_layer("resize").output.shape == (None, 64, 256, 3)
    assert model.get_layer("head").output.shape == (None, (1 + 4 + 4) * 512)


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """A run on the digits 0 to 4, in a store that the whole module shares."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("store"))
        digits = data.Builtin("digits").load().train
        low = digits.y < 5
        pixels = (digits.x[low] * 255 / 16).astype("uint8")
        network = models.ConvNet(filters=(16, 32), batchnorm_momentum=0.5, dropout=0.1)
        yield kcnn.train(
            Recipe(data=(pixels, digits.y[low]), model=network), {"training.epochs": 2}
        )


def test_a_run_is_a_backbone_and_the_saved_model_scores_alike(earlier, digits):
    recipe = Recipe(data=data.Builtin("digits", train_size=400), model=models.Pretrained(earlier))
    result = kcnn.train(recipe, {"training.learning_rate": 0.02})
    assert result.metrics["test_accuracy"] > 0.85
    model, x = kcnn.load_model(result), digits.test.x
    loss = -np.log(model(x).numpy()[np.arange(len(x)), digits.test.y]).mean()
    assert result.metrics["test_loss"] == pytest.approx(loss, rel=1e-3)
    features = up_to(kcnn.load_model(earlier), "head")(x * 255 / 16)  # each has its own white
    found = keras.Model(model.input, model.get_layer("feature_scale").input)(x)
    np.testing.assert_allclose(found, features, atol=1e-3)


def test_features_are_computed_once_for_all_epochs_and_seeds(earlier, monkeypatch):
    dataset, seen, predict = images((12, 12, 3)), [], Predictor.predict
    monkeypatch.setattr(
        Predictor, "predict", lambda *given: seen.append(given[1]) or predict(*given)
    )
    for seed in 0, 1:
        fit = start_fit(Recipe(model=models.Pretrained(earlier), seed=seed), dataset)
        fit.run()
        fit.score(dataset.validation)
    assert sum(map(len, seen)) == len(dataset.train) + len(dataset.validation)


def changed_weights(model, original):
    return {
        weight.path.split("/")[-2]
        for layer in original.layers
        if layer.name.startswith("block") and layer.weights
        for weight, before in zip(model.get_layer(layer.name).weights, layer.weights, strict=True)
        if not np.array_equal(weight, before)
    }


def test_fine_tuning_moves_the_top_alone_at_a_lower_rate_after_the_head(earlier, digits):
    tuned = models.Pretrained(earlier, unfreeze=0.5)
    fit = fit_on(digits, tuned, epochs=1, learning_rate=0.01, schedule="constant")
    assert changed_weights(fit.model, kcnn.load_model(earlier)) == {"block2_conv1"}
    (logs,) = fit.history
    assert logs["learning_rate"] == pytest.approx(0.01 * tuned.rate_factor)
    assert logs["accuracy"] > 0.7  # from its very first steps
    assert logs["loss"] == pytest.approx(logs["pretraining/output"], rel=0.3)


def test_augmentation_goes_through_a_backbone_that_stays_frozen(earlier, digits):
    noisy = kcnn.Augmentation(noise=30)
    fit = fit_on(digits, models.Pretrained(earlier), epochs=1, augmentation=noisy)
    assert fit.history[0]["accuracy"] < 0.3
    assert changed_weights(fit.model, kcnn.load_model(earlier)) == set()


def test_regression_and_resuming_work_on_features(earlier, digits):
    dataset = data.Arrays(digits.train.x, 100 + digits.train.x.mean(axis=(1, 2, 3))).load()
    recipe = Recipe(model=models.Pretrained(earlier), training=Training(learning_rate=0.01))
    first, second = start_fit(recipe, dataset), start_fit(recipe, dataset)
    first.run(5)
    second.restore(first.checkpoint())
    first.run()
    second.run()
    assert second.history == first.history
    error = np.abs(second.model(dataset.test.x) - dataset.test.y).mean()
    assert error == pytest.approx(second.score(dataset.test)["mae"], rel=1e-2)
    assert error < 0.6 * np.abs(dataset.test.y - dataset.test.y.mean()).mean()


def test_mistakes_are_named(earlier, vgg, tmp_path, monkeypatch):
    (tmp_path / "other.weights.h5").write_text("not weights")
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    for architecture, shape, message in [
        (models.Pretrained("xseption"), (8, 8, 1), "such as Xception"),
        (models.Pretrained("timm/unheard"), (8, 8, 1), r"kcnn\[pretrained\]"),
        (models.Pretrained("VGG16", weights=tmp_path / "gone.h5"), (8, 8, 1), "no file"),
        (models.Pretrained("VGG16", weights=tmp_path / "other.weights.h5"), (8, 8, 1), "must hold"),
        (models.Pretrained("VGG16", weights=vgg[1]), SHAPES[1], "grey or colour images"),
        (models.Pretrained("VGG16", weights=vgg[1]), (8, 8, 4), r"data\.channels=3"),
        (models.Pretrained("VGG16", weights=vgg[1], size=8), (8, 8, 1), "Cannot build VGG16"),
        (models.Pretrained(earlier, size=32), (8, 8, 1), "its own input size"),
        (models.Pretrained(earlier, levels=2), (8, 8, 1), "no effect"),
    ]:
        with pytest.raises(RecipeError, match=message):
            build(architecture, shape)


def test_a_download_that_fails_says_how_to_give_a_file(monkeypatch):
    def unreachable(*_, **__):
        raise Exception("URL fetch failure")

    monkeypatch.setattr(keras.src.utils.file_utils, "get_file", unreachable)
    with pytest.raises(RecipeError, match=r"Set model\.weights.*URL fetch failure"):
        backbones.load_backbone("VGG16", None)
