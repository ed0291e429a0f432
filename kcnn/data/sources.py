"""Where data comes from: frozen options that know how to load it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from kcnn.data.arrays import pool_arrays
from kcnn.data.assembly import assemble
from kcnn.data.cache import save_file
from kcnn.data.catalogue import BUILTIN_NAMES, CLASS_NAMES, BuiltinName, pool_builtin
from kcnn.data.dataset import Dataset
from kcnn.data.discovery import is_instance, pool_path
from kcnn.data.options import ArrayOptions, FileOptions, Fraction, SplitOptions
from kcnn.data.pool import Part, Pool, digest
from kcnn.data.reading import Reading
from kcnn.errors import DataError, RecipeError, suggest

_FINGERPRINT = "array:"


@dataclass(frozen=True)
class HeldArray:
    """An array that compares, hashes and is stored as its fingerprint."""

    fingerprint: str
    values: np.ndarray | None = field(default=None, compare=False, repr=False)

    def get(self) -> np.ndarray:
        if self.values is None:
            raise DataError(
                "This recipe was given arrays in memory, and a run stores only their fingerprint. "
                "Pass the data again: data=(x, y) in Python, or --data FILE.npz."
            )
        return self.values


def _hold(value: Any) -> HeldArray:
    if isinstance(value, HeldArray):
        return value
    if isinstance(value, str) and value.startswith(_FINGERPRINT):
        return HeldArray(value)
    values = np.asarray(value)
    if not values.ndim:
        raise ValueError(f"expected an array; got {value!r:.80}.")
    return HeldArray(_FINGERPRINT + digest(values), values)


Held = Annotated[
    Any, PlainValidator(_hold), PlainSerializer(lambda held: held.fingerprint, when_used="json")
]


class Builtin(SplitOptions):
    kind: Literal["builtin"] = "builtin"
    name: BuiltinName = Field(default="digits", kw_only=False)

    def load(self) -> Dataset:
        return assemble(self.name, self.gather(), self.as_file_options())

    def gather(self, stored: Reading | None = None) -> Pool:
        pool = pool_builtin(self.name)
        found = pool.reading
        if stored is None or (stored.shape, stored.dtype) == (found.shape, found.dtype):
            return pool
        raise DataError(
            f"The model expects {stored.dtype} {stored.describe()}; {self.name} holds "
            f"{found.dtype} {found.describe()}."
        )

    def as_file_options(self) -> FileOptions:
        shared = {name: getattr(self, name) for name in SplitOptions.model_fields}
        return FileOptions(**shared).override({"class_names": CLASS_NAMES.get(self.name)})


class Arrays(ArrayOptions):
    """Arrays in memory. `validation` and `test` are each a fraction or an `(x, y)` pair."""

    kind: Literal["arrays"] = "arrays"
    x: Held = Field(kw_only=False)
    y: Held = Field(kw_only=False)
    validation: Fraction | tuple[Held, Held] | None = None  # type: ignore[assignment]
    test: Fraction | tuple[Held, Held] | None = None  # type: ignore[assignment]
    groups: Held | None = None  # one for each row of x; no group is divided between splits

    def load(self) -> Dataset:
        return assemble("arrays", self.gather(), self.as_file_options())

    def gather(self, stored: Reading | None = None) -> Pool:
        pairs = zip(Part, [(self.x, self.y), self.validation, self.test], strict=True)
        given = {
            part: (pair[0].get(), pair[1].get()) for part, pair in pairs if isinstance(pair, tuple)
        }
        pool = pool_arrays(given, self, stored)
        if self.groups is not None:
            groups, count = self.groups.get(), len(self.x.get())
            if groups.shape != (count,):
                raise DataError(f"groups needs {count:,} values, as x has; got {groups.shape}.")
            others = [f"all of {part.name}" for part, (x, _) in given.items() if part for _ in x]
            pool.fields["groups"] = np.concatenate(
                [groups.astype(object), np.array(others, object)]
            )
        return pool

    def as_file_options(self) -> FileOptions:
        shared = {name: getattr(self, name) for name in ArrayOptions.model_fields}
        for name in "validation", "test":
            if isinstance(shared[name], tuple):
                del shared[name]
        return FileOptions(**shared, group=None if self.groups is None else "groups")


class Files(FileOptions):
    """A folder or a file of images, sound, series or arrays."""

    kind: Literal["files"] = "files"
    path: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())] = Field(
        kw_only=False
    )

    def load(self) -> Dataset:
        name = self.path.name if self.path.is_dir() else self.path.stem
        return assemble(name, self.gather(), self)

    def gather(self, stored: Reading | None = None) -> Pool:
        return pool_path(self.path, self, stored)

    def as_file_options(self) -> FileOptions:
        return self


def as_source(value: Any) -> Builtin | Arrays | Files:
    """A source from a built-in's name, a path, a DataFrame, `(x, y)` or two such pairs."""
    if isinstance(value, Builtin | Arrays | Files):
        return value
    if isinstance(value, str) and value in BUILTIN_NAMES:
        return Builtin(value)  # type: ignore[arg-type]
    if isinstance(value, str | os.PathLike):
        if value and Path(value).expanduser().exists():
            return Files(Path(value))
        raise DataError(
            f"There is no file, folder or built-in data set {str(value)!r}. "
            + suggest(str(value), BUILTIN_NAMES)
        )
    if is_instance(value, "pandas", "DataFrame"):
        return Files(_save_frame(value))
    if isinstance(value, tuple | list) and len(value) == 2:
        if all(isinstance(pair, tuple) and len(pair) == 2 for pair in value):
            return Arrays(*value[0], test=value[1])
        return Arrays(*value)
    raise RecipeError(
        f"Expected a built-in's name, a path, a DataFrame or (x, y); got {type(value).__name__}."
    )


def _save_frame(frame: Any) -> Path:
    """As a file, it takes a table's options, and a run can read it again."""
    from pyarrow.parquet import write_table

    from kcnn.data.tables import FRAME_NAME, convert_frame

    write_table(convert_frame(frame), content := BytesIO())
    return save_file(f"{FRAME_NAME}.parquet", content.getvalue())


Source = Annotated[
    Builtin | Arrays | Files,
    Field(discriminator="kind"),
    BeforeValidator(lambda value: value if isinstance(value, Mapping) else as_source(value)),
]
