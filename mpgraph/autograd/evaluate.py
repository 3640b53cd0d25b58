"""Computing a graph with NumPy, one node at a time. This is the reference for the compiler."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpgraph.autograd.node import OBJECT, Node, in_order, uncomputed_operands


@np.errstate(all="ignore")  # Kernels cannot warn either.
def evaluate(outputs: Sequence[Node]) -> list[Any]:
    """The array of each output."""
    order = in_order(outputs, uncomputed_operands)
    last_user = {arg: node for node in order for arg in node.args} | dict.fromkeys(outputs)
    values: dict[Node, Any] = {}
    for node in order:
        args = node.args
        if node.value is not None:
            values[node] = node.value
            continue
        value = node.op.forward(*[values[arg] for arg in args], **node.attrs)
        values[node] = value if node.dtype == OBJECT else np.asarray(value, node.dtype)
        for arg in args:
            if last_user[arg] is node:
                values.pop(arg, None)
    return [values[node] for node in outputs]
