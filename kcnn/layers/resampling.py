"""Fourier resampling of the middle axis of (before, length, after), in three equal forms.

Constant matrices are faster than the FFT at most sizes, and they export.
"""

import functools
import math
from collections.abc import Hashable

import numpy as np
from keras import ops

from kcnn.layers import fusion, windows
from kcnn.layers.geometry import Size, Tensor

LONGEST_BY_MATRIX = 1024  # The cost of one matrix is quadratic.
LONGEST_EXPORTED = 4096
SHORTEST_BY_BLOCKS = 200
_MOST_BLOCK_WEIGHTS = 2**22
_WIDE = 512


def resample(rows: Tensor, size: Size, band: Tensor | None) -> Tensor:
    """Resample to `size`, keeping the share `band` of the frequencies that the output holds."""
    length = rows.shape[1]
    if length is None:
        return _by_fft(rows, size, band)
    if blocks := _count_blocks(length, size):
        y = _by_blocks(rows, size, blocks)
        return y if band is None else _by_fft(y, size, band)
    if length > (LONGEST_EXPORTED if fusion.is_plain() else LONGEST_BY_MATRIX):
        return _by_fft(rows, size, band)
    matrix = ops.array(_responses(length, size, length), windows.wide_dtype(rows))
    return _multiply(matrix if band is None else _by_fft(matrix[None], size, band)[0], rows)


def _by_fft(rows: Tensor, size: Size, band: Tensor | None) -> Tensor:
    length, kept, dtype = ops.shape(rows)[1], size // 2 + 1, windows.wide_dtype(rows)
    frequency = ops.arange(kept)
    # The input's positive and negative frequencies fall together at the output's Nyquist limit.
    folded = ops.logical_and(2 * frequency == size, size < length)
    gain = (1 + ops.cast(folded, dtype)) * ops.cast(size, dtype) / ops.cast(length, dtype)
    if band is not None:
        gain = ops.where(ops.cast(frequency, "float32") < band * ops.cast(kept, "float32"), gain, 0)
    real, imaginary = ops.rfft(ops.transpose(windows.widen(rows), (0, 2, 1)))
    resampled = ops.irfft((real[..., :kept] * gain, imaginary[..., :kept] * gain), size)
    return ops.cast(ops.transpose(resampled, (0, 2, 1)), rows.dtype)


@functools.lru_cache(maxsize=16)
def _responses(length: int, size: int, count: int) -> np.ndarray:
    """The first `count` columns of the resampling matrix: what becomes of each impulse."""
    spectrum = np.fft.rfft(np.eye(length, count), axis=0)[: size // 2 + 1] * size / length
    if size % 2 == 0 and size < length:
        spectrum[-1] *= 2
    return np.fft.irfft(spectrum, size, axis=0)


def _count_blocks(length: int, size: int) -> int | None:
    """Into how many blocks to cut both the input and the output, where that saves work."""
    common = math.gcd(length, size)
    products = {  # For each input value.
        blocks: blocks * (1 + size / length) + 2 * size / blocks
        for blocks in range(4, min(common, 256) + 1)
        if common % blocks == 0 and 2 * length * size / blocks <= _MOST_BLOCK_WEIGHTS
    }
    worthwhile = length >= SHORTEST_BY_BLOCKS and products
    return min(products, key=products.__getitem__) if worthwhile else None


def _by_blocks(rows: Tensor, size: int, blocks: int) -> Tensor:
    """A shift by one block shifts the output by one, so a transform across blocks separates them.

    What is left is one small matrix for each frequency.
    """
    length, after = rows.shape[1], ops.shape(rows)[2]
    across, within, back = (
        ops.array(matrix, windows.wide_dtype(rows))
        for matrix in _block_matrices(length, size, blocks)
    )
    y = _multiply(across, ops.reshape(rows, (-1, blocks, length // blocks * after)))
    y = _multiply(within, ops.reshape(y, (-1, within.shape[0], within.shape[2], after)))
    y = _multiply(back, ops.reshape(y, (-1, back.shape[1], size // blocks * after)))
    return ops.reshape(y, (-1, size, after))


@functools.lru_cache(maxsize=16)
def _block_matrices(length: int, size: int, blocks: int) -> tuple[np.ndarray, ...]:
    """All real: a frequency's real part is followed by its imaginary part."""
    fourier = np.fft.rfft(np.eye(blocks), axis=0)
    across = np.stack([fourier.real, fourier.imag], 1).reshape(-1, blocks)
    responses = _responses(length, size, length // blocks).reshape(blocks, size // blocks, -1)
    spectra = np.fft.rfft(responses, axis=0)
    within = np.block([[spectra.real, -spectra.imag], [spectra.imag, spectra.real]])
    back = np.fft.irfft(np.kron(np.eye(len(fourier)), [1, 1j]), blocks, axis=0)
    return across, within, back


def _multiply(matrix: Tensor, rows: Tensor) -> Tensor:
    """`matrix @ rows`, for a matrix that needs no gradient."""
    matrix = ops.cast(matrix, rows.dtype)
    # On long rows XLA's product is twice as fast as oneDNN's; on short ones it is the slower.
    if not (fusion.worth_fusing(rows) and rows.shape[-1] >= max(_WIDE, matrix.shape[-2])):
        return ops.matmul(matrix, rows)
    return fusion.with_gradient(
        lambda matrix, rows: (fusion.fuse(_each_product, False, matrix, rows), matrix),
        lambda up, matrix: (ops.zeros_like(matrix), fusion.fuse(_each_product, True, matrix, up)),
        matrix,
        rows,
    )


def _each_product(transposed: Hashable, matrix: Tensor, rows: Tensor) -> Tensor:
    matrix = ops.swapaxes(matrix, -1, -2) if transposed else matrix
    # Given one matrix for all, XLA would transpose the rows instead.
    return ops.matmul(ops.broadcast_to(matrix, (*ops.shape(rows)[:-2], *matrix.shape[-2:])), rows)
