"""Copying, adding and indexing whole arrays: into pooled memory, and on all threads when large."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from mpgraph.runtime.buffers import empty
from mpgraph.runtime.kernels import kernel
from mpgraph.runtime.settings import is_small
from mpgraph.runtime.threads import get_num_threads, parallel_map

THREADED_BYTES = 1 << 20


def _num_parts(out: np.ndarray) -> int:
    return max(1, min(out.nbytes // THREADED_BYTES, get_num_threads(), *out.shape[:1]))


def _by_rows(write: Callable[..., object], out: np.ndarray, *inputs: np.ndarray) -> np.ndarray:
    """`write(out, *inputs)`, with the rows shared out among the threads."""
    parts = _num_parts(out)
    if parts == 1:
        write(out, *inputs)
    else:
        pieces = list(zip(*(np.array_split(array, parts) for array in (out, *inputs))))
        parallel_map(lambda i: write(*pieces[i]), parts)
    return out


def copy(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """A writable, C-contiguous copy in native byte order."""
    out = empty(array.shape, dtype or array.dtype.newbyteorder("="))
    return _by_rows(lambda out, part: np.copyto(out, part, "unsafe"), out, array)


def contiguous(array: np.ndarray) -> np.ndarray:
    return array if array.flags.c_contiguous else copy(array)


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    return _by_rows(lambda out: out.fill(0), empty(shape, dtype))


def add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a + b`, for arrays of one shape and dtype."""
    return _by_rows(lambda out, a, b: np.add(a, b, out=out), empty(a.shape, a.dtype), a, b)


def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, for a 1-D integer array `rows`."""
    out = empty(rows.shape + array.shape[1:], array.dtype)
    if out.nbytes < THREADED_BYTES or not -len(array) <= rows.min() <= rows.max() < len(array):
        return array.take(rows, axis=0)
    # In its default mode, `take` writes into a buffer of its own first.
    return _by_rows(lambda out, part: array.take(part, 0, out, "wrap"), out, rows)


@kernel
def _add_rows(
    chunk: int, values: np.ndarray, rows: np.ndarray, out: np.ndarray, width: int, share: int
) -> None:
    for i in range(len(rows)):
        row = rows[i] + (rows[i] < 0) * (len(out) // width)
        if chunk * share <= row < (chunk + 1) * share:  # Each row has one writer.
            for f in range(width):
                out[row * width + f] += values[i * width + f]


def add_rows(values: np.ndarray, rows: np.ndarray, num_rows: int) -> np.ndarray:
    """The gradient of `take_rows`, which has checked `rows`: `out[rows[i]] += values[i]`."""
    out = zeros((num_rows, *values.shape[1:]), values.dtype)
    if is_small(values.size) or values.size < 4096 or values.dtype.itemsize not in (4, 8):
        np.add.at(out, rows, values)
    else:
        parts, rows = _num_parts(values), np.ascontiguousarray(rows, np.int64)
        width, share = values.size // len(rows), -(-num_rows // parts)
        _add_rows(contiguous(values), rows, out, width, share, chunks=parts)
    return out
