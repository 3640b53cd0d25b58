"""What a sampled hop knows of the graph that it was drawn from.

Say that node v has 6 incoming edges, and 2 are drawn. Then 4 are *left out*, so that its degree is
still 2 + 4. Each drawn edge has the *scale* 6 / 2, so that a sum over the 2 is an unbiased estimate
of the sum over all 6. Among edges that are drawn by weight, the less likely have larger scales.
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
        edge_ids: `[E]`, each edge's id in the whole graph, or -1 if it was added later.
        zeros_in: The names of the weights that were drawn by and hold a 0. No edge stands for one
            that cannot be drawn, so `scale` is then right only for messages times that weight.
    """

    def __init__(
        self,
        scale: Callable[[], np.ndarray],
        left_out: Mapping[Any, Callable[[], Any]],
        edge_ids: Callable[[], np.ndarray],
        zeros_in: frozenset[Any] = frozenset(),
    ) -> None:
        self.scale, self.edge_ids, self.zeros_in = cache(scale), cache(edge_ids), zeros_in
        self.left_out = {key: cache(build) for key, build in left_out.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the arrays, and not the whole graph that the functions read."""
        left_out = {key: _built(build) for key, build in self.left_out.items()}
        return Sample, (_built(self.scale), left_out, _built(self.edge_ids), self.zeros_in)

    def with_more_edges(self, scale: np.ndarray) -> Self:
        """The sample after edges with these scales are appended."""
        return type(self)(
            lambda: np.concatenate([self.scale(), scale]),
            self.left_out,
            lambda: np.concatenate([self.edge_ids(), np.full(len(scale), -1)]),
            self.zeros_in,
        )

    def with_only(self, edges: Any, left_out: Mapping[Any, Callable[[], Any]]) -> Self:
        """The sample of the edges that the mask or slice `edges` picks."""
        return type(self)(
            lambda: self.scale()[edges], left_out, lambda: self.edge_ids()[edges], self.zeros_in
        )


def join_samples(
    samples: Sequence[Sample | None], edge_counts: np.ndarray, node_counts: np.ndarray
) -> Sample | None:
    """The sample of a batch. A graph that is no sample has all of its edges."""
    if not any(samples):
        return None

    def scale() -> np.ndarray:
        parts = zip(samples, edge_counts)
        return np.concatenate([part.scale() if part else np.ones(n) for part, n in parts])

    def edge_ids() -> np.ndarray:
        parts = zip(samples, edge_counts)
        return np.concatenate([part.edge_ids() if part else np.full(n, -1) for part, n in parts])

    def left_out(key: Any) -> Any:
        parts = zip(samples, node_counts)
        return np.concatenate([part.left_out[key]() if part else np.zeros(n) for part, n in parts])

    keys = set.intersection(*(set(sample.left_out) for sample in samples if sample))
    zeros_in = frozenset(name for sample in samples if sample for name in sample.zeros_in)
    return Sample(scale, {key: partial(left_out, key) for key in keys}, edge_ids, zeros_in)


def _built(build: Callable[[], Any]) -> Callable[[], Any]:
    return partial(_given, build())


def _given(value: Any) -> Any:
    return value
