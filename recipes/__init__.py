"""The recipes that come with kcnn, one experiment a file. Calling this package lists them."""

import ast
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from kcnn.console import Result, make_table
from kcnn.errors import RecipeError, suggest


@dataclass(frozen=True, repr=False)
class Listing(Result):
    questions: dict[str, str]

    def as_dict(self) -> dict[str, Any]:
        return {"recipes": [{"name": n, "question": q} for n, q in self.questions.items()]}

    def __rich__(self) -> RenderableType:
        return make_table(["recipe", "question"], self.questions.items())


@dataclass(frozen=True, repr=False)
class SourceCode(Result):
    name: str
    source: str

    def as_dict(self) -> dict[str, Any]:
        return {"name": self.name, "source": self.source}

    def __rich__(self) -> RenderableType:
        return Text(self.source.rstrip())


def recipe_files() -> dict[str, Path]:
    return {file.stem: file for file in sorted(Path(__file__).parent.glob("[!_]*.py"))}


def show_recipes(name: str | None = None) -> Listing | SourceCode:
    """Each recipe's question, or the source of one, to copy and edit."""
    sources = {stem: file.read_text("utf-8") for stem, file in recipe_files().items()}
    if name is None:
        texts = {stem: ast.get_docstring(ast.parse(code)) or "" for stem, code in sources.items()}
        return Listing({stem: text.partition("\n")[0] for stem, text in texts.items()})
    if name not in sources:
        raise RecipeError(f"There is no recipe {name!r}. {suggest(name, sources)}")
    return SourceCode(name, sources[name])


class _CallablePackage(ModuleType):
    """`kcnn.recipes` names both this package and the function behind `kcnn recipes`."""

    __call__ = staticmethod(show_recipes)


sys.modules[__name__].__class__ = _CallablePackage
