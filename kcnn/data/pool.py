"""What every reader returns: all samples with their labels as found, not yet split."""

import hashlib
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from kcnn.data.reading import Reading

_MARK_SHIFT = np.uint64(16)  # 48 bits of a digest tell a million samples from another million


class Part(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


_SPELLINGS = {
    **dict.fromkeys(["train", "training", "trainset"], Part.TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "validate", "valset", "dev"], Part.VALIDATION),
    **dict.fromkeys(["test", "testing", "testset", "t10k"], Part.TEST),
}


def find_part(name: str) -> Part | None:
    """The split that a name such as `Training`, `x_val` or `GunPoint_TEST.ts` speaks of."""
    words = re.split(r"[\W_]+", name.lower())
    return next((_SPELLINGS[word] for word in reversed(words) if word in _SPELLINGS), None)


@dataclass(eq=False)
class Pool:
    """Every array has a row for each sample, usable or not."""

    samples: np.ndarray
    digests: np.ndarray  # uint64; equal for exact duplicates
    labels: np.ndarray  # text or numbers
    reading: Reading
    parts: np.ndarray | None = None  # the splits that came with the data
    fields: dict[str, np.ndarray] = field(default_factory=dict)  # speaker, patient, take...
    usable: np.ndarray | None = None  # a mask; None is all
    problems: list[str] = field(default_factory=list)  # stop the load, unless skipped
    notes: list[str] = field(default_factory=list)
    overlap: int | None = None  # for windows in time order: how many rows apart two still touch
    season: int | None = None

    @property
    def rows(self) -> np.ndarray:
        return np.arange(len(self.labels)) if self.usable is None else np.flatnonzero(self.usable)

    def exclude(self, rows: np.ndarray | Sequence[int]) -> None:
        if self.usable is None:
            self.usable = np.ones(len(self.labels), bool)
        self.usable[rows] = False


def digest_rows(samples: np.ndarray) -> np.ndarray:
    digests = (hashlib.sha256(np.ascontiguousarray(row).data).digest()[:8] for row in samples)
    return np.frombuffer(b"".join(digests), "<u8")


def write_marks(digests: np.ndarray) -> str:
    marks = np.unique(digests >> _MARK_SHIFT).astype("<u8")
    return b64encode(marks.view(np.uint8).reshape(-1, 8)[:, :6].tobytes()).decode()


def find_marked(digests: np.ndarray, marks: str) -> np.ndarray:
    """Which of these digests were among those given to `write_marks`."""
    stored = np.frombuffer(b64decode(marks), np.uint8).reshape(-1, 6)
    return np.isin(digests >> _MARK_SHIFT, np.pad(stored, [(0, 0), (0, 2)]).view("<u8"))


def digest(*values: object) -> str:
    """A short name for these arrays and plain values."""
    state = hashlib.sha256()
    for value in values:
        if not isinstance(value, np.ndarray):
            state.update(ascii(value).encode())
            continue
        state.update(f"{value.dtype.str}{value.shape}".encode())
        for rows in np.array_split(value, value.nbytes // 2**20 + 1):
            state.update(ascii(rows.tolist()).encode() if rows.dtype == object else rows.tobytes())
    return state.hexdigest()[:16]


def list_some(names: Iterable[object], most: int = 8) -> str:
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
