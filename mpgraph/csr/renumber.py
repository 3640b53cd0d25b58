"""Numbering the nodes of a subgraph from 0, at a cost that does not grow with the whole graph."""

from typing import Any

import numpy as np

from mpgraph.csr.ids import as_id_list
from mpgraph.runtime import empty, kernel
from mpgraph.runtime.kernels import runner


def renumber(known: np.ndarray, ids: np.ndarray, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `(nodes, local)` such that `nodes[local] == ids`; `nodes` is int64 and `local` int32.

    `nodes` is `known`, then the other `ids` in order of first appearance. An id that `known`
    repeats gets the first of its places.
    """
    most = len(known) + len(ids)
    # The table has a slot for every node if that is affordable, else it is at most half full.
    bits = 0 if num_nodes <= 16 * most else (2 * most + 1).bit_length()
    table = empty(1 << bits if bits else num_nodes, np.int32)
    table.fill(-1)
    nodes = empty(len(known) + min(len(ids), num_nodes + 1), np.int64)
    nodes[: len(known)] = known
    local, count = empty(len(ids), np.int32), np.array([len(known)], np.int64)
    ids = np.ascontiguousarray(ids, np.int32)
    runner(number_in_order, most)(ids, table, bits, nodes, local, count)
    return nodes[: count[0]], local


def distinct_ids(values: Any, count: int, name: str) -> np.ndarray:
    """`as_id_list` for ids that must not repeat."""
    ids = as_id_list(values, count, name)
    ordered = np.sort(ids)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated):
        raise ValueError(f"{name} lists the id {repeated[0]} more than once; list each once.")
    return ids


def find_slot(table: np.ndarray, bits: int, nodes: np.ndarray, node: int) -> int:
    """The slot that holds the place of `node` in `nodes`, or else the empty one that should."""
    if bits == 0:
        return node
    slot = int(np.int64(np.uint64(node) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)))
    while table[slot] >= 0 and nodes[table[slot]] != node:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def number_in_order(
    chunk: int,
    ids: np.ndarray,
    table: np.ndarray,
    bits: int,
    nodes: np.ndarray,
    local: np.ndarray,
    count: np.ndarray,
) -> None:
    found = count[0]
    for i in range(found - 1, -1, -1):
        table[find_slot(table, bits, nodes, nodes[i])] = i
    for i in range(len(ids)):
        slot = find_slot(table, bits, nodes, ids[i])
        # Whether a node is new is a coin toss, so arithmetic is much quicker than a branch.
        is_new = np.int64(table[slot] < 0)
        place = table[slot] + is_new * (found + 1)
        table[slot] = local[i] = place
        nodes[found] = ids[i]
        found += is_new
    count[0] = found
