"""What a table's columns are for: the target, the split, fields, or inputs."""

import re
from collections.abc import Collection

import numpy as np

from kcnn.data.grids import LABEL_NAMES
from kcnn.data.listing import MEDIA_SUFFIXES, get_suffix
from kcnn.data.options import FileOptions
from kcnn.data.pool import Part, find_part, list_some
from kcnn.data.series import is_finite
from kcnn.data.tables import Table
from kcnn.errors import DataError

_SPLIT_NAMES = {"split", "set", "subset", "partition", "usage"}
_IDENTIFIER = re.compile(r"(.*[_ ])?(id|index)|unnamed: 0|__index_level_\d+__", re.IGNORECASE)
_FILE_COLUMN = re.compile(r"(^|_)id$|image|img|file|fname|path|clip", re.IGNORECASE)


def find_targets(
    table: Table, options: FileOptions, besides: Collection[str], long: bool = False
) -> tuple[str, ...]:
    """The columns named, or else the only one that could be the target."""
    if options.target:
        return tuple(map(table.find, options.target))
    taken = {*besides, *list_set_aside(table, options)}
    names = [name for name in table.columns if name not in taken]
    if len(names) > 1:
        names = [name for name in names if not _IDENTIFIER.fullmatch(name) or _repeats(table, name)]
    if not names:
        raise DataError(f"{table.files[0].name} has no column that could be the target.")
    named = [name for name in names if name.lower() in LABEL_NAMES]
    guesses = [names]
    if long:
        guesses.append(list_inputs(table, taken))
    else:
        plain = [name for name in names if not _IDENTIFIER.fullmatch(name)]
        guesses.append([n for n in plain if not table.is_numeric(n) and _repeats(table, n)])
        if table.headed:
            guesses.append([name for name in plain if not re.search(r"\d", name)])
        else:
            guesses.append([end for end in (names[0], names[-1]) if _repeats(table, end)])
    for candidates in [named] if named else guesses:
        if len(candidates) == 1:
            return (candidates[0],)
    columns = list_some(named or names, 12) if table.headed else f"1 to {len(table.columns)}"
    raise DataError(
        f"Which column of {table.files[0].name} is the target? Set data.target to one of {columns}."
    )


def read_labels(table: Table, targets: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """(rows, targets) as numbers or else as text, and which rows lack theirs."""
    if all(_holds_numbers(table, name) for name in targets):
        numbers = np.stack([table.parsed[name] for name in targets], axis=1)
        return numbers, np.logical_or.reduce(~is_finite(numbers), axis=1)
    texts = np.stack([table.text(name) for name in targets], axis=1)
    # A class may be called `-` or `?`, though in a column of numbers those mean none.
    missing = [table.missing(name) & ~np.isin(table.text(name), ["-", "?"]) for name in targets]
    return texts, np.any(missing, axis=0)


def explain_label(table: Table, row: int, targets: tuple[str, ...]) -> str:
    return f"{table.locate(row)} has no usable {list_some(map(repr, targets))}"


def find_parts(table: Table) -> np.ndarray | None:
    """The splits that the files' names give, or a column."""
    if len(table.files) > 1:
        return np.array([find_part(file.name) or Part.TRAIN for file in table.files])[table.origins]
    if column := _find_split_column(table):
        values, inverse = np.unique(table.text(column), return_inverse=True)
        parts = [find_part(value) for value in values]
        if None in parts:
            row = int(np.argmax(inverse == parts.index(None)))
            raise DataError(
                f"{table.locate(row)} has {values[inverse[row]]!r} in column {column!r}; "
                "expected train, validation or test."
            )
        return np.array(parts)[inverse]
    return None


def read_fields(table: Table, options: FileOptions) -> dict[str, np.ndarray]:
    """The columns that data.group and data.test_where name, unless a pattern gives them."""
    fields = {}
    for name in options.field_names:
        if f"{{{name}}}" not in (options.pattern or ""):
            fields[name] = table.text(column := table.find(name))
            if (empty := fields[name] == "").any():
                raise DataError(f"{table.explain(int(empty.argmax()), column)}.")
    return fields


def list_set_aside(table: Table, options: FileOptions) -> set[str]:
    """The columns that the options or the split have a use for."""
    fields = [name for name in options.field_names if f"{{{name}}}" not in (options.pattern or "")]
    names = {table.find(name) for name in (*fields, *(options.ignore or ()))}
    return names | {_find_split_column(table) or ""}


def list_inputs(table: Table, besides: Collection[str]) -> list[str]:
    """The columns of numbers, less those that only count rows."""
    names = [name for name in table.columns if name not in besides and table.is_numeric(name)]
    first = next(iter(table.columns))
    counts = len(table) > 9 and len(names) > 2 and (np.diff(table.parsed[first]) == 1).all()
    return [
        name for name in names if not (_IDENTIFIER.fullmatch(name) or (counts and name == first))
    ]


def drop_labels(table: Table, names: list[str], targets: tuple[str, ...]) -> list[str]:
    """Less the columns that give the answer away: the target under another name or code."""
    answers = [np.unique(table.text(target), return_inverse=True) for target in targets]

    def gives_away(name: str) -> bool:
        values = table.parsed[name]
        for target, (classes, codes) in zip(targets, answers, strict=True):
            if np.array_equal(values, table.parsed[target], equal_nan=True):
                return True
            by_class = np.zeros(len(classes))
            by_class[codes] = values
            if 1 < len(classes) <= len(table) / 3 and (by_class[codes] == values).all():
                return len(np.unique(by_class)) == len(classes) and not name[-1].isdecimal()
        return name.lower() in LABEL_NAMES - {"y"}

    return [name for name in names if not gives_away(name)]


def may_name_files(table: Table) -> bool:
    suffixes = set().union(*MEDIA_SUFFIXES.values())
    if sum(map(table.is_numeric, table.columns)) > 20:
        return False
    if any(get_suffix(cells[0].as_py()) in suffixes for cells in table.columns.values()):
        return True
    first = next(iter(table.columns))
    return len(table.columns) == 2 and bool(_FILE_COLUMN.search(first))


def _find_split_column(table: Table) -> str | None:
    for name in table.columns:
        if name.lower() in _SPLIT_NAMES and Part.TRAIN in map(find_part, set(table.text(name))):
            return name
    return None


def _repeats(table: Table, name: str) -> bool:
    """Whether it could hold classes."""
    numbers = table.parsed[name]
    fractions = (numbers[np.isfinite(numbers)] % 1).any()
    return not fractions and 1 < len(set(table.text(name)) - {""}) <= max(len(table) / 2, 2)


def _holds_numbers(table: Table, name: str) -> bool:
    """Classes 0 to 9 and `other` are text; many prices and one slip of the pen are not."""
    numbers = table.parsed[name]
    texts = int((np.isnan(numbers) & ~table.missing(name)).sum())
    return not texts or (texts < len(table) / 20 and len(np.unique(numbers)) > 20)
