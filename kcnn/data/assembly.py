"""From a pool to a Dataset: problems are settled, labels encoded and splits made."""

from collections import Counter
from dataclasses import replace

import numpy as np

from kcnn.data.cache import save_file
from kcnn.data.dataset import Dataset, Split, Task
from kcnn.data.labels import Targets, encode_labels, factorize, rename_classes
from kcnn.data.options import FileOptions, LabelOptions
from kcnn.data.pool import Part, Pool, digest, list_some, write_marks
from kcnn.data.splits import plan_cuts, split_rows
from kcnn.errors import DataError, RecipeError, suggest

_PROBLEMS_SHOWN = 100


def assemble(name: str, pool: Pool, options: FileOptions) -> Dataset:
    settle_problems(pool, options.skip_unreadable)
    if options.test_where:
        _name_test_split(pool, options.test_where)
    task = "classification" if options.class_names else pool.reading.task
    targets = _drop_or_refuse_rare(pool, _encode(pool, options, task), options)
    if targets.task == "classification" and len(np.unique(targets.y[pool.rows])) < 2:
        only = targets.class_names[targets.y[pool.rows[0]]]
        raise DataError(f"Every sample has the label {only!r}; classification needs two classes.")
    groups = factorize(_get_field(pool, options.group))[0] if options.group else None
    splits = split_rows(pool, targets, options, groups)
    train, validation, test = (
        make_split(pool, targets.y, rows, groups)
        for rows in (splits.train, splits.validation, splits.test)
    )
    reading = pool.reading.override(
        {
            "task": targets.task,
            "targets": pool.reading.targets or _name_targets(targets, ()),
            "seen": write_marks(
                np.setdiff1d(pool.digests, pool.digests[(test or validation).rows])
            ),
            "numbered_classes": bool(options.class_names),
            "options": options.model_dump(
                mode="json", include=set(FileOptions.model_fields), exclude_defaults=True
            ),
        }
    )
    contents = [(pool.digests[each.rows], each.y) for each in (train, validation, test)]
    channels = reading.targets if targets.task == "forecast" else ()
    return Dataset(
        name=name,
        kind=reading.kind,
        task=targets.task,
        train=train,
        validation=validation or None,
        test=test or None,
        fingerprint=digest(reading.shape, targets.class_names, *sum(contents, ())),
        class_names=targets.class_names,
        target_names=_name_targets(targets, reading.targets),
        target_channels=tuple(map(reading.columns.index, channels)),
        season=pool.season,
        reading=reading.model_dump(mode="json"),
        notes=(*pool.notes, *targets.notes, *_find_twins(targets.class_names), *splits.notes),
    )


def make_split(
    pool: Pool, y: np.ndarray, rows: np.ndarray, groups: np.ndarray | None = None
) -> Split:
    unbroken = len(rows) and rows[-1] - rows[0] == len(rows) - 1  # then y stays a view
    y = y[rows[0] : rows[-1] + 1] if unbroken else y[rows]
    span = 1 if pool.overlap is None else pool.reading.shape[0]
    return Split(pool.samples, rows, y, None if groups is None else groups[rows], span)


def settle_problems(pool: Pool, skip: bool) -> None:
    count = len(pool.problems)
    if count and not (skip and len(pool.rows)):
        lines = [f"The data has {count:,} problem{'s' * (count > 1)}:"]
        lines += [f"  {problem}" for problem in pool.problems[:_PROBLEMS_SHOWN]]
        if count > _PROBLEMS_SHOWN:
            listed = "".join(f"{each}\n" for each in pool.problems).encode(
                errors="backslashreplace"
            )
            lines.append(f"  ... all of them are listed in {save_file('problems.txt', listed)}")
        if len(pool.rows):
            lines.append("Fix what is listed, or set data.skip_unreadable=true to leave it out.")
        raise DataError("\n".join(lines))
    if not len(pool.rows):
        raise DataError("The data holds no samples.")
    if count:
        pool.notes.append(f"Skipped {count:,}: {list_some(pool.problems, 5)}.")


def _encode(pool: Pool, options: LabelOptions, task: Task | None) -> Targets:
    targets = encode_labels(pool.labels, pool.rows, options.task or task)
    return rename_classes(targets, options.class_names) if options.class_names else targets


def _drop_or_refuse_rare(pool: Pool, targets: Targets, options: LabelOptions) -> Targets:
    if targets.task != "classification":
        if options.rare_classes != "refuse":
            raise RecipeError(f"data.rare_classes does not apply to a {targets.task}.")
        return targets
    test_fraction, validate = plan_cuts(pool, options)
    needed = 1 + bool(test_fraction) + validate
    rows = pool.rows if pool.parts is None else pool.rows[pool.parts[pool.rows] == Part.TRAIN]
    counts = np.bincount(targets.y[rows], minlength=len(targets.class_names))
    rare = np.flatnonzero((counts > 0) & (counts < needed))
    if not len(rare) or options.rare_classes == "keep":
        return targets
    names = list_some((f"{targets.class_names[at]!r} ({counts[at]})" for at in rare), 30)
    if options.rare_classes == "refuse" or len(rare) == np.count_nonzero(counts):
        raise DataError(
            f"Each class needs {needed} samples, one for each split; these have fewer: {names}. "
            "Correct them if misspelt, or set data.rare_classes to keep or to skip."
        )
    pool.exclude(np.flatnonzero(np.isin(targets.y, rare)))
    note = f"Skipped the classes that are too small to split: {names}."
    return replace(_encode(pool, options, "classification"), notes=(note,))


def _get_field(pool: Pool, name: str) -> np.ndarray:
    if name in pool.fields:
        return pool.fields[name]
    if pool.fields:
        raise RecipeError(f"The data has no field {name!r}. {suggest(name, pool.fields)}")
    raise RecipeError(
        f"The data has no field {name!r}. Fields come from a table's columns, or from file names "
        f"through a pattern such as data.pattern={{label}}_{{{name}}}_*."
    )


def _name_test_split(pool: Pool, condition: str) -> None:
    """`speaker=theo,lucas` or `take=0..4`."""
    name, _, wanted = (piece.strip() for piece in condition.partition("="))
    codes, values = factorize(_get_field(pool, name))
    if pool.parts is not None and (pool.parts == Part.TEST).any():
        raise RecipeError("The data comes with a test split, so data.test_where does not apply.")
    chosen: list[int] = []
    for item in map(str.strip, wanted.split(",")):
        if not (found := [at for at, value in enumerate(values) if _matches(value, item)]):
            raise RecipeError(f"No sample has {name}={item}. The values are {list_some(values)}.")
        chosen += found
    others = Part.TRAIN if pool.parts is None else pool.parts
    pool.parts = np.where(np.isin(codes, chosen), Part.TEST, others)


def _matches(value: str, item: str) -> bool:
    low, _, high = item.partition("..")
    try:
        return float(low) <= float(value) <= float(high or low)
    except ValueError:
        return value == item


def _find_twins(names: tuple[str, ...]) -> list[str]:
    counts = Counter(name.casefold() for name in names)
    twins = [repr(name) for name in names if counts[name.casefold()] > 1]
    return [f"These classes differ only in case: {list_some(twins)}."] if twins else []


def _name_targets(targets: Targets, names: tuple[str, ...]) -> tuple[str, ...]:
    if targets.task == "classification":
        return ()
    count = targets.y.shape[-1]
    return names or (("y",) if count == 1 else tuple(f"y{at}" for at in range(count)))
