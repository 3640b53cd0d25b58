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
