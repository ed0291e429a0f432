"""How much one file may hold. Each limit is checked on a header, before anything is decoded."""

from pathlib import Path

from kcnn.errors import DataError

MAX_PIXELS = 80_000_000
MAX_SECONDS = 600
MAX_SOUND_VALUES = 250_000_000  # frames × channels: ten minutes of 192 kHz stereo
MAX_TABLE_BYTES = 2 << 30  # tables and .ts files are read into memory
MAX_ARRAY_BYTES = 64 << 30  # array files stream to the cache


def check_size(file: Path, size: int, limit: int) -> None:
    if size > limit:
        raise DataError(
            f"{file} holds {size / 2**30:,.1f} GiB when unpacked; the limit is {limit >> 30} GiB."
        )
