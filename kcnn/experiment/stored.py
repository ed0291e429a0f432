"""The files that a training run holds, written and read back."""

import json
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import keras

from kcnn.config import explaining
from kcnn.data import Dataset, Files, Source
from kcnn.errors import DataError
from kcnn.experiment.recipe import Recipe
from kcnn.models.saved import ModelCard, list_packages, read_model, write_model
from kcnn.runs import ActiveRun, Run, Store
from kcnn.runs.registry import MODEL_FOLDER, log_model
from kcnn.training.metrics import Baselines

RECIPE_FILE = "recipe.json"
DATA_FILE = "data.json"
CHECKPOINT_FILE = "checkpoint.npz"
_LOADER = "kcnn.serving.pyfunc"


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
    """Stores it as an MLflow model, with what `save_inputs` has recorded of its data."""
    record = json.loads(Store.open().read_file(run.id, DATA_FILE) or "")
    card = ModelCard.of(model, run.id, record)
    with tempfile.TemporaryDirectory(prefix="kcnn-") as parent:
        folder = Path(parent, MODEL_FOLDER)
        write_model(model, card, folder)
        log_model(run, folder, _LOADER, card.signature, list_packages(model))


def find_run(reference: Any) -> Run:
    """`reference` is an id, its prefix, a name, a `Run`, or what `train` or `search` returned."""
    return Store.open().find_model(reference)


def read_recipe(run: Run) -> Recipe:
    with explaining():
        recipe = Recipe.model_validate(run.json(RECIPE_FILE))
    return recipe.model_copy(update={"data": _follow_move(recipe.data)})


def load_dataset(run: Run) -> Dataset:
    """The data that the run trained on, split as it was then."""
    try:
        dataset = read_recipe(run).data.load()
    except DataError as error:
        raise DataError(
            f"The data of run {run.name} cannot be read. {error}\nName the data with --data."
        ) from None
    if dataset.fingerprint != DataRecord.read(run).fingerprint:
        raise DataError(
            f"The data of run {run.name} has changed, so its held-out samples may now be ones "
            "that it trained on. Name the data to score with --data."
        )
    return dataset


def _follow_move(source: Source) -> Source:
    """Data inside a project's folder moves with it. The fingerprint tells if it is the same."""
    if not isinstance(source, Files) or source.path.exists():
        return source
    parts = source.path.parts
    tails = (Path(*parts[start:]) for start in range(1, len(parts)))
    return source.override({"path": next(filter(Path.exists, tails), source.path)})


def load_model(run: Any) -> keras.Model:
    """A run's Keras model: raw values in, and probabilities or values out."""
    return read_model(find_run(run))
