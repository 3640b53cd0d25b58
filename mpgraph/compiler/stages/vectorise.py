"""From a schedule to statements on vectors.

A kernel takes one node at a time, and runs each stage over that node's edges `first` to `last`.
`e` counts edges, `g` groups such as heads, and `f` features. A value is a *tile* of `groups x
lanes` numbers in vector registers, and is computed in the outermost loop in which it can be.
"""

from collections import Counter
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from mpgraph.autograd import ops
from mpgraph.autograd.node import CONSTANT
from mpgraph.compiler.layout import PER_EDGE, Buffer, Home, View
from mpgraph.compiler.loops import (
    OTHER,
    OWN,
    Assign,
    Code,
    Comment,
    For,
    Function,
    If,
    Statement,
    Variable,
)
from mpgraph.compiler.products import Product
from mpgraph.compiler.stages.per_row import EDGE_ID, SO_FAR
from mpgraph.compiler.stages.schedule import ProductStage, Schedule, Sink, Stage, Term, needs_node

# Every kernel's first arguments, after `chunk` and `worker`. Its buffers follow.
COMMON_ARGUMENTS = {
    **dict.fromkeys(["room", "footprint", "stages"], "int"),
    **dict.fromkeys(["chunks", "indptr", "nodes", "targets"], "int64"),
    **dict.fromkeys(["others", "edge_ids"], "int32"),
}
IN_SCRATCH, KEEP, KEPT = range(3)
LONGEST_INLINED = 3  # Operations. A longer expression gets a line of its own.
ROW_NAMES = {Home.OWN: "{}_{own}", Home.OTHER: "{}_{other}", Home.SHARED: "{}"}
ROWS = {Home.OWN: OWN, Home.TARGET: "target", Home.CHUNK: "chunk"}
ARRAY_NAMES = {Home.SCRATCH: "{}_scratch", Home.SHARED: "{}_in"}


class Scope(IntEnum):
    """How often a value changes, and so where it is computed."""

    KERNEL = 0
    ROW = 1
    EDGE = 2


class Tile(NamedTuple):
    """`groups x lanes` numbers. A count of 1 stands for every group, or every lane."""

    code: Any
    groups: int = 1
    lanes: int = 1
    scope: Scope = Scope.ROW

    def spread(self, groups: int, lanes: int, dtype: np.dtype | None = None) -> Any:
        """As `groups x lanes`. One number spreads by itself, unless `dtype` asks for the copies."""
        count = self.groups * self.lanes
        if count == groups * lanes or (count == 1 and dtype is None):
            return self.code
        if count == 1:
            return _full(self.code, groups * lanes, dtype)
        if self.lanes < lanes:
            return Code("repeat({}, {})", self.code, lanes)
        return Code("tile({}, {})", self.code, groups)


def _type_name(dtype: Any) -> str:
    return "boolean" if dtype.kind == "b" else dtype.name


def _full(value: Any, count: int, dtype: Any) -> Code:
    return Code("full({}, {}, {})", value, count, _type_name(dtype))


