"""How many cases a test takes: fewer on JAX, which compiles each of them."""

import pytest
from hypothesis import settings

from tests.layers.running import BACKEND


def examples(count):
    return settings(max_examples=count // 3 if BACKEND == "jax" else count)


def each_rank(names):
    """Each name at each rank, counted from 0; on JAX, each name at one rank."""
    pairs = [
        (name, rank)
        for index, name in enumerate(names)
        for rank in ([index % 3] if BACKEND == "jax" else range(3))
    ]
    return pytest.mark.parametrize(("name", "rank"), pairs)
