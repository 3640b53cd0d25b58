"""Cutting a kernel into stages. A stage is one loop over a node's edges, on values of one shape.

Values pass between stages through *scratch*, memory that holds the edges of one node. That is where
the shape changes: after a sum over features, and before a costly narrow value is spread over a wide
one. Attention thus becomes: scores and their maximum, then weights and their total, then the sum.

Every choice that affects speed and not results is made here, and is recorded in a stage's `Tiling`.
The user's `Choices` override some.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mpgraph.autograd import ops
from mpgraph.autograd.node import Node, in_order
from mpgraph.autograd.ops import Kind, Shape
from mpgraph.autograd.reducers import MAX, MIN, SUM, Reducer
from mpgraph.compiler import layout
from mpgraph.compiler.graphs import COSTLY
from mpgraph.compiler.layout import PER_EDGE, Axis, Buffer, Home, View, loop_axes, view_of
from mpgraph.compiler.stages.per_row import EDGE_ID, LOAD, OUTER_SUM, PAD, PRODUCT, VIEW, Output
from mpgraph.runtime import native_lanes
from mpgraph.runtime.settings import PREFETCH_AHEAD, Choices

FOLDS = {ops.total: SUM, ops.largest: MAX, ops.smallest: MIN}
GATHER_COST = 4  # Of a load through an index array, in instructions.
# Prefetching only costs time while the rows that are read out of order fit in the CPU's caches.
# The CPU overlaps the loads of rows within one cache line by itself, for longer.
PREFETCH_WIDE_FROM, PREFETCH_NARROW_FROM = 2_000_000, 16_000_000


@dataclass(eq=False)
class Term:
    """A node as one loop sees it: an elementwise operation on `args`, or a `view` of a `buffer`.

    A term that reads scratch may have the term that was stored there as its one argument. The
    stage that stores it uses that instead.
    """

    node: Node
    args: Sequence["Term"] = ()
    buffer: Buffer | None = None
    view: View = layout.NO_VIEW


@dataclass(eq=False)
class Sink:
    """Something that a stage writes. There is one value, except for a reducer's tuple state.

    Into a per-edge buffer, the value is stored, or folded by `reducer` along the axes where `view`
    does not move. Into any other, the values are the reducer's state after this edge.
    """

    axes: Shape
    values: list[Term]
    buffers: list[Buffer]
    view: View
    reducer: Reducer | None = None
    product: Node | None = None  # If so, `values` are its operands, and it is a stage by itself.

    @property
    def is_per_edge(self) -> bool:
        return self.buffers[0].home in PER_EDGE


class Tiling(NamedTuple):
    """How a stage goes through its numbers.

    Attributes:
        axes: The loops over features. The last two, groups and lanes, are taken a tile at a time.
        edges: How many edges share a vector. If more than one, the groups are those edges.
        prefetch_from: From how many bytes of rows that are read out of order it prefetches them.
        prefetch_ahead: By how many edges. With 0 it never does.
    """

    axes: list[Axis]
    edges: int
    prefetch_from: int
    prefetch_ahead: int


class Order(NamedTuple):
    """How the walk meets the rows of per-edge arrays.

    Attributes:
        is_given: Whether it takes the edges in the user's order.
        indexes: For each array whose rows are in another order than the walk's, the index array
            that finds them: "edge_ids" or "places".
    """

    is_given: bool
    indexes: dict[Node, str]

    def through(self, buffer: Buffer) -> str | Node | None:
        """The index array through which a buffer's rows are reached, if they are."""
        if buffer.home is Home.EDGE:
            return self.indexes.get(buffer.node)
        return "others" if buffer.home is Home.OTHER else buffer.ids

    def jumps(self, buffer: Buffer) -> bool:
        return self.through(buffer) is not None


