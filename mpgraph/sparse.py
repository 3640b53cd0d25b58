"""SciPy sparse features. A sparse matrix is a graph from columns to rows, and `x @ W` one round of
message passing on it: row v sums `x[v, u] * W[u]`."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import Tensor, grad_enabled, ops
from mpgraph.autograd.tensor import Hooks, promoted
from mpgraph.csr.ids import as_count, as_ids
from mpgraph.csr.sort import sort_edges
from mpgraph.fusion.expr import Place, bind, build
from mpgraph.fusion.plan import evaluate


class Pattern:
    """Where a CSR matrix has entries, checked, with the transpose built when first needed."""

    def __init__(self, matrix: Any) -> None:
        rows, columns = (as_count(n, "A sparse matrix's size") for n in matrix.shape)
        self.num_nodes = {"dst": rows, "src": columns}
        self.num_edges = as_count(len(matrix.indices), "The number of stored entries")
        self.indptr = matrix.indptr.astype(np.int64)
        self.indices = as_ids(matrix.indices, columns, "The matrix's indices").astype(np.int32)
        ends = len(self.indptr) == rows + 1 and self.indptr[[0, -1]].tolist() == [0, self.num_edges]
        if not ends or (np.diff(self.indptr) < 0).any():
            raise ValueError("The sparse matrix is damaged: its indptr does not fit its entries.")
        self.derived: dict[Any, Any] = {}

    def describes(self, matrix: Any) -> bool:
        same_shape = matrix.shape == (self.num_nodes["dst"], self.num_nodes["src"])
        return (
            same_shape
            and np.array_equal(matrix.indptr, self.indptr)
            and np.array_equal(matrix.indices, self.indices)
        )

    def rows(self) -> np.ndarray:
        return np.arange(self.num_nodes["dst"], dtype=np.int32).repeat(np.diff(self.indptr))

    def csr(self, end: str) -> Any:
        if end == "dst":
            return self.indptr, self.indices, None
        return sort_edges(self.indices, self.rows(), self.num_nodes["src"])


class SparseTensor(Tensor):
    """A constant matrix that stays sparse under dropout, a choice of rows, and left of `@`."""

    __slots__ = ("pattern", "values")
    rank = 1

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern, self.values = pattern, values
        self.shape, self.dtype = (pattern.num_nodes["dst"], pattern.num_nodes["src"]), values.dtype
        self.requires_grad, self.grad, self.node = False, None, None

    def tocsr(self) -> Any:
        from scipy.sparse import csr_array

        parts = self.values.data, self.pattern.indices, self.pattern.indptr
        return csr_array(parts, self.shape, copy=True)

    def toarray(self) -> np.ndarray:
        return self.tocsr().toarray()

    @property
    def data(self) -> np.ndarray:
        return Tensor.borrow(self.toarray()).data

    @data.setter
    def data(self, array: Any) -> None:
        self.assign(array)

    def assign(self, data: Any) -> None:
        raise TypeError("A sparse Tensor is a constant; make a new one.")

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) or (not isinstance(key, tuple) and np.ndim(key) == 1):
            return from_scipy(self.tocsr()[key if isinstance(key, slice) else np.asarray(key)])
        return super().__getitem__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_scipy, (self.tocsr(),)

    def apply(self, op: ops.Op, args: Sequence[Any], attrs: dict[str, Any]) -> Tensor:
        if args[0] is self and op in (ops.dropout, ops.cast, ops.detach):
            return SparseTensor(self.pattern, op(self.values, *args[1:], **attrs))
        first, *rest = operands = promoted(op, args)
        if op is ops.where and args[1] is self and _only_clears_rows(*args):
            kept = first.data[self.pattern.rows(), 0]
            return SparseTensor(self.pattern, op(kept, self.values, args[2]))
        if op is ops.matmul and isinstance(first, SparseTensor) and rest[0].ndim == 2:
            # The expression is built directly, since the shapes have been checked already.
            entry = bind(first.values, Place.EDGE, False, "entry", shape=())
            weight = bind(rest[0], Place.SRC, grad_enabled(), "weight")
            return evaluate(build(ops.multiply, [entry, weight], {}), first.pattern, "sum")
        return op(
            *(Tensor.borrow(x.data) if isinstance(x, SparseTensor) else x for x in operands),
            **attrs,
        )


def _only_clears_rows(condition: Any, matrix: SparseTensor, otherwise: Any) -> bool:
    return np.shape(condition) == (len(matrix), 1) and type(otherwise) is int and otherwise == 0


# Training passes the same matrix at every step. SciPy's matrices are not hashable, hence the ids.
_patterns: dict[int, Pattern] = {}


def from_scipy(matrix: Any) -> Tensor:
    if matrix.ndim != 2:
        return Tensor(matrix.toarray())
    csr = matrix.tocsr()
    pattern = _patterns.get(id(matrix))
    if pattern is None:
        weakref.finalize(matrix, _patterns.pop, id(matrix), None)
    if pattern is None or not pattern.describes(csr):  # It may have been changed in place.
        pattern = _patterns[id(matrix)] = Pattern(csr)
    if csr.data.shape != (pattern.num_edges,):
        raise ValueError("The sparse matrix is damaged: its data and indices differ in length.")
    return SparseTensor(pattern, Tensor(csr.data))


Hooks.from_sparse = from_scipy
