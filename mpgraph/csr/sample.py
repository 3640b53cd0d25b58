"""What a sampled hop knows of the graph that it was drawn from.

Say that node v has 6 incoming edges, and 2 are drawn. Then 4 are *left out*, so that its degree is
still 2 + 4. Each drawn edge has the *scale* 6 / 2, so that a sum over the 2 is an unbiased estimate
of the sum over all 6. Among edges that are drawn by weight, the less likely have larger scales.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any, Self

import numpy as np


class Sample:
    """Each array is given as a function and built on first use, since most layers need none.

    Attributes:
        scale: `[E]`, the number of the whole graph's edges that each edge stands for.
        left_out: `[N]` arrays about the edges that were not drawn. "indegree", "outdegree" and
            "loops" count them, and `("weight", name)` sums a feature of those that come in.
            `("drawn", name)` sums it over the drawn ones, to tell whether it was changed since.
            "rim" is "indegree" at the outermost nodes, for which no draw was made, and else 0.
            The counts are NaN if they are unknown, as after `to_undirected`.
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
        # A sum of weights that was kept from a call under no_grad would have no gradient.
        self.left_out = {
            key: build if isinstance(key, tuple) else cache(build)
            for key, build in left_out.items()
        }

    @classmethod
    def of_arrays(
        cls, scale: Any, left_out: Mapping[Any, Any], edge_ids: Any, zeros_in: Iterable[Any] = ()
    ) -> Self:
        given = {key: partial(_given, value) for key, value in left_out.items()}
        return cls(partial(_given, scale), given, partial(_given, edge_ids), frozenset(zeros_in))

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the arrays, and not the whole graph that the functions read."""
        left_out = {key: build() for key, build in self.left_out.items()}
        return Sample.of_arrays, (self.scale(), left_out, self.edge_ids(), self.zeros_in)

    def known_scale(self) -> np.ndarray:
        """`scale`, for a layer that cannot do without it."""
        if np.isnan(self.left_out["indegree"]()).any():
            raise ValueError(
                "This layer needs the whole graph's degrees, which a sampled hop no longer knows "
                "after edge_subgraph, to_undirected or line_graph. Filter or transform the whole "
                "graph before sampling, or make the hop a graph of its own first: "
                "mp.sampling.subgraph(hop, hop.nodes)."
            )
        return self.scale()

    def with_more_edges(self, scale: np.ndarray) -> Self:
        """The sample after edges with these scales are appended."""
        return type(self)(
            lambda: np.concatenate([self.scale(), scale]),
            self.left_out,
            lambda: np.concatenate([self.edge_ids(), np.full(len(scale), -1)]),
            self.zeros_in,
        )

    def with_only(self, edges: Any, left_out: Mapping[Any, Callable[[], Any]]) -> Self:
        """The sample of the edges that `edges`, a mask or ids, picks."""
        return type(self)(
            lambda: self.scale()[edges], left_out, lambda: self.edge_ids()[edges], self.zeros_in
        )

    def of_part(self, edges: np.ndarray, nodes: slice) -> Self:
        """The sample of one graph of a batch."""

        def left_out(key: Any) -> Any:
            return self.left_out[key]()[nodes]

        return self.with_only(edges, {key: partial(left_out, key) for key in self.left_out})


def unknown_counts(num_nodes: int) -> dict[Any, Callable[[], Any]]:
    """`left_out` after a change to a hop's edges, which would have changed undrawn ones too."""
    unknown = partial(np.full, num_nodes, np.nan)
    return dict.fromkeys(["indegree", "outdegree", "rim", "loops"], unknown)


def unknown_sample(num_edges: int, num_nodes: int) -> Sample:
    """The sample of a graph that was made from a hop, but whose edges are not the hop's."""
    edge_ids = partial(np.full, num_edges, -1)
    return Sample(partial(np.ones, num_edges), unknown_counts(num_nodes), edge_ids)


def join_samples(
    samples: Sequence[Sample | None],
    edge_counts: Any,
    node_counts: Any,
    join_nodes: Callable[[list[Any]], Any] = np.concatenate,
) -> Sample | None:
    """The sample of a batch or, if `join_nodes` is `sum`, of edge types that share their nodes.

    A graph that is no sample has all of its edges.
    """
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
        return join_nodes([part.left_out[key]() if part else np.zeros(n) for part, n in parts])

    keys = set.intersection(*(set(sample.left_out) for sample in samples if sample))
    zeros_in = frozenset(name for sample in samples if sample for name in sample.zeros_in)
    return Sample(scale, {key: partial(left_out, key) for key in keys}, edge_ids, zeros_in)


def _given(value: Any) -> Any:
    return value
