"""SciPy sparse features as Tensors, and `as_tensor`, which makes a Tensor of anything."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import ops, sparse
from mpgraph.autograd.node import Node
from mpgraph.autograd.spelling import ArrayLike
from mpgraph.tensor.memory import borrowed
from mpgraph.tensor.tensor import Tensor, as_node, holder


class SparseTensor(Tensor):
    """A constant matrix that stays sparse under dropout, a choice of rows, and left of `@`."""

    __slots__ = ("edges", "entries")
    dispatch_priority = 1

    def __init__(self, entries: Node, edges: Node, shape: ops.Shape) -> None:
        self.entries, self.edges = holder(entries), edges
        self.shape, self.dtype, self.grad = shape, entries.dtype, None

    @property
    def node(self) -> Node:  # type: ignore[override]
        """A new one each time, since a node keeps its value, and that would be dense."""
        return sparse.matrix(self.entries.node, self.edges, shape=self.shape)

    def tocsr(self) -> Any:
        return sparse.to_scipy(self.entries.data, self.edges.value, self.shape)

    def toarray(self) -> np.ndarray:
        return self.tocsr().toarray()

    @property
    def data(self) -> np.ndarray:
        return borrowed(self.toarray())

    @data.setter
    def data(self, array: Any) -> None:
        self.assign(array)

    def assign(self, data: Any) -> None:
        raise TypeError("A sparse Tensor is a constant; make a new one.")

    def detach(self) -> "SparseTensor":
        return self

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) or (not isinstance(key, tuple) and np.ndim(key) == 1):
            return as_tensor(self.tocsr()[key if isinstance(key, slice) else np.asarray(key)])
        return super().__getitem__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_tensor, (self.tocsr(),)

    def apply(self, op: ops.Op, args: Sequence[Any], attrs: dict[str, Any]) -> Tensor:
        if args[0] is self and op in (ops.dropout, ops.cast):
            return SparseTensor(op(self.entries, *args[1:], **attrs).node, self.edges, self.shape)
        if op is not ops.matmul:
            args = [Tensor.borrow(x.data) if x is self else x for x in args]
        return super().apply(op, args, attrs)


def as_tensor(x: Any, keep: bool = True) -> Tensor:
    """`x` as a Tensor. With `keep=False` it is computed with at once, so it needs no copy."""
    if isinstance(x, ArrayLike):
        return x  # type: ignore[return-value]  # A Reducer's functions get nodes.
    node = as_node(x, keep)
    if node.op is sparse.matrix:
        return SparseTensor(node.args[0], node.args[1], node.shape)
    return holder(node)
