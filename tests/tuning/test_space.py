import itertools
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcnn import Choice, LogRange, Range
from kcnn.errors import RecipeError
from kcnn.tuning.oracles import propose
from kcnn.tuning.space import SearchSpace
from tests.tuning.doubles import RATE, make_recipe

POOLINGS = Choice("mixed", "max", "stochastic", "spectral")


def make_space(dimensions, **changes):
    return SearchSpace(make_recipe(dimensions, **changes), dimensions)


def draw(space, count, tuner="random"):
    taken = []
    for point in propose(space, tuner, lambda: taken):
        if len(taken) == count:
            break
        if all(point != trial.point for trial in taken):
            taken.append(SimpleNamespace(point=point))
    return [space.values(trial.point) for trial in taken]


@pytest.mark.parametrize("tuner", ["hyperband", "random", "grid"])
def test_the_recipes_own_values_come_first_and_then_every_choice(tuner):
    dimensions = {
        "model.pooling": POOLINGS,
        "model.conv": Choice("standard", "tiled"),
        RATE: LogRange(1e-4, 1e-1),
    }
    first = draw(make_space(dimensions), 4, tuner)
    assert first[0] == {"model.pooling": "max", "model.conv": "standard", RATE: 0.01}
    assert {each["model.pooling"] for each in first} == set(POOLINGS.values)
    assert {each["model.conv"] for each in first} == {"standard", "tiled"}


def test_own_values_outside_the_space_are_not_tried():
    space = make_space({"model.pooling": Choice("mixed", "sum"), RATE: LogRange(0.1, 0.5)})
    assert space.values(space.own) == {"model.pooling": "mixed", RATE: 0.1}


def test_choices_keep_their_types_and_typed_text_finds_the_own_value():
    dimensions = {
        "model.batchnorm": Choice(True, False),
        "model.filters": Choice("[8, 8]", "[4]"),
        "training.clipnorm": Choice(1.0, None),
    }
    found = draw(make_space(dimensions), 100)
    assert found[0] == {"model.batchnorm": False, "model.filters": "[4]", "training.clipnorm": None}
    assert len(found) == 8 and {type(each["model.batchnorm"]) for each in found} == {bool}


@given(st.integers(1, 6), st.integers(1, 6), st.sampled_from(["random", "grid"]))
def test_a_small_space_is_exhausted(first, second, tuner):
    dimensions = {"training.batch_size": Range(1, first + 1), "model.l2": Choice(*range(second))}
    found = {tuple(each.values()) for each in draw(make_space(dimensions), 100, tuner)}
    assert found == set(itertools.product(range(1, first + 2), range(second)))


def test_a_conditional_dimension_counts_only_where_it_applies():
    tile = "model.conv_options.tile_size"
    dimensions = {
        tile: Choice(2, 3, 4, when={"model.conv": "tiled"}),
        "model.conv": Choice("standard", "tiled"),
    }
    expected = [{"model.conv": "standard"}, *({"model.conv": "tiled", tile: n} for n in (2, 3, 4))]
    for tuner in "grid", "random":
        assert draw(make_space(dimensions), 100, tuner) == expected


def test_seed_0_is_a_seed_and_neighbours_share_nothing():
    def rates(seed):
        return [
            each[RATE] for each in draw(make_space({RATE: LogRange(1e-6, 1)}, seed=seed), 9)[1:]
        ]

    assert rates(0) == rates(0)
    assert not set(rates(1)) & set(rates(2))


def test_a_log_range_is_sampled_by_decade():
    rates = [each[RATE] for each in draw(make_space({RATE: LogRange(1e-5, 1e-1)}), 200)]
    assert min(rates) >= 1e-5 and max(rates) <= 1e-1
    assert 80 < sum(rate < 1e-3 for rate in rates) < 120


@pytest.mark.parametrize(
    ("dimensions", "message"),
    [
        ({"model.pooling": Choice("max", "mxed")}, "Did you mean 'mixed'"),
        ({"model.poolng": Choice("max")}, "Did you mean 'model.pooling'"),
        ({"model.dropout": Range(2.0, 3.0)}, "less than 1"),
        ({"seed": Range(0, 9)}, "kcnn study"),
        (
            {
                "model.l1": Choice(0, when={"model.l2": 0}),
                "model.l2": Choice(0, when={"model.l1": 0}),
            },
            "loop",
        ),
    ],
)
def test_a_mistaken_space_is_refused_before_any_training(dimensions, message):
    with pytest.raises(RecipeError, match=message):
        make_space(dimensions).check()
