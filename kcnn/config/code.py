"""Users' own classes in a recipe: stored by import path, and imported only when named."""

import importlib
import importlib.util
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from kcnn.errors import RecipeError


def import_path(value: Any) -> str:
    """`module:name` of a class or function, or of an instance's class."""
    named = value if hasattr(value, "__qualname__") else type(value)
    module = _script_name() if named.__module__ == "__main__" else named.__module__
    return f"{module}:{named.__qualname__}"


def _script_name() -> str:
    """A script's classes go by its file's name, as they do when another program imports it."""
    return Path(getattr(sys.modules["__main__"], "__file__", "__main__")).stem


def find_imported(path: str) -> Any:
    """What `module:name` refers to, or None. Imports nothing, so a stored path runs no code."""
    module, _, name = path.rpartition(":")
    return reduce(
        lambda owner, part: getattr(owner, "__dict__", {}).get(part),
        name.split("."),
        sys.modules.get("__main__" if module == _script_name() else module),
    )


def import_file(file: Path) -> ModuleType:
    """Runs a Python file that the user named, once, as a module that may import its neighbours."""
    file = file.resolve()
    if not file.is_file():
        raise RecipeError(f"There is no Python file {str(file)!r}.")
    name = file.stem.replace(".", "_")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    # A file called like another module (`random.py`) must not take that module's place.
    while (taken := importlib.util.find_spec(name)) and taken.origin != str(file):
        name += "_"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        if spec is None or spec.loader is None:
            raise RecipeError(f"{str(file)!r} is not a Python file.")
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def import_named(value: Any) -> Any:
    """The class that a user typed as `file.py:Name`; any other value as it is."""
    file, _, name = value.rpartition(":") if isinstance(value, str) else ("", "", "")
    if not file.endswith(".py"):
        return value
    module = import_file(Path(file))
    if not hasattr(module, name):
        raise RecipeError(f"{file} defines no {name!r}.")
    return getattr(module, name)
