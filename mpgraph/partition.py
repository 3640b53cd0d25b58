"""Dividing a graph's nodes into parts of about equal size."""

import warnings
from typing import Any

import numpy as np

from mpgraph.autograd.random import generator
from mpgraph.csr.ids import as_count
from mpgraph.graph import Graph
from mpgraph.graph.features import as_dense
from mpgraph.graph.graph import require_graph

# METIS adds weights up as integers, which may have only 32 bits.
TOTAL_WEIGHT = 1 << 28
SLACK = 0.1  # How far from an equal share a part may be, or else by one node.


def random_partition(graph: Graph, npart: int) -> np.ndarray:
    """Each node's part, from 0 to `npart - 1`, at random. The sizes differ by at most 1."""
    count = as_count(npart, "npart", least=1)
    return generator().permutation(require_graph(graph).num_nodes) % count


def metis_partition(
    graph: Graph, npart: int, node_weights: Any = None, edge_weights: Any = None
) -> np.ndarray:
    """Each node's part, from 0 to `npart - 1`, chosen by METIS so that few edges join two parts.

    The direction of an edge plays no part. The same graph gives the same result.

    Args:
        graph: The graph to divide.
        npart: The number of parts.
        node_weights: A number for each node. The parts get about equal sums of them.
        edge_weights: What it costs to cut each edge.

    If some weights are negative, all are raised until the least is 0. Where the parts cannot be
    about equal, a warning says why.
    """
    count, size = as_count(npart, "npart", least=1), require_graph(graph).num_nodes
    # METIS rounds each part's share to an integer, so it balances large weights better than ones.
    sizes = _whole_weights(np.ones(size) if node_weights is None else node_weights, size, "node")
    costs = _whole_weights(edge_weights, graph.num_edges, "edge")
    if count == 1 or count >= size:
        parts = np.arange(size) % count
    else:
        parts = _cut(graph, count, sizes, costs)
    if count > size:
        warnings.warn(f"Some of the {count} parts are empty: there are {size} nodes.", stacklevel=2)
    elif _unevenness(parts, count, sizes) > 1:
        shares = np.bincount(parts, sizes, count) / sizes.sum()
        warnings.warn(
            f"The {count} parts hold from {shares.min():.1%} to {shares.max():.1%} of the nodes' "
            f"weight, of which the heaviest node alone has {sizes.max() / sizes.sum():.1%}. Ask "
            "for fewer parts, or give more even node_weights.",
            stacklevel=2,
        )
    return parts


def _cut(graph: Graph, count: int, sizes: np.ndarray, costs: np.ndarray) -> np.ndarray:
    import scipy.sparse

    try:
        import pymetis
    except ImportError as error:
        raise ImportError("metis_partition needs PyMetis: pip install pymetis") from error

    size = graph.num_nodes
    # METIS crashes unless each edge is listed once in each direction, and none is a loop.
    src, dst = graph.topology.ids.values()
    kept = src != dst
    matrix = scipy.sparse.csr_array((costs[kept], (src[kept], dst[kept])), shape=(size, size))
    matrix = matrix + matrix.T
    index = pymetis.zero_copy_dtype()
    adjacency = pymetis.CSRAdjacency(matrix.indptr.astype(index), matrix.indices.astype(index))
    weights = {"vweights": sizes.astype(index), "eweights": matrix.data.astype(index)}
    tries = []
    # PyMetis bisects for up to 8 parts. Its other method can leave small parts empty.
    for recursive in (count <= 8, count > 8):
        _, parts = pymetis.part_graph(count, adjacency, recursive=recursive, **weights)
        tries.append(np.array(parts, np.int64))
        if _unevenness(tries[-1], count, sizes) <= 1:
            break
    return min(tries, key=lambda parts: _unevenness(parts, count, sizes))


def _unevenness(parts: np.ndarray, count: int, sizes: np.ndarray) -> float:
    """At most 1 if no part is empty, and each is within `SLACK` or an average node of its share."""
    loads = np.bincount(parts, sizes, count)
    allowed = max(SLACK * loads.mean(), sizes.mean())
    return np.abs(loads - loads.mean()).max() / allowed + np.count_nonzero(loads == 0)


def _whole_weights(weights: Any, count: int, thing: str) -> np.ndarray:
    """Positive integers in about the same proportions as `weights`, which default to ones."""
    if weights is None:
        return np.ones(count, np.int64)
    values = as_dense(weights)
    if values.shape not in ((count,), (count, 1)) or values.dtype.kind not in "biuf":
        raise ValueError(
            f"{thing}_weights is {values.dtype}{list(values.shape)}, "
            f"but must have one number for each of the {count} {thing}s."
        )
    values = values.reshape(-1).astype(float)
    if len(wrong := np.flatnonzero(~np.isfinite(values))):
        raise ValueError(f"{thing}_weights[{wrong[0]}] is {values[wrong[0]]}, but must be finite.")
    values -= values.min(initial=0)
    scale = TOTAL_WEIGHT / values.sum() if values.any() else 0
    return np.maximum(values * scale, 1).astype(np.int64)
