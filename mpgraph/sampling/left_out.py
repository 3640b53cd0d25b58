"""Counting the edges that a sampler left out, for the layers that normalise by degree."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from mpgraph.csr import Topology
from mpgraph.csr.draw import sample_rows
from mpgraph.csr.ids import LIMIT
from mpgraph.graph import BiGraph, Graph
from mpgraph.graph.features import Features, as_dense, take_rows
from mpgraph.tensor import Tensor


def count_left_out(
    graph: Graph, nodes: np.ndarray, hop: Graph, num_targets: int
) -> dict[Any, Callable[[], Any]]:
    """The counts of `Sample.left_out`, for the edges of `hop` among `nodes` of `graph`.

    The edges were drawn for the first `num_targets` nodes.
    """
    src, dst = hop.topology.ids.values()

    def drawn(ends: np.ndarray) -> np.ndarray:
        return np.bincount(ends, minlength=len(nodes))

    return {
        "indegree": lambda: degrees(graph, "dst", nodes) - drawn(dst),
        "outdegree": lambda: degrees(graph, "src", nodes) - drawn(src),
        "rim": lambda: degrees(graph, "dst", nodes) * (np.arange(len(nodes)) >= num_targets),
        "loops": lambda: _loop_counts(graph)[nodes] - drawn(dst[hop._is_loop()]),
    }


def weigh_left_out(
    graph: Graph, edge_feat: Features, nodes: np.ndarray, dst: np.ndarray, places: np.ndarray
) -> dict[Any, Callable[[], Any]]:
    """The sums of `Sample.left_out`, for each of `edge_feat` that is one number an edge.

    `places` are the drawn edges' positions in `graph.csr("dst")`.
    """

    def total(weight: Any) -> Tensor:
        csr = graph.csr("dst")
        offsets, _, all_places = sample_rows(csr, nodes, LIMIT)
        is_left_out = np.ones(len(all_places), bool)
        is_left_out[offsets[dst] + places - csr.indptr[nodes[dst]]] = False
        owners = row_of_each(offsets)[is_left_out]
        rows = take_rows(weight, csr.edge_ids[all_places[is_left_out]])
        edges = BiGraph.from_topology(Topology(np.zeros_like(owners), owners, 1, len(nodes)))
        return edges.recv(rows.astype(np.float64).reshape(-1), "sum")

    def total_drawn(weight: Any) -> np.ndarray:
        rows = take_rows(as_dense(weight), graph.csr("dst").edge_ids[places])
        return np.bincount(dst, rows.astype(np.float64).ravel(), len(nodes))

    sums: dict[Any, Callable[[], Any]] = {}
    for name, weight in edge_feat.items():
        is_numeric = isinstance(weight, np.ndarray | Tensor) and weight.dtype.kind in "biuf"
        if is_numeric and weight.shape[1:] in ((), (1,)):
            for kind, add_up in (("weight", total), ("drawn", total_drawn)):
                sums[kind, name] = build = cache(partial(add_up, weight))
                if getattr(weight, "requires_grad", False):
                    build()  # Later, a step may have changed it, or gradients may be off.
    return sums


def degrees(graph: Graph, end: str, nodes: np.ndarray) -> np.ndarray:
    indptr = graph.csr(end).indptr
    return indptr[nodes + 1] - indptr[nodes]


def row_of_each(offsets: np.ndarray) -> np.ndarray:
    return np.arange(len(offsets) - 1, dtype=np.int32).repeat(offsets[1:] - offsets[:-1])


def _loop_counts(graph: Graph) -> np.ndarray:
    def build() -> np.ndarray:
        nodes = graph.topology.ids["dst"][graph._is_loop()]
        return np.bincount(nodes, minlength=graph.num_nodes).astype(np.int32)

    return graph.topology.remember("loop_counts", build)
