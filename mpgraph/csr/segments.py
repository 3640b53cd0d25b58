"""Rows grouped by a segment id, seen as edges that have a destination but no source."""

from collections import deque
from typing import Any

import numpy as np

from mpgraph.autograd.arrays import as_array
from mpgraph.csr.ids import LIMIT, as_count, as_id_list
from mpgraph.csr.sort import sort_edges
from mpgraph.runtime import empty, is_small, kernel

CHUNK = 1 << 16


@kernel
def _find_starts(chunk: int, ids: np.ndarray, indptr: np.ndarray, unsorted: np.ndarray) -> None:
    """Where each segment starts, if `ids` are sorted. The caller has checked the first and last."""
    first, last = chunk * CHUNK, min((chunk + 1) * CHUNK, len(ids))
    low, high = ids[max(first - 1, 0)], ids[last - 1]
    falls = 0
    for i in range(max(first, 1), last):
        falls += ids[i] < ids[i - 1]
    if falls or low < 0 or high >= len(indptr) - 1:
        unsorted[0] = 1
        return
    # Backwards and without a branch: each segment's start ends up as that of its first row.
    for segment in range(low + 1, high + 1):
        indptr[segment] = last
    for i in range(last - 1, first - 1, -1):
        if ids[i] == low:
            break
        indptr[ids[i]] = i
    for segment in range(high - 1, low, -1):
        indptr[segment] = min(indptr[segment], indptr[segment + 1])


def _starts_if_sorted(ids: np.ndarray, num_segments: int | None) -> np.ndarray | None:
    """`indptr` for plain ids that are sorted and in range, which is usual and needs no sort."""
    if ids.ndim != 1 or not 0 < len(ids) <= LIMIT or ids.dtype not in (np.int32, np.int64):
        return None
    first, last = int(ids[0]), int(ids[-1])
    count = last + 1 if num_segments is None else num_segments
    if not 0 <= first <= last < count <= LIMIT:
        return None
    if is_small(len(ids)):
        return ids.searchsorted(np.arange(count + 1)) if (ids[1:] >= ids[:-1]).all() else None
    indptr, unsorted = empty(count + 1, np.int64), np.zeros(1, np.int64)
    indptr[: first + 1], indptr[last + 1 :] = 0, len(ids)
    _find_starts(np.ascontiguousarray(ids), indptr, unsorted, chunks=-(-len(ids) // CHUNK))
    return None if unsorted[0] else indptr


class Segments:
    """There are `num_segments` of them, by default the largest id + 1."""

    def __init__(self, segment_ids: Any, num_segments: int | None = None) -> None:
        if num_segments is not None:
            num_segments = as_count(num_segments, "num_segments")
        ids = as_array(segment_ids)
        indptr, order = _starts_if_sorted(ids, num_segments), None
        if indptr is None:
            limit = LIMIT if num_segments is None else num_segments
            ids = as_id_list(ids, limit, "segment_ids").astype(np.int32)
            count = int(ids.max(initial=-1)) + 1 if num_segments is None else num_segments
            indptr, _, order = sort_edges(ids, ids, count)
        self._csr = indptr, None, order
        self.num_edges, self.num_nodes = len(ids), {"dst": len(indptr) - 1}
        self.derived: dict[Any, Any] = {}

    def csr(self, end: str = "dst") -> tuple[np.ndarray, None, np.ndarray | None]:
        """As a Topology's, but without edge ids if the rows were sorted already."""
        return self._csr


_recent: deque[tuple[np.ndarray, int | None, Segments]] = deque(maxlen=2)


def remembered_segments(ids: np.ndarray, num_segments: int | None) -> Segments:
    """The Segments of `ids`, which nobody can write to. Training passes the same ids every step."""
    for known, count, segments in list(_recent):
        if count == num_segments and (known is ids or np.array_equal(known, ids)):
            return segments
    _recent.appendleft((ids, num_segments, segments := Segments(ids, num_segments)))
    return segments
