"""Users' own code: sending it to workers that cannot import it, and noticing when it changes."""

import inspect
import io
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from kcnn.errors import RecipeError


@cache
def is_users(module_name: str) -> bool:
    """Whether a module is the user's own, rather than one that workers have installed too."""
    if module_name == "__main__":
        return True
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if not file or module_name.partition(".")[0] == "kcnn":
        return False
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return not any(Path(file).is_relative_to(folder) for folder in installed)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.registered: list[ModuleType] = []
        self.code: list[Any] = []

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType | ModuleType):
            name = value.__name__ if isinstance(value, ModuleType) else value.__module__
            if name and is_users(name):
                self.code.append(value)
                if name not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(sys.modules[name])
                    self.registered.append(sys.modules[name])
        return super().reducer_override(value)


def _pickle(value: object) -> tuple[bytes, list[Any]]:
    buffer = io.BytesIO()
    pickler = _Pickler(buffer)
    try:
        pickler.dump(value)
    except Exception as error:
        raise RecipeError(
            f"The recipe cannot be sent to a worker: {error}. Its layers and callbacks must not "
            "hold or refer to open files, locks or connections; open those when training begins."
        ) from None
    finally:
        for module in pickler.registered:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue(), pickler.code


def pack(value: object) -> bytes:
    """A pickle that holds the user's classes and functions themselves, not their names."""
    return _pickle(value)[0]


def describe_code(value: object) -> list[str]:
    """The text of the user's functions and methods in `value`, with the constants they read."""
    return sorted({line for code in _pickle(value)[1] for line in _describe(code)})


def _describe(code: Any) -> Iterator[str]:
    named = {name: value for name, value in vars(code).items() if not name.startswith("__")}
    if isinstance(code, FunctionType):
        with suppress(OSError):
            yield inspect.getsource(code)
        yield code.__code__.co_code.hex()
        seen = inspect.getclosurevars(code)
        named = {**seen.globals, **seen.nonlocals}
    yield from (f"{k}={v!r}" for k, v in named.items() if isinstance(v, int | float | str))


def find_arguments(instance: object) -> dict[str, Any]:
    """The plain arguments that an object, such as a callback, keeps under their own names."""
    parameters = inspect.signature(type(instance)).parameters
    return {
        name: value
        for name, parameter in parameters.items()
        if isinstance(value := getattr(instance, name, None), int | float | str)
        and value != parameter.default
    }
