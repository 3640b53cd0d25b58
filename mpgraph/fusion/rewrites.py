"""Moving work from the edges to the nodes, where there is less of it."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from mpgraph.autograd import Tensor, grad_mode, ops
from mpgraph.autograd.spelling import concat
from mpgraph.fusion import report
from mpgraph.fusion.cancellation import stay_apart
from mpgraph.fusion.expr import (
    END_OF,
    INPUT,
    PLACE_OF,
    Expr,
    Place,
    bind,
    in_order,
    leaf,
    tensor_of,
    transform,
)
from mpgraph.fusion.plan import evaluate
from mpgraph.fusion.schedule import COSTLY
from mpgraph.fusion.walk import Domain, rows_with_edges, walk_of

_RISING = (ops.add, ops.cast, ops.relu, ops.sigmoid, ops.tanh, ops.exp, ops.softplus)


def materialise(expr: Expr, domain: Domain, reason: str) -> Tensor:
    """An ordinary Tensor with a row for each edge."""
    if expr.op is INPUT and expr.place == Place.EDGE:
        return tensor_of(expr)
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


class EdgeProduct:
    """`operand @ weight` for each edge. It waits: a sum may make it needless."""

    def __init__(self, operand: Expr, weight: Tensor, domain: Domain) -> None:
        self.operand, self.weight, self.domain = operand, weight, domain
        self.product: Tensor | None = None

    def __call__(self) -> Tensor:
        if self.product is None:
            rows = materialise(self.operand, self.domain, "matmul needs its operand for each edge")
            with grad_mode(True):
                self.product = times_matrix(rows, self.weight)
            report.add_array(self.product.shape, "it is the result of a matmul on each edge")
        return self.product


def times_matrix(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight` as a single matrix product, for any number of leading axes."""
    *leading, inner = rows.shape
    return (rows.reshape(int(np.prod(leading)), inner) @ weight).reshape(*leading, weight.shape[1])


class Projection:
    """Rewrites `expr @ weight`, for a shared matrix, to be done on the nodes where it can be."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self._products: dict[tuple[Any, ...], tuple[Tensor, ...]] = {}

    def __call__(self, expr: Expr, weight: Tensor, dtype: Any = None) -> Expr:
        """With `dtype`, the products on the nodes are computed in it."""
        if expr.place in END_OF:
            return self._one_sided(expr, weight, dtype or expr.dtype)
        if not expr.place and expr.op is INPUT:
            shared = expr.source.reshape(expr.shape).astype(dtype or expr.dtype)
            return bind(shared @ weight, Place.SHARED, True)
        if (
            expr.op is ops.concat
            and expr.attrs["axis"] == expr.ndim - 1
            and any(map(_reaches_nodes, expr.args))
        ):
            return self._split_concat(expr, weight)
        if _is_sum(expr):
            return self._distribute(expr, weight, dtype)
        if scaled := _scaled(expr):
            return hoist(scaled[0], self.domain) * self(scaled[1], weight, dtype)
        if weight.shape[1] == 1:  # A dot product is cheaper in the kernel than built as an array.
            return (expr * bind(weight, Place.SHARED, True, shape=weight.shape[:1])).sum(
                -1, keepdims=True
            )
        product = leaf(
            None,
            Place.EDGE,
            (*expr.shape[:-1], weight.shape[1]),
            expr.dtype,
            expr.tracked or weight.requires_grad,
        )
        product.source, product.label = EdgeProduct(expr, weight, self.domain), "product"
        return product

    def _one_sided(self, expr: Expr, weight: Tensor, dtype: np.dtype) -> Expr:
        """x[src] @ W == (x @ W)[src]."""
        rows = _on_nodes(expr, self.domain)
        key = (id(rows if rows.rank else rows.data), id(rows.tape_entry()), id(weight), dtype)
        if key not in self._products:  # Both ends of x[src] - x[dst] want the same product.
            self._products[key] = times_matrix(rows.astype(dtype), weight), rows, weight
        product = self._products[key][0]
        # A node without an edge may hold NaN, and NaN times its zero gradient would spoil W's.
        unused = walk_of(self.domain, END_OF[expr.place]).skipped
        if product.requires_grad and len(unused) and not np.isfinite(product.data[unused]).all():
            used = np.ones((len(rows),) + (1,) * (rows.ndim - 1), bool)
            used[unused] = False
            product = times_matrix(ops.where(used, rows, 0).astype(dtype), weight)
        return bind(product, expr.place, True, f"{expr.label or END_OF[expr.place]}_W")

    def _split_concat(self, expr: Expr, weight: Tensor) -> Expr:
        """concat(a, b) @ W == a @ W1 + b @ W2."""
        parts = [
            (part, weight[ops.concat_key(i, expr.args, expr.ndim - 1)[-1]])
            for i, part in enumerate(expr.args)
        ]
        terms = [self(part, rows) for part, rows in parts if _reaches_nodes(part)]
        if rest := [(part, rows) for part, rows in parts if not _reaches_nodes(part)]:
            left, rows = zip(*rest)
            joined = rest[0] if len(rest) == 1 else (concat(left, -1), concat(rows))
            terms.append(self(*joined))
        return functools.reduce(operator.add, terms)

    def _distribute(self, expr: Expr, weight: Tensor, dtype: Any) -> Expr:
        """(a - b) @ W == a @ W - b @ W, and likewise for a sum.

        Where a and b may nearly cancel, rounding the products first would lose the difference, so
        they are made in float64 and rounded after they are combined.
        """
        wide = dtype or (None if stay_apart(expr, self.domain) else np.dtype(np.float64))
        combined = expr.op(*(self(arg, weight, wide) for arg in expr.args))
        return combined.astype(dtype or expr.dtype)


def _is_sum(expr: Expr) -> bool:
    return (
        expr.op in (ops.add, ops.subtract)
        and expr.nodes < 32
        and all(arg.shape[-1:] == expr.shape[-1:] and _reaches_nodes(arg) for arg in expr.args)
    )


def _scalings(expr: Expr) -> Iterator[tuple[Expr, Expr]]:
    """The ways to read `expr` as c * x, where c is the same all along x's last axis."""
    for scale, x in (expr.args, expr.args[::-1]) if expr.op is ops.multiply else ():
        if scale.shape[-1:] in ((), (1,)) and x.shape[-1:] == expr.shape[-1:]:
            yield scale, x


