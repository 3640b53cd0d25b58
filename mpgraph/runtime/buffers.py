"""Large arrays that are aligned to cache lines and reuse their memory.

Touching fresh memory costs a page fault every 4 KB, which is more than most kernels cost.
"""

import functools
import math
import os
import threading
from typing import Any

import numpy as np

ALIGNMENT = 64
SMALLEST = 32 << 10  # The C allocator reuses smaller blocks by itself.
MAX_IDLE = 2 << 30
MAX_BLOCKS = 256

Block = tuple[np.ndarray, int]  # The memory, and its first aligned address.


class Pool:
    """Holds at most 1.25 times the most memory ever in use, and at most MAX_IDLE of it idle."""

    def __init__(self) -> None:
        # Reentrant, because the garbage collector can end a lease in the middle of `take`.
        self.lock = threading.RLock()
        self.idle: list[Block] = []  # Longest idle first.
        self.idle_bytes = self.used_bytes = self.peak_bytes = 0

    def take(self, size: int) -> Block:
        with self.lock:
            self.used_bytes += size
            for i in range(len(self.idle) - 1, -1, -1):  # The newest may still be in the CPU cache.
                if len(self.idle[i][0]) == size:
                    self.idle_bytes -= size
                    return self.idle.pop(i)
            self.peak_bytes = max(self.peak_bytes, self.used_bytes)
            room = min(MAX_IDLE, 1.25 * self.peak_bytes - self.used_bytes)
            while self.idle and (self.idle_bytes > room or len(self.idle) > MAX_BLOCKS):
                self.idle_bytes -= len(self.idle.pop(0)[0])
            self.used_bytes -= size  # In case the allocation fails.
            memory = np.empty(size, np.uint8)
            self.used_bytes += size
        return memory, -(-memory.ctypes.data // ALIGNMENT) * ALIGNMENT

    def give_back(self, block: Block) -> None:
        size = len(block[0])
        with self.lock:
            self.used_bytes -= size
            if self.idle_bytes + size <= MAX_IDLE:
                self.idle.append(block)
                self.idle_bytes += size


class Lease:
    """The base of a pooled array. Every view keeps it alive, so it ends when the last one does."""

    __slots__ = ("__array_interface__", "block", "pool")

    def __init__(self, pool: Pool, block: Block, shape: tuple[int, ...], typestr: str) -> None:
        self.pool, self.block = pool, block
        self.__array_interface__: dict[str, Any] = {
            "data": (block[1], False),
            "shape": shape,
            "typestr": typestr,
            "version": 3,
        }

    def __del__(self) -> None:
        self.pool.give_back(self.block)


_pool = Pool()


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
    return (
        np.asarray(Lease(_pool, _pool.take(size), shape, typestr))
        if size
        else np.empty(shape, dtype)
    )


def release_buffers() -> None:
    """Give the pool's idle memory back to the system."""
    with _pool.lock:
        _pool.idle.clear()
        _pool.idle_bytes, _pool.peak_bytes = 0, _pool.used_bytes


def _replace_lock() -> None:
    """Another thread may have held the lock when the process forked."""
    _pool.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_lock)
