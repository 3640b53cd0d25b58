"""The order in which a kernel visits the edges: row by row, with very long rows cut into pieces."""

import functools
import weakref
from typing import Any

import numpy as np

from mpgraph.autograd.passing import Edges, gather
from mpgraph.runtime import bulk, chunk_count, empty

# A longer row is cut into pieces whose results are merged afterwards, in float64. That bounds the
# rounding error of a sum and a kernel's scratch memory, and lets threads share a hub.
LONGEST_ROW = 4096
PIECE = 512
BLOCK = 96  # Edges. Enough to repay loading a matrix, and few enough to stay in the cache.
CHUNK_WORK = 1 << 13  # Vector instructions, roughly: a few microseconds.


@functools.lru_cache(maxsize=16)
def _count_to(count: int) -> np.ndarray:
    numbers = np.arange(count)
    numbers.setflags(write=False)
    return numbers


class Walk:
    """Piece p covers the positions `indptr[p]` to `indptr[p + 1]` and belongs to `nodes[p]`.

    It writes its result to row `targets[p]`: its node's, or a spare one after the nodes' if its row
    was cut. Rows without edges have no piece.
    """

    def __init__(self, indptr: np.ndarray, others: Any, edge_ids: Any, cut: bool = True) -> None:
        self.others, self.edge_ids = others, edge_ids
        self.num_rows, self.num_edges = len(indptr) - 1, int(indptr[-1])
        self.degree = np.subtract(indptr[1:], indptr[:-1], empty(self.num_rows, np.int64))
        self.receivers, self.skipped = _count_to(self.num_rows), _count_to(0)
        if np.count_nonzero(self.degree) < self.num_rows:
            self.receivers, self.skipped = self.degree.nonzero()[0], (self.degree == 0).nonzero()[0]
            self.receivers.setflags(write=False)
            indptr = np.append(indptr[self.receivers], self.num_edges)
        self.indptr, self.nodes, self.targets = indptr, self.receivers, self.receivers
        self.longest, self.spare_rows = int(self.degree.max(initial=0)), 0
        if cut and self.longest > LONGEST_ROW:
            self._cut_long_rows()
        # What a kernel gets. One that is missing has a stand-in, which no kernel reads.
        optional = [indptr if ids is None else ids for ids in (others, edge_ids)]
        self.arrays = self.indptr, self.nodes, self.targets, *optional
        self.words = tuple(map(id, self.arrays))
        self._chunks: dict[Any, np.ndarray] = {}
        self._blocks: dict[int, np.ndarray] = {}

    @functools.cached_property
    def _places(self) -> "weakref.WeakKeyDictionary[Walk, np.ndarray]":
        return weakref.WeakKeyDictionary()

    def _cut_long_rows(self) -> None:
        self.cut_nodes = (self.degree > LONGEST_ROW).nonzero()[0]
        self.cut_counts = -(-self.degree[self.cut_nodes] // PIECE)
        self.cut_starts = self.cut_counts.cumsum() - self.cut_counts
        self.spare_rows, self.longest = int(self.cut_counts.sum()), LONGEST_ROW
        long, spare = self.receivers.searchsorted(self.cut_nodes), np.arange(self.spare_rows)
        nth = spare - self.cut_starts.repeat(self.cut_counts)
        cuts = np.transpose([long, self.cut_starts, self.cut_counts]).tolist()

        def splice(by_row: np.ndarray, by_piece: np.ndarray) -> np.ndarray:
            """`by_row`, with each long row's entry replaced by those of its pieces."""
            parts: list[np.ndarray] = []
            done = 0
            for row, start, count in cuts:
                parts += by_row[done:row], by_piece[start : start + count]
                done = row + 1
            out = empty(len(by_row) - len(long) + self.spare_rows, np.int64)
            return np.concatenate([*parts, by_row[done:]], out=out)

        self.indptr = splice(self.indptr, self.indptr[long].repeat(self.cut_counts) + nth * PIECE)
        self.nodes = splice(self.receivers, self.cut_nodes.repeat(self.cut_counts))
        self.targets = splice(self.receivers, self.num_rows + spare)
        pieces = np.flatnonzero(self.targets >= self.num_rows)
        self.cut_chunks = np.stack([pieces, pieces + 1], axis=1)  # A chunk for each piece.
        self.cut_lengths = self.indptr[pieces + 1] - self.indptr[pieces]

    def blocks(self, size: int) -> np.ndarray:
        """The bounds of runs of pieces with about `size` edges, which a product takes together."""
        if size not in self._blocks:
            starts = self.indptr.searchsorted(np.arange(0, self.num_edges + size, size))
            self._blocks.setdefault(size, np.unique(np.minimum(starts, len(self.indptr) - 1)))
        return self._blocks[size]

    def chunks(self, work_per_edge: int, most: int, block: int) -> np.ndarray:
        """The first and last piece, or block if `block` > 0, of runs with about equally many edges.

        The number of threads plays no part in them.
        """
        key = work_per_edge, most, block
        if key not in self._chunks:
            count = min(most, chunk_count(self.num_edges * work_per_edge // CHUNK_WORK))
            starts = self.indptr[self.blocks(block)] if block else self.indptr
            bounds = starts.searchsorted(np.arange(count + 1) * self.num_edges // count)
            self._chunks[key] = bounds.repeat(2)[1:-1].reshape(count, 2)
        return self._chunks[key]

    def in_order(self, ids: np.ndarray) -> np.ndarray:
        """An id for each edge, in the order of this walk."""
        return np.asarray(ids if self.edge_ids is None else ids.take(self.edge_ids), np.int32, "C")

    def places_in(self, other: "Walk") -> np.ndarray:
        """Where another walk of the same edges meets each edge of this one."""
        if other not in self._places:
            self._places[other] = self.in_order(other.places())
        return self._places[other]

    def places(self) -> np.ndarray:
        """Where this walk meets each of the user's edges."""
        places = np.empty(self.num_edges, np.int32)
        places[self.edge_ids] = np.arange(self.num_edges, dtype=np.int32)
        return places


class InWalkOrder:
    """A per-edge array that a kernel wrote, and the next reads, without jumping about."""

    __slots__ = ("array", "walk")

    def __init__(self, array: np.ndarray, walk: Walk) -> None:
        self.array, self.walk = array, walk

    def in_given_order(self) -> np.ndarray:
        array = bulk.take_rows(self.array, self.walk.places())
        array.setflags(write=False)
        return array


def ends_of(edges: Edges, end: str) -> np.ndarray:
    """The node at one end of each edge."""
    if ("ends", end) not in edges.derived:
        nodes = np.arange(edges.num_nodes[end], dtype=np.int32)
        edges.derived["ends", end] = gather(nodes, edges, end=end)
    return edges.derived["ends", end]


def walk_of(edges: Edges, end: str) -> Walk:
    """The walk that groups the edges by their "src" or "dst"."""
    walk = edges.derived.get(("walk", end))
    if walk is None:
        walk = edges.derived[("walk", end)] = Walk(*edges.csr(end))
    return walk


@functools.lru_cache(maxsize=64)
def walk_of_rows(count: int, length: int) -> Walk:
    """The rows of a plain array, as edges without ends, so that the same kernels serve them."""
    return Walk(np.minimum(np.arange(0, count + length, length), count), None, None, cut=False)
