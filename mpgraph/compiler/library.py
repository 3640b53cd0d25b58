"""The steps that are no generated kernels: quicker forms of some ops, and the rewrites' own ops."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from mpgraph import runtime
from mpgraph.autograd import ops
from mpgraph.autograd.node import Node
from mpgraph.autograd.ops import Kind, Op, Shape
from mpgraph.autograd.passing import Inbox
from mpgraph.compiler.walk import walk_of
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
