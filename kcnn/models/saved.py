"""A trained model as a folder that is complete without its run: the network, and a card."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import keras

from kcnn.config.code import import_path
from kcnn.data.reading import Reading
from kcnn.errors import StoreError
from kcnn.internals import list_layers
from kcnn.models.slots import user_layers
from kcnn.runs import Run
from kcnn.runs.registry import MODEL_FOLDER, Signature

VERSION = 1

_NETWORK_FILE = "model.keras"
_CARD_FILE = "model.json"
_FOUND_BY_KERAS = ("kcnn", "keras", "keras_hub")


@dataclass(frozen=True)
class ModelCard:
    """What goes in and what comes out. It travels with the model, and with each export."""

    version: int
    run_id: str
    task: str
    expects: str  # in words
    input_shape: list[int]  # of one sample: channels last, float32, in the data's raw units
    output_shape: list[int]
    class_names: list[str]
    target_names: list[str]
    reading: dict[str, Any]
    user_classes: list[str]  # import paths, which are looked up but never imported

    @classmethod
    def of(cls, model: keras.Model, run_id: str, data: Mapping[str, Any]) -> Self:
        own = {type(each) for each in list_layers(model) if _package(each) not in _FOUND_BY_KERAS}
        return cls(
            version=VERSION,
            run_id=run_id,
            expects=Reading.parse(data["reading"]).describe(),
            input_shape=list(model.input_shape[1:]),
            output_shape=list(model.output_shape[1:]),
            user_classes=sorted(map(import_path, own)),
            **{name: data[name] for name in ("task", "class_names", "target_names", "reading")},
        )

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            fields = json.loads((folder / _CARD_FILE).read_bytes())
            if fields["version"] != VERSION:
                raise StoreError(f"The model in {folder} needs the version of kcnn that saved it.")
            return cls(**fields)
        except (KeyError, OSError, TypeError, ValueError) as error:
            raise StoreError(f"{folder / _CARD_FILE} cannot be read: {error}") from None

    def find_classes(self) -> dict[str, type]:
        return {cls.__name__: cls for cls in user_layers(self.user_classes)}

    @property
    def signature(self) -> Signature:
        columns = (self.class_names or self.target_names) if len(self.output_shape) == 1 else []
        return Signature(self.input_shape, self.output_shape, columns)


def list_packages(model: keras.Model) -> set[str]:
    return set(map(_package, list_layers(model)))


def _package(layer: keras.Layer) -> str:
    return type(layer).__module__.partition(".")[0]


def write_model(model: keras.Model, card: ModelCard, folder: Path) -> None:
    folder.mkdir()
    model.save(folder / _NETWORK_FILE)
    (folder / _CARD_FILE).write_text(json.dumps(asdict(card), indent=2))


def read_model(run: Run) -> keras.Model:
    return open_model(run)[0]


def open_model(source: Run | Path) -> tuple[keras.Model, ModelCard]:
    """The model of a run, or the one in a folder."""
    folder = source.file(MODEL_FOLDER) if isinstance(source, Run) else source
    card = ModelCard.read(folder)
    classes = card.find_classes()
    try:
        # Safe mode refuses the pickled function of a Lambda layer.
        model = keras.saving.load_model(
            folder / _NETWORK_FILE, classes, compile=False, safe_mode=True
        )
    except (KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        cause = str(error).strip().rpartition("Exception encountered: ")[2]
        raise StoreError(
            f"The model of run {card.run_id[:8]} cannot be loaded: {cause:.600}"
        ) from error
    return model, card
