"""What several commands take."""

from collections.abc import Sequence
from typing import Annotated, Any

from cyclopts import Parameter

Target = Annotated[
    str, Parameter(help="A recipe's name or file, a built-in data set, or a path to data.")
]
Assignment = Annotated[
    str, Parameter(name="KEY=VALUE", help="Changes to the recipe, such as model.pooling=mixed.")
]
Data = Annotated[str | None, Parameter(help="Data to use in place of the recipe's own.")]
Name = Annotated[str | None, Parameter(help="What to call it in later commands.")]
RunReference = Annotated[str, Parameter(help="A run's id, the start of it, or its name.")]


def read_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    from kcnn.config import parse_assignments  # pydantic would double the time of --help

    return parse_assignments(list(assignments))
