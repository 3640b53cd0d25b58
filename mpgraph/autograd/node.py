"""The graph of a computation. `relu(x @ w)` is a node whose operand is the node `x @ w`.

Building a node checks shapes and dtypes, and computes nothing. Values with a row per edge and
values with a row per node are nodes of the same graph.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import ops
from mpgraph.autograd.ops import Kind, Op, Shape
from mpgraph.autograd.spelling import ArrayLike

INPUT = Op("input", NotImplementedError, kind=Kind.INDEXED, cost=0)
# The number is kept as bytes: as a key, 0.0 would equal -0.0, and NaN would not equal itself.
CONSTANT = Op(
    "constant", lambda bits, dtype: np.frombuffer(bits, dtype)[0], kind=Kind.INDEXED, cost=0
)
OBJECT = np.dtype(object)  # Of an input that is no array, such as a graph's edges.
NUMBERS = int | float | complex | np.number | np.bool_
clock = itertools.count()


class Node(ArrayLike):
    """`op(*args, **attrs)`. What a node stands for never changes.

    Attributes:
        tracked: Whether a gradient can flow from it to an input that needs one.
        per_edge: Whether axis 0 counts a graph's edges.
        time: When it was made, by `clock`.
        depth: The longest chain of node-row operations, ending here, that had no value then.
        value: Its array, once that has been computed.
        kept: The result of a product on edges that a kernel has kept for later kernels.
        run: The compiled run that computed the value, if one did, and `position` its place there.
        owner: A weak reference to the Tensor that collects its gradient.
        holder: A weak reference to the Tensor that was last made of it.
        name: What to call it in print.
    """

    __slots__ = (
        *("op", "args", "attrs", "shape", "dtype", "tracked", "per_edge", "time", "depth"),
        *("value", "kept", "run", "position", "owner", "holder", "name"),
    )
    dispatch_priority = 3
    position: int
    depth: int

    def __init__(
        self, op: Op, args: Sequence["Node"], attrs: dict[str, Any], shape: Shape, dtype: np.dtype
    ) -> None:
        tracked, per_edge, depth = False, False, 0
        for arg in args:
            tracked |= arg.tracked
            per_edge |= arg.per_edge
            if arg.depth > depth and arg.value is None:
                depth = arg.depth
        if op.per_edge is not None:
            per_edge = op.per_edge
        elif per_edge and op.kind is Kind.FOLD:
            per_edge = 0 not in attrs["axis"]
        self.op, self.args, self.attrs, self.shape, self.dtype = op, args, attrs, shape, dtype
        self.tracked: bool = tracked and dtype.kind == "f" and bool(op.grads)
        self.per_edge: bool = per_edge
        self.time, self.depth = next(clock), depth + (not per_edge)
        self.value: Any = None
        self.kept: Any = None
        self.run: Any = None
        self.owner: Any = None
        self.holder: Any = None
        self.name = ""

    def apply(self, op: Op, args: Sequence[Any], attrs: dict[str, Any]) -> "Node":
        return build(op, promoted(op, [_as_operand(arg) for arg in args], constant), attrs)

    def filled(self, number: float, shape: Shape) -> "Node":
        """`np.full(shape, number)` in this node's dtype."""
        return ops.broadcast_to(constant(number, self.dtype), shape=shape)

    def named(self, name: str) -> "Node":
        self.name = self.name or name
        return self

    def __bool__(self) -> bool:
        raise TypeError("`if` cannot test a value that is not computed yet; use np.where.")

    def __repr__(self) -> str:
        return f"{self.name or self.op.name}: {self.dtype}{list(self.shape)}"


def leaf(value: Any, tracked: bool = False) -> Node:
    """An input that holds an array."""
    node = Node(INPUT, (), {}, value.shape, value.dtype)
    node.value, node.tracked = value, tracked
    return node


def opaque(value: Any, shape: Shape = ()) -> Node:
    """An input that holds anything else."""
    node = Node(INPUT, (), {}, shape, OBJECT)
    node.value = value
    return node


