"""Sums over all ranks: of a value, and of the parameters' gradients."""

import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from mpgraph.distributed.exchange import Halo, fetch
from mpgraph.distributed.world import world
from mpgraph.tensor import Tensor, as_tensor
from mpgraph.tensor.tensor import as_operands, holder

_equalised: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def sum_over_ranks(x: Any) -> Tensor:
    """The sum of every rank's `x`, a number or a small array, with the same bits on all of them.

    Gradients are those of the sum of all ranks' losses. So if every rank computes the whole loss
    from this result, divide that loss by `get_world_size()`.
    """
    rank, ranks = world().rank, np.arange(world().size)
    one_each = (ranks != rank).astype(np.int64)
    everyone = Halo(1, np.zeros(len(ranks) - 1, np.int32), one_each, one_each, "a sum")
    [row] = as_operands([as_tensor(x)[None]])
    by_rank = np.insert(ranks[1:], rank, 0)  # A rank's own row comes first.
    return holder(fetch(row, everyone))[by_rank].sum(0)


def equalise(parameters: Iterable[Tensor]) -> None:
    """Give rank 0's values to each parameter that comes here for the first time."""
    for p in parameters:
        if id(p) not in _equalised and world().size > 1:
            p.assign(world().from_first(p.data, "copies a parameter"))
            _equalised[id(p)] = p


def sum_gradients(parameters: Iterable[Tensor]) -> None:
    """Replace each `.grad` by its sum over all ranks. It stays None only if it is None on all.

    A parameter that comes here for the first time also takes rank 0's values.
    """
    parameters, job = list(parameters), world()
    if not all(isinstance(p, Tensor) for p in parameters):
        raise TypeError("sum_gradients takes Tensors, as in sum_gradients(model.parameters()).")
    parameters = list({id(p): p for p in parameters}.values())
    if job.size == 1:
        return
    equalise(parameters)
    # One message for all, which starts with how many ranks have each gradient.
    pieces = [np.array([p.grad is not None for p in parameters], np.float32)]
    pieces += [
        np.zeros(p.size, p.dtype) if p.grad is None else np.asarray(p.grad, p.dtype).ravel()
        for p in parameters
    ]
    total = job.add_up(np.concatenate(pieces), "sums gradients")
    counts, *sums = np.split(total, np.cumsum([len(piece) for piece in pieces])[:-1])
    for p, count, gradient in zip(parameters, counts, sums):
        p.grad = gradient.astype(p.dtype).reshape(p.shape) if count else None
