"""From PyG's `edge_index` to sorted edges, and knowing its two rows when torch code uses them."""

from bisect import bisect
from collections.abc import Callable
from contextvars import ContextVar
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch

from mpgraph.csr import Topology
from mpgraph.csr.ids import LIMIT
from mpgraph.runtime import is_small, kernel
from mpgraph.runtime.settings import setting

MOST_ENTRIES = 128  # A model on a typed graph has some for each type.
MOST_TIMES_LARGEST = 8  # So a loader's past batches take little memory.
CHUNK = 1 << 15


@kernel
def _count_changes(chunk: int, given: np.ndarray, known: np.ndarray, changes: np.ndarray) -> None:
    count = 0
    for e in range(chunk * CHUNK, min((chunk + 1) * CHUNK, len(known))):
        count += given[e] != known[e]
    changes[chunk] = count


def _are_equal(given: np.ndarray, known: np.ndarray) -> bool:
    if is_small(len(known)) or not given.flags.c_contiguous:
        return bool((given == known).all())
    changes = np.empty(-(-len(known) // CHUNK), np.int64)
    _count_changes(given, known, changes, chunks=len(changes))
    return not np.count_nonzero(changes)


class Recent:
    """What a model has worked out from its last few `edge_index`es.

    They are found by their ids, since layers rebuild them and users edit them in place.
    """

    def __init__(self) -> None:
        self._entries: list[tuple[Any, np.ndarray, Any]] = []  # A key, the ids and the result.

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, ()

    def _find(self, key: Any, ids: np.ndarray, make: Callable[[], tuple[np.ndarray, Any]]) -> Any:
        entries, key = self._entries, (key, ids.shape, ids.dtype)
        for i, entry in enumerate(entries):
            if entry[0] == key and _are_equal(ids.reshape(-1), entry[1].reshape(-1)):
                self._entries = [entry, *entries[:i], *entries[i + 1 :]]
                return entry[2]
        entry = key, *make()
        entries = [entry, *entries[: MOST_ENTRIES - 1]]
        sizes = [known.size for _, known, _ in entries]
        self._entries = entries[: bisect(list(accumulate(sizes)), MOST_TIMES_LARGEST * max(sizes))]
        return entry[2]

    def result(self, key: Any, edge_index: torch.Tensor, compute: Callable[[], Any]) -> Any:
        ids = edge_index.numpy()
        return self._find(key, ids, lambda: (ids.copy(), compute()))

    def graph(self, edge_index: torch.Tensor, src_row: int, sizes: tuple[int, int]) -> Any:
        """The Topology, or None if an id is out of range."""
        ids = edge_index.numpy()

        def make() -> tuple[np.ndarray, Topology | None]:
            highest = ids.max(1)[[src_row, 1 - src_row]]
            if ids.min() < 0 or (highest >= sizes).any() or max(*sizes, ids.shape[1]) > LIMIT:
                return ids.copy(), None
            ends = ids.astype(np.int32, order="C")
            return ends, Topology(ends[src_row], ends[1 - src_row], *sizes)

        return self._find((src_row, sizes), ids, make)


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


def in_round(
    edges: Topology | None, edge_index: Any = None, src_row: int = 0, returns_weights: bool = False
) -> setting:
    """Without `edges`, the block is a round that runs in torch."""
    this = None
    if edges is not None:
        first, step = edge_index.data_ptr(), edge_index.stride(0) * edge_index.element_size()
        ends = {first + src_row * step: "src", first + (1 - src_row) * step: "dst"}
        this = Round(edges, edge_index, _version(edge_index), ends, returns_weights)
    return setting(_round, this)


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
