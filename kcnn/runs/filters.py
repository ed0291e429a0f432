"""Conditions on runs, typed as `model.pooling=max,mixed` or `val_accuracy>0.9`."""

import operator
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from kcnn.errors import StoreError, suggest
from kcnn.runs.names import read_value

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def check_column(name: str, columns: Collection[str]) -> None:
    if name not in columns:
        raise StoreError(f"No run has a column {name!r}. {suggest(name, columns)}")


def parse_filter(text: str, columns: Collection[str]) -> Callable[[Mapping[str, Any]], bool]:
    parts = re.fullmatch(r"([^<>=!]+)(<=|>=|!=|==?|<|>)(.+)", text, re.DOTALL)
    if not parts:
        raise StoreError(
            f"Expected a filter such as model.pooling=max or val_accuracy>0.9; got {text!r}."
        )
    name, sign, given = (part.strip() for part in parts.groups())
    check_column(name, columns)
    if sign in _ORDERS:
        bound = _read(given)
        if not is_number(bound):
            raise StoreError(f"{text!r} compares with {given!r}, which is not a number.")
        return lambda row: is_number(row.get(name)) and _ORDERS[sign](row[name], bound)
    wanted = [given, _read(given), _read(f"[{given}]"), *map(_read, given.split(","))]
    return lambda row: (row.get(name) in wanted) != (sign == "!=")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and value == value


def _read(text: str) -> Any:
    text = text.strip()
    try:
        return float(text)
    except ValueError:
        return {"none": None, "true": True, "false": False}.get(text.lower(), read_value(text))
