"""Sampled neighbourhoods for training in mini-batches (Hamilton, Ying and Leskovec, 2017)."""

from collections.abc import Iterable, Mapping
from typing import Any, Generic

import numpy as np

from mpgraph.csr.draw import as_fan_out
from mpgraph.csr.ids import as_id_list, split_edges
from mpgraph.csr.pairs import pair_codes
from mpgraph.csr.renumber import renumber
from mpgraph.graph import Graph, HeterGraph
from mpgraph.graph.features import Features
from mpgraph.graph.weights import check_weight_name
from mpgraph.sampling.edge_types import AnyGraph, assemble, for_each_type, node_features, parts_of
from mpgraph.sampling.hops import Draw, EdgeSampler
from mpgraph.sampling.left_out import row_of_each


class NeighborSampler(Generic[AnyGraph]):
    """Draws, hop by hop, a bounded number of the edges that come into each node.

    Args:
        graph: The whole Graph or HeterGraph, which may be memory-mapped.
        samples: The most edges per node at each hop, starting at the seeds; -1 means all. In a
            HeterGraph, each number holds for every edge type, or is a dict by edge type.
        uva: PGL's switch for GPUs; it has no effect.
        weight: The name of an edge feature to draw in proportion to. The sampler keeps a copy.
    """

    def __init__(
        self, graph: AnyGraph, samples: Iterable[Any], uva: bool = False, weight: Any = None
    ) -> None:
        self.graph: AnyGraph = graph
        self.samples = list(samples)
        self._samplers = _edge_samplers(graph, weight)
        _fan_outs(graph, self.samples)
        for sampler in self._samplers.values():
            if sampler.weights is not None:  # They are checked once, so they must not change.
                sampler.weights = sampler.weights.copy()

    def sample_neighbors(self, nodes: Any) -> tuple[list[tuple[AnyGraph, int]], np.ndarray]:
        """Return `([(subgraph, num_targets), ...], node_ids)`, the outermost hop first.

        Node i of every subgraph is `node_ids[i]` of the whole graph, and `node_ids` starts with
        `nodes`. A subgraph's edges enter its first `num_targets` nodes, which are all the nodes of
        the next subgraph. It has their features and `edge_ids`, and node features only if it is a
        HeterGraph. Layers that normalise by degree use the whole graph's degrees on it.
        """
        graph, samplers = self.graph, self._samplers
        nodes = as_id_list(nodes, graph.num_nodes, "nodes")
        has_repeats = len(set(nodes.tolist())) < len(nodes)
        hops = []
        for fan_outs in _fan_outs(graph, self.samples):
            num_targets = len(nodes)
            draws = {key: samplers[key].draw(nodes, fan_outs[key]) for key in samplers}
            nodes, sources = _reach(nodes, draws, graph.num_nodes)
            parts = {}
            for key, draw in draws.items():
                src = sources[key]
                if has_repeats:  # Each copy of a seed keeps its loop as a loop.
                    dst = row_of_each(draw.offsets)
                    src = np.where(draw.sources == nodes[dst], dst, src)
                parts[key] = samplers[key].hop(nodes, src, draw)
            # Of a Graph, the caller can take the rows of `node_ids` from any feature.
            node_feat: Features = {} if isinstance(graph, Graph) else node_features(graph, nodes)
            hops.append((assemble(graph, nodes, parts, node_feat), num_targets))
        return hops[::-1], nodes.copy()  # The hops read `nodes` later.


