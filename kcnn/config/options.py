"""Frozen, validated options, addressed by dotted paths."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, from_json

from kcnn.errors import RecipeError, suggest

Item = TypeVar("Item")


def as_sequence(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip("[]() ").split(",") if item.strip()]
    return [value] if isinstance(value, int | float) else value


# A tuple that may also be typed as `32,64`, as `[32, 64]` or as one value.
Many = Annotated[tuple[Item, ...], BeforeValidator(as_sequence)]

if TYPE_CHECKING:
    _Constructor = type
else:

    class _Constructor(type(BaseModel)):
        """Adds positional arguments and plain error messages to a call of the class."""

        def __call__(cls, *values: Any, **fields: Any) -> Any:
            names = [name for name, field in cls.model_fields.items() if field.kw_only is False]
            named = dict(zip(names, values, strict=False))
            with explaining():
                return super().__call__(*values[len(named) :], **named, **fields)


class Options(BaseModel, metaclass=_Constructor):
    """A frozen group of options. A field declared with `kw_only=False` may be positional."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_names(cls, fields: Any) -> Any:
        for name in fields if isinstance(fields, Mapping) else ():
            if name not in cls.model_fields:
                raise ValueError(f"unknown option {name!r}. {suggest(name, cls.model_fields)}")
        return fields

    def override(self, changes: Mapping[str, Any]) -> Self:
        """A copy with the fields at these dotted paths replaced, validated again.

        Values may be text, as typed on a command line; `none` clears a field.
        """
        return _replace(self, changes, prefix="", root=self)

    def follow(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """New values for the fields that must change when these do."""
        return {}

    def flatten(self) -> dict[str, Any]:
        """Every option as a JSON value, by dotted path."""
        return dict(_walk(self.model_dump(mode="json"), prefix=""))

    def value_at(self, path: str) -> Any:
        value: Any = self
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else getattr(value, name)
        return value


@contextmanager
def explaining(prefix: str = "") -> Iterator[None]:
    """Turns pydantic's report into one plain line for each wrong option."""
    try:
        yield
    except ValidationError as error:
        lines: dict[object, str] = {}
        for problem in error.errors():  # a union reports once for each member: keep the first
            lines.setdefault(problem["loc"][:2], _explain(problem, prefix))
        raise RecipeError("\n".join(lines.values())) from None


def _explain(problem: ErrorDetails, prefix: str) -> str:
    names = [part for part in problem["loc"] if isinstance(part, str) and part.isidentifier()]
    path = (prefix + ".".join(names)).rstrip(".")
    if problem["type"] == "value_error":
        reason = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        reason = "a value is required."
    else:
        reason = f"{problem['msg'][0].lower()}{problem['msg'][1:]}; got {problem['input']!r:.80}."
    return f"{path}: {reason}" if path else reason


def _replace(node: Any, changes: Mapping[str, Any], prefix: str, root: Options) -> Any:
    fields = dict(node)
    nested: dict[str, dict[str, Any]] = defaultdict(dict)
    for path, value in changes.items():
        name, dot, rest = path.partition(".")
        if isinstance(node, Options) and name not in fields:
            raise _unknown_path(prefix + path, root)
        if dot:
            nested[name][rest] = value
        else:
            fields[name] = _read_text(value, typed=isinstance(node, Options))
    replaced = [path for path in changes if "." not in path]
    for name, inner in nested.items():
        if not isinstance(fields.get(name), Options | dict):
            raise _unknown_path(f"{prefix}{name}.{next(iter(inner))}", root)
        fields[name] = _replace(fields[name], inner, f"{prefix}{name}.", root)
    if not isinstance(node, Options):
        return fields
    with explaining(prefix):
        return type(node).model_validate(fields | node.follow({n: fields[n] for n in replaced}))


def _read_text(value: Any, typed: bool) -> Any:
    """Typed fields convert text themselves; the entries of a plain dict are read as JSON."""
    if not isinstance(value, str):
        return value
    if value.lower() in ("none", "null"):
        return None
    if not typed:
        with suppress(ValueError):
            return from_json(value)
    return value


def _unknown_path(path: str, root: Options) -> RecipeError:
    known = root.flatten()
    same_name = [key for key in known if key.rpartition(".")[2] == path.rpartition(".")[2]]
    hint = f"Did you mean {same_name[0]!r}?" if same_name else suggest(path, known)
    return RecipeError(f"Unknown option {path!r}. {hint}")


def _walk(tree: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _walk(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def parse_assignments(assignments: list[str] | tuple[str, ...]) -> dict[str, str]:
    """`["training.epochs=3"]` as `{"training.epochs": "3"}`."""
    changes = {}
    for assignment in assignments:
        path, equals, value = assignment.partition("=")
        if not (equals and path.strip()):
            raise RecipeError(f"Expected key=value, such as training.epochs=3; got {assignment!r}.")
        changes[path.strip()] = value
    return changes