def _scaled(expr: Expr) -> tuple[Expr, Expr] | None:
    """(c * x) @ W == c * (x @ W): gives c and x, if the product with x can move to the nodes."""
    movable = (pair for pair in _scalings(expr) if expr.nodes < 32 and _reaches_nodes(pair[1]))
    return next(movable, None)


def _reaches_nodes(expr: Expr) -> bool:
    """Whether a product with it can move to the nodes entirely."""
    return (
        expr.place in END_OF
        or (not expr.place and expr.op is INPUT)
        or _is_sum(expr)
        or bool(_scaled(expr))
    )


def reduce(expr: Expr, domain: Domain, how: str, end: str, fill: float = 0) -> Tensor:
    """One row for each node at `end`."""
    if expr.op is ops.concat and not fill:
        # reduce(concat(a, b)) == concat(reduce(a), reduce(b)), and neither needs scratch.
        return ops.concat(
            *(reduce(part, domain, how, end) for part in expr.args), axis=expr.attrs["axis"] + 1
        )
    if (
        how in ("sum", "mean")
        and not fill
        and (commuted := _product_after_sum(expr, domain, how, end)) is not None
    ):
        return commuted
    if how in ("max", "min") and not fill and _rises_with(expr, end) is not None:
        return _on_nodes(_extreme_inside(expr, domain, how, end), domain)
    return evaluate(hoist(expr, domain), domain, how, end, fill=fill)


def _rises_with(expr: Expr, end: str) -> int | None:
    """The one operand that varies along a row, if `expr` never falls when that operand rises."""
    varying = [i for i, arg in enumerate(expr.args) if arg.place & ~PLACE_OF[end]]
    if len(varying) != 1 or expr.args[varying[0]].dtype.kind != "f" or expr.dtype.kind != "f":
        return None
    if expr.op in (ops.leaky_relu, ops.elu):
        slope = expr.args[1]
        rises = (
            varying == [0]
            and slope.op is INPUT
            and not slope.place
            and (slope.source.data > 0).all()
        )
    else:
        rises = expr.op in _RISING or (expr.op is ops.subtract and varying == [0])
    return varying[0] if rises else None


def _extreme_inside(expr: Expr, domain: Domain, how: str, end: str) -> Expr:
    """max(f(x, c)) == f(max(x), c), where f rises with x and c is the same along the row."""
    i = _rises_with(expr, end)
    if i is None:
        return bind(reduce(expr, domain, how, end), PLACE_OF[end], True, how)
    args = [*expr.args[:i], _extreme_inside(expr.args[i], domain, how, end), *expr.args[i + 1 :]]
    return Expr(expr.op, args, expr.attrs, expr.shape, expr.dtype)


def _product_after_sum(expr: Expr, domain: Domain, how: str, end: str) -> Tensor | None:
    """sum(c * (x @ W + b)) == sum(c * x) @ W + sum(c * b): an MLP's last layer moves to the nodes.

    c, such as an attention weight, and b may be missing.
    """
    scale, affine = next(_scalings(expr), (None, expr))
    product, bias = affine.args if affine.op is ops.add else (affine, None)
    pending = product.source
    if (
        not isinstance(pending, EdgeProduct)
        or pending.product is not None
        or product.shape != expr.shape
    ):
        return None
    if not np.isfinite(pending.weight.data).all():  # A node without edges would get 0 * inf.
        return None

    def reduced(part: Expr) -> Tensor:
        part = part if scale is None else hoist(scale, domain) * hoist(part, domain)
        return reduce(part.reshape((1,) * (expr.ndim - part.ndim) + part.shape), domain, how, end)

    out = times_matrix(reduced(pending.operand), pending.weight)
    return out if bias is None else out + reduced(bias)
