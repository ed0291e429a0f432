from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kcnn import Choice, LogRange, Range, Recipe
from kcnn.config import parse_assignments, parse_dimension
from kcnn.errors import RecipeError

PATHS = sorted(Recipe().flatten())
TYPED = st.text("0123456789,.-+e[]()=: nonetrumax\"'{}", max_size=12) | st.text(max_size=12)


def test_typed_text_becomes_values():
    typed = ["model.filters=8,16", "training.clipnorm=1.5", "model.pooling=None", "seed=3"]
    recipe = Recipe().override(parse_assignments(typed))
    assert (recipe.model.filters, recipe.training.clipnorm) == ((8, 16), 1.5)
    assert (recipe.model.pooling, recipe.seed) == (None, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.poolng": "max"}, "Did you mean 'model.pooling'"),
        ({"epochs": 3}, "Did you mean 'training.epochs'"),
        ({"model.pooling": "mixd"}, "Did you mean 'mixed'"),
        ({"training.epochs": "0"}, "training.epochs: .* got '0'"),
        ({"training.learning_rate": "nan"}, "finite"),
        ({"space": {"model.poling": Choice("max")}}, "Did you mean 'model.pooling'"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(RecipeError, match=message):
        Recipe().override(changes)


def test_a_recipe_survives_json():
    space = {"model.filters": Choice((8,), (8, 16)), "model.l2": LogRange(1e-5, 1e-3)}
    recipe = Recipe(space=space).override({"training.augmentation.mixup": 0.2})
    assert Recipe.model_validate_json(recipe.model_dump_json()) == recipe


@settings(max_examples=400)
@given(st.sampled_from(PATHS), TYPED)
def test_any_override_is_refused_plainly_or_survives_json(path, text):
    with suppress(RecipeError):
        recipe = Recipe().override(parse_assignments([f"{path}={text}"]))
        assert Recipe.model_validate_json(recipe.model_dump_json()).flatten() == recipe.flatten()


@pytest.mark.parametrize(
    ("text", "dimension"),
    [
        ("max, mixed", Choice("max", "mixed")),
        ("[16,32],[32,64]", Choice("[16,32]", "[32,64]")),
        ("1..5", Range(1, 5)),
        ("log:1e-4..1e-2", LogRange(1e-4, 1e-2)),
    ],
)
def test_dimensions_can_be_typed(text, dimension):
    assert parse_dimension(text) == dimension


@settings(max_examples=400)
@given(TYPED | st.builds("{}..{}".format, TYPED, TYPED))
def test_any_dimension_is_read_or_refused_plainly(text):
    with suppress(RecipeError):
        assert isinstance(parse_dimension(text), Choice | Range | LogRange)
