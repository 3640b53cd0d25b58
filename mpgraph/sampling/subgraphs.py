"""Cutting chosen nodes and edges out of a graph."""

from typing import Any

import numpy as np

from mpgraph.csr import Topology
from mpgraph.csr.draw import sample_rows
from mpgraph.csr.ids import LIMIT, as_id_list, split_edges
from mpgraph.csr.renumber import distinct_ids, renumber
from mpgraph.graph import Graph
from mpgraph.graph.features import take_features
from mpgraph.sampling.edge_types import AnyGraph, assemble, for_each_type, node_features, parts_of


def subgraph(
    graph: AnyGraph,
    nodes: Any,
    eid: Any = None,
    edges: Any = None,
    with_node_feat: bool = True,
    with_edge_feat: bool = True,
) -> AnyGraph:
    """The graph on `nodes`, in which `nodes[i]` has the id i.

    Its edges are those with the ids `eid`, or the pairs `edges` of the old node ids. Both ends of
    each must be among `nodes`. Given neither, it has every edge between two of `nodes`.
    Of a HeterGraph they are dicts by edge type, and a type that they do not name has no edges.
    """
    parts = parts_of(graph)
    nodes = distinct_ids(nodes, graph.num_nodes, "nodes")
    ids = {} if eid is None else for_each_type(graph, eid, "eid", ())
    pairs = {} if edges is None else for_each_type(graph, edges, "edges", ())
    parts = {
        key: _cut(part, nodes, ids.get(key), pairs.get(key), with_edge_feat)
        for key, part in parts.items()
    }
    return assemble(graph, nodes, parts, node_features(graph, nodes) if with_node_feat else {})


def _cut(graph: Graph, nodes: np.ndarray, eid: Any, edges: Any, with_edge_feat: bool) -> Graph:
    count = graph.num_nodes
    if eid is not None:
        eid = as_id_list(eid, graph.num_edges, "eid")
    elif edges is None:
        eid = _edges_between(graph, nodes)
    elif with_edge_feat and graph.edge_feat:
        raise ValueError("Edge features are found by id: give eid, or with_edge_feat=False.")
    if edges is None:
        src, dst = (ids[eid] for ids in graph.topology.ids.values())
    else:
        src, dst = split_edges(edges, count, count)
        if eid is not None and len(eid) != len(src):
            raise ValueError(f"There are {len(src)} edges but {len(eid)} ids in eid.")
    reached, local = renumber(nodes, np.concatenate([src, dst]), count)
    if len(reached) > len(nodes):
        raise ValueError(f"An edge ends at node {reached[len(nodes)]}, which is not among nodes.")
    edge_feat = graph.edge_feat if with_edge_feat else {}
    return Graph.from_topology(
        Topology(local[: len(src)], local[len(src) :], len(nodes), len(nodes)),
        edge_feat=take_features(edge_feat, graph.num_edges, eid, "edge_feat"),
    )


def _edges_between(graph: Graph, nodes: np.ndarray) -> np.ndarray:
    csr = graph.csr("dst")
    _, sources, places = sample_rows(csr, nodes, LIMIT)
    _, local = renumber(nodes, sources, graph.num_nodes)
    return np.sort(csr.edge_ids[places[local < len(nodes)]])
