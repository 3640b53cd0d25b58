"""Passes that make a graph cheaper. Most move work from the edges to the nodes, which are fewer.

A rule takes a node and returns an equal one, or None. It sees shapes and dtypes, never values, and
may change rounding only. To add one, write it here and list it in a pass at the end of this file.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import ops, passing, sparse
from mpgraph.autograd.grad import history
from mpgraph.autograd.node import CONSTANT, OBJECT, Node, in_order
from mpgraph.autograd.ops import Kind
from mpgraph.autograd.passing import Inbox, as_edges, gather
from mpgraph.autograd.reducers import MEAN, REDUCERS, SUM, WITH_WINNER, is_winner
from mpgraph.autograd.spelling import concat
from mpgraph.compiler.graphs import (
    COSTLY,
    MAX_EDGE_MATRIX_BYTES,
    Replacements,
    is_reduce,
    replace,
    rewrite,
    row_operands,
    width,
    works_by_rows,
)
from mpgraph.compiler.library import group_by_type, hand_to_winners, times_by_type, used_rows
from mpgraph.compiler.stages.capture import resized, resized_attrs

NARROW = 8  # A product over so few numbers is as cheap on the edges as on the nodes.
SPELLED_OUT = 4  # And over so few, it is cheaper as elementwise operations.
FLOAT64 = np.dtype(np.float64)

# ---- Canonical form


def drop_needless_detach(node: Node) -> Node | None:
    """detach(x) == x, if x has no gradient anyway."""
    return node.args[0] if node.op is ops.detach and not node.args[0].tracked else None


def drop_alias(node: Node) -> Node | None:
    """A node that only steers gradients, such as detach(x), has the value of x."""
    return node.args[0] if node.op.kind is Kind.ALIAS else None


def join_reshapes(node: Node) -> Node | None:
    """reshape(reshape(x)) == reshape(x), and a reshape or broadcast to x's own shape is x."""
    if node.op in (ops.reshape, ops.broadcast_to) and node.args[0].shape == node.shape:
        return node.args[0]
    if node.op is ops.reshape and node.args[0].op is ops.reshape:
        return ops.reshape(node.args[0].args[0], shape=node.shape)
    return None


# ---- Where a value lives


def _operands_on_edges(node: Node) -> Sequence[Node] | None:
    """The per-edge operands, if the same operation on node rows would give the same rows."""
    if node.op.kind is Kind.PRODUCT:
        return node.args[:1] if node.op is ops.matmul and node.args[1].ndim == 2 else None
    if works_by_rows(node) and node.op not in (ops.dropout, as_edges):
        return row_operands(node) or None
    return None


def _ends(outputs: Sequence[Node]) -> dict[Node, tuple[Node, str]]:
    """The edges and the end of each node that depends on one end alone, as `tanh(h[u])` does."""
    ends: dict[Node, tuple[Node, str]] = {}
    for node in in_order(outputs, lambda n: _operands_on_edges(n) or ()):
        if node.op is gather:
            ends[node] = node.args[1], node.attrs["end"]
        elif operands := _operands_on_edges(node):
            first, *others = (ends.get(x) for x in operands)
            if first and all(x and x[0] is first[0] and x[1] == first[1] for x in others):
                ends[node] = first
    return ends


def _at_one_end(node: Node) -> bool:
    return node in _ends([node])


def _reaches_nodes(node: Node, depth: int = 3) -> bool:
    """Whether all of a product with it can move to the nodes."""
    return _at_one_end(node) or (depth > 0 and _is_sum_of_ends(node, depth - 1))


def _is_sum_of_ends(node: Node, depth: int = 3) -> bool:
    return node.op in (ops.add, ops.subtract) and all(
        x.shape == node.shape and _reaches_nodes(x, depth) for x in node.args
    )


# ---- Products on edges


def _is_edge_product(node: Node) -> bool:
    """Whether it multiplies each edge's own floats by one matrix."""
    return (
        node.op is ops.matmul
        and node.args[0].per_edge
        and node.args[1].ndim == 2
        and node.dtype.char in "fd"
        and not _at_one_end(node)
    )


