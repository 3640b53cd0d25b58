"""Random walks along the direction of the edges."""

import math
from typing import Any

from mpgraph.csr.draw import sample_walks
from mpgraph.csr.ids import as_count, as_id_list
from mpgraph.graph import Graph
from mpgraph.graph.graph import require_graph


def random_walk(graph: Graph, nodes: Any, max_depth: int) -> list[list[int]]:
    """A walk from each of `nodes`: a list of up to `max_depth` ids that begins with that node.

    Each step takes an outgoing edge uniformly. A walk ends early at a node that has none.
    """
    return node2vec_walk(graph, nodes, max_depth)


def node2vec_walk(
    graph: Graph, nodes: Any, max_depth: int, p: float = 1.0, q: float = 1.0
) -> list[list[int]]:
    """As `random_walk`, biased by the step before (Grover and Leskovec, 2016).

    After a step t->v, the edge v->x weighs `1 / p` if x is t, 1 if there is an edge t->x, and
    `1 / q` otherwise.
    """
    nodes = as_id_list(nodes, require_graph(graph).num_nodes, "nodes")
    length = max(as_count(max_depth, "max_depth"), 1)
    if not (0 < p < math.inf and 0 < q < math.inf):
        raise ValueError(f"p and q must be positive and finite, but are {p} and {q}.")
    ids, lengths = sample_walks(graph.topology, nodes, length, float(p), float(q))
    return [walk[:end].tolist() for walk, end in zip(ids, lengths.tolist())]
