"""Frozen options, search spaces and dotted overrides."""

from kcnn.config.options import Many, Options, explaining, parse_assignments
from kcnn.config.space import Choice, LogRange, Range, Space, parse_dimension

__all__ = [
    "Choice",
    "LogRange",
    "Many",
    "Options",
    "Range",
    "Space",
    "explaining",
    "parse_assignments",
    "parse_dimension",
]
