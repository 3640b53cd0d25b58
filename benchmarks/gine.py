"""The inputs and weights of the GINE row (Hu et al. 2020). Each side has its own equations.

A layer is x = relu(BatchNorm(MLP(x + sum of relu(x[u] + Linear(bond))))). Before the layers comes a
Linear of the atoms' features, and after them a Linear of each molecule's sum.
"""

import numpy as np

from benchmarks.models import Arrays
from benchmarks.problem import Problem, normal, parameter

ATOM_FEATURES, BOND_FEATURES = 32, 8
LAYERS = 4
BATCH_SIZE = 64


def matrices(problem: Problem) -> Arrays:
    """Each Linear's `[in, out]` weight. Every one has a bias too, which starts at 0."""
    h = problem.width
    shapes = {"atoms": (ATOM_FEATURES, h), "head": (h, 1)}
    for i in range(LAYERS):
        shapes |= {f"{i}.bonds": (BOND_FEATURES, h), f"{i}.first": (h, h), f"{i}.second": (h, h)}
    return {name: parameter(name, *shape) for name, shape in shapes.items()}


def atoms(problem: Problem) -> np.ndarray:
    return normal("atoms", problem.num_nodes, ATOM_FEATURES)


def bonds(problem: Problem, shuffled: bool = False) -> list[np.ndarray]:
    """For each molecule, a row for each edge, in the order of `Problem.parts`."""
    rows = normal("bonds", problem.num_edges, BOND_FEATURES)
    ends = problem.indptr[problem.sizes.cumsum()]
    return np.split(problem.shuffled(rows) if shuffled else rows, ends[:-1])


def targets(problem: Problem) -> np.ndarray:
    return normal("targets", len(problem.sizes), 1)


def flops(problem: Problem) -> float:
    """As `models.flops`. The features of atoms and bonds need no gradient."""
    h = problem.width
    on_node = 2 * ATOM_FEATURES * h + LAYERS * 3 * 2 * h * h
    on_edge = LAYERS * 2 * BOND_FEATURES * h
    total = problem.num_nodes * on_node + problem.num_edges * on_edge + len(problem.sizes) * 3 * h
    return 2 * total * min(BATCH_SIZE / len(problem.sizes), 1)
