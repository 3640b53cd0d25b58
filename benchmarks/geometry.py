"""Graphs whose nodes have positions: a mesh, a box of atoms and small molecules."""

import numpy as np
from scipy.spatial import Delaunay, KDTree

from benchmarks.problem import CUTOFF

# Each function returns the pairs of neighbours, the positions, and the size of each graph.
Points = tuple[np.ndarray, np.ndarray, np.ndarray]


def mesh(num_nodes: int) -> Points:
    """The Delaunay triangles of random points in a square: about 6 edges a node."""
    points = np.random.default_rng(0).random((num_nodes, 2))
    triangles = Delaunay(points).simplices
    pairs = np.column_stack([triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()])
    return pairs, np.pad(points, ((0, 0), (0, 1))), np.array([num_nodes])


def box(num_nodes: int, num_edges: int | None = None) -> Points:
    """Atoms near a cubic lattice. The closest pairs are joined: by default 44 edges an atom."""
    points = _lattice(num_nodes, np.random.default_rng(0))
    wanted = min((num_edges or 44 * num_nodes) // 2, num_nodes * (num_nodes - 1) // 2)
    tree, radius = KDTree(points), 1.0
    while len(pairs := tree.query_pairs(radius, output_type="ndarray")) < wanted:
        radius *= 1.25
    lengths = np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)
    closest = np.argsort(lengths)[:wanted]
    return pairs[closest], points * CUTOFF / lengths[closest[-1]], np.array([num_nodes])


def conformers(count: int, fewest: int = 18, most: int | None = None) -> Points:
    """Molecules of `fewest` to `most` atoms, in which every atom is joined to every other."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(fewest, (most or fewest) + 1, count)
    starts = np.cumsum(sizes) - sizes
    pairs = [np.column_stack(np.triu_indices(n, 1)) + start for n, start in zip(sizes, starts)]
    points = [_lattice(size, rng) for size in sizes]
    points = [p * CUTOFF / np.linalg.norm(np.ptp(p, axis=0)) for p in points]
    return np.concatenate(pairs), np.concatenate(points), sizes


def _lattice(count: int, rng: np.random.Generator) -> np.ndarray:
    side = int(np.ceil(np.cbrt(count)))
    sites = np.column_stack(np.unravel_index(np.arange(count), (side,) * 3))
    return sites + rng.uniform(-0.25, 0.25, sites.shape)


KINDS = {f.__name__: f for f in (mesh, box, conformers)}
