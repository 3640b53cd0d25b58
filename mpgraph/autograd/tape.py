"""The record of what was computed from what, and the walk back through it."""

import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from mpgraph.runtime import bulk

_recording = ContextVar("recording", default=True)
grad_enabled = _recording.get
_clock = itertools.count()


@contextmanager
def grad_mode(enabled: bool) -> Iterator[None]:
    token = _recording.set(enabled)
    try:
        yield
    finally:
        _recording.reset(token)


def no_grad() -> Any:
    """Within the block, and in this thread only, nothing is recorded for `backward`."""
    return grad_mode(False)


class Node:
    """One recorded operation. `backward(g)` gives a gradient, or None, for each parent.

    A parent is another Node, a leaf Tensor, or None for an operand that needs no gradient. Nodes
    do not hold their results, so an array that no gradient needs is freed with its Tensor.
    """

    __slots__ = ("backward", "parents", "time")

    def __init__(self, parents: Sequence[Any], backward: Callable[[np.ndarray], Sequence[Any]]):
        self.parents, self.backward, self.time = parents, backward, next(_clock)


@np.errstate(all="ignore")
def backpropagate(root: Any, seed: np.ndarray) -> None:
    """Add to each leaf's `.grad`. Newest first, so a node runs after all that used its result."""
    gradients = {root: seed}
    waiting = [(-root.time, root)] if isinstance(root, Node) else []
    while waiting:
        _, node = heapq.heappop(waiting)
        for parent, gradient in zip(node.parents, node.backward(gradients.pop(node))):
            if parent is None or gradient is None:
                continue
            gradient = np.asarray(gradient)
            if parent in gradients:
                gradient = bulk.add(gradients[parent], gradient)
            elif isinstance(parent, Node):
                heapq.heappush(waiting, (-parent.time, parent))
            gradients[parent] = gradient

    given_out = set()
    for leaf, gradient in gradients.items():
        owner = id(bases(gradient)[-1])
        if leaf.grad is not None:
            gradient = bulk.add(leaf.grad, gradient)
        elif owner in given_out or not (gradient.flags.writeable and gradient.flags.c_contiguous):
            gradient = bulk.copy(gradient)
        given_out.add(owner)
        leaf.grad = gradient


def bases(array: np.ndarray) -> list[Any]:
    """The array, what it is a view of, and so on down to the owner of the memory."""
    chain: list[Any] = [array]
    while isinstance(chain[-1], np.ndarray) and chain[-1].base is not None:
        chain.append(chain[-1].base)
    return chain
