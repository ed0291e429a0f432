import keras
import numpy as np
import pytest

from kcnn import Augmentation, data, models
from kcnn.errors import DivergedError, RecipeError
from kcnn.training.gradients import diagnose_gradients
from tests.training.samples import blobs, fitted, flat_weights, start

NOISY = models.ConvNet(filters=(4,), pooling="stochastic", dropout=0.2)
EVERYTHING = {
    "optimizer": "muon",
    "weight_averaging": 0.5,
    "augmentation": Augmentation(translation=0.2, mixup=0.2),
}


@pytest.fixture(scope="module")
def dataset():
    return blobs()


def test_a_seed_reproduces_a_fit_and_another_does_not(dataset):
    first, other, again = (
        flat_weights(fitted(dataset, NOISY, seed, **EVERYTHING)) for seed in (0, 1, 0)
    )
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_a_restored_checkpoint_ends_where_an_unbroken_fit_does(dataset):
    whole = flat_weights(fitted(dataset, NOISY, **EVERYTHING))
    paused = start(dataset, NOISY, **EVERYTHING)
    paused.run(until_epoch=1)
    checkpoint = paused.checkpoint()
    del paused
    resumed = start(dataset, NOISY, **EVERYTHING)
    resumed.restore(checkpoint)
    resumed.run()
    resumed.finish()
    np.testing.assert_array_equal(flat_weights(resumed), whole)
    assert (len(resumed.history), resumed.samples) == (3, 3 * 36)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_penalties_shrink_the_kernels_under_muon(dataset, penalty):
    def size(strength):
        network = models.ConvNet(filters=(4,), **{penalty: strength})
        model = fitted(dataset, network, optimizer="muon", epochs=10).model
        return np.linalg.norm(model.get_layer("block1_conv1").kernel)

    assert size(0.3) < 0.7 * size(1e-9)


def test_early_stopping_keeps_the_best_epoch(dataset):
    fit = fitted(dataset, epochs=200, early_stopping=2, learning_rate=0.1, warmup=0)
    best = max(fit.history, key=lambda logs: (logs["val_accuracy"], -logs["val_loss"]))
    assert fit.history.index(best) == len(fit.history) - 3
    assert fit.score(dataset.validation)["loss"] == pytest.approx(best["val_loss"])


def test_a_time_limit_ends_the_schedule_early_and_at_a_low_rate(dataset):
    fit = fitted(dataset, epochs=1_000_000, time_limit=1e-3)
    assert "time limit" in fit.stopped
    assert len(fit.history) == 1


def test_keras_callbacks_see_the_fit_and_steer_it(dataset, tmp_path):
    def stop_after_two(epoch, logs):
        stopper.model.stop_training = epoch == 1

    stopper = keras.callbacks.LambdaCallback(on_epoch_end=stop_after_two)
    callbacks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.1 / 10**epoch),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.ModelCheckpoint(
            tmp_path / "best.keras", "val_accuracy", save_best_only=True
        ),
        stopper,
    ]
    fit = fitted(dataset, epochs=9, schedule="constant", warmup=0, callbacks=callbacks)
    assert [logs["learning_rate"] for logs in fit.history] == pytest.approx([0.1, 0.01])
    assert "val_accuracy" in (tmp_path / "log.csv").read_text()
    assert keras.saving.load_model(tmp_path / "best.keras").output_shape == (None, 3)


def test_scores_are_those_of_the_saved_model_with_its_views(dataset):
    augmentation = Augmentation(flip="horizontal", translation=0.1)
    fit = fitted(dataset, augmentation=augmentation, test_time_augmentation=("flip", "shift"))
    x, y = dataset.validation.x, dataset.validation.y
    predicted = fit.model(x).numpy()
    loss = -np.log(predicted[np.arange(len(y)), y]).mean()
    assert fit.score(dataset.validation)["loss"] == pytest.approx(loss, rel=1e-4)
    assert loss != pytest.approx(fit.history[-1]["val_loss"], rel=1e-4)


def test_regression_learns_values_far_from_zero_in_their_own_units():
    x = np.random.default_rng(0).standard_normal((200, 8), "float32")
    dataset = data.Arrays(x, 5000 + 100 * x[:, 2], test=0).load()
    network = models.ConvNet(filters=(8,), pooling=None)
    fit = fitted(dataset, network, epochs=15, learning_rate=0.02)
    assert fit.score(dataset.validation)["mae"] < 25


def test_divergence_is_an_error(dataset):
    network = models.ConvNet(filters=(4,), batchnorm=False)
    with pytest.raises(DivergedError, match="diverged in epoch 1"):
        fitted(dataset, network, optimizer="sgd", learning_rate=1e30)


def test_vanishing_gradients_are_named_and_healthy_ones_are_not(dataset):
    deep = models.ConvNet(filters=(4,), depth=10, activation="sigmoid", batchnorm=False)
    (finding,) = diagnose_gradients(fitted(dataset, deep, epochs=1).history)
    assert finding.startswith("Gradients vanish") and "block1_conv1" in finding
    assert diagnose_gradients(fitted(dataset).history) == []


def test_exploding_gradients_are_named():
    history = [{"gradient_norm/block1_conv1": norm} for norm in (0.5, 3.0, 900.0)]
    (finding,) = diagnose_gradients(history)
    assert finding.startswith("Gradients explode") and "epoch 3" in finding


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"clipnorm": 1, "clipvalue": 1}, "clip in one way"),
        ({"class_weights": (1, 2)}, "needs 3 weights"),
        ({"test_time_augmentation": ("flip",)}, "needs augmentation.flip"),
    ],
)
def test_options_that_could_not_take_effect_are_refused(dataset, options, reason):
    with pytest.raises(RecipeError, match=reason):
        start(dataset, **options)
