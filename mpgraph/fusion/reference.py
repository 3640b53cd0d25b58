"""A step in plain NumPy: gather a row per edge, compute, reduce. Kernels must agree with it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import ops
from mpgraph.autograd.ops import Kind
from mpgraph.fusion.expr import CONSTANT, EDGE_ID, INPUT, PLACE_OF, UNVIEW, VIEW, Expr, Place, Shape
from mpgraph.fusion.output import Output, Slots, start_value
from mpgraph.fusion.walk import Domain, Walk


@np.errstate(all="ignore")
def run(outputs: Sequence[Output], domain: Domain, walk: Walk, end: str, slots: Slots) -> None:
    """Edges are in the walk's order, so each row's edges are adjacent."""
    edge_ids = np.arange(walk.num_edges) if walk.edge_ids is None else walk.edge_ids
    degree = walk.degree[walk.receivers]
    rows = dict.fromkeys([Place.SRC, Place.DST], walk.others)
    rows |= {PLACE_OF[end]: walk.receivers.repeat(degree), Place.EDGE: edge_ids}
    on_edges = Evaluator(slots, rows)
    on_rows = Evaluator(slots, {PLACE_OF[end]: walk.receivers})

    for output in outputs:
        shape, dtype = output.shape, output.value.dtype
        values = _aligned(on_edges(output.value), len(shape))
        if values.shape != (walk.num_edges, *shape):
            values = np.broadcast_to(values, (walk.num_edges, *shape))
        if output.how == "edges":
            slots[output.slot] = np.zeros((domain.num_edges, *shape), dtype)
            slots[output.slot][edge_ids] = values
            continue
        reduced = reduce_runs(output.how, values, walk.starts)
        for divisor in output.divisors:
            reduced = reduced / _aligned(on_rows(divisor), len(shape))
        if output.how == "total":
            slots[output.slot] = np.asarray(reduced.sum(0), dtype)
            continue
        slots[output.slot] = np.full((walk.num_rows, *shape), slots.fill_of(output), dtype)
        slots[output.slot][walk.receivers] = reduced
        if output.winner:
            ids = _aligned(walk.others if output.winner == "winning_node" else edge_ids, len(shape))
            slots[output.winner] = np.zeros((walk.num_rows, *shape), np.uint32)
            slots[output.winner][walk.receivers] = first_winners(
                values, reduced, ids, walk.starts, degree
            )


def reduce_runs(how: str, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Reduce each run of rows from one start to the next. Floats are summed in float64."""
    if how in ("sum", "total"):
        wide = np.result_type(values, float) if values.dtype.kind == "f" else values.dtype
        return np.add.reduceat(values, starts, dtype=wide)
    reduced = (np.minimum if how == "min" else np.maximum).reduceat(values, starts)
    return np.maximum(reduced, start_value(how, values.dtype)) if how == "top" else reduced


def first_winners(
    values: np.ndarray, best: np.ndarray, ids: np.ndarray, starts: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """In each run, the id of the first value that is the best one, or is NaN."""
    wins = (values == best.repeat(counts, axis=0)) | (values != values)
    places = _aligned(np.arange(len(values)), values.ndim - 1)
    return np.take_along_axis(
        ids, np.minimum.reduceat(np.where(wins, places, len(values)), starts), 0
    )


def _aligned(array: np.ndarray, ndim: int) -> np.ndarray:
    """With `ndim` feature axes. They broadcast from the right, while axis 0 stays the edges."""
    return array.reshape(len(array), *(1,) * (ndim + 1 - array.ndim), *array.shape[1:])


def _picked(shape: Shape, offset: int, strides: Shape) -> Any:
    return offset + sum(map(np.multiply, np.indices(shape), strides))


class Evaluator:
    """Gives an expression's values, with one row per edge, or a single row if it is shared."""

    def __init__(self, slots: Slots, rows: dict[int, np.ndarray]) -> None:
        self.slots, self.rows = slots, rows
        self.known: dict[Expr, np.ndarray] = {}

    def __call__(self, expr: Expr) -> np.ndarray:
        if expr not in self.known:
            self.known[expr] = self._compute(expr, [self(arg) for arg in expr.args])
        return self.known[expr]

    def _compute(self, expr: Expr, args: list[np.ndarray]) -> np.ndarray:
        op, attrs, shape = expr.op, expr.attrs, expr.shape
        if op is INPUT:
            array = self.slots[attrs["slot"]]
            if expr.place == Place.SHARED:
                return array.reshape(1, *shape)
            return array.reshape(-1 if expr.size else len(array), *shape).take(
                self.rows[expr.place], 0
            )
        if op is CONSTANT:
            return np.array([attrs["value"]], expr.dtype)
        if op is EDGE_ID:
            return self.rows[Place.EDGE].astype(np.uint32)
        if op.kind is Kind.ELEMENTWISE:
            return op.forward(*(_aligned(arg, len(shape)) for arg in args), **attrs)
        if op.kind in (Kind.FOLD, Kind.ALONG_AXIS):
            return op.forward(args[0], axis=tuple(axis + 1 for axis in attrs["axis"]))
        [count] = np.broadcast_shapes(*(arg.shape[:1] for arg in args))
        if op is ops.concat:
            parts = [np.broadcast_to(arg, (count, *arg.shape[1:])) for arg in args]
            return np.concatenate(parts, attrs["axis"] + 1)
        if op is ops.broadcast_to:
            return np.broadcast_to(_aligned(args[0], len(shape)), (count, *shape))
        flat = args[0].reshape(count, expr.args[0].size)
        if op is VIEW:
            flat = flat[:, _picked(**attrs)]
        elif op is UNVIEW:
            flat = np.zeros((count, expr.size), expr.dtype)
            flat[:, _picked(expr.args[0].shape, attrs["offset"], attrs["strides"])] = args[0]
        return flat.reshape(count, *shape)
