"""The gradients of a template. They are more nodes of the same graph, and are planned like any."""

from collections.abc import Sequence

from mpgraph.autograd import ops
from mpgraph.autograd.grad import grad
from mpgraph.autograd.node import Node


def differentiate(
    outputs: Sequence[Node], seeds: Sequence[Node], inputs: Sequence[Node]
) -> list[Node | None]:
    """As `grad`. A seed may be one number for the whole of its output."""
    pairs = zip(outputs, seeds)
    spread = [ops.broadcast_to(seed, shape=out.shape).named("grad_out") for out, seed in pairs]
    gradients = grad(outputs, spread, inputs)
    for x, gradient in zip(inputs, gradients):
        while gradient is not None and x.name:
            gradient.name = f"grad_{x.name}"
            gradient = gradient.args[0] if gradient.op is ops.reshape else None
    return gradients