def graphsage_sample(
    graph: AnyGraph, nodes: Any, samples: Iterable[Any], ignore_edges: Any = (), weight: Any = None
) -> list[tuple[AnyGraph, np.ndarray, np.ndarray]]:
    """Return `(subgraph, node_ids, seed_places)` for each layer, the outermost first.

    All the subgraphs have the same nodes, `node_ids`, and carry their features and `edge_ids`;
    `node_ids[seed_places]` is `nodes`. Edges are drawn for a node once, when it is first reached,
    and a layer has the edges of its own hop and of those nearer to the seeds.

    As in PGL, `samples` is in the order of the layers, so its last entry applies at the seeds.
    Drawn edges that match a `(src, dst)` pair of `ignore_edges` are left out; in a HeterGraph,
    that may be a dict by edge type. Layers that normalise by degree use the whole graph's degrees,
    in which those edges still count. `weight` names an edge feature to draw in proportion to.
    """
    samplers, count = _edge_samplers(graph, weight), graph.num_nodes
    seeds = as_id_list(nodes, count, "nodes")
    ignored = {
        key: pair_codes(*split_edges(pairs, count, count, "ignore_edges"))
        for key, pairs in _by_type(graph, ignore_edges, "ignore_edges", ()).items()
    }
    nodes, seed_places = renumber(seeds[:0], seeds, count)
    layers: list[tuple[dict[Any, Draw], dict[Any, np.ndarray]]] = []
    num_done = 0
    for fan_outs in _fan_outs(graph, samples)[::-1]:
        targets, num_done = nodes[num_done:], len(nodes)
        draws = {
            key: _without(sampler.draw(targets, fan_outs[key]), targets, ignored[key])
            for key, sampler in samplers.items()
        }
        nodes, sources = _reach(nodes, draws, count)
        if layers:
            inner_draws, inner_sources = layers[-1]
            draws = {key: inner_draws[key].followed_by(draws[key]) for key in draws}
            sources = {key: np.concatenate([inner_sources[key], sources[key]]) for key in draws}
        layers.append((draws, sources))
    node_feat = node_features(graph, nodes)
    subgraphs = []
    for draws, sources in reversed(layers):
        parts = {key: samplers[key].hop(nodes, sources[key], draws[key]) for key in draws}
        subgraphs.append(assemble(graph, nodes, parts, node_feat))
    node_ids = nodes.copy()  # The hops read `nodes` later.
    return [(layer, node_ids, seed_places.astype(np.int64)) for layer in subgraphs]


def _edge_samplers(graph: Graph | HeterGraph, weight: Any) -> dict[Any, EdgeSampler]:
    """An edge type that lacks the feature `weight` is drawn uniformly."""
    parts = parts_of(graph)
    if weight is not None:
        names = dict.fromkeys(name for part in parts.values() for name in part.edge_feat)
        check_weight_name(weight, list(names))
    return {
        key: EdgeSampler(part, weight if weight in part.edge_feat else None)
        for key, part in parts.items()
    }


def _by_type(graph: Graph | HeterGraph, value: Any, name: str, default: Any) -> dict[Any, Any]:
    """As `for_each_type`, where anything but a dict holds for every type."""
    if isinstance(graph, HeterGraph) and not isinstance(value, Mapping):
        value = dict.fromkeys(graph, value)
    return for_each_type(graph, value, name, default)


def _fan_outs(graph: Graph | HeterGraph, samples: Iterable[Any]) -> list[dict[Any, int]]:
    fan_outs = []
    for i, entry in enumerate(samples):
        name = f"samples[{i}]"
        by_type = _by_type(graph, entry, name, 0)
        fan_outs.append({key: as_fan_out(value, name) for key, value in by_type.items()})
    return fan_outs


def _without(draw: Draw, targets: np.ndarray, ignored: np.ndarray) -> Draw:
    if not len(ignored):
        return draw
    codes = pair_codes(draw.sources, targets[row_of_each(draw.offsets)])
    return draw.only(~np.isin(codes, ignored))


def _reach(
    nodes: np.ndarray, draws: dict[Any, Draw], count: int
) -> tuple[np.ndarray, dict[Any, np.ndarray]]:
    """`nodes` and then the new sources, and the place of each edge's source among those."""
    sources = [draw.sources for draw in draws.values()]
    joined = sources[0] if len(sources) == 1 else np.concatenate([nodes[:0], *sources])
    nodes, places = renumber(nodes, joined, count)
    ends = np.cumsum([len(ids) for ids in sources])
    return nodes, {key: places[end - len(ids) : end] for key, ids, end in zip(draws, sources, ends)}
