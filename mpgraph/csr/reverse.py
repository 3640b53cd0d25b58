"""Pairing each edge with one that runs the other way."""

import numpy as np


def pair_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One int64 for each pair of ids, ordered as the pairs are."""
    return first.astype(np.int64) << 31 | second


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