class Vectoriser:
    """A whole kernel. Its arguments are those in COMMON_ARGUMENTS, and then the attributes below.

    Attributes:
        indexes: The index arrays beyond the common ones: "blocks", "places", or a lookup's ids.
        arrays: The schedule's arrays.
        modes: For each product in scratch, whether to leave it there (IN_SCRATCH), or whether the
            array has a row for every edge, which is to be written (KEEP) or has been (KEPT).
    """

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.before: list[Statement] = []  # What is the same for all rows.
        buffers = [*schedule.read, *schedule.written.values()]
        used = [schedule.order.through(buffer) for buffer in buffers]
        used += ["blocks"] * schedule.in_blocks
        self.indexes: dict[Any, Any] = {
            x: x if isinstance(x, str) else Variable("{}_ids", x)
            for x in used
            if x is not None and x not in COMMON_ARGUMENTS
        }
        self.arrays = {
            node: Variable(ARRAY_NAMES.get(buffer.home, "{}"), node)
            for node, buffer in schedule.arrays.items()
        }
        products = [stage.result for stage in schedule.stages if isinstance(stage, ProductStage)]
        self.modes = {b: Variable("{}_mode", b.node) for b in products if b.home is Home.SCRATCH}
        self.bases: dict[Buffer, Any] = {b: Variable("{}_base", b.node) for b in self.modes}
        self.products: dict[Product, str] = {}  # With the name of each one's function.
        loop = self._over_blocks() if schedule.in_blocks else self._over_rows(buffers)
        own = [*self.indexes.values(), *self.arrays.values(), *self.modes.values()]
        parameters = ["chunk", "worker", *COMMON_ARGUMENTS, *own]
        helpers = [(name, product.function()) for product, name in self.products.items()]
        self.function = Function(parameters, [*self.before, loop], helpers)

    def index(self, buffer: Buffer) -> Any:
        index = self.schedule.order.through(buffer)
        return self.indexes.get(index, index)

    def row(self, buffer: Buffer, e: Any = "e") -> Any:
        """Edge e's row in a buffer that the walk goes through in order."""
        return e if buffer.home is Home.EDGE else Code("{} + {}", self.bases.get(buffer, "base"), e)

    def _over_rows(self, buffers: list[Buffer]) -> For:
        body = _start_of_row(buffers)
        if any(buffer.home is Home.SCRATCH for buffer in buffers):
            body.append(Assign("base", "worker * room - first"))
        for number, stage in enumerate(self.schedule.stages, 1):
            body += self._statements(stage) + self._pause(number)
        return For("row", Code("range(chunks[2 * chunk], chunks[2 * chunk + 1])"), body)

    def _over_blocks(self) -> For:
        body: list[Statement] = [
            Assign("start, stop", "indptr[blocks[block]], indptr[blocks[block + 1]]"),
            Assign("base", "worker * room - start"),
        ]
        for buffer, mode in self.modes.items():
            body.append(
                Assign(self.bases[buffer], Code(f"base if {{}} == {IN_SCRATCH} else 0", mode))
            )
        for number, stage in enumerate(self.schedule.stages, 1):
            title, *statements = self._statements(stage)
            buffers = [*(buffer for buffer, _ in stage.reads), *stage.written]
            if needs_node(stage):
                rows = Code("range(blocks[block], blocks[block + 1])")
                statements = [For("row", rows, _start_of_row(buffers) + statements)]
            else:
                statements.insert(0, Assign("first, last", "start, stop"))
            if skips := self.modes.get(self.schedule.only_for_product(stage)):
                statements = [If(Code(f"{{}} != {KEPT}", skips), statements)]
            body += [title, *statements, *self._pause(number)]
        return For("block", Code("range(chunks[2 * chunk], chunks[2 * chunk + 1])"), body)

    def _pause(self, number: int) -> list[Statement]:
        pause = If(Code("stages == {}", number), [Code("continue")])
        return [pause] if number in self.schedule.pauses else []

    def _statements(self, stage: Stage | ProductStage) -> list[Statement]:
        if isinstance(stage, Stage):
            return StageVectoriser(stage, self).statements()
        return self._product(stage)

    def _product(self, stage: ProductStage) -> list[Statement]:
        buffers = stage.operands[0], stage.matrix or stage.operands[1], stage.result
        heads = stage.node.args[0].size // stage.inner  # Each head of an edge is a row.
        steps = tuple(
            x.width // heads
            if x.home in PER_EDGE
            else self.schedule.spread_out.get(x.node, stage.columns)
            for x in buffers
        )
        is_outer, adds = stage.matrix is None, stage.result.home is Home.CHUNK
        dtype = stage.result.dtype.name
        product = Product(is_outer, stage.inner, stage.columns, steps, stage.tile, dtype, adds)
        name = self.products.setdefault(product, f"product{len(self.products) + 1}")
        arguments = [x for b in buffers for x in (self.arrays[b.node], self._start(b))]
        arguments += [Code("{} * {}", e, heads) if heads > 1 else e for e in ("first", "last")]
        title = Comment(Code("Find {}.", self.arrays[stage.result.node]))
        return [title, Code(f"{name}({', '.join(['{}'] * len(arguments))})", *arguments)]

    def _start(self, buffer: Buffer) -> Any:
        """Where a product finds the row of edge 0, or its matrix."""
        if buffer.home is Home.SCRATCH:
            return Code("{} * {}", self.bases.get(buffer, "base"), buffer.width)
        return Code("{} * {}", ROWS[buffer.home], buffer.width) if buffer.home in ROWS else 0


def _start_of_row(buffers: list[Buffer]) -> list[Statement]:
    homes = {buffer.home for buffer in buffers}
    return [
        Assign("first, last", "indptr[row], indptr[row + 1]"),
        *[Assign(OWN, "nodes[row]")] * (Home.OWN in homes),
        *[Assign("target", "targets[row]")] * (Home.TARGET in homes),
    ]


