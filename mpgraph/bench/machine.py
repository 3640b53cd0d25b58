"""What a timing was taken on: processor, BLAS and memory bandwidth."""

import platform
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from mpgraph import __version__
from mpgraph.bench.timing import measure
from mpgraph.runtime.threads import usable_cpus

_BANDWIDTH_BYTES = 2**29  # Larger than nearly any processor's cache.


def describe() -> dict[str, Any]:
    """The processor, the BLAS kernel that NumPy chose, and the versions that affect speed."""
    from llvmlite.binding import get_host_cpu_name

    blas = [
        f"{info['internal_api']} {info['version']} {info.get('architecture', '')}".strip()
        for info in threadpool_info()
        if info["user_api"] == "blas"
    ]
    return {
        "cpu": f"{platform.machine()} {get_host_cpu_name()}",
        "cpus": usable_cpus(),
        "system": platform.system(),
        "blas": ", ".join(blas) or "unknown",
        "python": platform.python_version(),
        "mpgraph": __version__,
        "numpy": np.__version__,
        "numba": version("numba"),
    }


def bandwidth(threads: int) -> float:
    """GB/s at which `threads` threads read an array that no cache holds."""
    parts = np.array_split(np.ones(_BANDWIDTH_BYTES // 4, np.int32), threads)
    with ThreadPoolExecutor(threads) as pool:
        # An integer maximum is vectorised and frees the GIL, so only memory limits it.
        timing = measure(lambda: list(pool.map(np.max, parts)), seconds=0.1)
    return _BANDWIDTH_BYTES / timing.median / 1e9
