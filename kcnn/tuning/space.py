"""The points of a recipe's search space, and the recipe that each stands for."""

import math
import random
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic_core import to_jsonable_python

from kcnn.config import Choice, LogRange, Range
from kcnn.config.code import import_path
from kcnn.errors import RecipeError

if TYPE_CHECKING:
    from kcnn.experiment import Recipe

Dimension = Choice | Range | LogRange
# A number for each active dimension: of a Choice, the position of its value.
Point = dict[str, float]

_GRID_POINTS = 5
_WHOLE_GRID_POINTS = 10


class SearchSpace:
    def __init__(self, recipe: "Recipe", dimensions: Mapping[str, Dimension]) -> None:
        self.recipe = recipe
        if "seed" in dimensions:
            raise RecipeError("The best seed says nothing of a network. Use `kcnn study --seeds`.")
        parents = {path: set(dimension.when) for path, dimension in dimensions.items()}
        try:
            list(TopologicalSorter(parents).static_order())
        except CycleError as error:
            raise RecipeError(f"Conditions form a loop: {' -> '.join(error.args[1])}.") from None
        self.dimensions: dict[str, Dimension] = {}
        for path in dimensions:
            self._add(path, dimensions)
        self.own = self.activate({path: self._nearest(path) for path in self.dimensions})

    def _add(self, path: str, dimensions: Mapping[str, Dimension]) -> None:
        """In the order given, but each after those that it depends on."""
        for parent in dimensions[path].when:
            if isinstance(dimensions.get(parent), Choice):
                self._add(parent, dimensions)
            elif parent in dimensions:
                raise RecipeError(f"{path} depends on {parent}, which must then be a Choice.")
        self.dimensions[path] = dimensions[path]

    def _same(self, path: str, one: Any, other: Any) -> bool:
        """Whether two values set a field alike, as the text "32" and the number 32 do."""
        if one == other or str(one) == str(other):
            return True
        try:
            first, second = (self.recipe.override({path: v}).value_at(path) for v in (one, other))
        except RecipeError:
            return False
        return bool(first == second)

    def _nearest(self, path: str) -> float:
        dimension, own = self.dimensions[path], self.recipe.value_at(path)
        if isinstance(dimension, Choice):
            same = (at for at, value in enumerate(dimension.values) if self._same(path, value, own))
            return next(same, 0)
        if not isinstance(own, int | float):
            return _spread(dimension, 3)[1]
        nearest = min(max(own, dimension.low), dimension.high)
        return round(nearest) if is_whole(dimension) else float(nearest)

    def values(self, point: Point) -> dict[str, Any]:
        dimensions = self.dimensions
        return {
            path: choice.values[int(at)] if isinstance(choice := dimensions[path], Choice) else at
            for path, at in point.items()
        }

    def spell(self, point: Point) -> dict[str, Any]:
        """The point's values as JSON."""
        return to_jsonable_python(self.values(point), fallback=import_path)

    def apply(self, point: Point) -> "Recipe":
        return self.recipe.override(self.values(point))

    def _is_active(self, path: str, point: Point) -> bool:
        values = self.values(point)
        return all(
            (parent in point or parent not in self.dimensions)
            and any(
                self._same(parent, values.get(parent, self.recipe.value_at(parent)), value)
                for value in wanted
            )
            for parent, wanted in self.dimensions[path].when.items()
        )

    def activate(self, full: Point) -> Point:
        """Keeps the dimensions whose conditions hold."""
        point: Point = {}
        for path in self.dimensions:
            if self._is_active(path, point):
                point[path] = full[path]
        return point

    def own_with(self, changes: Point) -> Point:
        """The recipe's own point with these changes, and with whatever they depend on."""
        full = {path: self._nearest(path) for path in self.dimensions} | changes
        needed = set(changes)
        for path in reversed(self.dimensions):
            for parent, wanted in self.dimensions[path].when.items() if path in needed else ():
                if isinstance(choice := self.dimensions.get(parent), Choice):
                    needed.add(parent)
                    fitting = [
                        at
                        for at, value in enumerate(choice.values)
                        if any(self._same(parent, value, each) for each in wanted)
                    ]
                    if fitting and full[parent] not in fitting and parent not in changes:
                        full[parent] = fitting[0]
        return self.activate(full)

    def choices(self) -> list[tuple[str, int]]:
        """Each value of each Choice."""
        return [
            (path, at)
            for path, dimension in self.dimensions.items()
            if isinstance(dimension, Choice)
            for at in range(len(dimension.values))
        ]

    def axis(self, path: str) -> list[float]:
        """A dimension's grid, which holds the recipe's own value."""
        dimension = self.dimensions[path]
        if isinstance(dimension, Choice):
            return list(range(len(dimension.values)))
        if is_whole(dimension) and dimension.high - dimension.low < _WHOLE_GRID_POINTS:
            return list(range(int(dimension.low), int(dimension.high) + 1))
        points, own = _spread(dimension, _GRID_POINTS), self._nearest(path)
        if own not in points:
            points[min(range(1, _GRID_POINTS - 1), key=lambda at: abs(points[at] - own))] = own
        return points

    def grid(self, start: Point | None = None, depth: int = 0) -> Iterator[Point]:
        point = start or {}
        if depth == len(self.dimensions):
            yield point
        elif self._is_active(path := list(self.dimensions)[depth], point):
            for at in self.axis(path):
                yield from self.grid(point | {path: at}, depth + 1)
        else:
            yield from self.grid(point, depth + 1)

    def check(self) -> None:
        """Refuses a misspelt key or value: one that is valid beside nothing else in the space."""
        chance = random.Random(0)
        axes = {path: self.axis(path) for path in self.dimensions}
        middles = [
            (path, axes[path][len(axes[path]) // 2])
            for path, dimension in self.dimensions.items()
            if not isinstance(dimension, Choice)
        ]
        for path, at in [*self.choices(), *middles]:
            errors = []
            for attempt in range(50):
                others = {key: chance.choice(axis) for key, axis in axes.items()} if attempt else {}
                try:
                    self.apply(self.own_with(others | {path: at}))
                    break
                except RecipeError as error:
                    errors.append(error)
            else:
                raise errors[0]


def is_whole(dimension: Dimension) -> bool:
    return isinstance(dimension, Range) and {type(dimension.low), type(dimension.high)} == {int}


def tidy(dimension: Range | LogRange, value: float) -> float:
    """Three digits are as many as a search can tell apart, and fit in a table."""
    if is_whole(dimension):
        return round(value)
    width = value if isinstance(dimension, LogRange) else dimension.high - dimension.low
    rounded = round(float(value), 2 - math.floor(math.log10(width)))
    return float(min(max(rounded, dimension.low), dimension.high))


def _spread(dimension: Range | LogRange, count: int) -> list[float]:
    spaced = np.geomspace if isinstance(dimension, LogRange) else np.linspace
    return [tidy(dimension, value) for value in spaced(dimension.low, dimension.high, count)]
