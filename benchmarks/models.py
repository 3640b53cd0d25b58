"""The models with a network on every edge: their weights, inputs and needed products.

The equations are in `sides/mpgraph_models.py` and, for the peers, `sides/peer_models.py`.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from benchmarks.problem import CUTOFF, Problem, normal, parameter, seeded

GAUSSIANS = np.linspace(0, CUTOFF, 50, dtype=np.float32)  # SchNet's centres.
FREQUENCIES = np.arange(1, 21, dtype=np.float32) * np.float32(np.pi / CUTOFF)  # PaiNN's.
BOND_FEATURES = 41  # CGCNN's.
EDGE_TYPES = 200
MOLECULES_PER_BATCH = 32
EPSILON = 1e-8  # Under a square root, so that a length of 0 has a gradient.
Arrays = dict[str, np.ndarray]


class Net(NamedTuple):
    """Linear layers of these sizes with an activation between them, then perhaps a LayerNorm."""

    sizes: tuple[int, ...]
    activation: str = ""
    last_bias: bool = True
    norm: bool = False

    def weights(self, name: str) -> list[Arrays]:
        """The state of each Linear, then of the LayerNorm."""
        layers = [
            {
                "weight": parameter(f"{name}.{i}", *shape),
                "bias": normal(f"{name}.{i}.b", shape[1]) / 10,
            }
            for i, shape in enumerate(pairwise(self.sizes))
        ]
        if not self.last_bias:
            del layers[-1]["bias"]
        if self.norm:
            scale, shift = normal(f"{name}.norm", 2, self.sizes[-1]) / 10
            layers.append({"weight": 1 + scale, "bias": shift})
        return layers


def blocks(problem: Problem) -> list[dict[str, Net]]:
    """The networks of each round by name. A model of energies ends with its readout."""
    h = problem.width
    depth, block = {
        "meshgraphnet": (
            2,
            {
                "edge": Net((3 * h, h, h), "relu", norm=True),
                "node": Net((2 * h, h, h), "relu", norm=True),
            },
        ),
        "egnn": (
            3,
            {
                "edge": Net((2 * h + 1, h, h), "silu"),
                "node": Net((2 * h, h, h), "silu"),
                "pull": Net((h, h, 1), "silu", last_bias=False),
            },
        ),
        "schnet": (
            3,
            {
                "filter": Net((len(GAUSSIANS), h, h), "shifted_softplus"),
                "before": Net((h, h), last_bias=False),
                "after": Net((h, h, h), "shifted_softplus"),
            },
        ),
        "painn": (
            3,
            {
                "filter": Net((len(FREQUENCIES), 3 * h)),
                "before": Net((h, h, 3 * h), "silu"),
                "mix": Net((h, 2 * h), last_bias=False),
                "after": Net((2 * h, h, 3 * h), "silu"),
            },
        ),
        "cgcnn": (3, dict.fromkeys(("gate", "core"), Net((2 * h + BOND_FEATURES, h)))),
        "gatednet": (3, {"gate": Net((3 * h, h)), "value": Net((h, h)), "own": Net((h, h))}),
    }[problem.model]
    rounds = [block] * (problem.row.depth or depth)
    if problem.model in ("schnet", "painn"):
        activation = block["after"].activation
        return [*rounds, {"readout": Net((h, (h + 1) // 2, 1), activation, last_bias=False)}]
    return rounds


def build(problem: Problem, make: Callable[[Net, list[Arrays]], object]) -> list[dict]:
    """`make(net, weights)` for each network, arranged as `blocks` has them."""
    return [
        {name: make(net, net.weights(f"{i}.{name}")) for name, net in block.items()}
        for i, block in enumerate(blocks(problem))
    ]


def node_constants(problem: Problem) -> Arrays:
    if problem.model == "painn":
        vectors = np.zeros((problem.num_nodes, 3, problem.width), np.float32)
        return {"position": problem.positions(), "vectors": vectors}
    return {"position": problem.positions()} if problem.model in ("egnn", "schnet") else {}


def edge_constants(problem: Problem) -> Arrays:
    sizes = {"meshgraphnet": problem.width, "gatednet": problem.width, "cgcnn": BOND_FEATURES}
    size = sizes.get(problem.model)
    return {"e": normal("e", problem.num_edges, size)} if size else {}


def edge_types(problem: Problem) -> np.ndarray:
    """The k-th commonest type is 1/k as common as the first."""
    frequency = 1 / np.arange(1, EDGE_TYPES + 1)
    return seeded("types").choice(EDGE_TYPES, problem.num_edges, p=frequency / frequency.sum())


def type_weights(problem: Problem) -> np.ndarray:
    return parameter("types", EDGE_TYPES, problem.width, problem.width)


def flops(problem: Problem) -> float:
    """The FLOPs of the matrix products that one step needs, with one-sided ones on the nodes.

    A product runs once forward, and once more for each operand that needs a gradient.
    """
    nodes, edges, h = problem.num_nodes, problem.num_edges, problem.width
    if problem.model == "rgcn":
        return 2 * 3 * edges * h * h
    # How often a product runs: most, and one whose rows are constants.
    runs, constant_runs = {"forces": (2, 2), "force-loss": (6, 5)}.get(problem.variant, (3, 2))
    # The multiply-adds of a round: on a node, on an edge, and on an edge's constants.
    on_node, on_edge, on_constants = {
        "meshgraphnet": (5 * h * h, 2 * h * h, 0),
        "egnn": (5 * h * h, 2 * h * h + 2 * h, 0),
        "schnet": (3 * h * h, h * h, len(GAUSSIANS) * h),
        "painn": (15 * h * h, 0, len(FREQUENCIES) * 3 * h),
        "cgcnn": (4 * h * h, 0, BOND_FEATURES * 2 * h),
        "gatednet": (4 * h * h, h * h, 0),
    }[problem.model]
    a_round = runs * (nodes * on_node + edges * on_edge) + constant_runs * edges * on_constants
    total = 0
    for block in blocks(problem):
        total += runs * nodes * (h + 1) * ((h + 1) // 2) if "readout" in block else a_round
    if problem.model in ("meshgraphnet", "gatednet"):
        total -= edges * h * h  # The first edge state needs no gradient.
    if problem.variant == "batches":
        total /= len(problem.batch_ranges(MOLECULES_PER_BATCH))
    return 2 * total
