"""Matrix products. A tall matrix with a small one has a kernel here; all else goes to BLAS.

A layer's products are of that kind, `[nodes, 64] @ [64, 7]` say. BLAS first repacks the tall
matrix, which at such widths takes as long as the arithmetic.
"""

import functools

import numpy as np

from mpgraph.runtime import blas, bulk
from mpgraph.runtime.buffers import empty
from mpgraph.runtime.machine import INT, MachineCode, compile_source, native_lanes
from mpgraph.runtime.settings import current_backend
from mpgraph.runtime.threads import chunk_count, get_num_threads, run

MIN_ROWS = 128
MIN_WORK = 1 << 17  # Multiply-adds.
MAX_SMALL_BYTES = 1 << 18  # The small matrix must stay in a core's own cache.
CHUNK_WORK = 1 << 18
STRIP = 128  # Rows of the tall matrices that are multiplied while they are in the cache.

# out[i, j] = sum over k of a[i, k] b[k, j], a tile at a time. The last tiles overlap their
# neighbours, so partial sums alternate between two arrays instead of being added in place.
_SOURCE = """
def product(chunk, a, b, out, rows, inner, columns, i_step, k_step, chunk_rows, chunk_inner):
    first = min(chunk * chunk_rows, rows - {rows})
    last = min((chunk + 1) * chunk_rows, rows) if chunk_rows else rows
    k_first = chunk * chunk_inner
    k_last = min(k_first + chunk_inner, inner) if chunk_inner else inner
    strip = {strip} if chunk_inner else inner
    size = rows * columns if chunk_inner else 0
    strips = (k_last - k_first + strip - 1) // strip
    for s in range(strips):
        new = (2 * chunk + (strips - s + 1) % 2) * size
        old = (2 * chunk + (strips - s) % 2) * size
        for next_i in range(first, last, {rows}):
            i = min(next_i, last - {rows})
            for next_j in range(0, columns, {columns}):
                j = min(next_j, columns - {columns})
                sum# = full(0, {columns}, {dtype})
                for k in range(k_first + s * strip, min(k_first + (s + 1) * strip, k_last)):
                    b_row = load(b, k * columns + j, {columns})
                    sum# += load(a, (i + #) * i_step + k * k_step, 1) * b_row
                if s:
                    sum# += load(out, old + (i + #) * columns + j, {columns})
                store(out, new + (i + #) * columns + j, sum#)
"""


@functools.cache
def _kernel(rows: int, columns: int, dtype: np.dtype) -> MachineCode:
    """A line with `#` in it stands for one line per row of the tile."""
    text = _SOURCE.format(rows=rows, columns=columns, dtype=dtype.name, strip=STRIP)
    lines = [
        line.replace("#", str(i))
        for line in text.splitlines()
        for i in range(rows if "#" in line else 1)
    ]
    return compile_source("\n".join(lines), "product", (dtype.name,) * 3 + (INT,) * 7)


def _tile(columns: int, itemsize: int) -> tuple[int, int]:
    """The tile that overlaps least, of those whose sums and one row of `b` fill the registers."""
    lanes = native_lanes() * 4 // itemsize
    needed = -(-columns // lanes)
    # From a tile's width in vectors to its height. AVX-512 has 32 registers, and the others 16.
    heights = {4: 6, 3: 8, 5: 4, 6: 4, 7: 3} if native_lanes() == 16 else {2: 6, 3: 4}
    vectors = min(heights, key=lambda vectors: -(-needed // vectors) * vectors)
    return (8 if needed < min(heights) else heights[vectors]), min(columns, vectors * lanes)


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`, with the same bits for any number of threads."""
    if a.ndim == b.ndim == 2 and a.shape[1] == len(b) and b.dtype == a.dtype in bulk.FLOATS:
        (short, tall), columns = sorted(a.shape), b.shape[1]
        is_tall = tall >= MIN_ROWS and a.size * columns >= MIN_WORK
        is_small = short * columns * a.itemsize <= MAX_SMALL_BYTES
        if is_tall and is_small and current_backend() != "numpy":
            return _tall_product(a, b)
    return blas.product(a, b)


@functools.lru_cache(maxsize=256)
def _prepare(
    rows: int, inner: int, columns: int, dtype: np.dtype
) -> tuple[MachineCode, int, int, int]:
    """The kernel, the number of chunks, and each one's share of the rows or of the inner axis."""
    tile_rows, tile_columns = _tile(columns, dtype.itemsize)
    code = _kernel(min(rows, tile_rows), tile_columns, dtype)
    wanted = chunk_count(rows * inner * max(columns, 16) // CHUNK_WORK)
    if rows >= inner:
        share = max(-(-rows // wanted // 24), 1) * 24  # Whole tiles, of any height.
        return code, -(-rows // share), share, 0
    # A weight's gradient, x.T @ g: each chunk sums over its own part of the long axis.
    share = -(-inner // min(wanted, 64, chunk_count(inner // (4 * STRIP))))
    return code, -(-inner // share), 0, share


def _tall_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    (rows, inner), columns = a.shape, b.shape[1]
    memory, steps = (a.T, (1, rows)) if a.flags.f_contiguous else (bulk.contiguous(a), (inner, 1))
    b = bulk.contiguous(b)
    code, chunks, row_share, inner_share = _prepare(rows, inner, columns, a.dtype)
    out = empty((rows, columns) if row_share else (chunks, 2, rows, columns), a.dtype)
    words = (id(memory), id(b), id(out), rows, inner, columns, *steps, row_share, inner_share)
    run(code.address, words, chunks, min(chunks, get_num_threads()))
    return out if row_share else np.add.reduce(out[:, 0])
