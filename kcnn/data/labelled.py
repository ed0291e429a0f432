"""Labelled data for evaluating a trained model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kcnn.console import note
from kcnn.data.assembly import assemble, identify, make_split, settle_problems
from kcnn.data.dataset import Split
from kcnn.data.inputs import stored_options
from kcnn.data.labels import Targets, encode_labels
from kcnn.data.options import FileOptions
from kcnn.data.pool import Part, Pool, list_some
from kcnn.data.reading import Reading
from kcnn.data.sources import Arrays, Builtin, Files, as_source
from kcnn.errors import DataError


def read_labelled(data: Any, reading: Mapping[str, Any], class_names: Sequence[str]) -> Split:
    """The data's test split if it has one, or else all of it, labelled as the model labels.

    The model's own training data gives the split that was held out from it.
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
    elif identify(pool) == stored.content:
        if held := _find_held_out(source, pool, stored):
            note(f"This is the run's own data: using the {len(held):,} samples that it held out.")
            return held
        note("This is the data that the run trained on, so the scores will flatter it.")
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


def _find_held_out(source: Builtin | Arrays | Files, pool: Pool, stored: Reading) -> Split | None:
    trained = FileOptions(**stored.options)
    if isinstance(source, Files):  # read again, with the fields that the split needs
        needed = trained.model_dump(include={"group", "test_where", "look_back"})
        pool = source.override(needed).gather(stored)
    if not pool.fields.keys() >= set(trained.field_names):
        return None
    dataset = assemble("", pool, trained)
    return dataset.test or dataset.validation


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
