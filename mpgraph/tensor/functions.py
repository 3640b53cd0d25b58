"""The public functions. Each takes Tensors, edge values or NumPy arrays, and returns a Tensor."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import ops, spelling
from mpgraph.autograd.random import next_seed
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


def _public(op: ops.Op, doc: str) -> Callable[[Any], Tensor]:
    def function(x: Any) -> Tensor:
        return _call(op, x)

    function.__name__ = function.__qualname__ = op.name
    function.__doc__ = doc
    return takes_torch(function)


exp = _public(ops.exp, "e to the power of x.")
log = _public(ops.log, "The natural logarithm.")
sqrt = _public(ops.sqrt, "The square root.")
abs = _public(ops.absolute, "The absolute value, with gradient 0 at 0.")
sin = _public(ops.sin, "The sine.")
cos = _public(ops.cos, "The cosine.")
tanh = _public(ops.tanh, "The hyperbolic tangent.")
sigmoid = _public(ops.sigmoid, "1 / (1 + exp(-x)).")
relu = _public(ops.relu, "max(x, 0), with gradient 0 at 0.")
gelu = _public(ops.gelu, "x times the standard normal distribution function of x.")
silu = _public(ops.silu, "x * sigmoid(x).")
softplus = _public(ops.softplus, "log(1 + exp(x)).")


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
    return ops.dropout(x, next_seed() >> 32, threshold, 1 / (1 - p) if p < 1 else 0.0)
