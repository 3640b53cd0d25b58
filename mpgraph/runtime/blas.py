"""Matrix products through NumPy's BLAS, in fixed blocks on our own threads.

BLAS's own threads spin for 100 ms after each product and starve the kernel that follows, and how
they split the work changes the last bits of the result.
"""

import functools
import threading
from typing import Any

import numpy as np

from mpgraph.runtime.buffers import empty
from mpgraph.runtime.guards import after_fork, undisturbed
from mpgraph.runtime.threads import parallel_map

NEVER_THREADED = 1 << 13  # Multiply-adds. OpenBLAS keeps smaller products on one thread.
BLOCK_WORK = 1 << 23  # Multiply-adds that repay waking a helper.
MAX_BLOCKS = 32


@functools.cache
@undisturbed()
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


class OneBlasThread:
    """BLAS's thread count is the process's: the first caller lowers it, the last restores it.

    If Ctrl-C cuts either step short, the thread's next product puts things right.
    """

    def __init__(self) -> None:
        self.saved: list[tuple[Any, int]] = []
        self.forget_callers()

    def forget_callers(self) -> None:
        self.lock = threading.Lock()
        self.callers: set[int] = set()

    def __enter__(self) -> None:
        libraries = _libraries()
        with self.lock:
            self.callers.add(threading.get_ident())
            self.saved = self.saved or [(each, each.get_num_threads()) for each in libraries]
            for library in libraries:
                library.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.callers.discard(threading.get_ident())
            if not self.callers:
                for library, count in self.saved:
                    library.set_num_threads(count)
                self.saved = []


_one_blas_thread = OneBlasThread()
after_fork(_one_blas_thread.forget_callers)


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`, with the same bits for any number of threads."""
    if max(a.size, b.size) * max(a.shape[-2:] + b.shape[-2:], default=0) < NEVER_THREADED:
        return np.matmul(a, b)
    with _one_blas_thread:
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
            return np.matmul(a, b)
        return _in_blocks(a, b)


def _in_blocks(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    (rows, inner), columns = a.shape, b.shape[1]
    out = empty((rows, columns), np.result_type(a, b))
    # A narrow product is bound by memory, so it counts as at least 32 columns.
    work = rows * inner * max(columns, 32)
    blocks = min(MAX_BLOCKS, 1 << max(0, (work // BLOCK_WORK).bit_length() - 1))
    if blocks == 1:
        return np.matmul(a, b, out=out)

    def part(length: int, i: int) -> slice:
        return slice(length * i // blocks, length * (i + 1) // blocks)

    if inner <= 8 * max(rows, columns):
        parallel_map(lambda i: np.matmul(a[part(rows, i)], b, out=out[part(rows, i)]), blocks)
        return out
    # A weight's gradient, x.T @ g: the result is small and the long axis is the one summed over.
    partials = parallel_map(lambda i: a[:, part(inner, i)] @ b[part(inner, i)], blocks)
    return np.sum(partials, axis=0, dtype=out.dtype, out=out)