def constant(number: Any, dtype: np.dtype) -> Node:
    """A number that is part of the graph's structure, as the 1 in a gradient rule is."""
    return Node(
        CONSTANT, (), {"bits": np.array(number, dtype).tobytes(), "dtype": dtype}, (), dtype
    )


def _as_operand(x: Any) -> Any:
    if isinstance(x, Node | NUMBERS):
        return x
    array = np.array(x)  # What a Reducer's functions capture. It raises if that needs a gradient.
    return leaf(array) if array.ndim else array[()]


def promoted(op: Op, operands: list[Any], scalar: Callable[[Any, np.dtype], Node]) -> list[Node]:
    """Nodes of the dtypes that `op` computes in. `scalar` makes one of a plain number."""
    if op.kind is not Kind.INDEXED and op.kind is not Kind.ALIAS:
        kinds: Any = tuple([x.dtype if type(x) is Node else type(x) for x in operands])
        for i, dtype in enumerate(ops.operand_dtypes(op, kinds)):
            x = operands[i]
            if type(x) is not Node:
                operands[i] = scalar(x, dtype)
            elif x.dtype is not dtype:
                operands[i] = x.astype(dtype)
    return operands


def build(op: Op, args: Sequence[Node], attrs: dict[str, Any]) -> Node:
    """`op` on operands that have the right dtypes already."""
    shape, dtype = args[0].shape, args[0].dtype
    if op.kind is Kind.ELEMENTWISE:
        for arg in args:
            if arg.shape != shape and arg.shape:
                shape = broadcast_shapes(shape, arg.shape)
        dtype = _result_dtype(op, args[-1].dtype)
        if op is ops.cast and args[0].tracked and attrs["dtype"].kind == "c":
            raise TypeError(
                "Complex numbers have no gradient in mpgraph, and this Tensor needs one. Compute "
                "the real and imaginary parts apart, or call .numpy() to drop it on purpose."
            )
    elif op.kind is Kind.FOLD:
        shape = tuple([1 if i in attrs["axis"] else n for i, n in enumerate(shape)])
    elif op.shape:
        shape = op.shape(*[arg.shape for arg in args], **attrs)
    elif op is ops.positions or op is ops.positions_in_row:
        dtype = np.dtype(np.uint32)
    return Node(op, args, attrs, attrs.get("shape", shape), attrs.get("dtype", dtype))


@functools.lru_cache(maxsize=4096)
def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    """NumPy's rule. Its own function refuses the huge sizes that stand for any size in a plan."""
    pairs = list(itertools.zip_longest(a[::-1], b[::-1], fillvalue=1))[::-1]
    if any(m != n and 1 not in (m, n) for m, n in pairs):
        a_text, b_text = (str(shape).replace(" ", "") for shape in (a, b))
        raise ValueError(f"The shapes {a_text} and {b_text} could not be broadcast together.")
    return tuple(n if m == 1 else m for m, n in pairs)


@functools.cache
def _result_dtype(op: Op, dtype: np.dtype) -> np.dtype:
    """Where NumPy has the operation, it decides, and refuses such things as `-True`."""
    if isinstance(op.forward, np.ufunc):
        return op.forward(*[np.ones(0, dtype)] * op.forward.nin).dtype
    return np.dtype(bool) if op.test else dtype


def in_order(
    roots: Iterable[Any], operands: Callable[[Any], Iterable[Any]] = operator.attrgetter("args")
) -> list[Any]:
    """Everything behind `roots` once, each after its operands, however deep the graph."""
    ordered: list[Any] = []
    seen, path = set(), []
    waiting = iter(roots)
    while True:
        for node in waiting:
            if node not in seen:
                seen.add(node)
                path.append((node, waiting))
                waiting = iter(operands(node))
                break
        else:
            if not path:
                return ordered
            node, waiting = path.pop()
            ordered.append(node)


def uncomputed_operands(node: Node) -> Sequence[Node]:
    """For `in_order`, to stop at what has a value."""
    args = node.args  # Read first: another thread may store the value, and then drop these.
    return args if node.value is None else ()
