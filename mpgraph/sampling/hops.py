"""Drawing the edges of one type into some nodes, and making a hop of them."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mpgraph.csr import Topology
from mpgraph.csr.draw import sample_rows, sample_rows_by_weight
from mpgraph.csr.sample import Sample
from mpgraph.graph import Graph
from mpgraph.graph.features import checked_features, take_rows
from mpgraph.graph.periodic import shift_of
from mpgraph.graph.weights import sampling_weights
from mpgraph.sampling.left_out import count_left_out, degrees, row_of_each, weigh_left_out


class Draw(NamedTuple):
    """Edges, target by target: entries `offsets[i]` to `offsets[i + 1]` enter target i."""

    offsets: np.ndarray
    sources: np.ndarray  # By their ids in the whole graph.
    places: np.ndarray  # In the whole graph's `csr("dst")`.
    scale: Callable[[], np.ndarray]  # See `Sample`.

    def only(self, kept: np.ndarray) -> "Draw":
        """The edges at which the mask `kept` is True."""
        offsets = np.concatenate([[0], kept.cumsum()])[self.offsets]
        return Draw(offsets, self.sources[kept], self.places[kept], lambda: self.scale()[kept])

    def followed_by(self, other: "Draw") -> "Draw":
        """These targets, and then those of `other`."""
        return Draw(
            np.concatenate([self.offsets[:-1], other.offsets + self.offsets[-1]]),
            np.concatenate([self.sources, other.sources]),
            np.concatenate([self.places, other.places]),
            lambda: np.concatenate([self.scale(), other.scale()]),
        )


class EdgeSampler:
    """Draws the edges of `graph`: uniformly, or by the edge feature that `weight` names."""

    def __init__(self, graph: Graph, weight: Any) -> None:
        self.graph = graph
        self.weights = None if weight is None else sampling_weights(graph, weight)
        has_zeros = self.weights is not None and self.weights.min(initial=1) == 0
        self.zeros_in = frozenset([weight] if has_zeros else [])

    def draw(self, targets: np.ndarray, fan_out: int) -> Draw:
        """Up to `fan_out` edges into each of `targets`."""
        csr = self.graph.csr("dst")
        if self.weights is not None:
            *edges, scales = sample_rows_by_weight(csr, targets, fan_out, self.weights)
            return Draw(edges[0], edges[1], edges[2], lambda: scales)
        offsets, sources, places = sample_rows(csr, targets, fan_out)

        def scale() -> np.ndarray:
            counts = np.diff(offsets)
            return degrees(self.graph, "dst", targets).repeat(counts) / counts.repeat(counts)

        return Draw(offsets, sources, places, scale)

    def hop(self, nodes: np.ndarray, src: np.ndarray, draw: Draw) -> Graph:
        """The graph on `nodes` of the edges drawn for the first of them, from `nodes[src]`."""
        graph, offsets, dst = self.graph, draw.offsets, row_of_each(draw.offsets)
        edge_feat = checked_features(graph.edge_feat, graph.num_edges, "edge_feat")
        edge_ids = cache(lambda: graph.csr("dst").edge_ids.take(draw.places).astype(np.int64))
        rows = {name: take_rows(value, edge_ids()) for name, value in edge_feat.items()}
        # Not the hop itself: it would refer to itself, and wait for the garbage collector.
        drawn = Graph.from_topology(Topology(src, dst, len(nodes), len(nodes)), (), shift_of(rows))
        left_out = count_left_out(graph, nodes, drawn, len(offsets) - 1)
        left_out |= weigh_left_out(graph, edge_feat, nodes, dst, draw.places)
        sample = Sample(draw.scale, left_out, edge_ids, self.zeros_in)
        topology = Topology(src, dst, len(nodes), len(nodes), sample=sample)
        # The edges were drawn target by target, so they are sorted already.
        indptr = np.full(len(nodes) + 1, len(src), np.int64)
        indptr[: len(offsets)] = offsets
        topology.adopt("dst", indptr, src, np.arange(len(src), dtype=np.int32))
        return Graph.from_topology(topology, edge_feat=rows)
