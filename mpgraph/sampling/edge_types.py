"""Lets one sampler serve both classes, by taking a Graph as a HeterGraph of one edge type."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from mpgraph.graph import Graph, HeterGraph
from mpgraph.graph.features import Features, take_features

AnyGraph = TypeVar("AnyGraph", Graph, HeterGraph)


def parts_of(graph: Graph | HeterGraph) -> dict[Any, Graph]:
    """The Graph of each edge type."""
    if isinstance(graph, HeterGraph):
        return {key: graph[key] for key in graph}
    if not isinstance(graph, Graph):
        raise TypeError(f"Expected a Graph or a HeterGraph, not {type(graph).__name__}.")
    return {None: graph}


def for_each_type(
    graph: Graph | HeterGraph, values: Any, name: str, default: Any
) -> dict[Any, Any]:
    """An argument that is a dict by edge type for a HeterGraph, with `default` for the others."""
    if isinstance(graph, Graph):
        return {None: values}
    if not isinstance(values, Mapping):
        raise TypeError(f"Of a HeterGraph, {name} is a dict by edge type.")
    if unknown := [key for key in values if key not in graph.edge_types]:
        raise KeyError(f"{name} has {unknown}, but the edge types are {graph.edge_types}.")
    return {key: values.get(key, default) for key in graph}


def node_features(graph: Graph | HeterGraph, nodes: np.ndarray) -> Features:
    """The rows of `nodes` in each node feature."""
    if isinstance(graph, HeterGraph):
        return graph._take_node_features(nodes)
    return take_features(graph.node_feat, graph.num_nodes, nodes, "node_feat")


def assemble(
    graph: AnyGraph, nodes: np.ndarray, parts: dict[Any, Graph], node_feat: Features
) -> AnyGraph:
    """A graph of the class of `graph` on some of its nodes, from new `parts`."""
    if isinstance(graph, HeterGraph):
        return graph._on_nodes(nodes, parts, node_feat)
    part = Graph.from_topology(parts[None].topology, [dict(node_feat)], parts[None].edge_feat)
    return graph._passing_mode_to(part)
