"""Sampled neighbourhoods for training in mini-batches (Hamilton, Ying and Leskovec, 2017)."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from mpgraph.csr import Topology
from mpgraph.csr.draw import as_fan_out, sample_rows
from mpgraph.csr.ids import as_id_list, split_edges
from mpgraph.csr.pairs import pair_codes
from mpgraph.csr.renumber import renumber
from mpgraph.csr.sample import Sample
from mpgraph.graph import Graph
from mpgraph.graph.features import checked_features, take_features
from mpgraph.graph.graph import require_graph
from mpgraph.sampling.left_out import count_left_out, row_of_each, weigh_left_out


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
        the next subgraph. The subgraphs carry no features. Layers that normalise by degree use
        the whole graph's degrees on them.
        """
        count, csr = self.graph.num_nodes, self.graph.csr("dst")
        nodes = as_id_list(nodes, count, "nodes")
        has_repeats = len(set(nodes.tolist())) < len(nodes)
        hops = []
        for fan_out in _fan_outs(self.samples):
            num_targets = len(nodes)
            offsets, sources, _ = sample_rows(csr, nodes, fan_out)
            nodes, src = renumber(nodes, sources, count)
            dst = row_of_each(offsets)
            if has_repeats:  # Each copy of a seed keeps its loop as a loop.
                src = np.where(sources == nodes[dst], dst, src)
            scale = partial(_scale, self.graph, nodes, dst, np.full(num_targets, fan_out))
            sample = Sample(scale, count_left_out(self.graph, nodes, src, dst, num_targets))
            topology = Topology(src, dst, len(nodes), len(nodes), sample=sample)
            # The edges were drawn target by target, so they are sorted already.
            indptr = np.full(len(nodes) + 1, len(src), np.int64)
            indptr[: len(offsets)] = offsets
            topology.adopt("dst", indptr, src, np.arange(len(src), dtype=np.int32))
            hops.append((Graph.from_topology(topology), num_targets))
        return hops[::-1], nodes.copy()  # The hops read `nodes` later.


def graphsage_sample(
    graph: Graph, nodes: Any, samples: Iterable[int], ignore_edges: Any = ()
) -> list[tuple[Graph, np.ndarray, np.ndarray]]:
    """Return `(subgraph, node_ids, seed_places)` for each layer, the outermost first.

    All the subgraphs have the same nodes, `node_ids`, and carry their features;
    `node_ids[seed_places]` is `nodes`. Edges are drawn for a node once, when it is first reached,
    and a layer has the edges of its own hop and of those nearer to the seeds.

    As in PGL, `samples` is in the order of the layers, so its last entry applies at the seeds.
    Drawn edges that match a `(src, dst)` pair of `ignore_edges` are left out. Layers that
    normalise by degree use the whole graph's degrees, in which those edges still count.
    """
    count, csr = require_graph(graph).num_nodes, graph.csr("dst")
    seeds = as_id_list(nodes, count, "nodes")
    ignored = pair_codes(*split_edges(ignore_edges, count, count, "ignore_edges"))
    nodes, seed_places = renumber(seeds[:0], seeds, count)
    edges = np.empty((3, 0), np.int32)  # Source, destination and place in `csr`.
    limits = np.empty(0, np.int64)  # The fan-out of each node whose edges are drawn.
    layers = []
    for fan_out in _fan_outs(samples)[::-1]:
        num_done = len(limits)
        offsets, sources, places = sample_rows(csr, nodes[num_done:], fan_out)
        dst = row_of_each(offsets) + num_done
        if len(ignored):
            kept = ~np.isin(pair_codes(sources, nodes[dst]), ignored)
            sources, dst, places = sources[kept], dst[kept], places[kept]
        limits = np.append(limits, np.full(len(nodes) - num_done, fan_out))
        nodes, src = renumber(nodes, sources, count)
        edges = np.hstack([edges, np.stack([src, dst, places])])
        layers.append((edges, len(limits)))
    node_feat = take_features(graph.node_feat, count, nodes, "node_feat")
    edge_feat = checked_features(graph.edge_feat, graph.num_edges, "edge_feat")
    subgraphs = []
    for (src, dst, places), num_targets in reversed(layers):
        left_out = count_left_out(graph, nodes, src, dst, num_targets)
        left_out |= weigh_left_out(graph, edge_feat, nodes, dst, places)
        sample = Sample(partial(_scale, graph, nodes, dst, limits), left_out)
        topology = Topology(src, dst, len(nodes), len(nodes), sample=sample)
        rows = take_features(edge_feat, graph.num_edges, csr.edge_ids.take(places), "edge_feat")
        subgraphs.append(Graph.from_topology(topology, [dict(node_feat)], rows))
    # The hops read `nodes` later, so the caller gets a copy.
    node_ids = nodes.copy()
    return [(layer, node_ids, seed_places.astype(np.int64)) for layer in subgraphs]


def _fan_outs(samples: Iterable[int]) -> list[int]:
    return [as_fan_out(value, f"samples[{i}]") for i, value in enumerate(samples)]


def _scale(graph: Graph, nodes: np.ndarray, dst: np.ndarray, fan_outs: np.ndarray) -> np.ndarray:
    """1 over each edge's chance to be drawn. `fan_outs` are those of the first `nodes`."""
    degrees = graph.indegree(nodes[: len(fan_outs)])
    return np.maximum(degrees[dst] / fan_outs[dst], 1)
