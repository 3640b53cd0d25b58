"""Differentiating an expression. The op table's rules give each gradient as another expression."""

from collections.abc import Callable

from mpgraph.fusion.expr import INPUT, WEIGHT, Expr, in_order


def input_gradients(
    root: Expr, seed: Expr, row_mean: Callable[[Expr, Expr], Expr]
) -> dict[Expr, Expr]:
    """What one edge adds to the gradient of each input, given the gradient `seed` of `root`.

    A softmax is the one rule that looks beyond its own edge: `row_mean(weight, g)` must give the
    sum of `weight * g` over the edge's row.
    """
    gradients = {root: seed}
    for expr in reversed(in_order([root])):
        if expr.op is INPUT or expr not in gradients:
            continue
        g = gradients.pop(expr)
        for i, arg in enumerate(expr.args):
            if not arg.tracked:
                continue
            if expr.op is WEIGHT:
                share = (expr * (g - row_mean(expr, g))).labelled("grad_score")
            else:
                share = expr.op.gradient(i, g, expr, expr.args, expr.attrs)
            if share is not None:
                gradients[arg] = gradients[arg] + share if arg in gradients else share
    return gradients
