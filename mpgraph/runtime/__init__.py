"""Compiling, caching and running loops. Knows nothing of graphs.

Numba is imported only when a kernel is missing from the cache: by `compiler`, `entry` and
`mailbox`, and by the vector vocabulary in `lanes`, `primitives`, `vector_ir` and `vector_math`.
They reach its private names through `numba_internals`.
"""

from mpgraph.runtime import bulk, cache
from mpgraph.runtime.blas import matmul
from mpgraph.runtime.buffers import empty, release_buffers
from mpgraph.runtime.kernels import kernel
from mpgraph.runtime.machine import MachineCode, compile_source
from mpgraph.runtime.settings import backend, current_backend, is_small, schedule
from mpgraph.runtime.target import native_lanes
from mpgraph.runtime.threads import chunk_count, get_num_threads, run, set_num_threads

__all__ = [
    "MachineCode",
    "backend",
    "bulk",
    "cache",
    "chunk_count",
    "compile_source",
    "current_backend",
    "empty",
    "get_num_threads",
    "is_small",
    "kernel",
    "matmul",
    "native_lanes",
    "release_buffers",
    "run",
    "schedule",
    "set_num_threads",
]
