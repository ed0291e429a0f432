"""Writes `tests/stored/VERSION.zip`: a project as this version of kcnn leaves it.

    python -m tests.stored.make

Beside the data and the store, `expected.json` holds the answers that this version gives, and what
the interrupted work comes to once it is finished.
"""

import json
import platform
import re
import shutil
import sqlite3
import tempfile
import zipfile
from contextlib import chdir, closing, suppress
from importlib import metadata
from pathlib import Path
from unittest.mock import patch

import keras
import numpy as np
from PIL import Image

import kcnn
from kcnn import layers
from kcnn.runs import ActiveRun
from kcnn.tuning.journal import REVISION
from tests.stored.project import RATE, SEARCH, SMALL_SEARCH, STUDY, finish_work, working_inline

RECIPE = """from kcnn import LogRange, Recipe, Training, data, models

recipe = Recipe(
    data=data.Files("bars", validation=0.25),
    model=models.ConvNet(filters=(4,), pooling="mixed"),
    training=Training(epochs=3, batch_size=12, learning_rate=0.01, precision="float32"),
    space={"training.learning_rate": LogRange(1e-3, 1e-1)},
)
"""
_ELSEWHERE = "/nowhere/project"


def write_images():
    """Three classes of noise, each with a bright bar in its own place."""
    chance = np.random.default_rng(0)
    for number in range(60):
        pixels = chance.integers(0, 150, (8, 8), dtype="uint8")
        pixels[1 + 2 * (number % 3)] += 60
        folder = Path("bars", ["top", "middle", "bottom"][number % 3])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")


def every_layer(shape, outputs):
    examples = np.random.default_rng(0).normal(size=(16, *shape))
    priors = [layers.Edges(), layers.Gabor(), layers.Identity(), layers.Shifts()]
    priors += [layers.GivenKernel(np.eye(3)), layers.Whitening(examples)]
    convolutions = [
        *(keras.layers.Conv2D(2, 3, padding="same", kernel_initializer=each) for each in priors),
        layers.LocallyConnected(2, 3, padding="same"),
        layers.MLPConv(2, 3, padding="same"),
        layers.SeparableConv(2, 3, padding="same"),
        layers.SpectralConv(2, 3, padding="same"),
        layers.TiledConv(2, 3, padding="same"),
    ]
    poolings = [
        *(layers.MixedPooling(mode=mode) for mode in ("learned", "fixed", "gated", "random")),
        layers.AveragePooling(),
        layers.BlurPooling(3, strides=2, padding="same"),
        layers.MaxPooling(),
        layers.SpectralPooling(),
        layers.StochasticPooling(),
        layers.Subsampling(),
        layers.SumPooling(),
    ]
    inputs = keras.Input(shape)
    x = keras.layers.Average()([each(inputs) for each in convolutions])
    x = layers.RandomizedReLU()(x)
    x = keras.layers.Average()([each(x) for each in poolings])
    used = {type(each) for each in (*priors, *convolutions, *poolings)} | {layers.RandomizedReLU}
    missing = set(layers.__all__) - {each.__name__ for each in used} - {"plain_ops"}
    assert not missing, f"Add {missing} to the stored model."
    return keras.Model(inputs, keras.layers.Dense(outputs)(keras.layers.Flatten()(x)))


def interrupt_after_checkpoints(count):
    """As Ctrl-C would, just after that many have been stored."""
    log_file, stored = ActiveRun.log_file, []

    def log_and_count(run, path):
        log_file(run, path)
        if path.name == "checkpoint.npz":
            stored.append(path)
            if len(stored) == count:
                raise KeyboardInterrupt

    return patch.object(ActiveRun, "log_file", log_and_count)


def fill_project():
    write_images()
    Path("recipe.py").write_text(RECIPE)
    kcnn.train("recipe.py", {"model": every_layer}, name="finished")
    with (
        suppress(KeyboardInterrupt),
        patch("kcnn.experiment.training._SECONDS_BETWEEN_SAVES", -1),
        interrupt_after_checkpoints(2),
    ):
        kcnn.train("recipe.py", name="interrupted")
    found = kcnn.search("recipe.py", **SMALL_SEARCH, name="search")
    with suppress(KeyboardInterrupt), interrupt_after_checkpoints(4):
        kcnn.search("recipe.py", **SEARCH, name="interrupted-search")
    study = kcnn.study("recipe.py", **STUDY, name="study")
    return {
        "revision": REVISION,
        "comparison": kcnn.compare().as_dict()["rows"],
        "predictions": kcnn.predict("finished", "bars/top").as_dict()["predictions"],
        "search": {"best": found.best.id, RATE: found.best.params[RATE]},
        "study": study.as_dict(),
    }


def disguise(text, project):
    """Without this machine's paths, or the hash of its account and name."""
    text = text.replace(str(project), _ELSEWHERE)
    text = re.sub(r"kcnn @ [^\s\"]+", f"kcnn=={metadata.version('kcnn')}", text)
    return re.sub(r"('kcnn\.owner','\w+) \w+", r"\1 0", text)


def read_disguised(file, project):
    if file.suffix == ".db":
        with closing(sqlite3.connect(file)) as old, closing(sqlite3.connect(":memory:")) as new:
            new.executescript(disguise("\n".join(old.iterdump()), project))
            return new.serialize()
    if file.suffix in (".keras", ".npz", ".png"):
        return file.read_bytes()
    return disguise(file.read_text(), project).encode()


def main():
    archive = Path(__file__).with_name(f"{metadata.version('kcnn')}.zip")
    with tempfile.TemporaryDirectory() as folder, working_inline():
        project = Path(folder).resolve() / "project"
        project.mkdir()
        with chdir(project):
            expected = fill_project()
        with chdir(shutil.copytree(project, project.with_name("copy"))):
            expected["finished"] = finish_work()
        (project / "expected.json").write_text(json.dumps(expected, indent=1))
        files = {
            file.relative_to(project).as_posix(): read_disguised(file, project)
            for file in sorted(project.rglob("*"))
            if file.is_file() and not {"locks", "__pycache__"} & set(file.parts)
        }
    for private in folder, str(Path.home()) + "/", str(archive.parents[2]), platform.node():
        leaks = [name for name, content in files.items() if private.encode() in content]
        assert not leaks, f"{private} is in {leaks}"
    with zipfile.ZipFile(archive, "w") as packed:
        for name, content in files.items():
            packed.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)
    print(f"{archive}: {archive.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
