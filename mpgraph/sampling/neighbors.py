"""Sampled neighbourhoods for training in mini-batches (Hamilton, Ying and Leskovec, 2017)."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mpgraph.csr import Topology
from mpgraph.csr.draw import as_fan_out, sample_rows
from mpgraph.csr.ids import as_id_list, split_edges
from mpgraph.csr.pairs import pair_codes
from mpgraph.csr.renumber import renumber
from mpgraph.graph import Graph
from mpgraph.graph.features import take_features
from mpgraph.graph.graph import require_graph


class NeighborSampler:
    """Draws, hop by hop, a bounded number of the edges that come into each node.

    Args:
        graph: The whole graph, which may be memory-mapped.
        samples: The most edges per node at each hop, starting at the seeds; -1 means all.
        uva: PGL's switch for GPUs; it has no effect.
    """

    def __init__(self, graph: Graph, samples: Iterable[int], uva: bool = False) -> None:
        self.graph = require_graph(graph)
        self.samples = list(samples)
        _fan_outs(self.samples)

    def sample_neighbors(self, nodes: Any) -> tuple[list[tuple[Graph, int]], np.ndarray]:
        """Return `([(subgraph, num_targets), ...], node_ids)`, the outermost hop first.

        Node i of every subgraph is `node_ids[i]` of the whole graph, and `node_ids` starts with
        `nodes`. A subgraph's edges enter its first `num_targets` nodes, which are all the nodes of
        the next subgraph. The subgraphs carry no features.
        """
        count, csr = self.graph.num_nodes, self.graph.csr("dst")
        nodes = as_id_list(nodes, count, "nodes")
        hops = []
        for fan_out in _fan_outs(self.samples):
            num_targets = len(nodes)
            offsets, sources, _ = sample_rows(csr, nodes, fan_out)
            nodes, src = renumber(nodes, sources, count)
            topology = Topology(src, _row_of_each(offsets), len(nodes), len(nodes))
            # The edges were drawn target by target, so they are sorted already.
            indptr = np.full(len(nodes) + 1, len(src), np.int64)
            indptr[: len(offsets)] = offsets
            topology.adopt("dst", indptr, src, np.arange(len(src), dtype=np.int32))
            hops.append((Graph.from_topology(topology), num_targets))
        return hops[::-1], nodes


def graphsage_sample(
    graph: Graph, nodes: Any, samples: Iterable[int], ignore_edges: Any = ()
) -> list[tuple[Graph, np.ndarray, np.ndarray]]:
    """Return `(subgraph, node_ids, seed_places)` for each layer, the outermost first.

    All the subgraphs have the same nodes, `node_ids`, and carry their features;
    `node_ids[seed_places]` is `nodes`. Edges are drawn for a node once, when it is first reached,
    and a layer has the edges of its own hop and of those nearer to the seeds.

    As in PGL, `samples` is in the order of the layers, so its last entry applies at the seeds.
    Drawn edges that match a `(src, dst)` pair of `ignore_edges` are left out.
    """
    count, csr = require_graph(graph).num_nodes, graph.csr("dst")
    seeds = as_id_list(nodes, count, "nodes")
    ignored = pair_codes(*split_edges(ignore_edges, count, count, "ignore_edges"))
    nodes, seed_places = renumber(seeds[:0], seeds, count)
    edges = np.empty((3, 0), np.int32)  # Source, destination and id.
    layers, num_done = [], 0
    for fan_out in _fan_outs(samples)[::-1]:
        offsets, sources, places = sample_rows(csr, nodes[num_done:], fan_out)
        dst = _row_of_each(offsets) + num_done
        if len(ignored):
            kept = ~np.isin(pair_codes(sources, nodes[dst]), ignored)
            sources, dst, places = sources[kept], dst[kept], places[kept]
        num_done = len(nodes)
        nodes, src = renumber(nodes, sources, count)
        edges = np.hstack([edges, np.stack([src, dst, csr.edge_ids.take(places)])])
        layers.append(edges)
    node_feat = take_features(graph.node_feat, count, nodes, "node_feat")
    subgraphs = [
        Graph.from_topology(
            Topology(src, dst, len(nodes), len(nodes)),
            [dict(node_feat)],
            take_features(graph.edge_feat, graph.num_edges, edge_ids, "edge_feat"),
        )
        for src, dst, edge_ids in reversed(layers)
    ]
    return [(layer, nodes, seed_places.astype(np.int64)) for layer in subgraphs]


def _fan_outs(samples: Iterable[int]) -> list[int]:
    return [as_fan_out(value, f"samples[{i}]") for i, value in enumerate(samples)]


def _row_of_each(offsets: np.ndarray) -> np.ndarray:
    return np.arange(len(offsets) - 1, dtype=np.int32).repeat(offsets[1:] - offsets[:-1])
