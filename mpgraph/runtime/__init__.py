"""Compiling, caching and running loops. Knows nothing of graphs.

Only `compiler`, `lanes`, `vector_ir` and `vector_math` import Numba, and only when a kernel is
missing from the cache.
"""

from mpgraph.runtime import bulk, cache
from mpgraph.runtime.blas import matmul
from mpgraph.runtime.buffers import empty, release_buffers
from mpgraph.runtime.kernels import Compiled, compile_source, kernel, native_lanes
from mpgraph.runtime.settings import backend, current_backend, is_small
from mpgraph.runtime.threads import get_num_threads, set_num_threads

__all__ = [
    "Compiled",
    "backend",
    "bulk",
    "cache",
    "compile_source",
    "current_backend",
    "empty",
    "get_num_threads",
    "is_small",
    "kernel",
    "matmul",
    "native_lanes",
    "release_buffers",
    "set_num_threads",
]
