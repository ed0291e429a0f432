"""Lets the user's Keras callbacks see a fit as they would see `model.fit`."""

from collections.abc import Sequence

import keras
import numpy as np

from kcnn.training.options import Training

_OPTIMIZERS = {"muon": "adam"}  # only its rate is read


def attach_callbacks(
    model: keras.Model, training: Training, steps: int, metrics: Sequence[str]
) -> keras.callbacks.CallbackList:
    """The model is compiled for their sake. Its optimizer's rate is the peak of the schedule."""
    optimizer = keras.optimizers.get(_OPTIMIZERS.get(training.optimizer, training.optimizer))
    optimizer.learning_rate = training.learning_rate
    classifies = "accuracy" in metrics
    model.compile(
        optimizer,
        "sparse_categorical_crossentropy" if classifies else "mse",
        metrics=["accuracy"] if classifies else ["mae", keras.metrics.RootMeanSquaredError("rmse")],
        jit_compile=False,
    )
    # Callbacks learn whether a metric should rise or fall from the metric, once it is built.
    outputs = np.zeros((1, *model.output_shape[1:]), "float32")
    model.compute_metrics(None, np.zeros(1) if classifies else outputs, outputs)
    optimizer.build(model.trainable_variables)
    model.stop_training = False
    return keras.callbacks.CallbackList(
        list(training.callbacks), model=model, epochs=training.epochs, steps=steps, verbose=0
    )
