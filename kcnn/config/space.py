"""What a search may vary: one dimension for each dotted path."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_serializer, model_validator
from pydantic_core import to_jsonable_python

from kcnn.config.code import import_named, import_path
from kcnn.config.options import Options
from kcnn.errors import RecipeError


def _freeze(value: Any) -> Any:
    """JSON has only lists; a stored choice must still equal the one that was written."""
    return tuple(map(_freeze, value)) if isinstance(value, list | tuple) else value


def _freeze_many(value: Any) -> Any:
    return _freeze(value if isinstance(value, list | tuple) else [value])


Values = Annotated[tuple[Any, ...], BeforeValidator(_freeze_many)]


class Dimension(Options):
    """`when={"model.conv": "tiled"}` searches this dimension only where another has that value."""

    when: dict[str, Values] = Field(default_factory=dict)

    @field_serializer("when", "values", when_used="json", check_fields=False)
    def _name_classes(self, value: Any) -> Any:
        return to_jsonable_python(value, fallback=import_path)


class Choice(Dimension):
    """One of the values given: names, numbers, tuples, None or layer classes."""

    kind: Literal["choice"] = "choice"
    values: Values = Field(min_length=1)

    def __init__(self, *options: Any, **fields: Any) -> None:
        fields.setdefault("values", options)
        super().__init__(**fields)


class Range(Dimension):
    """A number between two bounds, both included; whole if both bounds are."""

    kind: Literal["range"] = "range"
    low: int | float = Field(kw_only=False)
    high: int | float = Field(kw_only=False)

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"a range needs low < high; got {self.low} and {self.high}.")
        return self


class LogRange(Dimension):
    """A positive number between two bounds, with each factor of ten equally likely."""

    kind: Literal["log_range"] = "log_range"
    low: float = Field(kw_only=False)
    high: float = Field(kw_only=False)

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if not 0 < self.low < self.high:
            raise ValueError(f"a log range needs 0 < low < high; got {self.low} and {self.high}.")
        return self


Space = dict[str, Annotated[Choice | Range | LogRange, Field(discriminator="kind")]]


def _read_float(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise RecipeError(f"A range's bounds are numbers; got {text!r}.") from None


def parse_dimension(text: str) -> Choice | Range | LogRange:
    """`max,mixed`, `[16,32],[32,64]`, `0.0..0.5` or `log:1e-4..1e-2`."""
    if bounds := re.fullmatch(r"(log:)?([-+.\de]{1,30}?)\.\.([-+.\de]{1,30})", text.strip()):
        kind: Any = LogRange if bounds[1] else Range
        # Left to itself, the validator would read 0.0..1.0 as the whole numbers 0 and 1.
        whole = all(bound.lstrip("+-").isdigit() for bound in bounds.group(2, 3))
        return kind(*(bound if whole else _read_float(bound) for bound in bounds.group(2, 3)))
    items = [item.strip() for item in re.findall(r"\s*[\[(][^\[\]()]*[\])]|[^,]+", text)]
    if not any(items):
        raise RecipeError(f"Expected values such as a,b,c or a range such as 1..5; got {text!r}.")
    return Choice(*(import_named(item) for item in items if item))
