"""A plan: the passes over the edges that compute an expression, and those that give its gradients.

Plans hold no data and are cached by the expression's structure. Arrays live in slots: the inputs
are numbered, and what the steps make is named.
"""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from mpgraph.autograd import Tensor, ops
from mpgraph.autograd.tensor import result
from mpgraph.fusion import factors
from mpgraph.fusion.expr import (
    EDGE_ID,
    EDGE_SOFTMAX,
    END_OF,
    INPUT,
    KEEP,
    PLACE_OF,
    WEIGHT,
    Expr,
    Place,
    Signature,
    composed,
    join,
    leaf,
    merge_equal,
    split,
    transform,
)
from mpgraph.fusion.gradients import input_gradients
from mpgraph.fusion.output import Output, Slots
from mpgraph.fusion.step import Step
from mpgraph.fusion.walk import Domain, Rows
from mpgraph.fusion.winners import WinnersStep
from mpgraph.runtime import bulk

UINT32 = np.dtype(np.uint32)


def _unshaped(expr: Expr) -> Expr:
    """A last reshape needs no work: the result is the same memory either way."""
    return expr.args[0] if expr.op is ops.reshape else expr


def _dropout_as_product(expr: Expr) -> Expr:
    """x * mask, so that a softmax behind a dropout is still a factor of the message."""
    if expr.op is not ops.dropout:
        return expr
    product = composed(expr)
    product.args[1].labelled("mask")
    return product


