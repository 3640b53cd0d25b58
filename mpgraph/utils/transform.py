"""PGL's transforms of graphs and batches, with PGL's results.

`Graph.to_undirected` and `Graph.add_self_loops` differ: they add only the edges that are missing,
and keep edge features.
"""

from typing import Any

import numpy as np

from mpgraph.csr.ids import LIMIT, as_count, count_ids, split_edges
from mpgraph.csr.pairs import ordered_pairs
from mpgraph.csr.renumber import distinct_ids, renumber
from mpgraph.csr.sample import Sample, unknown_sample
from mpgraph.graph import Graph
from mpgraph.graph.features import append_filled, take_features
from mpgraph.graph.graph import require_graph
from mpgraph.tensor import Tensor, as_tensor, is_sparse


def to_undirected(graph: Graph, copy_node_feat: bool = True, copy_edge_feat: bool = False) -> Graph:
    """Every edge in both directions, sorted and without duplicates or edge features."""
    src, dst = require_graph(graph).topology.ids.values()
    src, dst = ordered_pairs(np.concatenate([src, dst]), np.concatenate([dst, src]))
    is_first = np.ones(len(src), bool)
    is_first[1:] = (src[1:] != src[:-1]) | (dst[1:] != dst[:-1])
    sample = graph.topology.sample and unknown_sample(int(is_first.sum()), graph.num_nodes)
    return _rewired(graph, src[is_first], dst[is_first], sample, copy_node_feat, copy_edge_feat)


def add_self_loops(
    graph: Graph, copy_node_feat: bool = True, copy_edge_feat: bool = False
) -> Graph:
    """The edges, then a loop for every node, even one that has a loop; without edge features."""
    loops = np.arange(require_graph(graph).num_nodes, dtype=np.int32)
    src, dst = (np.concatenate([ids, loops]) for ids in graph.topology.ids.values())
    if sample := graph.topology.sample:
        sample = sample.with_more_edges(np.ones(len(loops)))
    return _rewired(graph, src, dst, sample, copy_node_feat, copy_edge_feat)


def _rewired(
    graph: Graph,
    src: np.ndarray,
    dst: np.ndarray,
    sample: Sample | None,
    copy_node_feat: bool,
    copy_edge_feat: bool,
) -> Graph:
    if copy_edge_feat and graph.edge_feat:
        raise ValueError(
            "This transform cannot keep edge features; "
            "the methods graph.to_undirected() and graph.add_self_loops() do."
        )
    result = graph._with_edges(src, dst, {}, sample)
    if not copy_node_feat:
        result.node_feat.clear()
    return result


def to_dense_batch(
    x: Any, graph: Graph, fill_value: float = 0, max_num_nodes: int | None = None
) -> tuple[Tensor, Any]:
    """Node rows `[N, ...]` as `[graphs, max_num_nodes, ...]`, and a mask, True at the padding."""
    x = Tensor(x) if is_sparse(x) else as_tensor(x)
    if x.shape[:1] != (require_graph(graph).num_nodes,):
        raise ValueError(f"x has shape {x.shape}, but the graph has {graph.num_nodes} nodes.")
    sizes = np.diff(graph._graph_starts("dst"))
    width = int(sizes.max())
    if max_num_nodes is not None:
        width = as_count(max_num_nodes, "max_num_nodes", least=width)
    is_padding = np.arange(width) >= sizes[:, None]
    rows = np.full(is_padding.shape, graph.num_nodes)
    rows[~is_padding] = np.arange(graph.num_nodes)
    return append_filled(x, 1, fill_value)[rows], graph._answer(is_padding)


def filter_adj(
    edge_index: Any, perm: Any, edge_attr: Any = None, num_nodes: int | None = None
) -> tuple[Any, Any]:
    """Keep the `[E, 2]` edges with both ends in `perm`, renumbering node `perm[i]` as i.

    Returns those edges, a Tensor if `edge_index` is one, and their rows of `edge_attr` (or None).
    """
    count = LIMIT if num_nodes is None else as_count(num_nodes, "num_nodes")
    src, dst = split_edges(edge_index, count, count, "edge_index")
    perm = distinct_ids(perm, count, "perm")
    _, local = renumber(perm, np.stack([src, dst], axis=1).reshape(-1), count_ids(src, dst, perm))
    edges = local.reshape(-1, 2)
    kept = np.flatnonzero(np.maximum(edges[:, 0], edges[:, 1]) < len(perm))
    if edge_attr is not None:
        edge_attr = take_features({"edge_attr": edge_attr}, len(src), kept, "edges")["edge_attr"]
    edges = edges.take(kept, axis=0).astype(np.int64)
    return Tensor(edges) if isinstance(edge_index, Tensor) else edges, edge_attr
