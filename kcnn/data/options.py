"""The options that sources share: how to split, what the labels mean, and how to read files."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from kcnn.config import Many, Options
from kcnn.data.dataset import Task
from kcnn.data.limits import MAX_SECONDS
from kcnn.data.reading import Resize
from kcnn.errors import RecipeError

Fraction = Annotated[float, Field(ge=0, lt=1)]


class SplitOptions(Options):
    validation: Fraction | None = None  # of what the test split leaves; None chooses by size
    test: Fraction | None = None  # None is 20%, unless the data comes with splits
    split_seed: int = Field(default=0, ge=0)
    train_size: PositiveInt | None = None
    folds: int | None = Field(default=None, ge=2)
    fold: int = Field(default=0, ge=0)  # which of the folds is the validation split
    nested: bool = False  # the fold is the test split instead, and the usual one goes unused

    @model_validator(mode="after")
    def _check_folds(self) -> Self:
        if self.fold >= (self.folds or 1):
            raise ValueError(f"fold counts from 0 and must be below folds; got {self.fold}.")
        if self.nested and not self.folds:
            raise ValueError("nested needs folds.")
        if self.folds and not self.nested and isinstance(self.validation, float):
            raise ValueError("one of the folds is the validation split; leave validation out.")
        return self


class LabelOptions(SplitOptions):
    task: Task | None = None
    class_names: Many[str] | None = None  # for labels 0, 1, 2...
    rare_classes: Literal["refuse", "keep", "skip"] = "refuse"
    skip_unreadable: bool = False


class ArrayOptions(LabelOptions):
    modality: Literal["image", "sound", "series", "volume"] | None = None
    channels_first: bool | None = None


class FileOptions(ArrayOptions):
    # Labels, and the other fields that a table's columns or a pattern give to each sample
    target: Many[str] | None = None
    labels: str | None = None  # a table or an array file, relative to the data's folder
    pattern: str | None = None
    group: str | None = None
    test_where: str | None = Field(default=None, pattern=r"^[^=]+=.+$")
    # Images
    size: Annotated[Many[Annotated[int, Field(ge=1, le=4096)]], Field(max_length=2)] | None = None
    channels: Annotated[int, Field(ge=1, le=64)] | None = None
    resize: Resize | None = None
    # Sound
    features: Literal["mel", "wave"] | None = None
    rate: int | None = Field(default=None, ge=1000, le=192_000)
    seconds: Annotated[PositiveFloat, Field(le=MAX_SECONDS)] | None = None
    frames: int | None = Field(default=None, ge=2, le=65_536)
    mels: int | None = Field(default=None, ge=2, le=512)
    # Series and tables
    length: int | None = Field(default=None, ge=2, le=10_000_000)
    ignore: Many[str] | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    # Windows of one long table
    time: str | None = None
    date_format: str | None = None
    window: PositiveInt | None = None
    horizon: PositiveInt | None = None
    stride: PositiveInt | None = None
    look_back: bool | None = None

    @property
    def field_names(self) -> list[str]:
        """The fields that splitting needs."""
        names = self.group, (self.test_where or "").partition("=")[0].strip()
        return [name for name in names if name]

    def allow_only(self, names: Collection[str], found: str) -> None:
        """Refuses the options that would have no effect on the data that was found."""
        allowed = {*names, *LabelOptions.model_fields, "group", "test_where"}
        idle = [
            f"data.{name}"
            for name in FileOptions.model_fields
            if name not in allowed and getattr(self, name) is not None
        ]
        if idle:
            verb = "does" if len(idle) == 1 else "do"
            raise RecipeError(f"{' and '.join(idle)} {verb} not apply to {found}.")
