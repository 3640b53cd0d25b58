"""Adding an operation of one's own, and checking a gradient against finite differences."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mpgraph.autograd.random import generator
from mpgraph.autograd.tape import grad_enabled, grad_mode
from mpgraph.autograd.tensor import Tensor, as_tensor, frozen, numeric, result


def custom_op(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Tensor]:
    """Make a differentiable function of Tensors from two functions of NumPy arrays.

    Args:
        forward: `forward(*inputs)` returns one array. Tensors arrive as read-only arrays, and
            anything else, such as a graph, as it was given.
        backward: `backward(g, out, *inputs)` returns a gradient, or None, for each input. With one
            input it may return the bare gradient.
    """

    @functools.wraps(forward)
    def function(*args: Any, **options: Any) -> Tensor:
        parents = [x.tape_entry() if isinstance(x, Tensor) else None for x in args]
        tracked = grad_enabled() and any(parent is not None for parent in parents)
        if any(getattr(x, "requires_grad", False) for x in options.values()):
            raise TypeError("Pass Tensors that need a gradient by position, not by keyword.")
        inputs = [
            as_tensor(x, tracked).data if isinstance(x, Tensor | np.ndarray) else x for x in args
        ]
        out = frozen(numeric(forward(*inputs, **options)))

        def checked_backward(g: np.ndarray) -> list[Any]:
            grads = backward(Tensor.borrow(np.asarray(g, order="C")).data, out, *inputs, **options)
            grads = grads if isinstance(grads, list | tuple) else [grads]
            if len(grads) != len(inputs):
                raise ValueError(
                    f"backward returned {len(grads)} gradients for {len(inputs)} inputs; "
                    "return None for an input that has none."
                )
            return [
                None if parent is None or grad is None else _checked(grad, x, i)
                for i, (parent, grad, x) in enumerate(zip(parents, grads, inputs))
            ]

        return result(out, parents, checked_backward if tracked and out.dtype.kind == "f" else None)

    return function


def _checked(grad: Any, x: np.ndarray, i: int) -> np.ndarray:
    if np.shape(grad) != x.shape:
        raise ValueError(
            f"backward returned shape {np.shape(grad)} for input {i} of shape {x.shape}."
        )
    return frozen(grad, x.dtype)


def gradcheck(
    fn: Callable[..., Tensor], *inputs: Any, step: float = 1e-6, tolerance: float = 1e-5
) -> bool:
    """Compare the gradients of `fn(*inputs)` with central differences, in float64.

    Every float array or Tensor among the inputs is checked. Each evaluation sees the same dropout.
    Returns True, or raises an AssertionError that names the element that is furthest off.
    """
    points = {
        i: np.array(as_tensor(x).data, np.float64)
        for i, x in enumerate(inputs)
        if isinstance(x, Tensor | np.ndarray) and x.dtype.kind == "f"
    }
    if not points:
        raise TypeError("gradcheck needs at least one float array or Tensor among the inputs.")
    stream = generator().bit_generator
    start = stream.state

    def evaluate(tracked: bool) -> tuple[Tensor, list[Any]]:
        stream.state = start
        args = [Tensor(points[i], tracked) if i in points else x for i, x in enumerate(inputs)]
        with grad_mode(tracked):
            return as_tensor(fn(*args)), args

    out, leaves = evaluate(tracked=True)
    weights = np.random.default_rng(0).standard_normal(out.shape)
    if out.requires_grad:
        out.backward(weights)
    for i, x in points.items():
        expected = np.zeros(x.shape)
        for at in np.ndindex(x.shape):
            middle = x[at]
            for sign in (1, -1):
                x[at] = middle + sign * step
                expected[at] += (
                    sign * (evaluate(tracked=False)[0].data * weights).sum() / (2 * step)
                )
            x[at] = middle
        got = np.zeros(x.shape) if leaves[i].grad is None else leaves[i].grad
        error = np.abs(got - expected)
        if not (error <= tolerance * max(1, np.abs(expected).max(initial=0))).all():
            at = tuple(map(int, np.unravel_index(error.argmax(), x.shape)))
            raise AssertionError(
                f"The gradient of input {i} at {at} is {got[at]:.6g}, "
                f"but finite differences give {expected[at]:.6g}."
            )
    return True
