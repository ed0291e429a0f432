"""The files that a training run holds, written and read back."""

import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import keras

from kcnn.config import explaining
from kcnn.data import Dataset
from kcnn.errors import StoreError
from kcnn.experiment.recipe import Recipe
from kcnn.models.slots import user_layers
from kcnn.runs import ActiveRun, Run, Store
from kcnn.training.metrics import Baselines

RECIPE_FILE = "recipe.json"
DATA_FILE = "data.json"
MODEL_FILE = "model.keras"
CHECKPOINT_FILE = "checkpoint.npz"


@dataclass(frozen=True)
class DataRecord:
    """What it takes to feed the model and to read its answers, without the data."""

    fingerprint: str
    task: str
    class_names: list[str]
    target_names: list[str]
    reading: dict[str, Any]
    baselines: Baselines

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        names = list(dataset.class_names), list(dataset.target_names)
        baselines = Baselines.of(dataset)
        return cls(dataset.fingerprint, dataset.task, *names, dataset.reading, baselines)

    @classmethod
    def read(cls, run: Run) -> Self:
        fields = run.json(DATA_FILE)
        return cls(**fields | {"baselines": Baselines(**fields["baselines"])})


def save_inputs(run: ActiveRun, recipe: Recipe, dataset: Dataset) -> None:
    run.log_json(RECIPE_FILE, recipe.model_dump(mode="json"))
    run.log_json(DATA_FILE, asdict(DataRecord.of(dataset)))


def save_model(run: ActiveRun, model: keras.Model) -> None:
    with tempfile.TemporaryDirectory(prefix="kcnn-") as folder:
        model.save(Path(folder, MODEL_FILE))
        run.log_file(Path(folder, MODEL_FILE))


def find_run(reference: Any) -> Run:
    """`reference` is an id, its prefix, a name, a `Run`, or what `train` or `search` returned."""
    named = getattr(reference, "run_id", None) or getattr(reference, "id", reference)
    return Store.open().find_model(str(named))


def read_recipe(run: Run) -> Recipe:
    with explaining():
        return Recipe.model_validate(run.json(RECIPE_FILE))


def load_model(run: Any) -> keras.Model:
    """A run's Keras model: raw values in, and probabilities or values out."""
    run = find_run(run)
    file = run.file(MODEL_FILE)
    classes = user_layers(value for path, value in run.params.items() if path.startswith("model."))
    try:
        return keras.saving.load_model(file, {cls.__name__: cls for cls in classes}, compile=False)
    except (OSError, TypeError, ValueError) as error:
        raise StoreError(f"The model of run {run.name} cannot be loaded: {error}"[:1000]) from error
