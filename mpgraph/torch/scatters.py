"""Torch's gathers and scatters by a row of the `edge_index`, as our gathers and reductions."""

from typing import Any

import numpy as np

from mpgraph.autograd import ops, passing
from mpgraph.autograd.node import CONSTANT, INPUT, Node, constant
from mpgraph.autograd.passing import Inbox
from mpgraph.autograd.reducers import MAX, MIN, SUM, Reducer
from mpgraph.autograd.spelling import as_sizes
from mpgraph.tensor import EdgeValue, Tensor, grad_enabled
from mpgraph.tensor.reducing import reduced
from mpgraph.tensor.tensor import as_operands, holder
from mpgraph.torch.edges import End, current_round
from mpgraph.torch.inputs import Unknown


def _sharing_ties(plain: Reducer) -> tuple[Reducer, Reducer]:
    """A max or min that counts its ties, and one with torch's gradient, which they share."""

    def combine(a: Any, b: Any) -> Any:
        best = plain.combine(a[0], b[0])
        return best, np.where(a[0] == best, a[1], 0) + np.where(b[0] == best, b[1], 0)

    def rule(g: Node, out: Node, x: Node, inbox: Inbox) -> Node:
        best, ties = _best_and_ties(x, inbox, counting)
        # Torch scatters into zeros, and counts that 0 as one more tie.
        share = g / inbox.spread(ties + (best == 0))
        return (x == inbox.spread(best)) * share

    counting = Reducer((plain.start, 0), combine, name=plain.name)
    return counting, Reducer(plain.start, plain.combine, inbox_grad=rule, name=f"shared_{plain}")


def _best_and_ties(x: Node, inbox: Inbox, counting: Reducer) -> list[Node]:
    return inbox.states([x, ops.where(x == x, constant(1, x.dtype), 0)], counting)


SHARING_TIES = {"max": _sharing_ties(MAX), "min": _sharing_ties(MIN)}


def reduce_as_torch(value: EdgeValue, end: str, how: str) -> Tensor:
    """A row for each node, which is not computed yet."""
    if value.dtype.kind != "f":
        raise Unknown("its messages are not floats")
    if how not in SHARING_TIES or not (value.requires_grad and grad_enabled()):
        return holder(reduced(value, end, how))
    inbox, (counting, with_rule) = Inbox.of(value.edges, end), SHARING_TIES[how]
    states = _best_and_ties(value.node, inbox, counting)
    return holder(inbox.with_gradient(states[0], value.node, with_rule, states))


def new_zeros(like: Tensor, *size: Any) -> Tensor:
    """Only what a scatter may write to. Other zeros are torch's to make."""
    shape, this = as_sizes(size), current_round()
    if this is None or not shape or shape[0] not in this.edges.num_nodes.values():
        raise Unknown("they are not rows of nodes")
    return holder(ops.broadcast_to(constant(0, like.dtype), shape=shape))


def _is_zeros(x: Tensor) -> bool:
    match x.node:
        case Node(op=ops.broadcast_to, args=[number]) if number.op is CONSTANT:
            return bool(CONSTANT.forward(**number.attrs) == 0)
    return False


def _checked(index: Any, dim: int, table: Tensor) -> End:
    if not isinstance(index, End) or dim not in (0, -table.ndim):
        raise Unknown("its index is not a row of the edge_index, on the first axis")
    if len(table) != index.edges.num_nodes[index.end]:
        raise Unknown("its number of rows is not the graph's number of nodes")
    return index


def index_select(input: Tensor, dim: int, index: Any) -> Tensor:
    if isinstance(index, EdgeValue) and index.ndim == 1 and dim == 0 and not input.is_per_edge:
        return input[index]
    if len(_checked(index, dim, input).shape) > 1:
        raise Unknown("its index has several axes")
    return EdgeValue.of(input, index.edges, index.end)


def scatter_reduce(
    input: Tensor, dim: int, index: Any, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    edges, end, shape = _checked(index, dim, input)
    how = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}.get(reduce)
    adds = how == "sum" and include_self
    if how is None or not (adds or (_is_zeros(input) and not include_self)):
        raise Unknown(f"its {reduce} takes in the values that it overwrites")
    if src.shape != shape or src.shape[1:] != input.shape[1:]:
        raise Unknown("its index does not have the shape of its source")
    rows = reduce_as_torch(EdgeValue.of(src, edges), end, how)
    return rows if _is_zeros(input) else input + rows


def scatter_add(input: Tensor, dim: int, index: Any, src: Tensor) -> Tensor:
    return scatter_reduce(input, dim, index, src, "sum")


def index_add(input: Tensor, dim: int, index: Any, source: Tensor) -> Tensor:
    if len(_checked(index, dim, input).shape) > 1:
        raise Unknown("its index has several axes")
    return scatter_add(input, dim, index._replace(shape=(*index.shape, *source.shape[1:])), source)


def softmax_as_torch(score: EdgeValue, end: str) -> EdgeValue:
    [x] = as_operands([score])
    return EdgeValue(Inbox.of(score.edges, end).softmax(x, masks=False), score.edges)


def as_softmax(top: Any, bottom: Any) -> Tensor | None:
    """PyG's `softmax` is `e / (sum(e) + 1e-16)` for `e = exp(x - max(x))`, over each node's edges.

    As one operation, it has a shorter gradient. None if the quotient is anything else.
    """
    if not (isinstance(top, EdgeValue) and isinstance(bottom, EdgeValue)):
        return None
    match top.node, bottom.node:
        case (
            Node(op=ops.exp, args=[Node(op=ops.subtract, args=[x, shift])]) as raw,
            Node(op=passing.gather, args=[Node(op=ops.add, args=[total, tiny]), _]),
        ) if (
            shift.op is passing.gather and tiny.op is INPUT and not tiny.shape and not tiny.tracked
        ):
            end, largest = shift.attrs["end"], shift.args[0]
            is_softmax = (
                _reduces(largest, MAX, end, x)
                and not largest.tracked
                and _reduces(total, SUM, end, raw)
                and total.tracked == raw.tracked == x.tracked
                and bottom.node.attrs["end"] == end
                and 0 <= tiny.value <= 1e-16
            )
            if is_softmax and bottom.edges is top.edges:
                return softmax_as_torch(EdgeValue(x, top.edges), end)
    return None


def _reduces(node: Node, reducer: Reducer, end: str, x: Node) -> bool:
    if node.op is not passing.reduce or not node.args:
        return False
    given = node.args[0]
    is_x = given is x or (given.op is ops.detach and given.args and given.args[0] is x)
    return bool(is_x) and node.attrs["reducer"] is reducer and node.attrs["end"] == end
