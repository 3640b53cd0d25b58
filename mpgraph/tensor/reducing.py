"""Reducing an edge value to a row for each node, by a built-in reducer or by one of the user's."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpgraph.autograd import ops
from mpgraph.autograd.node import (
    CONSTANT,
    INPUT,
    NUMBERS,
    Node,
    broadcast_shapes,
    constant,
    in_order,
)
from mpgraph.autograd.ops import Kind
from mpgraph.autograd.passing import Inbox
from mpgraph.autograd.reducers import REDUCERS, Reducer
from mpgraph.compiler.run import compute
from mpgraph.compiler.stages.capture import resized, resized_attrs
from mpgraph.compiler.walk import walk_of
from mpgraph.tensor.edges import EdgeValue
from mpgraph.tensor.sparse import as_tensor
from mpgraph.tensor.tensor import Tensor, as_operands, holder, scalar

HALF = np.dtype(np.float16)  # Too narrow to count or sum a node's edges in.


def reducer_name(name: Any, also: tuple[str, ...] = ()) -> str:
    """One of REDUCERS. Paddle spells them in capitals too, and calls the mean "average"."""
    how = name.lower() if isinstance(name, str) else ""
    if how not in REDUCERS and how not in also and how != "average":
        names = ", ".join([*REDUCERS, *also])
        raise ValueError(f"Unknown reducer {name!r}; expected one of {names}, or an mp.Reducer.")
    return "mean" if how == "average" else how


def reduce_now(value: EdgeValue, end: str, how: Any, fill: float = 0) -> Tensor:
    """A row for each node at `end`, holding `fill` where the node has no edge."""
    node = with_fill(reduced(value, end, how), Inbox.of(value.edges, end), fill)
    compute([node])
    return holder(node)


def reduced(value: EdgeValue, end: str, how: Any) -> Node:
    """As `reduce_now`, but not computed yet, so that several reductions can share a pass."""
    if isinstance(how, Reducer):
        return _by_users_reducer(value, end, how)
    reducer = REDUCERS[reducer_name(how)]
    if not reducer.ufunc:
        return _by_users_reducer(value, end, reducer)
    if value.dtype.kind in "biu" and reducer.averages:
        value = value.as_float()
    elif value.dtype.kind in "biu" and reducer.ufunc in (np.add, np.multiply):
        value = value if value.dtype == np.uint64 else value.astype(np.int64)
    return over_inbox(value, end, lambda inbox, x: inbox.reduce(x, reducer))


def over_inbox(value: EdgeValue, end: str, function: Callable[[Inbox, Node], Node]) -> Node:
    """`function(inbox, value)`, with float16 computed in float32."""
    inbox, [x] = Inbox.of(value.edges, end), as_operands([value])
    if x.dtype == HALF:
        return function(inbox, x.astype(np.float32)).astype(HALF)
    return function(inbox, x)


def softmax_at(value: EdgeValue, end: str) -> EdgeValue:
    """Weights that sum to 1 over the edges of each node at `end`."""
    return EdgeValue(over_inbox(value.as_float(), end, Inbox.softmax), value.edges)


def with_fill(rows: Node, inbox: Inbox, fill: float) -> Node:
    """`rows`, which are 0 for the nodes without an edge, with `fill` there instead."""
    if not fill:
        return rows
    if rows.dtype.kind in "biu" and not holds(rows.dtype, fill):
        rows = rows.astype(np.float64)
    all_receive = not len(walk_of(inbox.edges.value, inbox.end).skipped)
    return rows if all_receive else inbox.or_fill(rows, scalar(fill, rows.dtype))


def holds(dtype: np.dtype, number: float) -> bool:
    """Whether an integer or boolean dtype can hold the number exactly."""
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return bool(low <= number <= high and number == int(number))


# ---- Reducers of one's own


def _by_users_reducer(value: EdgeValue, end: str, reducer: Reducer) -> Node:
    """`lift` and `finish` are ordinary operations around the reduction. `grad` covers all three."""
    inbox, [x] = Inbox.of(value.edges, end), as_operands([value])
    lifted = _lifted(value.detach(), reducer)
    combine = _traced(lambda *both: _merged(reducer, both), [*lifted, *lifted])
    ndim = max(part.ndim for part in lifted)
    wide = [y.reshape(len(value), *[1] * (ndim - y.ndim), *y.shape[1:]) for y in lifted]
    can_broadcast = all(len(set(sizes) - {1}) <= 1 for sizes in zip(*(y.shape for y in wide)))
    if combine and can_broadcast:  # Parts of unequal shapes are combined as if they had been.
        shape = wide[0].shape
        for part in wide:
            shape = broadcast_shapes(shape, part.shape)
        wide = [ops.broadcast_to(part, shape=shape) for part in wide]
        starts = reducer.start if isinstance(reducer.start, tuple) else (reducer.start,)
        states = inbox.states(wide, Reducer(starts, _Combine(combine), name=reducer.name))
        states = [_narrowed(state, like) for state, like in zip(states, lifted)]
    else:
        unfused = Reducer(reducer.start, reducer.combine, name=reducer.name, elementwise=False)
        states = inbox.states(lifted, unfused)

    parts = tuple(map(holder, states))
    out: Any = parts if isinstance(reducer.start, tuple) else parts[0]
    out = as_tensor(reducer.finish(out) if reducer.finish else _only(parts)).node
    if out.shape[:1] != (inbox.num_nodes,):
        raise ValueError(
            f"The Reducer's finish returned shape {out.shape}, but there are {inbox.num_nodes} "
            "nodes and it needs a row for each."
        )
    if out.tracked or any(part.tracked for part in lifted):
        raise TypeError(
            "The Reducer's lift or finish uses a Tensor that needs a gradient, but grad= covers "
            "only the messages. Apply that Tensor to the messages or to the result instead."
        )
    out = inbox.or_fill(out) if reducer.finish else out
    if not x.tracked:
        return out
    return inbox.with_gradient(out, x, _gradient_rule(reducer, inbox.spread(out), x), ())


def _only(parts: tuple[Tensor, ...]) -> Tensor:
    if len(parts) > 1:
        raise TypeError("A Reducer whose start is a tuple needs finish=, to make a result of it.")
    return parts[0]


def _lifted(value: EdgeValue, reducer: Reducer) -> list[Node]:
    """Each part of the state that each edge brings, in a dtype that holds its start."""
    is_tuple = isinstance(reducer.start, tuple)
    starts = reducer.start if is_tuple else (reducer.start,)
    if not all(isinstance(start, NUMBERS) for start in starts):
        raise TypeError(f"A Reducer's start is a number or a tuple of them, not {reducer.start!r}.")
    state = reducer.lift(value) if reducer.lift else value
    parts = state if isinstance(state, tuple | list) else (state,)
    if len(parts) != len(starts):
        raise TypeError(
            f"The Reducer's start has {len(starts)} parts, but a message's state has {len(parts)}. "
            "Give it a lift= that returns a part for each."
        )
    ones = np.ones_like(value)
    parts = [part if isinstance(part, EdgeValue) else ones * part for part in parts]
    nodes = as_operands([part.on(value.edges) for part in parts])
    kinds: list[Any] = [(node.dtype, type(start)) for node, start in zip(nodes, starts)]
    return [node.astype(ops.operand_dtypes(ops.add, kind)[0]) for node, kind in zip(nodes, kinds)]


def _merged(reducer: Reducer, both: Sequence[Node]) -> list[Any]:
    count = len(both) // 2
    merged = reducer.merge(both[:count], both[count:])
    if len(merged) != count:
        raise TypeError(f"The Reducer's combine returned {len(merged)} parts; a state has {count}.")
    return merged


def _narrowed(state: Node, like: Node) -> Node:
    """A part of the state, back in the shape that `lift` gave it."""
    padded = (1,) * (state.ndim - like.ndim) + like.shape[1:]
    return state[(slice(None), *map(slice, padded))].reshape(state.shape[0], *like.shape[1:])


def _gradient_rule(reducer: Reducer, out: Node, x: Node) -> Reducer:
    """The user's `grad`, as it computes today: the numbers that it captures may change."""
    rule = reducer.grad
    if rule is None:
        return Reducer(0, ops.add, name=reducer.name)
    traced = _traced(lambda *args: [rule(*args)], [out, out, x])
    grad = _Grad(traced) if traced else _replayed(rule, [out, out, x])
    return Reducer(0, ops.add, grad, name=reducer.name)


