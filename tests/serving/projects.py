"""Runs to predict with, export and serve."""

import os
import subprocess
import sys
from contextlib import chdir
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from PIL import Image

import kcnn
from kcnn import cli
from kcnn.experiment import resolve, stored
from kcnn.models import ConvNet, build_model
from kcnn.runs import Store
from kcnn.training import Training

PETS = ["=cat()", "dög, [bold]🐕", "fish"]


def scramble(model, seed=0):
    """No weight keeps its neutral start, under which a wrong fold would go unseen."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        if "kernel" not in weight.name:
            signs = random.choice([-1, 1], weight.shape)
            positive = weight.name in ("moving_variance", "mix")
            weight.assign(random.uniform(0.2, 1, weight.shape) * (1 if positive else signs))
    return model


def save_untrained(data, changes=None, make=None):
    """A run as `train` leaves it, but in a tenth of the time. `make` builds from the data set."""
    keras.utils.set_random_seed(0)
    recipe, dataset = resolve(kcnn.Recipe(model=ConvNet(filters=(4,))), changes, data)
    model = make(dataset) if make else scramble(build_model(recipe.model, dataset))
    with Store.open().start("untrained", params=recipe.flatten()) as run:
        stored.save_inputs(run, recipe, dataset)
        stored.save_model(run, model)
    return SimpleNamespace(id=run.id, model=model, dataset=dataset)


def draw_pets(count, seed):
    """Noise with a bright band, whose height tells the class."""
    random = np.random.default_rng(seed)
    y = np.arange(count) % 3
    x = random.integers(0, 150, (count, 12, 10, 3), np.uint8)
    for image, label in zip(x, y, strict=True):
        image[4 * label : 4 * label + 4] += 100
    return x, y


def write_images(files, x):
    for file, image in zip(files, x, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A folder with images and one trained run, which has kcnn's layers and views inside."""
    if not (folder := tmp_path_factory.getbasetemp() / "pets-project").exists():
        x, y = draw_pets(150, 0)
        write_images([folder / "pets" / PETS[label] / f"{n}.png" for n, label in enumerate(y)], x)
        recipe = kcnn.Recipe(
            data=folder / "pets",
            model=ConvNet(filters=(8,), conv="tiled", pooling="mixed"),
            training=Training(
                epochs=4,
                batch_size=16,
                augmentation=kcnn.Augmentation(flip="horizontal"),
                test_time_augmentation=("flip",),
            ),
        )
        with chdir(folder):
            kcnn.train(recipe, name="pets")
    return folder


@pytest.fixture
def pets(project, monkeypatch):
    monkeypatch.chdir(project)
    return stored.find_run("pets")


@pytest.fixture
def command(capfd):
    """Runs a command line in this process, and gives its exit code and all that it printed."""

    def run(*arguments):
        capfd.readouterr()
        code = 0
        try:
            cli.run(list(map(str, arguments)))
        except SystemExit as stop:
            code = stop.code
        return SimpleNamespace(code=code, **capfd.readouterr()._asdict())

    return run


def run_python(script, *arguments):
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}
    line = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(line, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done
