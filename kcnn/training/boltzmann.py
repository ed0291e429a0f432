"""Restricted Boltzmann machines, stacked to start a perceptron (Hinton, Osindero and Teh 2006)."""

from dataclasses import dataclass
from typing import Self

import keras
import numpy as np
from scipy.special import expit

from kcnn.errors import DivergedError

EPOCHS = 10
_BATCH_SIZE = 64
_MOMENTUM = 0.9
_DECAY = 2e-4
# Real-valued visible units have no bound on their reconstructions, and need the lower rate.
_RATES = {True: 2e-3, False: 5e-2}


@dataclass
class BoltzmannMachine:
    """Binary hidden units over binary visible ones, or Gaussian ones of unit variance."""

    kernel: np.ndarray
    visible_bias: np.ndarray
    hidden_bias: np.ndarray
    gaussian: bool

    @classmethod
    def start(
        cls, visible: np.ndarray, units: int, gaussian: bool, rng: np.random.Generator
    ) -> Self:
        """From a machine that knows each visible unit's mean, and nothing more."""
        mean = visible.mean(axis=0)
        bias = mean if gaussian else np.log((mean + 1e-3) / (1 - mean + 1e-3))
        kernel = 0.01 * rng.standard_normal((len(mean), units), "float32")
        return cls(kernel, bias, np.zeros(units, "float32"), gaussian)

    def infer(self, visible: np.ndarray) -> np.ndarray:
        return expit(visible @ self.kernel + self.hidden_bias)

    def reconstruct(self, hidden: np.ndarray) -> np.ndarray:
        drive = hidden @ self.kernel.T + self.visible_bias
        return drive if self.gaussian else expit(drive)

    def learn(self, samples: np.ndarray, epochs: int, rng: np.random.Generator) -> None:
        """Contrastive divergence with one Gibbs step."""
        weights = self.kernel, self.visible_bias, self.hidden_bias
        velocities = [np.zeros_like(weight) for weight in weights]
        size, rate = min(_BATCH_SIZE, len(samples)), _RATES[self.gaussian]
        for _ in range(epochs):
            for rows in np.resize(rng.permutation(len(samples)), (len(samples) // size, size)):
                seen = samples[rows]
                hidden = self.infer(seen)
                drawn = rng.random(hidden.shape, "float32") < hidden
                dreamt = self.reconstruct(drawn.astype("float32"))
                signed = np.vstack([hidden, -self.infer(dreamt)]) * (rate / size)
                steps = (
                    np.vstack([seen, dreamt]).T @ signed - rate * _DECAY * self.kernel,
                    rate * (seen - dreamt).mean(axis=0),
                    signed.sum(axis=0),
                )
                for weight, velocity, step in zip(weights, velocities, steps, strict=True):
                    velocity *= _MOMENTUM
                    velocity += step
                    weight += velocity


def stack_machines(
    model: keras.Model, samples: np.ndarray, epochs: int, rng: np.random.Generator
) -> dict[str, float]:
    """Gives each hidden layer the weights of a machine that models the layer below.

    Returns each machine's mean squared error of reconstruction.
    """
    *hidden, _ = (layer for layer in model.layers if isinstance(layer, keras.layers.Dense))
    visible, errors = samples.reshape(len(samples), -1), {}
    for layer in hidden:
        machine = BoltzmannMachine.start(visible, layer.units, layer is hidden[0], rng)
        with np.errstate(over="ignore", invalid="ignore"):
            machine.learn(visible, epochs, rng)
            inferred = machine.infer(visible)
            errors[layer.name] = float(np.mean(np.square(machine.reconstruct(inferred) - visible)))
        if not np.isfinite(errors[layer.name]):
            raise DivergedError(f"The Boltzmann machine of {layer.name} diverged. Try fewer units.")
        layer.set_weights([machine.kernel, machine.hidden_bias])
        visible = inferred
    return errors
