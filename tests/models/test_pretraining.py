import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from kcnn import Recipe, Training, layers, models
from kcnn.experiment import start_fit
from kcnn.training import boltzmann, topographic
from tests.models.samples import build, fit_on


def log_likelihood(machine, visible):
    """Exact, by summing over every state of the visible units."""

    def harmony(v):
        drive = v @ machine.kernel + machine.hidden_bias
        return v @ machine.visible_bias + np.logaddexp(0, drive).sum(axis=1)

    states = np.array(list(itertools.product([0, 1], repeat=visible.shape[1])))
    return harmony(visible).mean() - logsumexp(harmony(states))


def test_a_boltzmann_machine_nears_the_likelihood_of_the_true_distribution():
    rng = np.random.default_rng(0)
    causes = rng.integers(2, size=(1024, 2)).repeat(4, axis=1)
    visible = (causes ^ (rng.random(causes.shape) < 0.05)).astype("float32")
    truth = 2 * np.log(0.5) + 8 * (0.95 * np.log(0.95) + 0.05 * np.log(0.05))
    machine = boltzmann.BoltzmannMachine.start(visible, 4, gaussian=False, rng=rng)
    assert log_likelihood(machine, visible) == pytest.approx(8 * np.log(0.5), abs=0.05)
    machine.learn(visible, 40, rng)
    assert log_likelihood(machine, visible) == pytest.approx(truth, abs=0.25)


def test_pretraining_lets_a_deep_sigmoid_network_learn(digits):
    deep = models.DBN(units=32, depth=8, pretraining_epochs=60)
    plain = deep.override({"pretraining": None, "pretraining_epochs": None})
    with_, without = (fit_on(digits, it, epochs=10, batch_size=32) for it in (deep, plain))
    assert with_.history[-1]["val_accuracy"] > without.history[-1]["val_accuracy"] + 0.25
    assert "pretraining/dense8" in with_.history[0]


def test_a_restored_fit_skips_its_stages_and_ends_alike(digits, monkeypatch):
    recipe = Recipe(model=models.DBN(units=8), training=Training(epochs=2))
    whole, first, second = (start_fit(recipe, digits) for _ in range(3))
    whole.run()
    first.run(1)
    second.restore(first.checkpoint())
    monkeypatch.setattr(boltzmann.BoltzmannMachine, "learn", None)
    second.run()
    assert second.history == whole.history


def test_topographic_ica_unmixes_sparse_sources():
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(512, 6, 4)) * (rng.random((512, 1, 4)) < 0.3)
    mixing = rng.normal(size=(4, 4)) + 2 * np.eye(4)
    model = build(models.ConvNet(filters=4, kernel_size=1), (6, 4))
    topographic.separate_components(model, (sources @ mixing).astype("float32"), 4, rng)
    through = np.abs(mixing @ model.get_layer("block1_conv1").kernel.numpy()[0])
    assert sorted(through.argmax(axis=0)) == [0, 1, 2, 3]
    assert (through.max(axis=0) / np.linalg.norm(through, axis=0)).min() > 0.98


@pytest.mark.parametrize("conv", ["tiled", "locally_connected"])
def test_each_tiles_filters_stay_uncorrelated(conv):
    rng = np.random.default_rng(0)
    x = rng.laplace(size=(256, 12, 2)).cumsum(axis=1).astype("float32")
    model = build(models.ConvNet(filters=3, conv=conv, padding="valid", dilation=2), (12, 2))
    topographic.separate_components(model, x, 1, rng)
    kernels = model.get_layer("block1_conv1").kernel.numpy()
    assert np.abs(kernels[0] - kernels[1]).max() > 1e-3
    for kernel in kernels[:2]:
        alone = layers.TiledConv(
            3, 3, 1, dilation_rate=2, kernel_initializer=layers.GivenKernel(kernel, flip=False)
        )
        responses = alone(x - x.mean(axis=(0, 1))).numpy().reshape(-1, 3)
        np.testing.assert_allclose(np.corrcoef(responses.T), np.eye(3), atol=0.05)


def test_every_convolution_is_pretrained_and_the_stem_is_not(digits):
    network = models.ConvNet(filters=(8, 8), conv="tiled", stem="edges", pretraining="tica")
    fit = fit_on(digits, network, epochs=4, batch_size=32, learning_rate=0.02)
    stages = [name for name in fit.history[0] if name.startswith("pretraining/")]
    assert stages == ["pretraining/block1_conv1", "pretraining/block2_conv1"]
    assert fit.history[-1]["val_accuracy"] > 0.7