class ProductStage:
    """A matrix product over a block of edges. A tile of its result stays in the registers.

    Attributes:
        matrix: What each row of the operand is multiplied by. Without one, the stage sums the
            outer products of its two operands' rows.
        tile: How many rows and lanes of the result are taken at a time.
    """

    def __init__(self, sink: Sink) -> None:
        node: Any = sink.product
        self.sinks, self.node, self.matrix = [sink], node, node.attrs.get("matrix")
        self.operands = [term.buffer for term in sink.values if term.buffer]
        [self.result], self.terms = sink.buffers, ()
        self.written, self.columns = {self.result}, node.shape[-1]
        self.inner = node.args[0].shape[-1]
        self.reads = [(b, layout.NO_VIEW) for b in (*self.operands, self.matrix) if b]
        lanes = native_lanes() * 4 // node.dtype.itemsize
        vectors = math.ceil(self.columns / lanes)
        self.work_per_edge = node.args[0].size * vectors // 2 + 1
        # The sums and one row of the other factor fill the registers: 32 with AVX-512, else 16.
        tiles = (
            [(6, 4), (8, 3), (8, 2), (8, 1)]
            if native_lanes() == 16
            else [(6, 2), (4, 3), (4, 2), (8, 1)]
        )

        def time(tile: tuple[int, int]) -> float:
            rows, wide = tile
            widths = [wide] * (vectors // wide) + [vectors % wide] * bool(vectors % wide)
            # Fewer than about nine sums leave the CPU waiting for the last one.
            per_row = sum(max(rows * each, 9) for each in widths) / rows
            return per_row * (
                1 if self.matrix else math.ceil(self.inner / rows) * rows / self.inner
            )

        rows, wide = min(tiles, key=time)
        self.tile = rows, min(wide * lanes, self.columns)


class Stage:
    def __init__(self, sinks: list[Sink], order: Order, choices: Choices) -> None:
        self.sinks = sinks
        self.written = {buffer for sink in sinks for buffer in sink.buffers}
        self.terms = in_order([x for sink in sinks for x in sink.values], self.operands)
        self.reads: list[tuple[Buffer, View]] = [
            (x.buffer, x.view) for x in self.terms if x.buffer and not self.operands(x)
        ]
        accesses = self.reads + [(buffer, sink.view) for sink in sinks for buffer in sink.buffers]
        cost = sum(term.node.op.cost for term in self.terms if not term.buffer)
        self.tiling = self._choose_tiling(accesses, cost, order, choices)
        loads = sum(buffer.home in PER_EDGE for buffer, _ in accesses)
        vectors = math.ceil(math.prod(sinks[0].axes) / native_lanes())
        gathers = any(order.jumps(buffer) for buffer, _ in accesses)
        self.work_per_edge = max(1, (cost + 3 * loads) * vectors // self.tiling.edges + 4 * gathers)

    def operands(self, term: Term) -> Sequence[Term]:
        return term.args if not term.buffer or term.buffer in self.written else ()

    def _choose_tiling(
        self, accesses: list[tuple[Buffer, View]], cost: int, order: Order, choices: Choices
    ) -> Tiling:
        lanes, shape = native_lanes(), self.sinks[0].axes
        states = sum(len(sink.buffers) for sink in self.sinks if not sink.is_per_edge)
        # Of 16 vector registers, costly arithmetic needs half for itself. AVX-512 has 32.
        registers = 8 if lanes == 16 or (cost < COSTLY and states < 2) else 4
        itemsize = max(4, *(term.node.dtype.itemsize for term in self.terms))
        budget = registers * lanes * 4 // itemsize
        multiple = lanes
        if choices.tile:
            budget, multiple = choices.tile, math.gcd(choices.tile, lanes)
        axes = layout.tile_axes(shape, [view for _, view in accesses], budget, multiple)
        width, lane = math.prod(shape), axes[-1]

        # A narrow stage would leave most lanes idle, so it takes several edges at a time.
        per_edge = [(buffer, view) for buffer, view in accesses if buffer.home in PER_EDGE]
        indexed = [buffer for buffer, _ in per_edge if order.jumps(buffer)]
        whole_rows = all(b.width == (width if lane.stride(view) else 1) for b, view in per_edge)
        any_order = all(not sink.reducer or sink.reducer.ufunc for sink in self.sinks)
        any_order &= all(buffer.home is not Home.SCATTERED for buffer in self.written)
        edges = 1
        if lane.tile == width and whole_rows and any_order and (cost >= COSTLY or not indexed):
            most = min(lanes // width, 8 if indexed else lanes)
            edges = 1 << max(0, most.bit_length() - 1)
        if choices.prefetch is not None:
            return Tiling(axes, edges, 0, choices.prefetch)
        is_wide = any(buffer.width * buffer.dtype.itemsize > 64 for buffer in indexed)
        prefetch_from = PREFETCH_WIDE_FROM if is_wide else PREFETCH_NARROW_FROM
        return Tiling(axes, edges, prefetch_from, PREFETCH_AHEAD)


def needs_node(stage: Stage | ProductStage) -> bool:
    """Whether it reads or writes a row of the node whose edges are being walked."""
    buffers = [*(buffer for buffer, _ in stage.reads), *stage.written]
    return any(buffer.home in (Home.OWN, Home.TARGET) for buffer in buffers)


class Schedule:
    """The stages of a kernel.

    Attributes:
        arrays: A buffer for each array that the kernel takes: its inputs, then what is `written`.
        reuses: For some scratch, an earlier one whose memory it takes over.
        spread_out: For some matrices, the longer rows into which they are copied first.
        in_blocks: Whether each stage takes a block of several nodes, as a product needs.
        pauses: The numbers of stages after which a later one reads a node's finished reduction.
        padded: The scratch that is zero wherever no stage writes.
    """

    def __init__(self, outputs: Sequence[Output], order: Order, choices: Choices) -> None:
        self.order, self.choices = order, choices
        self._nodes = in_order([value for output in outputs for value in output.values])
        self._products = [node for node in self._nodes if node.op.kind is Kind.PRODUCT]
        operands = {x for node in self._products for x in node.args}
        self._in_memory = operands.union(self._products)
        self._kept = {x for x in operands if x.op.kind is Kind.ELEMENTWISE}
        self._make_stages(outputs)
        if repeated := self._costly_in_several_stages():
            self._kept |= repeated
            self._make_stages(outputs)
        read = [buffer for stage in self.stages for buffer, _ in stage.reads]
        self.written = {b.node: b for x in self.stages for sink in x.sinks for b in sink.buffers}
        self.read = list(dict.fromkeys(read))
        inputs = {buffer.node: buffer for buffer in read if buffer.node not in self.written}
        self.arrays = inputs | self.written
        # A stage that needs no node fills its vectors better if it need not stop at each one's end.
        is_narrow = any(
            x.tiling.edges > 1 and not needs_node(x) for x in self.stages if type(x) is Stage
        )
        self.in_blocks = bool(self._products) or (is_narrow and any(map(needs_node, self.stages)))
        self.reuses = self._reused_scratch()
        self.spread_out = self._matrices_to_spread_out()
        own = {buffer.node for buffer in read if buffer.home is Home.OWN}
        self.pauses = [
            number
            for number, stage in enumerate(self.stages, 1)
            if any(buffer.home is Home.TARGET and buffer.node in own for buffer in stage.written)
        ]

    def _matrices_to_spread_out(self) -> dict[Node, int]:
        """As in `_row_length`. A matrix is worth a copy only where its rows evict one another."""
        products = [stage for stage in self.stages if isinstance(stage, ProductStage)]
        as_numbers = {b.node for x in self.stages if type(x) is Stage for b, _ in x.reads}
        as_numbers.update(buffer.node for stage in products for buffer in stage.operands)
        return {
            matrix.node: stage.columns + 64 // matrix.dtype.itemsize
            for stage in products
            if (matrix := stage.matrix) and matrix.home is Home.SHARED
            if matrix.node not in as_numbers and stage.inner > 64
            if stage.columns * matrix.dtype.itemsize % 512 == 0
        }

    def _reused_scratch(self) -> dict[Node, Node]:
        """Scratch that no later stage reads is used again, so that a block stays in the cache."""
        last_read = {b: i for i, stage in enumerate(self.stages) for b, _ in stage.reads}
        busy_until: dict[Buffer, int] = {}
        reuses: dict[Node, Node] = {}
        for i, stage in enumerate(self.stages):
            for new in (buffer for sink in stage.sinks for buffer in sink.buffers):
                if new.home is not Home.SCRATCH or new in busy_until or new.node in reuses:
                    continue
                free = [old for old, last in busy_until.items() if last < i]
                old = next((x for x in free if (x.width, x.dtype) == (new.width, new.dtype)), new)
                busy_until[old] = last_read.get(new, i)
                if old is not new:
                    reuses[new.node] = old.node
        return reuses

    def only_for_product(self, stage: "Stage | ProductStage") -> Any:
        """The result of the product that is this stage's only purpose, if there is one."""
        if isinstance(stage, ProductStage):
            return stage.result
        readers = [x for x in self.stages if any(b in stage.written for b, _ in x.reads)]
        is_private = all(buffer.home is Home.SCRATCH for buffer in stage.written)
        is_for_one = is_private and len(readers) == 1 and isinstance(readers[0], ProductStage)
        return readers[0].sinks[0].buffers[0] if is_for_one else None

    def _make_stages(self, outputs: Sequence[Output]) -> None:
        self.padded: set[Buffer] = set()
        self._scratch: dict[Node, Buffer] = {}
        self._terms: dict[tuple[Node, View, Shape], Term] = {}
        self._sinks: list[Sink] = []
        self._costs = self._costs_per_edge(0)
        # What a product reads or writes may as well lie in the output array, if it is one.
        self._homes = {
            values[0]: buffers[0]
            for buffers, values, _ in outputs
            if values[0] in self._in_memory
            and (values[0].op is PRODUCT or values[0].op.kind is Kind.ELEMENTWISE)
            and buffers[0].home is Home.EDGE
            and not self.order.jumps(buffers[0])
        }
        for buffers, values, reducer in outputs:
            if self._homes.get(values[0]) is buffers[0]:
                self._rows_of(values[0])
                continue
            if values[0].op is OUTER_SUM:
                self._sinks.append(self._product(values[0], buffers[0]))
                continue
            terms = [self._whole(value) for value in values]
            shape = values[0].shape
            self._sinks.append(Sink(loop_axes(shape), terms, buffers, view_of(shape), reducer))
        self.stages = [
            Stage(sinks, self.order, self.choices)
            if sinks[0].product is None
            else ProductStage(sinks[0])
            for sinks in self._grouped()
        ]

    def _rows_of(self, node: Node) -> Term:
        """A term for whole rows that lie one after another in memory, as a product needs them."""
        source = node.args[0] if node.op is ops.reshape else node
        buffer = source.attrs["buffer"] if source.op is LOAD else None
        if not (buffer and buffer.home is Home.EDGE and not self.order.jumps(buffer)):
            buffer = self._from_scratch(node, view_of(node.shape), loop_axes(node.shape)).buffer
        return Term(node, buffer=buffer)

    def _product(self, node: Node, result: Buffer) -> Sink:
        operands = [self._rows_of(x) for x in node.args]
        return Sink((), operands, [result], layout.NO_VIEW, SUM, node)

    def _costs_per_edge(self, gather_cost: int) -> dict[Node, int]:
        """For each value that varies from edge to edge, what computing it again would cost."""
        costs: dict[Node, int] = {}
        for node in self._nodes:
            if node.op is EDGE_ID or (node.op is LOAD and node.attrs["buffer"].home in PER_EDGE):
                is_gather = node.op is LOAD and self.order.jumps(node.attrs["buffer"])
                costs[node] = gather_cost * is_gather
            elif varying := set(node.args) & costs.keys():
                inside = sum(costs[x] for x in varying if x not in self._kept)
                costs[node] = (
                    0 if node.op.kind in (Kind.FOLD, Kind.PRODUCT) else node.op.cost + inside
                )
        return costs

    def _costly_in_several_stages(self) -> set[Node]:
        """The values to compute once, and keep in scratch for the later stages."""
        stages = Counter(
            node for stage in self.stages for node in {x.node for x in stage.terms if not x.buffer}
        )
        stages.update(node for node in self._scratch if not stages[node])
        for_one_user: Counter[Node] = Counter()
        for node in self._nodes:
            for x in node.args:
                through = for_one_user[node] if node.op.kind is Kind.MOVE else 0
                for_one_user[x] = max(for_one_user[x], stages[node], through, 1)
        costs = self._costs_per_edge(GATHER_COST)
        forks = [node for node, count in stages.items() if count > max(1, for_one_user[node])]
        return {node for node in forks if costs.get(node, 0) >= COSTLY}

    def _whole(self, node: Node) -> Term:
        return self._term(node, view_of(node.shape), loop_axes(node.shape))

    def _term(self, node: Node, view: View, axes: Shape) -> Term:
        """`node` as a loop over `axes` sees it."""
        key = node, view, axes
        if key not in self._terms:
            is_spread = 0 in view.strides and node.op.kind is not Kind.MOVE
            is_kept = node in self._kept or (is_spread and self._costs.get(node, 0) >= COSTLY)
            term = None if is_kept else self._in_place(node, view, axes)
            self._terms[key] = term or self._from_scratch(node, view, axes)
        return self._terms[key]

    def _in_place(self, node: Node, view: View, axes: Shape) -> Term | None:
        """None if `node` cannot be computed element by element within this loop."""
        if node.op is LOAD:
            return Term(node, buffer=node.attrs["buffer"], view=view)
        if not node.args:
            return Term(node)
        views: list[View | None]
        if node.op is ops.reshape:
            views = [view]
        elif node.op is VIEW:
            views = [layout.compose(view, axes, node.shape, **node.attrs)]
        elif node.op.kind is Kind.ELEMENTWISE or node.op is ops.broadcast_to:
            strides = [layout.broadcast_strides(arg.shape, node.shape) for arg in node.args]
            views = [layout.compose(view, axes, node.shape, each) for each in strides]
        else:
            return None
        if None in views:
            return None
        args = [self._term(arg, seen, axes) for arg, seen in zip(node.args, views) if seen]
        return args[0] if node.op.kind is Kind.MOVE else Term(node, args)

    def _from_scratch(self, node: Node, view: View, axes: Shape) -> Term:
        """Have earlier stages put `node` into scratch, and read it there."""
        if node not in self._scratch:
            scratch = Buffer(node, Home.SCRATCH, self._row_length(node), node.dtype)
            self._scratch[node] = self._homes.get(node, scratch)
            self._sinks += self._writers(node, self._scratch[node])
        buffer = self._scratch[node]
        [writer, *_] = (sink for sink in self._sinks if sink.buffers[0] is buffer)
        is_same = node.op.kind is Kind.ELEMENTWISE and (writer.axes, writer.view) == (axes, view)
        return Term(node, writer.values if is_same else (), buffer, view)

    def _row_length(self, node: Node) -> int:
        """A product runs down a column. At a large power of two apart, rows evict one another."""
        is_operand = node in self._in_memory and node.op is not PRODUCT and node.ndim == 1
        is_aligned = node.size * node.dtype.itemsize % 256 == 0
        return node.size + 64 // node.dtype.itemsize * (is_operand and is_aligned)

    def _writers(self, node: Node, buffer: Buffer) -> list[Sink]:
        def write(part: Node, view: View, reducer: Reducer | None = None) -> Sink:
            return Sink(loop_axes(part.shape), [self._whole(part)], [buffer], view, reducer)

        first = node.args[0] if node.args else node
        if node.op is PRODUCT:
            return [self._product(node, buffer)]
        if node.op.kind is Kind.FOLD:
            strides = layout.broadcast_strides(node.shape, first.shape)
            return [write(first, view_of(first.shape, strides), FOLDS[node.op])]
        if node.op is PAD:
            self.padded.add(buffer)
            return [write(first, view_of(first.shape, **node.attrs))]
        if node.op is ops.concat:
            strides, axis, start, sinks = layout.c_strides(node.shape), node.attrs["axis"], 0, []
            for part in node.args:
                sinks.append(write(part, view_of(part.shape, strides, start * strides[axis])))
                start += part.shape[axis]
            return sinks
        axes, view = loop_axes(node.shape), view_of(node.shape)
        value = self._in_place(node, view, axes)
        assert value, "A loop over a node's own shape can always compute it."
        return [Sink(axes, [value], [buffer], view)]

    def _grouped(self) -> Iterator[list[Sink]]:
        """Sinks of one shape share a stage where they can, and so share their arithmetic."""
        waiting = list(self._sinks)
        reads = {sink: _reads(sink.values) for sink in waiting}

        def runnable(axes: Any) -> list[Sink]:
            unwritten = {buffer.node for sink in waiting for buffer in sink.buffers}
            chosen: list[Sink] = []
            for sink in waiting:
                at_hand = {other.buffers[0] for other in chosen}
                if (sink if sink.product is not None else sink.axes) == axes and all(
                    x.buffer
                    and (x.buffer.node not in unwritten or (x.args and x.buffer in at_hand))
                    for x in reads[sink]
                ):
                    chosen.append(sink)
            return chosen

        def merit(group: list[Sink]) -> tuple[bool, int]:
            completes_its_shape = len(group) == sum(
                x.axes == group[0].axes and x.product is None for x in waiting
            )
            return completes_its_shape, math.prod(group[0].axes)

        while waiting:
            # A product goes first, since it may let a stage take in more.
            products = filter(None, (runnable(x) for x in waiting if x.product is not None))
            shapes = dict.fromkeys(sink.axes for sink in waiting)
            group = next(products, None) or max(filter(None, map(runnable, shapes)), key=merit)
            waiting = [sink for sink in waiting if sink not in group]
            yield group


def _reads(values: Iterable[Term]) -> list[Term]:
    return [x for x in in_order(values, lambda x: () if x.buffer else x.args) if x.buffer]
