"""Seeded random graphs that differ in how their degrees are spread."""

import math

import numpy as np

DISTRIBUTIONS = ("power-law", "uniform", "grid")
SKEW = 0.6  # P(degree = d) then falls as d^-2.7.


def random_edges(
    distribution: str, num_nodes: int, num_edges: int, seed: int = 0, skew: float = SKEW
) -> np.ndarray:
    """`[E, 2]` edges in no order. A grid has about four edges a node, whatever `num_edges` is."""
    if distribution not in DISTRIBUTIONS:
        raise ValueError(f"unknown degree distribution {distribution!r}; use {DISTRIBUTIONS}.")
    rng = np.random.default_rng(seed)
    if distribution == "grid":
        return rng.permutation(_grid(num_nodes))
    if distribution == "uniform":
        return rng.integers(num_nodes, size=(num_edges, 2), dtype=np.int32)
    # The node of rank r is drawn in proportion to r^-skew.
    ranks = (num_nodes * rng.random((num_edges, 2)) ** (1 / (1 - skew))).astype(np.int32)
    return rng.permutation(num_nodes).astype(np.int32)[ranks]


def _grid(num_nodes: int) -> np.ndarray:
    """Nodes laid out row by row in a square, each joined both ways to those beside it."""
    side = math.isqrt(num_nodes)
    nodes = np.arange(num_nodes, dtype=np.int32)
    across = np.column_stack([nodes[:-1], nodes[1:]])[nodes[1:] % side > 0]
    down = np.column_stack([nodes[:-side], nodes[side:]])
    return np.concatenate([across, down, across[:, ::-1], down[:, ::-1]])
