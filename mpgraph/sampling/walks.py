"""Random walks along the direction of the edges."""

import math
from typing import Any

from mpgraph.csr.draw import sample_walks
from mpgraph.csr.ids import LIMIT, as_count, as_id_list
from mpgraph.graph import Graph
from mpgraph.graph.graph import require_graph
from mpgraph.graph.weights import sampling_weights


def random_walk(graph: Graph, nodes: Any, max_depth: int, weight: Any = None) -> list[list[int]]:
    """A walk from each of `nodes`: a list of up to `max_depth` ids that begins with that node.

    Each step takes an outgoing edge, uniformly or in proportion to the edge feature that `weight`
    names. A walk ends early at a node that has none, or only edges of weight 0.
    """
    return node2vec_walk(graph, nodes, max_depth, weight=weight)


def node2vec_walk(
    graph: Graph, nodes: Any, max_depth: int, p: float = 1.0, q: float = 1.0, weight: Any = None
) -> list[list[int]]:
    """As `random_walk`, biased by the step before (Grover and Leskovec, 2016).

    After a step t->v, the weight of the edge v->x is multiplied by `1 / p` if x is t, by 1 if
    there is an edge t->x, and by `1 / q` otherwise.
    """
    return _walks(graph, nodes, max_depth, p, q, weight, memory=1)


def node2vec_walk_plus(
    graph: Graph, nodes: Any, max_depth: int, p: float = 1.0, q: float = 1.0, weight: Any = None
) -> list[list[int]]:
    """As `node2vec_walk`, but the factor is 1 if any earlier node of the walk has an edge to x."""
    return _walks(graph, nodes, max_depth, p, q, weight, memory=LIMIT)


def _walks(
    graph: Graph, nodes: Any, max_depth: int, p: float, q: float, weight: Any, memory: int
) -> list[list[int]]:
    nodes = as_id_list(nodes, require_graph(graph).num_nodes, "nodes")
    length = max(as_count(max_depth, "max_depth"), 1)
    if not (0 < p < math.inf and 0 < q < math.inf):
        raise ValueError(f"p and q must be positive and finite, but are {p} and {q}.")
    weights = None if weight is None else sampling_weights(graph, weight)
    ids, lengths = sample_walks(graph.topology, nodes, length, float(p), float(q), memory, weights)
    return [walk[:end].tolist() for walk, end in zip(ids, lengths.tolist())]
