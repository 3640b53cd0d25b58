"""Pairs of nodes that are not edges, for link prediction.

All possible pairs are numbered, graph by graph and then source by source. A draw picks ranks among
the numbers that no edge has, so a dense graph costs no more tries than a sparse one.
"""

from typing import Any

import numpy as np

from mpgraph.autograd.random import generator
from mpgraph.csr.ids import as_count
from mpgraph.graph import BiGraph, Graph, HeterGraph


def negative_edges(
    graph: Graph | BiGraph | HeterGraph, count: int, edge_type: Any = None
) -> np.ndarray:
    """`[count, 2]` distinct pairs (source, destination), drawn uniformly from the non-edges.

    No pair is a self-loop, and none joins two graphs of a batch. Of a HeterGraph, name the
    `edge_type`: the pairs then join the node types that its edges join.
    """
    count = as_count(count, "count")
    if isinstance(graph, HeterGraph):
        if edge_type is None:
            raise ValueError(f"Of a HeterGraph, give edge_type=, one of {graph.edge_types}.")
        ends = [graph._joinable(edge_type, end) for end in ("src", "dst")]
        return _draw(graph[edge_type], count, *ends)
    if not isinstance(graph, Graph | BiGraph):
        raise TypeError(f"Expected a Graph, BiGraph or HeterGraph, not {type(graph).__name__}.")
    if edge_type is not None:
        raise ValueError(f"A {type(graph).__name__} has no edge types; drop edge_type=.")
    return _draw(graph, count, None, None)


class _Side:
    """The nodes that may be at one end: the sorted `ids`, or all if that is None."""

    def __init__(self, graph: Graph | BiGraph, end: str, ids: np.ndarray | None) -> None:
        self.ids = ids
        self.starts = self.places(graph._graph_starts(end))
        self.sizes = np.diff(self.starts)

    def places(self, nodes: np.ndarray) -> np.ndarray:
        return nodes if self.ids is None else self.ids.searchsorted(nodes)

    def nodes(self, places: np.ndarray) -> np.ndarray:
        return places if self.ids is None else self.ids[places]


def _draw(
    graph: Graph | BiGraph, count: int, src_ids: np.ndarray | None, dst_ids: np.ndarray | None
) -> np.ndarray:
    rows, columns = _Side(graph, "src", src_ids), _Side(graph, "dst", dst_ids)
    firsts = np.concatenate([[0], (rows.sizes * columns.sizes).cumsum()])

    def free_below_each_edge() -> np.ndarray:
        src, dst = graph.topology.ids.values()
        if isinstance(graph, Graph):
            loops = np.arange(graph.num_nodes)
            if src_ids is not None and dst_ids is not None:
                loops = np.intersect1d(src_ids, dst_ids, assume_unique=True)
            src, dst = np.concatenate([src, loops]), np.concatenate([dst, loops])
        row, column = rows.places(src), columns.places(dst)
        g = rows.starts.searchsorted(row, "right") - 1
        taken = firsts[g] + (row - rows.starts[g]) * columns.sizes[g] + column - columns.starts[g]
        taken.sort()
        taken = taken[np.diff(taken, prepend=-1) > 0]
        return taken - np.arange(len(taken))

    key = "negative_edges", graph.KIND, graph.num_graph, rows.starts[-1], columns.starts[-1]
    free_below = graph.topology.remember(key, free_below_each_edge)
    available = int(firsts[-1]) - len(free_below)
    if count > available:
        raise ValueError(
            f"count is {count:,}, but only {available:,} pairs of different nodes are not edges."
        )
    # Sorted ranks are looked up several times faster.
    ranks = np.sort(generator().choice(available, count, replace=False, shuffle=False))
    numbers = generator().permutation(ranks + free_below.searchsorted(ranks, "right"))
    g = firsts.searchsorted(numbers, "right") - 1
    row, column = np.divmod(numbers - firsts[g], columns.sizes[g])
    ends = rows.nodes(row + rows.starts[g]), columns.nodes(column + columns.starts[g])
    return np.stack(ends, axis=1)
