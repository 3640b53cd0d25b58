"""The steps that compute an expression: one for each softmax in it, and one for the result."""

from collections.abc import Hashable, Sequence

from mpgraph.autograd import ops
from mpgraph.fusion import factors
from mpgraph.fusion.expr import (
    EDGE_SOFTMAX,
    END_OF,
    INPUT,
    KEEP,
    PLACE_OF,
    WEIGHT,
    Expr,
    composed,
    leaf,
    merge_equal,
    transform,
)
from mpgraph.fusion.output import Output
from mpgraph.fusion.step import Step


class Forward:
    """`how` is a reducer over the rows at `end` ("sum", "mean", "max", "min"), "edges" for one row
    per edge, or "total" for the sum over all edges.

    Attributes:
        root: The expression to differentiate, in which each softmax is a WEIGHT.
        summed_weight: The softmax that shares the pass of the final sum, if one does.
        winner: For a max or min with a gradient, the slot that remembers what won.
    """

    def __init__(self, root: Expr, how: str, end: str) -> None:
        self.how, self.end = how, end
        self.steps: list[Step] = []
        self.summed_weight: Expr | None = None
        self.winner: str | None = None
        root = unshaped(merge_equal(transform([root], _dropout_as_product))[0])
        if how == "sum" and (found := factors.scaled_softmax(root, end)):
            self.root = self._softmax_sum(*found, root)
        else:
            [self.root] = self._resolve_softmaxes([root])
            name = "each_row" if how == "edges" else f"reduce_{how}"
            self.steps.append(Step(name, end, [self._output(self.root)]))

    def _output(self, root: Expr) -> Output:
        how, end = self.how, self.end
        if how == "mean":
            degree = leaf(("degree", end, root.dtype), PLACE_OF[end], (), root.dtype)
            return Output("out", "sum", root, root.shape, divisors=[degree])
        if how in ("max", "min") and root.tracked:
            is_gathered = root.op is INPUT and END_OF.get(root.place, end) != end
            self.winner = "winning_node" if is_gathered else "winning_edge"
        return Output("out", how, root, root.shape, winner=self.winner)

    def _statistics(self, score: Expr, end: str) -> tuple[list[Output], Expr]:
        """The outputs for a softmax's row maximum and total, and its weight in terms of them."""
        slots = [f"{name}{len(self.steps) or ''}" for name in ("top", "total")]
        top, total = (leaf(slot, PLACE_OF[end], score.shape, score.dtype) for slot in slots)
        kept = KEEP(score.labelled("score")).labelled("score") if score.args else score
        outputs = [
            Output(slots[0], "top", score, score.shape),
            Output(slots[1], "sum", ops.exp(kept - top).labelled("weight"), score.shape),
        ]
        return outputs, WEIGHT(score, top, total, end=end).labelled("weight")

    def _resolve_softmaxes(self, roots: Sequence[Expr]) -> list[Expr]:
        """Give each softmax a step that finds its statistics; after that it is elementwise."""

        def resolve(expr: Expr) -> Expr:
            if expr.op is not EDGE_SOFTMAX:
                return expr
            outputs, weight = self._statistics(expr.args[0], expr.attrs["end"])
            self.steps.append(Step("softmax", expr.attrs["end"], outputs))
            return weight

        return transform(roots, resolve)

    def _softmax_sum(self, score: Expr, scalings: factors.Scalings, root: Expr) -> Expr:
        """sum(softmax(s) * x) == sum(exp(s - top) * x) / total, in a single pass."""
        score, *parts = self._resolve_softmaxes([score, *(part for _, part in scalings)])
        outputs, weight = self._statistics(score, self.end)

        def times_rest(product: Expr) -> Expr:
            for (op, _), part in zip(scalings, parts):
                product = op(product, part)
            return product

        # Each exp is at most 1, so over the degree they sum to at most 1 and nothing can overflow.
        share = leaf(("inverse_degree", self.end, root.dtype), PLACE_OF[self.end], (), root.dtype)
        unscaled, total = outputs[1].value * share, ops.maximum(weight.args[2], 1) * share
        outputs.append(Output("out", "sum", times_rest(unscaled), root.shape, divisors=[total]))
        self.steps.append(Step("softmax_sum", self.end, outputs))
        self.summed_weight = weight
        return times_rest(weight)


def unshaped(expr: Expr) -> Expr:
    """A last reshape needs no work: the result is the same memory either way."""
    return expr.args[0] if expr.op is ops.reshape else expr


def sum_of(slot: Hashable, value: Expr, how: str = "sum") -> Output:
    value = unshaped(value)
    return Output(slot, how, value, value.shape)


def _dropout_as_product(expr: Expr) -> Expr:
    """x * mask, so that a softmax behind a dropout is still a factor of the message."""
    if expr.op is not ops.dropout:
        return expr
    product = composed(expr)
    product.args[1].labelled("mask")
    return product