class Plan:
    """`how` is a reducer over the rows at `end` ("sum", "mean", "max", "min"), "edges" for one
    row per edge, or "total" for the sum over all edges."""

    def __init__(self, root: Expr, how: str, end: str) -> None:
        self.how, self.end, self.shape = how, end, root.shape
        self.forward: list[Step] = []
        self.backward: list[Step | WinnersStep] = []
        self.gradient_slots: dict[int, Hashable] = {}
        self._summed_weight: Expr | None = None
        root = _unshaped(merge_equal(transform([root], _dropout_as_product))[0])
        self._root = self._plan_forward(root)
        if root.tracked:
            self._plan_backward()
        self._saved = {slot for step in self.backward for slot in step.inputs}

    # ---- Forward

    def _plan_forward(self, root: Expr) -> Expr:
        """Returns the expression to differentiate."""
        if self.how == "sum":
            product = factors.factorise(root)
            for i, factor in enumerate(product.factors):
                if factor.op is EDGE_SOFTMAX and factor.attrs["end"] == self.end:
                    del product.factors[i]
                    return self._plan_softmax_sum(factor.args[0], product, root)
        [root] = self._resolve_softmaxes([root])
        if self.how == "mean":
            outputs = [
                self._sum(
                    "out", root / self._at_row(("degree", self.end, root.dtype), (), root), self.end
                )
            ]
        elif self.how == "sum":
            outputs = [self._sum("out", root, self.end)]
        else:
            winner = None
            if root.tracked and self.how in ("max", "min"):
                winner = "winning_node" if self._is_gathered_input(root) else "winning_edge"
            outputs = [Output("out", self.how, root, root.shape, winner=winner)]
        name = "each_row" if self.how == "edges" else f"reduce_{self.how}"
        self.forward.append(Step(name, self.end, outputs))
        return root

    def _is_gathered_input(self, root: Expr) -> bool:
        return root.op is INPUT and END_OF.get(root.place, self.end) != self.end

    def _at_row(self, slot: Hashable, shape: tuple[int, ...], like: Expr) -> Expr:
        return leaf(slot, PLACE_OF[self.end], shape, like.dtype)

    @staticmethod
    def _sum(slot: Hashable, value: Expr, end: str, how: str = "sum") -> Output:
        value = _unshaped(value)
        inside, outside = factors.pull_out(value, PLACE_OF[end])
        return Output(slot, how, inside, value.shape, outside.factors, outside.divisors)

    def _statistics(self, score: Expr, end: str) -> tuple[list[Output], Expr, Expr]:
        """A softmax's row maximum and total: their outputs, the unscaled weight, and the weight."""
        number = len(self.forward) or ""
        top, total = (
            leaf(f"{name}{number}", PLACE_OF[end], score.shape, score.dtype)
            for name in ("top", "total")
        )
        kept = KEEP(score.labelled("score")).labelled("score") if score.args else score
        unscaled = ops.exp(kept - top).labelled("weight")
        outputs = [
            Output(top.attrs["slot"], "top", score, score.shape),
            Output(total.attrs["slot"], "sum", unscaled, score.shape),
        ]
        return (
            outputs,
            unscaled,
            WEIGHT(score.labelled("score"), top, total, end=end).labelled("weight"),
        )

    def _resolve_softmaxes(self, roots: Sequence[Expr]) -> list[Expr]:
        """Give each softmax a step that finds its statistics; after that it is elementwise."""

        def resolve(expr: Expr) -> Expr:
            if expr.op is not EDGE_SOFTMAX:
                return expr
            outputs, _, weight = self._statistics(expr.args[0], expr.attrs["end"])
            self.forward.append(Step("softmax", expr.attrs["end"], outputs))
            return weight

        return transform(roots, resolve)

    def _plan_softmax_sum(self, score: Expr, rest: factors.Product, root: Expr) -> Expr:
        """sum(softmax(s) * x) == sum(exp(s - top) * x) / total, in a single pass."""
        count = len(rest.factors)
        score, *parts = self._resolve_softmaxes([score, *rest.factors, *rest.divisors])
        outputs, unscaled, weight = self._statistics(score, self.end)

        def times_rest(first: Expr) -> Expr:
            return factors.multiply_out(
                factors.Product([first, *parts[:count]], parts[count:]), root
            )

        out = Output(
            "out", "sum", times_rest(unscaled), root.shape, (), [ops.maximum(weight.args[2], 1)]
        )
        self.forward.append(Step("softmax_sum", self.end, [*outputs, out]))
        self._summed_weight = weight
        return times_rest(weight)

    # ---- Backward

    def _plan_backward(self) -> None:
        root = self._root
        place = {"edges": Place.EDGE, "total": Place.SHARED}.get(self.how, PLACE_OF[self.end])
        seed = leaf("grad", place, root.shape, root.dtype)
        if self.how == "mean":
            seed = seed * self._at_row(("inverse_degree", self.end, root.dtype), (), root)
        elif self.how in ("max", "min"):
            if self._is_gathered_input(root):
                self.gradient_slots[0] = ("grad", 0)
                self.backward.append(WinnersStep(("grad", 0), self.end, root.size))
                return
            winner = leaf("winning_edge", place, root.shape, UINT32)
            seed = ops.where(winner == Expr(EDGE_ID, (), {}, (), UINT32), seed, 0)
        gradients = input_gradients(root, seed, self._row_mean)

        # A node's gradient sums over that node's own row. The others go with any pass.
        ends = [END_OF[x.place] for x in gradients if x.place in END_OF]
        any_end = self.end if self.end in ends or not ends else ends[0]
        outputs: dict[str, list[Output]] = {}
        for x, value in gradients.items():
            slot = self.gradient_slots[x.attrs["slot"]] = ("grad", x.attrs["slot"])
            value = _unshaped(value)
            end = END_OF.get(x.place, any_end)
            if x.place != Place.EDGE:
                output = self._sum(slot, value, end, "sum" if x.place else "total")
            elif value.op is INPUT and value.place == Place.EDGE and value.attrs["slot"] == "grad":
                self.gradient_slots[x.attrs["slot"]] = "grad"
                continue
            else:
                output = Output(slot, "edges", value, value.shape)
            outputs.setdefault(end, []).append(output)
        self.backward += [Step(f"backward_{end}", end, some) for end, some in outputs.items()]

    def _row_mean(self, weight: Expr, g: Expr) -> Expr:
        slot, end = f"mean_grad{len(self.backward) or ''}", weight.attrs["end"]
        if weight is self._summed_weight:
            # The forward pass has done this sum already: it is grad . out, on the nodes.
            grad, out = (
                leaf(name, Place.EDGE, self._root.shape, weight.dtype) for name in ("grad", "out")
            )
            value = ops.unbroadcast(grad * out, weight.shape)
            step = Step(
                "backward_nodes", end, [Output(slot, "edges", value, value.shape)], on_nodes=True
            )
        else:
            step = Step("backward_softmax", end, [self._sum(slot, weight * g, end)])
        self.backward.append(step)
        return leaf(slot, PLACE_OF[end], weight.shape, weight.dtype)

    # ---- Running

    def run(
        self, domain: Domain, inputs: Sequence[Tensor], slots: Slots, shape: Any = None
    ) -> Tensor:
        """One node on the tape, if the plan has gradients."""
        for i, tensor in enumerate(inputs):
            slots[i] = bulk.contiguous(tensor.data)
        for step in self.forward:
            step.run(domain, slots)
        out = slots["out"]
        if shape is None:
            shape = self.shape if self.how == "total" else (len(out), *self.shape)
        out = out if out.shape == shape else out.reshape(shape)
        if not self.gradient_slots:
            return result(out)
        saved = {slot: slots[slot] for slot in self._saved if slot in slots}
        wanted = [(self.gradient_slots.get(i), tensor.shape) for i, tensor in enumerate(inputs)]
        labels, dtype = slots.labels, out.dtype

        def backward(g: np.ndarray) -> list[Any]:
            slots = Slots(domain, labels, "it is the gradient of a per-edge array")
            slots.update(saved, grad=bulk.contiguous(np.asarray(g, dtype)))
            for step in self.backward:
                step.run(domain, slots)
            if (
                type(domain) is Rows
                and len(domain.skipped)
                and "grad" in self.gradient_slots.values()
            ):
                slots["grad"] = bulk.copy(slots["grad"])  # Handed on as it is, but for these rows.
                slots["grad"][domain.skipped] = 0
            return [slot and slots[slot].reshape(shape) for slot, shape in wanted]

        return result(out, [tensor.tape_entry() for tensor in inputs], backward)


@functools.lru_cache(maxsize=1024)
def plan_for(signature: Signature, how: str, end: str) -> Plan:
    return Plan(join(signature), how, end)


def evaluate(
    root: Expr,
    domain: Domain,
    how: str,
    end: str = "dst",
    reason: str = "",
    fill: float = 0,
    name: str = "",
) -> Tensor:
    """Compute an expression whose inputs hold Tensors.

    For `mp.explain`: `reason` is why a per-edge array is built, and `name` what to call the result.
    """
    signature, inputs = split(root)
    tensors = [x.source if isinstance(x.source, Tensor) else x.source() for x in inputs]
    slots = Slots(domain, {}, reason, fill)
    for slot, x in enumerate(inputs):
        slots.labels[slot] = x.label
    slots.labels["out"] = name
    return plan_for(signature, how, end).run(domain, tensors, slots)
