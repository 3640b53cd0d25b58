"""Which torch tensors can enter our graph, and how they do."""

from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from mpgraph.runtime.settings import setting
from mpgraph.tensor import Tensor
from mpgraph.torch.bridge import borrow

DTYPES = {
    getattr(torch, name): np.dtype(name)
    for name in ("float32", "float64", "int64", "int32", "bool")
}
ALWAYS_COPIED = 1 << 20  # Bytes. See `_snapshot`.
unseen = torch._C.DisableTorchFunctionSubclass  # Within it, torch calls no `__torch_function__`.


class Unknown(Exception):
    """Our graph cannot follow something that torch does. The message says why."""


class Bypassed(torch.Tensor):
    """An edge value that fused kernels used without it, so only part of its gradient reaches it."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        asked = args[1] if func is torch.autograd.grad else (kwargs or {}).get("inputs")
        asked = (
            args[:1] if func in (torch.Tensor.retain_grad, torch.Tensor.register_hook) else asked
        )
        if any(type(x) is cls for x in (asked if isinstance(asked, list | tuple) else [asked])):
            raise RuntimeError(
                "This edge value was fused into later operations, so its own gradient is never "
                "built. Call .retain_grad() on it as soon as it is made, which keeps it in torch."
            )
        with unseen():
            return func(*args, **kwargs or {})


def obstacle(x: torch.Tensor) -> str:
    """Why a tensor cannot enter our graph, if it cannot."""
    if type(x) not in (torch.Tensor, torch.nn.Parameter, Bypassed):
        return "" if hasattr(x, "is_deferred") else f"it got a {type(x).__name__}"
    if not x.is_cpu:
        return f"it got a tensor on {x.device}"
    if x.layout != torch.strided or x.is_nested:
        return "it got a sparse or nested tensor"
    return "" if x.dtype in DTYPES else f"it got a tensor of {x.dtype}"


def mode_obstacle() -> str:
    """Why nothing can be fused just now, if so."""
    if torch.is_autocast_enabled("cpu"):
        return "autocast is on"
    if (
        torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack()
        or torch.compiler.is_exporting()
    ):
        return "a tracer or a dispatch mode is watching torch's operations"
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return "torch.func or forward-mode autograd is active"
    return ""


_leaves: ContextVar[dict[Any, Any] | None] = ContextVar("leaves", default=None)


def sharing_leaves() -> setting:
    """Here a tensor has one leaf, so that the compiler sees the one table in `x_j - x_i`."""
    outer = _leaves.get()
    return setting(_leaves, {} if outer is None else outer)


def leaf_on(x: torch.Tensor, is_table: bool) -> Tensor:
    """Only a table of node rows shares its leaf: a buffer may change without torch noticing."""
    if reason := obstacle(x):
        raise Unknown(reason)
    leaves = _leaves.get()
    if leaves is None or not is_table or x.is_inference():
        return borrow(_snapshot(x))
    key = id(x), x._version, x.data_ptr(), torch.is_grad_enabled()
    if key not in leaves:
        leaves[key] = borrow(_snapshot(x)), x  # It is held too, so that its id is not reused.
    return leaves[key][0]


def _snapshot(x: torch.Tensor) -> torch.Tensor:
    """Torch allows `x += conv(x)`, since it keeps `x_j` for backward. We keep `x`, so we copy it.

    Large leaves, which are data and weights, are not worth that. Writing to one raises.
    """
    if x.is_leaf and x.nbytes > ALWAYS_COPIED and not x.is_inference():
        return x
    return x.clone(memory_format=torch.contiguous_format)
