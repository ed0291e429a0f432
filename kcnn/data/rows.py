"""Tables with one series a row."""

import re
from collections import defaultdict
from math import prod

import numpy as np

from kcnn.data import columns, series
from kcnn.data.grids import LABEL_NAMES
from kcnn.data.labels import factorize, natural_key
from kcnn.data.options import FileOptions
from kcnn.data.pool import Pool, list_some
from kcnn.data.reading import Reading
from kcnn.data.tables import Table
from kcnn.errors import DataError

OPTIONS = {*series.OPTIONS, "target", "ignore", "decimal", "sheet"}


def pool_rows(table: Table, options: FileOptions, stored: Reading | None) -> Pool:
    if stored is None:
        options.allow_only(OPTIONS, "a table with one series a row")
    known = stored.targets if stored and set(stored.targets) <= set(table.columns) else ()
    targets = known or columns.find_targets(table, options, ())
    set_aside = {*targets, *columns.list_set_aside(table, options)}
    if stored:
        steps = match_steps(table, stored, set_aside)
    else:
        steps = _find_steps(table, set_aside, targets)
    values, faults = read_series(table, steps)
    labels, unlabelled = columns.read_labels(table, targets)
    for row in np.flatnonzero(unlabelled).tolist():
        faults[row] = columns.explain_label(table, row, targets)
    if not (stored or options.length or faults) and _follow_each_other(table, steps, labels):
        raise DataError(
            f"The rows of {table.files[0].name} look like the steps of one long series. Set "
            f"data.window if they are, or data.length={len(steps)} for one series a row."
        )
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


def _find_steps(
    table: Table, set_aside: set[str], targets: tuple[str, ...]
) -> list[tuple[str, ...]]:
    names = columns.drop_labels(table, columns.list_inputs(table, set_aside), targets)
    others = [name for name in table.columns if name not in set_aside]
    if len(names) < 2:
        texts = [name for name in others if not table.is_numeric(name)]
        example = f" ({table.explain(0, texts[-1])})" if texts else ""
        raise DataError(
            f"{table.files[0].name} has too few columns of numbers for one series a row{example}. "
            "If it is one long series, set data.window."
        )
    # A step that is mostly empty or text must be reported, not closed up.
    numeric, kin = set(names), {_name_family(name) for name in names}
    between = others[others.index(names[0]) : others.index(names[-1]) + 1]
    return arrange_steps([n for n in between if n in numeric or _name_family(n) in kin])


def _follow_each_other(table: Table, steps: list[tuple[str, ...]], labels: np.ndarray) -> bool:
    """Whether it is a log without times, whose neighbouring rows a random split would part.

    Its columns are not numbered, and a row is more like the next than its class explains.
    """
    names = [name for step in steps for name in step]
    if len(table) < 100 or len(set(map(_name_family, names))) < max(len(names) / 3, 2):
        return False
    codes, classes = factorize(labels[:, 0])
    if len(classes) > len(table) / 10:  # quantities
        codes = np.zeros_like(codes)
    likeness = []
    for name in names:
        values = np.nan_to_num(table.parsed[name])
        values = values - (np.bincount(codes, values) / np.bincount(codes))[codes]
        likeness.append(values[1:] @ values[:-1] / (values @ values or 1))
    return bool(np.median(likeness) > max(0.2, 4 / len(table) ** 0.5))


def _name_family(name: str) -> str:
    return re.sub(r"[-+]?\d+([.,]\d+)?", "#", name)


def arrange_steps(names: list[str]) -> list[tuple[str, ...]]:
    """The columns of each step. Beside t1, t2, t3..., a column called `age` is no step."""
    families: dict[str, list[str]] = defaultdict(list)
    for name in names:
        families[_name_family(name)].append(name)
    for family in families.values():
        # t1, t10, t2 are put in order; t-3, lag_3 and dates stay as the table has them.
        if all(re.fullmatch(r"(?!.*lag)[a-z_ ]*\d+", name, re.IGNORECASE) for name in family):
            family.sort(key=natural_key)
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
    trained = FileOptions(**stored.options)
    others = {*stored.targets, *trained.field_names, *(trained.ignore or ())}
    absent = [name for name in stored.columns if name not in table.columns]
    if table.headed:
        others |= {name for name in table.columns if name.lower() in LABEL_NAMES}
    elif (absent or not stored.columns or stored.resize) and not set_aside:
        # Only its look and the count of columns say whether the label is still in front.
        extra = len(table.columns) == prod(stored.shape) + 1
        whole = not (table.parsed["1"] % 1).any()
        others = {"1"} if (whole if stored.resize else extra) else set()
    steps = arrange_steps(columns.list_inputs(table, set_aside | others))
    if table.headed and stored.columns and not stored.columns[0].isdecimal():
        known = list(zip(*[iter(stored.columns)] * stored.shape[-1], strict=True))
        longer = steps[: len(known)] == known and stored.columns[-1][-1].isdecimal()
        if not (absent or longer):
            return known
        if absent and not stored.resize:
            raise DataError(
                f"The model expects {stored.describe()}, and {table.files[0].name} lacks the "
                f"columns {list_some(absent)}."
            )
    if not steps:
        raise DataError(f"The model expects {stored.describe()}; {table.files[0].name} has none.")
    return steps


def read_series(
    table: Table, steps: list[tuple[str, ...]]
) -> tuple[list[np.ndarray], dict[int, str]]:
    """A (steps, channels) array for each row, and what is wrong with some."""
    values = np.array([[table.parsed[name] for name in step] for step in steps]).transpose(2, 0, 1)
    finite = series.is_finite(values)
    lengths = np.full(len(table), len(steps))
    if np.isnan(values[:, -1, 0]).mean() > 0.1:  # a few short rows are damage, not a design
        blank = [np.all([table.missing(name) for name in step], axis=0) for step in steps]
        lengths -= np.argmin(blank[::-1], axis=0)
    faults = {}
    for row in np.flatnonzero(~finite.all(axis=(1, 2))).tolist():
        if len(bad := np.argwhere(~finite[row, : lengths[row]])):
            faults[row] = table.explain(row, steps[bad[0, 0]][bad[0, 1]])
    return [each[:length] for each, length in zip(values, lengths, strict=True)], faults
