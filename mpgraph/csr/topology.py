"""Which node each edge leaves and enters, and the same edges sorted by either end."""

from typing import Any, Literal, NamedTuple

import numpy as np

End = Literal["src", "dst"]


class CSR(NamedTuple):
    """Edges stably sorted by one end: node v owns positions `indptr[v]` to `indptr[v + 1]`."""

    indptr: np.ndarray  # int64, [nodes + 1]
    indices: np.ndarray  # int32, [E]: the node at the other end
    edge_ids: np.ndarray  # int32, [E]: the edge's row in the input


class Topology:
    """The structure that every graph class shares. Kernels trust it, so it must be checked first.

    `src` and `dst` are contiguous int32 arrays of ids in range that nobody else can write to.
    """

    def __init__(self, src: np.ndarray, dst: np.ndarray, num_src: int, num_dst: int) -> None:
        self.ids = {"src": src, "dst": dst}
        self.num_nodes = {"src": num_src, "dst": num_dst}
        self.num_edges = len(src)
        self.derived: dict[Any, Any] = {}  # What higher layers work out from the structure.
        self._sorted: dict[str, CSR] = {}

    def csr(self, end: str) -> CSR:
        """The edges sorted by `end`, built on first use."""
        if end not in self._sorted:
            keys, others = self.ids[end], self.ids["src" if end == "dst" else "dst"]
            order = np.argsort(keys, kind="stable").astype(np.int32)
            counts = np.bincount(keys, minlength=self.num_nodes[end])
            self._sorted[end] = CSR(np.concatenate([[0], np.cumsum(counts)]), others[order], order)
        return self._sorted[end]
