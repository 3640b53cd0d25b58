"""Sorting edges by one end."""

import numpy as np


def sort_edges(keys: np.ndarray, others: np.ndarray, num_nodes: int) -> tuple[np.ndarray, ...]:
    order = np.argsort(keys, kind="stable").astype(np.int32)
    counts = np.bincount(keys, minlength=num_nodes)
    return np.concatenate([[0], np.cumsum(counts)]), others[order], order
