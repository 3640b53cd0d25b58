"""Gradient clipping."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mpgraph.optim.base import listed
from mpgraph.tensor import Tensor


def clip_grad_norm(
    params: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> float:
    """Scale all gradients alike, so that as one vector their norm is at most `max_norm`.

    Returns the norm before that. Call it between `backward` and `step`.
    """
    if not max_norm >= 0:
        raise ValueError(f"max_norm is {max_norm}, but must be 0 or more.")
    order = float(norm_type)
    if not order > 0:
        raise ValueError(f"norm_type is {norm_type}, but must be positive.")
    tensors = listed(params)
    if not tensors or not all(isinstance(p, Tensor) for p in tensors):
        raise TypeError("Expected one or more Tensors to clip, such as model.parameters().")
    grads = {p: np.asarray(p.grad) for p in tensors if p.grad is not None}
    total = _norm(np.array([_norm(grad, order) for grad in grads.values()]), order)
    if error_if_nonfinite and not np.isfinite(total):
        raise FloatingPointError(f"The norm of the gradients is {total}, so they cannot be scaled.")
    if not total <= max_norm:
        with np.errstate(invalid="ignore"):
            scale = float(max_norm / (total + 1e-6))
            for parameter, grad in grads.items():
                parameter.grad = np.asarray(grad * scale)
    return total


def _norm(x: np.ndarray, order: float) -> Any:
    """In float64, since the squares of exploding gradients overflow float32."""
    flat = x.ravel()
    if order == 2:  # `np.linalg.norm` would call BLAS, whose rounding depends on its threads.
        return np.sqrt(np.einsum("i,i->", flat, flat, dtype=np.float64))
    return np.linalg.norm(flat.astype(np.float64), order) if flat.size else np.float64(0)
