"""Sorting edges stably by one end, and checking arrays that claim to be so sorted.

A counting sort writes each edge to a random place, which is slow once the output outgrows the
cache. So a large graph is first dealt into a few hundred buckets of neighbouring nodes, which
writes to only that many places at a time. Then each bucket is sorted within the cache.
"""

import numpy as np

from mpgraph.runtime import empty, get_num_threads, is_small, kernel

FITS_CACHE = 1 << 20  # Edges.
BUCKET_BITS = 8


def sort_edges(keys: np.ndarray, others: np.ndarray, num_nodes: int) -> tuple[np.ndarray, ...]:
    """`(indptr, indices, edge_ids)` for edges whose ends are `keys` and `others`."""
    indptr = np.zeros(num_nodes + 1, np.int64)
    if is_small(4 * len(keys)):  # Sorting an edge costs NumPy as much as several elements.
        np.cumsum(np.bincount(keys, minlength=num_nodes), out=indptr[1:])
        order = keys.argsort(kind="stable")
        return indptr, others[order], order.astype(np.int32)
    indices, edge_ids = empty(len(keys), np.int32), empty(len(keys), np.int32)
    if len(keys) <= FITS_CACHE:
        counting_sort(keys, others, indptr, indices, edge_ids)
    else:
        _sort_in_buckets(keys, others, indptr, indices, edge_ids)
    return indptr, indices, edge_ids


def _sort_in_buckets(
    keys: np.ndarray,
    others: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    edge_ids: np.ndarray,
) -> None:
    last_node = len(indptr) - 2
    # A key's high bits are its bucket. Its low `shift` bits wait in `low_keys`.
    shift = min(max(last_node.bit_length() - BUCKET_BITS, 0), 16)
    num_buckets = (last_node >> shift) + 1
    chunks = 4 * get_num_threads()
    shares = np.arange(chunks + 1) * len(keys) // chunks

    counts = np.zeros((chunks, num_buckets), np.int64)
    count_buckets(keys, shares, shift, num_buckets, counts, chunks=chunks)
    sizes = counts.sum(axis=0)
    starts = np.concatenate([[0], sizes.cumsum()])
    # Within a bucket the chunks write one after the other, which keeps the sort stable.
    cursors = starts[:-1] + counts.cumsum(axis=0) - counts
    low_keys = np.empty(len(keys), np.uint16)
    dealt = low_keys, indices, edge_ids
    deal(keys, others, shares, shift, num_buckets, cursors, *dealt, chunks=chunks)

    # Each chunk takes a run of buckets, and scratch for a copy of the largest.
    runs = np.unique(np.append(starts.searchsorted(shares[:-1]), num_buckets))
    scratch_starts = np.concatenate([[0], np.maximum.reduceat(sizes, runs[:-1]).cumsum()])
    scratch = np.empty((2, scratch_starts[-1]), np.int32)
    sort_buckets(
        runs, starts, shift, scratch_starts, *scratch, indptr, *dealt, chunks=len(runs) - 1
    )


def counts_to_cursors(indptr: np.ndarray, first: int, stop: int, start: int) -> None:
    """Turn `indptr[v + 1]` from v's count into its start. Placing v's edges moves it to its end."""
    for v in range(first, stop):
        count = indptr[v + 1]
        indptr[v + 1] = start
        start += count


@kernel
def counting_sort(
    chunk: int,
    keys: np.ndarray,
    others: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    edge_ids: np.ndarray,
) -> None:
    for e in range(len(keys)):
        indptr[keys[e] + 1] += 1
    counts_to_cursors(indptr, 0, len(indptr) - 1, 0)
    for e in range(len(keys)):
        cursor = keys[e] + 1
        place = indptr[cursor]
        indptr[cursor] = place + 1
        indices[place] = others[e]
        edge_ids[place] = e


@kernel
def count_buckets(
    chunk: int, keys: np.ndarray, shares: np.ndarray, shift: int, buckets: int, counts: np.ndarray
) -> None:
    for e in range(shares[chunk], shares[chunk + 1]):
        counts[chunk * buckets + (keys[e] >> shift)] += 1


@kernel
def deal(
    chunk: int,
    keys: np.ndarray,
    others: np.ndarray,
    shares: np.ndarray,
    shift: int,
    buckets: int,
    cursors: np.ndarray,
    low_keys: np.ndarray,
    indices: np.ndarray,
    edge_ids: np.ndarray,
) -> None:
    for e in range(shares[chunk], shares[chunk + 1]):
        key = keys[e]
        cursor = chunk * buckets + (key >> shift)
        place = cursors[cursor]
        cursors[cursor] = place + 1
        low_keys[place] = key & ((1 << shift) - 1)
        indices[place] = others[e]
        edge_ids[place] = e


@kernel
def sort_buckets(
    chunk: int,
    runs: np.ndarray,
    starts: np.ndarray,
    shift: int,
    scratch_starts: np.ndarray,
    old_indices: np.ndarray,
    old_edge_ids: np.ndarray,
    indptr: np.ndarray,
    low_keys: np.ndarray,
    indices: np.ndarray,
    edge_ids: np.ndarray,
) -> None:
    for bucket in range(runs[chunk], runs[chunk + 1]):
        first, start, stop = bucket << shift, starts[bucket], starts[bucket + 1]
        to_scratch = scratch_starts[chunk] - start
        for i in range(start, stop):
            indptr[first + low_keys[i] + 1] += 1
            old_indices[i + to_scratch] = indices[i]
            old_edge_ids[i + to_scratch] = edge_ids[i]
        counts_to_cursors(indptr, first, min(first + (1 << shift), len(indptr) - 1), start)
        for i in range(start, stop):
            cursor = first + low_keys[i] + 1
            place = indptr[cursor]
            indptr[cursor] = place + 1
            indices[place] = old_indices[i + to_scratch]
            edge_ids[place] = old_edge_ids[i + to_scratch]


def is_sorted_form(
    keys: np.ndarray,
    others: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    edge_ids: np.ndarray,
) -> bool:
    """Whether the last three are just what `sort_edges` would return, without building that.

    `indptr` must have one entry for each node and one more.
    """
    claimed, num_nodes = (indptr, indices, edge_ids), len(indptr) - 1
    if is_small(4 * len(keys)):
        return all(map(np.array_equal, claimed, sort_edges(keys, others, num_nodes)))
    if not indices.shape == edge_ids.shape == keys.shape:
        return False
    if indptr[0] != 0 or indptr[-1] != len(keys) or np.any(indptr[1:] < indptr[:-1]):
        return False
    faults = np.zeros(16 * get_num_threads(), np.int64)
    rows = np.arange(len(faults) + 1) * num_nodes // len(faults)
    count_faults(rows, keys, others, *claimed, faults, chunks=len(faults))
    return not faults.any()


@kernel
def count_faults(
    chunk: int,
    rows: np.ndarray,
    keys: np.ndarray,
    others: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    edge_ids: np.ndarray,
    faults: np.ndarray,
) -> None:
    # If each row lists only its own edges, in rising order, then every edge is listed once.
    for v in range(rows[chunk], rows[chunk + 1]):
        previous = -1
        for place in range(indptr[v], indptr[v + 1]):
            e = edge_ids[place]
            if not (previous < e < len(keys) and keys[e] == v and others[e] == indices[place]):
                faults[chunk] += 1
            previous = max(previous, e)
