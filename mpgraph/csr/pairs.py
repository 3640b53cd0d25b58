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


def edge_codes(
    src: np.ndarray, dst: np.ndarray, images: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """An int64 for each edge, and the one that its reverse has. Only a loop's two are equal.

    `images` tells apart the edges between two nodes: the reverse of (u, v, i) is (v, u, -i).
    """
    pairs = pair_codes(np.minimum(src, dst), np.maximum(src, dst))
    down, up = src > dst, src < dst
    if images is not None:
        down, up = down | (src == dst) & (images < 0), up | (src == dst) & (images > 0)
        parts = pairs, np.where(down, -images, images)
        pairs = pair_codes(*(np.unique(part, return_inverse=True)[1] for part in parts))
    return pairs << 1 | down, pairs << 1 | up


def edges_without_reverse(codes: np.ndarray, reverse_codes: np.ndarray) -> np.ndarray:
    """The edges left over, in order, once each is paired with a reverse of its own."""
    order = np.argsort(codes, kind="stable")
    codes, wanted = codes[order], reverse_codes[order]
    copies_before = np.arange(len(codes)) - codes.searchsorted(codes)
    reverses = codes.searchsorted(wanted, "right") - codes.searchsorted(wanted)
    lonely = np.empty(len(codes), bool)
    lonely[order] = copies_before >= reverses
    return np.flatnonzero(lonely)


def reverse_ids(src: np.ndarray, dst: np.ndarray, images: np.ndarray | None) -> np.ndarray:
    """For the k-th edge u->v, the id of the k-th edge v->u. A loop is its own reverse."""
    forward, backward = edge_codes(src, dst, images)
    order, reversed_order = (np.argsort(codes, kind="stable") for codes in (forward, backward))
    if not np.array_equal(forward[order], backward[reversed_order]):
        e = edges_without_reverse(forward, backward)[0]
        raise ValueError(
            f"Edge {e}, from {src[e]} to {dst[e]}, has no reverse of its own. "
            "g.to_undirected() adds those that are missing."
        )
    ids = np.empty(len(src), np.int64)
    ids[reversed_order] = order
    return ids
