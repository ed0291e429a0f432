"""Decoded samples on disk: written once and atomically, then memory-mapped."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from uuid import uuid4
from zipfile import BadZipFile

import numpy as np
from platformdirs import user_cache_path

from kcnn.data.pool import digest, digest_rows
from kcnn.data.reading import Reading
from kcnn.errors import DataError, KcnnError

VERSION = 1


@dataclass(frozen=True, eq=False)
class Decoded:
    samples: np.ndarray
    digests: np.ndarray
    reading: Reading
    failures: dict[int, str]  # why a row holds no sample
    notes: list[str]
    extras: dict[str, np.ndarray]


class Writer:
    """Appends with plain writes: the pages of a memory map would count as the process's own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.failures: dict[int, str] = {}
        self.notes: list[str] = []
        self.extras: dict[str, np.ndarray] = {}

    def write(self, reading: Reading, count: int, batches: Iterable[np.ndarray]) -> None:
        needed = count * prod(reading.shape) * np.dtype(reading.dtype).itemsize
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise DataError(
                f"The decoded data needs {needed / 2**30:,.1f} GiB, and {self.folder.parent} has "
                f"{free / 2**30:,.1f} GiB free. Read it smaller, or point KCNN_CACHE elsewhere."
            )
        header = {
            "descr": np.dtype(reading.dtype).str,
            "fortran_order": False,
            "shape": (count, *reading.shape),
        }
        digests = np.empty(count, np.uint64)
        done = 0
        with (self.folder / "samples.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for batch in batches:
                file.write(np.ascontiguousarray(batch, reading.dtype).data)
                digests[done : done + len(batch)] = digest_rows(batch)
                done += len(batch)
        np.savez(self.folder / "rows.npz", allow_pickle=False, digests=digests, **self.extras)
        facts = {"reading": reading.model_dump(), "failures": self.failures, "notes": self.notes}
        (self.folder / "facts.json").write_text(json.dumps(facts))


def find_folder() -> Path:
    return Path(os.environ.get("KCNN_CACHE") or user_cache_path("kcnn")) / f"data-v{VERSION}"


def stamp_files(files: Iterable[str | Path]) -> str:
    """Changes when a file is added, removed, renamed or written to, even with its date kept."""
    state = hashlib.sha256()
    for file in files:
        try:
            facts = os.stat(file)  # noqa: PTH116 (a Path for each file would triple the time)
            line = f"{file}|{facts.st_size}|{facts.st_mtime_ns}|{facts.st_ctime_ns}"
        except OSError:
            line = f"{file}|missing"
        state.update(line.encode(errors="surrogateescape"))
    return state.hexdigest()[:16]


def fetch(subject: object, stamp: str, decode: Callable[[Writer], None]) -> Decoded:
    """The entry for `subject` (a place and its options), decoded anew if its stamp has changed."""
    slot = find_folder() / digest(subject)
    if decoded := _open(slot / stamp):
        return decoded
    from filelock import FileLock

    with _explaining():
        slot.mkdir(parents=True, exist_ok=True)
        with FileLock(slot / "lock"):
            if decoded := _open(slot / stamp):  # another process has just written it
                return decoded
            for outdated in filter(Path.is_dir, slot.iterdir()):
                shutil.rmtree(outdated, ignore_errors=True)
            (draft := slot / "draft").mkdir()
            try:
                decode(Writer(draft))
                draft.rename(slot / stamp)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            return _read(slot / stamp)


def save_file(name: str, content: bytes) -> Path:
    """Keeps `content` under this name, once for each content."""
    file = find_folder() / hashlib.sha256(content).hexdigest()[:16] / name
    if not file.exists():
        with _explaining():
            file.parent.mkdir(parents=True, exist_ok=True)
            draft = file.with_name(f"draft-{uuid4().hex}")
            draft.write_bytes(content)
            draft.replace(file)
    return file


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot write the cache in {find_folder()}: {error.strerror or error}. "
            "Point KCNN_CACHE at another folder."
        ) from None


def _open(entry: Path) -> Decoded | None:
    with suppress(OSError, ValueError, EOFError, BadZipFile, KcnnError):  # absent or damaged
        return _read(entry)
    return None


def _read(entry: Path) -> Decoded:
    facts = json.loads((entry / "facts.json").read_text())
    with (entry / "rows.npz").open("rb") as file:
        extras = dict(np.load(file))
    return Decoded(
        samples=np.load(entry / "samples.npy", mmap_mode="r"),
        digests=extras.pop("digests"),
        reading=Reading.parse(facts["reading"]),
        failures={int(row): reason for row, reason in facts["failures"].items()},
        notes=facts["notes"],
        extras=extras,
    )
