"""Series of any lengths as one array."""

from collections.abc import Sequence

import numpy as np

from kcnn.data.limits import MAX_TABLE_BYTES
from kcnn.data.options import FileOptions
from kcnn.data.pool import Part, Pool, digest_rows
from kcnn.data.reading import Reading
from kcnn.errors import DataError, RecipeError

OPTIONS = {"length", "resize"}


def pool_series(
    series: Sequence[np.ndarray],
    labels: np.ndarray,
    parts: np.ndarray | None,
    faults: dict[int, str],
    options: FileOptions,
    stored: Reading | None,
) -> Pool:
    """Each series is (steps, channels); those with a fault are left empty."""
    good = [row for row in range(len(series)) if row not in faults]
    training = [series[row] for row in good if parts is None or parts[row] == Part.TRAIN]
    lengths = {len(series[row]) for row in good}
    reading, notes = stored, []
    if reading is None:
        if options.resize == "crop":
            raise RecipeError("Series take data.resize=stretch or pad; pad also cuts long ones.")
        longest = max(training or [series[row] for row in good] or [np.empty((1, 1))], key=len)
        length = options.length or len(longest)
        resize = options.resize or ("stretch" if lengths - {length} else None)
        reading = Reading(kind="series", shape=(length, longest.shape[1]), resize=resize)
        if len(lengths) > 1:
            notes.append(
                f"Series of {min(lengths)} to {max(lengths)} steps are brought to {length} by "
                f"data.resize={resize} (data.length)."
            )
    if len(series) * np.prod(reading.shape) * 4 > 4 * MAX_TABLE_BYTES:
        raise DataError(f"{len(series):,} {reading.describe()} are too many; lower data.length.")
    samples = np.zeros((len(series), *reading.shape), np.float32)
    for row in good:
        samples[row] = fit_series(series[row], reading)
    pool = Pool(samples, digest_rows(samples), labels, reading, parts, notes=notes)
    pool.exclude(list(faults))
    pool.problems += [faults[row] for row in sorted(faults)]
    return pool


def fit_series(values: np.ndarray, reading: Reading) -> np.ndarray:
    if values.shape == reading.shape:
        return values
    length, channels = reading.shape[0], reading.shape[1:]
    if reading.resize is None or values.shape[1:] != channels:
        raise DataError(
            f"The model expects {reading.describe()}; got a series of {len(values)} steps "
            f"with {values.shape[1]}."
        )
    return resize_series(values, length, reading.resize)


def resize_series(values: np.ndarray, length: int, resize: str) -> np.ndarray:
    """(steps, channels) to (length, channels): stretched, or padded with its last value."""
    steps = np.arange(len(values))
    places = np.arange(length) if resize == "pad" else np.linspace(0, steps[-1], length)
    return np.stack([np.interp(places, steps, channel) for channel in values.T], axis=1)


def is_finite(values: np.ndarray) -> np.ndarray:
    """Whether each value is still a number as float32."""
    return np.abs(values) <= np.finfo(np.float32).max
