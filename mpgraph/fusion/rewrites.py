"""Moving work from the edges to the nodes, where there is less of it.

A rewrite may change rounding only, and decides by shapes alone. That rules out many identities of
real numbers: `a @ W - b @ W` loses a small `a - b`, and `c * sum(x)` overflows where `sum(c * x)`
does not.
"""

import functools
import operator

import numpy as np

from mpgraph.autograd import Tensor, ops
from mpgraph.autograd.spelling import concat
from mpgraph.fusion import report
from mpgraph.fusion.expr import (
    END_OF,
    INPUT,
    Expr,
    Place,
    bind,
    in_order,
    transform,
)
from mpgraph.fusion.plan import evaluate
from mpgraph.fusion.schedule import COSTLY
from mpgraph.fusion.walk import Domain, rows_with_edges, walk_of

SMALL_MATRIX = 64  # Up to this many entries, a product is done inside the edge loop.


def materialise(expr: Expr, domain: Domain, reason: str) -> Tensor:
    """An ordinary Tensor with a row for each edge."""
    if expr.op is INPUT and expr.place == Place.EDGE:
        return expr.source
    return evaluate(hoist(expr, domain), domain, "edges", reason=reason)


def hoist(expr: Expr, domain: Domain) -> Expr:
    """f(x[src]) == f(x)[src]: N rows of work instead of E.

    Cheap arithmetic stays on the edges, where it costs less than another pass over the nodes.
    """
    if not expr.args or expr.place not in END_OF:
        return expr
    if expr.settled is None:
        gathered = sum(x.size for x in in_order([expr]) if x.op is INPUT and x.place)
        if expr.cost < COSTLY and gathered < 2 * expr.size:
            return expr
        expr.settled = bind(_on_nodes(expr, domain), expr.place, True, _part_name(expr))
    return expr.settled


def _part_name(expr: Expr) -> str:
    return f"{END_OF[expr.place]}_part"


def _on_nodes(expr: Expr, domain: Domain) -> Tensor:
    """The values of an expression that lives at one end, for each node."""
    if expr.op is INPUT:
        return expr.source

    def as_rows(x: Expr) -> Expr:
        return bind(x.source, Place.EDGE, x.tracked, x.label) if x.op is INPUT and x.place else x

    width = max(x.size for x in in_order([expr]))
    rows = rows_with_edges(domain, END_OF[expr.place], width)
    return evaluate(transform([expr], as_rows)[0], rows, "edges", name=_part_name(expr))


def times_matrix(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight` as a single matrix product, for any number of leading axes."""
    *leading, inner = rows.shape
    return (rows.reshape(int(np.prod(leading)), inner) @ weight).reshape(*leading, weight.shape[1])


def project(expr: Expr, weight: Tensor, domain: Domain) -> Expr:
    """`expr @ weight`, for a shared matrix, done on the nodes where it can be."""
    if expr.place in END_OF:
        return _project_nodes(expr, weight, domain)
    if not expr.place and expr.op is INPUT:
        return bind(expr.source.reshape(expr.shape) @ weight, Place.SHARED, True)
    if (
        expr.op is ops.concat
        and expr.attrs["axis"] == expr.ndim - 1
        and any(map(_reaches_nodes, expr.args))
    ):
        return _split_concat(expr, weight, domain)
    if weight.shape[1] == 1:  # A dot product is cheaper in the kernel than built as an array.
        column = bind(weight, Place.SHARED, True, shape=weight.shape[:1])
        return (expr * column).sum(-1, keepdims=True)
    if weight.size <= SMALL_MATRIX:
        return (expr[..., None] * bind(weight, Place.SHARED, True)).sum(-2)
    rows = materialise(expr, domain, "matmul needs its operand for each edge")
    product = times_matrix(rows, weight)
    report.add_array(product.shape, "it is the result of a matmul on each edge")
    return bind(product, Place.EDGE, True, "product")


def _project_nodes(expr: Expr, weight: Tensor, domain: Domain) -> Expr:
    """x[src] @ W == (x @ W)[src]."""
    rows, walk = _on_nodes(expr, domain), walk_of(domain, END_OF[expr.place])
    # A node without an edge may hold NaN, and NaN times its zero gradient would spoil W's.
    if len(walk.skipped) and (rows.requires_grad or weight.requires_grad):
        rows = ops.where((walk.degree > 0).reshape(-1, *[1] * expr.ndim), rows, 0)
    label = f"{expr.label or END_OF[expr.place]}_W"
    return bind(times_matrix(rows, weight), expr.place, True, label)


def _split_concat(expr: Expr, weight: Tensor, domain: Domain) -> Expr:
    """concat(a, b) @ W == a @ W1 + b @ W2."""
    parts = [
        (part, weight[ops.concat_key(i, expr.args, expr.ndim - 1)[-1]])
        for i, part in enumerate(expr.args)
    ]
    terms = [project(part, rows, domain) for part, rows in parts if _reaches_nodes(part)]
    if rest := [(part, rows) for part, rows in parts if not _reaches_nodes(part)]:
        left, rows = zip(*rest)
        part, block = rest[0] if len(rest) == 1 else (concat(left, -1), concat(rows))
        terms.append(project(part, block, domain))
    return functools.reduce(operator.add, terms)


def _reaches_nodes(expr: Expr) -> bool:
    """Whether a product with it can move to the nodes entirely."""
    return expr.place in END_OF or (not expr.place and expr.op is INPUT)


def reduce(expr: Expr, domain: Domain, how: str, end: str, fill: float = 0) -> Tensor:
    """One row for each node at `end`."""
    if expr.op is ops.concat and not fill:
        # reduce(concat(a, b)) == concat(reduce(a), reduce(b)), and neither needs scratch.
        return ops.concat(
            *(reduce(part, domain, how, end) for part in expr.args), axis=expr.attrs["axis"] + 1
        )
    return evaluate(hoist(expr, domain), domain, how, end, fill=fill)
