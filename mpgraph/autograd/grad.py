"""The chain rule, as a function from a graph to a graph."""

from collections.abc import Sequence

from mpgraph.autograd.node import Node, in_order


def history(outputs: Sequence[Node]) -> list[Node]:
    """Every node that a gradient of `outputs` can reach, each after its operands."""
    return in_order(outputs, lambda node: [arg for arg in node.args if arg.tracked])


def grad(
    outputs: Sequence[Node], seeds: Sequence[Node], inputs: Sequence[Node]
) -> list[Node | None]:
    """The gradient of the sum of all `output * seed` by each input, or None if it is not used.

    The results are ordinary nodes, so calling `grad` on them gives second derivatives.
    """
    order = history(outputs)
    on_the_way = set(inputs)
    for node in order:
        if not on_the_way.isdisjoint(node.args):
            on_the_way.add(node)

    gradients: dict[Node, Node] = {}

    def add(node: Node, share: Node | None) -> None:
        if share is not None:
            gradients[node] = gradients[node] + share if node in gradients else share

    for output, seed in zip(outputs, seeds):
        add(output, seed)
    for node in reversed(order):  # All that use a node come before it, so its gradient is whole.
        if node in gradients and node.tracked:
            for i, arg in enumerate(node.args):
                if arg.tracked and arg in on_the_way:
                    add(arg, node.op.gradient(i, gradients[node], node, node.args, node.attrs))
    return [gradients.get(node) for node in inputs]
