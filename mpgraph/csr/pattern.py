"""Where a SciPy sparse matrix has entries, seen as edges from its columns to its rows."""

import weakref
from typing import Any

import numpy as np

from mpgraph.csr.ids import as_count, as_ids
from mpgraph.csr.sort import sort_edges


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
        if "transpose" not in self.derived:
            self.derived["transpose"] = sort_edges(self.indices, self.rows(), self.num_nodes["src"])
        return self.derived["transpose"]


# Training passes the same matrix at every step. SciPy's matrices are not hashable, hence the ids.
_patterns: dict[int, Pattern] = {}


def entries_of(matrix: Any) -> tuple[Pattern, np.ndarray]:
    """The pattern of a matrix with two axes, and its entries in that order."""
    csr = matrix.tocsr()
    pattern = _patterns.get(id(matrix))
    if pattern is None:
        weakref.finalize(matrix, _patterns.pop, id(matrix), None)
    if pattern is None or not pattern.describes(csr):  # It may have been changed in place.
        pattern = _patterns[id(matrix)] = Pattern(csr)
    if csr.data.shape != (pattern.num_edges,):
        raise ValueError("The sparse matrix is damaged: its data and indices differ in length.")
    return pattern, csr.data
