"""Which node each edge leaves and enters, and the same edges sorted by either end."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from mpgraph.csr.ids import as_count, read_only
from mpgraph.csr.sample import Sample, join_samples
from mpgraph.csr.sort import sort_edges

End = Literal["src", "dst"]
OTHER_END = {"src": "dst", "dst": "src"}


class CSR(NamedTuple):
    """Edges stably sorted by one end: node v owns positions `indptr[v]` to `indptr[v + 1]`."""

    indptr: np.ndarray  # int64, [nodes + 1]
    indices: np.ndarray  # int32, [E]: the node at the other end
    edge_ids: np.ndarray  # int32, [E]: the edge's row in the input


class Topology:
    """The structure that every graph class shares. Kernels trust it, so it must be checked first.

    `src` and `dst` are contiguous int32 arrays of ids in range that nobody else can write to.

    What is built on first use is stored with `setdefault`: racing threads may each build it, but
    all get the same one, and there is no lock for a fork to inherit or a pickle to trip over.
    """

    def __init__(
        self,
        src: np.ndarray,
        dst: np.ndarray,
        num_src: int,
        num_dst: int,
        *,
        sample: Sample | None = None,
    ) -> None:
        self.ids = {"src": read_only(src), "dst": read_only(dst)}
        self.num_nodes = {"src": num_src, "dst": num_dst}
        self.num_edges = as_count(len(src), "The number of edges")
        self.sample = sample  # Only a sampler's hop has one.
        self.derived: dict[Any, Any] = {}  # What higher layers work out from the structure.
        self._sorted: dict[str, CSR] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Topology, (*self.ids.values(), *self.num_nodes.values()), {"sample": self.sample}

    def csr(self, end: str) -> CSR:
        """The edges sorted by `end`, built on first use."""
        if end not in self._sorted:
            if end not in OTHER_END:
                raise ValueError(f"An edge's end is 'src' or 'dst', not {end!r}.")
            keys, others = self.ids[end], self.ids[OTHER_END[end]]
            self.adopt(end, *sort_edges(keys, others, self.num_nodes[end]))
        return self._sorted[end]

    def adopt(self, end: str, *arrays: np.ndarray) -> None:
        """Take the three arrays of `csr(end)` from a caller who vouches for them."""
        self._sorted.setdefault(end, CSR(*map(read_only, arrays)))

    def remember(self, key: Any, build: Callable[[], np.ndarray]) -> np.ndarray:
        """A read-only array in `derived`, built on first use."""
        if key not in self.derived:
            self.derived.setdefault(key, read_only(build()))
        return self.derived[key]


def line_edges(topology: Topology) -> tuple[np.ndarray, np.ndarray]:
    """All pairs of edge ids `(e, f)`, in order, such that f leaves the node that e enters."""
    indptr, _, leaving = topology.csr("src")
    dst = topology.ids["dst"]
    counts = np.diff(indptr)[dst]
    total = as_count(int(counts.sum()), "The number of edges in the line graph")
    places = np.arange(total) + (indptr[dst] - (counts.cumsum() - counts)).repeat(counts)
    return np.arange(topology.num_edges, dtype=np.int32).repeat(counts), leaving[places]


def split(whole: Topology, starts: dict[str, np.ndarray], by_graph: CSR) -> list[Topology]:
    """The reverse of `join`. `by_graph` has the edges sorted by their graph."""
    edge_starts, _, order = by_graph
    edge_counts = np.diff(edge_starts)
    src, dst = (
        read_only(whole.ids[end][order] - starts[end][:-1].astype(np.int32).repeat(edge_counts))
        for end in OTHER_END
    )
    node_counts = zip(*(np.diff(starts[end]).tolist() for end in OTHER_END))
    parts = [
        Topology(src[start:stop], dst[start:stop], *counts)
        for (start, stop), counts in zip(pairwise(edge_starts.tolist()), node_counts)
    ]
    if whole.sample:
        for part, edges, nodes in zip(parts, pairwise(edge_starts), pairwise(starts["dst"])):
            part.sample = whole.sample.of_part(order[slice(*edges)], slice(*nodes))
    return parts


def join(parts: Sequence[Topology]) -> tuple[Topology, dict[str, np.ndarray]]:
    """The parts side by side, and for each end the id at which each part starts, then the total."""
    edge_counts = np.array([part.num_edges for part in parts])
    as_count(int(edge_counts.sum()), "The number of edges")
    ids, starts, totals = [], {}, []
    for end in OTHER_END:
        starts[end] = np.array([0] + [part.num_nodes[end] for part in parts]).cumsum()
        totals.append(as_count(int(starts[end][-1]), "The number of nodes"))
        pieces: list[Any] = [part.ids[end] for part in parts]
        # For many short arrays, this is quicker than np.concatenate.
        joined = np.frombuffer(b"".join(pieces), np.int32)
        ids.append(joined + starts[end][:-1].astype(np.int32).repeat(edge_counts))
    samples = [part.sample for part in parts]
    sample = join_samples(samples, edge_counts, np.diff(starts["dst"]))
    return Topology(ids[0], ids[1], *totals, sample=sample), starts
