"""Edges as pairs of ids: comparing and ordering them, and matching each with its reverse."""

import numpy as np


def pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One int64 for each pair of ids, ordered as the pairs are."""
    return first.astype(np.int64) << 31 | second


def ordered_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of ids sorted by `first`, then by `second`."""
    codes = pair_codes(first, second)
    codes.sort()
    return (codes >> 31).astype(np.int32), (codes & (1 << 31) - 1).astype(np.int32)


def edges_without_reverse(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """The edges left over, in order, once each u->v is paired with a v->u of its own."""
    # The last bit is the direction, so the two directions of a pair sort next to each other.
    codes = pair_codes(np.minimum(src, dst), np.maximum(src, dst)) << 1 | (src > dst)
    order = np.argsort(codes, kind="stable")
    codes = codes[order]
    copies_before = np.arange(len(codes)) - codes.searchsorted(codes)
    reverses = codes.searchsorted(codes ^ 1, "right") - codes.searchsorted(codes ^ 1)
    lonely = np.empty(len(codes), bool)
    lonely[order] = copies_before >= reverses
    return np.flatnonzero(lonely & (src != dst))


def reverse_ids(src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """For the k-th edge u->v, the id of the k-th edge v->u. A loop is its own reverse."""
    forward, backward = pair_codes(src, dst), pair_codes(dst, src)
    order, reversed_order = (np.argsort(codes, kind="stable") for codes in (forward, backward))
    if not np.array_equal(forward[order], backward[reversed_order]):
        e = edges_without_reverse(src, dst)[0]
        raise ValueError(
            f"Edge {e}, from {src[e]} to {dst[e]}, has no reverse of its own. "
            "g.to_undirected() adds those that are missing."
        )
    ids = np.empty(len(src), np.int64)
    ids[reversed_order] = order
    return ids
