"""Finding a softmax among the factors of a product, so that it can share the pass of a sum."""

from mpgraph.autograd import ops
from mpgraph.fusion.expr import EDGE_SOFTMAX, Expr

MAX_DEPTH = 8
Scalings = list[tuple[ops.Op, Expr]]


def scaled_softmax(expr: Expr, end: str, depth: int = 0) -> tuple[Expr, Scalings] | None:
    """The score, and what its softmax is then multiplied or divided by, in the order written."""
    expr = _reshape_inwards(expr)
    if expr.op is EDGE_SOFTMAX and expr.attrs["end"] == end:
        return expr.args[0], []
    orders = {ops.multiply: [expr.args, expr.args[::-1]], ops.divide: [expr.args]}
    for inner, other in orders.get(expr.op, []) if depth < MAX_DEPTH else []:
        if found := scaled_softmax(inner, end, depth + 1):
            return found[0], [*found[1], (expr.op, other)]
    return None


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
