"""Searches over the reference network, as a careful user of each stock stack would write them.

python -m tests.benchmarks.search_peers grid|hyperband|optuna DATA.npz [SECONDS]

Each prints one JSON object. Nothing here imports kcnn.
"""

import json
import math
import os
import sys
import time

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import numpy as np
import psutil

from tests.benchmarks import peers

SPACE = {"pooling": ["max", "average"], "width": [32, 24, 16], "rate": [5e-3, 1e-3, 2e-3, 1e-2]}
HYPERBAND = {"max_epochs": 2, "factor": 2}
OPTUNA_EPOCHS = 3


def elapsed():
    return time.time() - psutil.Process().create_time()


def search_with_keras_tuner(kind, train, validation, test):
    import keras
    import keras_tuner
    import mlflow

    curve, scores = [], []

    class Log(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            mlflow.log_metrics(logs, step=epoch)
            curve.append((elapsed(), logs["val_accuracy"]))

    class Reference(keras_tuner.HyperModel):
        def build(self, hp):
            options = {name: hp.Choice(name, values) for name, values in SPACE.items()}
            rate = options.pop("rate")
            # Each stretch of training gets a whole schedule, since a promotion restarts it.
            epochs = hp.values.get("tuner/epochs", 2) - hp.values.get("tuner/initial_epoch", 0)
            steps = epochs * math.ceil(len(train[0]) / peers.BATCH)
            return peers.keras_compile(peers.keras_network(train[0], **options), steps, rate)

        def fit(self, hp, model, *arguments, callbacks, **options):
            with mlflow.start_run(nested=True):
                mlflow.log_params(hp.values)
                history = model.fit(*arguments, callbacks=[*callbacks, Log()], **options)
            scores.append(history.history["val_accuracy"][-1])
            return history

    if kind == "grid":
        tuner = keras_tuner.GridSearch(Reference(), "val_accuracy", seed=1)
    else:
        tuner = keras_tuner.Hyperband(Reference(), "val_accuracy", seed=1, **HYPERBAND)
    tuner._configure_tensorboard_dir = lambda *_: None  # spares it the import of TensorBoard
    keras.utils.set_random_seed(0)
    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    with mlflow.start_run():
        tuner.search(
            *train, validation_data=validation, batch_size=peers.BATCH, epochs=2, verbose=0
        )
    found = {"curve": curve, "scores": scores}
    if test:
        best = tuner.get_best_models()[0]
        found["test"] = best.evaluate(*test, batch_size=peers.BATCH, verbose=0)[1]
    return found


def search_with_optuna(seconds, train, validation, test):
    """TPE with Hyperband's pruning, from the reference values on. Ends with the epoch under way."""
    import optuna

    curve, models = [], []
    scored = list(validation)  # what each model's `accuracy` reads

    def objective(trial):
        options = {name: trial.suggest_categorical(name, each) for name, each in SPACE.items()}
        epochs = peers.torch_epochs(train, scored, OPTUNA_EPOCHS, **options)
        for epoch, accuracy in enumerate(epochs, 1):
            trial.report(score := accuracy(), epoch)
            curve.append((elapsed(), score))
            if stop := elapsed() > seconds or trial.should_prune():
                break
        models.append((score, accuracy))
        if stop:
            raise optuna.TrialPruned
        return score

    study = optuna.create_study(
        study_name="reference",
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=1),
        pruner=optuna.pruners.HyperbandPruner(1, OPTUNA_EPOCHS),
    )
    study.enqueue_trial({name: values[0] for name, values in SPACE.items()})
    study.optimize(objective, timeout=seconds - elapsed())
    scored[:] = test
    _, accuracy = max(models, key=lambda model: model[0])
    return {"curve": curve, "scores": [score for score, _ in models], "test": accuracy()}


if __name__ == "__main__":
    kind, path, *limit = sys.argv[1:]
    with np.load(path) as file:
        splits = [
            (file[f"x_{part}"], file[f"y_{part}"].astype("int64")) if f"x_{part}" in file else None
            for part in ("train", "val", "test")
        ]
    if kind == "optuna":
        print(json.dumps(search_with_optuna(float(limit[0]), *splits)))
    else:
        print(json.dumps(search_with_keras_tuner(kind, *splits)))
