"""What a step writes, and the slots that hold a plan's arrays while it runs."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpgraph.fusion.expr import Expr, Shape
from mpgraph.fusion.walk import Domain, walk_of


class Output(NamedTuple):
    """One array that a step writes. `how` says what becomes of `value`:

    "edges"              it is stored, in the order of the edges
    "sum", "max", "min"  it is reduced over each row
    "top"                as "max", but never -inf, so that a softmax can subtract it
    "total"              it is summed over all edges
    """

    slot: Hashable
    how: str
    value: Expr
    shape: Shape
    divisors: Sequence[Expr] = ()  # Applied to each row's sum.
    # For a max or min, a slot for the first edge that has it: "winning_edge" gets that edge's id,
    # and "winning_node" the node at its other end.
    winner: str | None = None

    @property
    def parts(self) -> list[Expr]:
        return [self.value, *self.divisors]


def start_value(how: str, dtype: np.dtype) -> Any:
    """What a reduction starts from."""
    if how in ("sum", "total"):
        return 0
    if dtype.kind == "f":
        return {"max": -np.inf, "min": np.inf, "top": float(np.finfo(dtype).min)}[how]
    if dtype.kind == "b":
        return how == "min"
    return int(np.iinfo(dtype).max if how == "min" else np.iinfo(dtype).min)


class Slots(dict[Any, np.ndarray]):
    """A plan's arrays. Those that follow from the structure alone are made when first read."""

    def __init__(
        self, domain: Domain, labels: dict[Any, str], reason: str = "", fill: float = 0
    ) -> None:
        self.domain, self.fill = domain, fill
        self.labels, self.reason = labels, reason  # For `mp.explain`.

    def __missing__(self, slot: Any) -> np.ndarray:
        derived = self.domain.derived
        if slot not in derived:
            if slot[0] == "lanes":
                derived[slot] = np.arange(slot[1], dtype=np.uint32)
            else:
                name, end, dtype = slot
                degree = np.maximum(walk_of(self.domain, end).degree, 1)
                derived[slot] = (degree if name == "degree" else 1 / degree).astype(dtype)
        return derived[slot]

    def fill_of(self, output: Output) -> float:
        """What rows without edges get."""
        return self.fill if output.slot == "out" else 0
