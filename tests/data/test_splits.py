from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcnn.data import Arrays, summarize
from kcnn.errors import DataError, RecipeError


def numbered(count):
    return np.repeat(np.arange(count, dtype=np.float32)[:, None], 4, axis=1)


def list_splits(dataset):
    return [split for split in (dataset.train, dataset.validation, dataset.test) if split]


@given(st.lists(st.integers(3, 60), min_size=2, max_size=5), st.integers(0, 99))
def test_splits_divide_the_rows_and_keep_each_class_share(sizes, seed):
    y = np.repeat(np.arange(len(sizes)), sizes)
    dataset = Arrays(numbered(len(y)), y, split_seed=seed, task="classification").load()
    rows = np.concatenate([split.rows for split in list_splits(dataset)])
    assert sorted(rows) == list(range(len(y)))
    assert (
        np.abs(np.bincount(dataset.test.y, minlength=len(sizes)) - 0.2 * np.array(sizes)).max()
        < 1.5
    )
    assert set(dataset.train.y) == set(y)
    for split in list_splits(dataset):
        assert (split.y == y[split.x[:, 0, 0].astype(int)]).all()


@given(st.lists(st.integers(0, 29), min_size=60, max_size=120), st.sampled_from([None, 3]))
def test_duplicates_never_straddle_a_split(values, folds):
    values = np.array([*values, *range(30)])
    dataset = Arrays(numbered(30)[values], values % 2, folds=folds).load()
    seen = [set(split.x[:, 0, 0]) for split in list_splits(dataset)]
    assert len(seen) == 3 and all(a.isdisjoint(b) for a, b in combinations(seen, 2))
    assert sum(map(len, list_splits(dataset))) == len(values)


@given(st.integers(3, 25), st.integers(0, 99))
def test_groups_never_straddle_a_split(count, seed):
    groups = np.r_[np.arange(count), np.random.default_rng(seed).integers(0, count, 100)]
    y = np.arange(len(groups)) % 2
    splits = list_splits(Arrays(numbered(len(y)), y, groups=groups, split_seed=seed).load())
    assert sum(len(set(groups[split.rows])) for split in splits) == count
    assert all((split.groups == groups[split.rows]).all() for split in splits)


def test_a_copy_in_another_group_is_left_out_of_the_held_split():
    x = numbered(60)
    x[::10] = 0
    dataset = Arrays(x, np.arange(60) % 2, groups=np.arange(60) // 10).load()
    assert 0 not in dataset.test.x and 0 not in dataset.validation.x
    assert any("exact copies" in note for note in dataset.notes)


@pytest.mark.parametrize("groups", [None, np.arange(100) // 7])
def test_folds_divide_the_training_data_and_leave_the_test_split_alone(groups):
    source = Arrays(numbered(100), np.arange(100) % 2, groups=groups, folds=4)
    folds = [source.override({"fold": fold}).load() for fold in range(4)]
    held = np.concatenate([each.validation.rows for each in folds])
    assert sorted([*held, *folds[0].test.rows]) == list(range(100))
    for each in folds:
        assert (each.test.rows == folds[0].test.rows).all()
        assert sorted([*each.train.rows, *each.validation.rows]) == sorted(held)
        assert 14 <= len(each.validation) <= 26


@pytest.mark.parametrize("groups", [None, np.arange(100) // 7])
def test_nested_folds_test_on_the_fold_and_never_use_the_usual_test_split(groups):
    source = Arrays(numbered(100), np.arange(100) % 2, groups=groups, folds=4, fold=1)
    plain, nested = source.load(), source.override({"nested": "true"}).load()
    assert list(nested.test.rows) == list(plain.validation.rows)
    assert sorted([*nested.train.rows, *nested.validation.rows]) == list(plain.train.rows)


def test_the_seed_decides_the_split_and_the_fingerprint():
    source = Arrays(numbered(50), np.arange(50) % 2)
    first, again, other = source.load(), source.load(), source.override({"split_seed": "1"}).load()
    assert first.fingerprint == again.fingerprint != other.fingerprint
    assert list(first.test.rows) == list(again.test.rows) != list(other.test.rows)


@pytest.mark.parametrize(("rows", "expected"), [(100, 10), (1400, 210), (9000, 900), (40000, 3000)])
def test_the_validation_split_grows_with_the_data(rows, expected):
    dataset = Arrays(numbered(rows), np.arange(rows) % 2, test=0).load()
    assert (len(dataset.validation), dataset.test) == (expected, None)


def test_train_size_is_stratified_and_changes_no_other_split():
    source = Arrays(numbered(200), np.arange(200) % 4 == 0)
    whole, small = source.load(), source.override({"train_size": "20"}).load()
    assert list(np.bincount(small.train.y)) == [15, 5]
    assert set(small.train.rows) < set(whole.train.rows)
    assert list(small.validation.rows) == list(whole.validation.rows)
    with pytest.raises(RecipeError, match="there are 144"):
        source.override({"train_size": 150}).load()


def test_given_splits_are_honoured_and_their_copies_reported():
    x, y = numbered(60), np.arange(60) % 2
    only_validation = Arrays(x[:40], y[:40], validation=(x[40:], y[40:])).load()
    assert summarize(only_validation).splits == {"train": 40, "validation": 20}
    with_test = Arrays(x[:40], y[:40], test=(x[37:], y[37:])).load()
    assert summarize(with_test).splits == {"train": 36, "validation": 4, "test": 23}
    assert (with_test.test.x[..., 0] == x[37:]).all()
    assert any("3 of the 23" in note for note in with_test.notes)


def test_regression_targets_are_spread_over_the_splits():
    dataset = Arrays(numbered(400), np.arange(400) / 7).load()
    assert (dataset.task, dataset.test.y.shape, dataset.test.y.dtype) == (
        "regression",
        (80, 1),
        "f4",
    )
    assert list(np.bincount(dataset.test.rows // 40)) == [8] * 10


def test_a_class_too_small_to_split_is_refused_kept_or_skipped():
    source = Arrays(numbered(41), ["a", "c"] * 20 + ["b"])
    with pytest.raises(DataError, match=r"'b' \(1\)"):
        source.load()
    assert 40 in source.override({"rare_classes": "keep"}).load().train.rows
    skipped = source.override({"rare_classes": "skip"}).load()
    assert skipped.class_names == ("a", "c") and set(skipped.train.y) == {0, 1}


@pytest.mark.parametrize("options", [{"fold": 1}, {"folds": 3, "validation": 0.1}, {"test": 1}])
def test_options_at_odds_are_refused(options):
    with pytest.raises(RecipeError):
        Arrays(numbered(9), np.arange(9) % 2, **options)
