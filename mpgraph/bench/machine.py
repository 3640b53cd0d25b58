"""What a timing was taken on: the processor, the libraries and their threads."""

import platform
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from mpgraph import __version__, runtime
from mpgraph.bench.timing import time_once
from mpgraph.runtime.threads import usable_cpus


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


@contextmanager
def threads(count: int, with_torch: bool = False, with_numba: bool = False) -> Iterator[None]:
    """Give mpgraph, BLAS and OpenMP `count` threads, and if asked torch and Numba's `prange`."""
    most = usable_cpus()
    with ExitStack() as restore:

        def apply(library: Any, count: int) -> None:
            restore.callback(library.set_num_threads, library.get_num_threads())
            library.set_num_threads(count)

        apply(runtime, count)
        if with_torch:
            import torch

            apply(torch, count)
        if with_numba:
            import numba

            limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
            most = min(most, limit)
            apply(numba, min(count, limit))
        restore.enter_context(threadpool_limits(min(count, usable_cpus())))
        if count > most:
            warnings.warn(
                f"{count} threads were asked for, but the CPUs or NUMBA_NUM_THREADS allow {most}.",
                stacklevel=4,
            )
        yield


def product_speed() -> float:
    """FLOPs a second in a large float32 product of BLAS, on mpgraph's number of threads."""
    matrix = np.ones((2048, 2048), np.float32)
    with threads(runtime.get_num_threads()):
        seconds = min(time_once(lambda: matrix @ matrix)[1] for _ in range(10))
    return 2 * len(matrix) ** 3 / seconds
