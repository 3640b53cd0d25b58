"""The implementations that are compared.

Each takes a Problem, prepares whatever depends on the graph alone, and returns the call to time,
or None if it has no such reduction. The call returns `[result]` or `[result, gradient of x]`.
"""

import inspect
import warnings
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import numpy as np

import mpgraph as mp
from mpgraph.bench.problem import REDUCERS, Problem, aligned

Call = Callable[[], list[Any]]
# (ids, number of segments) -> (ufunc, values) -> one row for each segment.
Reducing = Callable[[np.ndarray, int], Callable[[np.ufunc, np.ndarray], np.ndarray]]


def with_mpgraph(p: Problem) -> Call:
    graph, x = p.graph, mp.Tensor(p.x, requires_grad=p.backward)
    forward: Callable[[], Any]
    if p.kind == "segment" and p.reducer not in REDUCERS:
        forward = partial(graph.recv, x, p.reducer)
    elif p.kind == "segment":
        sizes = {} if p.reducer == "softmax" else {"num_segments": graph.num_nodes}
        ids = mp.Tensor(p.segment_ids)  # A Tensor cannot change, so its index is built only once.
        forward = partial(getattr(mp.math, f"segment_{p.reducer}"), x, ids, **sizes)
    elif p.reducer == "softmax":
        forward = lambda: graph.recv(graph.send(lambda src, dst, edge: src, x), "softmax")  # noqa: E731
    else:
        forward = partial(graph.send_recv, x, p.reducer)

    def call() -> list[Any]:
        out = forward()
        values = out.numpy()  # A softmax is lazy until it is read.
        if not p.backward:
            return [values]
        out.backward(p.grad)
        grad, x.grad = x.grad, None
        return [values, grad]

    return call


def by_at(ids: np.ndarray, count: int) -> Callable[[np.ufunc, np.ndarray], np.ndarray]:
    unused = np.bincount(ids, minlength=count) == 0

    def reduce(ufunc: np.ufunc, values: np.ndarray) -> np.ndarray:
        out = np.full((count, values.shape[1]), 0 if ufunc is np.add else -np.inf, values.dtype)
        ufunc.at(out, ids, values)
        out[unused] = 0
        return out

    return reduce


def by_reduceat(ids: np.ndarray, count: int) -> Callable[[np.ufunc, np.ndarray], np.ndarray]:
    order = slice(None) if (np.diff(ids) >= 0).all() else np.argsort(ids, kind="stable")
    used, starts = np.unique(ids[order], return_index=True)

    def reduce(ufunc: np.ufunc, values: np.ndarray) -> np.ndarray:
        out = np.zeros((count, values.shape[1]), values.dtype)
        out[used] = ufunc.reduceat(values[order], starts)
        return out

    return reduce


def with_numpy_backend(p: Problem) -> Call | None:
    """What NumPy makes of a user's reducer, which the other baselines lack."""
    return None if p.reducer in REDUCERS else mp.backend("numpy")(with_mpgraph(p))


def with_numpy(reducing: Reducing, p: Problem) -> Call | None:
    if p.reducer not in REDUCERS:
        return None
    x, ids, gather = p.x, p.segment_ids, p.kind == "gather"
    at_dst, at_src = reducing(ids, p.graph.num_nodes), reducing(p.indices, len(x))
    count = np.maximum(p.degree, 1).astype(x.dtype)[:, None]

    def forward(messages: np.ndarray) -> np.ndarray:
        if p.reducer == "softmax":
            weights = np.exp(messages - at_dst(np.maximum, messages)[ids])
            return weights / at_dst(np.add, weights)[ids]
        out = at_dst(np.maximum if p.reducer == "max" else np.add, messages)
        return out / count if p.reducer == "mean" else out

    def backward(messages: np.ndarray, out: np.ndarray, g: np.ndarray) -> np.ndarray:
        if p.reducer == "softmax":
            return out * (g - at_dst(np.add, g * out)[ids])
        if p.reducer == "max":
            wins = (messages == out[ids]).astype(x.dtype)  # Copies of an edge share the gradient.
            return wins * (g / np.maximum(at_dst(np.add, wins), 1))[ids]
        return (g / count if p.reducer == "mean" else g)[ids]

    def call() -> list[Any]:
        messages = x.take(p.indices, axis=0) if gather else x
        out = forward(messages)
        if not p.backward:
            return [out]
        grad = backward(messages, out, p.grad)
        return [out, at_src(np.add, grad) if gather else grad]

    return call


