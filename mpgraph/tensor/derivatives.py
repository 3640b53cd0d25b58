"""Gradients as values, recomputing in place of keeping, and checking against finite differences."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mpgraph.autograd.node import Node, clock, leaf
from mpgraph.autograd.passing import as_edges, as_rows
from mpgraph.autograd.random import generator
from mpgraph.compiler.run import compute, forget, gradients
from mpgraph.runtime import bulk
from mpgraph.tensor.edges import EdgeValue
from mpgraph.tensor.functions import concat
from mpgraph.tensor.memory import borrowed, frozen
from mpgraph.tensor.sparse import as_tensor
from mpgraph.tensor.tensor import Tensor, grad_mode, holder, seed_for


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Any = None,
    create_graph: bool = False,
) -> tuple[Tensor, ...]:
    """The gradient of the outputs with respect to each input, in a tuple. No `.grad` changes.

    More exactly, it is the gradient of the sum of all `output * grad_output`.

    Args:
        outputs: A Tensor, or several.
        inputs: Any Tensors that need a gradient, edge values too. One that is not used gets zeros.
        grad_outputs: An array for each output. It may be None for a single number.
        create_graph: Whether the results have gradients in their turn.
    """
    if isinstance(outputs, Tensor):
        # As in PyTorch, one output may have its gradient in a list of one.
        is_listed = isinstance(grad_outputs, list | tuple) and all(
            x is None or isinstance(x, Tensor | np.ndarray) for x in grad_outputs
        )
        outputs, grad_outputs = [outputs], grad_outputs if is_listed else [grad_outputs]
    elif grad_outputs is None:
        grad_outputs = [None] * len(outputs)
    outputs, inputs = _tensors(outputs, "outputs"), _tensors(inputs, "inputs")
    if len(grad_outputs) != len(outputs):
        raise ValueError(f"There are {len(outputs)} outputs but {len(grad_outputs)} grad_outputs.")
    for i, x in enumerate(inputs):
        if not x.requires_grad:
            raise ValueError(
                f"Input {i} has no gradient. Make it with requires_grad=True, or compute it from "
                "a Tensor that was."
            )
    if create_graph:  # The graph keeps them.
        grad_outputs = [x if x is None else as_tensor(x) for x in grad_outputs]
    seeds = [seed_for(out, given) for out, given in zip(outputs, grad_outputs)]
    leaves = {id(x) for x in inputs if x.is_leaf}
    found = gradients(
        [out.node for out in outputs],
        seeds,
        [x._watched() for x in inputs if not x.is_leaf],
        lambda node: id(node.owner()) in leaves,
        create_graph,
    )
    return tuple(_gradient_of(x, found) for x in inputs)


def _tensors(given: Any, what: str) -> list[Tensor]:
    tensors: list[Any] = [given] if isinstance(given, Tensor | np.ndarray) else list(given)
    if not tensors or not all(isinstance(x, Tensor) for x in tensors):
        raise TypeError(f"The {what} of mp.grad must be a Tensor or a list of Tensors.")
    return tensors


def _gradient_of(x: Tensor, found: dict[Node, Any]) -> Tensor:
    """A leaf has several nodes if it was used before and after an `assign`."""
    shares = [
        g for node, g in found.items() if node is x.node or (node.owner and node.owner() is x)
    ]
    nodes = [g if isinstance(g, Node) else leaf(_own_copy(g)) for g in shares]
    node = sum(nodes[1:], nodes[0]) if nodes else leaf(borrowed(bulk.zeros(x.shape, x.dtype)))
    if isinstance(x, EdgeValue):
        return EdgeValue(node if node.per_edge else as_edges(node), x.edges)
    return holder(as_rows(node, reason="it is a gradient") if node.per_edge else node)


def _own_copy(gradient: np.ndarray) -> np.ndarray:
    """A gradient that the plan made is ours. A read-only one may be the caller's `grad_output`."""
    return borrowed(gradient) if gradient.flags.writeable else frozen(gradient)


def checkpoint(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`fn(*args)`, keeping only its results. `backward` computes the rest again, to save memory.

    `fn` itself is called once: its recorded operations run again, with the same dropout masks.
    """
    compute([x.node for x in _tensors_in((args, kwargs)) if type(x) is Tensor])
    start = next(clock)
    answer = fn(*args, **kwargs)
    outputs = [x.node for x in _tensors_in(answer)]
    compute(outputs)
    forget(outputs, start)
    return answer


def _tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    parts = list(value.values()) if isinstance(value, Mapping) else value
    return (
        [x for part in parts for x in _tensors_in(part)] if isinstance(parts, list | tuple) else []
    )


def gradcheck(
    fn: Callable[..., Tensor],
    *inputs: Any,
    order: int = 1,
    step: float = 1e-6,
    tolerance: float = 1e-5,
) -> bool:
    """Compare the derivatives of `fn(*inputs)`, up to `order`, with central differences in float64.

    Every float array or Tensor among the inputs is checked. Each evaluation sees the same dropout.
    Returns True, or raises an AssertionError that names the element that is furthest off.
    """
    if order < 1:
        raise ValueError(f"order is {order}, but the first derivative has order 1.")
    checked = [
        i
        for i, x in enumerate(inputs)
        if isinstance(x, Tensor | np.ndarray) and x.dtype.kind == "f"
    ]
    if not checked:
        raise TypeError("gradcheck needs at least one float array or Tensor among the inputs.")
    points = [np.array(as_tensor(inputs[i]).data, np.float64) for i in checked]
    stream = generator().bit_generator
    start = stream.state

    def on_checked(tensors: Sequence[Tensor]) -> Tensor:
        stream.state, given = start, dict(zip(checked, tensors))
        return as_tensor(fn(*(given.get(i, x) for i, x in enumerate(inputs))))

    function: Function = on_checked
    with grad_mode(True):
        for n in range(1, order + 1):
            what = "gradient" if n == 1 else f"derivative of order {n}"
            _compare(function, points, [f"{what} of input {i}" for i in checked], step, tolerance)
            function = _derivative(function)
    return True


Function = Callable[[Sequence[Tensor]], Tensor]


def _weights(out: Tensor) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(out.shape)


def _derivative(function: Function) -> Function:
    """All gradients in one vector. Their seed varies too, so that its effect is checked."""

    def derivative(tensors: Sequence[Tensor]) -> Tensor:
        out = function(tensors)
        if not out.requires_grad:
            return out
        seed = _weights(out) * (1 + np.tanh(out) / 2)
        return concat([g.flatten() for g in grad(out, tensors, seed, create_graph=True)])

    return derivative


def _compare(
    function: Function, points: list[np.ndarray], names: list[str], step: float, tolerance: float
) -> None:
    def tensors() -> list[Tensor]:
        return [Tensor(x, requires_grad=True) for x in points]

    out = function(leaves := tensors())
    weights = _weights(out)
    found = grad(out, leaves, weights) if out.requires_grad else [0 * x for x in leaves]
    for x, gradient, name in zip(points, found, names):
        expected, got = np.zeros(x.shape), gradient.data
        for at in np.ndindex(x.shape):
            middle = x[at]
            for sign in (1, -1):
                x[at] = middle + sign * step
                expected[at] += sign * (function(tensors()).data * weights).sum() / (2 * step)
            x[at] = middle
        error = np.abs(got - expected)
        if not (error <= tolerance * max(1, np.abs(expected).max(initial=0))).all():
            at = tuple(map(int, np.unravel_index(error.argmax(), x.shape)))
            raise AssertionError(
                f"The {name} at {at} is {got[at]:.6g}, "
                f"but finite differences give {expected[at]:.6g}."
            )
