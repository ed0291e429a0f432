"""Labelled data for evaluating a trained model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kcnn.console import note
from kcnn.data.assembly import assemble, make_split, settle_problems
from kcnn.data.dataset import Split
from kcnn.data.inputs import stored_options
from kcnn.data.labels import Targets, encode_labels
from kcnn.data.options import FileOptions
from kcnn.data.pool import Part, Pool, find_marked, list_some
from kcnn.data.reading import Reading
from kcnn.data.sources import Builtin, Files, as_source
from kcnn.errors import DataError


def read_labelled(data: Any, reading: Mapping[str, Any], class_names: Sequence[str]) -> Split:
    """The data's test split if it has one, or else all of it, labelled as the model labels.

    Samples of the model's own data count only if they were held out from it.
    """
    stored, source = Reading.parse(reading), as_source(data)
    if isinstance(source, Files):
        inherited = stored_options(stored, source.path).model_dump(exclude_defaults=True)
        source = source.override(inherited | source.model_dump(exclude_defaults=True))
    options = source.as_file_options()
    pool = source.gather(stored)
    settle_problems(pool, options.skip_unreadable)
    if pool.problems:
        note(pool.notes[-1])
    rows = pool.rows
    if (options.test or options.test_where) and (test := assemble("", pool, options).test):
        rows = test.rows
    elif pool.parts is not None and (pool.parts[rows] == Part.TEST).any():
        rows = rows[pool.parts[rows] == Part.TEST]
    rows = _find_unseen(pool, rows, stored)
    targets = encode_labels(pool.labels, rows, stored.task)
    if stored.task == "classification":
        # MNIST's 3 is a digit, not the fourth class of some other set.
        numbered = stored.numbered_classes and not isinstance(source, Builtin)
        y = _renumber(targets, class_names, options, numbered)
        return make_split(pool, y, rows)
    if stored.targets and targets.y.shape[-1] != len(stored.targets):
        raise DataError(
            f"The model predicts {len(stored.targets)} values; the data has {targets.y.shape[-1]}."
        )
    return make_split(pool, targets.y, rows)


def _find_unseen(pool: Pool, rows: np.ndarray, stored: Reading) -> np.ndarray:
    seen = find_marked(pool.digests[rows], stored.seen)
    if seen.all():
        note("The run did not hold these samples out, so the scores will flatter it.")
        return rows
    if seen.any():
        note(
            f"Using {np.count_nonzero(~seen):,} of the {len(rows):,} samples: the others are the "
            "run's own, and it did not hold them out."
        )
    return rows[~seen]


def _renumber(
    targets: Targets, known: Sequence[str], options: FileOptions, numbered: bool
) -> np.ndarray:
    places = {name: index for index, name in enumerate(known)}
    names = list(targets.class_names)
    if options.class_names:
        given = {str(index): name for index, name in enumerate(options.class_names)}
        names = [given.get(name, name) for name in names]
    if numbered and not places.keys() >= set(names):
        places = {str(index): index for index in range(len(known))} | places
    if unknown := [name for name in names if name not in places]:
        raise DataError(
            f"The data has classes that the model does not know: {list_some(map(repr, unknown))}. "
            f"It knows {list_some(map(repr, known), 20)}."
        )
    return np.array([places[name] for name in names], np.int32)[targets.y]
