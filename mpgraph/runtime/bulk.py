"""Copying, adding and indexing whole arrays: into pooled memory, and on all threads when large."""

import numpy as np
from numpy.typing import DTypeLike

from mpgraph.runtime.buffers import SMALLEST, empty
from mpgraph.runtime.kernels import kernel
from mpgraph.runtime.settings import is_small
from mpgraph.runtime.threads import get_num_threads

THREADED_BYTES = 1 << 18  # Below this, NumPy is as quick as a kernel.
CHUNK = 1 << 14
FLOATS = frozenset(map(np.dtype, "fd"))  # In native byte order only.


@kernel
def _copy(chunk: int, out: np.ndarray, array: np.ndarray) -> None:
    for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(out))):
        out[i] = array[i]


@kernel
def _clear(chunk: int, out: np.ndarray) -> None:
    for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(out))):
        out[i] = 0


@kernel
def _add(chunk: int, out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    for i in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(out))):
        out[i] = a[i] + b[i]


@kernel
def _take_rows(
    chunk: int, out: np.ndarray, array: np.ndarray, rows: np.ndarray, share: int
) -> None:
    width = len(out) // len(rows)
    for i in range(chunk * share, min((chunk + 1) * share, len(rows))):
        start = rows[i] * width + (rows[i] < 0) * len(array)
        for f in range(width):
            out[i * width + f] = array[start + f]


@kernel
def _add_rows(
    chunk: int, out: np.ndarray, values: np.ndarray, rows: np.ndarray, share: int
) -> None:
    width = len(values) // len(rows)
    for i in range(len(rows)):
        start = rows[i] * width + (rows[i] < 0) * len(out)
        if chunk * share <= start < (chunk + 1) * share:  # Each row has one writer.
            for f in range(width):
                out[start + f] += values[i * width + f]


def _chunks(out: np.ndarray, *inputs: np.ndarray) -> int:
    """How many chunks a kernel would write `out` in, or 0 if it is better left to NumPy."""
    if out.nbytes < THREADED_BYTES or out.dtype not in FLOATS or is_small(out.size):
        return 0
    fits = all(x.flags.c_contiguous and x.dtype == out.dtype for x in inputs)
    return -(-out.size // CHUNK) * fits


def copy(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """A writable, C-contiguous copy in native byte order."""
    dtype = dtype or (array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="))
    if array.nbytes < SMALLEST:
        return array.astype(dtype, order="C", subok=False)
    out = empty(array.shape, dtype)
    if chunks := _chunks(out, array):
        _copy(out, array, chunks=chunks)
    else:
        np.copyto(out, array, "unsafe")
    return out


def contiguous(array: np.ndarray) -> np.ndarray:
    return array if array.flags.c_contiguous else copy(array)


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    out = empty(shape, dtype)
    if chunks := _chunks(out):
        _clear(out, chunks=chunks)
    else:
        out.fill(0)
    return out


def add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a + b`, in the shape and dtype of `a`."""
    out = empty(a.shape, a.dtype)
    if a.shape == b.shape and (chunks := _chunks(out, a, b)):
        _add(out, a, b, chunks=chunks)
        return out
    return np.add(a, b, out=out)


def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, for a 1-D integer array `rows`."""
    if len(rows) * array[:1].nbytes >= THREADED_BYTES:
        out = empty(rows.shape + array.shape[1:], array.dtype)
        if (chunks := _chunks(out, array)) and -len(array) <= rows.min() <= rows.max() < len(array):
            _take_rows(
                out,
                array,
                np.ascontiguousarray(rows, np.int64),
                -(-len(rows) // chunks),
                chunks=chunks,
            )
            return out
    # `take` is the quicker, but would first copy the whole of a strided array.
    return array.take(rows, axis=0) if array.flags.c_contiguous else array[rows]


def add_rows(values: np.ndarray, rows: np.ndarray, num_rows: int) -> np.ndarray:
    """The gradient of `take_rows`, which has checked `rows`: `out[rows[i]] += values[i]`."""
    out = zeros((num_rows, *values.shape[1:]), values.dtype)
    if not values.size or is_small(out.size + 8 * values.size) or values.dtype not in FLOATS:
        np.add.at(out, rows, values)
    else:
        parts = get_num_threads() if values.nbytes >= THREADED_BYTES else 1
        rows = np.ascontiguousarray(rows, np.int64)
        _add_rows(out, contiguous(values), rows, -(-out.size // parts), chunks=parts)
    return out
