"""The stopwatch behind every figure that mpgraph reports.

`benchmarks/` loads this file by path inside the peers' environments, so it imports nothing from
mpgraph and stays valid Python 3.10.
"""

import statistics
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

_SHORTEST_SAMPLE = 1e-3  # Seconds. Quicker calls are timed in groups, to hide the clock's own cost.
_SLOW_CALL = 1.0  # Seconds. Slower calls vary little and are repeated less.


class Timing(NamedTuple):
    """Seconds per call."""

    median: float
    spread: float  # The distance between the quartiles.
    samples: int
    low: float  # The lower quartile.


def time_once(call: Callable[[], Any]) -> tuple[Any, float]:
    """What `call()` returns, and the seconds that it took."""
    start = perf_counter()
    result = call()
    return result, perf_counter() - start


def measure(call: Callable[[], Any], seconds: float) -> Timing:
    """Warm `call` up once, then repeat it for about `seconds`, and at least 3 times (2 if slow)."""
    warm_up = time_once(call)[1]
    fewest = 2 if warm_up > _SLOW_CALL else 3
    deadline = perf_counter() + seconds
    samples: list[float] = []
    group = 1
    while len(samples) < fewest or perf_counter() < deadline:
        start = perf_counter()
        for _ in range(group):
            call()
        samples.append((perf_counter() - start) / group)
        group = max(1, int(_SHORTEST_SAMPLE / max(samples[-1], 1e-7)))
    low, median, high = statistics.quantiles(samples, n=4, method="inclusive")
    return Timing(median, high - low, len(samples), low)
