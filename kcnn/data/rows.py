"""Tables with one series a row."""

import re
from collections import defaultdict

import numpy as np

from kcnn.data import columns, series
from kcnn.data.grids import LABEL_NAMES
from kcnn.data.options import FileOptions
from kcnn.data.pool import Pool, list_some
from kcnn.data.reading import Reading
from kcnn.data.tables import Table
from kcnn.errors import DataError

OPTIONS = {*series.OPTIONS, "target", "ignore", "decimal", "sheet"}


def pool_rows(table: Table, options: FileOptions, stored: Reading | None) -> Pool:
    if stored is None:
        options.allow_only(OPTIONS, "a table with one series a row")
    known = stored and stored.targets and set(stored.targets) <= set(table.columns)
    targets = stored.targets if stored and known else columns.find_targets(table, options, ())
    set_aside = {*targets, *columns.list_set_aside(table, options)}
    if stored:
        steps = match_steps(table, stored, set_aside)
    else:
        names = columns.drop_labels(table, columns.list_inputs(table, set_aside), targets)
        steps = arrange_steps(names)
        if len(steps) < 2:
            raise DataError(
                f"{table.files[0].name} has too few columns of numbers for one series a row. "
                "If it is one long series, set data.window."
            )
    values, faults = read_series(table, steps)
    labels, unlabelled = columns.read_labels(table, targets)
    for row in np.flatnonzero(unlabelled).tolist():
        faults[row] = f"{table.locate(row)} has no usable {list_some(map(repr, targets))}"
    pool = series.pool_series(values, labels, columns.find_parts(table), faults, options, stored)
    used = [name for step in steps for name in step]
    pool.reading = pool.reading.override({"columns": tuple(used), "targets": targets})
    pool.fields = columns.read_fields(table, options)
    pool.notes += table.notes
    if not options.target:
        pool.notes.append(f"The target is column {targets[0]!r} (data.target).")
    taken = {*set_aside, *used}
    if unused := [name for name in table.columns if name not in taken]:
        pool.notes.append(f"These columns are not inputs: {list_some(map(repr, unused))}.")
    return pool


def arrange_steps(names: list[str]) -> list[tuple[str, ...]]:
    """The columns of each step. Beside t1, t2, t3..., a column called `age` is no step."""
    families: dict[str, list[str]] = defaultdict(list)
    for name in names:
        families[re.sub(r"[-+]?\d+([.,]\d+)?", "#", name)].append(name)
    longest = max(map(len, families.values()), default=0)
    channels = [family for family in families.values() if len(family) == longest]
    numbered = sum(len(family) for family in families.values() if len(family) > 1)
    if longest < 3 or numbered <= len(names) / 2:
        return [(name,) for name in names]
    if longest * len(channels) < numbered:  # families of several lengths are one series
        ordinary = {name for family in families.values() if len(family) > 1 for name in family}
        return [(name,) for name in names if name in ordinary]
    return list(zip(*channels, strict=True))


def match_steps(table: Table, stored: Reading, set_aside: set[str]) -> list[tuple[str, ...]]:
    """The columns of a new table that a trained model reads: by name, if both have names."""
    length, channels = stored.shape[0], stored.shape[-1]
    absent = [name for name in stored.columns if name not in table.columns]
    if table.headed and stored.columns and not absent:
        return list(zip(*[iter(stored.columns)] * channels, strict=True))
    if table.headed and absent and not (stored.columns[0].isdecimal() or stored.resize):
        raise DataError(
            f"The model expects {stored.describe()}, and {table.files[0].name} lacks the "
            f"columns {list_some(absent)}."
        )
    if table.headed:
        set_aside = set_aside | {name for name in table.columns if name.lower() in LABEL_NAMES}
    names = columns.list_inputs(table, set_aside)
    if not (table.headed or set_aside & set(table.columns)) and len(names) != length:
        # Without a header, the label may or may not still be where it was in training.
        for end in [name for name in names[:1] + names[-1:] if name in (*stored.targets, "1")][:1]:
            if len(names) == length + 1 or not (table.parsed[end] % 1).any():
                names.remove(end)
    if not names:
        raise DataError(f"The model expects {stored.describe()}; {table.files[0].name} has none.")
    return arrange_steps(names)


def read_series(
    table: Table, steps: list[tuple[str, ...]]
) -> tuple[list[np.ndarray], dict[int, str]]:
    """A (steps, channels) array for each row, and what is wrong with some."""
    values = np.array([[table.parsed[name] for name in step] for step in steps]).transpose(2, 0, 1)
    finite = series.is_finite(values)
    lengths = np.full(len(table), len(steps))
    if np.isnan(values[:, -1, 0]).mean() > 0.1:  # a few short rows are damage, not a design
        blank = np.array([[table.missing(name) for name in step] for step in steps]).all(axis=1)
        lengths -= blank[::-1].argmin(axis=0)
    faults = {}
    for row in np.flatnonzero(~finite.all(axis=(1, 2))).tolist():
        if len(bad := np.argwhere(~finite[row, : lengths[row]])):
            faults[row] = table.explain(row, steps[bad[0, 0]][bad[0, 1]])
    return [each[:length] for each, length in zip(values, lengths, strict=True)], faults
