"""Find the convolutional network that works best on your data, and know that you can trust it."""

from typing import TYPE_CHECKING, Any

from kcnn import runtime

if TYPE_CHECKING:
    from kcnn import data, inspection, layers, models, recipes, testing
    from kcnn.cli import main
    from kcnn.config import Choice, LogRange, Range
    from kcnn.errors import KcnnError
    from kcnn.experiment import Recipe, describe, evaluate, load_model, train
    from kcnn.inspection import report
    from kcnn.runs import compare, ui
    from kcnn.serving import export, predict, serve
    from kcnn.training import Augmentation, Training
    from kcnn.tuning import search, study, track

__all__ = [
    "Augmentation",
    "Choice",
    "KcnnError",
    "LogRange",
    "Range",
    "Recipe",
    "Training",
    "compare",
    "data",
    "describe",
    "evaluate",
    "export",
    "inspection",
    "layers",
    "load_model",
    "main",
    "models",
    "predict",
    "recipes",
    "report",
    "search",
    "serve",
    "study",
    "testing",
    "track",
    "train",
    "ui",
]

# Names load on first use, since TensorFlow takes seconds. The rest of `__all__` are modules.
_HOMES = {
    "cli": ("main",),
    "config": ("Choice", "LogRange", "Range"),
    "errors": ("KcnnError",),
    "experiment": ("Recipe", "describe", "evaluate", "load_model", "train"),
    "inspection": ("report",),
    "runs": ("compare", "ui"),
    "serving": ("export", "predict", "serve"),
    "training": ("Augmentation", "Training"),
    "tuning": ("search", "study", "track"),
}
_NEED_TENSORFLOW = ("experiment", "inspection", "models", "serving", "training")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'kcnn' has no attribute {name!r}")
    home = next((room for room, names in _HOMES.items() if name in names), name)
    if home in _NEED_TENSORFLOW:
        runtime.prepare()
    module = runtime.load(f"kcnn.{home}")
    return module if home == name else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
