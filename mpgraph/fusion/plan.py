"""A plan: an expression's forward and backward steps, run as one node on the tape.

Plans hold no data and are cached by the expression's structure. Arrays live in slots: the inputs
are numbered, and what the steps make is named.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import Tensor
from mpgraph.autograd.tensor import result
from mpgraph.fusion.backward import Backward
from mpgraph.fusion.expr import Expr, Signature, join, split
from mpgraph.fusion.forward import Forward
from mpgraph.fusion.output import Slots
from mpgraph.fusion.walk import Domain, Rows
from mpgraph.runtime import bulk


class Plan:
    def __init__(self, root: Expr, how: str, end: str) -> None:
        self.shape = root.shape
        self.forward = Forward(root, how, end)
        self.backward = Backward(self.forward)
        self._saved = {slot for step in self.backward.steps for slot in step.inputs}

    def run(self, inputs: Sequence[Tensor], slots: Slots, shape: Any = None) -> Tensor:
        """The result has `shape`: by default the expression's, behind an axis of rows."""
        for i, tensor in enumerate(inputs):
            slots[i] = bulk.contiguous(tensor.data)
        for step in self.forward.steps:
            step.run(slots.domain, slots)
        out = slots["out"]
        shape = (len(out), *self.shape) if shape is None else shape
        out = out if out.shape == shape else out.reshape(shape)
        if not self.backward.slots:
            return result(out)
        saved = {slot: slots[slot] for slot in self._saved if slot in slots}
        shapes = [tensor.shape for tensor in inputs]
        backward = functools.partial(
            self._gradients, slots.domain, slots.labels, saved, shapes, out.dtype
        )
        return result(out, [tensor.tape_entry() for tensor in inputs], backward)

    def _gradients(
        self, domain: Domain, labels: Any, saved: Any, shapes: Any, dtype: np.dtype, g: np.ndarray
    ) -> list[Any]:
        slots = Slots(domain, labels, "it is the gradient of a per-edge array")
        slots.update(saved, grad=bulk.contiguous(np.asarray(g, dtype)))
        for step in self.backward.steps:
            step.run(domain, slots)
        where = self.backward.slots
        if type(domain) is Rows and len(domain.skipped) and "grad" in where.values():
            slots["grad"] = bulk.copy(slots["grad"])  # Rows that were never read have no gradient.
            slots["grad"][domain.skipped] = 0
        return [
            slots[where[i]].reshape(shape) if i in where else None for i, shape in enumerate(shapes)
        ]


@functools.lru_cache(maxsize=1024)
def plan_for(signature: Signature, how: str, end: str) -> Plan:
    return Plan(join(signature), how, end)


def evaluate(
    root: Expr,
    domain: Domain,
    how: str,
    end: str = "dst",
    reason: str = "",
    fill: float = 0,
    name: str = "",
) -> Tensor:
    """Compute an expression whose inputs hold Tensors.

    For `mp.explain`: `reason` is why a per-edge array is built, and `name` what to call the result.
    """
    signature, inputs = split(root)
    tensors, slots = [], Slots(domain, {"out": name}, reason, fill)
    for slot, x in enumerate(inputs):
        tensors.append(x.source)
        slots.labels[slot] = x.label
    return plan_for(signature, how, end).run(tensors, slots)
