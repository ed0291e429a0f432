"""What an array's axes mean, and how any array becomes channels-last samples."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Protocol

import numpy as np

from kcnn.data.dataset import Kind
from kcnn.data.options import ArrayOptions
from kcnn.data.pool import Part, Pool, digest_rows, list_some
from kcnn.data.reading import Reading
from kcnn.errors import DataError

_RANKS = {"series": (1,), "sound": (1, 2), "image": (2,), "volume": (3,)}
_MOST_COLOURS = 4
_BATCH_BYTES = 16 << 20


class Shaped(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...


def plan_reading(x: Shaped, options: ArrayOptions) -> tuple[Reading, list[str]]:
    """How to read a stack of samples, and what had to be guessed."""
    _check_numbers(x)
    shape = x.shape[1:]
    if not 1 <= len(shape) <= 4 or 0 in x.shape:
        raise DataError(
            f"Expected a stack of series, images or volumes, with 2 to 5 axes; got {x.shape}."
        )
    kind = options.modality or _guess_kind(x, options.channels_first)
    fitting = [rank for rank in _RANKS[kind] if len(shape) in (rank, rank + 1)]
    if not fitting:
        raise DataError(f"An array of shape {x.shape} cannot hold data.modality={kind}.")
    rank = fitting[-1] if shape[-1] > _MOST_COLOURS else fitting[0]
    first = options.channels_first
    if len(shape) == rank:
        if first:
            raise DataError(f"data.channels_first is set, but {x.shape} has no axis of channels.")
        shape = (*shape, 1)
    elif first or (first is None and shape[0] in (1, 3) and shape[-1] > _MOST_COLOURS):
        first, shape = True, (*shape[1:], shape[0])
    pixels = x.dtype == np.uint8 and kind in ("image", "volume")
    reading = Reading(
        kind=kind,
        shape=shape,
        dtype="uint8" if pixels else "float32",
        channels_first=bool(first),
        white=255 if pixels else None,
    )
    guessed = (first and not options.channels_first) or not (options.modality or kind == "image")
    note = (
        f"The array of shape {x.shape} was read as {reading.describe()} "
        "(data.modality, data.channels_first)."
    )
    return reading, [note] if guessed else []


def conform(x: np.ndarray, reading: Reading) -> np.ndarray:
    """A stack in the model's layout and type; a view wherever that is possible."""
    _check_numbers(x)
    *spatial, channels = reading.shape
    if reading.channels_first and x.shape[1:] == (channels, *spatial):
        x = np.moveaxis(x, 1, -1)
    elif channels == 1 and x.shape[1:] == tuple(spatial):
        x = x[..., None]
    if x.shape[1:] != reading.shape:
        raise DataError(
            f"The model expects {reading.describe()}, as an array of shape "
            f"(samples, {', '.join(map(str, reading.shape))}); got {x.shape}."
        )
    if reading.dtype == "float32" or x.dtype == np.uint8:
        with np.errstate(over="ignore"):  # infinities are reported later, by row
            return x.astype(reading.dtype, copy=False)
    with np.errstate(invalid="ignore"):
        pixels = x.astype(np.uint8)
    if (pixels != x).any():
        raise DataError(
            "The model expects whole pixel values from 0 to 255, not scaled ones; "
            f"got {x.dtype} values from {x.min():g} to {x.max():g}."
        )
    return pixels


def pool_arrays(
    given: Mapping[Part, tuple[np.ndarray, np.ndarray]],
    options: ArrayOptions,
    stored: Reading | None,
) -> Pool:
    reading, notes = (stored, []) if stored else plan_reading(given[Part.TRAIN][0], options)
    labels, parts = join_labels(given)
    stacks = [conform(x, reading) for x, _ in given.values()]
    samples = stacks[0] if len(stacks) == 1 else np.concatenate(stacks)
    pool = Pool(samples, digest_rows(samples), labels, reading, parts, notes=notes)
    inspect_values(pool, find_white=stored is None)
    return pool


def join_labels(given: Mapping[Part, tuple[Shaped, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The labels of all the given splits, and the split that each came from."""
    for part, (x, y) in given.items():
        if x.shape[:1] != y.shape[:1] or not y.size or y.dtype.kind not in "biufSUO":
            raise DataError(
                f"The {part.name.lower()} data needs a label for each sample; got samples of "
                f"shape {x.shape} and {y.dtype} labels of shape {y.shape}."
            )
    columns = [y.reshape(len(y), -1) for _, y in given.values()]
    if len({column.shape[1] for column in columns}) > 1:
        raise DataError("The splits differ in how many targets a sample has.")
    return np.concatenate(columns), np.repeat(list(given), [len(each) for each in columns])


def inspect_values(pool: Pool, find_white: bool) -> None:
    """Finds missing values, and the scale on which image files must later be read."""
    labels = pool.labels
    if labels.dtype.kind in "fO":
        missing = ~np.isfinite(labels) if labels.dtype.kind == "f" else _find_missing(labels)
        _report(pool, np.asarray(missing.any(axis=1)), "no label")
    if pool.samples.dtype == np.uint8:
        return
    flat = (batch.reshape(len(batch), -1) for batch in iterate_batches(pool.samples))
    low, high = np.concatenate([(each.min(axis=1), each.max(axis=1)) for each in flat], axis=1)
    _report(pool, ~(np.isfinite(low) & np.isfinite(high)), "NaN or infinite values")
    rows = pool.rows
    if find_white and pool.reading.kind == "image" and len(rows) and low[rows].min() >= 0:
        top = high[rows].max()
        white = 1 if 0.5 < top <= 1 else 255 if 127 < top <= 255 else None
        pool.reading = pool.reading.override({"white": white})


def count_batch_rows(x: Shaped) -> int:
    return max(1, _BATCH_BYTES // max(1, prod(x.shape[1:]) * x.dtype.itemsize))


def iterate_batches(x: np.ndarray, size: int | None = None) -> Iterator[np.ndarray]:
    size = size or count_batch_rows(x)
    return (x[start : start + size] for start in range(0, len(x), size))


def _find_missing(labels: np.ndarray) -> np.ndarray:
    import pandas as pd

    return np.asarray(pd.isna(labels))


def _report(pool: Pool, bad: np.ndarray, reason: str) -> None:
    if len(rows := np.flatnonzero(bad)):
        pool.exclude(rows)
        pool.problems.append(f"{reason} in sample{'s' * (len(rows) > 1)} {list_some(rows, 50)}")


def _check_numbers(x: Shaped) -> None:
    if x.dtype.kind not in "biuf":
        raise DataError(f"Samples must be real numbers, all of one shape; got {x.dtype} values.")


def _guess_kind(x: Shaped, channels_first: bool | None) -> Kind:
    shape = x.shape[1:]
    if len(shape) == 1 or (len(shape) == 2 and (1 in shape or channels_first)):
        return "series"
    if len(shape) == 2 and x.dtype != np.uint8:
        raise DataError(
            f"A {x.dtype} array of shape {x.shape} could hold grey images or series of "
            f"{shape[0]} steps with {shape[1]} channels. Set data.modality=image or "
            "data.modality=series (with data.channels_first=true if time is the last axis)."
        )
    coloured = channels_first or shape[-1] <= _MOST_COLOURS or shape[0] in (1, 3)
    return "image" if len(shape) == 2 or (len(shape) == 3 and coloured) else "volume"
