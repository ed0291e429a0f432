"""Data sources, splits and readers. Nothing here needs TensorFlow."""

from kcnn.data.catalogue import BUILTIN_NAMES
from kcnn.data.dataset import Dataset, Split
from kcnn.data.inputs import read_inputs
from kcnn.data.labelled import read_labelled
from kcnn.data.sources import Arrays, Builtin, Files, Source, as_source
from kcnn.data.summary import summarize

__all__ = [
    "BUILTIN_NAMES",
    "Arrays",
    "Builtin",
    "Dataset",
    "Files",
    "Source",
    "Split",
    "as_source",
    "read_inputs",
    "read_labelled",
    "summarize",
]
