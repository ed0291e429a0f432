"""Labels and splits from the names of folders and files."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from kcnn.data.pool import Part, find_part
from kcnn.errors import RecipeError

_SEPARATORS = r"[_\-. ]"


@dataclass
class Layout:
    """What is known of each file before it is opened."""

    names: list[str]
    labels: np.ndarray
    parts: np.ndarray | None = None
    fields: dict[str, np.ndarray] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)  # why a file cannot be used
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    targets: tuple[str, ...] = ()

    def select(self, rows: np.ndarray) -> "Layout":
        return replace(
            self,
            names=[self.names[row] for row in rows],
            labels=self.labels[rows],
            parts=None if self.parts is None else self.parts[rows],
            fields={name: values[rows] for name, values in self.fields.items()},
            faults={at: self.faults[row] for at, row in enumerate(rows) if row in self.faults},
        )


class Folders:
    """Which level of a tree names the split, and which the class."""

    def __init__(self, names: list[str]) -> None:
        numbers: dict[str, int] = {}
        folders = (name.rpartition("/")[0] for name in names)
        self.of_file = np.fromiter((numbers.setdefault(f, len(numbers)) for f in folders), np.int32)
        self.paths = [folder.split("/") if folder else [] for folder in numbers]
        depths = range(max(map(len, self.paths)))
        self.split_depth = next((at for at in depths if self._names_splits(at)), None)
        self.class_depth = next((at for at in depths if self._names_classes(at)), None)

    def find_parts(self) -> np.ndarray | None:
        """-1 for a file beside the split folders."""
        if self.split_depth is None:
            return None
        parts = map(self._find_part, self.paths)
        return np.array([-1 if part is None else part for part in parts], np.int8)[self.of_file]

    def find_labels(self) -> np.ndarray:
        """An empty label for a file beside the class folders."""
        depth = self.class_depth
        labels = [path[-1 if depth is None else depth :][:1] or [""] for path in self.paths]
        return np.array(labels, object)[self.of_file, 0]

    def find_empty_classes(self, folders: list[str]) -> list[str]:
        depth = (self.class_depth or 0) + 1
        filled = {tuple(path[:depth]) for path in self.paths if len(path) >= depth}
        parents = {path[:-1] for path in filled}
        paths = (tuple(folder.split("/")) for folder in folders)
        return ["/".join(path) for path in paths if path[:-1] in parents and path not in filled]

    def _find_part(self, path: list[str]) -> Part | None:
        depth = self.split_depth
        return find_part(path[depth]) if depth is not None and depth < len(path) else None

    def _names_splits(self, depth: int) -> bool:
        """A class called `train` among other vehicles is not a split."""
        names = {path[depth] for path in self.paths if depth < len(path)}
        parts = Counter(map(find_part, names))
        others = parts.pop(None, 0)
        if len(parts) == 1:
            return len(names) == 1
        return len(parts) > 1 and others <= 1

    def _names_classes(self, depth: int) -> bool:
        pairs = {(self._find_part(path), path[depth]) for path in self.paths if depth < len(path)}
        return depth != self.split_depth and len(pairs) > len({part for part, _ in pairs})


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """`{label}_{speaker}_*.wav`: a field or a star stands for any text within one name."""
    pieces = re.split(r"(\{\w+\}|\*)", pattern)
    wild = len(pieces) // 2
    if wild > 8 or "{" not in "".join(pieces[1::2]):
        raise RecipeError(
            f"A pattern needs 1 to 8 fields, as in {{label}}_{{speaker}}_*.wav; got {pattern!r}."
        )
    for at, piece in enumerate(pieces):
        field_or_star = "[^/]*" if piece == "*" else f"(?P<{piece[1:-1]}>[^/]+?)"
        pieces[at] = field_or_star if at % 2 else re.escape(piece)
    try:
        return re.compile(rf"(?:.*/)?{''.join(pieces)}(?:\.\w+)?", re.IGNORECASE)
    except re.error as error:
        raise RecipeError(f"Cannot use the pattern {pattern!r}: {error.msg}.") from None


def apply_pattern(layout: Layout, pattern: re.Pattern[str]) -> None:
    matches = [pattern.fullmatch(name) for name in layout.names]
    for name in pattern.groupindex:
        layout.fields[name] = np.array([match[name] if match else "" for match in matches], object)
    for row, match in enumerate(matches):
        if match is None:
            layout.faults[row] = "does not match the pattern"


def guess_pattern(names: list[str]) -> re.Pattern[str] | None:
    """The label is the first word that many files share, or else all before a final number."""
    stems = [name.rpartition("/")[2].rpartition(".")[0] for name in names]
    words = [re.split(_SEPARATORS, stem) for stem in stems]
    (usual, count), *_ = Counter(map(len, words)).most_common(1)
    expressions = [rf"(?P<label>[^/]*?[^\W\d_]){_SEPARATORS}*\(?\d+\)?"]
    if count > 0.95 * len(words):
        word = r"[^_\-. /]"
        expressions[:0] = [
            rf"(?:{word}*{_SEPARATORS}){{{at}}}(?P<label>{word}+)(?:{_SEPARATORS}[^/]*)?"
            for at in range(usual)
        ]
    for expression in expressions:
        pattern = re.compile(rf"(?:.*/)?{expression}\.\w+")
        labels = Counter(match["label"] for name in names if (match := pattern.fullmatch(name)))
        if 2 <= len(labels) <= labels.total() / 3 and labels.total() > 0.9 * len(names):
            return pattern
    return None
