"""One long table in time order, cut into windows that are views of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from zlib import crc32

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from kcnn.data import columns
from kcnn.data.arrays import iterate_batches
from kcnn.data.grids import LABEL_NAMES
from kcnn.data.labels import factorize
from kcnn.data.options import FileOptions
from kcnn.data.pool import Pool, digest_rows, list_some
from kcnn.data.reading import Reading
from kcnn.data.rows import arrange_steps
from kcnn.data.series import is_finite
from kcnn.data.tables import Table
from kcnn.data.times import find_season, find_time_column, read_times
from kcnn.errors import DataError, RecipeError

OPTIONS = {"target", "ignore", "decimal", "sheet", "time", "date_format"}
OPTIONS |= {"window", "horizon", "stride", "look_back"}

_LONGEST_GAP = 10  # in usual steps; across a longer one, the series starts anew


@dataclass
class Timeline:
    column: str | None
    order: np.ndarray  # the table's rows by split, group and time
    times: np.ndarray  # in that order; without a column of times, the rows' numbers
    stretches: np.ndarray  # in that order, a number that rises wherever the series breaks
    season: int | None


def is_long(table: Table, options: FileOptions) -> bool:
    if options.time or options.task == "forecast" or len(table.columns) == 1:
        return True
    if (time := find_time_column(table, options)) is None:
        return False
    if len(arrange_steps(names := columns.list_inputs(table, {time}))) > 20:
        raise DataError(
            f"{table.files[0].name} has times in {time!r} and {len(names)} columns of numbers. Set "
            f"data.window if it is one long series, or data.ignore={time} for one series a row."
        )
    return True


def pool_windows(table: Table, options: FileOptions, stored: Reading | None) -> Pool:
    if stored is None:
        options.allow_only(OPTIONS, "one long table")
    timeline = order_rows(table, options)
    reading = stored or _plan(table, options, timeline)
    window, horizon = reading.shape[0], reading.horizon or 0
    values, faults = read_channels(table, reading, timeline)
    if len(values) < window + horizon:
        raise DataError(
            f"{table.files[0].name} has {len(values):,} rows, and one window with its horizon "
            f"needs {window + horizon:,} (data.window, data.horizon)."
        )
    samples = slide(values[: len(values) - horizon], window)
    last = timeline.order[window - 1 :][: len(samples)]
    usable = find_unbroken(timeline.stretches, values, window + horizon)
    usable &= np.arange(len(samples)) % (options.stride or 1) == 0
    if horizon:
        labels = slide(values[window:, list(map(reading.columns.index, reading.targets))], horizon)
    else:
        labels, unlabelled = columns.read_labels(table, tuple(map(table.find, reading.targets)))
        faults += [
            columns.explain_label(table, row, reading.targets)
            for row in np.flatnonzero(unlabelled).tolist()
        ]
        labels, usable = labels[last], usable & ~unlabelled[last]
    if not usable.any() and not faults:
        raise DataError(f"No unbroken stretch has {window + horizon} rows. Shorten data.window.")
    parts, fields = columns.find_parts(table), columns.read_fields(table, options)
    groups = fields.get(options.group or "", np.zeros(len(table)))[timeline.order]
    return Pool(
        samples,
        _digest_windows(values, timeline.times, groups, window)[: len(samples)],
        labels,
        reading,
        parts=None if parts is None else parts[last],
        fields={name: each[last] for name, each in fields.items()},
        usable=usable,
        problems=faults,
        notes=table.notes,
        overlap=max(horizon - 1, 0) if options.look_back else window + horizon - 1,
        season=timeline.season if (timeline.season or 0) <= window else None,
    )


def read_new_windows(
    table: Table, options: FileOptions, stored: Reading
) -> Iterator[tuple[list[str], np.ndarray]]:
    """What to predict from: every window, or for a forecast the last of each series."""
    timeline = order_rows(table, options)
    values, faults = read_channels(table, stored, timeline)
    window, ends = stored.shape[0], np.arange(stored.shape[0] - 1, len(values), options.stride)
    if stored.horizon:
        groups = columns.read_fields(table, options).get(options.group or "", np.zeros(len(table)))
        ends = np.flatnonzero(np.diff(factorize(groups)[0][timeline.order], append=-1))
    usable = np.zeros(len(values), bool)
    if len(values) >= window:
        usable[window - 1 :] = find_unbroken(timeline.stretches, values, window)
    if not (usable[ends].all() if stored.horizon else usable[ends].any() and not faults):
        cause = list_some(faults[::-1]) or f"{table.files[0].name} has too few rows in a stretch"
        raise DataError(f"The model expects {stored.describe()}, and {cause}.")
    for some in iterate_batches(ends[usable[ends]], 256):
        names = [table.locate(row) for row in timeline.order[some]]
        yield names, slide(values, window)[some - window + 1]


def order_rows(table: Table, options: FileOptions) -> Timeline:
    column = find_time_column(table, options)
    if column is None and options.date_format:
        raise RecipeError("data.date_format needs a column of times; name it with data.time.")
    times, dated = np.arange(len(table), dtype=float), False
    if column:
        times, dated = read_times(table, column, options.date_format)
    fields = {n: factorize(values)[0] for n, values in columns.read_fields(table, options).items()}
    parts = columns.find_parts(table)
    keys = [np.zeros(len(table)) if parts is None else parts]
    keys += [fields[options.group]] if options.group else []
    order = np.lexsort([times, *keys[::-1]])
    same = ~np.any([np.diff(key[order]) for key in (*keys, *fields.values())], axis=0)
    steps = np.diff(times[order])
    if (repeated := same & (steps == 0)).any():
        first, second = order[repeated.argmax() :][:2]
        raise DataError(
            f"{table.locate(first)} and line {table.lines[second]} have the same time. Remove one, "
            "or name the column that tells series apart with data.group, or set "
            f"data.ignore={column} to take the rows in their order."
        )
    if column and same.any():
        usual = np.median(steps[same])
        if gaps := np.count_nonzero(same & (steps > 1.5 * usual)):
            table.notes.append(
                f"The times have {gaps:,} gaps. Windows close up those of at most {_LONGEST_GAP} "
                "steps, and do not reach across longer ones."
            )
        same &= steps <= _LONGEST_GAP * usual
    season = find_season(times[order]) if dated else None
    return Timeline(column, order, times[order], np.concatenate([[0], np.cumsum(~same)]), season)


def read_channels(
    table: Table, reading: Reading, timeline: Timeline
) -> tuple[np.ndarray, list[str]]:
    """(rows, channels) in time order, with NaN where a value is unusable, and why each is."""
    names = [table.find(name) for name in reading.columns]
    values = np.stack([table.parsed[name] for name in names], axis=1)
    bad = ~is_finite(values)
    values[bad] = np.nan
    rows = np.flatnonzero(bad.any(axis=1)).tolist()
    faults = [table.explain(row, names[bad[row].argmax()]) for row in rows]
    return values[timeline.order].astype(np.float32), faults


def slide(values: np.ndarray, length: int) -> np.ndarray:
    return sliding_window_view(values, length, axis=0).transpose(0, 2, 1)


def find_unbroken(stretches: np.ndarray, values: np.ndarray, span: int) -> np.ndarray:
    """For each start, whether that many rows from it have no break and no missing value."""
    missing = np.concatenate([[0], np.cumsum(np.isnan(values).any(axis=1))])
    whole = stretches[span - 1 :] == stretches[: len(stretches) - span + 1]
    return whole & (missing[span:] == missing[:-span])


def _digest_windows(
    values: np.ndarray, times: np.ndarray, groups: np.ndarray, window: int
) -> np.ndarray:
    """Equal values at another time, or in another series, are not duplicates."""
    codes, names = factorize(groups)
    series = np.array([crc32(name.encode()) for name in names])[codes]
    sums = np.cumsum(np.insert(digest_rows(np.column_stack([series, times, values])), 0, 0))
    return sums[window:] - sums[:-window]


def _plan(table: Table, options: FileOptions, timeline: Timeline) -> Reading:
    if options.look_back and options.group:
        raise RecipeError("data.look_back does not apply to a split by data.group.")
    set_aside = {*columns.list_set_aside(table, options), timeline.column or ""}
    inputs = columns.list_inputs(table, set_aside)
    forecast = options.task == "forecast" or (options.task is None and options.horizon is not None)
    if options.horizon and not forecast:
        raise RecipeError(f"data.horizon does not apply to data.task={options.task}.")
    if options.target is None and (options.task == "forecast" or (forecast and len(inputs) == 1)):
        targets = tuple(inputs)
    else:
        targets = columns.find_targets(table, options, set_aside, long=True)
    if options.task is None and not forecast:
        forecast = inputs == list(targets) or not any(_is_label(table, name) for name in targets)
    if forecast:
        if not (targets and all(map(table.is_numeric, targets))):
            raise DataError(f"A forecast needs numbers as its target; got {list_some(targets)}.")
        inputs += [name for name in targets if name not in inputs]
    else:
        inputs = columns.drop_labels(table, [n for n in inputs if n not in targets], targets)
        if not inputs:
            raise DataError(f"{table.files[0].name} has no column of numbers besides the target.")
    horizon = (options.horizon or 1) if forecast else 0
    longest = int(np.bincount(timeline.stretches).max())
    window = options.window or _choose_window(longest, horizon, timeline.season)
    aim = f"the next {horizon} of" if forecast else "their last step's"
    table.notes.append(
        f"Windows of {window} steps of {list_some(inputs)} predict {aim} {list_some(targets)} "
        "(data.window, data.horizon, data.target)."
    )
    return Reading(
        kind="series",
        shape=(window, len(inputs)),
        task="forecast" if forecast else None,
        columns=tuple(inputs),
        targets=targets,
        horizon=horizon,
    )


def _is_label(table: Table, name: str) -> bool:
    named = name.lower() in LABEL_NAMES - {"y", "target"}
    return named or not table.is_numeric(name) or len(np.unique(table.parsed[name])) <= 2


def _choose_window(rows: int, horizon: int, season: int | None) -> int:
    """Two seasons if rows are plenty; a short table must still yield windows for three splits."""
    if season and season < min(rows / 6, 512):
        return int(np.clip(rows // 10, season + 1, max(2 * season, 2 * horizon, 28)))
    return int(np.clip(rows // 10, 2, max(64, 2 * horizon)))
