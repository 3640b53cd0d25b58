"""A small graph, and kernels that are plain loops."""

import numpy as np

import mpgraph as mp

# A repeated edge, a self-loop, and nodes that receive nothing, the last among them.
EDGES = [(3, 2), (0, 1), (0, 2), (0, 2), (1, 2), (3, 3), (4, 1)]
SUM = {"reducers": "sum", "kinds": "gather", "passes": "forward", "baselines": []}


def run(graphs=None, **options):
    graphs = mp.Graph(EDGES, 6) if graphs is None else graphs
    return mp.bench.run(graphs, **{"seconds": 0, "widths": 3} | options)


def softmax(rows):
    weights = np.exp(rows - rows.max(axis=0))
    return weights / weights.sum(axis=0)


def by_rows(function, indptr, indices, x, per_edge=False):
    """`function` of each row's messages."""
    out = np.zeros((len(indices) if per_edge else len(indptr) - 1, x.shape[1]), x.dtype)
    for v in np.flatnonzero(np.diff(indptr)):
        edges = slice(indptr[v], indptr[v + 1])
        out[edges if per_edge else v] = function(x[indices[edges]])
    return out


def looped(indptr, indices, x, reducer):
    if reducer == "softmax":
        return by_rows(softmax, indptr, indices, x, per_edge=True)
    return by_rows(lambda rows: getattr(rows, reducer)(axis=0), indptr, indices, x)


def my_sum(indptr, indices, x):
    return looped(indptr, indices, x, "sum")
