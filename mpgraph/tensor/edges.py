"""Edge values: Tensors with a row per edge, which wait until a reduction fuses them."""

import functools
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import ops
from mpgraph.autograd.node import Node, broadcast_shapes, build, leaf, promoted
from mpgraph.autograd.ops import Kind, Op
from mpgraph.autograd.passing import Edges, Inbox, as_edges, as_rows
from mpgraph.autograd.spelling import ArrayLike, as_key, stack
from mpgraph.compiler import report
from mpgraph.compiler.run import compute
from mpgraph.tensor.indexing import keeps_every_row
from mpgraph.tensor.tensor import Tensor, as_operands, holder, result, scalar


class EdgeValue(Tensor):
    """A Tensor whose axis 0 is a graph's edges, in the order in which they were given.

    Operations on it only extend the graph of nodes. A reduction turns that into one kernel, and
    reading the values builds the array. Either way, it is fixed when it is written.
    """

    __slots__ = ("edges",)
    dispatch_priority = 2
    is_per_edge = True

    def __init__(self, node: Node, edges: Edges) -> None:
        self.node, self.edges = node, edges
        self.shape, self.dtype, self.grad = node.shape, node.dtype, None
        node.holder = weakref.ref(self)

    @staticmethod
    def of(tensor: Tensor, edges: Edges, end: str | None = None, name: str = "") -> "EdgeValue":
        """The rows of `tensor` as each edge sees them: those of its `end`, or else its own.

        The caller has checked their number.
        """
        if isinstance(tensor, EdgeValue):
            if end is None:
                return tensor.on(edges)
            tensor = tensor.built("it is used as a node feature")
        [node] = as_operands([tensor])
        node.name = name or node.name
        return EdgeValue(Inbox.of(edges, end).spread(node) if end else as_edges(node), edges)

    def on(self, edges: Edges) -> "EdgeValue":
        if edges is not self.edges:
            raise ValueError(
                f"This edge value belongs to another graph, with {len(self)} edges; this one has "
                f"{edges.num_edges}. Use the graph that made it."
            )
        return self

    def built(self, reason: str) -> Tensor:
        """The values as an ordinary Tensor, with their gradient."""
        node = as_rows(self.node, reason=reason)
        compute([node])
        return holder(node)

    def looked_up(self, table: Node, ids: np.ndarray) -> "EdgeValue":
        """`table[self]`. `ids` are this value's numbers, and have been checked."""
        if ids.size == len(self):
            columns = [ids.reshape(-1)]
        else:
            columns = [np.ascontiguousarray(column) for column in ids.reshape(len(self), -1).T]
        rows = []
        for column in map(leaf, columns):
            column.per_edge = True
            rows.append(ops.lookup(table, column, shape=(len(self), *table.shape[1:])))
        joined = rows[0] if len(rows) == 1 else stack(rows, 1)
        return EdgeValue(joined.reshape(ids.shape + table.shape[1:]), self.edges)

    def assign(self, data: Any) -> None:
        raise TypeError("An edge value is fixed when it is written; compute a new one.")

    def _hold(self, array: np.ndarray, requires_grad: bool) -> None:
        super()._hold(array, requires_grad)
        self.node.per_edge = True

    def detach(self) -> "EdgeValue":
        return EdgeValue(ops.detach(self.node), self.edges)

    def __bool__(self) -> bool:
        raise TypeError(
            f"An edge value has a row for each of {len(self)} edges, so `if`, `and` and `or` "
            "cannot test it. Choose per edge with mp.where(condition, a, b); combine with & and |. "
            "For Python's max and min, use mp.maximum and mp.minimum."
        )

    def item(self) -> Any:
        if self.size != 1:
            raise ValueError(
                f"An edge value has a row for each of {len(self)} edges, so it is not one number. "
                "Use functions of arrays, such as mp.exp in place of math.exp."
            )
        return super().item()

    def as_float(self) -> "EdgeValue":
        return self if self.dtype.kind in "fc" else self.astype(np.float64)

    def __getitem__(self, key: Any) -> Any:
        parts = as_key(key)
        if parts and isinstance(parts[0], np.ndarray) and parts[0].dtype.kind == "U":
            raise KeyError(
                f"Asked for {parts[0].tolist()!r}, but this is one bare edge value of shape "
                f"{self.shape}, not a mapping. Use it as it is, or send a dict."
            )
        if key is not None and key is self.edges.derived.get("reverse"):
            [rows] = as_operands([self.built("each edge reads the row of its reverse")])
            ids = leaf(np.asarray(key, np.int32))
            return EdgeValue(as_edges(ops.lookup(rows, ids, shape=self.shape)), self.edges)
        if not keeps_every_row(parts, self.ndim):
            return self.built("index cannot be fused: it does not keep one row per edge")[key]
        if not any(isinstance(part, np.ndarray) for part in parts):
            return ArrayLike.__getitem__(self, parts)
        reason = "index cannot be fused: it picks features by an array"
        out = self.built(reason)[parts]
        report.add_array(out.shape, reason)
        return EdgeValue.of(out, self.edges)

    def apply(self, op: Op, args: Sequence[Any], attrs: dict[str, Any]) -> Tensor:
        for x in args:
            if isinstance(x, EdgeValue) and x.edges is not self.edges:
                x.on(self.edges)
        nodes = promoted(op, as_operands(args), scalar)
        if op is ops.matmul:
            return self._matmul(*nodes)
        if op is ops.total and 0 in attrs["axis"]:  # A kernel adds up as it goes.
            return result(build(op, nodes, attrs))
        if not self._keeps_edges(op, nodes, attrs):
            return self._unfused(op, nodes, attrs)
        return EdgeValue(build(op, self._on_edges(nodes), attrs), self.edges)

    def _on_edges(self, nodes: list[Node]) -> list[Node]:
        """A plain operand of this rank and length has a row per edge. Any other is shared."""
        for i, x in enumerate(nodes):
            if not x.per_edge and len(x.shape) == len(self.shape) and x.shape[0] == self.shape[0]:
                nodes[i] = as_edges(x)
        return nodes

    def _keeps_edges(self, op: Op, nodes: list[Node], attrs: dict[str, Any]) -> bool:
        """Whether the result's axis 0 is still the edges."""
        if op.kind is Kind.ELEMENTWISE:
            return self._check_shapes(nodes)
        if op is ops.concat:
            return attrs["axis"] != 0
        if op is ops.transpose:
            return attrs["axes"][0] == 0
        if op is ops.reshape:
            shape = attrs["shape"]
            return shape[:1] == self.shape[:1] and math.prod(shape[1:]) == math.prod(self.shape[1:])
        if op is ops.broadcast_to:
            return len(attrs["shape"]) == self.ndim and attrs["shape"][0] == len(self)
        return 0 not in attrs.get("axis", ())

    def _check_shapes(self, operands: list[Node]) -> bool:
        """Raise unless they broadcast. Returns whether the edges remain axis 0."""
        ndim, features = len(self.shape), []
        for x in operands:
            if len(x.shape) == ndim:
                if x.shape[0] not in (1, self.shape[0]):
                    raise ValueError(
                        f"A value of shape {x.shape} cannot be combined with an edge value of "
                        f"shape {self.shape}, which has a row per edge. Pass node rows to send() "
                        "and read them from src or dst; spread reduced ones with msg.edge_expand()."
                    )
                features.append(x.shape[1:])
            elif x.per_edge:
                short, long = sorted((x.shape, self.shape), key=len)
                raise ValueError(
                    f"Edge values of shapes {short} and {long} differ in rank, so their edge axes "
                    "would not line up. Add an axis to the shorter: w[:, None], or w[..., None]."
                )
            elif len(x.shape) < ndim:
                features.append(x.shape)
        try:
            functools.reduce(broadcast_shapes, features)
        except ValueError:
            shapes = " and ".join(str(x.shape) for x in operands)
            raise ValueError(
                f"The shapes {shapes} do not broadcast. Axes line up from the right, so a number "
                "per edge or per head needs axes of length 1 after it, as in w[:, None]."
            ) from None
        return len(features) == len(operands)

    def _matmul(self, a: Node, b: Node) -> Tensor:
        if a.per_edge and not b.per_edge and b.ndim == 2:
            return EdgeValue(ops.matmul(a, b), self.edges)
        has_own_matrices = all(x.ndim > 2 for x in (a, b) if x.per_edge)
        if has_own_matrices and self._check_shapes([a[..., :1], b[..., :1, :]]):
            return EdgeValue(ops.matmul(*self._on_edges([a, b])), self.edges)
        return self._unfused(ops.matmul, [a, b], {})

    def _unfused(self, op: Op, nodes: list[Node], attrs: dict[str, Any]) -> Tensor:
        reason = f"{op.name} cannot be fused: it does not keep one row per edge"
        plain = [EdgeValue(x, self.edges).built(reason) if x.per_edge else holder(x) for x in nodes]
        return op(*plain, **attrs)

    def _unknown_to_the_table(self, function: Any, name: str, args: Any, options: Any) -> Any:
        if function in (np.zeros_like, np.ones_like) and len(args) == 1 and not options:
            never = self < self
            return (never if function is np.zeros_like else ~never).astype(self.dtype)
        self.built(f"np.{name} cannot be fused: it is not in the op table")
        answer = super()._unknown_to_the_table(function, name, args, options)
        # An elementwise result stays an edge value, so that its rank is still checked.
        is_elementwise = isinstance(getattr(function, "__self__", None), np.ufunc) and (
            function.__name__ == "__call__" and "out" not in options
        )
        if is_elementwise and getattr(answer, "shape", None) == self.shape:
            return EdgeValue.of(Tensor.borrow(answer), self.edges)
        return answer
