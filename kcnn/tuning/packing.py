"""Users' own code: sending it to workers that cannot import it, and noticing when it changes."""

import dis
import inspect
import io
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from kcnn.data.pool import digest
from kcnn.errors import RecipeError

_SCALAR = int | float | str | None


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
    """The user's functions and methods in `value`, with the constants that they read."""
    return sorted({line for code in _pickle(value)[1] for line in _describe(code)})


def _describe(code: Any) -> Iterator[str]:
    named = {name: value for name, value in vars(code).items() if not name.startswith("__")}
    if isinstance(code, FunctionType):
        named = dict(inspect.getclosurevars(code).nonlocals)
        yield describe_value((code.__defaults__, code.__kwdefaults__))
        for block in _list_blocks(code.__code__):
            yield describe_value(
                (block.co_qualname, block.co_code.hex(), block.co_names, block.co_consts)
            )
            read = (op.argval for op in dis.get_instructions(block) if op.opname == "LOAD_GLOBAL")
            named |= {name: code.__globals__.get(name) for name in read}
    yield from (f"{name}={describe_value(value)}" for name, value in named.items())


def _list_blocks(code: CodeType) -> Iterator[CodeType]:
    """With those of the comprehensions and functions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_blocks(constant)


def describe_value(value: Any) -> str:
    """Numbers, text and arrays, in any container. Of anything else, only its type."""
    if isinstance(value, np.ndarray | np.generic):
        return digest(np.atleast_1d(value))
    if isinstance(value, dict):
        return describe_value(list(value.items()))
    if isinstance(value, tuple | list | set | frozenset):
        parts = map(describe_value, value)
        return f"[{', '.join(parts if isinstance(value, Sequence) else sorted(parts))}]"
    return repr(value) if isinstance(value, _SCALAR) else type(value).__qualname__


def find_arguments(instance: object) -> dict[str, Any]:
    """The plain arguments that an object, such as a callback, keeps under their own names."""
    parameters = inspect.signature(type(instance)).parameters
    return {
        name: value
        for name, parameter in parameters.items()
        if (value := getattr(instance, name, None)) is not None
        and _is_plain(value)
        and value != parameter.default
    }


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return _is_plain(list(value.items()))
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return isinstance(value, _SCALAR | FunctionType)
