"""From a kernel's nodes to what it computes for one edge, or for one row of a plain array.

The result is a graph again, with axis 0 taken away: `[E, 8, 4]` becomes `[8, 4]`. Its leaves load
a row of a buffer, and it has only operations that a kernel has a spelling for.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mpgraph.autograd import ops, passing
from mpgraph.autograd.node import CONSTANT, Node, build, in_order, leaf
from mpgraph.autograd.ops import Kind, Op, Shape
from mpgraph.autograd.reducers import SUM, Reducer
from mpgraph.compiler.graphs import is_reduce, is_total, rewrite, row_operands, width, works_by_rows
from mpgraph.compiler.layout import Buffer, Home
from mpgraph.compiler.library import typed_outer_sum
from mpgraph.compiler.stages.optimise import join_reshapes
from mpgraph.compiler.stages.partition import Step


def _own_op(name: str, kind: Kind = Kind.INDEXED) -> Op:
    return Op(name, NotImplementedError, kind=kind, cost=0)


LOAD = _own_op("load")
EDGE_ID = _own_op("edge_id")
SO_FAR = _own_op("so_far")  # A reduction's state, before this edge.
# Slices and transposes: element i of the result is element `offset + i . strides` of the operand.
VIEW = _own_op("view", Kind.MOVE)
PAD = _own_op("pad", Kind.MOVE)  # The reverse, with zeros around it.
# These two take a block of edges at a time: a row times `matrix`, and the sum of outer products.
PRODUCT = Op("product", NotImplementedError, kind=Kind.PRODUCT, cost=0)
OUTER_SUM = Op("outer_sum", NotImplementedError, kind=Kind.PRODUCT, cost=0)


class Output(NamedTuple):
    """Without a `reducer`, one value to store. With one, the state after this edge."""

    buffers: list[Buffer]
    values: list[Node]
    reducer: Reducer | None = None


class Unfusable(Exception):
    """No kernel can compute this. The message says why."""


def is_flat(step: Step) -> bool:
    """Whether nothing tells one axis from another, so that one kernel serves every shape."""
    sizes = set()
    for node in step.nodes:
        if is_total(node):
            fits = node.op is ops.total and node.size == 1
        else:
            moves = (ops.reshape, ops.broadcast_to, passing.as_edges)
            fits = node.op.kind is Kind.ELEMENTWISE or node.op in moves
            sizes.add(node.size)
        rows = set(row_operands(node))
        sizes.update(x.size for x in rows)
        if not fits or any(x.size != 1 for x in node.args if x not in rows):
            return False
    return len(sizes) == 1


class PerRow:
    """`outputs` say what to write. `buffers` are the arrays that they read and write."""

    def __init__(self, step: Step) -> None:
        assert step.loop
        self.by_type, self.is_flat = isinstance(step.loop.end, Node), is_flat(step)
        self.end = step.loop.end if isinstance(step.loop.end, str) else "dst"
        self._ends: dict[str, Node] = {}  # A gather that stands for the ids at each end.
        self.buffers: dict[tuple[Any, ...], Buffer] = {}
        self._rows: dict[Node, Node] = {}
        self._counters: dict[int, Node] = {}
        for node in step.nodes:
            if works_by_rows(node):
                self._rows[node] = self._one_row(node)

        outputs = []
        siblings: dict[Any, dict[int, Node]] = {}  # The parts of each reduction's state.
        for node in step.outputs:
            if is_reduce(node):
                key = *map(id, node.args), node.attrs["reducer"]
                siblings.setdefault(key, {})[node.attrs.get("part", 0)] = node
            elif node.op in (ops.outer_sum, typed_outer_sum):
                home = Home.CHUNK if node.op is ops.outer_sum else Home.TARGET
                operands, shape = self._operands(node, node.args[:2]), node.shape[-2:]
                total = Node(OUTER_SUM, operands, {}, shape, node.dtype)
                outputs.append(Output([self._buffer(node, home, total.size)], [total], SUM))
            elif node.op is ops.scatter:
                buffer = self._buffer(node, Home.SCATTERED, ids=node.args[1])
                outputs.append(Output([buffer], self._operands(node, node.args[:1]), SUM))
            elif is_total(node):
                outputs.append(self._reduction([node], node.args, SUM, Home.CHUNK))
            else:
                outputs.append(Output([self._buffer(node, Home.EDGE)], [self._rows[node]]))
        outputs[:0] = [self._reduce(parts) for parts in siblings.values()]

        values = [value for output in outputs for value in output.values]
        try:
            plain = rewrite(values, self._spelled_out, join_reshapes)
        except TypeError as error:
            raise Unfusable(f"kernels cannot follow one of its operations: {error}") from error
        self.outputs = [x._replace(values=[plain[v] for v in x.values]) for x in outputs]
        for node in in_order([plain[value] for value in values]):
            _check(node)

    def _buffer(self, node: Node, home: Home, size: int | None = None, ids: Any = None) -> Buffer:
        if size is None:
            size = node.size if home is Home.SHARED else 1 if self.is_flat else width(node)
        return self.buffers.setdefault(
            (node, home, id(ids)), Buffer(node, home, size, node.dtype, ids)
        )

    def _load(self, node: Node, home: Home, shape: Shape, ids: Node | None = None) -> Node:
        shape = () if self.is_flat else shape
        return Node(LOAD, (), {"buffer": self._buffer(node, home, ids=ids)}, shape, node.dtype)

    def _operands(self, node: Node, args: Any) -> list[Node]:
        rows, operands = set(row_operands(node)), []
        for x in args:
            if x in rows:
                is_here = x in self._rows
                operands.append(self._rows[x] if is_here else self._load(x, Home.EDGE, x.shape[1:]))
            elif x.op is CONSTANT:
                operands.append(x)
            else:
                operands.append(self._load(x, Home.SHARED, x.shape[x.ndim == node.ndim :]))
        return operands

    def _one_row(self, node: Node) -> Node:
        if node.op is passing.gather and self.by_type:
            ids = self._ends.setdefault(node.attrs["end"], node)
            return self._load(node.args[0], Home.LOOKED_UP, node.shape[1:], ids)
        if node.op is passing.gather:
            home = Home.OWN if node.attrs["end"] == self.end else Home.OTHER
            return self._load(node.args[0], home, node.shape[1:])
        if node.op is ops.lookup:
            return self._load(node.args[0], Home.LOOKED_UP, node.shape[1:], node.args[1])
        if node.op.kind is Kind.PRODUCT:
            matrix = self._buffer(node.args[1], Home.SHARED if node.op is ops.matmul else Home.OWN)
            operand, attrs = self._operands(node, node.args[:1]), {"matrix": matrix, "node": node}
            return Node(PRODUCT, operand, attrs, node.shape[1:], node.dtype).named(node.name)
        if node.op is passing.edge_ids:
            return Node(EDGE_ID, (), {}, (), node.dtype).reshape(node.shape[1:])
        args = self._operands(node, node.args)
        if node.op is passing.as_edges or (self.is_flat and node.op.kind is Kind.MOVE):
            return args[0]
        attrs = {key: _without_rows(key, value) for key, value in node.attrs.items()}
        return build(node.op, args, attrs).named(node.name)

    def _reduce(self, parts: dict[int, Node]) -> Output:
        """The whole state is written, even if the graph asks for only some of its `parts`."""
        first = next(iter(parts.values()))
        lifted, reducer = first.args[:-1], first.attrs["reducer"]
        if not reducer.elementwise:
            raise Unfusable("the reducer's combine does not work element by element")
        inbox = passing.Inbox(first.args[-1], self.end, first.shape[0])
        nodes = [parts.get(i, x) for i, x in enumerate(inbox.states(lifted, reducer))]
        return self._reduction(nodes, lifted, reducer, Home.TARGET)

    def _reduction(self, nodes: list[Node], lifted: Any, reducer: Reducer, home: Home) -> Output:
        values = self._operands(nodes[0], lifted)
        buffers = [self._buffer(node, home, x.size) for node, x in zip(nodes, values)]
        states = [
            Node(SO_FAR, (), {"buffer": b}, x.shape, x.dtype) for b, x in zip(buffers, values)
        ]
        merged = reducer.merge(states, values)
        shaped = [ops.broadcast_to(x, shape=like.shape) for x, like in zip(merged, values)]
        return Output(buffers, [x.astype(b.dtype) for x, b in zip(shaped, buffers)], reducer)

    def _spelled_out(self, node: Node) -> Node | None:
        op = node.op
        if op.kind in (Kind.ELEMENTWISE, Kind.ALONG_AXIS) and not op.template:
            return op.forward(*node.args, **node.attrs).astype(node.dtype).named(node.name)
        if op is ops.positions:
            edge = Node(EDGE_ID, (), {}, (), node.dtype)
            return edge if node.size == 1 else edge * node.size + ops.positions_in_row(node.args[0])
        if op is ops.positions_in_row:
            numbers = leaf(np.arange(node.size, dtype=np.uint32)).named("count")
            return self._load(
                self._counters.setdefault(node.size, numbers), Home.SHARED, node.shape
            )
        if op in (ops.window, ops.transpose, ops.split):
            return _strided(VIEW, node, op, node.args[0].shape)
        return _strided(PAD, node, ops.window, node.shape) if op is ops.pad else None


def _without_rows(key: str, value: Any) -> Any:
    if key in ("shape", "ranges"):
        return value[1:]
    if key == "axes":
        return tuple(i - 1 for i in value[1:])
    if key == "axis":
        return value - 1 if isinstance(value, int) else tuple(i - 1 for i in value)
    return value


def _strided(new_op: Op, node: Node, pick: Op, whole: Shape) -> Node:
    """NumPy works out the offset and strides, on an array of each element's own position."""
    picked = pick.forward(np.arange(math.prod(whole)).reshape(whole), **node.attrs)
    if picked.size == math.prod(whole) and picked.flags.c_contiguous:
        return node.args[0].reshape(node.shape)
    offset = int(picked.flat[0]) if picked.size else 0
    strides = tuple(stride // picked.itemsize for stride in picked.strides)
    return Node(new_op, node.args, {"offset": offset, "strides": strides}, node.shape, node.dtype)


def _check(node: Node) -> None:
    kind = node.dtype.kind
    if kind not in "biu" and node.dtype.char not in "fd":
        raise Unfusable(f"kernels do not compute in {node.dtype}")
    if not node.size:
        raise Unfusable("a feature axis is empty")
    if node.op is ops.power and kind != "f":
        raise Unfusable("kernels have no power of integers")
    if node.op is ops.add and kind == "b":
        raise Unfusable("kernels do not add booleans")
    if node.op.kind is Kind.INDEXED and node.op not in _LEAVES:
        raise Unfusable(f"kernels have no {node.op}")


_LEAVES = (LOAD, EDGE_ID, SO_FAR, CONSTANT)
