"""Large arrays that are aligned to cache lines and reuse their memory.

Touching fresh memory costs a page fault every 4 KB, which is more than most kernels cost.
"""

import functools
import math
import threading
import weakref
from collections import deque
from typing import Any

import numpy as np

from mpgraph.runtime.guards import after_fork

ALIGNMENT = 64
SMALLEST = 32 << 10  # The C allocator reuses smaller blocks by itself.
MAX_BYTES = 2 << 30
MAX_BLOCKS = 512

Block = tuple[np.ndarray, int]  # The memory, and its first aligned address.


class Lease:
    """The base of a pooled array. Every view keeps it alive, so it ends when the last one does."""

    __slots__ = ("__array_interface__", "__weakref__", "block")

    def __init__(self, block: Block, shape: tuple[int, ...], typestr: str) -> None:
        self.block = block
        self.__array_interface__: dict[str, Any] = {
            "data": (block[1], False),
            "shape": shape,
            "typestr": typestr,
            "version": 3,
        }


class Pool:
    """Holds at most twice the most memory ever in use, and never more than MAX_BYTES.

    Blocks of different sizes are in demand at different moments, so the peak alone is too little.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.lent: dict[weakref.ref, Block] = {}  # Oldest first, and so is `idle`.
        self.idle: list[Block] = []
        # A lease's end runs no Python code: a Ctrl-C that landed in a `__del__` would be lost.
        self.ended: deque[weakref.ref] = deque()
        self.peak_bytes = 0

    def lend(self, size: int, shape: tuple[int, ...], typestr: str) -> Lease:
        with self.lock:
            self.collect()
            for i in range(len(self.idle) - 1, -1, -1):  # The newest may still be in the CPU cache.
                if len(self.idle[i][0]) == size:
                    block = self.idle.pop(i)
                    break
            else:
                block = self._allocate(size)
            lease = Lease(block, shape, typestr)
            if size <= MAX_BYTES:
                self.lent[weakref.ref(lease, self.ended.append)] = block
        return lease

    def collect(self) -> None:
        while self.ended:
            if block := self.lent.pop(self.ended.popleft(), None):
                self.idle.append(block)

    def _allocate(self, size: int) -> Block:
        """Drop idle blocks to make room, then disown lent ones, which go when their leases end."""
        held = size + sum([len(memory) for memory, _ in self.lent.values()])
        peak = max(self.peak_bytes, held)
        held += sum([len(memory) for memory, _ in self.idle])
        room = min(MAX_BYTES, 2 * peak)
        while (count := len(self.idle) + len(self.lent)) and (held > room or count >= MAX_BLOCKS):
            held -= len(
                (self.idle.pop(0) if self.idle else self.lent.pop(next(iter(self.lent))))[0]
            )
        memory = np.empty(size, np.uint8)
        self.peak_bytes = peak
        return memory, -(-memory.ctypes.data // ALIGNMENT) * ALIGNMENT


_pool = Pool()
after_fork(lambda: setattr(_pool, "lock", threading.RLock()))


@functools.lru_cache(maxsize=1024)
def _measure(shape: Any, dtype: Any) -> tuple[int, tuple[int, ...], str]:
    """The size of the block for such an array, or 0 if it needs none; its shape; its type."""
    dtype = np.dtype(dtype)
    shape = tuple(map(int, shape)) if isinstance(shape, tuple) else (int(shape),)
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST or dtype.kind not in "biuf":
        return 0, shape, dtype.str
    # Sizes are rounded up by at most an eighth, so that batches of varying size share blocks.
    step = 1 << (size.bit_length() - 4)
    return -(-size // step) * step + ALIGNMENT, shape, dtype.str


def empty(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """`np.empty`, with large arrays taken from the pool."""
    size, shape, typestr = _measure(shape, dtype)
    return np.asarray(_pool.lend(size, shape, typestr)) if size else np.empty(shape, dtype)


def release_buffers() -> None:
    """Give the pool's idle memory back to the system."""
    with _pool.lock:
        _pool.collect()
        _pool.idle.clear()
        _pool.peak_bytes = 0
