"""Arrays in .npy, .npz and IDX files, streamed in bounded memory. Nothing is ever unpickled."""

import gzip
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from kcnn.data import cache
from kcnn.data.arrays import (
    conform,
    count_batch_rows,
    inspect_values,
    iterate_batches,
    join_labels,
    plan_reading,
)
from kcnn.data.limits import MAX_ARRAY_BYTES, MAX_TABLE_BYTES, check_size
from kcnn.data.options import FileOptions
from kcnn.data.pool import Part, Pool, find_part, list_some
from kcnn.data.reading import Reading
from kcnn.errors import DataError

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_SAMPLE_WORDS = {"x", "images", "image", "data", "inputs", "features", "samples", "volumes"}
_LABEL_WORDS = {"y", "labels", "label", "targets", "target"}
_MOST_DEFLATION = 1032  # the best ratio that zip's and gzip's compression can reach
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, BadZipFile, zlib.error, struct.error)


@dataclass(frozen=True)
class StoredArray:
    file: Path
    member: str | None  # inside a .npz
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool
    offset: int

    @property
    def name(self) -> str:
        return (self.member or self.file.name).removesuffix(".npy")

    def read(self) -> np.ndarray:
        check_size(self.file, prod(self.shape) * self.dtype.itemsize, MAX_TABLE_BYTES)
        with _open(self.file, self.member) as stream:
            stream.seek(self.offset)
            return self._take(stream, self.shape)

    def iterate(self, size: int | None = None) -> Iterator[np.ndarray]:
        if self.fortran_order:  # rows are not contiguous
            yield from iterate_batches(self.read(), size)
            return
        size = size or count_batch_rows(self)
        with _open(self.file, self.member) as stream:
            stream.seek(self.offset)
            for start in range(0, self.shape[0], size):
                yield self._take(stream, (min(size, self.shape[0] - start), *self.shape[1:]))

    def _take(self, stream: IO[bytes], shape: tuple[int, ...]) -> np.ndarray:
        size = prod(shape) * self.dtype.itemsize
        check_size(self.file, size, MAX_TABLE_BYTES)
        if len(content := stream.read(size)) < size:
            raise EOFError("it ends before its last value")
        values = np.frombuffer(content, self.dtype)
        return values.reshape(shape, order="F" if self.fortran_order else "C")


def is_array_file(name: str) -> bool:
    return bool(re.search(r"(\.np[yz]|(idx\d?(-\w+)?|ubyte)(\.gz)?)$", name.lower()))


def list_arrays(file: Path) -> list[StoredArray]:
    """Reads headers only."""
    if file.suffix.lower() != ".npz":
        return [_read_header(file, None)]
    with _explaining(file), ZipFile(file) as archive:
        check_size(file, sum(member.file_size for member in archive.infolist()), MAX_ARRAY_BYTES)
        return [_read_header(file, name) for name in archive.namelist() if name.endswith(".npy")]


def find_samples(arrays: list[StoredArray]) -> list[StoredArray]:
    others = [each for each in arrays if not _has_word(each, _LABEL_WORDS)]
    named = [each for each in others if _has_word(each, _SAMPLE_WORDS)]
    return named or [each for each in others if len(each.shape) > 1]


def holds_only_labels(file: Path) -> bool:
    return all(_has_word(each, _LABEL_WORDS) for each in list_arrays(file))


