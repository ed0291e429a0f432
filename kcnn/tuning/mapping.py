"""One copy of the data for all the workers on a machine, by memory map."""

import io
import os
import pickle
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from kcnn.errors import DataError

_SMALL_BYTES = 4096


@dataclass(frozen=True)
class MappedData:
    """A pickled value whose arrays are references into files."""

    pickled: bytes

    @lru_cache(maxsize=8)  # noqa: B019
    def open(self) -> Any:
        return pickle.loads(self.pickled)


def _map_array(
    path: str, offset: int, shape: tuple[int, ...], dtype: np.dtype, strides: tuple[int, ...]
) -> np.ndarray:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)


class SharedFiles:
    """Files that last as long as the search. On Linux they have no name for a crash to leave."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._written: dict[tuple[int, int], tuple[str, np.ndarray]] = {}

    def map(self, value: object) -> MappedData:
        files = self

        class Pickler(pickle.Pickler):
            def reducer_override(self, array: Any) -> Any:
                if not isinstance(array, np.ndarray) or array.nbytes < _SMALL_BYTES:
                    return NotImplemented
                return _map_array, (*files._locate(array), array.shape, array.dtype, array.strides)

        buffer = io.BytesIO()
        Pickler(buffer).dump(value)
        return MappedData(buffer.getvalue())

    def _locate(self, array: np.ndarray) -> tuple[str, int]:
        """A file and the offset of the first element. Overlapping windows stay a view."""
        owner: Any = array
        while owner is not None and not _is_mapped_file(owner):
            owner = getattr(owner, "base", None)
        if owner is not None:
            return str(owner.filename), owner.offset + array.ctypes.data - owner.ctypes.data
        low, high = bounds = byte_bounds(array)
        if bounds not in self._written:
            lowest = array[tuple(slice(-1, None) if s < 0 else slice(1) for s in array.strides)]
            first = lowest.reshape(1).view(np.uint8)
            memory = np.lib.stride_tricks.as_strided(first, (high - low,), (1,))
            self._written[bounds] = self._write(memory), array  # held, so its address stays its own
        return self._written[bounds][0], array.ctypes.data - low

    def _write(self, memory: np.ndarray) -> str:
        try:
            descriptor, path = tempfile.mkstemp(prefix="kcnn-")
            if sys.platform == "linux":
                Path(path).unlink()
                path = f"/proc/{os.getpid()}/fd/{descriptor}"
            else:
                self._stack.callback(Path(path).unlink)
            self._stack.callback(os.close, descriptor)
            with os.fdopen(descriptor, "wb", closefd=False) as file:
                file.write(memory.data)
        except OSError as error:
            raise DataError(
                f"The workers' copy of the data ({memory.nbytes / 1e6:,.1f} MB) cannot be written: "
                f"{error}. Make room, or set TMPDIR to a folder that has some."
            ) from None
        return path

    def close(self) -> None:
        self._stack.close()
        self._written.clear()


def _is_mapped_file(array: Any) -> bool:
    """The whole of a mapping, and one whose content is the file's."""
    return (
        isinstance(array, np.memmap)
        and not isinstance(array.base, np.ndarray)
        and array.filename is not None
        and array.mode != "c"
        and Path(array.filename).is_file()
    )
