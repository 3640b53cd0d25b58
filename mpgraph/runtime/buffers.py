"""Large arrays that are aligned to cache lines and reuse their memory.

Touching fresh memory costs a page fault every 4 KB, which is more than most kernels cost.
"""

import functools
import itertools
import math
import sys
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np

from mpgraph.runtime.guards import after_fork

ALIGNMENT = 64
SMALLEST = 32 << 10  # The C allocator reuses smaller blocks by itself.
COARSE_UP_TO = 2 << 20
MAX_BYTES = 2 << 30
SPARE_AT_PEAK = 128 << 20
MAX_BLOCKS = 512


class Block(np.ndarray):
    """The memory behind a pooled array. Every view refers to it, so it is idle when none does.

    Nothing runs when an array is freed: a Ctrl-C that landed in a `__del__` would be lost.
    """

    start: int  # The first aligned byte.
    last_use: int


def _first_with(references: int, blocks: Iterable[Block]) -> Block | None:
    """While one thread looks at a block it holds a reference, so no other takes the same one."""
    for block in blocks:
        if sys.getrefcount(block) == references:
            return block
    return None


# How many references a block has when only its list holds it. That depends on Python's version.
IDLE = next(n for n in range(1, 9) if _first_with(n, [Block(0)]) is not None)


class Pool:
    """Holds at most twice the most memory ever in use, and never more than MAX_BYTES.

    Blocks of different sizes are in demand at different moments, so the peak alone is too little.
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.by_size: dict[int, list[Block]] = {}
        self.clock = itertools.count()
        self.peak_bytes = 0

    def lend(self, size: int) -> Block:
        block = _first_with(IDLE, self.by_size.get(size, ()))
        if block is None:
            with self.lock:
                block = self._allocate(size)
        block.last_use = next(self.clock)
        return block

    def idle(self) -> list[Block]:
        """They count as in use for as long as the caller holds them."""
        found = []
        for blocks in list(self.by_size.values()):
            remaining = iter(blocks)
            while (block := _first_with(IDLE, remaining)) is not None:
                found.append(block)
        return found

    def drop(self, block: Block) -> None:
        others = [other for other in self.by_size.pop(len(block)) if other is not block]
        if others:
            self.by_size[len(block)] = others

    def _allocate(self, size: int) -> Block:
        """Drop idle blocks to make room, then disown lent ones, which go when their arrays do."""
        idle = {id(block): len(block) for block in self.idle()}
        blocks = [block for same_size in self.by_size.values() for block in same_size]
        held = size + sum(map(len, blocks))
        peak = max(self.peak_bytes, held - sum(idle.values()))
        blocks.sort(key=lambda block: (id(block) in idle, -block.last_use))
        # At a new peak, memory is dearest, and idle blocks are likely left from other work.
        spare = min(peak, SPARE_AT_PEAK) if peak > self.peak_bytes else peak
        while blocks and (held > min(MAX_BYTES, peak + spare) or len(blocks) >= MAX_BLOCKS):
            held -= len(blocks[-1])
            self.drop(blocks.pop())
        new = Block(size, np.uint8)
        new.start, new.last_use, self.peak_bytes = -new.ctypes.data % ALIGNMENT, 0, peak
        if size <= MAX_BYTES:
            self.by_size[size] = [*self.by_size.get(size, ()), new]
        return new


_pool = Pool()
after_fork(lambda: setattr(_pool, "lock", threading.RLock()))


@functools.lru_cache(maxsize=1024)
def _block_size(shape: Any, dtype: Any) -> int:
    """The size of the block for such an array, or 0 if it needs none."""
    dtype = np.dtype(dtype)
    size = math.prod(map(int, shape if isinstance(shape, tuple) else [shape])) * dtype.itemsize
    if size < SMALLEST or dtype.kind not in "biuf":
        return 0
    # Sizes are rounded up, so that batches of varying size share blocks: by at most an eighth if
    # they are large, and otherwise to a power of two.
    step = 1 << ((size - 1).bit_length() - (4 if size > COARSE_UP_TO else 0))
    return -(-size // step) * step + ALIGNMENT


def empty(shape: int | tuple[int, ...], dtype: Any) -> np.ndarray:
    """`np.empty`, with large arrays taken from the pool."""
    size = _block_size(shape, dtype)
    if not size:
        return np.empty(shape, dtype)
    block = _pool.lend(size)
    return np.ndarray(shape, dtype, block, block.start)


def release_buffers() -> None:
    """Give the pool's idle memory back to the system."""
    with _pool.lock:
        for block in _pool.idle():
            _pool.drop(block)
        _pool.peak_bytes = 0
