"""The public functions. Each takes Tensors, edge values or NumPy arrays, and returns a Tensor."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import ops, random, spelling
from mpgraph.tensor.foreign import takes_torch
from mpgraph.tensor.sparse import as_tensor
from mpgraph.tensor.tensor import Tensor


def _call(function: Callable[..., Any], *args: Any) -> Tensor:
    """Make sure that one operand is a Tensor, so that the result is one too."""
    for arg in args:
        if isinstance(arg, ops.Operand):
            return function(*args)
    first = next(
        (i for i, arg in enumerate(args) if isinstance(arg, list | tuple) or np.ndim(arg)), 0
    )
    return function(*args[:first], as_tensor(args[first]), *args[first + 1 :])


@takes_torch
def exp(x: Any) -> Tensor:
    """e to the power of x."""
    return _call(ops.exp, x)


@takes_torch
def log(x: Any) -> Tensor:
    """The natural logarithm."""
    return _call(ops.log, x)


@takes_torch
def sqrt(x: Any) -> Tensor:
    """The square root."""
    return _call(ops.sqrt, x)


@takes_torch
def abs(x: Any) -> Tensor:
    """The absolute value, with gradient 0 at 0."""
    return _call(ops.absolute, x)


@takes_torch
def sin(x: Any) -> Tensor:
    """The sine."""
    return _call(ops.sin, x)


@takes_torch
def cos(x: Any) -> Tensor:
    """The cosine."""
    return _call(ops.cos, x)


@takes_torch
def tanh(x: Any) -> Tensor:
    """The hyperbolic tangent."""
    return _call(ops.tanh, x)


@takes_torch
def sigmoid(x: Any) -> Tensor:
    """1 / (1 + exp(-x))."""
    return _call(ops.sigmoid, x)


@takes_torch
def relu(x: Any) -> Tensor:
    """max(x, 0), with gradient 0 at 0."""
    return _call(ops.relu, x)


@takes_torch
def gelu(x: Any) -> Tensor:
    """x times the standard normal distribution function of x."""
    return _call(ops.gelu, x)


@takes_torch
def silu(x: Any) -> Tensor:
    """x * sigmoid(x)."""
    return _call(ops.silu, x)


@takes_torch
def softplus(x: Any) -> Tensor:
    """log(1 + exp(x))."""
    return _call(ops.softplus, x)


@takes_torch
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Tensor:
    """x where it is positive, else `negative_slope * x`."""
    return _call(ops.leaky_relu, x, negative_slope)


@takes_torch
def elu(x: Any, alpha: Any = 1.0) -> Tensor:
    """x where it is positive, else `alpha * (exp(x) - 1)`."""
    return _call(ops.elu, x, alpha)


@takes_torch
def softmax(x: Any, axis: int = -1) -> Tensor:
    """Softmax along an axis. For the softmax over a node's edges, see `Message.reduce_softmax`."""
    return _normalised(ops.softmax, x, axis)


@takes_torch
def log_softmax(x: Any, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _normalised(ops.log_softmax, x, axis)


def _normalised(op: ops.Op, x: Any, axis: int) -> Tensor:
    x = as_tensor(x)
    axes = x._axes(axis)
    if getattr(x, "is_per_edge", False) and 0 not in axes and all(x.shape[i] == 1 for i in axes):
        warnings.warn(
            f"{op.name} over axis {axis} of an edge value of shape {x.shape} compares each score "
            "with itself alone, so every weight is 1. To compare the edges that arrive at a node, "
            "use msg.reduce_softmax(score) in the reducer.",
            stacklevel=4,
        )
    return op(x, axis=axes)


@takes_torch
def maximum(a: Any, b: Any) -> Tensor:
    """The larger of each pair. At a tie, `a` gets the gradient."""
    return _call(ops.maximum, a, b)


@takes_torch
def minimum(a: Any, b: Any) -> Tensor:
    """The smaller of each pair. At a tie, `a` gets the gradient."""
    return _call(ops.minimum, a, b)


@takes_torch
def clip(x: Any, min: Any = None, max: Any = None) -> Tensor:
    """x held between `min` and `max`, either of which may be left out."""
    return spelling.clip(as_tensor(x), min, max)


@takes_torch
def where(condition: Any, a: Any, b: Any) -> Tensor:
    """`a` where the condition holds, else `b`."""
    return _call(ops.where, condition, a, b)


@takes_torch
def concat(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    """Join along an existing axis."""
    return spelling.concat(_several(tensors, axis), axis)


@takes_torch
def stack(tensors: Sequence[Any], axis: int = 0) -> Tensor:
    """Join along a new axis."""
    return spelling.stack(_several(tensors, axis), axis)


def _several(tensors: Sequence[Any], axis: Any) -> list[Tensor]:
    if getattr(axis, "ndim", 0):
        raise TypeError("Put the values to join in one list, as in mp.concat([a, b], axis=-1).")
    if not len(tensors):
        raise ValueError("Nothing to join: the list of tensors is empty.")
    return [as_tensor(x) for x in tensors]


@takes_torch
def matmul(a: Any, b: Any) -> Tensor:
    """`a @ b`. A SciPy sparse `a` stays sparse."""
    return spelling.matmul(a, b if isinstance(a, ops.Operand) else as_tensor(b))


@takes_torch
def dropout(x: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """Set each element to 0 with probability `p`, and scale the rest by `1 / (1 - p)`.

    Each call draws anew. On an edge value the draw is per edge, and no mask is stored.
    """
    if not 0 <= p <= 1:
        raise ValueError(f"The dropout probability must be between 0 and 1, not {p}.")
    if not training or p == 0:
        return as_tensor(x)
    x = as_tensor(x)
    x = x if x.dtype.kind in "fc" else x.astype("float32")
    threshold = min(int(p * 2**32), 2**32 - 1)
    key = ((random.next_seed() >> 32) + random.rank * 0x9E3779B9) % 2**32
    return ops.dropout(x, key, threshold, 1 / (1 - p) if p < 1 else 0.0)
