"""Between nodes and edges. `gather` hands each edge a node's row, and `reduce` combines them again.

For the edges 0->2 and 1->2, gathering `x` at "src" gives `[x[0], x[1]]`, and summing that at "dst"
gives node 2 the row `x[0] + x[1]`. The gradient of a gather is a sum, and that of a sum a gather.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from mpgraph.autograd import ops
from mpgraph.autograd.node import Node, broadcast_shapes, opaque
from mpgraph.autograd.ops import Kind, Op, Shape
from mpgraph.autograd.reducers import MAX, MEAN, MIN, SUM, TOP, Reducer
from mpgraph.autograd.spelling import squared_magnitude

UINT32 = np.dtype(np.uint32)


class Edges(Protocol):
    """A graph's `Topology`, the rows of a segment reduction, or a sparse matrix's entries."""

    num_edges: int
    num_nodes: dict[str, int]  # For each end, "src" and "dst".
    derived: dict[Any, Any]  # Whatever has been worked out from the structure.

    def csr(self, end: str) -> Any:
        """`(indptr, indices, edge_ids)`. `edge_ids` is None if the edges are already in order."""


class Inbox(NamedTuple):
    """The edges, grouped by the node at one `end`, of which there are `num_nodes`."""

    edges: Node
    end: str
    num_nodes: int

    @staticmethod
    def of(edges: Edges, end: str) -> "Inbox":
        return Inbox(opaque(edges, (edges.num_edges,)), end, edges.num_nodes[end])

    def spread(self, rows: Node) -> Node:
        """Each edge gets the row of its node."""
        shape = self.edges.shape + rows.shape[1:]
        return Node(gather, (rows, self.edges), {"end": self.end}, shape, rows.dtype)

    def reduce(self, x: Node, reducer: Reducer) -> Node:
        """A row for each node, which is 0 if the node has no edge. The state is one value."""
        attrs = {"end": self.end, "reducer": reducer}
        return Node(reduce, (x, self.edges), attrs, (self.num_nodes, *x.shape[1:]), x.dtype)

    def states(self, lifted: Sequence[Node], reducer: Reducer) -> list[Node]:
        """As `reduce`, for each part of a state, and with no gradient."""
        args, attrs = (*lifted, self.edges), {"end": self.end, "reducer": reducer}
        return [
            Node(reduce_state, args, attrs | {"part": i}, (self.num_nodes, *x.shape[1:]), x.dtype)
            for i, x in enumerate(lifted)
        ]

    def with_gradient(self, out: Node, x: Node, reducer: Reducer, states: Sequence[Node]) -> Node:
        """`out`, which was finished from `states`, with the reducer's gradient for `x`."""
        return reduced(out, x, self.edges, *states, end=self.end, reducer=reducer)

    def fact(self, name: str, ndim: int, dtype: Any) -> Node:
        """One of FACTS, as a column with `ndim` axes."""
        shape = (self.num_nodes, *[1] * (ndim - 1))
        return fact(self.edges, name=name, end=self.end, shape=shape, dtype=np.dtype(dtype))

    def or_fill(self, rows: Node, fill: Any = 0) -> Node:
        """`rows`, with `fill` for the nodes that have no edge."""
        return ops.where(self.fact("receives", rows.ndim, bool), rows, fill)

    def edge_numbers(self, ndim: int) -> Node:
        """A number that tells a node's edges apart, and is 0 for the first of them."""
        ids = edge_ids(self.edges, shape=(*self.edges.shape, *[1] * (ndim - 1)), dtype=UINT32)
        return ids - self.spread(self.fact("first_edge", ndim, UINT32))

    def winners(self, x: Node, reducer: Reducer) -> list[Node]:
        """The best value, and the `edge_numbers` of the edge that has it."""
        best, winner = self.states(
            [x, ops.broadcast_to(self.edge_numbers(x.ndim), shape=x.shape)], reducer
        )
        return [best, winner.named("winner")]

    def softmax(self, score: Node, masks: bool = True) -> Node:
        """Weights that sum to 1 over each node's edges.

        If all its scores are -inf they are 0, or without `masks` NaN, as in PyG.
        """
        [top] = self.states([score.named("score")], TOP)
        # Subtracting the top score keeps exp from overflowing. The floor keeps -inf from -inf.
        floor = float(np.finfo(score.dtype).min) if masks else -np.inf
        raw = ops.exp_up_to_zero(score - ops.larger(self.spread(top.named("top")), floor)).named(
            "raw_weight"
        )
        [total] = self.states([raw], SUM)
        weight = raw * (1 / ops.larger(self.spread(total.named("total")), 1))
        return edge_softmax(weight.named("weight"), score, self.edges, total, end=self.end)

    def variance(self, x: Node) -> Node:
        """The mean squared distance from the mean. Centring first keeps it from cancelling."""
        centre = self.spread(self.reduce(x, MEAN))
        if x.dtype.kind == "f":  # Undo the mean's rounding where all are equal, to get exactly 0.
            least, most = (self.spread(self.reduce(x, reducer)) for reducer in (MIN, MAX))
            centre = ops.minimum(ops.maximum(centre, least), most)
        offset = x - centre.detach()  # The variance is the same around any centre.
        square, drift = self.reduce(squared_magnitude(offset), MEAN), self.reduce(offset, MEAN)
        return ops.maximum(square - squared_magnitude(drift), 0)

    def logsumexp(self, x: Node) -> Node:
        """log(sum(exp(x))), without overflow."""
        top = self.reduce(x.detach(), MAX)
        shift = self.spread(top)
        # An infinite top is the answer by itself. Keep inf - inf out of the sum and its gradient.
        below = ops.where(abs(shift) < np.inf, x - shift, 0)
        return top + ops.log(ops.maximum(self.reduce(ops.exp(below), SUM), 1))


