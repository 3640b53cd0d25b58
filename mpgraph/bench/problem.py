"""One reduction to be timed: its inputs, and the bytes and arithmetic that it cannot avoid."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mpgraph.bench.graphs import by_destination
from mpgraph.graph import Graph
from mpgraph.runtime.buffers import ALIGNMENT

REDUCERS = ("sum", "mean", "max", "softmax")
KINDS = ("segment", "gather")
PASSES = ("forward", "backward")
LARGEST = 2  # Ordinary inputs and gradients lie between this and its negative.
# The centre and the spread of the values that each group of the hard graph's nodes receives.
# exp overflows at 1,000 in float64 too, and 1e35 is past the usual stand-ins for infinity.
_HARD_VALUES = np.array([(-1e3, 1), (1e3, 1), (0, 1e3), (-1e35, 1e34), (1e35, 1e34), (0, 1)])
_HUB_VALUES = np.array([(-1e3, 1), (0, 1)])  # A kernel may have separate code for hubs.
_GROUP, _HUB_DEGREE = 20, 5000


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line. A row that straddles two lines is slower to read."""
    memory = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % ALIGNMENT)
    copy[...] = array
    return copy


@dataclass
class Problem:
    """Row v of the result reduces `x[indices[indptr[v]:indptr[v + 1]]]`, and is 0 if that is empty.

    A gather has one row of `x` for each node, and a segment reduction one for each edge. Softmax
    gives a row for each edge. With `backward`, the gradient of `x` is wanted too.
    """

    graph: Graph  # With its edges sorted by destination.
    kind: str
    reducer: Any  # One of REDUCERS, or an `mp.Reducer`.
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
        """Values with no repeat in a column: libraries break a tie differently."""
        rng = np.random.default_rng(seed)
        values = np.linspace(-LARGEST, LARGEST, rows, dtype=self.dtype)[rng.permutation(rows)]
        places = np.arange(rows)[:, None] + rng.integers(rows, size=self.width)
        return aligned(values.take(places, mode="wrap"))

    def hard(self) -> "Problem":
        """The same reduction on empty rows, hubs, and rows that are hugely negative or positive.

        A node receives from its own group only, so that all of its messages have one size.
        """
        rng, small = np.random.default_rng(0), _GROUP * len(_HARD_VALUES)
        dst = np.arange(small).repeat(np.arange(small) % _GROUP)
        src = dst - dst % _GROUP + rng.integers(_GROUP, size=len(dst))
        low_hub, plain_hub = small, small + _HUB_DEGREE
        spokes = [(hub + i, hub) for hub in (low_hub, plain_hub) for i in range(_HUB_DEGREE)]
        edges = np.concatenate([np.column_stack([src, dst]), spokes])
        hard = replace(self, graph=by_destination(Graph(edges)))
        groups = [_HARD_VALUES.repeat(_GROUP, axis=0), _HUB_VALUES.repeat(_HUB_DEGREE, axis=0)]
        nodes = np.arange(len(hard.x)) if self.kind == "gather" else hard.segment_ids
        centre, spread = np.concatenate(groups)[nodes].T
        # One hub's first message and the other's last are the largest, so a max needs both ends.
        hard.x[hard.indices[[hard.indptr[low_hub], -1]]] = LARGEST + 1
        hard.x[...] = centre[:, None] + spread[:, None] * hard.x
        return hard

    @property
    def bytes_moved(self) -> int:
        """A row read for each edge, its index if gathered, and the result; twice with backward."""
        rows = (self.graph.num_edges + self.out_rows) * self.width * self.dtype.itemsize
        index = self.indices.nbytes if self.kind == "gather" else 0
        return (rows + index) * (1 + self.backward)

    @property
    def flops(self) -> int:
        """One for each number of a message; a softmax has a max, -, exp, + and /."""
        each = 5 if self.reducer == "softmax" else 1
        return each * self.graph.num_edges * self.width * (1 + self.backward)
