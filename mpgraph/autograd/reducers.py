"""The table of reducers: the ways to combine the messages that arrive at a node."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from mpgraph.autograd import ops


@dataclass(frozen=True, repr=False)
class Reducer:
    """A way to combine a node's messages, for `g.recv(msgs, reducer)` or `msg.reduce(x, reducer)`.

    A node's *state* begins as `start`, and takes in its messages in the order of their edges:
    `state = combine(state, lift(message))`. Its result is `finish(state)`.

    ```python
    product = mp.Reducer(start=1.0, combine=lambda a, b: a * b, grad=lambda g, out, x: g * out / x)
    ```

    Attributes:
        start: A number, or a tuple of numbers if the state is a tuple. Combining it with a state
            must leave that state as it is, since a backend may skip it.
        combine: Makes one state of two. It must be associative, since a long inbox is reduced in
            pieces. It is fused if it works element by element.
        grad: `grad(g, out, x)` is the gradient of the messages `x`. All three have a row per edge:
            `out` is the result at the edge's node, and `g` is that result's gradient. Without it,
            asking for a gradient raises.
        lift: Makes a state of a message. By default the message is the state.
        finish: Makes a result of a state. By default the state is the result.
        name: What to call it in print.
    """

    start: Any
    combine: Callable[[Any, Any], Any]
    grad: Callable[[Any, Any, Any], Any] | None = None
    lift: Callable[[Any], Any] | None = None
    finish: Callable[[Any], Any] | None = None
    _: KW_ONLY
    name: str = "reducer"
    # In place of `grad`, a rule `(g, out, x, inbox)` that can look at the node's other messages.
    inbox_grad: Callable[[Any, Any, Any, Any], Any] | None = None
    # NumPy's form of a `combine` that kernels have a `fold_` primitive for, such as `ops.add`. They
    # then take several edges at a time. Such a reducer has no `lift` or `finish`.
    ufunc: Any = None
    elementwise: bool = True  # Whether kernels can follow `combine`.
    averages: bool = False  # Whether the state is divided by the number of messages at the end.

    def __repr__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)  # It is part of the key of a plan, and this is quick.

    def starts(self, dtypes: Sequence[np.dtype]) -> list[Any]:
        """`start` as a list. An integer state has its own extremes in place of infinity."""
        numbers = self.start if isinstance(self.start, tuple) else (self.start,)
        return [_within(dtype, number) for dtype, number in zip(dtypes, numbers)]

    def merge(self, a: Sequence[Any], b: Sequence[Any]) -> list[Any]:
        """`combine`, with each state as a list."""
        if isinstance(self.start, tuple):
            return list(self.combine(tuple(a), tuple(b)))
        return [self.combine(a[0], b[0])]

    def reduce_runs(self, states: Sequence[np.ndarray], counts: np.ndarray) -> list[np.ndarray]:
        """Combine the first `counts[0]` rows, the next `counts[1]`, and so on. No run is empty."""
        if self.ufunc:
            [x] = states
            wide = (
                np.result_type(x, float) if self.ufunc is np.add and x.dtype.kind == "f" else None
            )
            return [self.ufunc.reduceat(x, counts.cumsum() - counts, dtype=wide or x.dtype)]
        while len(states[0]) > len(counts):  # Each round joins neighbours, and halves every run.
            place = np.arange(len(states[0])) - (counts.cumsum() - counts).repeat(counts)
            kept = np.flatnonzero(place % 2 == 0)
            paired = (place + 1 < counts.repeat(counts))[kept]
            joined = self.merge(*([x[kept[paired] + i] for x in states] for i in (0, 1)))
            states, counts = [x[kept] for x in states], (counts + 1) // 2
            for x, part in zip(states, joined):
                x[paired] = part
        return list(states)


def _within(dtype: np.dtype, number: Any) -> Any:
    if dtype.kind in "fc" or abs(number) != np.inf:
        return number
    if dtype.kind == "b":
        return number > 0
    return np.iinfo(dtype).max if number > 0 else np.iinfo(dtype).min


# `==` under a name of its own, which tells the compiler that it holds for one edge of each node.
is_winner = ops.Op("is_winner", np.equal, (), "{} == {}", test=True)


def _winner_takes_all(wins: Reducer) -> Callable[..., Any]:
    """The gradient of a max or min goes to the first edge that has that value."""

    def rule(g: Any, out: Any, x: Any, inbox: Any) -> Any:
        _, winner = inbox.winners(x, wins)
        return np.where(is_winner(inbox.edge_numbers(x.ndim), inbox.spread(winner)), g, 0)

    return rule


def _with_winner(name: str, start: float, is_no_better: Callable[[Any, Any], Any]) -> Reducer:
    """The state is the best value so far, and its edge. The first NaN beats everything."""

    def combine(a: Any, b: Any) -> Any:
        stays = is_no_better(b[0], a[0]) | (a[0] != a[0])
        return np.where(stays, a[0], b[0]), np.where(stays, a[1], b[1])

    return Reducer((start, 0), combine, name=name)


def _refuse_third_derivative(*_: Any) -> None:
    raise NotImplementedError('"prod" has first and second derivatives only.')


# Both are 0. They stand for a product of several zeros, whose first derivative is 0 too.
_ZERO_SLOPE = ops.Op("zero", lambda x: x * 0, [_refuse_third_derivative])
_SEVERAL_ZEROS = ops.Op("zero", lambda x: x * 0, [lambda g, out, x: g * _ZERO_SLOPE(x)])


def _product_of_others(g: Any, out: Any, x: Any, inbox: Any) -> Any:
    """`out / x` would be 0 / 0 at a zero, so zeros are set aside. Float64 keeps it in range."""

    def over_inbox(value: Any, reducer: Reducer) -> Any:
        return inbox.spread(inbox.reduce(value, reducer))

    is_zero = x == 0
    nonzero, zero = np.where(is_zero, 1, x).astype(float), np.where(is_zero, x, 0)
    count = over_inbox(is_zero.astype(x.dtype), SUM) - is_zero  # Of the other zeros.
    zeros = np.where(count == 1, over_inbox(zero, SUM) - zero, _SEVERAL_ZEROS(zero))
    return g * (over_inbox(nonzero, PROD) / nonzero * np.where(count == 0, 1, zeros)).astype(
        x.dtype
    )


MAX_AND_WINNER = _with_winner("max", -np.inf, ops.less_equal)
MIN_AND_WINNER = _with_winner("min", np.inf, ops.greater_equal)

SUM = Reducer(0, ops.add, lambda g, out, x: g, name="sum", ufunc=np.add)
MEAN = Reducer(
    0,
    ops.add,
    inbox_grad=lambda g, out, x, inbox: g * inbox.spread(inbox.fact("share", x.ndim, x.dtype)),
    name="mean",
    ufunc=np.add,
    averages=True,
)
MAX = Reducer(
    -np.inf, ops.maximum, inbox_grad=_winner_takes_all(MAX_AND_WINNER), name="max", ufunc=np.maximum
)
MIN = Reducer(
    np.inf, ops.minimum, inbox_grad=_winner_takes_all(MIN_AND_WINNER), name="min", ufunc=np.minimum
)
PROD: Reducer = Reducer(
    1, ops.multiply, inbox_grad=_product_of_others, name="prod", ufunc=np.multiply
)
# The max that a softmax subtracts. It may skip NaN, which the softmax meets again anyway.
TOP = Reducer(-np.inf, ops.larger, name="max", ufunc=np.fmax)

# What `recv` and `msg.reduce` take by name.
REDUCERS = {reducer.name.lower(): reducer for reducer in (SUM, MEAN, MAX, MIN, PROD)}
# For a reducer whose gradient asks which edge won, the one that finds that in the same pass.
WITH_WINNER = {MAX: MAX_AND_WINNER, MIN: MIN_AND_WINNER}
