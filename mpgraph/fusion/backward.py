"""The steps that give an expression's gradients. The op table yields each as an expression."""

from collections.abc import Hashable

import numpy as np

from mpgraph.autograd import ops
from mpgraph.fusion.expr import (
    EDGE_ID,
    END_OF,
    INPUT,
    PLACE_OF,
    WEIGHT,
    Expr,
    Place,
    in_order,
    leaf,
)
from mpgraph.fusion.forward import Forward, sum_of, unshaped
from mpgraph.fusion.output import Output
from mpgraph.fusion.step import Step
from mpgraph.fusion.winners import WinnersStep

UINT32 = np.dtype(np.uint32)


class Backward:
    """The steps read the result's gradient from the slot "grad".

    Attributes:
        slots: For each input that has a gradient, the slot that it ends up in.
    """

    def __init__(self, forward: Forward) -> None:
        self.forward = forward
        self.steps: list[Step | WinnersStep] = []
        self.slots: dict[int, Hashable] = {}
        if forward.winner == "winning_node":
            self.slots[0] = ("grad", 0)
            self.steps.append(WinnersStep(self.slots[0], forward.end, forward.root.size))
        elif forward.root.tracked:
            self._add_passes(self._input_gradients())

    def _seed(self) -> Expr:
        """The gradient of one edge's message."""
        root, how, end = self.forward.root, self.forward.how, self.forward.end
        place = {"edges": Place.EDGE, "total": Place.SHARED}.get(how, PLACE_OF[end])
        grad = leaf("grad", place, root.shape, root.dtype)
        if how == "mean":
            return grad * leaf(("inverse_degree", end, root.dtype), place, (), root.dtype)
        if self.forward.winner:
            winner = leaf(self.forward.winner, place, root.shape, UINT32)
            return ops.where(winner == Expr(EDGE_ID, (), {}, (), UINT32), grad, 0)
        return grad

    def _input_gradients(self) -> dict[Expr, Expr]:
        """What one edge adds to the gradient of each input."""
        gradients = {self.forward.root: self._seed()}
        for expr in reversed(in_order([self.forward.root])):
            if expr.op is INPUT or expr not in gradients:
                continue
            g = gradients.pop(expr)
            for i, arg in enumerate(expr.args):
                if not arg.tracked:
                    continue
                if expr.op is WEIGHT:  # The one rule that looks beyond its own edge.
                    share = (expr * (g - self._row_mean(expr, g))).labelled("grad_score")
                else:
                    share = expr.op.gradient(i, g, expr, expr.args, expr.attrs)
                if share is not None:
                    gradients[arg] = gradients[arg] + share if arg in gradients else share
        return gradients

    def _row_mean(self, weight: Expr, g: Expr) -> Expr:
        """The sum of `weight * g` over the edge's row, from a step of its own."""
        slot, end = f"mean_grad{len(self.steps) or ''}", weight.attrs["end"]
        if weight is self.forward.summed_weight:
            # The forward pass has done this sum already: it is grad . out, on the nodes.
            shape = self.forward.root.shape
            grad, out = (leaf(name, Place.EDGE, shape, weight.dtype) for name in ("grad", "out"))
            value = ops.unbroadcast(grad * out, weight.shape)
            outputs = [Output(slot, "edges", value, value.shape)]
            self.steps.append(Step("backward_nodes", end, outputs, on_nodes=True))
        else:
            self.steps.append(Step("backward_softmax", end, [sum_of(slot, weight * g)]))
        return leaf(slot, PLACE_OF[end], weight.shape, weight.dtype)

    def _add_passes(self, gradients: dict[Expr, Expr]) -> None:
        """A node's gradient sums over that node's own row. The others go with any pass."""
        ends = [END_OF[x.place] for x in gradients if x.place in END_OF]
        any_end = self.forward.end if self.forward.end in ends or not ends else ends[0]
        outputs: dict[str, list[Output]] = {}
        for x, gradient in gradients.items():
            number, value, end = x.attrs["slot"], unshaped(gradient), END_OF.get(x.place, any_end)
            if x.place == value.place == Place.EDGE and value.attrs.get("slot") == "grad":
                self.slots[number] = "grad"  # It is handed on as it is.
                continue
            slot = self.slots[number] = ("grad", number)
            if x.place == Place.EDGE:
                output = Output(slot, "edges", value, value.shape)
            else:
                output = sum_of(slot, value, "total" if x.place == Place.SHARED else "sum")
            outputs.setdefault(end, []).append(output)
        self.steps += [Step(f"backward_{end}", end, some) for end, some in outputs.items()]
