"""From PyG's `edge_index` to sorted edges, and knowing its two rows when torch code uses them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch

from mpgraph.csr import Topology
from mpgraph.csr.ids import LIMIT
from mpgraph.runtime import is_small, kernel

MOST_GRAPHS = 64  # A model on a typed graph has one for each type.
CHUNK = 1 << 15


@kernel
def _count_changes(chunk: int, given: np.ndarray, known: np.ndarray, changes: np.ndarray) -> None:
    count = 0
    for e in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(known))):
        count += given[e] != known[e]
    changes[chunk] = count


def _are_equal(given: np.ndarray, known: np.ndarray) -> bool:
    if is_small(len(known) // 8) or not given.flags.c_contiguous:
        return bool((given == known).all())
    changes = np.empty(-(-len(known) // CHUNK), np.int64)
    _count_changes(given, known, changes, chunks=len(changes))
    return not changes.any()


class RecentGraphs:
    """The graphs that a model has seen. They are found by their ids, which layers often rebuild.

    Those that did not recur within the last few new ones are dropped, as a loader's batches are.
    """

    def __init__(self) -> None:
        self._graphs: list[Topology] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentGraphs, ()

    def find(self, src: np.ndarray, dst: np.ndarray, num_src: int, num_dst: int) -> Topology | None:
        """None if an id is out of range."""
        graphs, counts = self._graphs, {"src": num_src, "dst": num_dst}
        for graph in graphs:
            fits = graph.num_edges == len(src) and graph.num_nodes == counts
            if fits and _are_equal(src, graph.ids["src"]) and _are_equal(dst, graph.ids["dst"]):
                break
        else:
            for ids, count in ((src, num_src), (dst, num_dst)):
                if not 0 <= ids.min() <= ids.max() < count <= LIMIT or len(ids) > LIMIT:
                    return None
            graph = Topology(src.astype(np.int32), dst.astype(np.int32), num_src, num_dst)
        self._graphs = _within_bounds([graph, *(x for x in graphs if x is not graph)])
        return graph


def _within_bounds(graphs: list[Topology]) -> list[Topology]:
    """The first few, with at most eight times the edges of the largest."""
    sizes = np.array([graph.num_edges for graph in graphs[:MOST_GRAPHS]])
    return graphs[: sizes.cumsum().searchsorted(8 * sizes.max(), "right")]


class End(NamedTuple):
    """An index that is one row of the `edge_index`, perhaps expanded over features to `shape`."""

    edges: Topology
    end: str
    shape: tuple[int, ...]


class Round(NamedTuple):
    """One call of `propagate` or `edge_updater`.

    Attributes:
        ends: By the address of each row of the `edge_index`, the end that it holds.
        returns_weights: Whether the caller asked for attention weights. Torch then gets them at
            once, so that they have a gradient of their own.
    """

    edges: Topology
    edge_index: torch.Tensor
    version: int | None
    ends: dict[int, str]
    returns_weights: bool


_round: ContextVar[Round | None] = ContextVar("round", default=None)
current_round = _round.get


def _version(x: torch.Tensor) -> int | None:
    return None if x.is_inference() else x._version


@contextmanager
def in_round(
    edges: Topology | None, edge_index: Any = None, src_row: int = 0, returns_weights: bool = False
) -> Iterator[None]:
    """Without `edges`, the block is a round that runs in torch."""
    this = None
    if edges is not None:
        first, step = edge_index.data_ptr(), edge_index.stride(0) * edge_index.element_size()
        ends = {first + src_row * step: "src", first + (1 - src_row) * step: "dst"}
        this = Round(edges, edge_index, _version(edge_index), ends, returns_weights)
    token = _round.set(this)
    try:
        yield
    finally:
        _round.reset(token)


def end_of(index: Any) -> End | None:
    """An index is known by its memory, since it is a view that torch made without us."""
    this = current_round()
    if this is None or type(index) is not torch.Tensor or index.dtype != this.edge_index.dtype:
        return None
    shape, steps, end = tuple(index.shape), index.stride(), this.ends.get(index.data_ptr())
    is_row = shape[:1] == (this.edges.num_edges,) and steps[0] == this.edge_index.stride(1)
    is_expanded = all(n == 1 or step == 0 for n, step in zip(shape[1:], steps[1:]))
    if end and is_row and is_expanded and _version(this.edge_index) == this.version:
        return End(this.edges, end, shape)
    return None
