"""Expressions: what is computed for one edge. Shapes and axes here leave out the edge axis."""

import functools
import inspect
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import Tensor, ops
from mpgraph.autograd.ops import Kind, Op
from mpgraph.autograd.spelling import ArrayLike

Shape = tuple[int, ...]


class Place:
    """Where a value lives. These are bits: an expression lives wherever any of its inputs does."""

    SHARED, SRC, DST, EDGE = 0, 1, 2, 4


PLACE_OF = {"src": Place.SRC, "dst": Place.DST}
END_OF = {Place.SRC: "src", Place.DST: "dst"}

# The engine's own operations, beside those of the op table.
INPUT = Op("input", NotImplementedError, kind=Kind.OTHER, cost=0)
CONSTANT = Op("constant", NotImplementedError, kind=Kind.OTHER, cost=0)
EDGE_ID = Op("edge_id", NotImplementedError, kind=Kind.OTHER, cost=0)
EDGE_SOFTMAX = Op("edge_softmax", NotImplementedError, [None], kind=Kind.OTHER, cost=20)
# A softmax whose row maximum and total are known. The total is at least 1, unless every score is
# -inf, and then the weights are 0.
WEIGHT = Op(
    "weight", lambda score, top, total, end: np.exp(score - top) / np.maximum(total, 1), cost=22
)
KEEP = Op("keep", lambda x: x, [lambda g, *_: g], "{}", cost=0)  # Compute once, read again.
# Slices and transposes: element i of the result is element `offset + i . strides` of the operand.
VIEW = Op(
    "view",
    NotImplementedError,
    [
        lambda g, out, x, shape, offset, strides: UNVIEW(
            g, shape=x.shape, offset=offset, strides=strides
        )
    ],
    kind=Kind.MOVE,
    cost=0,
)
UNVIEW: Op = Op("unview", NotImplementedError, kind=Kind.MOVE, cost=0)  # Zeros around the view.
_PER_EDGE = frozenset([EDGE_SOFTMAX, EDGE_ID, ops.dropout])  # Whatever their operands are.


class Expr(ArrayLike):
    """A node of an expression.

    An INPUT either has a `source` (a Tensor, while the user's function runs) or names a `slot` of
    a plan. `cost` counts the arithmetic since the last fold, and `nodes` bounds the node count.
    """

    __slots__ = (
        "args",
        "attrs",
        "cost",
        "dtype",
        "label",
        "nodes",
        "op",
        "place",
        "settled",
        "shape",
        "source",
        "tracked",
    )
    rank = 3

    def __init__(
        self, op: Op, args: Sequence["Expr"], attrs: dict[str, Any], shape: Shape, dtype: np.dtype
    ) -> None:
        self.op, self.args, self.attrs, self.shape, self.dtype = op, args, attrs, shape, dtype
        place, cost, nodes, tracked = Place.SHARED, op.cost, 1, False
        for arg in args:
            place |= arg.place
            cost += arg.cost
            nodes += arg.nodes
            tracked |= arg.tracked
        self.place: int = place | Place.EDGE if op in _PER_EDGE else place
        self.cost: int = 0 if op.kind is Kind.FOLD else cost
        self.nodes: int = nodes
        self.tracked: bool = tracked and dtype.kind == "f" and op is not ops.detach
        self.source: Any = None
        self.label = ""  # What to call it in a printed kernel.
        self.settled: Expr | None = None  # See `rewrites.hoist`.

    def apply(self, op: Op, args: Sequence[Any], attrs: dict[str, Any]) -> "Expr":
        """Python numbers come from gradient rules and composites, so they are constants."""
        kinds: Any = tuple(arg.dtype if isinstance(arg, Expr) else type(arg) for arg in args)
        operands = [
            arg.astype(dtype) if isinstance(arg, Expr) else constant(arg, dtype)
            for arg, dtype in zip(args, ops.operand_dtypes(op, kinds))
        ]
        return build(op, operands, attrs)

    def labelled(self, label: str) -> "Expr":
        self.label = self.label or label
        return self

    def __repr__(self) -> str:
        return f"{self.label or self.op.name}{list(self.shape)}"


def leaf(slot: Hashable, place: int, shape: Shape, dtype: np.dtype, tracked: bool = False) -> Expr:
    expr = Expr(INPUT, (), {"slot": slot}, shape, dtype)
    expr.place, expr.tracked = place, tracked
    return expr


def bind(
    tensor: Tensor, place: int, recording: bool, label: str = "", shape: Shape | None = None
) -> Expr:
    """An input that holds the Tensor as it is now, whatever an optimiser assigns to it later."""
    tracked = recording and tensor.requires_grad
    tensor = tensor if tensor.rank else tensor.snapshot(tracked)
    if shape is None:
        shape = tensor.shape if place == Place.SHARED else tensor.shape[1:]
    expr = leaf(None, place, shape, tensor.dtype, tracked)
    expr.source, expr.label = tensor, label
    return expr


def constant(value: float, dtype: np.dtype) -> Expr:
    return Expr(CONSTANT, (), {"value": dtype.type(value).item()}, (), dtype)


@functools.lru_cache(maxsize=4096)
def broadcast_shapes(*shapes: Shape) -> Shape:
    return np.broadcast_shapes(*shapes)


