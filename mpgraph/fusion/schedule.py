"""Cutting a step into stages. A stage is one loop over a row's edges, on values of one shape.

Values pass between stages through scratch memory that holds one row. That is where the shape
changes: after a sum over features, and before a costly narrow value is spread over a wide one.
Attention thus becomes: dot products, then scores and weights, then the weighted sum.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpgraph.autograd import ops
from mpgraph.autograd.ops import Kind, Op
from mpgraph.fusion import layout
from mpgraph.fusion.expr import (
    CONSTANT,
    EDGE_ID,
    INPUT,
    KEEP,
    PLACE_OF,
    UNVIEW,
    VIEW,
    Expr,
    Place,
    Shape,
    c_strides,
    composed,
    merge_equal,
    transform,
)
from mpgraph.fusion.layout import PER_EDGE, Buffer, Home, View, loop_axes, view_of
from mpgraph.fusion.output import Output
from mpgraph.runtime import native_lanes

NO_VIEW = View(0, ())
COSTLY = 6  # From here on, arithmetic outweighs a trip through scratch.


@dataclass(eq=False)
class Term:
    """A value within a stage: an elementwise operation, or a view of a buffer."""

    op: Op
    dtype: np.dtype
    args: Sequence["Term"] = ()
    attrs: dict[str, Any] = field(default_factory=dict)
    label: str = ""
    buffer: Buffer | None = None
    view: View = NO_VIEW


@dataclass(eq=False)
class Sink:
    """Something that a stage writes.

    Into a per-edge buffer, `value` is stored, or folded by `how` along the axes where `view` does
    not move. Into any other, it is reduced by `how` over the row and then scaled.
    """

    axes: Shape
    value: Term
    buffer: Buffer
    view: View
    how: str = "store"
    divisors: Sequence[Term] = ()
    winner: Buffer | None = None


def terms_of(roots: Sequence[Term]) -> list[Term]:
    found: dict[Term, None] = {}
    waiting = list(roots)
    while waiting:
        term = waiting.pop()
        if term not in found:
            found[term] = None
            waiting += term.args
    return list(found)


def _reads(roots: Sequence[Term]) -> set[Buffer]:
    return {term.buffer for term in terms_of(roots) if term.buffer}


class Stage:
    """`axes` end in groups and lanes. With `edges` above 1, the groups are that many edges."""

    def __init__(self, sinks: list[Sink], ordered: bool) -> None:
        self.sinks = sinks
        self.terms = terms_of([sink.value for sink in sinks])
        scales = terms_of([term for sink in sinks for term in sink.divisors])
        accesses = [(term.buffer, term.view) for term in self.terms + scales if term.buffer]
        accesses += [(sink.buffer, sink.view) for sink in sinks]
        cost = sum(term.op.cost for term in self.terms)
        lanes = native_lanes()
        # Of 16 vector registers, costly arithmetic needs half for itself. AVX-512 has 32.
        registers = 8 if lanes == 16 or cost < COSTLY else 4
        budget = registers * lanes * 4 // max(4, *(term.dtype.itemsize for term in self.terms))
        self.axes = layout.tile_axes(sinks[0].axes, [view for _, view in accesses], budget, lanes)
        width, lane = math.prod(sinks[0].axes), self.axes[-1]

        # A narrow stage would leave most lanes idle, so it takes several edges at a time.
        per_edge = [(buffer, view) for buffer, view in accesses if buffer.home in PER_EDGE]
        whole_rows = all(
            buffer.width == (width if lane.stride(view) else 1) for buffer, view in per_edge
        )
        gathers = any(is_indexed(buffer, ordered) for buffer, _ in per_edge)
        self.edges = 1
        fits = lane.tile == width and whole_rows and not any(sink.winner for sink in sinks)
        if fits and (cost >= COSTLY or not gathers):
            most = min(lanes // width, 8 if gathers else lanes)
            self.edges = 1 << max(0, most.bit_length() - 1)
        vectors = math.ceil(width / lanes)
        self.work_per_edge = max(
            1, (cost + 3 * len(per_edge)) * vectors // self.edges + 4 * gathers
        )


def is_indexed(buffer: Buffer, ordered: bool) -> bool:
    """Whether its rows are reached through an index array, and so in no order."""
    return buffer.home is Home.OTHER or (buffer.home is Home.EDGE and not ordered)


class Schedule:
    """`ordered` says that the walk meets the edges in the order of the per-edge arrays."""

    def __init__(self, outputs: Sequence[Output], end: str, ordered: bool) -> None:
        self.end, self.ordered = end, ordered
        self.padded: set[Buffer] = set()  # Scratch that is zero wherever no stage writes.
        self._buffers: dict[Any, Buffer] = {}
        self._terms: dict[tuple[Any, ...], Term] = {}
        self._sinks: list[Sink] = []
        parts = iter(
            merge_equal(_spelled_out([part for output in outputs for part in output.parts]))
        )
        for output in outputs:
            self._add_output(output, parts)
        self.stages = [Stage(sinks, ordered) for sinks in self._grouped()]
        self.buffers = sorted(
            self._buffers.values(), key=lambda buffer: buffer.home is Home.SCRATCH
        )
        self.has_extremes = any(output.how in ("max", "min") for output in outputs)

    def _add_output(self, output: Output, parts: Iterator[Expr]) -> None:
        shape, axes = output.shape, loop_axes(output.shape)

        def seen_from_output(part: Expr) -> Term:
            return self._term(
                part, view_of(shape, layout.broadcast_strides(part.shape, shape)), axes
            )

        value, *scales = (seen_from_output(next(parts)) for _ in output.parts)
        home = {"edges": Home.EDGE, "total": Home.CHUNK}.get(output.how, Home.TARGET)
        buffer = self._buffers[output.slot, None] = Buffer(
            output.slot, home, math.prod(shape), value.dtype
        )
        how = {"edges": "store", "total": "sum"}.get(output.how, output.how)
        sink = Sink(axes, value, buffer, view_of(shape), how, scales)
        if output.winner:
            sink.winner = Buffer(output.winner, home, buffer.width, np.dtype(np.uint32))
            self._buffers[output.winner, None] = sink.winner
        self._sinks.append(sink)

    def _term(self, expr: Expr, view: View, axes: Shape) -> Term:
        """`expr` as a loop over `axes` sees it."""
        key = (id(expr), view, axes)
        if key not in self._terms:
            self._terms[key] = self._new_term(expr, view, axes)
        return self._terms[key]

    def _new_term(self, expr: Expr, view: View, axes: Shape) -> Term:
        op = expr.op
        if op is INPUT:
            return Term(INPUT, expr.dtype, buffer=self._input(expr), view=view)
        if op is CONSTANT or op is EDGE_ID:
            return Term(op, expr.dtype, attrs=expr.attrs)
        views = self._operand_views(expr, view, axes)
        spread = 0 in view.strides and expr.cost >= COSTLY and expr.place & ~PLACE_OF[self.end]
        if views is None or op is KEEP or (spread and op.kind is not Kind.MOVE):
            return Term(INPUT, expr.dtype, buffer=self._scratch(expr), view=view)
        args = [self._term(arg, seen, axes) for arg, seen in zip(expr.args, views)]
        if op.kind is Kind.MOVE:
            return args[0]
        return Term(op, expr.dtype, args, expr.attrs, expr.label)

    @staticmethod
    def _operand_views(expr: Expr, view: View, axes: Shape) -> list[View] | None:
        """None if `expr` cannot be computed element by element within this loop."""
        if expr.op is ops.reshape:
            return [view]
        if expr.op is VIEW:
            views = [layout.compose(view, axes, **expr.attrs)]
        elif expr.op.kind is Kind.ELEMENTWISE or expr.op is ops.broadcast_to:
            strides = [layout.broadcast_strides(arg.shape, expr.shape) for arg in expr.args]
            views = [layout.compose(view, axes, expr.shape, each) for each in strides]
        else:
            return None
        return None if None in views else views  # type: ignore[return-value]

    def _input(self, expr: Expr) -> Buffer:
        slot = expr.attrs["slot"]
        if (slot, None) in self._buffers:  # An earlier output of this same step.
            return self._buffers[slot, None]
        homes = {Place.SHARED: Home.SHARED, Place.EDGE: Home.EDGE, PLACE_OF[self.end]: Home.OWN}
        buffer = Buffer(slot, homes.get(expr.place, Home.OTHER), expr.size, expr.dtype, expr.label)
        return self._buffers.setdefault((slot, expr.place), buffer)

    def _scratch(self, expr: Expr) -> Buffer:
        """Have earlier stages put `expr` into scratch."""
        if id(expr) in self._buffers:
            return self._buffers[id(expr)]
        labels = [x.label for x in (expr, *expr.args) if x.label]
        name = f"feature_{expr.op.name}" if expr.op.kind is Kind.FOLD else (*labels, "kept")[0]
        buffer = self._buffers[id(expr)] = Buffer(name, Home.SCRATCH, expr.size, expr.dtype)

        def write(part: Expr, view: View, how: str = "store") -> None:
            axes = loop_axes(part.shape)
            value = self._term(part, view_of(part.shape), axes)
            self._sinks.append(Sink(axes, value, buffer, view, how))

        first = expr.args[0]
        if expr.op.kind is Kind.FOLD:
            write(
                first,
                view_of(first.shape, layout.broadcast_strides(expr.shape, first.shape)),
                expr.op.name,
            )
        elif expr.op is ops.concat:
            strides, axis, start = c_strides(expr.shape), expr.attrs["axis"], 0
            for part in expr.args:
                write(part, view_of(part.shape, strides, start * strides[axis]))
                start += part.shape[axis]
        elif expr.op is UNVIEW:
            self.padded.add(buffer)
            write(first, view_of(first.shape, expr.attrs["strides"], expr.attrs["offset"]))
        else:
            write(first if expr.op is KEEP else expr, view_of(expr.shape))
        return buffer

    def _grouped(self) -> Iterator[list[Sink]]:
        """Sinks of one shape share a stage where they can, and so share their arithmetic."""
        waiting = list(self._sinks)

        def runnable(axes: Shape) -> list[Sink]:
            chosen: list[Sink] = []
            for sink in waiting:
                unwritten = {other.buffer for other in waiting}
                # A sum is scaled after the loop, when the stage's earlier sums are known.
                unfinished = {other.buffer for other in waiting if other not in chosen}
                if sink.axes == axes and not (
                    _reads([sink.value]) & unwritten or _reads(sink.divisors) & unfinished
                ):
                    chosen.append(sink)
            return chosen

        def merit(group: list[Sink]) -> tuple[bool, int]:
            completes_its_shape = len(group) == sum(sink.axes == group[0].axes for sink in waiting)
            return completes_its_shape, math.prod(group[0].axes)

        while waiting:
            shapes = dict.fromkeys(sink.axes for sink in waiting)
            group = max(filter(None, map(runnable, shapes)), key=merit)
            waiting = [sink for sink in waiting if sink not in group]
            yield group


def _spelled_out(roots: Sequence[Expr]) -> list[Expr]:
    """With every composite replaced by the operations that its `forward` is made of."""

    def spell(expr: Expr) -> Expr:
        if expr.op is ops.detach:
            return expr.args[0]
        if expr.op.kind not in (Kind.ELEMENTWISE, Kind.ALONG_AXIS) or expr.op.template:
            return expr
        return _spelled_out([composed(expr)])[0].labelled(expr.label or expr.op.name)

    return transform(roots, spell)