def split_concat(node: Node) -> Node | None:
    """concat(a, b) @ W == a @ W1 + b @ W2, where a product with a or b can move to the nodes."""
    if not _is_edge_product(node):
        return None
    joined, weight = node.args
    if joined.op is not ops.concat or joined.attrs["axis"] != joined.ndim - 1:
        return None
    stops = np.cumsum([part.shape[-1] for part in joined.args]).tolist()
    parts = [(x, weight[stop - x.shape[-1] : stop]) for x, stop in zip(joined.args, stops)]
    apart = [(x, rows) for x, rows in parts if _reaches_nodes(x) or x.shape[-1] <= NARROW]
    rest = [(x, rows) for x, rows in parts if not any(x is other for other, _ in apart)]
    if not any(_reaches_nodes(x) for x, _ in apart):
        return None
    if len(rest) > 1:
        rest = [(concat([x for x, _ in rest], -1), concat([rows for _, rows in rest]))]
    return functools.reduce(operator.add, [x @ rows for x, rows in apart + rest])


def spell_out_narrow_product(node: Node) -> Node | None:
    """x @ W == x[0] * W[0] + x[1] * W[1] + ..., or sum(x * w) for a single column."""
    if not _is_edge_product(node):
        return None
    x, weight = node.args
    if weight.shape[1] == 1:
        return (x * weight.reshape(weight.shape[0])).sum(-1, keepdims=True)
    if not 0 < weight.shape[0] <= SPELLED_OUT:
        return None
    terms = [x[..., i : i + 1] * weight[i] for i in range(weight.shape[0])]
    return functools.reduce(operator.add, terms)


def distribute_product(node: Node) -> Node | None:
    """(a - b) @ W == a @ W - b @ W, and likewise for a sum.

    If a and b nearly cancel, rounded products would lose their difference. So the products are in
    float64, and float64 itself, which has nothing wider, stays on the edges.
    """
    if not _is_edge_product(node) or node.dtype == FLOAT64 or not _is_sum_of_ends(node.args[0]):
        return None
    if node.args[1].shape[0] <= NARROW:
        return None
    return _distributed(node.args[0], node.args[1].astype(FLOAT64)).astype(node.dtype)


def _distributed(x: Node, weight: Node) -> Node:
    if _at_one_end(x):
        return x.astype(FLOAT64) @ weight
    a, b = x.args
    if a.op is b.op is gather and a.args[0] is b.args[0] and not _is_sparse(a.args[0]):
        rows, edges = a.args  # x[u] - x[v] needs one product, not two.
        product = (
            used_rows(rows, edges, ends=("src", "dst"), is_linear=True).astype(FLOAT64) @ weight
        )
        inboxes = [Inbox(edges, end.attrs["end"], rows.shape[0]) for end in x.args]
        return x.op(*(inbox.spread(product) for inbox in inboxes))
    return x.op(_distributed(a, weight), _distributed(b, weight))


def product_by_type(node: Node) -> Node | None:
    """x[i] @ W[kind[i]] is one ordinary product for all the rows of a type."""
    if (
        node.op is not ops.matmul
        or node.args[1].op is not ops.lookup
        or node.dtype.char not in "fd"
    ):
        return None
    x, (matrices, ids) = node.args[0], node.args[1].args
    is_stack = x.ndim == matrices.ndim == 3 and x.shape[0] == ids.shape[0]
    if not is_stack or not NARROW**2 < width(matrices) <= MAX_EDGE_MATRIX_BYTES // 4:
        return None
    types = Node(group_by_type, [ids, matrices.detach()], {}, ids.shape, OBJECT)
    return times_by_type(x, matrices, types)


def spell_out_own_matrices(node: Node) -> Node | None:
    """Where each edge has a matrix of its own, a @ b == sum over k of a[:, k] * b[k]."""
    if node.op is not ops.matmul or not node.per_edge or node.args[1].ndim == 2:
        return None
    a, b = node.args
    a, b = a.reshape(*a.shape, 1), b.reshape(*b.shape[:-2], 1, *b.shape[-2:])
    return (a * b).sum(-2).astype(node.dtype)


# ---- Reductions


def _inbox(node: Node) -> Inbox:
    return Inbox(node.args[-1], node.attrs["end"], node.shape[0])


def _reducer(node: Node) -> Any:
    return node.attrs["reducer"] if node.op is passing.reduce else None


def reduce_parts(node: Node) -> Node | None:
    """reduce(concat(a, b)) == concat(reduce(a), reduce(b)), and neither part needs scratch."""
    if _reducer(node) not in REDUCERS.values() or node.args[0].op is not ops.concat:
        return None
    joined = node.args[0]
    parts = [_inbox(node).reduce(part, _reducer(node)) for part in joined.args]
    return concat(parts, joined.attrs["axis"]) if joined.attrs["axis"] else None


