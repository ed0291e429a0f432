"""Looks at a path and hands it to the reader for what it holds."""

from pathlib import Path

from kcnn.data.array_files import is_array_file, pool_array_files
from kcnn.data.options import FileOptions
from kcnn.data.pool import Pool
from kcnn.data.reading import Reading
from kcnn.errors import DataError


def pool_path(path: Path, options: FileOptions, stored: Reading | None) -> Pool:
    if not is_array_file(path.name):
        raise DataError(f"{path} is not in a form that kcnn reads.")
    return pool_array_files([path], options, stored)