def _grouped(edges: Edges, end: str) -> tuple[np.ndarray, Any]:
    """Each node's number of edges, and the order that puts the edges of one node together."""
    indptr, _, order = edges.csr(end)
    return indptr[1:] - indptr[:-1], slice(None) if order is None else order


def _gather(rows: np.ndarray, edges: Edges, end: str) -> np.ndarray:
    degree, order = _grouped(edges, end)
    nodes = np.empty(edges.num_edges, np.intp)
    nodes[order] = np.arange(len(degree)).repeat(degree)
    return rows.take(nodes, axis=0)


def _reduce(*args: Any, end: str, reducer: Reducer, part: int = 0) -> np.ndarray:
    *states, edges = args
    degree, order = _grouped(edges, end)
    counts, like = degree[degree > 0], states[part]
    rows = reducer.reduce_runs([x[order] for x in states], counts)[part]
    out = np.zeros((len(degree), *like.shape[1:]), like.dtype)
    out[degree > 0] = (rows.T / counts).T if reducer.averages else rows
    return out


def _message_grad(g: Node, out: Node, x: Node, edges: Node, end: str, reducer: Reducer) -> Node:
    inbox = Inbox(edges, end, out.shape[0])
    if reducer.inbox_grad:
        share = reducer.inbox_grad(inbox.spread(g), inbox.spread(out), x, inbox)
    elif reducer.grad:
        share = reducer.grad(inbox.spread(g), inbox.spread(out), x)
    else:
        raise NotImplementedError(
            "A gradient is needed through a Reducer that has none. Give it one, as in "
            "grad=lambda g, out, x: ..., or detach its messages."
        )
    shape = broadcast_shapes(share.shape, x.shape)
    return (share if share.shape == shape else ops.broadcast_to(share, shape=shape)).astype(x.dtype)


def _reduced_grad(i: int, g: Node, out: Node, _: Node, x: Node, *rest: Node, **attrs: Any) -> Any:
    return _message_grad(g, out, x, rest[0], **attrs) if i == 1 else None


def _score_grad(g: Node, weight: Node, *args: Node, end: str) -> Node:
    """Raising one score lowers the other weights of its node, by their share of the whole."""
    *_, edges, total = args
    inbox = Inbox(edges, end, total.shape[0])
    mean = inbox.reduce(weight * g.named("grad_weight"), SUM).named("mean_grad")
    return (weight * (g - inbox.spread(mean))).named("grad_score")


def _first_edges(degree: np.ndarray, order: Any) -> np.ndarray:
    ids = np.append(np.arange(degree.sum())[order], 0)
    return ids[degree.cumsum() - degree]


FACTS = {
    "receives": lambda degree, order: degree > 0,
    "degree": lambda degree, order: degree,
    "share": lambda degree, order: 1 / np.maximum(degree, 1),
    "first_edge": _first_edges,
}


def _fact(edges: Edges, name: str, end: str, shape: Shape, dtype: np.dtype) -> np.ndarray:
    key = name, end, dtype
    if key not in edges.derived:
        edges.derived[key] = FACTS[name](*_grouped(edges, end)).astype(dtype)
    return edges.derived[key].reshape(shape)


def _first(x: np.ndarray, *_: Any, **attrs: Any) -> np.ndarray:
    return x


gather = Op(
    "gather",
    _gather,
    [lambda g, out, x, edges, end: Inbox(edges, end, x.shape[0]).reduce(g, SUM), None],
    kind=Kind.INDEXED,
    cost=0,
    per_edge=True,
)
reduce = Op("reduce", _reduce, [_message_grad, None], kind=Kind.INDEXED, per_edge=False)
reduce_state = Op("reduce", _reduce, kind=Kind.INDEXED, per_edge=False)
reduced = Op("reduced", _first, _reduced_grad, kind=Kind.ALIAS, per_edge=False)
edge_softmax = Op("edge_softmax", _first, [None, _score_grad, None, None], kind=Kind.ALIAS)
fact = Op("fact", _fact, kind=Kind.INDEXED)
edge_ids = Op(
    "edge_ids",
    lambda edges, shape, dtype: np.arange(edges.num_edges, dtype=dtype).reshape(shape),
    kind=Kind.INDEXED,
    per_edge=True,
)
# These two change only how an array's rows are seen: as a graph's edges, or as plain rows.
as_edges: Op = Op(
    "as_edges",
    _first,
    [lambda g, *_: as_rows(g, reason="it is the gradient of a per-edge array")],
    kind=Kind.MOVE,
    cost=0,
    per_edge=True,
)
as_rows: Op = Op(
    "as_rows", _first, [lambda g, *_, reason: as_edges(g)], kind=Kind.INDEXED, per_edge=False
)
