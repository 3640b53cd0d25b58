"""One reduction to be timed: its inputs, and the bytes that it cannot avoid moving."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpgraph.graph import Graph
from mpgraph.runtime import empty

REDUCERS = ("sum", "mean", "max", "softmax")
KINDS = ("segment", "gather")
PASSES = ("forward", "backward")


@dataclass
class Problem:
    """Row v of the result reduces `x[indices[indptr[v]:indptr[v + 1]]]`, and is 0 if that is empty.

    A gather has one row of `x` for each node, and a segment reduction one for each edge. Softmax
    gives a row for each edge. With `backward`, the gradient of `x` is wanted too.
    """

    graph: Graph  # With its edges sorted by destination.
    kind: str
    reducer: str
    backward: bool
    width: int
    dtype: np.dtype

    def __post_init__(self) -> None:
        self.indptr, sources, _ = self.graph.csr("dst")
        num_nodes, num_edges = self.graph.num_nodes, self.graph.num_edges
        self.degree = np.diff(self.indptr)
        self.segment_ids = np.repeat(np.arange(num_nodes), self.degree)
        gather = self.kind == "gather"
        self.indices = sources if gather else np.arange(num_edges, dtype=sources.dtype)
        self.x = self._distinct(num_nodes if gather else num_edges, seed=0)
        self.out_rows = num_edges if self.reducer == "softmax" else num_nodes

    @cached_property
    def grad(self) -> np.ndarray:
        """The gradient that arrives at the result."""
        return self._distinct(self.out_rows, seed=1)

    def _distinct(self, rows: int, seed: int) -> np.ndarray:
        """Values from -2 to 2 with no repeat in a column: libraries break a tie differently."""
        rng = np.random.default_rng(seed)
        values = np.linspace(-2, 2, rows, dtype=self.dtype)[rng.permutation(rows)]
        places = np.arange(rows)[:, None] + rng.integers(rows, size=self.width)
        return values.take(places, mode="wrap", out=empty(places.shape, self.dtype))

    @property
    def bytes_moved(self) -> int:
        """A row read for each edge, its index if gathered, and the result; twice with backward."""
        rows = (self.graph.num_edges + self.out_rows) * self.width * self.dtype.itemsize
        index = self.indices.nbytes if self.kind == "gather" else 0
        return (rows + index) * (1 + self.backward)
