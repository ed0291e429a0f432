"""A folder of image or sound files: which are samples, their labels, and their decoded values."""

import re
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

import numpy as np

from kcnn.console import open_progress
from kcnn.data import cache
from kcnn.data.decoding import RicherFile, decode_files
from kcnn.data.layouts import Folders, Layout, apply_pattern, compile_pattern, guess_pattern
from kcnn.data.listing import MEDIA_SUFFIXES, TABLE_SUFFIXES, Listing, get_suffix
from kcnn.data.options import FileOptions
from kcnn.data.pool import Part, Pool, list_some
from kcnn.data.reading import Reading
from kcnn.errors import DataError, RecipeError

_PROBED = 512
_DOCUMENTS = re.compile(
    r"\.(txt|md|rst|json|jsonl|xml|ya?ml|html?|pdf|py|ipynb|log|zip|gz|xz|tar|np[yz]|mat|csv|tsv"
    r"|parquet|xlsx)$|(^|/)(readme|licen[cs]e|copying)[^/]*$",
    re.IGNORECASE,
)


def load_codec(kind: str) -> ModuleType:
    """`images` or `sounds`: each has OPTIONS, plan and Decoder, and libraries of its own."""
    return import_module(f"kcnn.data.{kind}s")


def select_files(listing: Listing, kind: str) -> tuple[list[str], list[str]]:
    """The samples, and the files passed over. A strange extension among samples is tried too."""
    suffixes = MEDIA_SUFFIXES[kind]
    if listing.count(suffixes) == len(listing.names):
        return listing.names, []
    names = listing.having(suffixes)
    folders = {name.rpartition("/")[0] for name in names}
    foreign = set().union(*MEDIA_SUFFIXES.values())
    passed: list[str] = []
    for name in listing.names:
        if (suffix := get_suffix(name)) not in suffixes:
            among = not folders or name.rpartition("/")[0] in folders
            tried = among and suffix not in foreign and not _DOCUMENTS.search(name)
            (names if tried else passed).append(name)
    return sorted(names), passed


def pool_media(listing: Listing, kind: str, options: FileOptions, stored: Reading | None) -> Pool:
    names, passed = select_files(listing, kind)
    if not names:
        raise DataError(f"{listing.root} holds no {kind} files.")
    layout, label_options = _find_layout(listing, names, options, stored)
    if stored is None:
        allowed = {*load_codec(kind).OPTIONS, *label_options, "pattern", "modality"}
        options.allow_only(allowed, f"this folder of {kind}s")
    elif layout.parts is not None and (layout.parts == Part.TEST).any():
        layout = layout.select(np.flatnonzero(layout.parts == Part.TEST))  # all that is evaluated
    decoded = _decode(listing, layout, kind, options, stored)
    faults = layout.faults | decoded.failures
    if passed := [name for name in passed if get_suffix(name) not in TABLE_SUFFIXES]:
        layout.notes.append(f"Passed over, as they are not {kind}s: {list_some(passed, 3)}.")
    task = "classification" if layout.labels.dtype == object else None
    pool = Pool(
        decoded.samples,
        decoded.digests,
        layout.labels,
        decoded.reading.override({"targets": layout.targets, "task": task}),
        layout.parts,
        layout.fields,
        problems=[*layout.problems, *(f"{layout.names[at]} {faults[at]}" for at in sorted(faults))],
        notes=[*decoded.notes, *layout.notes],
    )
    pool.exclude(list(faults))
    return pool


def _find_layout(
    listing: Listing, names: list[str], options: FileOptions, stored: Reading | None
) -> tuple[Layout, set[str]]:
    """Labels come from what the options name, or else from folders, a table or file names."""
    pattern = compile_pattern(options.pattern) if options.pattern else None
    if pattern and not any(map(pattern.fullmatch, names)):
        if stored is None:
            raise RecipeError(f"No file matches {options.pattern!r}; one is called {names[0]!r}.")
        pattern = None
    target = options.target[0] if options.target and len(options.target) == 1 else "label"
    by_pattern = pattern is not None and target in pattern.groupindex and not options.labels
    folders = Folders(names)
    layout, allowed = Layout(names, folders.find_labels()), set()
    tables = [options.labels] if options.labels else listing.having(TABLE_SUFFIXES)
    by_table = False
    if not by_pattern and (options.labels or options.target or folders.class_depth is None):
        if tables:
            from kcnn.data.label_tables import OPTIONS, join_labels

            if joined := join_labels(names, [listing.root / name for name in tables], options):
                layout, allowed, by_table = joined, OPTIONS, True
                folders = Folders(layout.names)
        if options.labels and not by_table:
            raise DataError(f"No column of {options.labels} names the files in {listing.root}.")
    if pattern:
        apply_pattern(layout, pattern)
    if by_pattern:
        layout.labels, layout.targets, allowed = layout.fields[target], (target,), {"target"}
    elif not by_table:
        _label_by_names(layout, folders, listing, stored)
    if layout.parts is None and (parts := folders.find_parts()) is not None:
        layout.parts = parts
        outside = np.flatnonzero(parts < 0).tolist()
        layout.faults |= dict.fromkeys(outside, "is in none of the splits' folders")
    return layout, allowed


def _label_by_names(
    layout: Layout, folders: Folders, listing: Listing, stored: Reading | None
) -> None:
    if folders.class_depth is None and (pattern := guess_pattern(layout.names)):
        apply_pattern(layout, pattern)
        layout.labels = layout.fields["label"]
        row = int(np.argmax(layout.labels != ""))
        layout.notes.append(
            f"Labels are taken from the file names: {layout.names[row]} is {layout.labels[row]!r}. "
            "Name the parts yourself with data.pattern, such as {label}_{speaker}_{take}."
        )
    elif folders.class_depth is not None or (stored and all(layout.labels)):
        loose = np.flatnonzero(layout.labels == "").tolist()
        layout.faults |= dict.fromkeys(loose, "is in no class folder")
        empty = folders.find_empty_classes(listing.folders)
        layout.problems += [f"{name}/ is a class with no samples" for name in empty]
    else:
        raise DataError(
            f"Found no labels for the files in {listing.root}. Put them in a folder for each of "
            "two or more classes, add a table of file names and labels, or set data.pattern, "
            "such as {label}_*."
        )


def _decode(
    listing: Listing, layout: Layout, kind: str, options: FileOptions, stored: Reading | None
) -> cache.Decoded:
    root, names, codec = f"{listing.root}/", layout.names, load_codec(kind)

    def write(writer: cache.Writer) -> None:
        reading = stored
        if reading is None:
            parts = np.zeros(len(names)) if layout.parts is None else layout.parts
            rows = np.random.default_rng(0).permutation(np.flatnonzero(parts == Part.TRAIN))
            reading, writer.notes = codec.plan([root + names[at] for at in rows[:_PROBED]], options)
        while True:
            try:
                return writer.write(reading, len(names), decode(reading, writer.failures))
            except RicherFile as richer:
                reading = richer.reading

    def decode(reading: Reading, failures: dict[int, str]) -> Iterator[np.ndarray]:
        decoder = codec.Decoder(reading, None if stored else options)
        with open_progress() as progress:
            bar = progress.add_task(f"Reading {kind}s", total=len(names))
            for samples, failed in decode_files(names, decoder, reading, root):
                failures |= failed
                progress.advance(bar, len(samples))
                yield samples

    if stored:
        settings = stored.model_dump(exclude={"options", "seen", "task"})
    else:
        settings = options.model_dump(include=codec.OPTIONS | {"labels"})
    return cache.fetch((root, kind, settings), cache.stamp_files(root + n for n in names), write)
