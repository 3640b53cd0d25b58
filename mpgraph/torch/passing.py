"""mpgraph's own functions on torch tensors: fused if they can be, and otherwise by `plain`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from mpgraph.compiler import report
from mpgraph.graph.inputs import on_edges, send_arguments
from mpgraph.graph.message import Message, Receiver
from mpgraph.tensor import Tensor
from mpgraph.torch import plain
from mpgraph.torch.bridge import as_in_torch, export, lenders_of, replaced
from mpgraph.torch.deferred import TORCH_DTYPES, Deferred, defer, dispatch, realised, value_of
from mpgraph.torch.inputs import mode_obstacle, obstacle, sharing_leaves

__all__ = ["call", "call_function", "dispatch", "finished", "like", "send", "with_reductions"]


@torch.compiler.disable
def call(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Edge values and reductions that are not computed yet come back as Deferreds."""
    tensors, is_part_of_message = _tensors_in((args, options)), isinstance(args[0], Receiver)
    if reason := mode_obstacle() or next(filter(None, map(obstacle, tensors)), ""):
        name = getattr(function, "__name__", "").lstrip("_")
        if not hasattr(plain, name):
            raise TypeError(f"mpgraph cannot run this on torch's tensors, because {reason}.")
        report.add_in_torch(name, reason)
        return getattr(plain, name)(*_all_torch(args, tensors[0]), **realised(options))
    with as_in_torch(), sharing_leaves():
        args, options = replaced((args, options), torch.Tensor, _checked_value)
        answer = replaced(function(*args, **options), Tensor, _as_torch)
    if not (is_part_of_message or any(type(x) is Deferred for x in tensors)):
        answer = replaced(answer, Deferred, lambda x: x if x.value.is_per_edge else realised(x))
    for x in tensors:
        if type(x) is Deferred:
            x.is_used = True
    return answer


def _checked_value(x: torch.Tensor) -> Tensor:
    value = value_of(x, {}, is_table=True)
    lenders_of([value.node])  # For its check, which must come before the values are computed.
    return value


def call_function(function: Callable[..., Any], args: Any, options: Any) -> Any:
    """One of `mp.exp` and the like. It is fused only as part of a message."""
    tensors = _tensors_in((args, options))
    is_in_message = any(type(x) is Deferred and x.is_waiting() for x in tensors)
    if is_in_message and not any(map(obstacle, tensors)):
        return call(function, *args, **options)
    return plain.FUNCTIONS[function.__name__](*_all_torch(args, tensors[0]), **realised(options))


def _tensors_in(value: Any) -> list[torch.Tensor]:
    tensors: list[torch.Tensor] = []
    replaced(value, torch.Tensor, tensors.append)
    return tensors


def _as_torch(value: Tensor) -> torch.Tensor:
    is_waiting = value.is_per_edge or value.node.value is None
    return defer(value) if is_waiting and value.dtype in TORCH_DTYPES else export([value.node])[0]


def like(value: Any, model: torch.Tensor) -> torch.Tensor:
    """One of our Tensors or an array, as a torch tensor that can be combined with `model`."""
    if isinstance(value, torch.Tensor):
        return value
    x = _as_torch(value) if isinstance(value, Tensor) else torch.tensor(value)
    if not obstacle(model):
        return x
    is_float = x.is_floating_point() and model.is_floating_point()
    return realised(x).to(model.device, model.dtype if is_float else x.dtype)


def _all_torch(args: Sequence[Any], model: torch.Tensor) -> Any:
    """Arrays of ids stay as they are, since they are sorted on the CPU."""

    def convert(x: Any) -> Any:
        return x if isinstance(x, np.ndarray) and x.dtype.kind in "iu" else like(x, model)

    return realised(replaced(args, (Tensor, np.ndarray), convert))


@torch.compiler.disable
def send(function: Callable[..., Any], topology: Any, features: Any, model: torch.Tensor) -> Any:
    """The function gets torch tensors alone, even for features that are arrays."""

    def spread(*args: Any) -> torch.Tensor:
        return like(on_edges(*args), model)

    src, dst, edge = features
    with as_in_torch(), sharing_leaves():
        return function(*send_arguments(topology, src, dst, edge, spread))


def finished(answer: Any, rows: list[Any]) -> Any:
    """A reducer's answer with its node `rows` computed. Its edge values go on waiting."""
    tensors = realised([_as_torch(x) if isinstance(x, Tensor) else x for x in rows])
    done = {id(x): tensor for x, tensor in zip(rows, tensors)}
    return replaced(answer, (Tensor, torch.Tensor), lambda x: done.get(id(x), x))


def with_reductions(value: torch.Tensor, receiver: Message) -> torch.Tensor:
    """A bare message is one edge value, with the reductions as further members."""
    bare = value.view(value.shape)
    for name in vars(Receiver):
        if not name.startswith("_"):
            setattr(bare, name, getattr(receiver, name))
    return bare