def pool_array_files(files: list[Path], options: FileOptions, stored: Reading | None) -> Pool:
    if stored is None:
        options.allow_only({"modality", "channels_first", "labels"}, "arrays")
    label_file = files[0].parent / options.labels if options.labels else None
    arrays = [each for file in files if file != label_file for each in list_arrays(file)]
    pairs = _pair(arrays, list_arrays(label_file) if label_file else [])
    labels, parts = join_labels({part: (x, y.read()) for part, (x, y) in pairs.items()})
    stacks = [x for x, _ in pairs.values()]
    reading, notes = (stored, []) if stored else plan_reading(stacks[0], options)

    def decode(writer: cache.Writer) -> None:
        batches = (conform(batch, reading) for stack in stacks for batch in stack.iterate())
        writer.write(reading, len(labels), batches)

    subject = [(str(x.file), x.member) for x in stacks], reading.shape, reading.dtype
    decoded = cache.fetch((subject, reading.channels_first), cache.stamp_files(files), decode)
    pool = Pool(decoded.samples, decoded.digests, labels, reading, parts, notes=notes)
    for name in options.field_names:
        found = {_find_part(each): each for each in arrays if _has_word(each, {name.lower()})}
        if found.keys() == pairs.keys():
            given = {part: (x, found[part].read()) for part, (x, _) in pairs.items()}
            pool.fields[name] = join_labels(given)[0][:, 0]
    inspect_values(pool, find_white=stored is None)
    return pool


def _pair(
    arrays: list[StoredArray], labels: list[StoredArray]
) -> dict[Part, tuple[StoredArray, StoredArray]]:
    samples = find_samples(arrays)
    if labels and len(samples) == len(labels) == 1:
        return {Part.TRAIN: (samples[0], labels[0])}
    labels = labels or [each for each in arrays if _has_word(each, _LABEL_WORDS)]
    if [each.name for each in arrays] == ["arr_0", "arr_1"]:  # np.savez(file, x, y)
        samples, labels = arrays[:1], arrays[1:]
    xs, ys = ({_find_part(each): each for each in side} for side in (samples, labels))
    if not xs or xs.keys() != ys.keys() or (len(xs), len(ys)) != (len(samples), len(labels)):
        raise DataError(
            "Expected one array of samples and one of labels for each split, with names such as "
            "x and y, x_train and y_train, or train_images and train_labels; found "
            f"{list_some(each.name for each in arrays) or 'none'}. Give the folder that holds "
            "them all, or name the labels' file with data.labels."
        )
    return {part: (xs[part], ys[part]) for part in sorted(xs)}


def _has_word(array: StoredArray, words: set[str]) -> bool:
    return not words.isdisjoint(re.split(r"[\W_]+", array.name.lower()))


def _find_part(array: StoredArray) -> Part:
    names = array.name, array.file.name
    return next((part for part in map(find_part, names) if part is not None), Part.TRAIN)


def _read_header(file: Path, member: str | None) -> StoredArray:
    with _open(file, member) as stream:
        if member or file.suffix.lower() == ".npy":
            formats = np.lib.format
            old = formats.read_magic(stream) == (1, 0)
            read: Any = formats.read_array_header_1_0 if old else formats.read_array_header_2_0
            shape, fortran_order, dtype = read(stream)
        else:
            zeros, code, rank = struct.unpack(">HBB", stream.read(4))
            if zeros or code not in _IDX_TYPES or not 1 <= rank <= 5:
                raise ValueError("it does not start like an IDX file")
            shape = struct.unpack(f">{rank}I", stream.read(4 * rank))
            fortran_order, dtype = False, np.dtype(_IDX_TYPES[code])
        if dtype.hasobject:
            raise DataError(
                f"{file} holds pickled Python objects, and loading those can run code. "
                "Save arrays of numbers or strings instead, such as labels.astype(str)."
            )
        check_size(file, size := prod(shape) * dtype.itemsize, MAX_ARRAY_BYTES)
        packing = _MOST_DEFLATION if member or file.suffix.lower() == ".gz" else 1
        if size > packing * file.stat().st_size:  # reading would first reserve that much memory
            raise EOFError("it ends before its last value")
        return StoredArray(file, member, shape, dtype, fortran_order, stream.tell())


@contextmanager
def _open(file: Path, member: str | None) -> Iterator[Any]:
    with _explaining(file):
        if member:
            with ZipFile(file) as archive, archive.open(member) as stream:
                yield stream
        else:
            with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
                yield stream


@contextmanager
def _explaining(file: Path) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, TokenError) as error:
        raise DataError(f"Cannot read {file}: {error}.") from None
