"""The gradient of a max or min of plain node features: hand it to the node that won.

That is one addition per node and feature, where a pass over the edges has one per edge and feature.
"""

from collections.abc import Hashable

import numpy as np

from mpgraph.csr.topology import OTHER_END
from mpgraph.fusion.output import Slots
from mpgraph.fusion.walk import Domain, walk_of
from mpgraph.runtime import bulk, is_small, kernel

THREADED_BYTES = 16 << 20  # Less fits in a cache, where threads would only trade its lines.


@kernel
def _hand_over(
    chunk: int,
    nodes: np.ndarray,
    winners: np.ndarray,
    grad: np.ndarray,
    out: np.ndarray,
    width: int,
    share: int,
) -> None:
    """Each chunk has its own features, so every sum has one writer and one order."""
    for i in range(len(nodes)):
        row = nodes[i] * width
        for f in range(chunk * share, min((chunk + 1) * share, width)):
            out[np.int64(winners[row + f]) * width + f] += grad[row + f]


class WinnersStep:
    inputs = ("grad", "winning_node")

    def __init__(self, slot: Hashable, end: str, width: int) -> None:
        self.slot, self.end, self.width = slot, end, width

    def run(self, domain: Domain, slots: Slots) -> None:
        walk, width = walk_of(domain, self.end), self.width
        grad, winners = (slots[slot].reshape(walk.num_rows, width) for slot in self.inputs)
        out = slots[self.slot] = bulk.zeros(
            (domain.num_nodes[OTHER_END[self.end]], width), grad.dtype
        )
        nodes = walk.receivers
        if is_small(len(nodes) * min(width, 32)) or grad.dtype.char not in "fd":
            np.add.at(out, (winners[nodes], np.arange(width)), grad[nodes])
        else:
            share = 32 if out.nbytes > THREADED_BYTES else width
            _hand_over(nodes, winners, grad, out, width, share, chunks=-(-width // share))