def build(op: Op, args: Sequence[Expr], attrs: dict[str, Any]) -> Expr:
    """`op` on operands that already have the right dtypes."""
    first = args[0]
    shape, dtype = first.shape, args[-1].dtype
    if op.kind is Kind.ELEMENTWISE:
        shape = broadcast_shapes(*[arg.shape for arg in args])
        dtype = np.dtype(bool) if op.test else attrs.get("dtype", dtype)
        if op is ops.absolute and dtype.kind == "c":
            dtype = np.finfo(dtype).dtype
    elif op.kind is Kind.FOLD:
        shape = tuple(1 if i in attrs["axis"] else n for i, n in enumerate(shape))
    elif op is ops.concat:
        axis = attrs["axis"]
        shape = (*shape[:axis], sum(arg.shape[axis] for arg in args), *shape[axis + 1 :])
    elif op is ops.index or op is ops.transpose:
        return _view(op, first, attrs)
    elif op is ops.lanes:
        return leaf(("lanes", first.size), Place.SHARED, shape, np.dtype(np.uint32))
    elif op is ops.positions:
        edge_id = Expr(EDGE_ID, (), {}, (), np.dtype(np.uint32))
        return edge_id if first.size == 1 else edge_id * first.size + ops.lanes(first)
    elif "shape" in attrs:
        shape = attrs["shape"]
        if op is ops.reshape and first.op is ops.reshape:
            return first.args[0].reshape(shape)
        if op is not VIEW and op is not UNVIEW and shape == first.shape:
            return first
    return Expr(op, args, attrs, shape, dtype)


def _view(op: Op, x: Expr, attrs: dict[str, Any]) -> Expr:
    """NumPy works out the offset and strides, on an array of each element's own position."""
    numbered = np.arange(x.size).reshape(x.shape)
    picked = np.asarray(op.forward(numbered, **attrs))
    if picked.size == x.size and picked.flags.c_contiguous:
        return x.reshape(picked.shape)
    offset = int(picked.flat[0]) if picked.size else 0
    strides = tuple(stride // picked.itemsize for stride in picked.strides)
    return Expr(
        VIEW,
        [x],
        {"shape": picked.shape, "offset": offset, "strides": strides},
        picked.shape,
        x.dtype,
    )


def composed(expr: Expr) -> Expr:
    """A composite, as the operations of its `forward`. Its scalars take their parameters' names."""
    for arg, name in zip(expr.args[1:], inspect.getfullargspec(expr.op.forward).args[1:]):
        arg.labelled(name)
    return expr.op.forward(*expr.args, **expr.attrs).astype(expr.dtype)


def in_order(roots: Iterable[Expr]) -> list[Expr]:
    """Every node once, operands first."""
    return list(_visit(roots, {}))


def _visit(exprs: Iterable[Expr], ordered: dict[Expr, None]) -> dict[Expr, None]:
    # Not a closure: one that calls itself is a reference cycle, and would keep the inputs alive.
    for expr in exprs:
        if expr not in ordered:
            if expr.args:
                _visit(expr.args, ordered)
            ordered[expr] = None
    return ordered


def transform(roots: Sequence[Expr], change: Callable[[Expr], Expr]) -> list[Expr]:
    """Rebuild from the leaves up, passing each node through `change` once."""
    new: dict[Expr, Expr] = {}
    for expr in in_order(roots):
        args = [new[arg] for arg in expr.args]
        rebuilt = expr
        if any(a is not b for a, b in zip(args, expr.args)):
            rebuilt = Expr(expr.op, args, expr.attrs, expr.shape, expr.dtype).labelled(expr.label)
        new[expr] = change(rebuilt)
    return [new[root] for root in roots]


def merge_equal(roots: Sequence[Expr]) -> list[Expr]:
    """The same expressions, in which whatever is computed twice is one node."""
    seen: dict[Hashable, Expr] = {}

    def merge(expr: Expr) -> Expr:
        key = (expr.op, *map(id, expr.args), repr(expr.attrs), expr.place, expr.shape, expr.dtype)
        return seen.setdefault(key, expr)

    return transform(roots, merge)


Signature = tuple[tuple[Any, ...], ...]


def split(root: Expr) -> tuple[Signature, list[Expr]]:
    """An expression's structure, by which its plan is cached, and the inputs that hold its data."""
    numbers: dict[Expr, int] = {}
    entries: list[tuple[Any, ...]] = []
    inputs: list[Expr] = []
    for expr in in_order([root]):
        numbers[expr] = len(entries)
        if expr.op is INPUT:
            slot = expr.attrs["slot"] if expr.source is None else len(inputs)
            entries.append((INPUT, slot, expr.place, expr.shape, expr.dtype, expr.tracked))
            if expr.source is not None:
                inputs.append(expr)
        else:
            args = tuple(map(numbers.__getitem__, expr.args))
            entries.append((expr.op, args, tuple(expr.attrs.items()), expr.shape, expr.dtype))
    return tuple(entries), inputs


def join(signature: Signature) -> Expr:
    """The expression that `split` described, with numbered slots for inputs."""
    nodes: list[Expr] = []
    for op, *rest in signature:
        if op is INPUT:
            nodes.append(leaf(*rest))
        else:
            args, attrs, shape, dtype = rest
            nodes.append(Expr(op, [nodes[i] for i in args], dict(attrs), shape, dtype))
    return nodes[-1]


def c_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))
