"""The commands about one recipe or one run."""

import kcnn
from kcnn.cli.arguments import Assignment, Data, Name, Target, read_overrides
from kcnn.console import Result


def train(
    target: Target | None = None,
    /,
    *overrides: Assignment,
    data: Data = None,
    seeds: int = 1,
    resume: str | None = None,
    name: Name = None,
) -> Result:
    """Train a recipe, or the default one for some data, and score it.

    Args:
        seeds: Train this many times, with consecutive seeds.
        resume: An interrupted run, to go on from its last epoch.
    """
    changes = read_overrides(overrides)
    return kcnn.train(target, changes, data=data, seeds=seeds, resume=resume, name=name)


def describe(target: Target, /, *overrides: Assignment, data: Data = None) -> Result:
    """Show the data, and each layer's shape, parameters, FLOPs and receptive field."""
    return kcnn.describe(target, read_overrides(overrides), data=data)


def recipes(name: str | None = None, /) -> Result:
    """List the recipes that come with kcnn, or print one to copy and edit.

    Args:
        name: The recipe to print.
    """
    return kcnn.recipes.show_recipes(name)
