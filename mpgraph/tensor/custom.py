"""An operation of one's own, from two functions of NumPy arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpgraph.autograd.node import OBJECT, Node, leaf, opaque
from mpgraph.autograd.ops import Kind, Op
from mpgraph.tensor.edges import EdgeValue
from mpgraph.tensor.memory import borrowed, frozen, numeric
from mpgraph.tensor.sparse import as_tensor
from mpgraph.tensor.tensor import Tensor, grad_enabled, holder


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
        if any(getattr(x, "requires_grad", False) for x in options.values()):
            raise TypeError("Pass Tensors that need a gradient by position, not by keyword.")
        args = tuple(
            x.built("its values were read") if isinstance(x, EdgeValue) else x for x in args
        )
        tracked = {i: x for i, x in enumerate(args) if getattr(x, "requires_grad", False)}
        keep = bool(tracked) and grad_enabled()
        inputs = [
            as_tensor(x, keep).data if isinstance(x, Tensor | np.ndarray) else x for x in args
        ]
        out = frozen(numeric(forward(*inputs, **options)))
        if not keep or out.dtype.kind != "f":
            return holder(leaf(out))
        others = [None if i in tracked else x for i, x in enumerate(inputs)]
        call = opaque(Call(forward, backward, others, list(tracked), options))
        node = Node(custom, [call, *(x.node for x in tracked.values())], {}, out.shape, out.dtype)
        node.value = out
        return holder(node)

    return function


class Call(NamedTuple):
    """One call of a custom op. The inputs that need a gradient are nodes, and go at `places`."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    others: list[Any]
    places: list[int]
    options: dict[str, Any]

    def _inputs(self, arrays: Sequence[np.ndarray]) -> list[Any]:
        given = dict(zip(self.places, map(borrowed, arrays)))
        return [given.get(i, x) for i, x in enumerate(self.others)]

    def value(self, *arrays: np.ndarray) -> np.ndarray:
        return frozen(numeric(self.forward(*self._inputs(arrays), **self.options)))

    def gradients(self, g: np.ndarray, out: np.ndarray, *arrays: np.ndarray) -> list[np.ndarray]:
        inputs, g = self._inputs(arrays), borrowed(np.asarray(g, order="C"))
        grads = self.backward(g, borrowed(out), *inputs, **self.options)
        grads = grads if isinstance(grads, list | tuple) else [grads]
        if len(grads) != len(inputs):
            raise ValueError(
                f"backward returned {len(grads)} gradients for {len(inputs)} inputs; "
                "return None for an input that has none."
            )
        return [_checked(grads[i], inputs[i], i) for i in self.places]


def _checked(grad: Any, x: np.ndarray, i: int) -> np.ndarray:
    if grad is None:
        return np.zeros_like(x)
    if np.shape(grad) != x.shape:
        raise ValueError(
            f"backward returned shape {np.shape(grad)} for input {i} of shape {x.shape}."
        )
    return frozen(grad, x.dtype)


def _custom_grad(i: int, g: Node, out: Node, call: Node, *inputs: Node) -> Node:
    every = Node(all_gradients, (call, g, out, *inputs), {}, (), OBJECT)
    x = inputs[i - 1]
    return Node(one_gradient, (every, g, out), {"part": i - 1}, x.shape, x.dtype)


def _refuse_second_derivative(*_: Any, **attrs: Any) -> None:
    raise NotImplementedError(
        "A custom_op has no second derivative, since its backward works on plain arrays. Write "
        "it with Tensor operations, or as a mpgraph.autograd.ops.Op."
    )


custom = Op("custom_op", Call.value, _custom_grad, kind=Kind.INDEXED, per_edge=False)
all_gradients = Op("custom_op's backward", Call.gradients, kind=Kind.INDEXED, per_edge=False)
# It has `g` and `out` as operands so that a second derivative reaches it, and is refused.
one_gradient = Op(
    "custom_op's gradient",
    lambda every, g, out, part: every[part],
    _refuse_second_derivative,
    kind=Kind.INDEXED,
    per_edge=False,
)