def product_after_sum(node: Node) -> Node | None:
    """sum(c * (x @ W) + b) == sum(c * x) @ W + sum(b): an MLP's last layer moves to the nodes.

    The sum is in float64, since it could overflow float32 where no message does.
    """
    if _reducer(node) not in (SUM, MEAN) or (affine := _affine(node.args[0])) is None:
        return None
    (x, weight, rest), inbox, reducer = affine, _inbox(node), _reducer(node)
    # An infinite weight makes NaN of a message that has a 0, and the sum must not hide that.
    weight = weight + 0 * weight.detach()
    product = (inbox.reduce(x, reducer) @ weight.astype(FLOAT64)).astype(node.dtype)
    if rest is not None and rest.per_edge:
        product += inbox.reduce(ops.broadcast_to(rest, shape=node.args[0].shape), reducer)
    elif rest is not None:
        product += rest if reducer is MEAN else rest * inbox.fact("degree", node.ndim, node.dtype)
    return inbox.or_fill(product)  # Otherwise a NaN gradient at an empty inbox would reach W.


def _affine(node: Node, depth: int = 6) -> tuple[Node, Node, Any] | None:
    """`x`, `W` and `b` such that the node is `x @ W + b`, however it was spelled."""
    if _is_edge_product(node):
        return node.args[0].astype(FLOAT64), node.args[1], None
    if not depth or node.op not in (ops.add, ops.subtract, ops.negative, ops.multiply, ops.divide):
        return None
    for i, arg in enumerate(node.args[:1] if node.op is ops.divide else node.args):
        if arg.shape != node.shape or (inner := _affine(arg, depth - 1)) is None:
            continue
        x, weight, rest = inner
        if node.op is ops.negative:
            return -x, weight, None if rest is None else -rest
        other = node.args[1 - i]
        if node.op in (ops.add, ops.subtract):
            if arg in set(in_order([other])):
                return None  # As in y - mean(y): y is needed anyway, and summed apart they cancel.
            rest = 0 if rest is None else rest
            if i == 0:
                return x, weight, node.op(rest, other)
            return -x if node.op is ops.subtract else x, weight, node.op(other, rest)
        if node.op is ops.divide and other.per_edge:
            return None  # A distance of 0 gives an infinite message, but (x / 0) @ W is NaN.
        if other.shape[-1:] in ((), (1,)):  # The same factor for the whole row of x.
            return node.op(x, other), weight, None if rest is None else node.op(rest, other)
    return None


def rising_function_after_max(node: Node) -> Node | None:
    """max(f(x)) == f(max(x)) for a rising f, and likewise for min."""
    if _reducer(node) not in WITH_WINNER or not node.args[0].op.rising:
        return None
    op, [x] = node.args[0].op, node.args[0].args
    return _inbox(node).or_fill(op(_inbox(node).reduce(x, _reducer(node))))


def sum_of_winners(node: Node) -> Node | None:
    """sum(where(the edge won at v, g[v], 0)), the gradient of a max, needs no pass over the edges.

    At v's own end it is g[v]. At the other end, each number of g goes to the node that won.
    """
    if _reducer(node) is not SUM or (found := _carried_by_winners(node.args[0])) is None:
        return None
    (g, winner), inbox = found, _inbox(node)
    end = winner.attrs["end"]
    if end == inbox.end:
        return inbox.or_fill(g)
    first = Inbox(inbox.edges, end, g.shape[0]).fact("first_edge", 1, winner.dtype)
    return hand_to_winners(g, winner.args[0], first, inbox.edges, end=end, shape=node.shape)


def _carried_by_winners(node: Node) -> tuple[Node, Node] | None:
    """The node rows `g` of that formula, and the gathered winners."""
    if node.op in (ops.cast, ops.negative) and (found := _carried_by_winners(node.args[0])):
        return node.op(found[0], **node.attrs), found[1]
    if node.op is ops.where and node.args[0].op is is_winner and node.args[1].op is gather:
        winner, g = node.args[0].args[1], node.args[1]
        if g.attrs == winner.attrs and g.shape == winner.shape and node.args[2].op is CONSTANT:
            return g.args[0], winner
    return None


# ---- The passes