class StageVectoriser:
    """One stage: for each tile, what is the same for all edges, the edge loop, and the results."""

    def __init__(self, stage: Stage, kernel: Vectoriser) -> None:
        self.stage, self.kernel, self.schedule = stage, kernel, kernel.schedule
        self.arrays, before = kernel.arrays, kernel.before
        self.ids: dict[Any, Variable] = {}  # For each index array, this edge's entry.
        axes, self.edges, _, _ = stage.tiling
        *_, self.group, self.lane = axes
        self.groups = self.edges if self.edges > 1 else self.group.tile
        counters = [*(f"d{i}" for i in range(len(axes) - 2)), "g", "f"]
        self.loops = {c: axis for c, axis in zip(counters, axes) if axis.tile < axis.length}
        self.uses = Counter(x for term in stage.terms for x in stage.operands(term))
        self.uses.update(value for sink in stage.sinks for value in sink.values)
        self.known: dict[Term, Tile] = {}
        self.states: dict[Buffer, Variable] = {}
        self.code: dict[Scope, list[Any]] = {Scope.KERNEL: before, Scope.ROW: [], Scope.EDGE: []}
        self.after: list[Statement] = []
        self.indexed: dict[tuple[Buffer, View], None] = {}

    def statements(self) -> list[Statement]:
        sinks = self.stage.sinks
        for sink in sinks:
            (self._write if sink.is_per_edge else self._reduce)(sink)
        span = Code(
            "range(first, last, {})" if self.edges > 1 else "range(first, last)", self.edges
        )
        edge_loop = For("e", span, self._look_up() + self.code[Scope.EDGE])
        body = [*self.code[Scope.ROW], edge_loop, *self.after]
        for counter, axis in reversed(self.loops.items()):
            tiles = Code("range(0, {}, {})", axis.length, axis.tile)
            if axis.length % axis.tile:
                overlap = Assign(counter, Code("min({}_new, {})", counter, axis.length - axis.tile))
                body = [For(f"{counter}_new", tiles, [overlap, *body])]
            else:
                body = [For(counter, tiles, body)]
        results = list(dict.fromkeys(self.arrays[b.node] for sink in sinks for b in sink.buffers))
        pace = f", {self.edges} edges at a time" if self.edges > 1 else ""
        title = Code(f"Find {' and '.join(['{}'] * len(results))}{pace}.", *results)
        return [Comment(title), *(x for sink in sinks for x in self._clear(sink)), *body]

    def _assign(self, variable: Variable, tile: Tile) -> Tile:
        self.code[tile.scope].append(Assign(variable, tile.code))
        return tile._replace(code=variable)

    # ---- Addresses

    def _look_up(self) -> list[Statement]:
        """The start of the edge loop: this edge's rows, and a call for those of a later edge."""
        _, edges, prefetch_from, ahead = self.stage.tiling
        entries: list[Statement] = [Assign(x, Code("{}[e]", ids)) for ids, x in self.ids.items()]
        if not (self.indexed and ahead):
            return entries
        fetches: list[Statement] = []
        for buffer, view in self.indexed:
            groups, lanes = self._extent(buffer, view)
            ids = self.kernel.index(buffer)
            at = self._address(buffer, view, Code("{}[ahead]", ids))
            count = lanes if edges > 1 else groups * lanes
            fetches.append(Code("prefetch({}, {}, {})", self.arrays[buffer.node], at, count))
        if edges > 1:
            span = Code("range(e + {}, min(e + {}, len({})))", ahead, ahead + edges, ids)
            return [If(Code("footprint > {}", prefetch_from), [For("ahead", span, fetches)])]
        later = Assign("ahead", Code("min(e + {}, len({}) - 1)", ahead, ids))
        return [If(Code("footprint > {}", prefetch_from), [later, *fetches]), *entries]

    def _row(self, buffer: Buffer) -> Any:
        if (ids := self.kernel.index(buffer)) is not None:
            return self.ids.setdefault(ids, OTHER if ids == "others" else Variable("i"))
        if buffer.home in PER_EDGE:
            return self.kernel.row(buffer)
        return ROWS.get(buffer.home)

    def _address(self, buffer: Buffer, view: View, row: Any = None) -> Code:
        steps = [(row or self._row(buffer), buffer.width)]
        if buffer.home is Home.SCATTERED:
            copy = Code("len({}) // (len(chunks) // 2) * chunk", self.arrays[buffer.node])
            steps.append((self._assign(Variable("copy"), Tile(copy, scope=Scope.KERNEL)).code, 1))
        steps += [(counter, axis.stride(view)) for counter, axis in self.loops.items()]
        steps = [(counter, step) for counter, step in steps if counter and step]
        terms = ["{}" if step == 1 else f"{{}} * {step}" for _, step in steps]
        terms += [str(view.offset)] * (view.offset != 0 or not terms)
        return Code(" + ".join(terms), *(counter for counter, _ in steps))

    def _extent(self, buffer: Buffer, view: View) -> tuple[int, int]:
        """How many groups and lanes of a tile differ in this view."""
        varies = buffer.home in PER_EDGE if self.edges > 1 else self.group.stride(view)
        return self.groups if varies else 1, self.lane.tile if self.lane.stride(view) else 1

    def _transfer(self, buffer: Buffer, view: View, stored: Any = None) -> Code:
        """Loads a tile, or stores one."""
        array, (groups, lanes) = self.arrays[buffer.node], self._extent(buffer, view)
        if self.schedule.order.jumps(buffer):
            self.indexed[buffer, view] = None
            if self.edges > 1:
                call = ("scatter" if stored else "gather") + "({}, {}, e, last, {}, {})"
                return Code(call, array, self.kernel.index(buffer), groups, stored or lanes)
        left = f", (last - e) * {lanes}" if self.edges > 1 and buffer.home is Home.EDGE else ""
        call = f"{'store' if stored else 'load'}({{}}, {{}}, {{}}{left})"
        return Code(call, array, self._address(buffer, view), stored or groups * lanes)

    # ---- Values

    def _value(self, term: Term) -> Tile:
        if term not in self.known:
            self.known[term] = self._new_value(term)
        return self.known[term]

    def _new_value(self, term: Term) -> Tile:
        node = term.node
        if term.buffer:
            stored_here = self.stage.operands(term)
            return (
                self._value(stored_here[0]) if stored_here else self._load(term.buffer, term.view)
            )
        if node.op is CONSTANT:
            return Tile(_full(_number(term), 1, node.dtype), scope=Scope.KERNEL)
        if node.op is SO_FAR:
            return Tile(self.states[node.attrs["buffer"]], self.groups, self.lane.tile, Scope.EDGE)
        if node.op is EDGE_ID:
            left = ", last - e" * (self.edges > 1)
            ids = (
                "arange(e, {})"
                if self.schedule.order.is_given
                else f"load(edge_ids, e, {{}}{left})"
            )
            code = Code("cast({}, uint32)", Code(ids, self.edges))
            return self._assign(Variable("edge_id"), Tile(code, self.edges, scope=Scope.EDGE))
        tile = self._operation(term)
        if tile.scope < Scope.EDGE or self.uses[term] > 1 or tile.code.operations > LONGEST_INLINED:
            return self._assign(Variable("{}", node), tile)
        return tile

    def _load(self, buffer: Buffer, view: View) -> Tile:
        scope = Scope.EDGE if buffer.home in PER_EDGE else Scope.ROW
        if buffer.home is Home.SHARED and not any(x.stride(view) for x in self.loops.values()):
            scope = Scope.KERNEL
        tile = Tile(self._transfer(buffer, view), *self._extent(buffer, view), scope)
        return self._assign(Variable(ROW_NAMES.get(buffer.home, "{}_e"), buffer.node), tile)

    def _operation(self, term: Term) -> Tile:
        node, args = term.node, [self._value(arg) for arg in term.args]
        groups, lanes = max(arg.groups for arg in args), max(arg.lanes for arg in args)
        codes = [arg.spread(groups, lanes) for arg in args]
        # A plain number takes the dtype of the operand beside it.
        first = int(node.op is ops.where)
        if any(arg.node.op is not CONSTANT for arg in term.args[first:]):
            for i, arg in enumerate(term.args):
                if arg.node.op is CONSTANT and i >= first:
                    codes[i] = _number(arg)
        template = (node.op.template or "").replace("{dtype}", _type_name(node.dtype))
        return Tile(Code(template, *codes), groups, lanes, max(arg.scope for arg in args))

    def _whole_tile(self, term: Term) -> Any:
        return self._value(term).spread(self.groups, self.lane.tile, term.node.dtype)

    def _where(self, test: Tile, code: Any, otherwise: Any) -> Code:
        return Code("where({}, {}, {})", test.spread(self.groups, self.lane.tile), code, otherwise)

    def _without_overlap(self, code: Any, start: Any) -> Any:
        """Replace with `start` what the tile before has already counted."""
        for counter, axis in self.loops.items():
            if axis.length % axis.tile:
                is_new = Code(f"arange({counter}, {axis.tile}) >= {counter}_new")
                extent = (1, axis.tile) if counter == "f" else (axis.tile, 1)
                code = self._where(Tile(is_new, *extent), code, start)
        return code

    # ---- Per-edge results

    def _folds_across_tiles(self, sink: Sink) -> bool:
        unmoved = any(not axis.stride(sink.view) for axis in self.loops.values())
        return sink.buffers[0].home is Home.SCRATCH and unmoved

    def _clear(self, sink: Sink) -> list[Statement]:
        buffer = sink.buffers[0]
        if not (self._folds_across_tiles(sink) or buffer in self.schedule.padded):
            return []
        [start] = sink.reducer.starts([buffer.dtype]) if sink.reducer else [0]
        span = Code("range((base + first) * {0}, (base + last) * {0})", buffer.width)
        return [For("j", span, [Code("{}[j] = {}", self.arrays[buffer.node], start)])]

    def _write(self, sink: Sink) -> None:
        [buffer], code = sink.buffers, self._whole_tile(sink.values[0])
        if buffer.home is Home.SCATTERED:
            code = Code(
                "{} + {}", self._transfer(buffer, sink.view), self._without_overlap(code, 0)
            )
        elif sink.reducer:
            combine: Any = sink.reducer.combine
            groups, lanes = self._extent(buffer, sink.view)
            partial = self._folds_across_tiles(sink)
            if partial:
                code = self._without_overlap(code, sink.reducer.starts([buffer.dtype])[0])
            if lanes < self.lane.tile:
                code = Code(f"fold_{combine}({{}}, {{}})", code, self.lane.tile)
            if groups < self.groups:
                code = Code(f"fold_{combine}({{}}, {{}}, {{}})", code, self.groups, lanes)
            if partial:
                code = Code(combine.template, self._transfer(buffer, sink.view), code)
        self.code[Scope.EDGE].append(self._transfer(buffer, sink.view, code))

    # ---- Per-node results

    def _reduce(self, sink: Sink) -> None:
        """Keep the state in registers during the edge loop, and store it afterwards."""
        assert sink.reducer
        count, inside = self.groups * self.lane.tile, self.code[Scope.EDGE]
        for buffer, start in zip(
            sink.buffers, sink.reducer.starts([b.dtype for b in sink.buffers])
        ):
            self.states[buffer] = Variable("{}_so_far", buffer.node)
            self._assign(self.states[buffer], Tile(_full(start, count, buffer.dtype)))
        states = [self.states[buffer] for buffer in sink.buffers]
        if sink.reducer.combine is ops.add and self.edges == 1:  # `+=` fuses a multiply with it.
            inside.append(Assign(states[0], self._whole_tile(sink.values[0].args[1]), "+="))
        else:
            updates = [self._whole_tile(value) for value in sink.values]
            if self.edges > 1:  # The last few edges of a node do not fill the vector.
                exists = Tile(Code("arange(0, {}) < last - e", self.edges), self.edges)
                updates = [self._where(exists, new, old) for new, old in zip(updates, states)]
            pairs = ", ".join(["{}"] * len(states))
            inside.append(Code(f"{pairs} = {pairs}", *states, *updates))
        self.after += [self._finish(sink, buffer) for buffer in sink.buffers]

    def _finish(self, sink: Sink, buffer: Buffer) -> Code:
        assert sink.reducer
        code: Any = self.states[buffer]
        if self.edges > 1:
            fold = f"fold_{sink.reducer.combine}({{}}, {{}}, {{}})"
            code = Code(fold, code, self.edges, self.lane.tile)
        if sink.reducer.averages:
            code = Code("{} / (last - first)", code)
        if buffer.home is Home.CHUNK:
            code = Code(
                "{} + {}", self._transfer(buffer, sink.view), self._without_overlap(code, 0)
            )
        return self._transfer(buffer, sink.view, code)


def _number(term: Term) -> Any:
    return CONSTANT.forward(**term.node.attrs).item()
