"""Each of kcnn's commands, as a careful user of Keras, KerasTuner and MLflow would write it.

python -m tests.benchmarks.commands_peers JOB

It reads `../photos` and writes to the working folder. Nothing here imports kcnn.
"""

import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from time import perf_counter

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import numpy as np
from PIL import Image

from tests.benchmarks import peers

SIDE, WIDTH = 32, 16
POOLINGS, RATES, SEEDS = ["max", "average"], [2e-3, 5e-3], 2
PHOTOS = Path("../photos")


def read(part, **options):
    import keras

    options |= {"image_size": (SIDE, SIDE), "batch_size": peers.BATCH, "verbose": False}
    return keras.utils.image_dataset_from_directory(PHOTOS / part, **options)


def read_splits():
    train, validation = read("train", validation_split=0.1, subset="both", seed=0)
    return [split.cache().prefetch(2) for split in (train, validation, read("test", shuffle=False))]


@cache
def read_examples():
    """From files of their own: a pass that stops early would cut a data set's cache short."""
    files = sorted((PHOTOS / "train" / "0").iterdir())[: peers.BATCH]
    return np.stack([np.asarray(Image.open(file)) for file in files])


def build(train, pooling="max", rate=5e-3):
    network = peers.keras_network(read_examples(), width=WIDTH, pooling=pooling)
    return peers.keras_compile(network, len(train), rate)


def fit(splits, **options):
    import mlflow

    train, validation, test = splits
    model = build(train, **options)
    history = model.fit(train, validation_data=validation, verbose=0).history
    assert model.optimizer.iterations == len(train)
    mlflow.log_params(options)
    mlflow.log_metrics({name: values[-1] for name, values in history.items()})
    accuracy = model.evaluate(test, verbose=0)[1]
    mlflow.log_metric("test_accuracy", accuracy)
    return model, accuracy


def describe():
    build(read("train")).summary()


def train():
    import mlflow

    with mlflow.start_run():
        model, _ = fit(read_splits())
        model.save("model.keras")
        # Left to itself, MLflow spends ten seconds on finding the requirements.
        logged = mlflow.keras.log_model(model, name="model", pip_requirements=["keras"])
    Path("model.uri").write_text(logged.model_uri)


def make_tuner(train, name, **options):
    import keras_tuner

    def hypermodel(hp):
        return build(train, hp.Choice("pooling", POOLINGS), hp.Choice("rate", RATES))

    class Tuner(keras_tuner.GridSearch):
        def _configure_tensorboard_dir(self, *_):  # spares it the import of TensorBoard
            pass

    return Tuner(hypermodel, "val_accuracy", project_name=name, overwrite=True, **options)


def tune(splits, name, **options):
    import mlflow

    tuner = make_tuner(splits[0], name, **options)
    with mlflow.start_run():
        tuner.search(splits[0], validation_data=splits[1], verbose=0)
        for trial in tuner.oracle.trials.values():
            with mlflow.start_run(nested=True):
                mlflow.log_params(trial.hyperparameters.values)
                mlflow.log_metric("val_accuracy", trial.score)
    return tuner


def search():
    splits = read_splits()
    best = tune(splits, "search").get_best_models()[0]
    print(best.evaluate(splits[2], verbose=0))
    best.save("best.keras")


def track():
    tune(read_splits(), "track", max_trials=1)


def study():
    import keras
    import mlflow
    from scipy import stats

    splits, scores = read_splits(), {pooling: [] for pooling in POOLINGS}
    for pooling in POOLINGS:
        for seed in range(SEEDS):
            keras.utils.set_random_seed(seed)
            with mlflow.start_run():
                scores[pooling].append(fit(splits, pooling=pooling)[1])
    print(stats.ttest_rel(*scores.values()))


def compare():
    import mlflow

    print(mlflow.search_runs(search_all_experiments=True).to_string())


def load_model():
    import keras

    return keras.saving.load_model("model.keras")


def evaluate():
    print(load_model().evaluate(read("test", shuffle=False).prefetch(2), verbose=0))


def report():
    """Scores by class, a confusion matrix and the worst mistakes: two figures, to kcnn's twelve."""
    from matplotlib import pyplot
    from sklearn import metrics

    x, y = map(np.concatenate, zip(*read("test", shuffle=False), strict=True))
    logits = load_model().predict(x, peers.BATCH, verbose=0)
    print(metrics.classification_report(y, logits.argmax(1), zero_division=0))
    metrics.ConfusionMatrixDisplay.from_predictions(y, logits.argmax(1)).figure_.savefig("a.svg")
    figure, panels = pyplot.subplots(2, 6)
    worst = logits[np.arange(len(y)), y].argsort()
    for panel, row in zip(panels.flat, worst, strict=False):
        panel.imshow(x[row] / 255)
    figure.savefig("b.svg")


def predict():
    import keras

    files = read("train", shuffle=False)
    logits = load_model().predict(files.prefetch(2), verbose=0)
    probabilities = np.asarray(keras.ops.softmax(logits))
    for path, row in zip(files.file_paths, probabilities, strict=True):
        print(path, files.class_names[row.argmax()], row.max())


def predict_array():
    load_model().predict(np.load("../array.npy"), 256, verbose=0)


def export(format, path):
    model = load_model()
    model(np.zeros((1, SIDE, SIDE, 3), "float32"))
    model.save(path) if format == "keras" else model.export(path, format=format, verbose=False)


def time_job(modules, job):
    """Leaves the seconds of the job itself, after these imports, for the benchmark to read."""
    for module in modules:
        import_module(module)
    start = perf_counter()
    job()
    Path("seconds").write_text(str(perf_counter() - start))


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    time_job(["mlflow" if name == "compare" else "keras"], lambda: globals()[name](*arguments))