def hoist(outputs: Sequence[Node]) -> Replacements:
    """f(x[src]) == f(x)[src]: N rows of work instead of E.

    Cheap arithmetic stays on the edges, where it costs less than another pass over the nodes.
    """
    order = in_order(outputs)
    ends = _ends(order)
    # Only the largest expressions at one end move: those that something else uses.
    largest = [x for node in order if node not in ends for x in node.args if x in ends]
    largest += [x for x in outputs if x in ends]
    return replace(outputs, filter(_is_worth_hoisting, largest), _on_nodes)


def _parts(node: Node) -> list[Node]:
    return in_order([node], lambda n: _operands_on_edges(n) or ())


def _is_worth_hoisting(node: Node) -> bool:
    parts = _parts(node)
    gathers = [x for x in parts if x.op is gather]
    if node.op is gather or any(x.op is ops.matmul for x in parts):
        return node.op is not gather
    # What follows a reduction at the same end stays with it, so that they share a kernel.
    tables = [x.args[0].args[0] if x.args[0].op is passing.reduced else x.args[0] for x in gathers]
    if any(is_reduce(x) and x.attrs["end"] == gathers[0].attrs["end"] for x in tables):
        return False
    return sum(x.op.cost for x in parts) >= COSTLY or sum(map(width, gathers)) >= 2 * width(node)


def _is_sparse(node: Node) -> bool:
    return node.op is sparse.matrix


def _on_nodes(node: Node) -> Node:
    """The same expression on node rows, then gathered."""
    parts = _parts(node)
    table, edges = parts[0].args
    inbox = Inbox(edges, parts[0].attrs["end"], table.shape[0])
    rows: Replacements = {}

    def to_nodes(size: int) -> int:
        return inbox.num_nodes

    def operand(x: Node, user: Node) -> Node:
        if x.op is not gather:
            return rows[x]
        if not node.tracked:
            return x.args[0]
        is_linear = user is node and user.op is ops.matmul
        return used_rows(x.args[0], inbox.edges, ends=(inbox.end,), is_linear=is_linear)

    for part in parts:
        if part.op is gather:
            continue
        first = part.args[0]
        if part.op is ops.matmul and first.op is gather and _is_sparse(first.args[0]):
            rows[part] = _sparse_rows_times(first.args[0], part.args[1], inbox)
            continue
        own = set(_operands_on_edges(part) or ())
        args = [operand(x, part) if x in own else x for x in part.args]
        attrs, shape = resized_attrs(part.attrs, to_nodes), resized(part.shape, to_nodes)
        rows[part] = Node(part.op, args, attrs, shape, part.dtype)
    return inbox.spread(rows[node].named(f"{inbox.end}_part"))


def _sparse_rows_times(matrix: Node, weight: Node, inbox: Inbox) -> Node:
    """The product of a sparse matrix's used rows, which stays sparse."""
    entries, pattern = matrix.args
    is_used = Inbox(pattern, "dst", inbox.num_nodes).spread(inbox.fact("receives", 2, bool))
    used_entries = ops.where(is_used, entries, 0)
    return sparse.product(used_entries, pattern, inbox.num_nodes, weight)


def keep_winners(outputs: Sequence[Node]) -> Replacements:
    """A max's gradient asks which edge won. The pass that finds the max can note that too."""

    def with_winner(node: Node) -> Node:
        inbox, x, reducer = _inbox(node), node.args[0], _reducer(node)
        states = inbox.winners(x, WITH_WINNER[reducer])
        return inbox.with_gradient(states[0], x, reducer, states)

    chosen = [x for x in history(outputs) if x.tracked and _reducer(x) in WITH_WINNER]
    return replace(outputs, chosen, with_winner)


def _rules(*rules: Callable[[Node], Node | None]) -> Callable[[Sequence[Node]], Replacements]:
    return lambda outputs: rewrite(outputs, *rules)


canonicalise = _rules(drop_needless_detach, join_reshapes)
PASSES = {
    "move products": _rules(
        product_by_type,
        spell_out_own_matrices,
        split_concat,
        spell_out_narrow_product,
        distribute_product,
    ),
    "reduce first": _rules(reduce_parts, product_after_sum, rising_function_after_max),
    "hoist": hoist,
    "keep winners": keep_winners,
}
# These come last, since what they make has no gradient.
simplify = _rules(drop_alias, join_reshapes, sum_of_winners)
