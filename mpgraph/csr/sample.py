"""What a sampled hop knows of the graph that it was drawn from.

Say that node v has 6 incoming edges, and 2 are drawn. Then 4 are *left out*, so that its degree is
still 2 + 4. Each drawn edge has the *scale* 6 / 2, so that a sum over the 2 is an unbiased estimate
of the sum over all 6.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Self

import numpy as np


class Sample:
    """Each array is given as a function and built on first use, since most layers need none.

    Attributes:
        scale: `[E]`, the number of the whole graph's edges that each edge stands for.
        left_out: `[N]` arrays about the edges that were not drawn. "indegree", "outdegree" and
            "loops" count them, and `("weight", name)` sums a feature of those that come in.
            "rim" is "indegree" at the outermost nodes, for which no draw was made, and else 0.
    """

    def __init__(
        self, scale: Callable[[], np.ndarray], left_out: Mapping[Any, Callable[[], Any]]
    ) -> None:
        self.scale = cache(scale)
        self.left_out = {key: cache(build) for key, build in left_out.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the arrays, and not the whole graph that the functions read."""
        left_out = {key: partial(_given, build()) for key, build in self.left_out.items()}
        return Sample, (partial(_given, self.scale()), left_out)

    def with_more_edges(self, scale: np.ndarray) -> Self:
        """The sample after edges with these scales are appended."""
        return type(self)(lambda: np.concatenate([self.scale(), scale]), self.left_out)


def join_samples(
    samples: Sequence[Sample | None], edge_counts: np.ndarray, node_counts: np.ndarray
) -> Sample | None:
    """The sample of a batch. A graph that is no sample has all of its edges."""
    if not any(samples):
        return None

    def scale() -> np.ndarray:
        parts = zip(samples, edge_counts)
        return np.concatenate([part.scale() if part else np.ones(n) for part, n in parts])

    def left_out(key: Any) -> Any:
        parts = zip(samples, node_counts)
        return np.concatenate([part.left_out[key]() if part else np.zeros(n) for part, n in parts])

    keys = set.intersection(*(set(sample.left_out) for sample in samples if sample))
    return Sample(scale, {key: partial(left_out, key) for key in keys})


def _given(value: Any) -> Any:
    return value
