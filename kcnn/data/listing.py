"""The files under a folder, less what operating systems and tools leave there."""

import os
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kcnn.errors import DataError

IMAGE_SUFFIXES = {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "tif", "tiff", "bmp", "gif"}
IMAGE_SUFFIXES |= {"pgm", "ppm"}
SOUND_SUFFIXES = {"wav", "wave", "flac", "ogg", "oga", "opus", "mp3", "aif", "aiff", "au"}
MEDIA_SUFFIXES = {"image": IMAGE_SUFFIXES, "sound": SOUND_SUFFIXES}
TABLE_SUFFIXES = {"csv", "tsv", "parquet", "xlsx"}

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "mlruns", "@eadir", "icon\r"}


@dataclass
class Listing:
    root: Path
    names: list[str] = field(default_factory=list)  # relative, with forward slashes, sorted
    folders: list[str] = field(default_factory=list)

    @cached_property
    def suffixes(self) -> Counter[str]:
        return Counter(map(get_suffix, self.names))

    def count(self, suffixes: set[str]) -> int:
        return sum(self.suffixes[suffix] for suffix in suffixes)

    def having(self, suffixes: set[str]) -> list[str]:
        if not self.count(suffixes):
            return []
        return [name for name in self.names if get_suffix(name) in suffixes]


def get_suffix(name: str) -> str:
    _, dot, suffix = name.rpartition(".")
    return suffix.lower() if dot and "/" not in suffix else ""


def list_folder(root: Path) -> Listing:
    listing = Listing(root)
    try:
        _visit(listing, "", frozenset())
    except OSError as error:
        raise DataError(f"Cannot list {error.filename}: {error.strerror}.") from None
    listing.names.sort()
    return listing


def _visit(listing: Listing, prefix: str, ancestors: frozenset[Path]) -> None:
    folder = (listing.root / prefix).resolve()
    if folder in ancestors:  # a link that leads back up
        return
    inner = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith((".", "~$")) or entry.name.lower() in _LITTER:
                continue
            if entry.is_dir():
                inner.append(prefix + entry.name)
            elif entry.is_file() or entry.is_symlink():  # a broken link is reported when read
                listing.names.append(prefix + entry.name)
    for name in sorted(inner):
        listing.folders.append(name)
        _visit(listing, f"{name}/", ancestors | {folder})
