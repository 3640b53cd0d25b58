"""Kernels for operations on large Tensors, whose rows are walked as if they were edges.

NumPy is slow on narrow rows, makes a temporary for every part of a gradient, and uses one thread.
"""

import functools
import math
from typing import Any

from mpgraph.autograd import Tensor, grad_enabled, ops
from mpgraph.autograd.ops import Kind, Op
from mpgraph.fusion.expr import Place, Shape, broadcast_shapes, build, leaf
from mpgraph.fusion.output import Slots
from mpgraph.fusion.plan import Plan
from mpgraph.fusion.walk import all_rows
from mpgraph.runtime import current_backend

# A kernel is compiled for one width, so the width must not be what grows with the data.
MIN_ROWS = 512


def accelerate(op: Op, operands: list[Tensor], attrs: dict[str, Any]) -> Tensor | None:
    """The result, or None to leave the operation to NumPy."""
    if op.kind in (Kind.MOVE, Kind.OTHER) or op is ops.detach or current_backend() == "numpy":
        return None
    shape = broadcast_shapes(*[x.shape for x in operands])
    size, axis = math.prod(shape), attrs.get("axis", ())
    is_total = 0 in axis
    if is_total and (op is not ops.total or operands[0].dtype.kind != "f"):
        return None
    if len(axis) in (0, len(shape)) and all(x.size in (1, size) for x in operands):
        # Nothing tells one axis from another, so a single kernel serves every shape.
        rows, width, features = size, 1, [() for _ in operands]
        per_row, inner = [x.size > 1 for x in operands], ()
    else:
        rows, width = shape[0], math.prod(shape[1:])
        if rows < max(MIN_ROWS, width):
            return None
        per_row = [x.ndim == len(shape) and x.shape[0] > 1 for x in operands]
        features = [x.shape[1:] if x.ndim == len(shape) else x.shape for x in operands]
        inner = tuple(i - 1 for i in axis if i)
    recording = grad_enabled()
    inputs = tuple(
        (Place.EDGE if own else Place.SHARED, feature, x.dtype, recording and x.requires_grad)
        for x, own, feature in zip(operands, per_row, features)
    )
    plan = _plan(op, inputs, attrs.get("dtype"), inner, is_total)
    if op.kind is Kind.FOLD:
        shape = tuple(1 if i in axis else n for i, n in enumerate(shape))
    domain = all_rows(rows, width)
    return plan.run(domain, operands, Slots(domain, ()), shape)


@functools.lru_cache(maxsize=1024)
def _plan(op: Op, inputs: tuple[Any, ...], dtype: Any, axis: Shape, is_total: bool) -> Plan:
    args = [leaf(slot, *facts) for slot, facts in enumerate(inputs)]
    if op.kind is Kind.ELEMENTWISE:
        root = build(op, args, {} if dtype is None else {"dtype": dtype})
    else:
        root = build(op, args, {"axis": axis}) if axis or not is_total else args[0]
    return Plan(root, "total" if is_total else "edges", "dst")
