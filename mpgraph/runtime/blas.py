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


def _limits_each_thread(library: Any) -> bool:
    """Whether the library has a count for each calling thread, rather than one for the process."""
    return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"


def _set_threads(library: Any, count: int) -> None:
    """For OpenBLAS, the public setter obeys only the first thread that called it.

    Through it, our limit would be ignored after the user's, and the user's after ours.
    """
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


class OneBlasThread:
    """Holds BLAS to one thread. A process's count is restored when its last caller leaves.

    If Ctrl-C cuts either step short, the thread's next product puts things right.
    """

    def __init__(self) -> None:
        # Keys are a library, and the thread whose count it is or None for the process's.
        self.saved: dict[tuple[Any, int | None], int] = {}
        self.forget_callers()

    def forget_callers(self) -> None:
        self.lock = threading.Lock()
        self.callers: set[int] = set()

    def __enter__(self) -> None:
        libraries, me = _libraries(), threading.get_ident()
        with self.lock:
            self.callers.add(me)
            for library in libraries:
                if (count := library.get_num_threads()) != 1:
                    self.saved[library, me if _limits_each_thread(library) else None] = count
                    _set_threads(library, 1)

    def __exit__(self, *_: object) -> None:
        me = threading.get_ident()
        with self.lock:
            self.callers.discard(me)
            for (library, owner), count in list(self.saved.items()):
                if owner == me or (owner is None and not self.callers):
                    if library.get_num_threads() == 1:  # Else the user has chosen since.
                        _set_threads(library, count)
                    del self.saved[library, owner]


_one_blas_thread = OneBlasThread()
after_fork(_one_blas_thread.forget_callers)


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`, with the same bits for any number of threads."""
    if max(a.size, b.size) * max(a.shape[-2:] + b.shape[-2:], default=0) < NEVER_THREADED:
        return np.matmul(a, b)
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        return _on_this_thread(a, b)
    return _in_blocks(a, b)


def _on_this_thread(a: np.ndarray, b: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    with _one_blas_thread:
        return np.matmul(a, b, out=out)


def _in_blocks(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    (rows, inner), columns = a.shape, b.shape[1]
    out = empty((rows, columns), np.result_type(a, b))
    # A narrow product is bound by memory, so it counts as at least 32 columns.
    work = rows * inner * max(columns, 32)
    blocks = min(MAX_BLOCKS, 1 << max(0, (work // BLOCK_WORK).bit_length() - 1))
    if blocks == 1:
        return _on_this_thread(a, b, out)

    def part(length: int, i: int) -> slice:
        return slice(length * i // blocks, length * (i + 1) // blocks)

    if inner <= 8 * max(rows, columns):
        parallel_map(lambda i: _on_this_thread(a[part(rows, i)], b, out[part(rows, i)]), blocks)
        return out
    # A weight's gradient, x.T @ g: the result is small and the long axis is the one summed over.
    partials = parallel_map(
        lambda i: _on_this_thread(a[:, part(inner, i)], b[part(inner, i)]), blocks
    )
    return np.sum(partials, axis=0, dtype=out.dtype, out=out)
