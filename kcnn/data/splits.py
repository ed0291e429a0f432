"""Which rows train, validate and test: given splits are honoured, and the others are cut."""

from dataclasses import dataclass, field

import numpy as np

from kcnn.data.cuts import ByTime, ByTimeInClass, Cutter, Grouped, Stratified
from kcnn.data.labels import Targets
from kcnn.data.options import SplitOptions
from kcnn.data.pool import Part, Pool, list_some
from kcnn.errors import DataError, RecipeError

_TEST_FRACTION = 0.2


@dataclass
class Splits:
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    notes: list[str] = field(default_factory=list)


def choose_validation_size(rows: int, classes: int) -> int:
    """10%, but 15% where that makes a split just large enough to rank trials; 3,000 at most."""
    count = rows * 0.1 if rows < 500 else max(rows * 0.1, min(rows * 0.15, 750))
    return min(max(round(count), min(classes, rows // 3), 1), 3000)


def plan_cuts(pool: Pool, options: SplitOptions) -> tuple[float, bool]:
    """The fraction to cut for the test split, and whether to cut a validation split."""
    given = set() if pool.parts is None else set(np.unique(pool.parts[pool.rows]).tolist())
    for name, part in ("validation", Part.VALIDATION), ("test", Part.TEST):
        if part in given and getattr(options, name):
            raise RecipeError(f"The data comes with a {name} split, so data.{name} does not apply.")
    default = 0 if given - {Part.TRAIN} else _TEST_FRACTION
    # Folds are made of the training and validation data together.
    validate = options.validation != 0 and (bool(options.folds) or Part.VALIDATION not in given)
    return default if options.test is None else options.test, validate


def split_rows(
    pool: Pool, targets: Targets, options: SplitOptions, groups: np.ndarray | None
) -> Splits:
    test_fraction, validate = plan_cuts(pool, options)
    splits = _take_given(pool, options)
    random = np.random.default_rng(options.split_seed)
    stratified = Stratified(_find_strata(targets, splits.train), pool.digests, random)
    cutter: Cutter = stratified
    if groups is not None:
        cutter = Grouped(stratified.strata, groups, random)
    elif pool.overlap is not None:
        if options.split_seed:
            raise RecipeError("Windows are split by time, so data.split_seed does not apply.")
        cutter = _choose_time_cutter(pool.overlap, targets, splits)

    def count_free(cuts: int) -> int:
        rows = splits.train
        return cutter.count_free(rows, cuts) if isinstance(cutter, ByTime) else len(rows)

    if test_fraction:
        count = max(1, round(count_free(1 + validate) * test_fraction))
        splits.train, held = cutter.cut(splits.train, count)
        splits.test = _check_cut("test", held, splits, pool)
    if options.folds:
        name = "test" if options.nested else "validation"
        splits.train, held = cutter.fold(splits.train, options.folds, options.fold)
        setattr(splits, name, _check_cut(name, held, splits, pool))
    if validate and not len(splits.validation):
        count = choose_validation_size(count_free(1), len(targets.class_names))
        if options.validation:
            count = max(1, round(count_free(1) * options.validation))
        splits.train, held = cutter.cut(splits.train, count)
        splits.validation = _check_cut("validation", held, splits, pool)

    if size := options.train_size:
        if size > len(splits.train):
            raise RecipeError(
                f"data.train_size is {size:,}, but there are {len(splits.train):,} to train on."
            )
        if isinstance(cutter, ByTime):
            splits.train = cutter.cut(splits.train, size)[1][-size:]
        else:
            splits.train = stratified.sample(splits.train, size)
    splits.notes += _find_leaks(splits, pool.digests, groups)
    splits.notes += _find_absent_classes(splits, targets)
    return splits


def _take_given(pool: Pool, options: SplitOptions) -> Splits:
    rows = pool.rows
    parts = np.zeros(len(rows)) if pool.parts is None else pool.parts[rows]
    splits = Splits(rows[parts == 0], rows[parts == Part.VALIDATION], rows[parts == Part.TEST])
    if not len(splits.train):
        raise DataError("The data has a validation or test split, but nothing to train on.")
    if len(splits.validation) and (options.folds or options.validation == 0):
        splits.train, splits.validation = np.union1d(splits.train, splits.validation), rows[:0]
        splits.notes.append("The given validation split has joined the training data.")
    if options.test == 0:
        splits.test = rows[:0]
    return splits


def _choose_time_cutter(overlap: int, targets: Targets, splits: Splits) -> ByTime:
    """One cut in time, unless a cut in each class gives the splits classes that they would lack.

    The trial's fractions are fixed, so that all folds and validation sizes share a test split.
    """
    plain, in_class = ByTime(overlap), ByTimeInClass(overlap, targets.y)

    def count_classes(cutter: ByTime) -> tuple[int, int]:
        rest, held = splits.train, 0
        for cuts, fraction in (2, _TEST_FRACTION), (1, 0.1):
            if len(rest):
                count = max(1, round(cutter.count_free(rest, cuts) * fraction))
                rest, rows = cutter.cut(rest, count)
                held += len(np.unique(targets.y[rows]))
        return len(np.unique(targets.y[rest])), held

    if not targets.class_names or count_classes(in_class) <= count_classes(plain):
        return plain
    splits.notes.append(
        "One cut in time would leave a split without some classes, so the latest windows of each "
        "class are held out."
    )
    return in_class


def _find_strata(targets: Targets, rows: np.ndarray) -> np.ndarray:
    if targets.task == "classification":
        return targets.y
    values = targets.y[:, 0] if targets.task == "regression" else targets.y[:, 0, 0]
    bins = int(np.clip(len(rows) // 20, 1, 10))
    return np.searchsorted(np.quantile(values[rows], np.arange(1, bins) / bins), values)


def _check_cut(name: str, held: np.ndarray, splits: Splits, pool: Pool) -> np.ndarray:
    # Only a cut by group can part duplicates: when two groups hold the same sample.
    copies = np.isin(pool.digests[held], pool.digests[splits.train])
    if copies.any():
        splits.notes.append(
            f"{copies.sum():,} samples were left out of the {name} split, because other groups "
            "hold exact copies of them."
        )
    if copies.all() or not len(splits.train):
        fix = "Use" if pool.overlap is None else "Use a shorter data.window or data.horizon, or"
        raise DataError(
            f"There are too few distinct samples to cut a {name} split. {fix} more data, "
            f"or set data.{name}=0."
        )
    return held[~copies]


def _find_leaks(splits: Splits, digests: np.ndarray, groups: np.ndarray | None) -> list[str]:
    notes = []
    for name, held, seen, other in (
        ("validation", splits.validation, splits.train, "training"),
        ("test", splits.test, np.append(splits.train, splits.validation), "training or validation"),
    ):
        if copies := np.isin(digests[held], digests[seen]).sum():
            notes.append(
                f"{copies:,} of the {len(held):,} samples in the given {name} split are exact "
                f"copies of {other} samples, which flatters its scores."
            )
        if groups is not None and (shared := len(np.intersect1d(groups[held], groups[seen]))):
            notes.append(f"The given {name} split shares {shared:,} groups with the {other} data.")
    return notes


def _find_absent_classes(splits: Splits, targets: Targets) -> list[str]:
    notes = []
    for name in ("train", "validation", "test") if targets.class_names else ():
        counts = np.bincount(targets.y[getattr(splits, name)], minlength=len(targets.class_names))
        if counts.any() and not counts.all():
            absent = list_some(repr(targets.class_names[at]) for at in np.flatnonzero(counts == 0))
            notes.append(f"The {name} split has no sample of {absent}.")
    return notes
