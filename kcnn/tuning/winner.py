"""A recipe as the text of a recipe file that runs."""

import sys
from pathlib import Path
from typing import Any

import kcnn
from kcnn import data, models
from kcnn.config import Options
from kcnn.experiment import Recipe
from kcnn.internals import name_public_module
from kcnn.tuning.packing import find_arguments, is_users

_WIDTH = 100


def write_recipe(recipe: Recipe, summary: str) -> str:
    writer = _Writer()
    fields = {name: value for name, value in recipe if name not in ("space", "name")}
    if isinstance(recipe.data, data.Arrays):
        summary += "\n\nIt was found on arrays in memory: give them again as data."
    body = writer.call(writer.name(Recipe), fields, indent=0, fold=True)
    docstring = summary.replace("\\", "\\\\").replace('"', '\\"')
    imports = [f"from kcnn import {', '.join(sorted(writer.public))}", *sorted(writer.imports)]
    main = 'if __name__ == "__main__":\n    main(recipe)\n'
    return "\n\n".join([f'"""{docstring}"""', "\n".join(imports), f"recipe = {body}", main])


class _Writer:
    def __init__(self) -> None:
        self.public = {"main"}
        self.imports: set[str] = set()

    def name(self, code: Any) -> str:
        """An expression for a class or function."""
        name, module = code.__qualname__, code.__module__
        if is_users(module) and (file := getattr(sys.modules[module], "__file__", None)):
            self.imports |= {"from kcnn.config.code import import_named"}
            return f"import_named({f'{Path(file).resolve()}:{name}'!r})"
        for room in data, models:
            if getattr(room, name, None) is code:
                self.public.add(short := room.__name__.removeprefix("kcnn."))
                return f"{short}.{name}"
        if module.startswith("kcnn.") and getattr(kcnn, name, None) is code:
            self.public.add(name)
        else:
            self.imports.add(f"from {name_public_module(code)} import {name.partition('.')[0]}")
        return name

    def call(self, name: str, fields: dict[str, Any], indent: int, fold: bool = False) -> str:
        parts = [f"{key}={self.value(value, indent + 4)}" for key, value in fields.items()]
        line = f"{name}({', '.join(parts)})"
        if not fold and indent + len(line) < _WIDTH - 20 and "\n" not in line:
            return line
        inside = "".join(f"{' ' * (indent + 4)}{part},\n" for part in parts)
        return f"{name}(\n{inside}{' ' * indent})"

    def value(self, value: Any, indent: int) -> str:
        if isinstance(value, data.Arrays):  # by fingerprint: no other data may stand in unasked
            stored = value.model_dump(mode="json", exclude_none=True, exclude_defaults=True)
            return f"{self.name(data.Arrays)}.model_validate({stored!r})"
        if isinstance(value, Options):
            changed = {
                name: given
                for name, field in type(value).model_fields.items()
                if (given := getattr(value, name)) != field.get_default(call_default_factory=True)
                or field.kw_only is False
            }
            return self.call(self.name(type(value)), changed, indent)
        if isinstance(value, tuple | list):
            items = [self.value(item, indent) for item in value]
            return f"({', '.join(items)}{',' * (len(items) == 1)})"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{k!r}: {self.value(v, indent)}' for k, v in value.items())}}}"
        if value is None or isinstance(value, int | float | str | Path):
            return repr(str(value) if isinstance(value, Path) else value)
        if hasattr(value, "__qualname__"):
            return self.name(value)
        return self.call(self.name(type(value)), find_arguments(value), indent)
