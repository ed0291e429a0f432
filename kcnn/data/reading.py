"""How a file becomes an array: decided once, on the training data, and stored with the run."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from kcnn.config import Options, explaining
from kcnn.data.dataset import Kind, Task
from kcnn.errors import DataError

VERSION = 1

Resize = Literal["stretch", "crop", "pad"]


class Reading(Options):
    version: int = VERSION
    kind: Kind
    shape: tuple[int, ...]  # (*spatial, channels)
    dtype: Literal["uint8", "float32"] = "float32"
    task: Task | None = None
    resize: Resize | None = None  # None: a series of another length is refused
    channels_first: bool = False  # of the arrays that were given, never of the samples
    white: float | None = None  # what a white pixel of an image file becomes
    rate: int | None = None
    clip_length: int | None = None  # in audio samples
    columns: tuple[str, ...] = ()  # the steps of a row, or the channels of a window
    targets: tuple[str, ...] = ()
    horizon: int | None = None  # None: not windows; 0: windows labelled by their last step
    numbered_classes: bool = False  # the data gave each class as its index
    options: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies a default)
    seen: str = ""  # marks of the samples that were not held out, which evaluation must not score

    @classmethod
    def parse(cls, stored: Mapping[str, Any]) -> Self:
        if stored.get("version") != VERSION:
            raise DataError(
                f"This run stores how it reads files in format {stored.get('version')}, and this "
                f"kcnn reads format {VERSION}. Use the version of kcnn that trained it."
            )
        with explaining("reading."):
            return cls.model_validate(stored)

    @property
    def takes_files(self) -> bool:
        """Whether an image or a sound file can be made to look like the training samples."""
        if self.kind == "image":
            return self.white is not None and self.shape[-1] in (1, 3, 4)
        return self.rate is not None and self.clip_length is not None

    def describe(self) -> str:
        """What the model expects, for messages."""
        *spatial, channels = self.shape
        plural = {"series": "series"}.get(self.kind, f"{self.kind}s")
        size = " × ".join(map(str, spatial)) + (" steps" if len(spatial) == 1 else "")
        return f"{plural} of {size} with {channels} channel{'s' * (channels != 1)}"
