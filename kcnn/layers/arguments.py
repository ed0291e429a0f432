"""Checks of constructor arguments. Each error states the rule, then the value received."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias, TypeVar

from kcnn.errors import KcnnError

PerAxis: TypeAlias = int | Sequence[int]
Number = TypeVar("Number", int, float)


class LayerError(KcnnError, ValueError):
    """A layer's arguments or input are wrong. It is a ValueError, as Keras's own are."""


def require(holds: bool, name: str, rule: str, value: object) -> None:
    if not holds:
        raise LayerError(f"`{name}` must be {rule}. Received: {name}={value!r}")


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_count(value: Any) -> bool:
    return is_number(value) and isinstance(value, Integral) and int(value) >= 1


def check_count(name: str, value: int) -> int:
    require(_is_count(value), name, "a positive integer", value)
    return int(value)


def check_counts(name: str, value: PerAxis) -> int | tuple[int, ...]:
    """A positive integer, or one for each spatial axis."""
    values = value if isinstance(value, Sequence) else [value]
    holds = 1 <= len(values) <= 3 and all(map(_is_count, values))
    require(holds, name, "a positive integer, or one for each of 1 to 3 spatial axes", value)
    return tuple(map(int, value)) if isinstance(value, Sequence) else int(value)


def check_fraction(name: str, value: float) -> float:
    require(is_number(value) and 0 <= value <= 1, name, "a number from 0 to 1", value)
    return float(value)


def check_choice(name: str, value: str, choices: Sequence[str]) -> str:
    choice = value.lower() if isinstance(value, str) else value
    require(choice in choices, name, f"one of {', '.join(map(repr, choices))}", value)
    return choice


def per_axis(name: str, value: Number | Sequence[Number], rank: int) -> tuple[Number, ...]:
    if not isinstance(value, Sequence):
        return (value,) * rank
    require(len(value) == rank, name, f"one number, or {rank} for {rank}-D input", value)
    return tuple(value)
