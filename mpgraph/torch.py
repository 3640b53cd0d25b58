"""Calling mpgraph from PyTorch, with gradients. Needs the `torch` extra."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from mpgraph.autograd import Tensor, grad_mode
from mpgraph.autograd.tensor import result
from mpgraph.runtime import bulk

__all__ = ["wrap"]


def wrap(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function of mpgraph Tensors into a differentiable function of torch CPU tensors.

    Tensors may be given and returned bare, or inside tuples, lists and dicts. Anything else, such
    as a graph, passes through. Inputs and gradients share their memory. Each result is copied
    once, so that it can be written in place; writing to an input before `backward` raises there.

    Parameters of `mp.nn` layers that `fn` uses get their `.grad` from torch's `backward`.
    """

    @functools.wraps(fn, updated=())  # A Module's attributes stay on the Module.
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        inputs: list[torch.Tensor] = []
        leaves: list[Tensor] = []
        outputs: list[Tensor] = []

        def borrow(x: torch.Tensor) -> Tensor:
            inputs.append(x)
            leaves.append(Tensor.borrow(x.detach().numpy(), x.requires_grad))
            return leaves[-1]

        with grad_mode(torch.is_grad_enabled()):
            args, kwargs = _replace((args, kwargs), torch.Tensor, borrow)
            answer = fn(*args, **kwargs)
            _replace(answer, Tensor, outputs.append)
        # Without this input, torch would skip a function whose only parameters are mpgraph's.
        anchor = torch.empty(0, requires_grad=True)
        results = iter(_Bridge.apply(outputs, leaves, anchor, *inputs) if outputs else ())
        return _replace(answer, Tensor, lambda _: next(results))

    return wrapped


def _replace(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """`value` with each `kind` in it converted. A container that holds none is left as it is."""
    if isinstance(value, kind):
        return convert(value)
    if not isinstance(value, tuple | list | dict):
        return value
    old = list(value.values() if isinstance(value, dict) else value)
    new = [_replace(item, kind, convert) for item in old]
    if all(a is b for a, b in zip(old, new)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, new))
    return getattr(value, "_make", type(value))(new)  # A named tuple has `_make`.


class _Bridge(torch.autograd.Function):
    """One entry on torch's tape for the whole of mpgraph's."""

    @staticmethod
    def forward(
        ctx: Any, outputs: list[Tensor], leaves: list[Tensor], anchor: Any, *inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        results = tuple(torch.from_numpy(bulk.copy(out.data)) for out in outputs)
        ctx.leaves, ctx.entries = leaves, [out.tape_entry() for out in outputs]
        ctx.mark_non_differentiable(*(r for r, e in zip(results, ctx.entries) if e is None))
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("mpgraph has no second derivatives: drop create_graph=True.")
        _ = ctx.saved_tensors  # Raises if an input, whose memory the tape shares, was written to.
        seeds = [None if g is None else Tensor.borrow(g.detach().numpy()).data for g in grads]
        result(np.zeros(()), ctx.entries, lambda _: seeds).backward()
        found = [None if x.grad is None else torch.from_numpy(x.grad) for x in ctx.leaves]
        for leaf in ctx.leaves:
            leaf.grad = None
        return None, None, None, *found
