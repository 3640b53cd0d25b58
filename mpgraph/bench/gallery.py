"""Plain Numba kernels to read, copy and race, each with one idea. docs/kernels.md measures them.

Row v of a sum adds up `x[indices[indptr[v]:indptr[v + 1]]]`. An edge e runs from u to v, and f is
a feature. A kernel's last argument may be what its `setup` has worked out before the clock starts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import get_num_threads, njit, prange, types
from numba.extending import intrinsic
from numpy import ndarray

GALLERY: dict[str, Callable] = {}
TILE = 64  # Features.


def exhibit(reducer: str, setup: Callable | None = None) -> Callable:
    """Lists a kernel under its name, with what `mp.bench.run` needs to know of it."""

    def add(kernel: Any) -> Callable:
        kernel.reducer, kernel.setup = reducer, setup
        GALLERY[kernel.__name__] = kernel
        return kernel

    return add


# ---- Sums over a list of edges


def destinations(indptr: ndarray, indices: ndarray, x: ndarray) -> ndarray:
    return np.arange(len(indptr) - 1, dtype=np.int32).repeat(np.diff(indptr))


@exhibit("sum", destinations)
@njit
def scatter(indptr: ndarray, indices: ndarray, x: ndarray, dst: ndarray) -> ndarray:
    """One thread takes the edges in turn. A second could write the same row at the same time."""
    out = np.zeros((len(indptr) - 1, x.shape[1]), x.dtype)
    for e in range(len(indices)):
        u, v = indices[e], dst[e]
        for f in range(x.shape[1]):
            out[v, f] += x[u, f]
    return out


@intrinsic
def atomic_add(typing: Any, array: Any, i: Any, value: Any) -> Any:
    """`array[i] += value` as one indivisible step. Numba has this only on GPUs."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        start = context.make_array(array)(context, builder, args[0]).data
        builder.atomic_rmw("fadd", builder.gep(start, [args[1]]), args[2], "monotonic")

    return types.void(array, types.intp, array.dtype), generate


@exhibit("sum", destinations)
@njit(parallel=True)
def atomic(indptr: ndarray, indices: ndarray, x: ndarray, dst: ndarray) -> ndarray:
    """Threads share the edges. Every addition is atomic, and so takes one number at a time."""
    out = np.zeros((len(indptr) - 1, x.shape[1]), x.dtype)
    for e in prange(len(indices)):
        u, v = indices[e], dst[e]
        for f in range(x.shape[1]):
            atomic_add(out[v], f, x[u, f])  # type: ignore[call-arg]
    return out


