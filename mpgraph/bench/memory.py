"""The most memory that one call holds at once, its result included."""

import os
import tracemalloc
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from mpgraph import runtime


def traced_peak(call: Callable[[], Any]) -> int:
    """Bytes allocated through Python, NumPy or Numba."""
    runtime.release_buffers()  # A reused buffer would not be counted.
    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        call()
        return tracemalloc.get_traced_memory()[1] - before
    finally:
        if not was_tracing:
            tracemalloc.stop()


def torch_peak(call: Callable[[], Any]) -> int:
    """Bytes in torch's own allocator, which tracemalloc does not see."""
    from torch.autograd.profiler import profile

    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler logs each start and stop.
    with profile(profile_memory=True) as profiler:
        call()
    events = profiler.kineto_results.events()
    changes = sorted((e.start_ns(), e.nbytes()) for e in events if e.name() == "[memory]")
    return max(accumulate((size for _, size in changes), initial=0))
