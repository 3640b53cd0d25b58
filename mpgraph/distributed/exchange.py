"""Fetching the rows that other ranks own. Its gradient sends rows back, and adds them at the owner.

A rank's *halo* is the nodes of other ranks that its edges come from. If rank 0 owns the nodes a and
b, and an edge leads from c to a, then `fetch` turns `[x[a], x[b]]` into `[x[a], x[b], x[c]]`.

All ranks must reach the exchanges in one order, but a plan's order depends on the rank's own sizes.
So the forward exchange happens at once, in the order of the user's Python, and its rows are kept,
so that computing the value again needs no other rank. In a gradient, each exchange takes the one
before it as an operand.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from mpgraph.autograd.node import Node, opaque
from mpgraph.autograd.ops import Kind, Op, Shape
from mpgraph.compiler.run import array_of
from mpgraph.distributed.world import world
from mpgraph.runtime import bulk, empty

_numbers = itertools.count(1)
# An operand of every exchange. In a plan's graph, one input without a value stands for it.
_ALL = opaque(object())


class Halo(NamedTuple):
    """Which rows a rank sends, and how many it receives.

    Attributes:
        num_owned: The rank's own rows, which come first.
        rows: Those of them that rank 0 reads, then those that rank 1 reads, and so on.
        sent: How many each rank reads.
        received: How many of each rank's rows this one reads.
        name: What the rows are of. Ranks that exchange them must agree on it.
    """

    num_owned: int
    rows: np.ndarray
    sent: np.ndarray
    received: np.ndarray
    name: str

    @property
    def num_read(self) -> int:
        return self.num_owned + int(self.received.sum())

    def others_rows(self, x: np.ndarray, purpose: str) -> np.ndarray:
        purpose = f"{purpose} of {self.name}"
        return world().swap(bulk.take_rows(x, self.rows), self.sent, self.received, purpose)

    def sum_at_owners(self, x: np.ndarray, purpose: str) -> np.ndarray:
        """From a row for each node that is read, to each owned node's sum over all ranks."""
        purpose = f"{purpose} of {self.name}"
        returned = world().swap(x[self.num_owned :], self.received, self.sent, purpose)
        total = bulk.copy(x[: self.num_owned])
        ends = self.sent.cumsum()[:-1]
        for rows, values in zip(np.split(self.rows, ends), np.split(returned, ends)):
            total[rows] += values  # One rank reads a row only once.
        return total


class Turn(NamedTuple):
    """One call of `fetch`, and the rows that it received."""

    number: int
    halo: Halo
    others: np.ndarray


def fetch(x: Node, halo: Halo) -> Node:
    """The rows of `x`, and then those of the halo."""
    if world().size == 1:
        return x
    number = next(_numbers)
    what = f"is at exchange {number}" + " with a gradient" * x.tracked
    turn = Turn(number, halo, halo.others_rows(array_of(x), what))
    return _node(fetched, (x, opaque(turn), _ALL), (halo.num_read, *x.shape[1:]))


def _node(op: Op, args: tuple[Node, ...], shape: Shape) -> Node:
    return Node(op, args, {"shape": shape}, shape, args[0].dtype)


def _joined(x: np.ndarray, others: np.ndarray, shape: Shape) -> np.ndarray:
    return np.concatenate([x, others], out=empty(shape, x.dtype))


def _fetch_again(x: np.ndarray, turn: Turn, *_: Any, shape: Shape) -> np.ndarray:
    purpose = f"is at a second derivative of exchange {turn.number}"
    return _joined(x, turn.halo.others_rows(x, purpose), shape)


def _send_back(g: np.ndarray, turn: Turn, *_: Any, shape: Shape) -> np.ndarray:
    return turn.halo.sum_at_owners(g, f"is at the gradient of exchange {turn.number}")


@functools.lru_cache(maxsize=1)
def _exchanges_in(plan: Node) -> list[Node]:
    """Those made so far for the gradient that is being planned, whose `_ALL` is `plan`."""
    return []


def _transposed(
    i: int, g: Node, out: Node, x: Node, turn: Node, every: Node, *_: Node, shape: Shape
) -> Node | None:
    if i:
        return None
    # The NumPy evaluator needs no help: its order does not depend on sizes.
    earlier = _exchanges_in(every) if every.value is None else []
    # If `out` was freed and needs the other ranks again, that comes first too.
    after = earlier[-1:] + [out] * (out.op is not fetched)
    op = fetch_again if out.op is send_back else send_back
    earlier.append(_node(op, (g, turn, every, *after), x.shape))
    return earlier[-1]


def _exchange(name: str, forward: Any) -> Op:
    return Op(name, forward, _transposed, kind=Kind.INDEXED, per_edge=False)


fetched = _exchange("fetch", lambda x, turn, _, shape: _joined(x, turn.others, shape))
send_back = _exchange("send_back", _send_back)
fetch_again = _exchange("fetch", _fetch_again)