def reference(p: Problem) -> list[np.ndarray]:
    """The right answer, in float64."""
    wide = copy(p)
    wide.x = p.x.astype(float)
    if p.backward:
        wide.grad = p.grad.astype(float)
    call = with_numpy(by_reduceat, wide) or with_numpy_backend(wide)
    assert call
    return call()


def with_scipy(p: Problem) -> Call | None:
    if p.reducer not in ("sum", "mean"):
        return None
    from scipy.sparse import csr_array

    weights = 1 / p.degree[p.segment_ids] if p.reducer == "mean" else np.ones(len(p.indices))
    shape = (p.graph.num_nodes, len(p.x))
    matrix = csr_array((weights.astype(p.dtype), p.indices, p.indptr), shape, copy=True)
    if not p.backward:
        return lambda: [matrix @ p.x]
    transposed = matrix.T.tocsr()
    return lambda: [matrix @ p.x, transposed @ p.grad]


def with_torch(p: Problem, bags: bool) -> Call | None:
    """`embedding_bag` if `bags`; else a sparse product, or scatters for softmax."""
    if p.reducer not in (("sum", "mean") if bags else REDUCERS):
        return None
    import torch

    x = torch.tensor(p.x, requires_grad=p.backward)
    indptr, indices, ids = (torch.tensor(a).long() for a in (p.indptr, p.indices, p.segment_ids))

    def softmax() -> Any:
        scores = x.index_select(0, indices) if p.kind == "gather" else x
        zeros, spread = x.new_zeros(p.graph.num_nodes, p.width), ids[:, None].expand_as(scores)
        top = zeros.scatter_reduce(0, spread, scores.detach(), "amax", include_self=False)
        weights = (scores - top.index_select(0, ids)).exp()
        return weights / zeros.scatter_add(0, spread, weights).index_select(0, ids)

    forward: Callable[[], Any] = softmax
    if bags:
        bag = torch.nn.functional.embedding_bag
        forward = partial(bag, indices, x, indptr, mode=p.reducer, include_last_offset=True)
    elif p.reducer != "softmax":
        with warnings.catch_warnings(action="ignore"):  # torch calls its CSR format a beta.
            ones, shape = x.new_ones(len(indices)), (p.graph.num_nodes, len(x))
            matrix = torch.sparse_csr_tensor(indptr, indices, ones, shape)
        forward = partial(torch.sparse.mm, matrix, x, p.reducer.replace("max", "amax"))
    if not p.backward:
        return lambda: [forward()]
    grad = torch.tensor(p.grad)

    def call() -> list[Any]:
        out = forward()
        return [out.detach(), *torch.autograd.grad(out, x, grad)]

    return call


def with_kernel(kernel: Callable, first_reducer: Any, p: Problem) -> Call | None:
    """A user's function. Unless it takes a `reducer` argument, it computes only one."""
    only_reducer = getattr(kernel, "reducer", first_reducer)
    general = "reducer" in inspect.signature(kernel).parameters
    backward = getattr(kernel, "backward", None)
    if (not general and p.reducer != only_reducer) or (p.backward and backward is None):
        return None
    options = {"reducer": p.reducer} if general else {}
    # Copies, so that a kernel that writes to its inputs spoils nobody else's.
    inputs = [aligned(array) for array in (p.indptr, p.indices, p.x)]
    setup = getattr(kernel, "setup", None)
    prepared = [setup(*inputs)] if setup else []
    if backward is None or not p.backward:
        return lambda: [kernel(*inputs, *prepared, **options)]
    grad = aligned(p.grad)
    return lambda: [
        kernel(*inputs, *prepared, **options),
        backward(*inputs, grad, *prepared, **options),
    ]


BASELINES: dict[str, dict[str, Callable[[Problem], Call | None]]] = {
    "numpy": {
        "numpy add.at": partial(with_numpy, by_at),
        "numpy reduceat": partial(with_numpy, by_reduceat),
        "numpy backend": with_numpy_backend,
    },
    "scipy": {"scipy": with_scipy},
    "torch": {
        "torch": partial(with_torch, bags=False),
        "torch embedding_bag": partial(with_torch, bags=True),
    },
}