@exhibit("sum", destinations)
@njit(parallel=True)
def private(indptr: ndarray, indices: ndarray, x: ndarray, dst: ndarray) -> ndarray:
    """Each thread scatters into its own copy of the result, and the copies are added up."""
    threads, num_edges = get_num_threads(), len(indices)
    copies = np.zeros((threads, len(indptr) - 1, x.shape[1]), x.dtype)
    for thread in prange(threads):
        for e in range(num_edges * thread // threads, num_edges * (thread + 1) // threads):
            u, v = indices[e], dst[e]
            for f in range(x.shape[1]):
                copies[thread, v, f] += x[u, f]
    for v in prange(len(indptr) - 1):
        for other in range(1, threads):
            for f in range(x.shape[1]):
                copies[0, v, f] += copies[other, v, f]
    return copies[0]


# ---- Sums over the rows of the CSR


@njit(inline="always")
def add_up(total: ndarray, x: ndarray, indices: ndarray, first: int, last: int) -> None:
    for e in range(first, last):
        u = indices[e]
        for f in range(len(total)):
            total[f] += x[u, f]


@exhibit("sum")
@njit(parallel=True)
def rows(indptr: ndarray, indices: ndarray, x: ndarray) -> ndarray:
    """Threads share the rows, so each row has one writer. They get equal rows, not equal work."""
    out = np.zeros((len(indptr) - 1, x.shape[1]), x.dtype)
    for v in prange(len(out)):
        add_up(out[v], x, indices, indptr[v], indptr[v + 1])
    return out


def equal_shares(indptr: ndarray, indices: ndarray, x: ndarray) -> tuple[ndarray, ndarray]:
    """The row and the edge at which each thread starts, if each row and each edge is one step."""
    steps_before = np.arange(len(indptr)) + indptr
    threads = get_num_threads()
    starts = steps_before[-1] * np.arange(threads + 1) // threads
    first_row = steps_before.searchsorted(starts, "right") - 1
    return first_row, starts - first_row


@exhibit("sum", equal_shares)
@njit(parallel=True)
def merge_path(indptr: ndarray, indices: ndarray, x: ndarray, shares: tuple) -> ndarray:
    """Threads get equal work. One that stops within a row leaves a carry, to be added later."""
    first_row, first_edge = shares
    threads = len(first_row) - 1
    out = np.zeros((len(indptr) - 1, x.shape[1]), x.dtype)
    carries = np.zeros((threads, x.shape[1]), x.dtype)
    for thread in prange(threads):
        e = first_edge[thread]
        for v in range(first_row[thread], first_row[thread + 1]):
            add_up(out[v], x, indices, e, indptr[v + 1])
            e = indptr[v + 1]
        add_up(carries[thread], x, indices, e, first_edge[thread + 1])
    for thread in range(threads - 1):
        for f in range(x.shape[1]):
            out[first_row[thread + 1], f] += carries[thread, f]
    return out


@exhibit("sum")
@njit(parallel=True)
def tiled(indptr: ndarray, indices: ndarray, x: ndarray) -> ndarray:
    """`rows`, once for each TILE features. The columns in use may fit a cache when x does not."""
    out = np.zeros((len(indptr) - 1, x.shape[1]), x.dtype)
    for start in range(0, x.shape[1], TILE):
        for v in prange(len(out)):
            total = out[v, start : start + TILE]
            for e in range(indptr[v], indptr[v + 1]):
                part = x[indices[e], start : start + TILE]
                for f in range(len(total)):
                    total[f] += part[f]
    return out


# ---- Softmax: a weight for each edge. Subtracting the row's maximum keeps exp from overflowing.


@exhibit("softmax")
@njit(parallel=True)
def three_pass(indptr: ndarray, indices: ndarray, x: ndarray) -> ndarray:
    """The maximum, then the exponentials and their total, then the division. One exp a number."""
    width = x.shape[1]
    out = np.empty((len(indices), width), x.dtype)
    top = np.full((len(indptr) - 1, width), -np.inf, x.dtype)
    total = np.zeros_like(top)
    for v in prange(len(top)):
        for e in range(indptr[v], indptr[v + 1]):
            u = indices[e]
            for f in range(width):
                top[v, f] = max(top[v, f], x[u, f])
        for e in range(indptr[v], indptr[v + 1]):
            u = indices[e]
            for f in range(width):
                out[e, f] = np.exp(x[u, f] - top[v, f])
                total[v, f] += out[e, f]
        for e in range(indptr[v], indptr[v + 1]):
            for f in range(width):
                out[e, f] /= total[v, f]
    return out


@exhibit("softmax")
@njit(parallel=True)
def online(indptr: ndarray, indices: ndarray, x: ndarray) -> ndarray:
    """One pass finds both, by rescaling the total when the maximum rises. Two exps a number."""
    width = x.shape[1]
    out = np.empty((len(indices), width), x.dtype)
    top = np.full((len(indptr) - 1, width), -np.inf, x.dtype)
    total = np.zeros_like(top)
    for v in prange(len(top)):
        for e in range(indptr[v], indptr[v + 1]):
            u = indices[e]
            for f in range(width):
                if x[u, f] > top[v, f]:
                    total[v, f] = total[v, f] * np.exp(top[v, f] - x[u, f]) + 1
                    top[v, f] = x[u, f]
                else:
                    total[v, f] += np.exp(x[u, f] - top[v, f])
        for e in range(indptr[v], indptr[v + 1]):
            u = indices[e]
            for f in range(width):
                out[e, f] = np.exp(x[u, f] - top[v, f]) / total[v, f]
    return out
