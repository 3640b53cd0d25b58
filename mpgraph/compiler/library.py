"""The steps that are no generated kernels: quicker forms of some ops, and the rewrites' own ops."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mpgraph import runtime
from mpgraph.autograd import ops
from mpgraph.autograd.node import Node
from mpgraph.autograd.ops import Kind, Op, Shape
from mpgraph.autograd.passing import Inbox
from mpgraph.compiler.walk import walk_of
from mpgraph.csr.segments import Segments, remembered_segments
from mpgraph.csr.topology import OTHER_END
from mpgraph.runtime import bulk, is_small, kernel

THREADED_BYTES = 16 << 20  # Less fits in a cache, where threads would only trade its lines.


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.ndim == 2 or b.ndim > 2:
        return runtime.matmul(a, b)
    return runtime.matmul(ops.as_matrix(a), b).reshape(*a.shape[:-1], b.shape[1])


def _concat(*parts: np.ndarray, axis: int, shape: Shape) -> np.ndarray:
    return np.concatenate(parts, axis, out=runtime.empty(shape, parts[0].dtype))


# These use all threads, and pooled memory.
QUICKER: dict[ops.Op, Callable[..., Any]] = {
    ops.matmul: _product,
    ops.outer_sum: lambda a, b: runtime.matmul(ops.as_matrix(a).T, ops.as_matrix(b)),
    ops.lookup: lambda x, ids, shape: bulk.take_rows(x, ids),
    ops.scatter: lambda x, ids, shape: bulk.add_rows(x, ids, shape[0]),
    ops.concat: _concat,
}


def _copy_used_rows(x: np.ndarray, edges: Any, ends: tuple[str, ...], is_linear: bool) -> Any:
    key = "unused", ends
    if key not in edges.derived:
        used = functools.reduce(operator.or_, (np.diff(edges.csr(end)[0]) > 0 for end in ends))
        edges.derived[key] = np.flatnonzero(~used), used.argmax() if used.any() else None
    unused, model = edges.derived[key]
    if not len(unused) or (is_linear and np.isfinite(x[unused]).all()):
        return x
    copy = bulk.copy(x)
    copy[unused] = 0 if model is None or is_linear else x[model]
    return copy


def _used_rows_grad(g: Node, out: Node, x: Node, edges: Node, ends: Any, is_linear: bool) -> Node:
    if is_linear:
        return g
    return Inbox(edges, ends[0], x.shape[0]).or_fill(g)


# A node without an edge may hold anything, even NaN, and NaN times its zero gradient would spoil a
# weight's gradient. So before work moves to the nodes, such rows are replaced: by zeros before a
# product, and otherwise by a row that is in use. Nothing is copied if there are none.
used_rows = Op("used_rows", _copy_used_rows, [_used_rows_grad, None], kind=Kind.INDEXED)


@kernel
def _add_at_winners(
    chunk: int,
    out: np.ndarray,
    g: np.ndarray,
    winners: np.ndarray,
    first_edge: np.ndarray,
    receivers: np.ndarray,
    senders: np.ndarray,
    share: int,
) -> None:
    """Each chunk has its own features, so every sum has one writer and one order."""
    width = len(g) // len(first_edge)
    for i in range(len(receivers)):
        v = receivers[i]
        for f in range(chunk * share, min((chunk + 1) * share, width)):
            u = senders[first_edge[v] + winners[v * width + f]]
            out[u * width + f] += g[v * width + f]


def _hand_to_winners(
    g: np.ndarray, winners: np.ndarray, first_edge: np.ndarray, edges: Any, end: str, shape: Shape
) -> np.ndarray:
    out, width = bulk.zeros(shape, g.dtype), g[:1].size
    share = 32 if out.nbytes > THREADED_BYTES else max(width, 1)
    nodes = walk_of(edges, end).receivers, edges.ids[OTHER_END[end]]
    is_plain = is_small(g.size) or g.dtype not in bulk.FLOATS
    add = _add_at_winners.interpreted if is_plain else _add_at_winners
    add(out, bulk.contiguous(g), winners, first_edge, *nodes, share, chunks=-(-width // share))
    return out


hand_to_winners = Op("hand_to_winners", _hand_to_winners, kind=Kind.INDEXED, per_edge=False)


# ---- A matrix for each type. The edges are grouped by type, as a node's are by their end.


def _group_by_type(ids: np.ndarray, matrices: np.ndarray) -> Segments:
    return remembered_segments(ids, len(matrices))


def _runs(types: Segments) -> Iterator[tuple[Any, Any]]:
    indptr, _, order = types.csr()
    for kind in np.flatnonzero(np.diff(indptr)):
        run = slice(indptr[kind], indptr[kind + 1])
        yield kind, run if order is None else order[run]


def _typed_matmul(x: np.ndarray, matrices: np.ndarray, types: Segments, shape: Shape) -> np.ndarray:
    out = np.empty(shape, x.dtype)
    for kind, rows in _runs(types):
        out[rows] = _product(x[rows], matrices[kind])
    return out


def _typed_outer_sum(a: np.ndarray, b: np.ndarray, types: Segments, shape: Shape) -> np.ndarray:
    out = np.zeros(shape, a.dtype)
    for kind, rows in _runs(types):
        out[kind] = QUICKER[ops.outer_sum](a[rows], b[rows])
    return out


def times_by_type(x: Node, matrices: Node, types: Node) -> Node:
    shape = (*x.shape[:-1], matrices.shape[-1])
    return Node(typed_matmul, (x, matrices, types), {"shape": shape}, shape, x.dtype)


def _outer_by_type(g: Node, out: Node, x: Node, matrices: Node, types: Node, shape: Shape) -> Node:
    return Node(typed_outer_sum, (x, g, types), {"shape": matrices.shape}, matrices.shape, x.dtype)


group_by_type = Op("group_by_type", _group_by_type, kind=Kind.INDEXED, per_edge=False)
typed_matmul = Op(
    "typed_matmul",
    _typed_matmul,
    [
        lambda g, out, x, w, types, shape: times_by_type(g, w.swapaxes(1, 2), types),
        _outer_by_type,
        None,
    ],
    kind=Kind.PRODUCT,
    cost=100,
)
typed_outer_sum = Op(
    "typed_outer_sum",
    _typed_outer_sum,
    [
        lambda g, out, a, b, types, shape: times_by_type(b, g.swapaxes(1, 2), types),
        lambda g, out, a, b, types, shape: times_by_type(a, g, types),
        None,
    ],
    kind=Kind.PRODUCT,
    per_edge=False,
)
