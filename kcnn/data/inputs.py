"""New data for a trained model, read by the same code and settings as its training data."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from kcnn.data.array_files import find_samples, holds_only_labels, list_arrays
from kcnn.data.arrays import conform, iterate_batches
from kcnn.data.decoding import decode_files
from kcnn.data.discovery import find_form, is_instance
from kcnn.data.labels import natural_key
from kcnn.data.listing import MEDIA_SUFFIXES, get_suffix, list_folder
from kcnn.data.media import load_codec, select_files
from kcnn.data.options import FileOptions
from kcnn.data.pool import list_some
from kcnn.data.reading import Reading
from kcnn.data.series import fit_series
from kcnn.data.ts_files import read_ts
from kcnn.errors import DataError

Named = tuple[list[str], np.ndarray]


def read_inputs(inputs: Any, reading: Mapping[str, Any], batch_size: int = 256) -> Iterator[Named]:
    """Names and batches of at most `batch_size` samples, from paths or from values in memory.

    A forecast's table gives one sample, its last window. Unreadable image and sound files are
    all named in one error, which comes after the batches of the others.
    """
    stored = Reading.parse(reading)
    several = inputs if isinstance(inputs, list | tuple) else [inputs]
    if all(isinstance(each, str | os.PathLike) for each in several):
        pieces = _read_paths([Path(each).expanduser() for each in several], stored)
    elif stored.kind == "image" and all(is_instance(one, "PIL.Image", "Image") for one in several):
        pieces = _read_images(several, stored)
    elif stored.columns and _has_column_names(inputs):
        pieces = _read_table(inputs, stored)
    else:
        pieces = _read_array(_as_stack(inputs, stored), stored)
    return _rebatch(pieces, batch_size)


def _has_column_names(inputs: Any) -> bool:
    return is_instance(inputs, "pandas", "DataFrame") and inputs.columns.inferred_type != "integer"


def _read_images(images: Sequence[Any], stored: Reading) -> Iterator[Named]:
    from PIL.ImageOps import exif_transpose

    convert = load_codec("image").Decoder(stored).convert
    try:
        # An upright copy, since converting alters an image.
        yield from _name_rows((convert(exif_transpose(one))[None] for one in images), "{}", stored)
    except (OSError, ValueError) as error:
        raise DataError(f"An image cannot be read ({error}).") from None


def _as_stack(inputs: Any, stored: Reading) -> np.ndarray:
    try:
        x = np.asarray(inputs)
    except ValueError:
        raise DataError(f"The model expects {stored.describe()}, all of one shape.") from None
    return x[None] if not x.ndim or _is_one_sample(x.shape, stored) else x


def _is_one_sample(shape: tuple[int, ...], stored: Reading) -> bool:
    *spatial, channels = stored.shape
    first = stored.channels_first and shape == (channels, *spatial)
    return first or shape == stored.shape or (channels == 1 and shape == tuple(spatial))


def _read_array(x: np.ndarray, stored: Reading) -> Iterator[Named]:
    return _name_rows(iterate_batches(x), "{}", stored)


def _name_rows(batches: Iterable[np.ndarray], template: str, stored: Reading) -> Iterator[Named]:
    done = 0
    prefix, _, suffix = template.rpartition("{}")
    for batch in batches:
        samples = conform(batch, stored)
        names = [f"{prefix}{row}{suffix}" for row in range(done, done + len(samples))]
        if len(bad := np.flatnonzero(~np.isfinite(samples).reshape(len(samples), -1).all(axis=1))):
            raise DataError(f"NaN or infinite values in sample {list_some(names[i] for i in bad)}.")
        done += len(samples)
        yield names, samples


def _read_paths(paths: list[Path], stored: Reading) -> Iterator[Named]:
    files = [file for path in paths for file in _expand(path, stored)]
    problems: list[str] = []
    for form, group in groupby(files, find_form):
        if form is None:
            yield from _read_media(list(group), stored, problems)
            continue
        reader = {"array": _read_array_file, "ts": _read_ts_file, "table": _read_table}[form]
        for file in group:
            if form != "array" and len(stored.shape) != 2:
                raise DataError(f"The model expects {stored.describe()}; {file} holds series.")
            yield from reader(Path(file), stored)
    _refuse(problems)


def _expand(path: Path, stored: Reading) -> list[str]:
    if not path.exists():
        raise DataError(f"There is no file or folder {str(path)!r}.")
    if not path.is_dir():
        return [str(path)]
    listing = list_folder(path)
    names = select_files(listing, stored.kind)[0] if stored.kind in MEDIA_SUFFIXES else []
    names = names or [name for name in listing.names if _holds_samples(path / name, stored)]
    if not names:
        raise DataError(f"The model expects {stored.describe()}; {path} holds none.")
    return [str(path / name) for name in sorted(names, key=natural_key)]


def _holds_samples(file: Path, stored: Reading) -> bool:
    form = find_form(file.name)
    if not form or get_suffix(file.name) == "txt" or file.name == stored.options.get("labels"):
        return False
    return form != "array" or not holds_only_labels(file)


def _read_media(files: list[str], stored: Reading, problems: list[str]) -> Iterator[Named]:
    if stored.kind not in MEDIA_SUFFIXES:
        raise DataError(
            f"The model expects {stored.describe()}, in an array file or a table; got {files[0]}."
        )
    done = 0
    for samples, failures in decode_files(files, load_codec(stored.kind).Decoder(stored), stored):
        problems += [f"{files[row]} {reason}" for row, reason in failures.items()]
        good = [row for row in range(len(samples)) if done + row not in failures]
        yield [files[done + row] for row in good], samples[good]
        done += len(samples)


def _read_array_file(file: Path, stored: Reading) -> Iterator[Named]:
    arrays = list_arrays(file)
    if not (found := arrays if len(arrays) == 1 else find_samples(arrays)):
        raise DataError(f"The model expects {stored.describe()}; {file} holds none.")
    for array in found:
        name = f"{file}:{array.name}" if len(found) > 1 else str(file)
        if not array.shape or _is_one_sample(array.shape, stored):
            yield [name], next(_read_array(array.read()[None], stored))[1]
        else:
            yield from _name_rows(array.iterate(), f"{name}[{{}}]", stored)


def _read_ts_file(file: Path, stored: Reading) -> Iterator[Named]:
    cases = read_ts(file)[1]
    _refuse([f"{case.place} {case.fault}" for case in cases if case.fault])
    return _fit_all([case.place for case in cases], [case.values for case in cases], stored)


def _read_table(source: Any, stored: Reading) -> Iterator[Named]:
    """`source` is a path or a DataFrame."""
    from kcnn.data import rows, tables, windows

    if isinstance(source, Path):
        table = tables.read_table(source, options := stored_options(stored, source))
    else:
        table = tables.read_frame(source, options := stored_options(stored, Path()))
    if stored.horizon is None:
        values, faults = rows.read_series(table, rows.match_steps(table, stored, set()))
        _refuse(list(faults.values()))
        return _fit_all([table.locate(row) for row in range(len(table))], values, stored)
    return windows.read_new_windows(table, options, stored)


def stored_options(stored: Reading, path: Path) -> FileOptions:
    """Those of the training's options that say where labels are and how tables are spelt."""
    names = {"target", "pattern", "decimal", "time", "date_format", "skip_unreadable"}
    if stored.horizon is not None:
        names |= {"group", "stride", "ignore"}
    if path.suffix.lower() == ".xlsx":
        names.add("sheet")
    folder = path if path.is_dir() else path.parent
    if (labels := stored.options.get("labels")) and (folder / labels).is_file():
        names.add("labels")
    return FileOptions(**{name: stored.options[name] for name in names & stored.options.keys()})


def _fit_all(names: list[str], series: Sequence[np.ndarray], stored: Reading) -> Iterator[Named]:
    for name, values in zip(names, series, strict=True):
        yield [name], fit_series(values, stored).astype(np.float32)[None]


def _refuse(problems: list[str]) -> None:
    if problems:
        raise DataError("\n  ".join(["Some inputs cannot be read:", *problems]))


def _rebatch(pieces: Iterable[Named], size: int) -> Iterator[Named]:
    names: list[str] = []
    held: list[np.ndarray] = []
    failure = None
    try:
        for more, samples in pieces:
            names += more
            held.append(samples)
            if len(names) >= size:
                joined, whole = np.concatenate(held), len(names) // size * size
                for start in range(0, whole, size):
                    yield names[start : start + size], joined[start : start + size]
                names, held = names[whole:], [joined[whole:]]
    except DataError as error:
        failure = error
    if names:
        yield names, np.concatenate(held)
    if failure:
        raise failure
