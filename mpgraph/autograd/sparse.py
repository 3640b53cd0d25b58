"""A sparse matrix is a graph from its columns to its rows, with an entry on each edge."""

from typing import Any

import numpy as np

from mpgraph.autograd.node import Node
from mpgraph.autograd.ops import Kind, Op, Shape
from mpgraph.autograd.passing import Edges, Inbox, as_edges
from mpgraph.autograd.reducers import SUM


def to_scipy(entries: np.ndarray, edges: Edges, shape: Shape) -> Any:
    from scipy.sparse import csr_array

    indptr, columns, _ = edges.csr("dst")
    return csr_array((entries[:, 0], columns, indptr), shape, copy=True)


# Its value is dense. A product does not ask for that value.
matrix = Op(
    "sparse_matrix",
    lambda entries, edges, shape: to_scipy(entries, edges, shape).toarray(),
    kind=Kind.INDEXED,
    per_edge=False,
)


def product(entries: Node, edges: Node, num_rows: int, weight: Node) -> Node:
    """`matrix @ weight` is one round of message passing: row v sums `matrix[v, u] * weight[u]`."""
    rows = Inbox(edges, "src", weight.shape[0]).spread(weight)
    return Inbox(edges, "dst", num_rows).reduce(as_edges(entries) * rows, SUM)
