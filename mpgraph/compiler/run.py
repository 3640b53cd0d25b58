"""Giving nodes their values and their gradients: capture, look up the plan, run it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import ops
from mpgraph.autograd.evaluate import evaluate
from mpgraph.autograd.grad import grad, history
from mpgraph.autograd.node import INPUT, Node, in_order, uncomputed_operands
from mpgraph.compiler import budget, report
from mpgraph.compiler.plan import Request, Sized, cached_plan, make_plan
from mpgraph.compiler.stages.capture import Captured, Run
from mpgraph.compiler.walk import InWalkOrder
from mpgraph.runtime import current_backend
from mpgraph.runtime.settings import current_choices


def compute(nodes: Sequence[Node]) -> None:
    """Give each node its value. Nodes on the way keep theirs too, if an array was made of them."""
    nodes = [node for node in nodes if node.value is None]
    if not nodes:
        return
    if current_backend() == "numpy":
        for node, value in zip(nodes, _on_numpy(nodes)):
            _settle(node, value)
        return
    captured = Captured(nodes)
    sized = _run(captured, Request(tuple([captured.positions[node] for node in nodes])))
    run = Run(sized.plan.template, sized.sizes, captured.inputs, captured.arrays)
    for position, slot in sized.plan.results:
        _settle(captured.items[position], captured.arrays[slot], run, position)
    for position, slot in sized.plan.products:
        captured.items[position].kept = captured.arrays[slot]


def array_of(node: Node) -> np.ndarray:
    """The value of a node, with the rows of an edge value in the order of the user's edges."""
    if node.value is None:
        compute([node])
    if type(node.value) is InWalkOrder:
        node.value = node.value.in_given_order()
    return node.value


def _settle(node: Node, value: Any, run: Run | None = None, position: int = 0) -> None:
    if node.value is not None:
        return
    if type(value) is not InWalkOrder:
        value.setflags(write=False)
    if node.tracked and node.run is None:
        node.position, node.run = position, run
    node.value = value
    if not node.tracked:
        node.args = ()  # Nothing will ask how it was made, and that frees its operands.


def gradients(
    outputs: Sequence[Node],
    seeds: Sequence[Node],
    inputs: Sequence[Node],
    is_wanted: Callable[[Node], bool],
    create_graph: bool = False,
) -> dict[Node, Any]:
    """The gradient of each of `inputs` that is in use, and of each leaf that `is_wanted`.

    They are arrays, or with `create_graph` nodes that have a value.
    """
    compute([*outputs, *seeds])
    if current_backend() == "numpy":
        leaves = [x for x in history(outputs) if x.op is INPUT and is_wanted(x)]
        found = _as_graph(outputs, seeds, [*inputs, *leaves])
        if not create_graph:
            return dict(zip(found, _on_numpy(list(found.values()))))
        compute(list(found.values()))
        return found

    captured = Captured([*outputs, *seeds], set(inputs))
    inputs = [x for x in inputs if x in captured.positions]
    inputs += [x for x in captured.inputs if x.tracked and is_wanted(x)]
    at = captured.positions.__getitem__
    request = Request(
        tuple(map(at, outputs)), tuple(map(at, seeds)), tuple(map(at, inputs)), create_graph
    )
    sized = _run(captured, request)
    if not create_graph:
        return {inputs[i]: captured.arrays[slot] for i, slot in sized.plan.results}
    # The plan has the values. The nodes say what they are in the user's own terms.
    found = _as_graph(outputs, seeds, inputs)
    run = Run(sized.plan.template, sized.sizes, captured.inputs, captured.arrays)
    for i, slot in sized.plan.results:
        _settle(found[inputs[i]], captured.arrays[slot], run, i)
    return found


def _as_graph(
    outputs: Sequence[Node], seeds: Sequence[Node], inputs: Sequence[Node]
) -> dict[Node, Node]:
    spread = [ops.broadcast_to(seed, shape=out.shape) for out, seed in zip(outputs, seeds)]
    return {x: g for x, g in zip(inputs, grad(outputs, spread, inputs)) if g is not None}


def _run(captured: Captured, request: Request) -> Sized:
    """Run the plan on `captured.arrays`, which grows by the plan's own slots."""
    if report.active():
        names = [getattr(item, "name", "") for item in captured.items]
        sized = make_plan(captured.signature, request, current_backend(), current_choices(), names)
        report.add_passes(sized.plan.stages, sized.sizes)
    else:
        sized = cached_plan(captured.signature, request, current_backend(), current_choices())
    sized.run(captured.arrays)
    return sized


def _on_numpy(nodes: Sequence[Node]) -> list[Any]:
    for node in in_order(nodes, uncomputed_operands):
        if node.per_edge and node.value is None:
            report.add_array(node.shape, "the backend is numpy")
        elif node.per_edge:
            array_of(node)
    return evaluate(nodes)


def forget(outputs: Sequence[Node], since: int) -> None:
    """Drop the arrays behind `outputs` that were made after `since`. Gradients recompute them."""
    behind = in_order(outputs, lambda n: n.args if n.time > since else ())
    _drop([node for node in behind if node.time > since], set(outputs).__contains__)


def free_history(output: Node) -> None:
    """After `backward`, drop the arrays that no Tensor holds. Another `backward` recomputes them.

    A training loop holds its last loss during the next step, which would double its memory.
    """

    def stays(node: Node) -> bool:
        is_held = node.holder is not None and node.holder() is not None
        return is_held or (node.value is not None and node.run is None)  # As a custom_op's.

    if budget.held_bytes() >= budget.WORTH_FREEING:
        _drop(history([output]), stays)


def _drop(nodes: Sequence[Node], stays: Callable[[Node], bool]) -> None:
    for node in nodes:
        if node.tracked and node.args:
            if node.run is not None:
                node.run.arrays = None
            if not stays(node):
                node.value = None
            node.kept = None
