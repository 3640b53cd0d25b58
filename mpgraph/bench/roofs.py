"""The machine's limits: how fast each level of memory is read, and how fast it computes."""

import functools

import numpy as np

from mpgraph.bench.timing import measure
from mpgraph.runtime import compile_source, empty, native_lanes, run
from mpgraph.runtime.threads import usable_cpus

# Bytes for each thread. On most processors each size fits in its cache and not in the one before.
CACHES = {"L1": 16 << 10, "L2": 192 << 10, "L3": 3 << 20}
MEMORY_BYTES = 2**29  # For all threads together. Larger than nearly any processor's cache.
_SECONDS = 0.03

# Both loops keep a dozen or so vectors in flight, so that no instruction waits for the one before.
_READ = """
def kernel(chunk, worker, x, length, repeats):
    total = full(0, {count}, float32)
    for _ in range(repeats):
        for i in range(chunk * length, (chunk + 1) * length, {count}):
            total += load(x, i, {count})
    store(x, chunk * length, total * 0)
"""
_MULTIPLY_ADD = """
def kernel(chunk, worker, x, length, repeats):
    total, factor = load(x, chunk * length, {count}), load(x, chunk * length, 1)
    for _ in range(repeats):
        total += total * factor
    store(x, chunk * length, total)
"""


def _seconds(source: str, dtype: str, length: int, repeats: int, threads: int) -> float:
    """Each thread runs the loop on `length` numbers of its own."""
    x = empty(threads * length, dtype)
    x.fill(0)
    code = compile_source(source, "kernel", (dtype, "int", "int"))
    call = functools.partial(run, code.address, (id(x), length, repeats), threads, threads)
    return measure(call, _SECONDS).low  # Other programs can only make it slower.


def bandwidth(size: int, threads: int) -> float:
    """GB/s at which threads read `size` bytes each, over and over."""
    count = 8 * native_lanes()
    length, repeats = max(1, size // 4 // count) * count, max(1, (64 << 20) // size)
    seconds = _seconds(_READ.format(count=count), "float32", length, repeats, threads)
    return threads * 4 * length * repeats / seconds / 1e9


def arithmetic(dtype: str, threads: int) -> float:
    """GFLOP/s of multiply-adds that touch no memory."""
    count, repeats = 12 * native_lanes() * 4 // np.dtype(dtype).itemsize, 500_000
    seconds = _seconds(_MULTIPLY_ADD.format(count=count), dtype, count, repeats, threads)
    return threads * 2 * count * repeats / seconds / 1e9


@functools.cache
def roofs(threads: int) -> dict[str, float]:
    """GB/s for each cache and for "memory", and GFLOP/s for "float32" and "float64"."""
    threads = min(threads, usable_cpus())
    sizes = CACHES | {"memory": MEMORY_BYTES // threads}
    found = {name: bandwidth(size, threads) for name, size in sizes.items()}
    return found | {dtype: arithmetic(dtype, threads) for dtype in ("float32", "float64")}
