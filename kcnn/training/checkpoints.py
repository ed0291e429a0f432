"""A fit's whole state as the bytes of an `.npz` file, which holds no code."""

import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kcnn.errors import StoreError

FORMAT = 1


def pack(record: Mapping[str, Any], groups: Mapping[str, Sequence[np.ndarray]]) -> bytes:
    """Each group of arrays is stored as raw bytes, in one piece: a file for each is slow."""
    layout = {
        name: [(array.dtype.str, array.shape) for array in arrays]
        for name, arrays in groups.items()
    }
    header = json.dumps({"format": FORMAT, "record": record, "layout": layout})
    pieces: dict[str, Any] = {
        name: np.frombuffer(b"".join(array.tobytes() for array in arrays), "uint8")
        for name, arrays in groups.items()
    }
    buffer = io.BytesIO()
    np.savez(buffer, header=np.frombuffer(header.encode(), "uint8"), **pieces)
    return buffer.getvalue()


def unpack(content: bytes) -> tuple[dict[str, Any], dict[str, list[np.ndarray]]]:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as file:
            header = json.loads(file["header"].tobytes())
            if header["format"] > FORMAT:
                raise StoreError("This checkpoint was written by a newer kcnn. Upgrade to read it.")
            groups = {name: _cut(file[name], layout) for name, layout in header["layout"].items()}
    except (EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise StoreError(f"The checkpoint is damaged: {error}") from None
    return header["record"], groups


def _cut(piece: np.ndarray, layout: Sequence[tuple[str, list[int]]]) -> list[np.ndarray]:
    arrays, offset = [], 0
    for dtype, shape in layout:
        arrays.append(np.frombuffer(piece, dtype, int(np.prod(shape)), offset).reshape(shape))
        offset += arrays[-1].nbytes
    return arrays