def _replayed(rule: Callable[..., Node], like: Sequence[Node]) -> Callable[..., Node]:
    """Call any `rule` now. The result repeats its operations, on any number of edges."""
    args = [Node(INPUT, (), {}, node.shape, node.dtype) for node in like]
    order = in_order([rule(*args)])

    def replay(*given: Node) -> Node:
        def resize(size: int) -> int:
            return given[0].shape[0] if size == args[0].shape[0] else size

        new = dict(zip(args, given))
        for x in order:
            if any(arg in new for arg in x.args):
                operands, attrs = [new.get(y, y) for y in x.args], resized_attrs(x.attrs, resize)
                new[x] = Node(x.op, operands, attrs, resized(x.shape, resize), x.dtype)
        return new.get(order[-1], order[-1])

    return replay


class Traced(NamedTuple):
    """An elementwise function as a list of operations. Two that compute alike are equal.

    So a plan is found again for a Reducer that is made anew on every call, and is not found for
    one whose captured numbers have changed.
    """

    steps: tuple[tuple[Any, ...], ...]
    outputs: tuple[int, ...]

    def __call__(self, *args: Any) -> list[Any]:
        values = list(args)
        for op, operands, attrs in self.steps:
            values.append(op(*[values[i] for i in operands], **dict(attrs)))
        return [values[i] for i in self.outputs]


@dataclasses.dataclass(frozen=True)
class _Combine:
    traced: Traced

    def __call__(self, a: Any, b: Any) -> list[Any]:
        return self.traced(*a, *b)


@dataclasses.dataclass(frozen=True)
class _Grad:
    traced: Traced

    def __call__(self, *args: Any) -> Any:
        return self.traced(*args)[0]


def _traced(function: Callable[..., list[Any]], like: Sequence[Node]) -> Traced | None:
    """None unless the function works element by element, on its arguments and plain numbers."""
    args = [Node(INPUT, (), {}, node.shape, node.dtype) for node in like]
    outputs = [x if isinstance(x, Node) else constant(x, like[0].dtype) for x in function(*args)]
    nodes = [node for node in in_order(outputs) if not any(node is arg for arg in args)]
    if not all(x.op is CONSTANT or (x.op.kind is Kind.ELEMENTWISE and x.args) for x in nodes):
        return None
    place = {node: i for i, node in enumerate([*args, *nodes])}
    steps = tuple((x.op, tuple(place[y] for y in x.args), tuple(x.attrs.items())) for x in nodes)
    return Traced(steps, tuple(place[node] for node in outputs))
