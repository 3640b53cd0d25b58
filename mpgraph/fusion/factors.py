"""Taking a product apart, so that a sum need not repeat what is the same all along its row."""

import functools
import operator
from typing import NamedTuple

from mpgraph.autograd import ops
from mpgraph.autograd.ops import Kind
from mpgraph.fusion.expr import EDGE_SOFTMAX, Expr, constant

MAX_FACTORS = 16


class Product(NamedTuple):
    factors: list[Expr]
    divisors: list[Expr]


def factorise(expr: Expr) -> Product:
    """Factors and divisors whose shapes all broadcast against that of `expr`."""
    product, waiting = Product([], []), [expr]
    while waiting:
        expr = _reshape_inwards(waiting.pop())
        crowded = len(product.factors) + len(waiting) >= MAX_FACTORS
        if expr.op is ops.multiply and not crowded:
            waiting += expr.args[::-1]
        elif expr.op is ops.divide and not crowded:
            waiting.append(expr.args[0])
            product.divisors.append(expr.args[1])
        else:
            product.factors.append(expr)
    return product


def _reshape_inwards(expr: Expr) -> Expr:
    """reshape(a * b) == reshape(a) * reshape(b), and reshape(softmax(s)) == softmax(reshape(s))."""
    if expr.op is not ops.reshape:
        return expr
    inner = expr.args[0]
    if inner.op not in (ops.multiply, ops.divide, EDGE_SOFTMAX) or any(
        arg.size not in (1, inner.size) for arg in inner.args
    ):
        return expr
    args = [arg.reshape(expr.shape if arg.size == inner.size else ()) for arg in inner.args]
    return Expr(inner.op, args, inner.attrs, expr.shape, expr.dtype)


def multiply_out(product: Product, like: Expr) -> Expr:
    """Narrow factors first, so that wide values are multiplied once."""
    factors = sorted(product.factors, key=lambda factor: factor.size) or [constant(1, like.dtype)]
    return functools.reduce(
        operator.truediv, product.divisors, functools.reduce(operator.mul, factors)
    )


def pull_out(expr: Expr, place: int) -> tuple[Expr, Product]:
    """sum(c * x) == c * sum(x), where c lives at the row's own end: returns x, and c's parts."""

    def is_constant(part: Expr) -> bool:
        return not part.place & ~place and _is_pointwise(part)

    whole = factorise(expr)
    outside = Product(*([part for part in parts if is_constant(part)] for parts in whole))
    if not any(outside):
        return expr, outside
    inside = Product(*([part for part in parts if not is_constant(part)] for parts in whole))
    return multiply_out(inside, expr), outside


def _is_pointwise(expr: Expr) -> bool:
    """Whether any tile of it can be computed straight from the inputs, with no loop of its own."""
    if expr.op is ops.reshape:
        return not expr.args[0].args
    return expr.nodes < 32 and (
        not expr.args or (expr.op.kind is Kind.ELEMENTWISE and all(map(_is_pointwise, expr.args)))
    )
