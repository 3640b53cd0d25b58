"""Kernels for operations on large Tensors, whose rows are walked as if they were edges.

NumPy is slow on narrow rows, makes a temporary for every part of a gradient, and uses one thread.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from mpgraph.autograd import Tensor, grad_enabled, ops
from mpgraph.autograd.ops import Kind, Op
from mpgraph.autograd.tensor import ACCELERATED_SIZE
from mpgraph.fusion.expr import Place, Shape, broadcast_shapes, build, leaf
from mpgraph.fusion.output import Slots
from mpgraph.fusion.plan import Plan
from mpgraph.fusion.values import EdgeValue
from mpgraph.fusion.walk import Rows, all_rows
from mpgraph.runtime import current_backend

# A kernel is compiled for one width, so the width must not be what grows with the data.
MIN_ROWS = 512


def accelerate(op: Op, operands: list[Tensor], attrs: dict[str, Any]) -> Tensor | None:
    """The result, or None to leave the operation to NumPy."""
    if op.kind is Kind.OTHER or op is ops.detach or current_backend() == "numpy":
        return None
    recording = grad_enabled()
    facts = tuple([(x.shape, x.dtype, recording and x.requires_grad) for x in operands])
    prepared = _prepare(op, facts, attrs.get("dtype"), attrs.get("axis", ()))
    if prepared is None:
        return None
    plan, domain, shape = prepared
    return plan.run(operands, Slots(domain, {}), shape)


@functools.lru_cache(maxsize=256)
def _prepare(
    op: Op, facts: tuple[Any, ...], dtype: Any, axis: Shape
) -> tuple[Plan, Rows, Shape] | None:
    """`facts` has each operand's shape, its dtype, and whether it needs a gradient."""
    shapes = [fact[0] for fact in facts]
    shape = broadcast_shapes(*shapes)
    size, is_total = math.prod(shape), 0 in axis
    if is_total and (op is not ops.total or facts[0][1].kind != "f"):
        return None
    inner: Shape
    parts: list[tuple[bool, Shape]]  # Whether an operand has rows, and the shape of one.
    if len(axis) in (0, len(shape)) and all(math.prod(own) in (1, size) for own in shapes):
        # Nothing tells one axis from another, so a single kernel serves every shape.
        rows, width, inner = size, 1, ()
        parts = [(math.prod(own) > 1, ()) for own in shapes]
    else:
        rows, width, inner = shape[0], math.prod(shape[1:]), tuple(i - 1 for i in axis if i)
        if rows < max(MIN_ROWS, width):
            return None
        parts = [
            (own[0] > 1, own[1:]) if len(own) == len(shape) else (False, own) for own in shapes
        ]
    inputs = tuple(
        (Place.EDGE if per_row else Place.SHARED, features, *fact[1:])
        for (per_row, features), fact in zip(parts, facts)
    )
    if op.kind is Kind.FOLD:
        shape = tuple(1 if i in axis else n for i, n in enumerate(shape))
    return _plan(op, inputs, dtype, inner, is_total), all_rows(rows, width), shape


@functools.lru_cache(maxsize=1024)
def _plan(op: Op, inputs: tuple[Any, ...], dtype: Any, axis: Shape, is_total: bool) -> Plan:
    args = [leaf(slot, *facts) for slot, facts in enumerate(inputs)]
    if op.kind is Kind.ELEMENTWISE:
        root = build(op, args, {} if dtype is None else {"dtype": dtype})
    else:
        root = build(op, args, {"axis": axis}) if axis or not is_total else args[0]
    return Plan(root, "total" if is_total else "edges", "dst")


def by_rows(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """`function(*tensors)` as one kernel, not one per operation. It must work row by row."""
    first = tensors[0]
    is_tall = first.ndim > 1 and first.size >= ACCELERATED_SIZE and len(first) >= MIN_ROWS
    if (
        not is_tall
        or current_backend() == "numpy"
        or any(x.rank or len(x) != len(first) for x in tensors)
    ):
        return function(*tensors)
    domain = all_rows(len(first), first.size // len(first))
    out = function(*[EdgeValue.of(x, domain) for x in tensors])
    return out.built("") if isinstance(out, EdgeValue) else out
