"""Looks at a path and hands it to the reader for what it holds."""

import sys
from pathlib import Path
from typing import Any

from kcnn.data.array_files import is_array_file, pool_array_files
from kcnn.data.listing import MEDIA_SUFFIXES, TABLE_SUFFIXES, get_suffix, list_folder
from kcnn.data.media import pool_media
from kcnn.data.options import FileOptions
from kcnn.data.pool import Part, Pool, find_part, list_some
from kcnn.data.reading import Reading
from kcnn.data.ts_files import pool_ts_files
from kcnn.errors import DataError

FORMS = (
    "kcnn reads folders of images or sounds, tables (.csv, .tsv, .parquet, .xlsx), .ts files, "
    "and arrays (.npz, .npy, IDX)"
)


def find_form(name: str) -> str | None:
    suffix = get_suffix(name)
    if suffix == "ts":
        return "ts"
    if suffix in TABLE_SUFFIXES or suffix == "txt":
        return "table"
    return "array" if is_array_file(name) else None


def is_instance(value: Any, module: str, name: str) -> bool:
    """Without importing the module, which whoever made such a value has done."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def pool_path(path: Path, options: FileOptions, stored: Reading | None) -> Pool:
    if not path.exists():
        raise DataError(f"There is no file or folder {str(path)!r}.")
    if path.is_dir():
        return _pool_folder(path, options, stored)
    if form := find_form(path.name):
        return _pool_files([path], form, options, stored)
    raise DataError(f"Cannot train on {path.name}: {FORMS}. Unpack an archive first.")


def _pool_folder(root: Path, options: FileOptions, stored: Reading | None) -> Pool:
    listing = list_folder(root)
    counts = {kind: listing.count(suffixes) for kind, suffixes in MEDIA_SUFFIXES.items()}
    kind = max(counts, key=counts.__getitem__)
    wanted = stored.kind if stored else options.modality
    by_form: dict[str | None, list[str]] = {}
    if counts[kind] < 100:  # a plot beside the data does not make a folder of images
        for name in listing.names:
            if get_suffix(name) != "txt" or find_part(Path(name).name) is not None:
                by_form.setdefault(find_form(name), []).append(name)
    form = next((form for form in ("ts", "array", "table") if form in by_form), None)
    if form is None or counts[kind] > max(len(by_form[form]), 3):
        if wanted in MEDIA_SUFFIXES or (counts[kind] and not stored):
            return pool_media(listing, wanted if wanted in counts else kind, options, stored)
        expected = f"The model expects {stored.describe()}" if stored else FORMS
        raise DataError(f"Found no data to read in {root}. {expected}.")
    names = by_form[form]
    if form != "array":
        names = _choose_splits(root, names)
    pool = _pool_files([root / name for name in names], form, options, stored)
    if others := [name for name in by_form[form] if name not in names]:
        pool.notes.append(f"Passed over, as their names give no split: {list_some(others, 3)}.")
    return pool


def _choose_splits(root: Path, names: list[str]) -> list[str]:
    """One file, or one for each split."""
    named = [(part, name) for name in names if (part := find_part(Path(name).name)) is not None]
    parts = [part for part, _ in named]
    if len(names) == 1:
        return names
    if Part.TRAIN in parts and len(set(parts)) == len(parts):
        return [name for _, name in sorted(named)]
    raise DataError(
        f"{root} holds several data files: {list_some(names)}. Give one of them, or a folder with "
        "one TRAIN and one TEST file."
    )


def _pool_files(files: list[Path], form: str, options: FileOptions, stored: Reading | None) -> Pool:
    if form == "array":
        return pool_array_files(files, options, stored)
    if form == "ts":
        return pool_ts_files(files, options, stored)
    # Only tables need Arrow and pandas, which are slow to import.
    from kcnn.data import columns, rows, tables, windows

    table = tables.join_tables([tables.read_table(file, options) for file in files])
    windowed = stored.horizon is not None if stored else options.window or options.horizon
    if len(files) == 1 and not windowed and columns.may_name_files(table):
        listing = list_folder(files[0].parent)
        kind = max(MEDIA_SUFFIXES, key=lambda kind: listing.count(MEDIA_SUFFIXES[kind]))
        if not listing.count(MEDIA_SUFFIXES[kind]):
            raise DataError(
                f"{files[0].name} lists files, but {listing.root} holds no images or sounds. "
                "Give the folder that holds both the table and the files."
            )
        return pool_media(listing, kind, options.override({"labels": files[0].name}), stored)
    if windowed or (stored is None and windows.is_long(table, options)):
        return windows.pool_windows(table, options, stored)
    return rows.pool_rows(table, options, stored)
